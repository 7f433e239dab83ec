/* Finding a file again by what the log knows of it. */
#include "cache/log/internal.h"
#include "cache/walk.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FOUND 1

int log_open_below(struct cache *cache, struct fs_cred *cred, const struct fs_handle *handle,
                   unsigned access, struct fs_attr *attr, struct fs_file **out)
{
    struct fs_cred own;
    struct fs_file *file;

    int result = BELOW(cache, open, cred, handle, access, attr, &file);
    fs_cred_of_process(&own);
    if ((result == -EACCES || result == -EPERM) &&
        (result = BELOW(cache, open, &own, handle, access, attr, &file)) == 0)
        *cred = own;
    *out = result ? NULL : file;
    return result;
}

struct search {
    struct walk walk;
    struct cache *cache;
    const struct wanted_file *wanted;
    struct fs_entry *out;
    char **path;
    bool by_number; /* alone */
    bool on_any_device;
};

static YIELDS int has_key(struct search *search, const struct fs_handle *handle)
{
    const struct wanted_file *wanted = search->wanted;
    struct cache *cache = search->cache;
    struct fs_cred cred = *wanted->cred;
    struct fs_content content;
    struct fs_file *file;
    struct fs_attr attr;

    int result = log_open_below(cache, &cred, handle, FS_READ, &attr, &file);
    if (result == -EACCES)
        result = log_open_below(cache, &cred, handle, FS_WRITE, &attr, &file);
    if (result < 0)
        return is_about_one_file(result) ? 0 : result;
    fs_content(cache->layer.next, handle, file, &content);
    BELOW(cache, close, file);
    size_t from = search->on_any_device ? content.device_size : 0;
    return content.size == wanted->key_size &&
           !memcmp(content.bytes + from, wanted->key + from, content.size - from);
}

static YIELDS int examine(struct walk *walk, const struct fs_entry *entry, const char *path)
{
    struct search *search = container_of(walk, struct search, walk);

    int result = S_ISREG(entry->attr.mode) && entry->attr.fileid == search->wanted->fileid
                     ? search->by_number ? FOUND : has_key(search, &entry->handle)
                     : 0;
    if (result == FOUND) {
        *search->out = *entry;
        *search->path = must_strdup(path);
    } else {
        BELOW(search->cache, forget, &entry->handle);
    }
    return result;
}

static YIELDS int search_as(struct search *search, const struct fs_cred *cred, bool everywhere)
{
    struct fs_entry entry;

    search->walk.cred = cred;
    /* An SMB key holds the time of birth, which Samba may make up from times that move. */
    search->by_number = !everywhere && (search->walk.fs->features & FS_LACKS_POSIX_TIMES);
    /* Not elsewhere: a btrfs snapshot of the file differs only in that. */
    search->on_any_device = !everywhere;
    int result = everywhere ? walk_tree(&search->walk, "")
                            : walk_to(search->walk.fs, cred, search->wanted->path, &entry)
                                  ?: examine(&search->walk, &entry, search->wanted->path);
    return is_about_one_file(result) ? 0 : result;
}

/* A removed file that a guest still has open. */
static YIELDS int search_kept(struct search *search, const struct fs_cred *cred)
{
    struct cache *cache = search->cache;
    char name[FS_NAME_MAX + 1];
    struct fs_entry root, entry;

    if (!(search->walk.fs->features & FS_KEEPS_DESCRIPTORS))
        return 0;
    snprintf(name, sizeof(name), FS_KEPT_NAME, (unsigned long long)search->wanted->fileid);
    int result = BELOW(cache, root, cred, &root);
    if (result < 0)
        return result;
    result = BELOW(cache, lookup, cred, &root.handle, name, &entry)
                 ?: examine(&search->walk, &entry, search->wanted->path);
    BELOW(cache, forget, &root.handle);
    return is_about_one_file(result) ? 0 : result;
}

int log_locate(struct cache *cache, const struct wanted_file *wanted, struct fs_entry *out,
               char **path)
{
    struct search search = {{cache->layer.next, .only_fileid = wanted->fileid, .visit = examine},
                            cache,
                            wanted,
                            out,
                            path};
    struct fs_cred own;

    fs_cred_of_process(&own);
    int result = search_as(&search, wanted->cred, false) ?: search_as(&search, &own, false);
    result = result ?: search_kept(&search, &own) ?: search_as(&search, wanted->cred, true);
    if (!result && search.walk.refused)
        result = search_as(&search, &own, true);
    return result == FOUND ? 0 : result ?: -ENOENT;
}
