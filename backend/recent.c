#include "backend/recent.h"

#include "core/hash.h"

#include <string.h>
#include <sys/stat.h>

static struct recent_directory *place_of(struct recent *recent, const struct fs_handle *handle)
{
    return &recent->directories[fs_handle_hash(handle) % RECENT_DIRECTORIES];
}

static uint64_t key_of(const struct fs_handle *dir, const char *name)
{
    return 3 * fs_handle_hash(dir) + hash_bytes(name, strlen(name)) ?: 1;
}

struct recent_name recent_name_of(const struct fs_handle *dir, const char *name,
                                  const struct fs_entry *entry)
{
    return (struct recent_name){.key = key_of(dir, name),
                                .is_directory = S_ISDIR(entry->attr.mode),
                                .handle_hash = fs_handle_hash(&entry->handle),
                                .fileid = entry->attr.fileid};
}

void recent_saw_name(struct recent *recent, const struct fs_handle *dir, const char *name,
                     uint64_t asked, const struct fs_entry *entry)
{
    struct recent_name seen = recent_name_of(dir, name, entry);
    struct recent_name *place = &recent->names[seen.key % RECENT_NAMES];

    seen.since = asked;
    if (asked >= place->since)
        *place = seen;
    recent_saw_object(recent, &entry->handle, &entry->attr);
}

bool recent_find_name(const struct recent *recent, const struct fs_handle *dir, const char *name,
                      struct recent_name *out)
{
    uint64_t key = key_of(dir, name);
    *out = recent->names[key % RECENT_NAMES];
    return out->key == key && now_ns() - out->since < RECENT_LIFE;
}

void recent_forget_name(struct recent *recent, const struct fs_handle *dir, const char *name)
{
    recent->names[key_of(dir, name) % RECENT_NAMES] = (struct recent_name){.since = now_ns()};
}

void recent_saw_object(struct recent *recent, const struct fs_handle *handle,
                       const struct fs_attr *attr)
{
    if (S_ISDIR(attr->mode))
        recent_changed_object(recent, handle);
}

/* The server may have carried out overlapping changes in either order. */
void recent_changed_names(struct recent *recent, const struct fs_handle *dir, uint64_t asked,
                          const struct fs_attr *after)
{
    struct recent_directory *place = place_of(recent, dir);
    if (after && S_ISDIR(after->mode) && place->changed < asked)
        *place = (struct recent_directory){*dir, *after, asked, now_ns()};
    else
        recent_changed_object(recent, dir);
}

void recent_changed_object(struct recent *recent, const struct fs_handle *handle)
{
    struct recent_directory *place = place_of(recent, handle);
    place->handle.size = 0;
    place->changed = now_ns();
}

void recent_changed_tree(struct recent *recent)
{
    recent->all_changed = now_ns();
}

bool recent_recall(struct recent *recent, const struct fs_handle *dir, uint64_t *age,
                   struct fs_attr *out)
{
    struct recent_directory *place = place_of(recent, dir);
    if (!place->handle.size || !fs_handle_equal(&place->handle, dir))
        return false;
    place->handle.size = 0;

    uint64_t passed = now_ns() - place->asked;
    if (place->asked <= recent->all_changed || passed >= MIN(*age, RECENT_LIFE))
        return false;
    *age = passed;
    *out = place->attr;
    return true;
}
