/*
 * Listing directories. Cookies are the server's own, so a listing can resume anywhere and nothing
 * is kept for each entry. A server need not list "." and "..", so they are always made up here, and
 * the server's are left out.
 */
#include "backend/nfs3/client.h"
#include "backend/stale_listing.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

/* NFSv3 reserves no cookies. Counters never get this far, and a hash has one chance in 2^62. */
#define COOKIE_AFTER_DOT (FS_OFFSET_MAX - 2)
#define COOKIE_AFTER_DOTS (FS_OFFSET_MAX - 1)

#define BATCH_MIN (2 * KIB)
#define BATCH_MAX (32 * KIB)
#define TYPICAL_ENTRY 48
#define TYPICAL_ENTRY_PLUS 192
#define RESUME_TRIES 8
/* Ends the search of a server whose cookies run in a circle. */
#define BATCHES_MAX 65536

struct dir {
    struct nfs3 *nfs;
    struct fs_handle handle;
    struct fs_cred cred;
    uint64_t fileid, parent_fileid;
    char verifier[NFS3_COOKIEVERFSIZE];
    /* The entry that was taken last. */
    uint64_t last_cookie;
    char last_name[FS_NAME_MAX + 1];
};

struct batch {
    bool plus;
    uint32_t size;
    uint64_t asked;
    struct nfs3_reply reply;
    uint8_t room[NFS3_SMALL_REPLY + BATCH_MAX];
};

int nfs3_op_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    struct fs_file **out)
{
    struct fs_attr attr;
    int granted = nfs3_access(nfs3_of(fs), cred, handle, ACCESS3_READ, &attr);
    if (granted < 0)
        return granted;
    if (!S_ISDIR(attr.mode))
        return -ENOTDIR;
    if (!granted)
        return -EACCES;

    struct dir *dir = must_calloc(1, sizeof(*dir));
    *dir = (struct dir){.nfs = nfs3_of(fs), .handle = *handle, .cred = *cred};
    dir->fileid = dir->parent_fileid = attr.fileid;
    *out = (struct fs_file *)dir;
    return 0;
}

void nfs3_op_closedir(struct fs *fs, struct fs_file *dir)
{
    free(dir);
}

static YIELDS int request_batch(struct dir *dir, uint64_t cookie, struct batch *batch)
{
    nfs_fh3 handle = nfs3_handle(&dir->handle);
    struct nfs3_request request = {NFS3_READDIR, .readdir = {handle, cookie, {0}, batch->size}};
    if (batch->plus)
        request = (struct nfs3_request){
            NFS3_READDIRPLUS, .readdirplus = {handle, cookie, {0}, batch->size, batch->size}};
    if (cookie)
        memcpy(batch->plus ? request.readdirplus.cookieverf : request.readdir.cookieverf,
               dir->verifier, sizeof(dir->verifier));

    batch->asked = now_ns();
    int result = nfs3_call_into(dir->nfs, &dir->cred, &request, &batch->reply, batch->room,
                                sizeof(batch->room));
    if (!result)
        memcpy(dir->verifier, batch->reply.listing.verifier, sizeof(dir->verifier));
    return result;
}

static YIELDS int fetch(struct dir *dir, uint64_t cookie, struct batch *batch)
{
    for (unsigned tries = 0;;) {
        uint64_t mark;
        batch->reply.status = NFS3ERR_IO;
        int result = unstable_settle(dir->nfs->keeper, &mark);
        if (!result)
            result = request_batch(dir, cookie, batch);

        if (batch->plus && (result == -EOPNOTSUPP || result == -EACCES)) {
            /* Attributes take the right to search, which names alone do not. */
            dir->nfs->lacks_readdirplus |= result == -EOPNOTSUPP;
            batch->plus = false;
        } else if (result == -ESTALE || result == -ENOENT) {
            if (nfs3_access(dir->nfs, &dir->cred, &dir->handle, ACCESS3_READ,
                            &(struct fs_attr){0}) < 0 ||
                !stale_listing_pause(tries++))
                return result;
        } else if (result || !unstable_outdated(dir->nfs->keeper, mark)) {
            return result;
        }
    }
}

/*
 * Lists from the top to find where `cookie` is now: at the entry that was taken last, or, if that
 * is gone, at the same cookie. That also gets the verifier that the server wants.
 */
static YIELDS int find_again(struct dir *dir, uint64_t *cookie, struct batch *batch)
{
    const char *name = *cookie == dir->last_cookie ? dir->last_name : NULL;
    struct nfs3_dirent dirent = {0};
    bool eof = false, cookie_exists = false;

    for (unsigned batches = 0; !eof && batches < BATCHES_MAX; batches++) {
        int result = fetch(dir, dirent.cookie, batch);
        if (result)
            return result;
        while (nfs3_get_dirent(&batch->reply.listing.entries, batch->plus, &dirent, &eof)) {
            cookie_exists |= dirent.cookie == *cookie;
            if (name ? !strcmp(dirent.name, name) : cookie_exists) {
                *cookie = dirent.cookie;
                return 0;
            }
        }
    }
    return cookie_exists ? 0 : -ESTALE;
}

/* Some servers disown their cookies when the directory changes. */
static YIELDS int resume(struct dir *dir, uint64_t cookie, struct batch *batch)
{
    int result = fetch(dir, cookie, batch);
    for (unsigned tries = 0; batch->reply.status == NFS3ERR_BAD_COOKIE && tries < RESUME_TRIES;
         tries++) {
        uint64_t found = cookie;
        batch->size = BATCH_MAX;
        result = cookie ? find_again(dir, &found, batch) : 0;
        if (!result)
            result = fetch(dir, found, batch);
    }
    return result;
}

static bool is_dot(const char *name)
{
    return !strcmp(name, ".") || !strcmp(name, "..");
}

static void learn_parent(struct dir *dir, const struct batch *batch)
{
    struct xdr_in entries = batch->reply.listing.entries;
    struct nfs3_dirent dirent;
    bool eof;
    while (nfs3_get_dirent(&entries, batch->plus, &dirent, &eof)) {
        if (!strcmp(dirent.name, "..")) {
            dir->parent_fileid = dirent.fileid;
            return;
        }
    }
}

/* Returns false if the listing has no more room. */
static bool offer_dots(const struct dir *dir, struct fs_listing *listing, uint64_t cookie)
{
    struct fs_dirent dot = {".", COOKIE_AFTER_DOT, dir->fileid, S_IFDIR, NULL};
    struct fs_dirent dots = {"..", COOKIE_AFTER_DOTS, dir->parent_fileid, S_IFDIR, NULL};
    if (!cookie && !listing->emit(listing, &dot))
        return false;
    return cookie == COOKIE_AFTER_DOTS || listing->emit(listing, &dots);
}

static bool offer(struct dir *dir, struct fs_listing *listing, const struct nfs3_dirent *from,
                  uint64_t asked)
{
    struct fs_dirent dirent = {
        .name = from->name,
        .cookie = from->cookie,
        .fileid = from->fileid,
        .type = from->has_attr ? from->entry.attr.mode & S_IFMT : 0,
        .entry = from->has_attr && from->has_handle ? &from->entry : NULL,
    };
    if (!listing->emit(listing, &dirent))
        return false;
    if (dirent.entry)
        recent_saw_name(&dir->nfs->recent, &dir->handle, from->name, asked, dirent.entry);
    dir->last_cookie = from->cookie;
    memcpy(dir->last_name, from->name, strlen(from->name) + 1);
    return true;
}

/* Returns false, with `cookie` moved on, if the batch held nothing to offer and more follows. */
static bool offer_batch(struct dir *dir, struct fs_listing *listing, struct batch *batch,
                        uint64_t *cookie)
{
    struct nfs3_dirent dirent;
    bool any = false, eof;
    while (nfs3_get_dirent(&batch->reply.listing.entries, batch->plus, &dirent, &eof)) {
        *cookie = dirent.cookie;
        if (!dirent.name[0] || is_dot(dirent.name))
            continue;
        if (!offer(dir, listing, &dirent, batch->asked))
            return true;
        any = true;
    }
    listing->at_end = eof;
    return any || eof;
}

int nfs3_op_readdir(struct fs *fs, struct fs_file *opened, struct fs_listing *listing)
{
    struct dir *dir = (struct dir *)opened;
    struct batch batch;
    batch.plus = listing->with_entries && !dir->nfs->lacks_readdirplus;
    size_t size = listing->wanted * (size_t)(batch.plus ? TYPICAL_ENTRY_PLUS : TYPICAL_ENTRY);
    batch.size = (uint32_t)MIN(MAX(size, BATCH_MIN), BATCH_MAX);
    listing->at_end = false;

    uint64_t start = listing->cookie;
    bool at_top = !start || start == COOKIE_AFTER_DOT || start == COOKIE_AFTER_DOTS;
    uint64_t cookie = at_top ? 0 : start;
    for (unsigned batches = 0; batches < BATCHES_MAX; batches++) {
        uint64_t asked = cookie;
        int result = resume(dir, cookie, &batch);
        if (result)
            return result;
        if (at_top && !batches) {
            learn_parent(dir, &batch);
            if (!offer_dots(dir, listing, start))
                return 0;
        }
        if (offer_batch(dir, listing, &batch, &cookie))
            return 0;
        if (cookie == asked)
            break;
    }
    return -EIO;
}
