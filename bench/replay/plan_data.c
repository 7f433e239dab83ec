/* Operations on an object's data, locks and attributes. */
#include "bench/replay/planning.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

void truncate_object(struct plan *plan, uint32_t object, uint64_t size)
{
    plan->objects.at[object].size = size;
    plan->objects.at[object].size_settled = true;
    order_claim(plan, SUBJECT_SIZE, object, 0, USE_ALONE);
    order_claim(plan, SUBJECT_WRITES, object, 0, USE_ALONE);
}

static void claim_reading(struct plan *plan, uint32_t object, uint64_t offset, uint64_t size)
{
    order_claim(plan, SUBJECT_SIZE, object, 0, USE_LOOK);
    order_claim_data(plan, object, offset, size, USE_LOOK);
}

static void claim_writing(struct plan *plan, uint32_t object, uint64_t offset, uint64_t size)
{
    struct object *file = &plan->objects.at[object];
    if (size && offset + size > file->size) {
        file->size = offset + size;
        order_claim(plan, SUBJECT_SIZE, object, 0, USE_CHANGE);
    }
    order_claim(plan, SUBJECT_WRITES, object, 0, USE_CHANGE);
    order_claim_data(plan, object, offset, size, USE_CHANGE);
}

/* A server may move less than was asked for no reason, and then so does the replay. */
void plan_transfer(struct planning *it)
{
    struct step *step = &it->step;
    bool write = step->action == ACTION_WRITE, at_end = step->flags & TRACE_AT_END;

    if (it->done && step->compared && (!at_end || step->count > step->size))
        step->size = step->count;
    step->size = MIN(step->size, TRACE_IO_MAX);
    add_file_step(it, write ? FS_WRITE : FS_READ, false, USE_LOOK);
    if (write) {
        claim_writing(it->plan, step->object, step->offset, step->size);
        return;
    }
    if (step->count)
        tree_shows_size(it->plan, step->object, step->offset + step->count, at_end);
    claim_reading(it->plan, step->object, step->offset, step->size);
}

void plan_copy(struct planning *it)
{
    struct plan *plan = it->plan;
    struct step *step = &it->step;

    step->other = tree_object(plan, it->event->other, S_IFREG);
    step->object = tree_object(plan, it->event->object, S_IFREG);
    /* Opening one may close the oldest implied file, so look for the first again afterwards. */
    for (int round = 0; round < 2; round++) {
        step->to_file = file_for(it, step->other, 0, FS_WRITE, false);
        step->file = file_for(it, step->object, it->event->file, FS_READ, false);
    }
    if (step->count) {
        step->size = step->count;
        tree_shows_size(plan, step->object, step->offset + step->count, false);
    } else if (!step->size) { /* NFS's way to say: up to the end */
        uint64_t end = plan->objects.at[step->object].size;
        step->size = end - MIN(end, step->offset);
    }
    add_file_step(it, FS_READ, false, USE_LOOK);
    order_claim(plan, SUBJECT_FILE, step->to_file, 0, USE_LOOK);
    order_claim(plan, SUBJECT_SIZE, step->other, 0, USE_ALONE);
    needs(plan, step->other);
    claim_writing(plan, step->other, step->to_offset, step->count);
    claim_reading(plan, step->object, step->offset, step->size);
}

void plan_on_file(struct planning *it)
{
    struct plan *plan = it->plan;
    struct step *step = &it->step;

    if (step->action == ACTION_FALLOCATE) {
        add_file_step(it, FS_WRITE, false, USE_LOOK);
        order_claim(plan, SUBJECT_SIZE, step->object, 0, USE_ALONE);
        order_claim(plan, SUBJECT_WRITES, step->object, 0, USE_ALONE);
        if (!(step->detail & FALLOC_FL_KEEP_SIZE))
            claim_writing(plan, step->object, step->offset, step->size);
    } else if (step->action == ACTION_SEEK) {
        add_file_step(it, 0, false, USE_LOOK);
        if (it->done)
            tree_shows_size(plan, step->object, MAX(step->offset + 1, step->count), false);
        claim_reading(plan, step->object, step->offset, it->done);
    } else if (step->action == ACTION_LOCK || step->action == ACTION_TEST_LOCK) {
        add_file_step(it, step->action == ACTION_LOCK ? access_of(it->event) : 0, false, USE_LOOK);
        plan->files.at[step->file].locks = true;
        order_claim(plan, SUBJECT_LOCKS, step->object, 0, USE_ALONE);
        order_claim(plan, SUBJECT_WRITES, step->object, 0, USE_LOOK);
    } else {
        add_file_step(it, 0, false, USE_LOOK);
        order_claim(plan, SUBJECT_WRITES, step->object, 0, USE_LOOK);
    }
}

void plan_on_object(struct planning *it)
{
    struct plan *plan = it->plan;
    struct step *step = &it->step;
    enum trace_action action = step->action;
    bool resizes = action == ACTION_SETATTR && (step->detail & FS_SET_SIZE);

    if (action != ACTION_SYNCFS)
        step->object = tree_object(plan, it->event->object,
                                   action == ACTION_READLINK ? S_IFLNK : it->event->mode & S_IFMT);
    add_step(plan, step);
    needs(plan, step->object);
    if (resizes && it->done)
        truncate_object(plan, step->object, step->offset);
    if (action == ACTION_READLINK && step->count)
        tree_shows_size(plan, step->object, step->count, true);
    if (action >= ACTION_GETXATTR) {
        bool looks = action == ACTION_GETXATTR || action == ACTION_LISTXATTR;
        bool existed = action == ACTION_SETXATTR
                           ? step->error == EEXIST || (it->done && step->detail == XATTR_REPLACE)
                           : it->done;
        order_claim(plan, SUBJECT_ATTRIBUTES, step->object, 0, looks ? USE_LOOK : USE_ALONE);
        if (step->name && step->compared)
            tree_shows_attribute(plan, step->object, step->name, existed, step->count);
    }
}
