/* Keeping count of what is open. */
#include "core/log.h"
#include "stack/orphans/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct object *object_find(struct fs *fs, const struct fs_handle *handle)
{
    uint64_t hash = fs_handle_hash(handle);
    hash_for_each_match (link, &orphans_of(fs)->objects, hash) {
        struct object *object = container_of(link, struct object, link);
        if (fs_handle_equal(&object->handle, handle))
            return object;
    }
    return NULL;
}

struct object *object_get(struct fs *fs, const struct fs_handle *handle)
{
    struct object *object = object_find(fs, handle);
    if (!object) {
        object = must_calloc(1, sizeof(*object));
        object->handle = *handle;
        list_init(&object->among_orphans);
        hash_insert(&orphans_of(fs)->objects, &object->link, fs_handle_hash(handle));
    }
    object->users++;
    return object;
}

void object_put(struct fs *fs, struct object *object)
{
    if (--object->users)
        return;
    hash_remove(&orphans_of(fs)->objects, &object->link);
    if (object->owes_forget)
        NEXT(fs, forget, &object->handle);
    free(object);
}

void orphans_forget(struct fs *fs, const struct fs_handle *handle)
{
    struct object *object = object_find(fs, handle);
    if (object && !object->owes_forget)
        object->owes_forget = true;
    else
        NEXT(fs, forget, handle);
}

void object_lock(struct object *object)
{
    coro_mutex_lock(&object->busy, "the file's removal");
}

void object_unlock(struct object *object)
{
    coro_mutex_unlock(&object->busy);
}

int correct_links(struct fs *fs, int result, const struct fs_handle *handle, struct fs_attr *attr)
{
    if (result < 0)
        return result;
    orphans_of(fs)->counts_links |= S_ISREG(attr->mode) && attr->nlink;
    if (list_empty(&orphans_of(fs)->all))
        return result;
    const struct object *object = object_find(fs, handle);
    if (object && object->home && attr->nlink)
        attr->nlink--;
    return result;
}

static uint64_t hash_of(const struct fs_file *file)
{
    uintptr_t address = (uintptr_t)file;
    return hash_bytes(&address, sizeof(address));
}

/* Takes over the caller's use of `object`. */
static void note_opening(struct fs *fs, struct fs_file *file, struct object *object,
                         const struct fs_cred *cred)
{
    struct opening *opening = must_calloc(1, sizeof(*opening));
    *opening = (struct opening){.file = file, .object = object, .cred = *cred};
    hash_insert(&orphans_of(fs)->openings, &opening->link, hash_of(file));
}

static struct opening *find_opening(struct fs *fs, const struct fs_file *file)
{
    uint64_t hash = hash_of(file);
    hash_for_each_match (link, &orphans_of(fs)->openings, hash) {
        struct opening *opening = container_of(link, struct opening, link);
        if (opening->file == file)
            return opening;
    }
    log_fatal("a file is used that is not open");
}

const struct opening *opening_of(struct fs *fs, const struct fs_file *file)
{
    return find_opening(fs, file);
}

static struct object *end_opening(struct fs *fs, const struct fs_file *file)
{
    AUTO_FREE struct opening *opening = find_opening(fs, file);
    hash_remove(&orphans_of(fs)->openings, &opening->link);
    return opening->object;
}

void object_count_close(struct fs *fs, struct object *object)
{
    object_lock(object);
    if (!--object->opens && object->home && !vault_in(orphans_of(fs)->options.vault, VAULT_LIVE)) {
        object->place = 0; /* the record stays */
        orphan_disown(fs, object);
    } else if (!object->opens && object->home) {
        int result = orphan_remove(fs, object);
        if (result < 0) {
            log_warn("%s: cannot delete %s, which held a file that was removed while open: %s; it "
                     "will be deleted once it has expired",
                     orphans_of(fs)->options.name, object->name.text, strerror(-result));
            orphan_disown(fs, object);
        }
    }
    object_unlock(object);
    object_put(fs, object);
    orphans_of(fs)->open_files--;
}

int orphans_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 unsigned access, struct fs_attr *out, struct fs_file **file)
{
    struct orphans *orphans = orphans_of(fs);
    orphans->open_files++;
    while (orphans->blind_removals)
        waitq_wait(&orphans->sighted, "a removal");

    struct object *object = object_get(fs, handle);
    object_lock(object);
    object->opens++;
    object_unlock(object);

    int result = NEXT(fs, open, cred, handle, access, out, file);
    /* Linux's NFS server answers for a removed file for a moment longer, and then stops. */
    if (!result && !out->nlink && orphans->counts_links) {
        NEXT(fs, close, *file);
        result = -ESTALE;
    }
    if (result < 0) {
        object_count_close(fs, object);
        return result;
    }
    object->opener = *cred;
    note_opening(fs, *file, object, cred);
    return correct_links(fs, result, handle, out);
}

int orphans_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                   const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                   struct fs_file **file)
{
    int result =
        is_hidden(name) ? -EPERM : NEXT(fs, create, cred, dir, name, mode, access, out, file);
    if (result < 0)
        return result;
    struct object *object = object_get(fs, &out->handle);
    orphans_of(fs)->open_files++;
    object->opens++;
    object->opener = *cred;
    note_opening(fs, *file, object, cred);
    return correct_links(fs, result, &out->handle, &out->attr);
}

int orphans_close(struct fs *fs, struct fs_file *file)
{
    struct object *object = end_opening(fs, file);
    int result = NEXT(fs, close, file);
    object_count_close(fs, object);
    return result;
}

int orphans_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file **dir)
{
    int result = NEXT(fs, opendir, cred, handle, dir);
    if (!result)
        note_opening(fs, *dir, object_get(fs, handle), cred);
    return result;
}

void orphans_closedir(struct fs *fs, struct fs_file *dir)
{
    struct object *object = end_opening(fs, dir);
    NEXT(fs, closedir, dir);
    object_put(fs, object);
}
