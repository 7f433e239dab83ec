/*
 * An area of a vault as a table of records of one size. A record is put, replaced or dropped whole,
 * wherever the process dies: each place has room for two copies, and a word that says which counts.
 */
#pragma once

#include "core/vault.h"

/* Zeroed, or opened without a vault, it keeps nothing. */
struct shelf {
    struct vault *vault;
    enum vault_area area;
    size_t record_size;
    char *memory;
    uint32_t count, room;
    uint32_t *free_places;
    uint32_t free_count;
};

/* `record_size` is a multiple of 8. What the area holds stays on the shelf, and stays at close. */
void shelf_open(struct shelf *shelf, struct vault *vault, enum vault_area area, size_t record_size);
void shelf_close(struct shelf *shelf);

/* A place of 0 is none: putting then takes a new one, and dropping does nothing. */
void shelf_put(struct shelf *shelf, uint32_t *place, const void *record);
void shelf_drop(struct shelf *shelf, uint32_t *place);

/* Copies out the first record after *place, and moves that on to it. False at the end. */
bool shelf_next(const struct shelf *shelf, uint32_t *place, void *out);

/* Drops the record that shelf_next has just given. */
static inline void shelf_reject(struct shelf *shelf, uint32_t place)
{
    shelf_drop(shelf, &place);
}
