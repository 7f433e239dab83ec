/*
 * The bytes of a journal: a header, then frames of records. docs/snapshot-format.md specifies them.
 * No I/O, and nothing that is read is trusted.
 */
#pragma once

#include "snapshot/state.h"

#define FORMAT_VERSION 1
#define JOURNAL_HEADER_SIZE 40
#define FRAME_HEADER_SIZE 16
#define JOURNAL_SIZE_MAX (2048 * MIB)

/* Records being put together, after room for a frame's header. Zeroed is empty. */
struct records {
    uint8_t *bytes;
    size_t size, room;
};

#define RECORDS(name) __attribute__((cleanup(records_free))) struct records name = {0}
void records_free(struct records *records);
void records_append(struct records *to, const struct records *from, size_t skip);

void record_settings(struct records *records, const struct settings *settings);
void record_delta(struct records *records, const struct label *label);
void record_drop(struct records *records, uint64_t delta);
void record_object(struct records *records, uint64_t delta, const struct facts *facts);
void record_forget(struct records *records, uint64_t delta, uint64_t key);
void record_born(struct records *records, uint64_t delta, uint64_t key);
void record_chunks(struct records *records, uint64_t delta, uint64_t key,
                   const struct chunks *chunks);
void record_entry(struct records *records, uint64_t delta, uint64_t dir, const char *name,
                  uint64_t key, uint32_t type, bool fresh);
void record_place(struct records *records, uint64_t key, const struct spot *spots, unsigned count);
void record_seal(struct records *records);
void record_state(struct records *out, const struct state *state);

/* False if a record is malformed or makes no sense; those before it have then taken effect. */
bool records_apply(struct state *state, const void *bytes, size_t size);

struct journal_header {
    uint64_t salt;
    uint64_t first_end; /* of the first frame, which was stable before the file had its name */
};

void header_encode(uint8_t bytes[JOURNAL_HEADER_SIZE], const struct journal_header *header);
/* Returns 0, -EPROTONOSUPPORT for another version, or -EUCLEAN. */
int header_decode(const uint8_t *bytes, size_t size, struct journal_header *out);

/* Makes the records, which may be none, a frame that is valid only at `offset`. */
void frame_close(struct records *records, uint64_t salt, uint64_t offset);

/*
 * Applies the whole frames in `bytes`, which lie at *offset, and moves *offset past them. What is
 * left is a write that was cut short, unless a good frame follows: that gives -EUCLEAN.
 */
int frames_apply(struct state *state, const uint8_t *bytes, size_t size, uint64_t salt,
                 uint64_t *offset);

/* A list of extended attributes, as an object's facts hold it. */
struct xattr {
    char name[FS_NAME_MAX + 1];
    const uint8_t *value;
    size_t size;
};

/* Start with *at 0. False at the end. */
bool xattrs_next(const struct blob *xattrs, size_t *at, struct xattr *out);
bool xattrs_find(const struct blob *xattrs, const char *name, struct xattr *out);
/* Returns 0 or -E2BIG. */
int xattrs_append(struct blob *xattrs, const char *name, const void *value, size_t size);
