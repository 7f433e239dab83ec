/* Which user and group ids on the source stand for a guest's. docs/identity.md states the rules. */
#pragma once

#include "core/util.h"

#define ID_RANGES_MAX 64
#define ID_NOBODY 65534
#define ID_NONE UINT32_MAX

enum squash {
    SQUASH_NONE,
    SQUASH_ROOT,
    SQUASH_ALL,
};

/* For users or for groups. Zeroed, each id stands for itself. */
struct id_map {
    unsigned count;
    struct id_range {
        uint32_t guest, source, count;
    } ranges[ID_RANGES_MAX];
    bool has_anonymous;
    uint32_t anonymous;
};

struct id_options {
    enum squash squash;
    struct id_map users, groups;
};

/* Each reads an option's value into `field`, and returns NULL, or what it would have accepted. */
const char *id_read_squash(const char *text, void *field);    /* an enum squash */
const char *id_read_anonymous(const char *text, void *field); /* a struct id_map */
const char *id_read_range(const char *text, void *field);     /* a struct id_map, to add to */

uint32_t id_anonymous(const struct id_map *map);

/* Who a guest's id acts as; ID_NONE if it may not. */
uint32_t id_to_act_as(const struct id_map *map, enum squash squash, uint32_t id);

/* Returns the source's id to give an object to, -EINVAL if unmapped, or -EPERM if squashed. */
int64_t id_to_assign(const struct id_map *map, enum squash squash, uint32_t id);

/* What a guest sees for the source's id. */
uint32_t id_to_show(const struct id_map *map, uint32_t id);
