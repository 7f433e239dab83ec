#include "core/log.h"
#include "trace/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int cannot_read(const char *name, struct error *error)
{
    return error_set(error, -EIO, "cannot read %s: %s", name, strerror(errno));
}

static int read_header(struct trace_reader *reader, struct error *error)
{
    struct error why;
    size_t size = fread(reader->bytes, 1, TRACE_HEADER_SIZE, reader->stream);

    if (ferror(reader->stream))
        return cannot_read(reader->name, error);
    int result = trace_header_decode(reader->bytes, size, &reader->header, &why);
    if (result < 0)
        return error_set(error, result, "%s %s", reader->name, why.text);
    reader->blocks = 0;
    reader->position = size;
    reader->ended = false;
    trace_block_begin(&reader->block, reader->bytes, TRACE_FRAME_SIZE);
    return 0;
}

struct trace_reader *trace_reader_adopt(FILE *stream, const char *name, struct error *error)
{
    struct trace_reader *reader = must_calloc(1, sizeof(*reader));
    reader->stream = stream;
    reader->name = name;
    if (read_header(reader, error) == 0)
        return reader;
    trace_reader_close(reader);
    return NULL;
}

struct trace_reader *trace_reader_open(const char *path, struct error *error)
{
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        cannot_read(path, error);
    return stream ? trace_reader_adopt(stream, path, error) : NULL;
}

void trace_reader_close(struct trace_reader *reader)
{
    if (reader)
        fclose(reader->stream);
    free(reader);
}

static int damaged(struct trace_reader *reader, const char *how, struct error *error)
{
    reader->ended = true;
    trace_block_begin(&reader->block, reader->bytes, TRACE_FRAME_SIZE);
    if (!reader->partial)
        return error_set(error, -EBADMSG,
                         "%s is %s after byte %" PRIu64 "; --partial uses what comes before",
                         reader->name, how, reader->position);
    if (!reader->warned)
        log_warn("%s is %s after byte %" PRIu64 "; the rest is left out", reader->name, how,
                 reader->position);
    reader->warned = true;
    return 0;
}

int trace_read_block(struct trace_reader *reader, struct error *error)
{
    if (reader->ended)
        return 0;
    if (reader->blocks)
        reader->position += reader->block.size;

    size_t got = fread(reader->bytes, 1, TRACE_FRAME_SIZE, reader->stream);
    size_t size = got == TRACE_FRAME_SIZE ? trace_frame_size(reader->bytes) : TRACE_FRAME_SIZE;
    if (size > TRACE_FRAME_SIZE)
        got += fread(reader->bytes + got, 1, size - got, reader->stream);
    if (ferror(reader->stream))
        return cannot_read(reader->name, error);
    if (got < size)
        return damaged(reader, "cut short", error);
    if (!size || !trace_frame_intact(reader->bytes, size, reader->blocks++))
        return damaged(reader, "damaged", error);
    trace_block_begin(&reader->block, reader->bytes, size);
    reader->ended = size == TRACE_FRAME_SIZE;
    return !reader->ended;
}

int trace_read(struct trace_reader *reader, struct trace_event *event, struct error *error)
{
    for (;;) {
        int result = trace_block_get(&reader->block, event);
        if (result)
            return result < 0 ? damaged(reader, "damaged", error) : result;
        if (reader->ended)
            return 0;
        result = trace_read_block(reader, error);
        if (result == 0 && !reader->warned && getc(reader->stream) != EOF)
            return damaged(reader, "followed by other data", error);
        if (result <= 0)
            return result;
    }
}

int trace_rewind(struct trace_reader *reader, struct error *error)
{
    if (fseek(reader->stream, 0, SEEK_SET) < 0)
        return error_set(error, -errno, "%s must be read twice, so it cannot be a pipe",
                         reader->name);
    return read_header(reader, error);
}
