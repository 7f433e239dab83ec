#include "trace/map.h"

#include "core/hash.h"

#include <stdlib.h>
#include <string.h>

uint64_t map_key(const uint64_t *numbers, size_t size)
{
    return hash_bytes(numbers, size);
}

static struct map_pair *find(const struct map *map, uint64_t key)
{
    for (size_t at = hash_bytes(&key, sizeof(key));; at++) {
        struct map_pair *pair = &map->pairs[at & (map->size - 1)];
        if (pair->key == key || !pair->key)
            return pair;
    }
}

uint64_t map_get(const struct map *map, uint64_t key)
{
    if (!key)
        return map->of_zero;
    return map->size ? find(map, key)->value : 0;
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->size = MAX(16, 2 * old.size);
    map->pairs = must_calloc(map->size, sizeof(*map->pairs));
    for (size_t i = 0; i < old.size; i++) {
        if (old.pairs[i].key)
            *find(map, old.pairs[i].key) = old.pairs[i];
    }
    free(old.pairs);
}

uint64_t *map_at(struct map *map, uint64_t key)
{
    if (!key)
        return &map->of_zero;
    if (map->count >= map->size / 4 * 3)
        grow(map);
    struct map_pair *pair = find(map, key);
    map->count += !pair->key;
    pair->key = key;
    return &pair->value;
}

void map_free(struct map *map)
{
    free(map->pairs);
    *map = (struct map){0};
}

void *array_grow(void *elements, size_t count, size_t *room, size_t element_size)
{
    if (count == *room) {
        *room = MAX(4, count + count / 2);
        elements = must_realloc(elements, *room * element_size);
    }
    memset((char *)elements + count * element_size, 0, element_size);
    return elements;
}
