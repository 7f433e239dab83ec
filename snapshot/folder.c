#include "snapshot/folder.h"

#include "core/hash.h"
#include "snapshot/snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#define HEX_DIGITS 16
#define STRANGER 61234 /* any user but root */

const struct fs_cred keeper;

void held_drop(struct held *held)
{
    if (held->fs)
        CALL(held->fs, forget, &held->entry.handle);
    held->fs = NULL;
}

static int held_take(struct held *out, struct fs *fs, const struct fs_entry *entry, int result)
{
    if (result < 0)
        return result;
    held_drop(out);
    *out = (struct held){fs, *entry};
    return 0;
}

int held_lookup(struct held *out, struct fs *fs, const struct fs_handle *dir, const char *name)
{
    struct fs_handle steady = *dir;
    struct fs_entry entry;
    return held_take(out, fs, &entry, CALL(fs, lookup, &keeper, &steady, name, &entry));
}

int held_root(struct held *out, struct fs *fs)
{
    struct fs_entry entry;
    return held_take(out, fs, &entry, CALL(fs, root, &keeper, &entry));
}

int folder_find(const struct folder *folder, const char *name, struct held *out)
{
    if (!folder_is_open(folder))
        return -ENOENT;
    return held_lookup(out, folder->held.fs, &folder->held.entry.handle, name);
}

static YIELDS int make_folder(struct folder *parent, const char *name, struct held *out)
{
    struct fs *fs = parent->held.fs;
    struct fs_entry entry;
    int result = CALL(fs, make, &keeper, &parent->held.entry.handle, name,
                      &(struct fs_new){.mode = S_IFDIR | 0700}, &entry);
    if (result == -EEXIST)
        return folder_find(parent, name, out);
    return held_take(out, fs, &entry, result) ?: folder_sync(parent);
}

static YIELDS void close_syncer(struct folder *folder)
{
    struct fs_file *syncer = folder->syncer;
    folder->syncer = NULL;
    if (syncer)
        CALL(folder->held.fs, closedir, syncer);
}

bool admits_strangers(const struct held *dir, const char *name)
{
    struct fs_entry found;
    struct fs_cred stranger = {STRANGER, STRANGER};
    int result = CALL(dir->fs, lookup, &stranger, &dir->entry.handle, name, &found);
    if (result == 0)
        CALL(dir->fs, forget, &found.handle);
    return result == 0 || result == -ENOENT;
}

/*
 * Whoever can write in the store decides what a rollback does to the tree. So it must be root's,
 * or private to the one identity that everybody is mapped to.
 */
static YIELDS bool is_trusted(const struct held *store)
{
    const struct fs_attr *attr = &store->entry.attr;
    return !S_ISDIR(attr->mode) || !attr->uid || (store->fs->features & FS_LACKS_MODES) ||
           (attr->uid != STRANGER && !(attr->mode & (S_IRWXG | S_IRWXO)) &&
            admits_strangers(store, "writer"));
}

int folder_open(struct folder *folder, struct folder *parent, const char *name, bool make)
{
    HELD(found);
    int result = folder_find(parent, name, &found);
    bool makes = result == -ENOENT && make && folder_is_open(parent);
    if (makes)
        result = make_folder(parent, name, &found);
    if (result == 0 && !strcmp(name, STORE_NAME) && !is_trusted(&found)) {
        if (makes)
            CALL(found.fs, rmdir, &keeper, &parent->held.entry.handle, name);
        result = -EACCES;
    }
    if (result == 0 && !S_ISDIR(found.entry.attr.mode))
        result = -ENOTDIR;
    if (result < 0) {
        if (is_missing(result))
            folder_close(folder);
        return result;
    }
    coro_mutex_lock(&folder->mutex, "a directory of the snapshot store");
    close_syncer(folder);
    held_take(&folder->held, found.fs, &found.entry, 0);
    found.fs = NULL;
    coro_mutex_unlock(&folder->mutex);
    return 0;
}

void folder_close(struct folder *folder)
{
    coro_mutex_lock(&folder->mutex, "a directory of the snapshot store");
    close_syncer(folder);
    held_drop(&folder->held);
    coro_mutex_unlock(&folder->mutex);
}

int folder_sync(struct folder *folder)
{
    coro_mutex_lock(&folder->mutex, "a directory of the snapshot store");
    struct fs *fs = folder->held.fs;
    int result = fs ? 0 : -ENOENT;
    if (fs && !folder->syncer) {
        struct fs_file *opened;
        result = CALL(fs, opendir, &keeper, &folder->held.entry.handle, &opened);
        folder->syncer = result == 0 ? opened : NULL;
    }
    result = result ?: CALL(fs, fsyncdir, folder->syncer);
    coro_mutex_unlock(&folder->mutex);
    return result;
}

int folder_remove(struct folder *folder, const char *name)
{
    if (!folder_is_open(folder))
        return 0;
    int result = CALL(folder->held.fs, unlink, &keeper, &folder->held.entry.handle, name);
    return result == -ENOENT ? 0 : result;
}

int folder_rename(struct folder *folder, const char *from, const char *to)
{
    if (!folder_is_open(folder))
        return -ENOENT;
    const struct fs_handle *dir = &folder->held.entry.handle;
    return CALL(folder->held.fs, rename, &keeper, dir, from, dir, to, 0) ?: folder_sync(folder);
}

int folder_put(struct folder *folder, const char *name, const void *bytes, size_t size)
{
    PLAIN(plain);
    if (!folder_is_open(folder))
        return -ENOENT;
    int result = plain_create(&plain, folder->held.fs, &folder->held.entry.handle, name);
    if (result == -EEXIST)
        result = plain_open_in(&plain, folder, name, FS_WRITE) ?: plain_resize(&plain, size);
    result = result ?: plain_write(&plain, bytes, size, 0, FS_WRITE_STABLE);
    result = result ?: plain_close(&plain);
    return result ?: folder_sync(folder);
}

int folder_get_text(struct folder *folder, const char *name, char *out, size_t room)
{
    PLAIN(plain);
    ssize_t size = plain_open_in(&plain, folder, name, FS_READ);
    size = size ?: plain_read(&plain, out, room - 1, 0);
    out[MAX(size, 0)] = '\0';
    return (int)MIN(size, 0);
}

int plain_open(struct plain *out, struct fs *fs, const struct fs_handle *handle, unsigned access)
{
    struct fs_file *file;
    out->held.entry.handle = *handle;
    int result =
        CALL(fs, open, &keeper, &out->held.entry.handle, access, &out->held.entry.attr, &file);
    if (result == 0) {
        out->fs = fs;
        out->file = file;
    }
    return result;
}

int plain_open_in(struct plain *out, const struct folder *folder, const char *name, unsigned access)
{
    int result = folder_find(folder, name, &out->held);
    if (result == 0 && !S_ISREG(out->held.entry.attr.mode))
        result = -EUCLEAN;
    result = result ?: plain_open(out, out->held.fs, &out->held.entry.handle, access);
    if (result < 0)
        held_drop(&out->held);
    return result;
}

int plain_create(struct plain *out, struct fs *fs, const struct fs_handle *dir, const char *name)
{
    struct fs_entry entry;
    struct fs_file *file;
    int result = CALL(fs, create, &keeper, dir, name, 0600, FS_READ | FS_WRITE, &entry, &file);
    if (result == 0)
        *out = (struct plain){{fs, entry}, fs, file};
    return result;
}

int plain_close(struct plain *plain)
{
    struct plain closing = *plain;
    *plain = (struct plain){0};
    int result = closing.file ? CALL(closing.fs, close, closing.file) : 0;
    held_drop(&closing.held);
    return result;
}

void plain_leave(struct plain *plain)
{
    plain_close(plain);
}

ssize_t plain_read(const struct plain *plain, void *bytes, size_t size, uint64_t offset)
{
    return CALL(plain->fs, read, plain->file, &FS_BUF_FLAT(bytes, size), offset);
}

int plain_write(const struct plain *plain, const void *bytes, size_t size, uint64_t offset,
                unsigned flags)
{
    for (size_t done = 0; done < size;) {
        struct fs_buf rest = FS_BUF_FLAT((const char *)bytes + done, MIN(size - done, FS_IO_MAX));
        ssize_t written = CALL(plain->fs, write, plain->file, &rest, offset + done, flags);
        if (written <= 0)
            return written < 0 ? (int)written : -EIO;
        done += (size_t)written;
    }
    return 0;
}

int plain_attr(const struct plain *plain, struct fs_attr *out)
{
    return CALL(plain->fs, getattr, &keeper, &plain->held.entry.handle, plain->file, out);
}

int plain_resize(const struct plain *plain, uint64_t size)
{
    struct fs_attr attr;
    return CALL(plain->fs, setattr, &keeper, &plain->held.entry.handle, plain->file,
                &(struct fs_change){.set = FS_SET_SIZE, .size = size}, &attr);
}

void names_add(struct names *names, const char *text, uint64_t fileid, uint32_t type)
{
    if (!names->items || names->count == names->room) {
        names->room = names->room * 2 + 8;
        names->items = must_realloc(names->items, names->room * sizeof(*names->items));
    }
    names->items[names->count++] =
        (struct name){.text = must_strdup(text), .fileid = fileid, .type = type};
}

void names_free(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->items[i].text);
    free(names->items);
    *names = (struct names){0};
}

static int by_text(const void *one, const void *another)
{
    return strcmp(((const struct name *)one)->text, ((const struct name *)another)->text);
}

void names_sort(struct names *names)
{
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), by_text);
}

const struct name *names_find(const struct names *sorted, const char *text)
{
    if (!sorted->count)
        return NULL;
    return bsearch(&(struct name){.text = (char *)text}, sorted->items, sorted->count,
                   sizeof(*sorted->items), by_text);
}

struct reading {
    struct fs_listing listing;
    struct names *names;
    uint64_t last;
};

static bool take_name(struct fs_listing *listing, const struct fs_dirent *dirent)
{
    struct reading *reading = container_of(listing, struct reading, listing);
    reading->last = dirent->cookie;
    if (fs_check_name(dirent->name, strlen(dirent->name)) == 0)
        names_add(reading->names, dirent->name, dirent->fileid, dirent->type);
    return true;
}

int names_read(struct names *out, struct fs *fs, const struct fs_handle *dir)
{
    struct reading reading = {.listing = {.wanted = 1024, .emit = take_name}, .names = out};
    struct fs_handle steady = *dir;
    struct fs_file *file;
    int result = CALL(fs, opendir, &keeper, &steady, &file);
    if (result < 0)
        return result;
    while (result == 0 && !reading.listing.at_end) {
        reading.listing.cookie = reading.last;
        result = CALL(fs, readdir, file, &reading.listing);
    }
    CALL(fs, closedir, file);
    return result;
}

int folder_list(const struct folder *folder, struct names *out)
{
    if (!folder_is_open(folder))
        return 0;
    return names_read(out, folder->held.fs, &folder->held.entry.handle);
}

static int by_cookie(const void *one, const void *another)
{
    uint64_t a = ((const struct name *)one)->cookie, b = ((const struct name *)another)->cookie;
    return a == b ? by_text(one, another) : a < b ? -1 : 1;
}

void names_number(struct names *names, uint64_t self, uint64_t parent)
{
    for (struct name *name = names->items; name && name < names->items + names->count; name++)
        name->cookie = 3 + (hash_stable(name->text, strlen(name->text), self) >> 2);
    names_add(names, ".", self, S_IFDIR);
    names_add(names, "..", parent, S_IFDIR);
    names->items[names->count - 2].cookie = 1;
    names->items[names->count - 1].cookie = 2;
    qsort(names->items, names->count, sizeof(*names->items), by_cookie);
    for (size_t i = 1; i < names->count; i++)
        names->items[i].cookie = MAX(names->items[i].cookie, names->items[i - 1].cookie + 1);
}

void names_offer(const struct names *numbered, struct fs_listing *listing)
{
    size_t at = 0;
    for (size_t end = numbered->count; at < end;) {
        size_t middle = at + (end - at) / 2;
        if (numbered->items[middle].cookie <= listing->cookie)
            at = middle + 1;
        else
            end = middle;
    }
    for (; at < numbered->count; at++) {
        const struct name *name = &numbered->items[at];
        struct fs_dirent dirent = {name->text, name->cookie, name->fileid, name->type};
        if (!listing->emit(listing, &dirent))
            break;
    }
    listing->at_end = at == numbered->count;
}

struct hex_name hex_name(const char *prefix, uint64_t first)
{
    struct hex_name name;
    snprintf(name.text, sizeof(name.text), "%s%016" PRIx64, prefix, first);
    return name;
}

struct hex_name hex_pair(const char *prefix, uint64_t first, uint64_t second)
{
    struct hex_name name;
    snprintf(name.text, sizeof(name.text), "%s%016" PRIx64 "-%016" PRIx64, prefix, first, second);
    return name;
}

const char *hex_parse(const char *name, const char *prefix, uint64_t *numbers, unsigned count)
{
    if (strncmp(name, prefix, strlen(prefix)))
        return NULL;
    name += strlen(prefix);
    for (unsigned i = 0; i < count; i++, name += HEX_DIGITS) {
        if ((i && *name++ != '-') || strspn(name, "0123456789abcdef") != HEX_DIGITS)
            return NULL;
        numbers[i] = strtoull(name, NULL, 16);
    }
    return name;
}

uint64_t random_id(void)
{
    uint64_t id = 0;
    while (!id)
        random_bytes(&id, sizeof(id));
    return id;
}
