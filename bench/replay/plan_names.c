/* Operations that find, make, move and remove names. */
#include "bench/replay/planning.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

void enter_directory(struct planning *it)
{
    bool is_one = it->event->error != ENOTDIR || it->step.action == ACTION_REMOVE ||
                  it->step.action == ACTION_RENAME;
    it->step.object = tree_object(it->plan, it->event->object, is_one ? S_IFDIR : 0);
}

void claim_name(struct plan *plan, uint32_t dir, uint32_t name, enum use use)
{
    order_claim(plan, SUBJECT_NAME, dir, name, use);
    if (use == USE_ALONE)
        order_claim(plan, SUBJECT_ENTRIES, dir, 0, USE_CHANGE);
    needs(plan, dir);
}

/* A listing, or a sync of a directory. */
void plan_on_entries(struct planning *it)
{
    add_file_step(it, 0, true, USE_ALONE);
    order_claim(it->plan, SUBJECT_ENTRIES, it->step.object, 0, USE_LOOK);
}

static uint32_t shown(struct planning *it, uint32_t type)
{
    return tree_shows(it->plan, it->step.object, it->step.name, it->event->found,
                      (it->event->mode & S_IFMT) ?: type);
}

/* Unless the trace has said otherwise: another client may know better than this one's cache. */
static void shown_absent(struct planning *it)
{
    if (it->event->error == ENOENT && !tree_name_now(it->plan, it->step.object, it->step.name))
        tree_set_name(it->plan, it->step.object, it->step.name, NAME_ABSENT);
}

void plan_lookup(struct planning *it)
{
    enter_directory(it);
    if (it->done && it->step.compared)
        it->step.found = shown(it, 0);
    shown_absent(it);
    add_step(it->plan, &it->step);
    claim_name(it->plan, it->step.object, it->step.name, USE_LOOK);
}

static void plan_new_name(struct planning *it, uint32_t type)
{
    struct step *step = &it->step;
    step->creates = true;
    step->mode = type;
    if (it->done)
        step->found = tree_make(it->plan, step->object, step->name, it->event->found, type);
    else if (it->event->error == EEXIST)
        tree_shows(it->plan, step->object, step->name, 0, 0);
}

/* NFS does not say whether an open that may create did. */
static bool opens_anew(const struct planning *it)
{
    const struct trace_event *event = it->event;
    uint32_t now = tree_name_now(it->plan, it->step.object, it->step.name);

    if (!(event->flags & TRACE_MAY_CREATE))
        return event->flags & TRACE_MUST_CREATE;
    if (now != NAME_UNSEEN)
        return now == NAME_ABSENT;
    return it->done && !event->file_size && !map_get(&it->plan->objects_by_id, event->found);
}

void plan_open(struct planning *it)
{
    struct plan *plan = it->plan;
    struct step *step = &it->step;
    bool directory = step->action == ACTION_OPENDIR;
    unsigned access = directory ? 0 : access_of(it->event) ?: FS_READ | FS_WRITE;

    if (!step->name) {
        step->object = tree_object(plan, it->event->object, directory ? S_IFDIR : S_IFREG);
    } else {
        enter_directory(it);
        if (opens_anew(it))
            plan_new_name(it, S_IFREG);
        else if (it->done || it->event->error == EISDIR)
            step->found = shown(it, it->done ? S_IFREG : S_IFDIR);
        shown_absent(it);
    }
    uint32_t object = step->name ? step->found : step->object;
    /* NFSv3's CREATE opens nothing: the replay closes the file at once. */
    if (it->done && (directory || it->event->op == TRACE_OPEN || access_of(it->event)))
        step->file = add_file(plan, object, it->event->file, access);

    add_step(plan, step);
    order_claim(plan, SUBJECT_FILE, step->file, 0, USE_ALONE);
    order_claim(plan, SUBJECT_EXISTENCE, object, 0, step->creates ? USE_ALONE : USE_LOOK);
    if (step->name)
        claim_name(plan, step->object, step->name, step->creates ? USE_ALONE : USE_LOOK);
    if (it->done && (step->detail & FS_SET_SIZE))
        truncate_object(plan, object, step->offset);
}

void plan_make(struct planning *it)
{
    struct step *step = &it->step;
    unsigned op = it->event->op;
    uint32_t type = op == TRACE_MKDIR     ? S_IFDIR
                    : op == TRACE_SYMLINK ? S_IFLNK
                                          : it->event->mode & S_IFMT;

    if (op == TRACE_CREATE && (step->flags & (TRACE_MAY_CREATE | TRACE_MUST_CREATE))) {
        step->action = ACTION_OPEN;
        plan_open(it);
        return;
    }
    enter_directory(it);
    plan_new_name(it, S_ISDIR(type) || S_ISLNK(type) || S_ISSOCK(type) ? type : S_IFIFO);
    add_step(it->plan, step);
    order_claim(it->plan, SUBJECT_EXISTENCE, step->found, 0, USE_ALONE);
    claim_name(it->plan, step->object, step->name, USE_ALONE);
}

void plan_link(struct planning *it)
{
    struct step *step = &it->step;

    enter_directory(it);
    step->other = tree_object(it->plan, it->event->other, 0);
    if (it->done)
        tree_set_name(it->plan, step->object, step->name, step->other);
    else if (it->event->error == EEXIST)
        tree_shows(it->plan, step->object, step->name, 0, 0);
    add_step(it->plan, step);
    claim_name(it->plan, step->object, step->name, USE_ALONE);
    needs(it->plan, step->other);
}

/* For an object that loses a name. What only the replay has open or put there goes first. */
static void clear_away(struct planning *it, uint32_t object)
{
    struct object *going = &it->plan->objects.at[object];

    going->removed = true;
    close_files(it, object, 0);
    if (going->filler) {
        add_step(it->plan, &(struct step){.start = it->step.start,
                                          .action = ACTION_REMOVE,
                                          .object = object,
                                          .name = going->filler});
        order_claim(it->plan, SUBJECT_EXISTENCE, object, 0, USE_ALONE);
        going->filler = 0;
    }
}

void plan_remove(struct planning *it)
{
    struct step *step = &it->step;
    uint64_t error = it->event->error;
    bool directory = error == ENOTEMPTY || error == EEXIST || error == EISDIR ||
                     (it->event->op == TRACE_RMDIR && error != ENOTDIR);

    enter_directory(it);
    shown_absent(it);
    if (error != ENOENT)
        step->found = tree_shows(it->plan, step->object, step->name, 0, directory ? S_IFDIR : 0);
    if (error == ENOTEMPTY || error == EEXIST)
        tree_shows_not_empty(it->plan, step->found);
    if (it->done) {
        clear_away(it, step->found);
        tree_set_name(it->plan, step->object, step->name, NAME_ABSENT);
    }
    add_step(it->plan, step);
    order_claim(it->plan, SUBJECT_EXISTENCE, step->found, 0, USE_ALONE);
    claim_name(it->plan, step->object, step->name, USE_ALONE);
}

void plan_rename(struct planning *it)
{
    struct plan *plan = it->plan;
    struct step *step = &it->step;
    uint64_t error = it->event->error;
    bool exchange = step->detail & RENAME_EXCHANGE;
    uint32_t moved = 0, replaced;

    enter_directory(it);
    step->other = tree_object(plan, it->event->other, S_IFDIR);
    shown_absent(it);
    if (error != ENOENT)
        moved = tree_shows(plan, step->object, step->name, 0,
                           error == ENOTEMPTY || error == ENOTDIR ? S_IFDIR : 0);
    if (error ? error != ENOENT : exchange)
        tree_shows(plan, step->other, step->name2, 0,
                   error == ENOTEMPTY || error == EISDIR ? S_IFDIR : 0);
    replaced = tree_name_now(plan, step->other, step->name2);
    replaced = replaced > NAME_ABSENT ? replaced : 0;
    if (error == ENOTEMPTY)
        tree_shows_not_empty(plan, replaced);
    if (it->done && replaced != moved) {
        if (replaced && !exchange)
            clear_away(it, replaced);
        tree_set_name(plan, step->object, step->name, exchange ? replaced : NAME_ABSENT);
        tree_set_name(plan, step->other, step->name2, moved);
    }

    add_step(plan, step);
    order_claim(plan, SUBJECT_EXISTENCE, replaced, 0, USE_ALONE);
    needs(plan, moved);
    claim_name(plan, step->object, step->name, USE_ALONE);
    claim_name(plan, step->other, step->name2, USE_ALONE);
    if (step->object != step->other && !S_ISREG(plan->objects.at[moved].type))
        order_claim(plan, SUBJECT_SHAPE, 1, 0, USE_ALONE);
}
