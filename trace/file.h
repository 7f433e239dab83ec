/* Reading and writing trace files. These block. */
#pragma once

#include "trace/codec.h"

#include <stdio.h>

struct trace_reader {
    struct trace_header header;
    bool partial; /* the owner may set it: damage then ends the trace, with a warning */

    FILE *stream;
    const char *name;
    uint64_t blocks, position;
    bool ended, warned;
    struct trace_block block;
    uint8_t bytes[TRACE_BLOCK_SIZE];
};

/* NULL, with `error` filled, on failure. The second takes over `stream`. `name` outlives them. */
struct trace_reader *trace_reader_open(const char *path, struct error *error);
struct trace_reader *trace_reader_adopt(FILE *stream, const char *name, struct error *error);
void trace_reader_close(struct trace_reader *reader);

/* Returns 1, 0 at the end, or a negative errno. The names last until the next call. */
int trace_read(struct trace_reader *reader, struct trace_event *event, struct error *error);

/* The same for a whole block, which is then `block.size` bytes in `bytes`. */
int trace_read_block(struct trace_reader *reader, struct error *error);

int trace_rewind(struct trace_reader *reader, struct error *error);

struct trace_writer;

/*
 * The file gets mode 0600, and replaces nothing but a trace or an empty file. Unless it is written
 * `in_place`, it appears only when finished. A NULL `path` makes a temporary file.
 */
struct trace_writer *trace_writer_open(const char *path, bool in_place, struct error *error);

/* Comes first. A failure of any of these three shows in trace_writer_failed and at the end. */
void trace_write_header(struct trace_writer *writer, const struct trace_header *header);
void trace_write(struct trace_writer *writer, const struct trace_event *event);
void trace_copy_block(struct trace_writer *writer, struct trace_reader *from);
bool trace_writer_failed(const struct trace_writer *writer);

/* Each of these frees the writer. The second is for a temporary file, and reads it back. */
int trace_writer_finish(struct trace_writer *writer, struct error *error);
struct trace_reader *trace_writer_turn(struct trace_writer *writer, struct error *error);
void trace_writer_discard(struct trace_writer *writer);
