#include "trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TEMPORARY "a temporary file"

struct trace_writer {
    int fd, failure;
    const char *path;
    char *draft; /* the name that it has until it is finished */
    uint64_t blocks;
    struct trace_block block;
    uint8_t bytes[TRACE_BLOCK_SIZE];
};

static bool holds_trace(const char *path)
{
    char magic[8];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, magic, sizeof(magic)) == sizeof(magic) &&
           !memcmp(magic, TRACE_MAGIC, sizeof(magic));
}

static int open_output(struct trace_writer *writer, const char *path, bool in_place)
{
    struct stat there;

    if (!path)
        return open(getenv("TMPDIR") ?: "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (in_place || (lstat(path, &there) == 0 && !S_ISREG(there.st_mode))) {
        int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd >= 0 && fstat(fd, &there) == 0 && S_ISREG(there.st_mode) &&
            (ftruncate(fd, 0) < 0 || fchmod(fd, 0600) < 0))
            writer->failure = errno == EPERM ? 0 : errno;
        return fd;
    }
    writer->draft = must_printf("%s.XXXXXX", path);
    return mkostemp(writer->draft, O_CLOEXEC);
}

struct trace_writer *trace_writer_open(const char *path, bool in_place, struct error *error)
{
    struct stat there;
    if (path && stat(path, &there) == 0 && S_ISREG(there.st_mode) && there.st_size &&
        !holds_trace(path)) {
        error_format(error, "%s exists and is not a trace; remove it or choose another name", path);
        return NULL;
    }

    struct trace_writer *writer = must_calloc(1, sizeof(*writer));
    writer->path = path ?: TEMPORARY;
    writer->fd = open_output(writer, path, in_place);
    if (writer->fd < 0) {
        error_format(error, "cannot write %s: %s", writer->path, strerror(errno));
        free(writer->draft);
        free(writer);
        return NULL;
    }
    trace_block_begin(&writer->block, writer->bytes, TRACE_BLOCK_SIZE);
    return writer;
}

static void put(struct trace_writer *writer, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size && !writer->failure;) {
        ssize_t count = write(writer->fd, bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            writer->failure = errno;
    }
}

static void put_block(struct trace_writer *writer)
{
    trace_frame_seal(writer->bytes, writer->block.at, writer->blocks++);
    put(writer, writer->bytes, writer->block.at);
    trace_block_begin(&writer->block, writer->bytes, TRACE_BLOCK_SIZE);
}

void trace_write_header(struct trace_writer *writer, const struct trace_header *header)
{
    uint8_t bytes[TRACE_HEADER_SIZE];
    trace_header_encode(header, bytes);
    put(writer, bytes, sizeof(bytes));
}

void trace_write(struct trace_writer *writer, const struct trace_event *event)
{
    while (!trace_block_put(&writer->block, event))
        put_block(writer);
}

void trace_copy_block(struct trace_writer *writer, struct trace_reader *from)
{
    put(writer, from->bytes, from->block.size);
    writer->blocks++;
}

bool trace_writer_failed(const struct trace_writer *writer)
{
    return writer->failure;
}

void trace_writer_discard(struct trace_writer *writer)
{
    if (writer->draft)
        unlink(writer->draft);
    close_fd(&writer->fd);
    free(writer->draft);
    free(writer);
}

static void put_end(struct trace_writer *writer)
{
    if (!trace_block_empty(&writer->block))
        put_block(writer);
    put_block(writer);
}

static int conclude(struct trace_writer *writer, struct error *error)
{
    int failure = writer->failure;
    if (failure)
        error_format(error, "cannot write %s: %s", writer->path, strerror(failure));
    trace_writer_discard(writer);
    return -failure;
}

int trace_writer_finish(struct trace_writer *writer, struct error *error)
{
    put_end(writer);
    if (!writer->failure && fdatasync(writer->fd) < 0 && errno != EINVAL && errno != EROFS)
        writer->failure = errno;
    if (!writer->failure && writer->draft) {
        if (rename(writer->draft, writer->path) < 0) {
            writer->failure = errno;
        } else {
            free(writer->draft);
            writer->draft = NULL;
        }
    }
    return conclude(writer, error);
}

struct trace_reader *trace_writer_turn(struct trace_writer *writer, struct error *error)
{
    put_end(writer);
    FILE *stream = writer->failure ? NULL : fdopen(writer->fd, "rb");
    if (stream) {
        writer->fd = -1;
        rewind(stream);
    } else if (!writer->failure) {
        writer->failure = errno;
    }
    conclude(writer, error);
    return stream ? trace_reader_adopt(stream, TEMPORARY, error) : NULL;
}
