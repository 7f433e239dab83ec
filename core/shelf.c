#include "core/shelf.h"

#include "core/log.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    ROOM_MIN = 64
};

struct slot {
    uint64_t current; /* 1 or 2; anything else in a free slot */
    char copies[];
};

static size_t stride(const struct shelf *shelf)
{
    return sizeof(struct slot) + 2 * shelf->record_size;
}

static struct slot *slot_at(const struct shelf *shelf, uint32_t place)
{
    return (struct slot *)(shelf->memory + (place - 1) * stride(shelf));
}

static bool is_taken(const struct slot *slot)
{
    return slot->current == 1 || slot->current == 2;
}

static void make_room(struct shelf *shelf, uint32_t room)
{
    if (shelf->memory)
        munmap(shelf->memory, shelf->room * stride(shelf));
    shelf->room = room;
    shelf->memory = vault_map(shelf->vault, shelf->area, room * stride(shelf));
    if (!shelf->memory)
        log_fatal("out of address space");
    shelf->free_places = must_realloc(shelf->free_places, room * sizeof(uint32_t));
}

void shelf_open(struct shelf *shelf, struct vault *vault, enum vault_area area, size_t record_size)
{
    *shelf = (struct shelf){.vault = vault, .area = area, .record_size = record_size};
    shelf->count = (uint32_t)(vault_size(vault, area) / stride(shelf));
    if (!shelf->count)
        return;
    make_room(shelf, shelf->count);
    for (uint32_t place = shelf->count; place; place--) {
        if (!is_taken(slot_at(shelf, place)))
            shelf->free_places[shelf->free_count++] = place;
    }
}

void shelf_close(struct shelf *shelf)
{
    if (shelf->memory)
        munmap(shelf->memory, shelf->room * stride(shelf));
    free(shelf->free_places);
    *shelf = (struct shelf){0};
}

static uint32_t take_place(struct shelf *shelf)
{
    if (shelf->free_count)
        return shelf->free_places[--shelf->free_count];
    if (shelf->count == shelf->room)
        make_room(shelf, MAX(2 * shelf->room, ROOM_MIN));
    vault_grow(shelf->vault, shelf->area, ++shelf->count * stride(shelf));
    return shelf->count;
}

void shelf_put(struct shelf *shelf, uint32_t *place, const void *record)
{
    if (!vault_lasts(shelf->vault))
        return;
    *place = *place ?: take_place(shelf);
    struct slot *slot = slot_at(shelf, *place);
    uint64_t spare = slot->current == 1;
    memcpy(slot->copies + spare * shelf->record_size, record, shelf->record_size);
    vault_order();
    slot->current = spare + 1;
    vault_order();
}

void shelf_drop(struct shelf *shelf, uint32_t *place)
{
    if (!*place)
        return;
    vault_order();
    slot_at(shelf, *place)->current = 0;
    shelf->free_places[shelf->free_count++] = *place;
    *place = 0;
}

bool shelf_next(const struct shelf *shelf, uint32_t *place, void *out)
{
    while (*place < shelf->count) {
        const struct slot *slot = slot_at(shelf, ++*place);
        if (is_taken(slot)) {
            memcpy(out, slot->copies + (slot->current - 1) * shelf->record_size,
                   shelf->record_size);
            return true;
        }
    }
    return false;
}
