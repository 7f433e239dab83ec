#include "snapshot/walk.h"

#include "snapshot/history.h"

struct frame {
    struct frame *up;
    struct step step;
    char *path;
    struct names a, b;
    size_t next; /* counts through b's names, then a's */
};

static YIELDS int list_side(const struct side *side, struct names *out)
{
    int result = side_is(side, S_IFDIR) ? names_read(out, side->fs, &side->held.entry.handle) : 0;
    names_sort(out);
    return result;
}

static YIELDS int find_side(struct side *side, const struct side *parent, const char *name,
                            bool listed)
{
    side->fs = parent->fs;
    side->dir = side_is(parent, S_IFDIR) ? &parent->held.entry.handle : NULL;
    int result = listed && side->dir ? held_lookup(&side->held, side->fs, side->dir, name) : 0;
    return result == -ENOENT ? 0 : result;
}

static const struct name *next_name(const struct walk *walk, struct frame *frame)
{
    while (frame->next < frame->b.count + frame->a.count) {
        size_t at = frame->next++;
        bool in_b = at < frame->b.count;
        const struct name *name = in_b ? &frame->b.items[at] : &frame->a.items[at - frame->b.count];
        bool skipped = (walk->only_dirs && name->type && !S_ISDIR(name->type)) ||
                       (walk->skips_ours &&
                        (is_orphan_name(name->text) || (!frame->up && is_store_name(name->text))));
        if (!skipped && !(in_b && names_find(&frame->a, name->text)))
            return name;
    }
    return NULL;
}

static struct frame *pop(struct frame *frame)
{
    struct frame *up = frame->up;
    /* The top's references are the caller's. */
    if (up) {
        held_drop(&frame->step.a.held);
        held_drop(&frame->step.b.held);
    }
    names_free(&frame->a);
    names_free(&frame->b);
    free(frame->path);
    free(frame);
    return up;
}

static struct frame *push(struct frame *up, const char *name)
{
    struct frame *frame = must_calloc(1, sizeof(*frame));
    frame->up = up;
    frame->path = up && up->up ? must_printf("%s/%s", up->path, name) : must_strdup(name ?: ".");
    frame->step = (struct step){name, frame->path};
    return frame;
}

static int forgive(const struct walk *walk, int result)
{
    return walk->forgiving && (is_missing(result) || (result == -EACCES && walk->only_dirs))
               ? 0
               : result;
}

static YIELDS int enter(struct walk *walk, struct frame *frame)
{
    struct job *job = walk->job;
    struct step *step = &frame->step;
    if (!step->a.held.fs && !step->b.held.fs)
        return 0;
    if (job && (job->visited++, job->visiting) && !job->visiting(job, step->path))
        return -ECANCELED;
    int result = walk->enter(walk, step);
    if (result != WALK_INTO)
        return forgive(walk, result);
    result = list_side(&step->a, &frame->a) ?: list_side(&step->b, &frame->b);
    return result == 0 ? WALK_INTO : forgive(walk, result);
}

static bool passes_over(const struct walk *walk, const struct frame *frame, const struct side *side)
{
    return !walk->enters_nas_dirs && side->held.fs &&
           is_nas_dir(side->fs, frame->step.name, side->held.entry.attr.mode,
                      walk->skips_ours && !frame->up->up);
}

static YIELDS int enter_child(struct walk *walk, struct frame *frame)
{
    const struct frame *up = frame->up;
    struct step *step = &frame->step;
    int result = find_side(&step->a, &up->step.a, step->name, names_find(&up->a, step->name));
    result = result ?: find_side(&step->b, &up->step.b, step->name, names_find(&up->b, step->name));
    if (result < 0)
        return forgive(walk, result);
    return passes_over(walk, frame, &step->a) || passes_over(walk, frame, &step->b)
               ? 0
               : enter(walk, frame);
}

int walk_trees(struct walk *walk, const struct held *a, const struct held *b)
{
    struct frame *frame = push(NULL, NULL);
    frame->step.a = (struct side){a->fs, .held = *a};
    if (b)
        frame->step.b = (struct side){b->fs, .held = *b};

    int result = enter(walk, frame);
    while (result >= 0) {
        if (result == 0 && !(frame = pop(frame)))
            return 0;
        const struct name *name = next_name(walk, frame);
        if (name) {
            frame = push(frame, name->text);
            result = enter_child(walk, frame);
        } else {
            result = walk->leave ? walk->leave(walk, &frame->step) : 0;
        }
    }
    if (walk->job && !walk->job->error.text[0])
        error_format(&walk->job->error, "%.400s: %s", frame->path, strerror(-result));
    while (frame)
        frame = pop(frame);
    return result;
}

int grant_owner(struct held *held, uint32_t bits)
{
    struct fs_attr *attr = &held->entry.attr;
    struct fs_change change = {.set = FS_SET_MODE, .mode = (attr->mode & ALLPERMS) | bits};
    if ((attr->mode & bits) == bits)
        return 0;
    return CALL(held->fs, setattr, &keeper, &held->entry.handle, NULL, &change, attr);
}

static YIELDS int remove_name(const struct step *step)
{
    struct fs *fs = step->a.fs;
    int (*call)(struct fs *, const struct fs_cred *, const struct fs_handle *, const char *) =
        side_is(&step->a, S_IFDIR) ? fs->ops->rmdir : fs->ops->unlink;
    int result = call(fs, &keeper, step->a.dir, step->name);
    /* Without modes, it is the directory's ACL that can bar the owner. */
    if (result == -EACCES && (fs->features & FS_LACKS_MODES) &&
        fs_set_acl(fs, &keeper, step->a.dir, NULL, 0) == 0)
        result = call(fs, &keeper, step->a.dir, step->name);
    return result;
}

static YIELDS int remove_file(struct walk *walk, struct step *step)
{
    return side_is(&step->a, S_IFDIR) ? grant_owner(&step->a.held, S_IRWXU) ?: WALK_INTO
                                      : remove_name(step);
}

static YIELDS int remove_dir(struct walk *walk, struct step *step)
{
    return step->name ? remove_name(step) : 0;
}

int remove_tree(struct fs *fs, const struct fs_handle *dir, const char *name)
{
    struct walk walk = {.enter = remove_file, .leave = remove_dir};
    HELD(top);
    int result = held_lookup(&top, fs, dir, name);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    if (!S_ISDIR(top.entry.attr.mode)) {
        result = CALL(fs, unlink, &keeper, dir, name);
        return result == -ENOENT ? 0 : result;
    }
    result = walk_trees(&walk, &top, NULL) ?: CALL(fs, rmdir, &keeper, dir, name);
    if (result != -ENOTEMPTY)
        return result;
    /* A NAS's own directory keeps no other from going, so that one only had such a name. */
    walk.enters_nas_dirs = true;
    return walk_trees(&walk, &top, NULL) ?: CALL(fs, rmdir, &keeper, dir, name);
}

void job_found(struct job *job, char kind, const char *path, const char *detail)
{
    job->findings++;
    if (job->found)
        job->found(job, kind, path, detail);
}
