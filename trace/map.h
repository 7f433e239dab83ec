/* A table from numbers to numbers, and growing arrays. Zeroed is empty. */
#pragma once

#include "core/util.h"

struct map {
    struct map_pair {
        uint64_t key, value;
    } * pairs;
    size_t size, count;
    uint64_t of_zero;
};

/* A key that was never set has the value 0. */
uint64_t map_get(const struct map *map, uint64_t key);

/* Where the key's value lies, until the next call of this function. */
uint64_t *map_at(struct map *map, uint64_t key);

void map_free(struct map *map);

/* One key for several numbers. It differs from process to process. */
#define MAP_KEY(...) map_key((const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))
uint64_t map_key(const uint64_t *numbers, size_t size);

#define ARRAY_OF(type)                                                                             \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, room;                                                                        \
    }

/* Adds a zeroed element and returns its address. The others may move. */
#define array_add(array)                                                                           \
    ((array)->at = array_grow((array)->at, (array)->count, &(array)->room,                         \
                              sizeof(__typeof__(*(array)->at))),                                   \
     &(array)->at[(array)->count++])
void *array_grow(void *elements, size_t count, size_t *room, size_t element_size)
    __attribute__((returns_nonnull));
