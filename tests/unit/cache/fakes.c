#include "tests/unit/cache/fakes.h"

#include "core/timer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SECTOR 512
#define ROOT_NUMBER 255

uint64_t random_state = 1;
void (*on_step)(void);
bool steps_yield = true;
struct vault *rig_vault;

uint64_t random_below(uint64_t limit)
{
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint64_t)((unsigned __int128)random_state * limit >> 64);
}

static YIELDS void step(unsigned most_turns)
{
    for (uint64_t turns = steps_yield ? random_below(most_turns + 1) : 0; turns; turns--)
        coro_sleep(0, "its turn");
    if (on_step)
        on_step();
}

#define disk_of(pointer) container_of(pointer, struct disk, medium)

static int disk_read(struct medium *medium, void *to, size_t size, uint64_t offset)
{
    step(1);
    if (offset + size > DISK_SIZE)
        abort();
    memcpy(to, disk_of(medium)->now + offset, size);
    return 0;
}

static int disk_write(struct medium *medium, const struct iovec *from, unsigned count,
                      uint64_t offset)
{
    struct disk *disk = disk_of(medium);

    step(3);
    if (disk->refuses_writes)
        return -EIO;
    disk->writes++;
    for (unsigned i = 0; i < count; offset += from[i++].iov_len) {
        memcpy(disk->now + offset, from[i].iov_base, from[i].iov_len);
        for (size_t at = 0; at < from[i].iov_len; at += BLOCK) {
            disk->unsynced[(offset + at) / BLOCK] = disk->writes;
            disk->touched[(offset + at) / BLOCK] = true;
        }
        disk->bytes_written += from[i].iov_len;
    }
    return 0;
}

/* It covers only the writes that had returned when it began. */
static int disk_flush(struct medium *medium)
{
    struct disk *disk = disk_of(medium);
    uint64_t writes = disk->writes;

    step(3);
    for (size_t i = 0; !disk->syncs_at_once && i < ARRAY_LEN(disk->unsynced); i++) {
        if (disk->unsynced[i] && disk->unsynced[i] <= writes) {
            memcpy(disk->stable + i * BLOCK, disk->now + i * BLOCK, BLOCK);
            disk->unsynced[i] = 0;
        }
    }
    return 0;
}

struct disk *disk_new(void)
{
    static const struct medium_ops ops = {disk_read, disk_write, disk_flush, NULL};
    struct disk *disk = must_calloc(1, sizeof(*disk));

    disk->medium = (struct medium){&ops, "memory", DISK_SIZE, false};
    disk->now = must_calloc(1, DISK_SIZE);
    disk->stable = must_calloc(1, DISK_SIZE);
    return disk;
}

struct disk *disk_copy(const struct disk *disk)
{
    struct disk *copy = disk_new();

    memcpy(copy->now, disk->now, DISK_SIZE);
    memcpy(copy->stable, disk->stable, DISK_SIZE);
    memcpy(copy->unsynced, disk->unsynced, sizeof(disk->unsynced));
    copy->writes = disk->writes;
    return copy;
}

struct disk *disk_after_power_cut(const struct disk *disk)
{
    struct disk *after = disk_new();
    uint64_t kept_in_8 = random_below(9);

    memcpy(after->now, disk->stable, DISK_SIZE);
    for (size_t i = 0; i < ARRAY_LEN(disk->unsynced); i++) {
        if (!disk->unsynced[i])
            continue;
        bool kept = random_below(8) < kept_in_8, torn = !kept && random_below(2);
        for (size_t at = i * BLOCK; at < (i + 1) * BLOCK; at += SECTOR) {
            if (kept || (torn && random_below(2)))
                memcpy(after->now + at, disk->now + at, SECTOR);
            if (torn && !random_below(4))
                after->now[at + random_below(SECTOR)] ^= (uint8_t)(1 + random_below(255));
        }
    }
    memcpy(after->stable, after->now, DISK_SIZE);
    return after;
}

void disk_free(struct disk *disk)
{
    free(disk->now);
    free(disk->stable);
    free(disk);
}

#define nas_of(pointer) container_of(pointer, struct nas, fs)

struct fs_file {
    unsigned number;
};

static struct timespec running_clock(const struct nas *nas)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += nas->lead;
    return now;
}

static int nas_getattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file *file, struct fs_attr *out)
{
    unsigned number = handle->bytes[0];

    step(4);
    nas_of(fs)->getattrs++;
    if (handle->size != 1 || number > FILES)
        return -ESTALE;
    const struct contents *now = &nas_of(fs)->now[number];
    struct timespec time = {nas_of(fs)->epoch,
                            nas_of(fs)->clock_stopped ? 0 : (long)now->changes + 1};
    if (number == FILES)
        time = running_clock(nas_of(fs));
    *out = (struct fs_attr){.fileid = number + 1,
                            .size = now->size,
                            .mtime = time,
                            .ctime = time,
                            .mode = S_IFREG | 0600,
                            .nlink = 1};
    step(4);
    return 0;
}

static int nas_open(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    unsigned access, struct fs_attr *out, struct fs_file **file)
{
    int result = nas_getattr(fs, cred, handle, NULL, out);
    if (result == 0) {
        *file = must_calloc(1, sizeof(**file));
        (*file)->number = handle->bytes[0];
    }
    return result;
}

static int nas_create(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, uint32_t mode, unsigned access, struct fs_entry *out,
                      struct fs_file **file)
{
    nas_of(fs)->conflicts += strstr(name, "conflict") != NULL;
    nas_of(fs)->replaced += strstr(name, "replaced") != NULL;
    out->handle = handle_of(FILES);
    return nas_open(fs, cred, &out->handle, access, &out->attr, file);
}

static int nas_flush(struct fs *fs, struct fs_file *file)
{
    struct nas *nas = nas_of(fs);

    step(4);
    if (nas->stable[file->number].changes != nas->now[file->number].changes)
        nas->stable[file->number] = nas->now[file->number];
    step(2);
    return 0;
}

static int nas_fsync(struct fs *fs, struct fs_file *file, unsigned flags)
{
    return nas_flush(fs, file);
}

static int nas_close(struct fs *fs, struct fs_file *file)
{
    nas_flush(fs, file);
    free(file);
    return 0;
}

static int nas_setattr(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file *file, const struct fs_change *change, struct fs_attr *out)
{
    struct nas *nas = nas_of(fs);
    struct contents *now = &nas->now[handle->bytes[0]];

    step(4);
    if (change->set & FS_SET_SIZE) {
        memset((uint8_t *)now->words + change->size, 0, FILE_SIZE - change->size);
        now->size = change->size;
    }
    now->changes++;
    nas->stable[handle->bytes[0]] = *now;
    return nas_getattr(fs, cred, handle, file, out);
}

static ssize_t nas_read(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset)
{
    const struct contents *now = &nas_of(fs)->now[file->number];

    if (nas_of(fs)->stalls_a_read) {
        nas_of(fs)->stalls_a_read = false;
        nas_of(fs)->stalled = coro_self();
        coro_park("the test");
    }
    step(6);
    nas_of(fs)->reads++;
    size_t size = MIN(buf->size, now->size - MIN(offset, now->size));
    if (size)
        fs_buf_put(buf, 0, (const uint8_t *)now->words + offset, size);
    step(6);
    return (ssize_t)size;
}

static ssize_t nas_write(struct fs *fs, struct fs_file *file, struct fs_buf *buf, uint64_t offset,
                         unsigned flags)
{
    static uint64_t words[FILE_WORDS];
    struct nas *nas = nas_of(fs);
    struct contents *now = &nas->now[file->number];

    step(8);
    if (nas->write_error || offset + buf->size > FILE_SIZE)
        return nas->write_error ?: -EFBIG;
    fs_buf_get(buf, 0, words, buf->size);
    if (nas->on_write)
        nas->on_write(nas, file->number, words, offset, buf->size);
    memcpy((uint8_t *)now->words + offset, words, buf->size);
    now->size = MAX(now->size, offset + buf->size);
    now->changes++;
    if (flags & FS_WRITE_STABLE)
        nas_flush(fs, file);
    step(4);
    return (ssize_t)buf->size;
}

static int nas_root(struct fs *fs, const struct fs_cred *cred, struct fs_entry *out)
{
    *out = (struct fs_entry){handle_of(ROOT_NUMBER), {.mode = S_IFDIR | 0700}};
    if (!nas_of(fs)->hides_clock)
        out->attr.ctime = running_clock(nas_of(fs));
    return 0;
}

static int nas_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, struct fs_entry *out)
{
    return -ENOENT;
}

static int nas_unlink(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name)
{
    step(4);
    return 0;
}

static int nas_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                       struct fs_file **dir)
{
    return -EACCES;
}

static int nas_lock(struct fs *fs, struct fs_file *file, const struct fs_lock *lock)
{
    step(4);
    return 0;
}

static int nas_check_writer(struct fs *fs)
{
    return nas_of(fs)->lost_the_right ? -EROFS : 0;
}

static void nas_ignore(struct fs *fs)
{
}

void nas_init(struct nas *nas)
{
    static const struct fs_ops ops = {
        .destroy = nas_ignore,
        .abandon = nas_ignore,
        .root = nas_root,
        .lookup = nas_lookup,
        .forget = fs_no_forget,
        .getattr = nas_getattr,
        .setattr = nas_setattr,
        .create = nas_create,
        .unlink = nas_unlink,
        .open = nas_open,
        .close = nas_close,
        .read = nas_read,
        .write = nas_write,
        .flush = nas_flush,
        .fsync = nas_fsync,
        .opendir = nas_opendir,
        .lock = nas_lock,
        .check_writer = nas_check_writer,
    };
    memset(nas, 0, sizeof(*nas));
    nas->fs = (struct fs){.ops = &ops, .protocol = "memory", .features = FS_LASTING_HANDLES};
    nas->epoch = time(NULL) - 60;
    nas->lead = -50;
}

void nas_forget_unsynced(struct nas *nas)
{
    memcpy(nas->now, nas->stable, sizeof(nas->now));
}

int rig_start(struct rig *rig, struct disk *disk, struct nas *nas, struct cache_options options)
{
    *rig = (struct rig){.fs = &nas->fs, .health = {.name = "share", .state = HEALTH_OK}};
    int result = disk->now[0] || disk->now[8] ? 0 : store_format(&disk->medium, true);
    result = result ?: store_load(&disk->medium, "disk", 0, &rig->store, &rig->error);
    if (result < 0)
        return result;
    store_start(rig->store, NULL);
    options.store = rig->store;
    options.share = "share";
    result = cache_layer(&rig->fs, &options, &(struct cache_source){"nas", "nas", false, rig_vault},
                         &rig->health, &rig->error);
    if (result < 0)
        store_close(rig->store);
    else
        ON(rig, root, &(struct fs_cred){0}, &(struct fs_entry){0});
    return result;
}

void rig_stop(struct rig *rig)
{
    ON(rig, destroy);
    store_close(rig->store);
}

struct fs_file *rig_open(struct rig *rig, unsigned file, unsigned access)
{
    struct fs_handle handle = handle_of(file);
    struct fs_file *opened;
    struct fs_attr attr;
    return ON(rig, open, &(struct fs_cred){0}, &handle, access, &attr, &opened) ? NULL : opened;
}
