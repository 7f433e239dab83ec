/*
 * Descriptors that outlive the serving process, because the supervisor has copies of them. They are
 * part of a share's vault, but never leave the host. Each has a place, counted from 1, and a note.
 */
#pragma once

#include "core/util.h"

#define KEPT_MAX 4096

struct kept_note {
    uint64_t kind, value; /* the keeper's own */
};

struct kept_fd {
    int fd; /* -1 in a free place */
    struct kept_note note;
};

/* Zeroed, it keeps nothing. */
struct kept {
    /* Tells the supervisor what a place now holds. */
    void (*deposit)(uint32_t share, uint32_t place, const struct kept_fd *entry);
    uint32_t share;

    struct kept_fd *entries;
    uint32_t count;      /* of places that have been used */
    uint32_t first_free; /* no place up to this one is free */
    uint32_t refused;    /* descriptors in use for which there was no room */
};

/* Keeps a copy of `fd`, unless *place says that this has been done or tried. */
void kept_add(struct kept *kept, uint32_t *place, int fd, struct kept_note note);
/* Sets *place to 0. */
void kept_drop(struct kept *kept, uint32_t *place);
void kept_drop_all(struct kept *kept);

/* NULL if the place holds nothing. */
const struct kept_fd *kept_at(const struct kept *kept, uint32_t place);

/* Takes over what the last process kept in a place up to KEPT_MAX. */
void kept_inherit(struct kept *kept, uint32_t place, const struct kept_fd *entry);
/* Leaves the supervisor's copies alone. */
void kept_close(struct kept *kept);
