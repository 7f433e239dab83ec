#include "bench/workload.h"

#include <stdio.h>
#include <string.h>

struct recipe {
    const char *name;
    uint8_t read_percent, random_percent;
    struct part {
        uint32_t size;
        uint8_t share;
    } parts[11];
    bool syncs;
};

/* clang-format off */
static const struct recipe recipes[] = {
    {"db", 67, 100, {{8 * KIB, 100}}},
    {"randread", 100, 100, {{8 * KIB, 100}}},
    {"seqread", 100, 0, {{MIB, 100}}},
    {"seqwrite", 0, 0, {{MIB, 100}}},
    {"fsync", 0, 100, {{8 * KIB, 100}}, .syncs = true},
    {"fileserver", 80, 100, {{512, 10}, {KIB, 5}, {2 * KIB, 5}, {4 * KIB, 60}, {8 * KIB, 2},
                             {16 * KIB, 4}, {32 * KIB, 4}, {64 * KIB, 10}}},
    {"webserver", 100, 100, {{512, 22}, {KIB, 15}, {2 * KIB, 8}, {4 * KIB, 23}, {8 * KIB, 15},
                             {16 * KIB, 2}, {32 * KIB, 6}, {64 * KIB, 7}, {128 * KIB, 1},
                             {512 * KIB, 1}}},
};
/* clang-format on */

/* A single size is aligned to itself, and a mix to its smallest. */
static void follow(const struct recipe *recipe, struct workload *out)
{
    *out = (struct workload){.syncs = recipe->syncs};
    snprintf(out->name, sizeof(out->name), "%s", recipe->name);
    for (const struct part *part = recipe->parts; part->share; part++)
        out->accesses[out->count++] = (struct access){part->size, recipe->parts->size, part->share,
                                                      recipe->read_percent, recipe->random_percent};
}

bool workload_find(const char *name, struct workload *out)
{
    for (size_t i = 0; i < ARRAY_LEN(recipes); i++) {
        if (!strcmp(name, recipes[i].name)) {
            follow(&recipes[i], out);
            return true;
        }
    }
    return false;
}

uint32_t workload_largest(const struct workload *workload)
{
    uint32_t largest = 0;
    for (unsigned i = 0; i < workload->count; i++)
        largest = MAX(largest, workload->accesses[i].size);
    return largest;
}

uint32_t workload_grain(const struct workload *workload)
{
    uint32_t bits = 0;
    for (unsigned i = 0; i < workload->count; i++)
        bits |= workload->accesses[i].size | workload->accesses[i].alignment;
    return bits & -bits;
}
