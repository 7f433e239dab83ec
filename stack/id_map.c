#include "stack/id_map.h"

#include "core/parse.h"

#include <errno.h>
#include <string.h>

const char *id_read_squash(const char *text, void *field)
{
    static const char *const words[] = {
        [SQUASH_NONE] = "none", [SQUASH_ROOT] = "root", [SQUASH_ALL] = "all"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (!strcmp(text, words[i])) {
            *(enum squash *)field = (enum squash)i;
            return NULL;
        }
    }
    return "none, root or all";
}

const char *id_read_anonymous(const char *text, void *field)
{
    struct id_map *map = field;
    uint64_t id;
    if (!parse_number(text, 0, ID_NONE - 1, &id))
        return "a number from 0 to 4294967294";
    map->has_anonymous = true;
    map->anonymous = (uint32_t)id;
    return NULL;
}

static bool parse_range(const char *text, struct id_range *out)
{
    AUTO_FREE char *copy = must_strdup(text);
    char *rest = copy;
    uint64_t numbers[3];
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (!rest || !parse_number(strsep(&rest, ":"), 0, ID_NONE, &numbers[i]))
            return false;
    }
    *out = (struct id_range){(uint32_t)numbers[0], (uint32_t)numbers[1], (uint32_t)numbers[2]};
    return !rest && out->count && MAX(numbers[0], numbers[1]) + numbers[2] <= ID_NONE;
}

static bool overlap(const struct id_range *a, const struct id_range *b)
{
    return (a->guest < b->guest + b->count && b->guest < a->guest + a->count) ||
           (a->source < b->source + b->count && b->source < a->source + a->count);
}

const char *id_read_range(const char *text, void *field)
{
    struct id_map *map = field;
    struct id_range range;
    if (!parse_range(text, &range))
        return "GUEST:SOURCE:COUNT, for one or more ids below 4294967295";
    if (map->count == ID_RANGES_MAX)
        return "at most 64 ranges";
    for (unsigned i = 0; i < map->count; i++) {
        if (overlap(&range, &map->ranges[i]))
            return "a range that overlaps no earlier one, in the guest or on the source";
    }
    map->ranges[map->count++] = range;
    return NULL;
}

uint32_t id_anonymous(const struct id_map *map)
{
    return map->has_anonymous ? map->anonymous : ID_NOBODY;
}

static uint32_t to_source(const struct id_map *map, uint32_t id)
{
    for (const struct id_range *range = map->ranges; range < map->ranges + map->count; range++) {
        if (id - range->guest < range->count)
            return id - range->guest + range->source;
    }
    return map->count ? ID_NONE : id;
}

uint32_t id_to_act_as(const struct id_map *map, enum squash squash, uint32_t id)
{
    uint32_t mapped = to_source(map, id);
    bool squashed = squash == SQUASH_ALL || (squash == SQUASH_ROOT && (!id || !mapped));
    return squashed ? id_anonymous(map) : mapped;
}

int64_t id_to_assign(const struct id_map *map, enum squash squash, uint32_t id)
{
    uint32_t mapped = to_source(map, id);
    if (mapped == ID_NONE)
        return -EINVAL;
    return mapped == id_to_act_as(map, squash, id) ? (int64_t)mapped : -EPERM;
}

uint32_t id_to_show(const struct id_map *map, uint32_t id)
{
    for (const struct id_range *range = map->ranges; range < map->ranges + map->count; range++) {
        if (id - range->source < range->count)
            return id - range->source + range->guest;
    }
    return map->count ? ID_NOBODY : id;
}
