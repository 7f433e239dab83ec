/*
 * Listing directories.
 *
 * Before Linux 6.6 a place in a tmpfs directory is a count of entries, so a seek loses its place
 * once an earlier entry is removed. Each open directory therefore keeps the batch that it last
 * read, answers one call from one batch, and seeks only for a cookie that lies outside it. A reader
 * that takes part of an answer and asks again never causes a seek.
 */
#include "backend/local/local.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BATCH_SIZE = 8192,
    OFFERS_MAX = 128, /* in one call */
};

struct directory {
    struct fs_file file;
    struct coro_mutex busy;
    uint64_t start, end; /* the cookies before and after the batch */
    size_t size;
    bool loaded; /* and `end` is where the descriptor stands */
    bool is_last;
    _Alignas(struct dirent64) char batch[BATCH_SIZE];
};

struct offers {
    const struct directory *directory;
    unsigned count;
    struct offer {
        const struct dirent64 *record;
        bool was_seen;
        struct sighting seen;
    } list[OFFERS_MAX];
};

static struct directory *directory_of(struct fs_file *file)
{
    return container_of(file, struct directory, file);
}

int local_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                  struct fs_file **dir)
{
    PLACE(place);
    int result = reach_dir(fs, handle, &place);
    if (result < 0)
        return result;
    struct fd_path path = fd_path(place.fd);
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    long fd = node_is_quick(place.node) && caller_is_self(place.local, cred)
                  ? or_errno(open(path.text, flags))
                  : caller_syscall(place.local, cred, SYS_openat, AT_FDCWD, (long)path.text, flags);
    if (fd < 0)
        return (int)fd;

    file_spare_atime(place.local, (int)fd);
    struct directory *directory = must_calloc(1, sizeof(*directory));
    directory->file = (struct fs_file){.node = node_hold(place.node), .fd = (int)fd, .cred = *cred};
    *dir = &directory->file;
    return 0;
}

void local_closedir(struct fs *fs, struct fs_file *dir)
{
    close(dir->fd);
    node_release(local_of(fs), dir->node);
    free(directory_of(dir));
}

int local_fsyncdir(struct fs *fs, struct fs_file *dir)
{
    return local_fsync(fs, dir, false);
}

static const struct dirent64 *record_at(const struct directory *directory, size_t at)
{
    return (const struct dirent64 *)(const void *)(directory->batch + at);
}

/* Reads the batch that follows the cookie `start`. */
static long run_load(void *arg)
{
    struct directory *directory = arg;
    bool in_place = directory->loaded && directory->start && directory->start == directory->end;
    directory->loaded = directory->is_last = false;
    directory->size = 0;
    if (!in_place && lseek(directory->file.fd, (off_t)directory->start, SEEK_SET) < 0)
        return -errno;

    while (!directory->is_last && BATCH_SIZE - directory->size >= sizeof(struct dirent64)) {
        ssize_t size = getdents64(directory->file.fd, directory->batch + directory->size,
                                  BATCH_SIZE - directory->size);
        if (size < 0 && errno != ENOENT) /* which is what a removed directory gives */
            return -errno;
        directory->is_last = size <= 0;
        directory->size += (size_t)MAX(size, 0);
    }
    directory->end = directory->start;
    for (size_t at = 0; at < directory->size; at += record_at(directory, at)->d_reclen)
        directory->end = (uint64_t)record_at(directory, at)->d_off;
    directory->loaded = true;
    return 0;
}

/* Returns where in the batch the entry after `cookie` lies. */
static YIELDS long find_cookie(struct local *local, struct directory *directory, uint64_t cookie)
{
    if (directory->loaded && cookie && (cookie != directory->end || directory->is_last)) {
        uint64_t before = directory->start;
        size_t at = 0;
        for (; before != cookie && at < directory->size; at += record_at(directory, at)->d_reclen)
            before = (uint64_t)record_at(directory, at)->d_off;
        if (before == cookie)
            return (long)at;
    }
    directory->start = cookie;
    return caller_run(local, NULL, run_load, directory);
}

static long run_look(void *arg)
{
    struct offers *offers = arg;
    const struct fs_file *dir = &offers->directory->file;
    for (struct offer *offer = offers->list; offer < offers->list + offers->count; offer++) {
        const char *name = offer->record->d_name;
        if (fs_check_name(name, strlen(name)))
            continue;
        AUTO_CLOSE int fd = sight_name(dir->fd, dir->node, name, 0, &offer->seen);
        offer->was_seen = fd >= 0;
    }
    return 0;
}

static bool emit(struct local *local, struct node *dir, const struct offer *offer,
                 struct fs_listing *listing)
{
    struct fs_entry entry;
    struct node *node = NULL;
    struct fs_dirent dirent = {
        .name = offer->record->d_name,
        .cookie = (uint64_t)offer->record->d_off,
        .fileid = offer->record->d_ino,
        .type = DTTOIF(offer->record->d_type),
    };
    if (offer->was_seen) {
        node = node_enter(local, dir, dirent.name, &offer->seen, &entry);
        dirent.entry = &entry;
        dirent.fileid = entry.attr.fileid;
        dirent.type = node->identity.type;
    }
    bool taken = listing->emit(listing, &dirent);
    if (node && !taken)
        node_release(local, node);
    return taken;
}

static YIELDS void offer_from(struct local *local, struct directory *directory, size_t at,
                              struct fs_listing *listing)
{
    struct node *dir = directory->file.node;
    struct offers offers;
    offers.directory = directory;
    unsigned most = listing->with_entries ? MIN(MAX(listing->wanted, 1), OFFERS_MAX) : OFFERS_MAX;
    for (offers.count = 0; offers.count < most && at < directory->size; offers.count++) {
        offers.list[offers.count] = (struct offer){.record = record_at(directory, at)};
        at += record_at(directory, at)->d_reclen;
    }

    coro_mutex_lock(&dir->busy, "another use of the directory");
    if (listing->with_entries && offers.count)
        caller_run(local, &directory->file.cred, run_look, &offers);
    unsigned taken = 0;
    while (taken < offers.count && emit(local, dir, &offers.list[taken], listing))
        taken++;
    coro_mutex_unlock(&dir->busy);
    listing->at_end = taken == offers.count && at == directory->size && directory->is_last;
}

int local_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    struct directory *directory = directory_of(dir);
    coro_mutex_lock(&directory->busy, "another listing");
    long at = find_cookie(local_of(fs), directory, listing->cookie);
    if (at >= 0)
        offer_from(local_of(fs), directory, (size_t)at, listing);
    coro_mutex_unlock(&directory->busy);
    return (int)MIN(at, 0);
}
