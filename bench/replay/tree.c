/*
 * The first use of a name shows whether it was there at the start, because nothing can have changed
 * it before. An object that the trace reaches only by handle gets no name here.
 */
#include "bench/replay/plan.h"

#include "core/fs.h"
#include "core/hash.h"

#include <sys/stat.h>

#define FILLER "pvnfs-filler"

uint32_t tree_keep_name(struct plan *plan, struct trace_name name)
{
    if (!name.length)
        return 0;
    uint64_t *index = map_at(&plan->names_kept, hash_bytes(name.text, name.length));
    if (!*index) {
        *index = plan->names.count;
        for (size_t i = 0; i < name.length; i++)
            *array_add(&plan->names) = name.text[i];
        array_add(&plan->names);
    }
    return (uint32_t)*index;
}

static uint32_t add_object(struct plan *plan, uint64_t id, bool initial)
{
    uint32_t index = (uint32_t)plan->objects.count;
    *array_add(&plan->objects) =
        (struct object){.initial = initial, .has_id = id, .size_settled = !initial};
    if (id)
        *map_at(&plan->objects_by_id, id) = index;
    return index;
}

static uint32_t with_type(struct plan *plan, uint32_t object, uint32_t type)
{
    plan->objects.at[object].type = plan->objects.at[object].type ?: type;
    return object;
}

uint32_t tree_object(struct plan *plan, uint64_t id, uint32_t type)
{
    uint32_t known = (uint32_t)map_get(&plan->objects_by_id, id);
    return with_type(plan, known ?: add_object(plan, id, true), type);
}

uint32_t tree_name_now(const struct plan *plan, uint32_t dir, uint32_t name)
{
    return (uint32_t)map_get(&plan->names_now, MAP_KEY(SUBJECT_NAME, dir, name));
}

void tree_set_name(struct plan *plan, uint32_t dir, uint32_t name, uint32_t object)
{
    uint64_t *now = map_at(&plan->names_now, MAP_KEY(SUBJECT_NAME, dir, name));
    plan->objects.at[dir].children += (object > NAME_ABSENT) - (*now > NAME_ABSENT);
    *now = object;
}

/* A handle can be new for a known name: some sources give another each time it is looked up anew.
 */
static uint32_t identify(struct plan *plan, uint32_t index, uint64_t id)
{
    uint32_t known = (uint32_t)map_get(&plan->objects_by_id, id);
    struct object *named = &plan->objects.at[index], *other = &plan->objects.at[known];

    if (!known || other->removed) {
        *map_at(&plan->objects_by_id, id) = index;
        named->has_id = true;
    } else if (known != index && !named->has_id && named->initial && other->initial &&
               !named->children && !named->files) {
        named->same_as = known;
        return known;
    }
    return index;
}

uint32_t tree_shows(struct plan *plan, uint32_t dir, uint32_t name, uint64_t id, uint32_t type)
{
    uint32_t now = tree_name_now(plan, dir, name), object;

    if (now > NAME_ABSENT) {
        object = id ? identify(plan, now, id) : now;
    } else {
        object = id ? tree_object(plan, id, type) : add_object(plan, 0, true);
        if (now == NAME_UNSEEN && plan->objects.at[dir].initial && plan->objects.at[object].initial)
            *array_add(&plan->placements) = (struct placement){dir, name, object};
    }
    tree_set_name(plan, dir, name, object);
    return with_type(plan, object, type);
}

uint32_t tree_make(struct plan *plan, uint32_t dir, uint32_t name, uint64_t id, uint32_t type)
{
    uint32_t object = with_type(plan, add_object(plan, id, false), type);
    tree_set_name(plan, dir, name, object);
    return object;
}

void tree_shows_not_empty(struct plan *plan, uint32_t dir)
{
    if (plan->objects.at[dir].children || !plan->objects.at[dir].initial)
        return;
    uint32_t name = tree_keep_name(plan, (struct trace_name){FILLER, sizeof(FILLER) - 1});
    uint32_t filler = add_object(plan, 0, true);
    *array_add(&plan->placements) = (struct placement){dir, name, filler};
    plan->objects.at[dir].children++;
    plan->objects.at[dir].filler = name;
}

/* A size that the writes so far do not explain was there at the start. */
void tree_shows_size(struct plan *plan, uint32_t object, uint64_t size, bool exactly)
{
    struct object *known = &plan->objects.at[object];
    if (known->size_settled || size > FS_OFFSET_MAX)
        return;
    if (size > known->size)
        known->initial_size = known->size = size;
    known->size_settled = exactly;
}

void tree_shows_attribute(struct plan *plan, uint32_t object, uint32_t name, bool existed,
                          uint64_t size)
{
    uint64_t *seen = map_at(&plan->names_now, MAP_KEY(SUBJECT_ATTRIBUTES, object, name));
    if (!*seen && existed && plan->objects.at[object].initial)
        *array_add(&plan->attributes) =
            (struct attribute){object, name, (uint32_t)MIN(size, FS_XATTR_MAX)};
    *seen = true;
}

static void resolve(const struct plan *plan, uint32_t *object)
{
    *object = plan->objects.at[*object].same_as ?: *object;
}

void tree_finish(struct plan *plan)
{
    for (size_t i = NAME_ABSENT + 1; i < plan->objects.count; i++) {
        struct object *object = &plan->objects.at[i];
        uint32_t type = object->type;
        bool real = S_ISDIR(type) || S_ISLNK(type) || S_ISSOCK(type);
        /* A device is never made: a FIFO costs the same. */
        object->type = real ? type : !type || S_ISREG(type) ? S_IFREG : S_IFIFO;
        object->initial &= !object->same_as;
    }
    for (size_t i = 0; i < plan->placements.count; i++)
        resolve(plan, &plan->placements.at[i].object);
    for (size_t i = 0; i < plan->steps.count; i++)
        resolve(plan, &plan->steps.at[i].found);
}
