#include "snapshot/mirror.h"

#include "snapshot/view.h"

#include <fcntl.h>

#define HOLE_SIZE (4 * KIB)

/* The copy of a file that has more names to come. */
struct copied {
    struct hash_link link;
    uint64_t fsid, fileid;
    struct held held;
};

static YIELDS int open_held(struct plain *out, const struct held *held, unsigned access)
{
    return plain_open(out, held->fs, &held->entry.handle, access);
}

/* Finds the next stretch of data. Where holes cannot be seen, that is all the rest. */
static YIELDS int next_data(const struct plain *file, uint64_t size, uint64_t *start, uint64_t *end)
{
    int64_t data =
        size > FS_IO_MAX ? seek_within(file->fs, file->file, size, *start, SEEK_DATA) : -EOPNOTSUPP;
    *end = size;
    if (data < 0)
        return data == -EOPNOTSUPP ? 0 : (int)data;
    *start = MIN((uint64_t)data, size);
    int64_t hole = seek_within(file->fs, file->file, size, *start, SEEK_HOLE);
    if (hole > data)
        *end = (uint64_t)hole;
    return (int)MIN(hole, 0);
}

int contents_differ(const struct held *one, const struct held *another)
{
    PLAIN(a);
    PLAIN(b);
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, 2 * FS_IO_MAX);
    uint64_t size = one->entry.attr.size, end;
    int result = open_held(&a, one, FS_READ) ?: open_held(&b, another, FS_READ);
    for (uint64_t at = 0; result == 0 && at < size; at += FS_IO_MAX) {
        uint64_t in_a = at, in_b = at;
        result = next_data(&a, size, &in_a, &end) ?: next_data(&b, size, &in_b, &end);
        at = MIN(in_a, in_b);
        ssize_t got = result ?: plain_read(&a, bytes, FS_IO_MAX, at);
        ssize_t also = got < 0 ? got : plain_read(&b, bytes + FS_IO_MAX, FS_IO_MAX, at);
        result =
            also < 0 ? (int)also : got != also || memcmp(bytes, bytes + FS_IO_MAX, (size_t)got);
    }
    return result;
}

/* Into a part of the copy that is a hole. */
static YIELDS int write_sparsely(const struct plain *to, const uint8_t *bytes, size_t size,
                                 uint64_t offset)
{
    int result = 0;
    for (size_t at = 0, start = 0; at < size && result == 0; at += HOLE_SIZE) {
        size_t end = MIN(at + HOLE_SIZE, size);
        bool zero = all_zero(bytes + at, end - at);
        if (zero || end == size)
            result = plain_write(to, bytes + start, (zero ? at : end) - start, offset + start, 0);
        start = zero ? end : start;
    }
    return result;
}

static YIELDS int copy_stretch(const struct plain *from, const struct plain *to, uint64_t at,
                               uint64_t end, bool at_server)
{
    while (at_server && at < end) {
        int64_t copied = CALL(to->fs, copy, from->file, at, to->file, at, end - at);
        if (is_full(copied))
            return (int)copied;
        at_server = copied > 0;
        at += (uint64_t)MAX(copied, 0);
    }
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, MIN(end - MIN(at, end), FS_IO_MAX) + 1);
    for (ssize_t got; at < end; at += (uint64_t)got) {
        got = plain_read(from, bytes, MIN(end - at, FS_IO_MAX), at);
        int result = got <= 0 ? (int)got : write_sparsely(to, bytes, (size_t)got, at);
        if (result < 0 || !got)
            return result;
    }
    return 0;
}

static YIELDS int copy_data(const struct held *original, const struct plain *to, uint64_t size,
                            bool at_server)
{
    PLAIN(from);
    int result = size ? open_held(&from, original, FS_READ) : 0;
    for (uint64_t at = 0, end; result == 0 && at < size; at = end)
        result = next_data(&from, size, &at, &end) ?: copy_stretch(&from, to, at, end, at_server);
    return result;
}

static YIELDS int repair_chunk(const struct plain *from, const struct plain *to, uint64_t offset,
                               uint8_t *bytes)
{
    ssize_t size = plain_read(from, bytes, CHUNK_SIZE, offset);
    ssize_t has = size <= 0 ? size : plain_read(to, bytes + CHUNK_SIZE, (size_t)size, offset);
    if (has < 0 || (has == size && !memcmp(bytes, bytes + CHUNK_SIZE, (size_t)size)))
        return (int)MIN(has, 0);
    int result = -EOPNOTSUPP;
    if (all_zero(bytes, (size_t)size))
        result = CALL(to->fs, fallocate, to->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      offset, (uint64_t)size);
    return result == -EOPNOTSUPP ? plain_write(to, bytes, (size_t)size, offset, 0) : result;
}

/* Takes a file that is as the live one is, or was at some time since, back to the snapshot. */
static YIELDS int repair(struct mirror *mirror, const struct held *original, const struct plain *to)
{
    struct views *views = views_of(mirror->views);
    const struct node *node = node_of(mirror->views, &original->entry.handle);
    uint64_t size = original->entry.attr.size;
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, 2 * CHUNK_SIZE);
    struct fs_attr attr;
    PLAIN(from);

    int result = open_held(&from, original, FS_READ) ?: plain_attr(to, &attr);
    if (result == 0 && attr.size != size)
        result = plain_resize(to, size);
    for (uint64_t chunk = trace_next_chunk(views, node, 0, false);
         result == 0 && chunk < chunks_in(size);
         chunk = trace_next_chunk(views, node, chunk + 1, false))
        result = repair_chunk(&from, to, chunk * CHUNK_SIZE, bytes);
    return result;
}

/* What the deltas say of a snapshot's object. */
static int trace_of(struct mirror *mirror, const struct held *original, struct node **node,
                    struct trace *trace)
{
    *node = node_of(mirror->views, &original->entry.handle);
    return trace_object(views_of(mirror->views), *node, (*node)->facts.key, NO_CHUNK, trace);
}

/* A server can copy only the live file, and what has changed in that is then put right. */
static YIELDS int fill_file(struct mirror *mirror, const struct held *original,
                            const struct plain *to)
{
    uint64_t size = original->entry.attr.size;
    int result = size ? plain_resize(to, size) : 0;
    if (result < 0 || !mirror->views || !mirror->same_server || !size)
        return result ?: copy_data(original, to, size, mirror->same_server);

    struct node *node;
    struct trace trace;
    const char *why;
    HELD(live);
    result = trace_of(mirror, original, &node, &trace);
    if (result == 0 && trace.live)
        result = locate(views_of(mirror->views), node, &live) ?: copy_data(&live, to, size, true);
    result = (is_missing(result) ? 0 : result) ?: repair(mirror, original, to);
    if (result == 0 && views_of(mirror->views)->history->suspects)
        result = node_check(views_of(mirror->views), node, &why);
    return result;
}

/* Takes away what a new object has inherited, before it holds any data. */
static YIELDS int shut_others_out(const struct held *made)
{
    int result = rights_shed(made);
    return result == -EPERM ? 0 : result;
}

static YIELDS int make_copy(struct mirror *mirror, struct step *step)
{
    const struct fs_attr *attr = &step->a.held.entry.attr;
    struct side *b = &step->b;
    int result;
    if (S_ISREG(attr->mode)) {
        PLAIN(file);
        result = plain_create(&file, b->fs, b->dir, step->name);
        b->held = file.held;
        file.held.fs = NULL;
        result = result ?: mirror->restores ? shut_others_out(&b->held) : 0;
        return result ?: fill_file(mirror, &step->a.held, &file) ?: plain_close(&file);
    }
    AUTO_FREE char *target = must_calloc(1, FS_TARGET_MAX + 1);
    struct fs_new what = {(attr->mode & S_IFMT) | S_IRWXU, attr->rdev_major, attr->rdev_minor};
    if (S_ISLNK(attr->mode)) {
        what.target = target;
        what.mode |= ACCESSPERMS;
        result = CALL(step->a.fs, readlink, &keeper, &step->a.held.entry.handle, target);
        if (result < 0)
            return result;
    }
    result = CALL(b->fs, make, &keeper, b->dir, step->name, &what, &b->held.entry);
    b->held.fs = result == 0 ? b->fs : NULL;
    return result ?: mirror->restores && S_ISDIR(attr->mode) ? shut_others_out(&b->held) : 0;
}

static int refuse(struct mirror *mirror, const struct step *step, int result, const char *why)
{
    return error_set(&mirror->walk.job->error, result, "%.300s: %s", step->path, why);
}

/* The FS_LACKS bits that the copy's file system has, and the original's does not. */
static unsigned lacks_of(const struct step *step)
{
    return step->b.fs->features & ~step->a.fs->features;
}

/* Says so if a copy failed because a clone can hold more than plain files there can. */
static int explain_unfit(struct mirror *mirror, const struct step *step, int result)
{
    uint32_t mode = step->a.held.entry.attr.mode;
    unsigned lacks = lacks_of(step);

    if (mirror->restores || mirror->walk.job->error.text[0])
        return result;
    if (result == -EOPNOTSUPP && step->b.held.fs &&
        (step->a.fs->features & ~step->b.fs->features & FS_HAS_XATTRS))
        return refuse(mirror, step, result, "the source cannot hold its extended attributes");
    if (step->b.held.fs)
        return result;
    if (result == -EPERM && (lacks & FS_LACKS_SPECIAL_FILES) && !S_ISREG(mode) && !S_ISDIR(mode))
        return refuse(mirror, step, result, "the source cannot hold a pipe, socket or device");
    if (result == -EEXIST && (lacks & FS_LACKS_POSIX_NAMES))
        return refuse(mirror, step, result,
                      "the source cannot hold names that differ only in case");
    if (result == -EINVAL && (lacks & FS_LACKS_POSIX_NAMES))
        return refuse(mirror, step, result, "the source cannot hold this name");
    return result;
}

static YIELDS int finish_copy(struct mirror *mirror, struct step *step)
{
    const struct fs_attr *wanted = &step->a.held.entry.attr, *has = &step->b.held.entry.attr;
    int result = mirror_attrs(mirror, &step->a.held, &step->b.held);
    if (result < 0)
        return result;

    bool other_mode = has->mode != wanted->mode && !S_ISLNK(wanted->mode);
    bool other_owner = has->uid != wanted->uid || has->gid != wanted->gid;
    if ((other_mode && mirror->exact) || (other_owner && mirror->needs_owners))
        return refuse(mirror, step, -EOPNOTSUPP,
                      "a plain file on this source cannot have its mode or owner; an instant "
                      "snapshot keeps them");
    mirror->altered += other_mode || other_owner;
    return 0;
}

/* Returns 1 if it gave the file this name, or 0 if the source has no such link. */
static YIELDS int link_to(const struct fs_handle *file, struct step *step)
{
    struct side *b = &step->b;
    struct fs_attr attr;
    int result = CALL(b->fs, link, &keeper, file, b->dir, step->name, &attr);
    if (result == -EOPNOTSUPP || result == -EPERM || result == -EXDEV || result == -EMLINK)
        return 0;
    return result ?: held_lookup(&b->held, b->fs, b->dir, step->name) ?: 1;
}

static YIELDS int clear_name(struct step *step)
{
    struct side *b = &step->b;
    int result = b->held.fs ? remove_tree(b->fs, b->dir, step->name) : 0;
    held_drop(&b->held);
    return result;
}

/* Keeps the finished file for the original's other names, if it has any. */
static void remember_links(struct mirror *mirror, struct step *step)
{
    const struct fs_attr *attr = &step->a.held.entry.attr;
    if (attr->nlink < 2)
        return;
    struct copied *copied = must_calloc(1, sizeof(*copied));
    *copied = (struct copied){.fsid = attr->fsid, attr->fileid, step->b.held};
    hash_insert(&mirror->links, &copied->link, key_hash(attr->fileid));
    step->b.held.fs = NULL;
}

/* Returns 1 if an earlier name of the original had led to a file, which now has this name too. */
static YIELDS int link_to_earlier(struct mirror *mirror, struct step *step)
{
    const struct fs_attr *attr = &step->a.held.entry.attr;
    hash_for_each_match (link, &mirror->links, key_hash(attr->fileid)) {
        struct copied *copied = container_of(link, struct copied, link);
        const struct fs_handle *handle = &copied->held.entry.handle;
        if (copied->fsid != attr->fsid)
            continue;
        if (step->b.held.fs && fs_handle_equal(handle, &step->b.held.entry.handle))
            return 1;
        int result = clear_name(step) ?: link_to(handle, step);
        if (result)
            return result;
        if (mirror->exact)
            return refuse(mirror, step, -EOPNOTSUPP,
                          "the source cannot make this hard link; an instant snapshot keeps it");
        mirror->altered++;
        break;
    }
    return 0;
}

static YIELDS int replace_with_copy(struct mirror *mirror, struct step *step)
{
    int result = clear_name(step) ?: make_copy(mirror, step) ?: finish_copy(mirror, step);
    mirror->bytes += step->b.held.entry.attr.used;
    if (result == 0)
        remember_links(mirror, step);
    return result;
}

static YIELDS int repair_live(struct mirror *mirror, struct step *step)
{
    PLAIN(file);
    struct held *live = &step->b.held;
    int result = open_held(&file, live, FS_READ | FS_WRITE);
    if (result == -EACCES)
        result = grant_owner(live, S_IRUSR | S_IWUSR) ?: open_held(&file, live, FS_READ | FS_WRITE);
    result = result ?: repair(mirror, &step->a.held, &file) ?: plain_close(&file);
    return result ?: mirror_attrs(mirror, &step->a.held, live);
}

/* Gives a vacant name to a file that cannot be restored: the rollback takes its newer ones. */
static YIELDS int put_back_unrestored(struct mirror *mirror, struct node *node, struct step *step)
{
    struct side *b = &step->b;
    HELD(live);
    PLAIN(copy);
    int result = locate(views_of(mirror->views), node, &live);
    if (result < 0 || !S_ISREG(live.entry.attr.mode))
        return is_missing(result) ? 0 : result;
    result = link_to(&live.entry.handle, step);
    if (result)
        return MIN(result, 0);

    uint64_t size = live.entry.attr.size;
    result = plain_create(&copy, b->fs, b->dir, step->name) ?: shut_others_out(&copy.held);
    result = result ?: plain_resize(&copy, size) ?: copy_data(&live, &copy, size, false);
    b->held = copy.held;
    copy.held.fs = NULL;
    result = (plain_close(&copy) ?: result) ?: mirror_attrs(mirror, &live, &b->held);
    if (result < 0)
        clear_name(step); /* or the next attempt would take the part for the whole */
    return result;
}

/* Returns 1 if the name is dealt with, or 0 if it needs a copy. */
static YIELDS int restore(struct mirror *mirror, struct step *step)
{
    struct views *views = views_of(mirror->views);
    struct job *job = mirror->walk.job;
    struct node *node;
    struct trace trace;
    const char *why;
    int result = trace_of(mirror, &step->a.held, &node, &trace);
    if (result < 0 || node->full)
        return result;
    bool lives = trace.live, touched = trace.first;
    bool in_place = lives && step->b.held.fs &&
                    key_in_view(views, node, &step->b.held.entry.attr) == node->facts.key;
    if (in_place && !touched && !refuses(views, node->too_new)) {
        /* Not every object is kept when the walk takes another of its names away. */
        remember_links(mirror, step);
        return 1;
    }

    result = node_check(views, node, &why);
    if (result == -EIO && claim_check(&views->history->store->claim, true) == 0) {
        job_found(job, '!', step->path, why);
        return (lives && !step->b.held.fs ? put_back_unrestored(mirror, node, step) : 0) ?: 1;
    }
    if (result < 0 || !lives || !S_ISREG(node->facts.attr.mode))
        return result;
    if (!in_place) {
        HELD(live);
        result = clear_name(step) ?: locate(views, node, &live);
        result = result ?: link_to(&live.entry.handle, step);
        if (result <= 0)
            return result;
    }
    /* The repair may save the last of its chunks, after which nothing else leads to this file. */
    result = repair_live(mirror, step);
    if (result == 0)
        remember_links(mirror, step);
    return result ?: 1;
}

/* Lets us in, and nobody whom the original kept from what is about to come back. */
static YIELDS int prepare_dir(struct mirror *mirror, struct step *step)
{
    struct held *dir = &step->b.held;
    const struct fs_attr *has = &dir->entry.attr;
    uint32_t kept = true_mode(mirror->views, &step->a.held) | ~(S_IRWXG | S_IRWXO);
    return set_mode(dir, (has->mode & kept) | (has->uid ? S_IRWXU : 0));
}

/* Returns 1, with a finding, if the directory needs a live one that another client has removed. */
static YIELDS int is_lost_dir(struct mirror *mirror, struct step *step)
{
    struct views *views = views_of(mirror->views);
    struct node *node;
    struct trace trace;
    int result = trace_of(mirror, &step->a.held, &node, &trace);
    if (result < 0 || node->full || !trace.live ||
        (step->b.held.fs && key_in_view(views, node, &step->b.held.entry.attr) == node->facts.key))
        return result;
    result = locate_dir(views, node, true);
    if (!is_missing(result))
        return result;
    job_found(mirror->walk.job, '!', step->path, WAS_REMOVED);
    return 1;
}

static YIELDS int make_alike(struct mirror *mirror, struct step *step)
{
    if (!step->a.held.fs)
        return clear_name(step);
    if (side_is(&step->a, S_IFDIR)) {
        int lost = mirror->restores ? is_lost_dir(mirror, step) : 0;
        if (lost)
            return MIN(lost, 0);
        if (side_is(&step->b, S_IFDIR))
            return prepare_dir(mirror, step) ?: WALK_INTO;
        return clear_name(step) ?: make_copy(mirror, step) ?: WALK_INTO;
    }
    int result = link_to_earlier(mirror, step) ?: mirror->restores ? restore(mirror, step) : 0;
    return result ? MIN(result, 0) : replace_with_copy(mirror, step);
}

static YIELDS int enter(struct walk *walk, struct step *step)
{
    struct mirror *mirror = container_of(walk, struct mirror, walk);
    return explain_unfit(mirror, step, make_alike(mirror, step));
}

/* SMB lists some names otherwise than they were made, and takes some files for symlinks. */
static YIELDS int check_listing(struct mirror *mirror, const struct step *dir)
{
    const struct held *from = &dir->a.held, *to = &dir->b.held;
    NAMES(wanted);
    NAMES(listed);
    HELD(copy);
    int result = names_read(&wanted, from->fs, &from->entry.handle)
                     ?: names_read(&listed, to->fs, &to->entry.handle);
    names_sort(&listed);
    for (size_t i = 0; i < wanted.count && result == 0; i++) {
        const struct name *name = &wanted.items[i], *found = names_find(&listed, name->text);
        if (is_orphan_name(name->text) || (!dir->name && is_store_name(name->text)))
            continue;
        bool in_doubt = found && !found->type && S_ISREG(name->type);
        result = in_doubt ? held_lookup(&copy, to->fs, &to->entry.handle, name->text) : 0;
        if (result == 0 && (!found || (in_doubt && !S_ISREG(copy.entry.attr.mode))))
            result = error_set(&mirror->walk.job->error, -EINVAL, "%.200s/%.200s: %s", dir->path,
                               name->text,
                               found ? "the source would take this file for a symlink"
                                     : "the source lists this name as another");
    }
    return result;
}

static YIELDS int leave(struct walk *walk, struct step *step)
{
    struct mirror *mirror = container_of(walk, struct mirror, walk);
    bool in_doubt = !mirror->restores && (lacks_of(step) & FS_LACKS_POSIX_NAMES);
    int result = in_doubt ? check_listing(mirror, step) : 0;
    return result ?: explain_unfit(mirror, step, finish_copy(mirror, step));
}

static void free_copied(struct hash_link *link)
{
    struct copied *copied = container_of(link, struct copied, link);
    held_drop(&copied->held);
    free(copied);
}

int mirror_trees(struct mirror *mirror, const struct held *from, const struct held *to)
{
    mirror->walk.enter = enter;
    mirror->walk.leave = leave;
    mirror->walk.skips_ours = true;
    int result = walk_trees(&mirror->walk, from, to);
    hash_clear(&mirror->links, free_copied);
    return result ?: CALL(to->fs, syncfs);
}
