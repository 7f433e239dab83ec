/* Decides which events are replayed, and hands each to the part that plans its kind. */
#include "bench/replay/planning.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

void plan_start(struct plan *plan)
{
    array_add(&plan->steps);
    array_add(&plan->objects);
    array_add(&plan->objects); /* NAME_ABSENT */
    array_add(&plan->files);
    array_add(&plan->claims);
    array_add(&plan->phases);
    array_add(&plan->names);
    array_add(&plan->resources);
}

/* The state of the tree causes these. Permissions, full disks and stale handles are not rebuilt. */
static bool follows_from_tree(uint64_t error)
{
    return !error || error == ENOENT || error == EEXIST || error == ENOTEMPTY || error == ENOTDIR ||
           error == EISDIR || error == ENODATA || error == EAGAIN || error == ENXIO;
}

static bool changes_nothing(enum trace_action action)
{
    return action == ACTION_LOOKUP || action == ACTION_GETATTR || action == ACTION_STATFS ||
           action == ACTION_GETXATTR || action == ACTION_LISTXATTR || action == ACTION_SEEK ||
           action == ACTION_FLUSH || action == ACTION_FSYNC;
}

/* A program tried what its source cannot do, such as a copy on the server, and then did without. */
static bool was_declined(const struct trace_event *event, enum trace_action action)
{
    if (action == ACTION_RENAME)
        return event->error == EINVAL && event->detail;
    return event->error == EOPNOTSUPP && (action == ACTION_COPY || action == ACTION_FALLOCATE);
}

/* The target may not decline, so the request is put in a form that changes nothing. */
static void plan_declined(struct planning *it)
{
    struct step *step = &it->step;

    if (step->action == ACTION_RENAME) {
        enter_directory(it);
        step->other = step->object;
        step->name2 = step->name;
        add_step(it->plan, step);
        claim_name(it->plan, step->object, step->name, USE_ALONE);
        return;
    }
    step->object = tree_object(it->plan, it->event->other ?: it->event->object, S_IFREG);
    step->offset = step->to_offset = 0;
    step->size = step->action == ACTION_FALLOCATE;
    step->detail = FALLOC_FL_KEEP_SIZE;
    step->file = step->to_file = file_for(it, step->object, it->event->file, FS_WRITE, false);
    add_step(it->plan, step);
    order_claim(it->plan, SUBJECT_FILE, step->file, 0, USE_LOOK);
}

static bool is_name(struct trace_name name)
{
    return fs_check_name(name.text, name.length) == 0 && !memchr(name.text, 0, name.length);
}

static bool has_usable_arguments(const struct trace_event *event, enum trace_action action)
{
    bool named = action == ACTION_LOOKUP || action == ACTION_MAKE || action == ACTION_LINK ||
                 action == ACTION_REMOVE || action == ACTION_RENAME ||
                 ((action == ACTION_OPEN || action == ACTION_OPENDIR) && event->name.length);
    bool ranged = action == ACTION_FALLOCATE || action == ACTION_COPY;

    if (action >= ACTION_GETXATTR && action != ACTION_LISTXATTR)
        return event->name.length &&
               (action == ACTION_GETXATTR || trace_name_starts(event->name, "user."));
    return (!named || is_name(event->name)) && (action != ACTION_RENAME || is_name(event->name2)) &&
           (action == ACTION_READDIR || event->offset <= FS_OFFSET_MAX - TRACE_IO_MAX) &&
           event->to_offset <= FS_OFFSET_MAX / 2 && event->count <= FS_OFFSET_MAX &&
           (!ranged || MAX(MAX(event->size, event->count), event->offset) <= FS_OFFSET_MAX / 2 ||
            (action == ACTION_COPY && event->count <= TRACE_IO_MAX));
}

static int omission_of(const struct trace_event *event, enum trace_action action)
{
    bool has_two = action == ACTION_LINK || action == ACTION_RENAME || action == ACTION_COPY;

    if (action == ACTION_NONE || (event->flags & (TRACE_RIDER | TRACE_NOT_RUN)))
        return OMITTED_PROTOCOL;
    if ((event->flags & TRACE_CUT) || (!event->object && action != ACTION_SYNCFS) ||
        (has_two && !event->other))
        return OMITTED_INCOMPLETE;
    if (!follows_from_tree(event->error) && action != ACTION_CLOSE &&
        !was_declined(event, action) && (!changes_nothing(action) || event->error == ESTALE))
        return OMITTED_FAILED;
    return has_usable_arguments(event, action) ? -1 : OMITTED_UNSAFE;
}

static void plan_action(struct planning *it)
{
    /* clang-format off */
    switch (it->step.action) {
    case ACTION_LOOKUP: plan_lookup(it); break;
    case ACTION_MAKE: plan_make(it); break;
    case ACTION_LINK: plan_link(it); break;
    case ACTION_REMOVE: plan_remove(it); break;
    case ACTION_RENAME: plan_rename(it); break;
    case ACTION_OPEN: case ACTION_OPENDIR: plan_open(it); break;
    case ACTION_CLOSE: plan_close(it); break;
    case ACTION_READ: case ACTION_WRITE: plan_transfer(it); break;
    case ACTION_COPY: plan_copy(it); break;
    case ACTION_READDIR: case ACTION_FSYNCDIR: plan_on_entries(it); break;
    case ACTION_FLUSH: case ACTION_FSYNC: case ACTION_FALLOCATE: case ACTION_SEEK:
    case ACTION_LOCK: case ACTION_TEST_LOCK: plan_on_file(it); break;
    default: plan_on_object(it);
    }
    /* clang-format on */
}

/* A listing may be older than what the trace has shown since, so it never brings a name back. */
static void plan_entry(struct plan *plan, const struct trace_event *event, uint32_t name)
{
    if (!event->object || !is_name(event->name))
        return;
    uint32_t dir = tree_object(plan, event->object, S_IFDIR);
    if (tree_name_now(plan, dir, name) == NAME_ABSENT)
        return;
    uint32_t object = tree_shows(plan, dir, name, event->found, event->mode & S_IFMT);
    if (event->flags & TRACE_HAS_SIZE)
        tree_shows_size(plan, object, event->file_size, true);
}

void plan_event(struct plan *plan, const struct trace_event *event, uint32_t name, uint32_t name2)
{
    enum trace_action action = trace_op_action(event->op);

    if (event->op == TRACE_ENTRY) {
        plan_entry(plan, event, name);
        return;
    }
    /* NFSv3 looks up these two, and no source here does. */
    if (action == ACTION_LOOKUP &&
        (trace_name_is(event->name, ".") || trace_name_is(event->name, "..")))
        action = ACTION_GETATTR;
    int omission = omission_of(event, action);
    if (omission >= 0) {
        plan->omitted[omission]++;
        return;
    }

    struct planning it = {plan, event, .done = !event->error};
    it.step = (struct step){
        .start = event->start,
        .latency = event->latency,
        .offset = event->offset,
        .to_offset = event->to_offset,
        .size = event->size,
        .count = event->count,
        .owner = event->owner ^ event->client << 48,
        .name = name,
        .name2 = name2,
        .error = (uint32_t)event->error,
        .detail = (uint32_t)event->detail,
        .mode = (uint32_t)event->mode,
        .flags = (uint32_t)event->flags,
        .op = (uint8_t)event->op,
        .action = action,
        .compared = !(event->flags & TRACE_NO_RESULT) && follows_from_tree(event->error),
    };
    (was_declined(event, action) ? plan_declined : plan_action)(&it);
    if ((event->flags & TRACE_HAS_SIZE) && it.step.object)
        tree_shows_size(plan, it.step.found ?: it.step.object, event->file_size, true);
}
