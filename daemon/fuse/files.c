#include "daemon/fuse/files.h"

#include <stdlib.h>

struct file_slot {
    struct open_file *file;
    uint32_t next_free;
};

static void grow(struct files *files)
{
    uint32_t count = MAX(64, 2 * files->slot_count);
    files->slots = must_realloc(files->slots, count * sizeof(*files->slots));
    for (uint32_t i = files->slot_count; i < count; i++)
        files->slots[i] = (struct file_slot){.next_free = i + 1};
    files->slot_count = count;
}

struct open_file *files_reserve(struct files *files)
{
    if (files->count >= files->limit)
        return NULL;
    if (files->first_free == files->slot_count)
        grow(files);

    struct file_slot *slot = &files->slots[files->first_free];
    slot->file = must_calloc(1, sizeof(*slot->file));
    slot->file->id = (uint64_t)++files->serial << 32 | files->first_free;
    files->first_free = slot->next_free;
    files->count++;
    return slot->file;
}

struct open_file *files_reserve_again(struct files *files, uint64_t id)
{
    uint32_t index = (uint32_t)id;
    if (!id || index >= MAX(files->limit, files->shelf.count))
        return NULL;
    while (index >= files->slot_count)
        grow(files);
    if (files->slots[index].file)
        return NULL;

    struct open_file *file = files->slots[index].file = must_calloc(1, sizeof(*file));
    file->id = id;
    files->count++;
    return file;
}

void files_mend(struct files *files)
{
    files->first_free = files->slot_count;
    for (uint32_t i = files->slot_count; i-- > 0;) {
        if (!files->slots[i].file) {
            files->slots[i].next_free = files->first_free;
            files->first_free = i;
        }
    }
}

void files_free(struct files *files, struct open_file *file)
{
    uint32_t index = (uint32_t)file->id;
    shelf_drop(&files->shelf, &file->place);
    files->slots[index] = (struct file_slot){.next_free = files->first_free};
    files->first_free = index;
    files->count--;
    free(file);
}

static struct open_file *usable(const struct files *files, uint32_t index)
{
    struct open_file *file = index < files->slot_count ? files->slots[index].file : NULL;
    return file && file->node && !file->closing ? file : NULL;
}

struct open_file *files_find(const struct files *files, uint64_t id)
{
    struct open_file *file = usable(files, (uint32_t)id);
    return file && file->id == id ? file : NULL;
}

struct open_file *files_next(const struct files *files, uint32_t *cursor)
{
    struct open_file *file = NULL;
    while (!file && *cursor < files->slot_count)
        file = usable(files, (*cursor)++);
    return file;
}

void files_destroy(struct files *files)
{
    free(files->slots);
    shelf_close(&files->shelf);
    *files = (struct files){.limit = files->limit};
}
