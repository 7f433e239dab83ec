/*
 * Builds the tree that a trace starts from, and removes the scratch folder afterwards. An object
 * whose name the trace never shows lies at the top of the folder, under its number.
 */
#include "bench/replay/internal.h"
#include "core/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BUILDERS 16
#define BATCH 256

enum progress {
    UNLISTED,
    ON_PATH,
    LISTED,
    ATTEMPTED,
};

struct site {
    const struct placement *home; /* NULL for the top of the folder */
    size_t first_filling, fillings;
    enum progress progress;
};

struct building {
    struct replay *replay;
    struct site *sites;       /* of each object */
    ARRAY_OF(uint32_t) order; /* each directory before what it holds */
    size_t next;
    struct waitq attempted;
    int failure;
};

static int by_place(const void *a, const void *b)
{
    const struct filling *first = a, *second = b;
    if (first->object != second->object)
        return first->object < second->object ? -1 : 1;
    return (first->region > second->region) - (first->region < second->region);
}

static uint64_t bytes_of(const struct plan *plan, const struct filling *filling)
{
    const struct object *object = &plan->objects.at[filling->object];
    uint64_t start = MIN(filling->region * PLAN_REGION, object->initial_size);
    return S_ISREG(object->type) ? MIN(object->initial_size - start, PLAN_REGION) : 0;
}

/* Lists an object after the directories above it. A damaged trace may have them in a circle. */
static void list_object(struct building *building, uint32_t object)
{
    size_t first = building->order.count;

    for (uint32_t at = object; at && building->sites[at].progress == UNLISTED;) {
        struct site *site = &building->sites[at];
        site->progress = ON_PATH;
        *array_add(&building->order) = at;
        if (site->home && building->sites[site->home->dir].progress == ON_PATH)
            site->home = NULL;
        at = site->home ? site->home->dir : 0;
    }
    for (size_t low = first, high = building->order.count; low < high; low++) {
        uint32_t *order = building->order.at, held = order[--high];
        order[high] = order[low];
        order[low] = held;
        building->sites[order[low]].progress = building->sites[order[high]].progress = LISTED;
    }
}

/* Returns the bytes to write. */
static uint64_t survey(struct building *building)
{
    struct plan *plan = building->replay->plan;
    uint64_t bytes = 0;

    for (size_t i = 0; i < plan->placements.count; i++) {
        const struct placement *placement = &plan->placements.at[i];
        struct site *site = &building->sites[placement->object];
        if (!site->home && S_ISDIR(plan->objects.at[placement->dir].type) &&
            plan->objects.at[placement->dir].initial)
            site->home = placement;
    }
    if (plan->fillings.count)
        qsort(plan->fillings.at, plan->fillings.count, sizeof(struct filling), by_place);
    for (size_t i = 0; i < plan->fillings.count; i++) {
        struct site *site = &building->sites[plan->fillings.at[i].object];
        if (!site->fillings++)
            site->first_filling = i;
        bytes += bytes_of(plan, &plan->fillings.at[i]);
    }
    for (uint32_t i = 0; i < plan->objects.count; i++) {
        if (plan->objects.at[i].initial)
            list_object(building, i);
    }
    return bytes;
}

static int fill(struct lane *lane, const struct site *site, struct fs_file *file)
{
    struct replay *replay = lane->replay;

    for (size_t i = 0; i < site->fillings && !replay_must_stop(replay); i++) {
        const struct filling *filling = &replay->plan->fillings.at[site->first_filling + i];
        uint64_t offset = filling->region * PLAN_REGION, size = bytes_of(replay->plan, filling);
        while (i + 1 < site->fillings && size < FS_IO_MAX &&
               filling[1].region * PLAN_REGION == offset + size) {
            size += bytes_of(replay->plan, ++filling);
            i++;
        }
        ssize_t written = size ? step_write(lane, file, offset, size, 0) : 0;
        if (written != (ssize_t)size)
            return written < 0 ? (int)written : -ENOSPC;
        replay->built_bytes += size;
    }
    return 0;
}

static int build_object(struct lane *lane, const struct site *site, uint32_t index)
{
    struct replay *replay = lane->replay;
    const struct object *object = &replay->plan->objects.at[index];
    const struct fs_handle *dir =
        site->home ? &replay->handles[site->home->dir] : &replay->folder.handle;
    char number[16];
    const char *name = site->home ? replay_name(replay, site->home->name) : number;
    struct fs_entry entry;
    struct fs_file *file = NULL;

    if (!dir->size)
        return -ENOENT;
    snprintf(number, sizeof(number), "%" PRIu32, index);
    int result = S_ISREG(object->type)
                     ? CALL_AS(replay, create, dir, name, 0600, FS_WRITE, &entry, &file)
                     : step_make(replay, dir, name, object->type, object->initial_size, &entry);
    if (result < 0)
        return result;
    replay->handles[index] = entry.handle;
    if (!file)
        return 0;
    if (object->initial_size)
        result = CALL_AS(replay, setattr, &entry.handle, file,
                         &(struct fs_change){.set = FS_SET_SIZE, .size = object->initial_size},
                         &entry.attr);
    result = result ?: fill(lane, site, file);
    int closed = CALL(replay, close, file);
    return result ?: closed;
}

/* A source may lack one kind of name or object, and still be worth the replay. */
static void note_result(struct building *building, int result)
{
    if (result == -ENOSPC || result == -EDQUOT || result == -EIO || result == -EROFS)
        building->failure = building->failure ?: result;
    else if (result < 0 && !building->replay->unbuilt++)
        log_warn("part of the tree cannot be built here (%s), so results will differ",
                 strerror(-result));
}

static void build_objects(void *arg)
{
    struct building *building = arg;
    struct lane lane = {building->replay};

    while (building->next < building->order.count && !building->failure &&
           !replay_must_stop(lane.replay)) {
        uint32_t object = building->order.at[building->next++];
        struct site *site = &building->sites[object];
        while (site->home && building->sites[site->home->dir].progress != ATTEMPTED)
            waitq_wait(&building->attempted, "a directory to be made");
        int result = build_object(&lane, site, object);
        note_result(building, result);
        lane.replay->built += result == 0;
        site->progress = ATTEMPTED;
        waitq_wake_all(&building->attempted);
    }
    free(lane.data);
}

static int add_name(struct replay *replay, const struct placement *placement)
{
    const struct fs_handle *dir = &replay->handles[placement->dir],
                           *handle = &replay->handles[placement->object];
    const char *name = replay_name(replay, placement->name);
    struct fs_entry entry;

    if (!dir->size || !handle->size)
        return -ENOENT;
    if (!S_ISDIR(replay->plan->objects.at[placement->object].type))
        return CALL_AS(replay, link, handle, dir, name, &entry.attr);
    int result = step_make(replay, dir, name, S_IFDIR, 0, &entry);
    if (result == 0)
        CALL(replay, forget, &entry.handle);
    return result;
}

static void add_extras(struct building *building)
{
    struct replay *replay = building->replay;
    const struct plan *plan = replay->plan;

    for (size_t i = 0; i < plan->placements.count && !replay_must_stop(replay); i++) {
        const struct placement *placement = &plan->placements.at[i];
        if (building->sites[placement->object].home != placement)
            note_result(building, add_name(replay, placement));
    }
    for (size_t i = 0; i < plan->attributes.count && !replay_must_stop(replay); i++) {
        const struct attribute *attribute = &plan->attributes.at[i];
        const char *name = replay_name(replay, attribute->name);
        if (replay->handles[attribute->object].size && !strncmp(name, "user.", strlen("user.")))
            note_result(building, CALL_AS(replay, setxattr, &replay->handles[attribute->object],
                                          name, replay->noise, attribute->size, 0));
    }
}

int build_scratch_tree(struct replay *replay, struct error *error)
{
    AUTO_FREE struct site *sites = must_calloc(replay->plan->objects.count, sizeof(*sites));
    struct building building = {replay, sites};
    struct coro_group builders = {0};
    struct fs_space space;
    uint64_t bytes = survey(&building);
    AUTO_FREE uint32_t *order = building.order.at;

    if (CALL_AS(replay, statfs, &replay->folder.handle, &space) == 0 && space.total_bytes &&
        bytes > space.available_bytes)
        return error_set(error, -ENOSPC,
                         "the files that the trace reads need %" PRIu64 " MiB, and only %" PRIu64
                         " MiB are free there",
                         howmany(bytes, MIB), space.available_bytes / MIB);
    for (unsigned i = 0; order && i < BUILDERS; i++)
        coro_group_spawn(&builders, build_objects, &building);
    coro_group_wait(&builders, "the tree to be built");
    if (!building.failure)
        add_extras(&building);
    return building.failure ? error_set(error, building.failure, "cannot build the tree: %s",
                                        strerror(-building.failure))
                            : 0;
}

/* --- Removal. It keeps its own stack, since a trace can make a tree of any depth. --- */

struct level {
    struct fs_handle handle;
    char name[FS_NAME_MAX + 1];
    size_t parent;
};

struct batch {
    struct fs_listing listing;
    size_t count;
    char names[BATCH][FS_NAME_MAX + 1];
};

static bool take_name(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct batch *batch = container_of(listing, struct batch, listing);
    if (batch->count == BATCH)
        return false;
    listing->cookie = dirent->cookie;
    if (fs_check_name(dirent->name, strlen(dirent->name)) == 0)
        snprintf(batch->names[batch->count++], FS_NAME_MAX + 1, "%s", dirent->name);
    return true;
}

static int list_names(struct replay *replay, const struct fs_handle *handle, struct batch *batch)
{
    struct fs_file *dir;
    int result = CALL_AS(replay, opendir, handle, &dir);
    if (result < 0)
        return result;
    batch->listing = (struct fs_listing){.wanted = BATCH, .emit = take_name};
    batch->count = 0;
    while (result == 0 && !batch->count && !batch->listing.at_end)
        result = CALL(replay, readdir, dir, &batch->listing);
    CALL(replay, closedir, dir);
    return result;
}

int remove_scratch_tree(struct replay *replay)
{
    AUTO_FREE struct batch *batch = must_calloc(1, sizeof(*batch));
    ARRAY_OF(struct level) stack = {0}; /* with each, its siblings that are yet to be emptied */
    int result = 0;

    array_add(&stack)->handle = replay->folder.handle;
    memcpy(stack.at[0].name, replay->folder_name, sizeof(replay->folder_name));
    while (stack.count && result == 0) {
        size_t top = stack.count - 1;
        struct level level = stack.at[top];
        result = list_names(replay, &level.handle, batch);
        for (size_t i = 0; result == 0 && i < batch->count; i++) {
            struct fs_entry entry;
            if ((result = CALL_AS(replay, lookup, &level.handle, batch->names[i], &entry)))
                break;
            if (S_ISDIR(entry.attr.mode)) {
                struct level *below = array_add(&stack);
                *below = (struct level){.handle = entry.handle, .parent = top};
                memcpy(below->name, batch->names[i], sizeof(below->name));
            } else {
                CALL(replay, forget, &entry.handle);
                result = CALL_AS(replay, unlink, &level.handle, batch->names[i]);
            }
        }
        if (result == 0 && !batch->count) {
            result =
                CALL_AS(replay, rmdir, top ? &stack.at[level.parent].handle : &replay->root.handle,
                        level.name);
            if (stack.count-- > 1)
                CALL(replay, forget, &level.handle);
        }
    }
    while (stack.count > 1)
        CALL(replay, forget, &stack.at[--stack.count].handle);
    free(stack.at);
    return result;
}
