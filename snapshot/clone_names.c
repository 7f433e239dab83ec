/* Changes to a clone's names. No server sees these, so the rules of POSIX are kept here. */
#include "snapshot/clone.h"

#include <stdio.h>

#define LINKS_MAX 65000

/* A name in a directory, and what it names. */
struct slot {
    struct clone *clone;
    const char *name;
    struct facts own_dir, *dir; /* two slots in one directory share its facts */
    bool fresh, held, taken;
    uint64_t key;
    struct facts object;
};

static void slot_end(struct slot *slot)
{
    if (slot->held)
        clone_drop(slot->clone, slot->key);
    facts_free(&slot->own_dir);
    facts_free(&slot->object);
}

#define SLOT(name) __attribute__((cleanup(slot_end))) struct slot name = {0}

static YIELDS int open_slot(struct change *change, const struct fs_cred *cred,
                            const struct fs_handle *dir, const char *name, struct slot *sibling,
                            struct slot *slot)
{
    struct clone *clone = change->clone;
    bool shares = sibling && sibling->dir->key == clone_key(dir);
    slot->clone = clone;
    slot->name = name;
    slot->dir = shares ? sibling->dir : &slot->own_dir;
    int result = shares ? 0 : change_load(change, clone_key(dir), slot->dir);
    if (result < 0)
        return result;
    if (!S_ISDIR(slot->dir->attr.mode))
        return -ENOTDIR;
    if (!slot->dir->attr.nlink)
        return -ESTALE;

    result = check_access(cred, &slot->dir->attr, X_OK);
    result = result ?: clone_find(clone, clone_key(dir), name, &slot->key, &slot->fresh);
    slot->held = slot->taken = result == 0;
    return result == -ENOENT ? 0 : result;
}

static YIELDS int open_vacant(struct change *change, const struct fs_cred *cred,
                              const struct fs_handle *dir, const char *name, struct slot *slot)
{
    int result = open_slot(change, cred, dir, name, NULL, slot);
    return result ?: slot->taken ? -EEXIST : check_access(cred, &slot->dir->attr, W_OK);
}

/* Loads what the slot names, if the caller may take the name from it. */
static YIELDS int load_to_remove(struct change *change, const struct fs_cred *cred,
                                 struct slot *slot)
{
    const struct fs_attr *dir = &slot->dir->attr;
    int result = slot->taken ? check_access(cred, dir, W_OK) : -ENOENT;
    result = result ?: change_load(change, slot->key, &slot->object);
    bool barred = (dir->mode & S_ISVTX) && cred->uid && cred->uid != dir->uid &&
                  cred->uid != slot->object.attr.uid;
    return result ?: barred ? -EPERM : 0;
}

/* Some sources do not count subdirectories, and give every directory one link. */
static void count_subdir(struct facts *dir, const struct facts *object, int more)
{
    if (S_ISDIR(object->attr.mode) && dir->attr.nlink >= (more < 0 ? 3U : 2U))
        dir->attr.nlink += (uint32_t)more;
}

/* Stores the directory, so that must come after each count_subdir. `object` may be NULL. */
static void set_name(struct change *change, struct slot *slot, struct facts *object)
{
    if (object) {
        object->parent = S_ISDIR(object->attr.mode) ? slot->dir->key : 0;
        change_store(change, object);
    }
    slot->dir->attr.mtime = change->now;
    change_store(change, slot->dir);
    record_entry(&change->records, change->clone->id, slot->dir->key, slot->name,
                 object ? object->key : 0, object ? object->attr.mode & S_IFMT : 0, slot->fresh);
}

static void describe_new(struct change *change, const struct fs_cred *cred, const struct facts *dir,
                         const struct fs_new *what, struct facts *out)
{
    struct clone *clone = change->clone;
    bool inherits = dir->attr.mode & S_ISGID;
    uint64_t key = clone->next_key++;

    *out = (struct facts){key, OBJECT_WHOLE};
    out->attr = (struct fs_attr){
        .mode = what->mode,
        .nlink = S_ISDIR(what->mode) ? 2 : 1,
        .uid = cred->uid,
        .gid = inherits ? dir->attr.gid : cred->gid,
        .atime = change->now,
        .mtime = change->now,
    };
    if (S_ISDIR(what->mode) && inherits)
        out->attr.mode |= S_ISGID;
    else if (cred->uid && !cred_in_group(cred, out->attr.gid))
        out->attr.mode &= ~S_ISGID;
    if (S_ISCHR(what->mode) || S_ISBLK(what->mode)) {
        out->attr.rdev_major = what->rdev_major;
        out->attr.rdev_minor = what->rdev_minor;
    }
    if (S_ISLNK(what->mode) && what->target) {
        out->target = blob_copy(what->target, strlen(what->target));
        out->attr.size = out->target.size;
        out->attr.mode |= ACCESSPERMS;
    }
}

static int check_new(const struct fs_cred *cred, const struct fs_new *what)
{
    uint32_t mode = what->mode;
    if (S_ISLNK(mode) && (!what->target || !*what->target))
        return -ENOENT;
    if (S_ISLNK(mode))
        return strlen(what->target) > FS_TARGET_MAX ? -ENAMETOOLONG : 0;
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return cred->uid && (what->rdev_major || what->rdev_minor || S_ISBLK(mode)) ? -EPERM : 0;
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ? 0 : -EINVAL;
}

/* With `file`, it is open before anybody else can see it. */
static YIELDS int make_new(struct clone *clone, const struct fs_cred *caller,
                           const struct fs_handle *dir, const char *name, const struct fs_new *what,
                           uint64_t *key, unsigned access, struct fs_file **file)
{
    const struct fs_cred *cred = clone_caller(clone, caller);
    CHANGE(change, clone);
    SLOT(slot);
    int result = open_vacant(&change, cred, dir, name, &slot) ?: check_new(cred, what);
    if (result < 0)
        return result;
    describe_new(&change, caller, slot.dir, what, &slot.object);
    *key = slot.object.key;
    if (S_ISREG(what->mode)) {
        struct data_file *data = NULL;
        slot.object.flags |= OBJECT_HAS_DATA;
        result = pool_get(&clone->data, clone->id, *key, true, &data);
        pool_put(&clone->data, data);
    }
    count_subdir(slot.dir, &slot.object, 1);
    set_name(&change, &slot, &slot.object);
    result = result ?: change_commit(&change);
    if (result < 0 && S_ISREG(what->mode) && !clone_object(clone, *key))
        pool_remove(&clone->data, clone->id, *key);
    if (result == 0 && file) {
        *file = clone_file_new(clone, *key, caller, access);
        clone_file_mark_blank(*file);
    }
    return result;
}

int clone_make(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
               const char *name, const struct fs_new *what, struct fs_entry *out)
{
    struct clone *clone = clone_of(fs);
    uint64_t key;
    return make_new(clone, cred, dir, name, what, &key, 0, NULL) ?: clone_give(clone, key, out);
}

int clone_create_file(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                      struct fs_file **file)
{
    struct clone *clone = clone_of(fs);
    struct fs_new what = {S_IFREG | (mode & ALLPERMS)};
    uint64_t key;
    int result = make_new(clone, cred, dir, name, &what, &key, access, file);
    if (result == 0 && (result = clone_give(clone, key, out)) < 0)
        clone_close_file(fs, *file);
    return result;
}

static YIELDS int add_link(struct clone *clone, const struct fs_cred *cred, uint64_t key,
                           const struct fs_handle *dir, const char *name)
{
    CHANGE(change, clone);
    SLOT(slot);
    struct fs_attr *attr = &slot.object.attr;
    int result = open_vacant(&change, cred, dir, name, &slot);
    result = result ?: change_load(&change, key, &slot.object);
    if (result < 0)
        return result;
    if (S_ISDIR(attr->mode))
        return -EPERM;
    if (!attr->nlink || attr->nlink >= LINKS_MAX)
        return attr->nlink ? -EMLINK : -ENOENT;
    attr->nlink++;
    set_name(&change, &slot, &slot.object);
    return change_commit(&change);
}

int clone_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
               const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    struct clone *clone = clone_of(fs);
    return add_link(clone, clone_caller(clone, cred), clone_key(handle), dir, name)
               ?: clone_attr(clone, clone_key(handle), out);
}

/* Takes one link from what the slot names, which must be a directory if and only if `is_dir`. */
static YIELDS int lose_link(struct change *change, struct slot *slot, bool is_dir)
{
    struct fs_attr *attr = &slot->object.attr;
    if (S_ISDIR(attr->mode) != is_dir)
        return is_dir ? -ENOTDIR : -EISDIR;
    NAMES(names);
    int result = is_dir ? clone_list_dir(change->clone, slot->key, &names) : 0;
    if (result < 0 || names.count)
        return result ?: -ENOTEMPTY;
    attr->nlink = is_dir || !attr->nlink ? 0 : attr->nlink - 1;
    count_subdir(slot->dir, &slot->object, -1);
    change_store(change, &slot->object);
    return 0;
}

static YIELDS int remove_name(struct clone *clone, const struct fs_cred *cred,
                              const struct fs_handle *dir, const char *name, bool is_dir,
                              uint64_t *key)
{
    CHANGE(change, clone);
    SLOT(slot);
    int result = open_slot(&change, cred, dir, name, NULL, &slot);
    result = result ?: load_to_remove(&change, cred, &slot) ?: lose_link(&change, &slot, is_dir);
    if (result < 0)
        return result;
    set_name(&change, &slot, NULL);
    *key = slot.key;
    return change_commit(&change);
}

static YIELDS int remove_and_reap(struct clone *clone, const struct fs_cred *cred,
                                  const struct fs_handle *dir, const char *name, bool is_dir)
{
    uint64_t key;
    int result = remove_name(clone, clone_caller(clone, cred), dir, name, is_dir, &key);
    if (result == 0)
        clone_reap(clone, key);
    return result;
}

int clone_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                 const char *name)
{
    return remove_and_reap(clone_of(fs), cred, dir, name, false);
}

int clone_rmdir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                const char *name)
{
    return remove_and_reap(clone_of(fs), cred, dir, name, true);
}

static bool lies_within(const struct clone *clone, uint64_t dir, uint64_t outer)
{
    /* A damaged journal could make parents go round in a circle. */
    for (uint64_t steps = 0, parent; dir != outer && steps < (1U << 20); steps++, dir = parent) {
        parent = clone_parent(clone, dir);
        if (parent == dir)
            return false;
    }
    return true;
}

static int check_move(struct clone *clone, const struct fs_cred *cred, const struct slot *from,
                      const struct slot *to)
{
    if (!S_ISDIR(from->object.attr.mode) || from->dir == to->dir)
        return 0;
    if (lies_within(clone, to->dir->key, from->key))
        return -EINVAL;
    return check_access(cred, &from->object.attr, W_OK);
}

static void count_move(struct slot *from, struct slot *to)
{
    count_subdir(to->dir, &from->object, 1);
    count_subdir(from->dir, &from->object, -1);
}

static YIELDS int move(struct change *change, const struct fs_cred *cred, struct slot *from,
                       struct slot *to, unsigned flags)
{
    bool exchanges = flags & RENAME_EXCHANGE;
    int result = load_to_remove(change, cred, from);
    if (result == 0 && to->taken && (flags & RENAME_NOREPLACE))
        return -EEXIST;
    if (result < 0 || (to->taken && to->key == from->key))
        return result;
    result = to->taken || exchanges ? load_to_remove(change, cred, to)
                                    : check_access(cred, &to->dir->attr, W_OK);
    result = result ?: check_move(change->clone, cred, from, to);
    if (result == 0 && to->taken)
        result = exchanges ? check_move(change->clone, cred, to, from)
                           : lose_link(change, to, S_ISDIR(from->object.attr.mode));
    if (result < 0)
        return result;

    count_move(from, to);
    if (exchanges)
        count_move(to, from);
    set_name(change, from, exchanges ? &to->object : NULL);
    set_name(change, to, &from->object);
    return change_commit(change);
}

int clone_rename(struct fs *fs, const struct fs_cred *caller, const struct fs_handle *from_dir,
                 const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                 unsigned flags)
{
    struct clone *clone = clone_of(fs);
    const struct fs_cred *cred = clone_caller(clone, caller);
    int result;
    SLOT(from);
    SLOT(to);
    if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return -EINVAL;
    {
        CHANGE(change, clone);
        result = open_slot(&change, cred, from_dir, from_name, NULL, &from);
        result = result ?: open_slot(&change, cred, to_dir, to_name, &from, &to);
        result = result ?: move(&change, cred, &from, &to, flags);
    }
    if (result == 0 && to.taken)
        clone_reap(clone, to.key);
    return result;
}
