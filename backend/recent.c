#include "backend/recent.h"

#include "core/hash.h"
#include "core/loop.h"

#include <string.h>
#include <sys/stat.h>

static struct recent_directory *place_of(struct recent *recent, const struct fs_handle *handle)
{
    return &recent->directories[fs_handle_hash(handle) % RECENT_DIRECTORIES];
}

static uint64_t key_of(const struct fs_handle *dir, const char *name)
{
    return 3 * fs_handle_hash(dir) + hash_bytes(name, strlen(name));
}

struct recent_name recent_name_of(const struct fs_handle *dir, const char *name,
                                  const struct fs_entry *entry)
{
    return (struct recent_name){key_of(dir, name), loop_now() + RECENT_LIFE,
                                S_ISDIR(entry->attr.mode), fs_handle_hash(&entry->handle),
                                entry->attr.fileid};
}

void recent_saw_name(struct recent *recent, const struct fs_handle *dir, const char *name,
                     const struct fs_entry *entry)
{
    struct recent_name seen = recent_name_of(dir, name, entry);
    recent->names[seen.key % RECENT_NAMES] = seen;

    /* The caller now has attributes that may be newer than those kept here. */
    struct recent_directory *place = place_of(recent, &entry->handle);
    if (seen.is_directory && fs_handle_equal(&place->handle, &entry->handle))
        place->handle.size = 0;
}

bool recent_take_name(struct recent *recent, const struct fs_handle *dir, const char *name,
                      struct recent_name *out)
{
    uint64_t key = key_of(dir, name);
    struct recent_name *known = &recent->names[key % RECENT_NAMES];
    if (known->key != key || known->expires <= loop_now())
        return false;
    if (out)
        *out = *known;
    known->expires = 0;
    return true;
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
