/* Short ways to say what many tests do. */
#include "core/timer.h"
#include "tests/contract/contract.h"

const struct fs_handle *find_by(const struct client *client, const struct fs_handle *dir,
                                const char *name)
{
    struct fs_entry entry;
    OK(client->fs->ops->lookup(client->fs, &me, dir, name, &entry));
    return keep(client, &entry);
}

const struct fs_handle *find(const struct fs_handle *dir, const char *name)
{
    return find_by(&first, dir, name);
}

const struct fs_handle *make_as(const struct fs_cred *cred, const struct fs_handle *dir,
                                const char *name, uint32_t mode)
{
    struct fs_entry entry;
    OK(FS(make, cred, dir, name, &(struct fs_new){.mode = mode}, &entry));
    consider_snapshot(false);
    return keep(&first, &entry);
}

const struct fs_handle *make_dir(const struct fs_handle *dir, const char *name)
{
    return make_as(&me, dir, name, S_IFDIR | 0777);
}

const struct fs_handle *make_link(const struct fs_handle *dir, const char *name, const char *target)
{
    struct fs_entry entry;
    OK(FS(make, &me, dir, name, &(struct fs_new){.mode = S_IFLNK | 0777, .target = target},
          &entry));
    return keep(&first, &entry);
}

const struct fs_handle *make_file(const struct fs_handle *dir, const char *name, const char *text)
{
    struct fs_entry entry;
    struct fs_file *file;
    OK(FS(create, &me, dir, name, 0644, FS_WRITE, &entry, &file));
    const struct fs_handle *handle = keep(&first, &entry);
    keep_open(&first, file);
    if (*text)
        write_text(file, 0, text);
    close_file(file);
    consider_snapshot(false);
    return handle;
}

struct fs_file *open_by(const struct client *client, const struct fs_cred *cred,
                        const struct fs_handle *handle, unsigned access)
{
    struct fs_attr attr;
    struct fs_file *file;
    OK(client->fs->ops->open(client->fs, cred, handle, access, &attr, &file));
    return keep_open(client, file);
}

struct fs_file *open_file(const struct fs_handle *handle)
{
    return open_by(&first, &me, handle, FS_READ | FS_WRITE);
}

struct fs_file *open_second(const char *name)
{
    return open_by(&second, &me, find_by(&second, &second.top, name), FS_READ | FS_WRITE);
}

struct fs_file *create_file(const char *name, uint32_t mode, const struct fs_cred *cred)
{
    struct fs_entry entry;
    struct fs_file *file;
    OK(FS(create, cred, TOP, name, mode, FS_READ | FS_WRITE, &entry, &file));
    keep(&first, &entry);
    keep_open(&first, file);
    assert_int_equal(entry.attr.mode, shown(S_IFREG | mode));
    assert_int_equal(entry.attr.size, 0);
    return file;
}

struct fs_attr attr_of(const struct fs_handle *handle)
{
    struct fs_attr attr;
    OK(FS(getattr, &me, handle, NULL, &attr));
    return attr;
}

struct fs_attr change(const struct fs_handle *handle, struct fs_change wanted)
{
    struct fs_attr attr;
    OK(FS(setattr, &me, handle, NULL, &wanted, &attr));
    return attr;
}

void assert_holds(const struct fs_handle *handle, const char *text)
{
    struct fs_file *file = open_by(&first, &me, handle, FS_READ);
    assert_reads(file, text);
    close_file(file);
}

/* Linux's NFS server keeps a file that it has read or written for a moment after its removal. */
void assert_gone(const struct fs_handle *handle)
{
    uint64_t deadline = now_ns() + 30 * SECOND;
    struct fs_attr attr;
    int result;
    while (!(result = FS(getattr, &me, handle, NULL, &attr)) && !attr.nlink && now_ns() < deadline)
        coro_sleep(10 * MILLISECOND, "the server to let go");
    GIVES(-ESTALE, result);
}

void assert_same(const struct fs_handle *one, const struct fs_handle *another)
{
    assert_true(fs_handle_equal(one, another));
}

int try_lookup(const struct fs_cred *cred, const struct fs_handle *dir, const char *name)
{
    struct fs_entry entry;
    int result = FS(lookup, cred, dir, name, &entry);
    if (!result)
        FS(forget, &entry.handle);
    return result;
}

int try_make(const struct fs_cred *cred, const struct fs_handle *dir, const char *name,
             uint32_t mode)
{
    struct fs_entry entry;
    int result = FS(make, cred, dir, name, &(struct fs_new){.mode = mode, .target = "t"}, &entry);
    if (!result)
        FS(forget, &entry.handle);
    return result;
}

int try_open(const struct fs_cred *cred, const struct fs_handle *handle, unsigned access)
{
    struct fs_attr attr;
    struct fs_file *file;
    int result = FS(open, cred, handle, access, &attr, &file);
    return result ? result : FS(close, file);
}

int try_getattr(const struct fs_handle *handle)
{
    struct fs_attr attr;
    return FS(getattr, &me, handle, NULL, &attr);
}

int try_change(const struct fs_cred *cred, const struct fs_handle *handle, struct fs_change wanted)
{
    struct fs_attr attr;
    return FS(setattr, cred, handle, NULL, &wanted, &attr);
}

int move(const struct fs_handle *from_dir, const char *from, const struct fs_handle *to_dir,
         const char *to)
{
    return FS(rename, &me, from_dir, from, to_dir, to, 0);
}

void fill(uint8_t *bytes, size_t size, uint64_t offset, unsigned seed)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(((offset + i + 1) * (2 * seed + 1) * 0x9e3779b97f4a7c15) >> 56);
}

uint32_t shown(uint32_t mode)
{
    return LACKS(MODES) ? (mode & S_IFMT) | 0755 : mode;
}

uint32_t makeable(uint32_t mode)
{
    bool special = !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
    return special && LACKS(SPECIAL_FILES) ? S_IFREG | (mode & ALLPERMS) : mode;
}
