/* Listings. The server leaves out "." and "..", and with them the cookies 1 and 2. */
#include "backend/nfs4/ops.h"
#include "backend/stale_listing.h"

#include <stdlib.h>
#include <sys/stat.h>

#define LISTING_MIN (2 * KIB)
#define LISTING_MAX (64 * KIB)
#define BRIEF_ATTRS                                                                                \
    (ATTR_BIT(TYPE) | ATTR_BIT(RDATTR_ERROR) | ATTR_BIT(FILEID) | ATTR_BIT(MOUNTED_ON_FILEID))
#define FULL_ATTRS (BRIEF_ATTRS | NFS4_STAT_ATTRS | ATTR_BIT(FILEHANDLE))

enum {
    DOT_COUNT = 2,
    RETRIES = 8,
    BRIEF_ENTRY_SIZE = 80, /* typical sizes in a reply */
    FULL_ENTRY_SIZE = 256,
};

struct directory {
    struct fs_handle handle;
    struct fs_cred cred;
    uint64_t dot_ids[DOT_COUNT];
    uint64_t verifier;
};

/* Without the right to search a directory, its parent is unknown. */
static uint64_t take_parent_id(struct compound *c, uint64_t fallback)
{
    struct nfs4_attrs attrs;
    nfs4_get_op(&c->in, OP_LOOKUPP);
    nfs4_get_getattr(&c->in, NULL, &attrs);
    return c->in.failed ? fallback : attrs.entry.attr.fileid;
}

int nfs4_rights(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir)
{
    struct compound c;
    compound_begin(&c, nfs4_of(fs), cred, dir);
    nfs4_put_access(&c.request, NFS4_ACCESS_READ | NFS4_ACCESS_EXTEND);
    int result = nfs4_public(compound_run(&c));
    if (result)
        return result;
    uint32_t rights = nfs4_get_access(&c.in);
    return compound_decoded(&c)
               ?: (rights & NFS4_ACCESS_READ ? FS_READ : 0) |
                      (rights & NFS4_ACCESS_EXTEND ? FS_WRITE : 0);
}

int nfs4_opendir(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                 struct fs_file **out)
{
    struct nfs4 *nfs = nfs4_of(fs);
    struct compound c;
    compound_begin(&c, nfs, cred, handle);
    nfs4_put_access(&c.request, NFS4_ACCESS_READ);
    nfs4_put_getattr(&c.request, BRIEF_ATTRS & ~ATTR_BIT(RDATTR_ERROR));
    c.essential = c.request.ops;
    if (!fs_handle_equal(handle, &nfs->root)) {
        nfs4_put_op(&c.request, OP_LOOKUPP);
        nfs4_put_getattr(&c.request, ATTR_BIT(FILEID));
    }
    int result = nfs4_public(compound_run(&c));
    if (result)
        return result;

    struct nfs4_attrs attrs;
    uint32_t rights = nfs4_get_access(&c.in);
    nfs4_get_getattr(&c.in, NULL, &attrs);
    if (c.in.failed || !S_ISDIR(attrs.entry.attr.mode))
        return compound_decoded(&c) ?: -ENOTDIR;
    if (!(rights & NFS4_ACCESS_READ))
        return -EACCES;

    struct directory *dir = must_calloc(1, sizeof(*dir));
    dir->handle = *handle;
    dir->cred = *cred;
    dir->dot_ids[0] = attrs.entry.attr.fileid;
    dir->dot_ids[1] = take_parent_id(&c, dir->dot_ids[0]);
    *out = (struct fs_file *)dir;
    return 0;
}

void nfs4_closedir(struct fs *fs, struct fs_file *dir)
{
    free(dir);
}

struct batch {
    struct nfs4 *nfs;
    struct directory *dir;
    struct fs_listing *listing;
    uint64_t cookie; /* of the last entry seen */
    uint64_t attrs;
    uint64_t asked;
    bool offered;
    struct compound c;
    uint8_t reply[LISTING_MAX + NFS4_OVERHEAD];
};

static int fetch(struct batch *batch, uint64_t cookie)
{
    struct compound *c = &batch->c;
    struct directory *dir = batch->dir;
    size_t entry_size = batch->attrs == FULL_ATTRS ? FULL_ENTRY_SIZE : BRIEF_ENTRY_SIZE;
    size_t limit = MIN(LISTING_MAX, batch->nfs->session.channel.reply_max - NFS4_OVERHEAD);
    size_t size = MIN(MAX(batch->listing->wanted * entry_size, LISTING_MIN), limit);

    compound_begin(c, batch->nfs, &dir->cred, &dir->handle);
    compound_use_reply(c, batch->reply, sizeof(batch->reply));
    nfs4_put_readdir(&c->request, cookie, cookie ? dir->verifier : 0, (uint32_t)size, batch->attrs);
    batch->asked = now_ns();
    int result = nfs4_ask(c, NULL);
    if (result)
        return result;
    dir->verifier = nfs4_get_readdir(&c->in);
    return compound_decoded(c);
}

static int resume(struct batch *batch, uint64_t cookie)
{
    int result = fetch(batch, cookie);
    for (int tries = 0; result && tries < RETRIES; tries++) {
        uint32_t status = batch->c.status;
        if (status == NFS4ERR_ACCESS && batch->attrs == FULL_ATTRS)
            batch->attrs = BRIEF_ATTRS; /* names can be read where attributes cannot */
        else if (cookie && (status == NFS4ERR_NOT_SAME || status == NFS4ERR_BAD_COOKIE))
            fetch(batch, 0); /* for the verifier, which some servers change with the directory */
        else
            break;
        result = fetch(batch, cookie);
    }
    return result;
}

static int fetch_next(struct batch *batch)
{
    struct directory *dir = batch->dir;
    for (unsigned tries = 0;; tries++) {
        int result = resume(batch, batch->cookie > DOT_COUNT ? batch->cookie : 0);
        if (!result || (batch->c.status != NFS4ERR_STALE && batch->c.status != NFS4ERR_NOENT) ||
            nfs4_rights(&batch->nfs->fs, &dir->cred, &dir->handle) < 0 ||
            !stale_listing_pause(tries))
            return result;
    }
}

static bool offer(struct batch *batch, const struct fs_dirent *dirent)
{
    batch->offered = true;
    return batch->listing->emit(batch->listing, dirent);
}

static bool offer_dots(struct batch *batch)
{
    for (; batch->cookie < DOT_COUNT; batch->cookie++) {
        struct fs_dirent dirent = {
            .name = batch->cookie ? ".." : ".",
            .cookie = batch->cookie + 1,
            .fileid = batch->dir->dot_ids[batch->cookie],
            .type = S_IFDIR,
        };
        if (!offer(batch, &dirent))
            return false;
    }
    return true;
}

static bool offer_entry(struct batch *batch, const struct nfs4_dirent *found)
{
    const struct nfs4_attrs *attrs = &found->attrs;
    struct fs_dirent dirent = {
        .name = found->name,
        .cookie = found->cookie,
        /* Programs skip an entry whose number is 0. */
        .fileid = attrs->entry.attr.fileid ?: attrs->mounted_on ?: found->cookie,
        .type = attrs->entry.attr.mode & S_IFMT,
    };
    if (batch->listing->with_entries && attrs->entry.handle.size && nfs4_attrs_usable(attrs))
        dirent.entry = &attrs->entry;
    if (dirent.entry)
        recent_saw_name(&batch->nfs->recent, &batch->dir->handle, found->name, batch->asked,
                        dirent.entry);
    return offer(batch, &dirent);
}

static int offer_entries(struct batch *batch)
{
    struct compound *c = &batch->c;
    struct nfs4_dirent found;
    uint64_t first = batch->cookie;
    bool at_end = false;
    while (nfs4_get_dirent(&c->in, &batch->nfs->owners.source, &found, &at_end)) {
        if (found.name[0] && !offer_entry(batch, &found))
            return 0;
        batch->cookie = found.cookie;
    }
    batch->listing->at_end = at_end;
    if (!at_end && batch->cookie == first)
        xdr_fail(&c->in);
    /* What was taken stays taken. The next call meets the same damage, and reports it. */
    return batch->offered ? 0 : compound_decoded(c);
}

int nfs4_readdir(struct fs *fs, struct fs_file *dir, struct fs_listing *listing)
{
    struct batch batch; /* not cleared: most of it stays untouched */
    batch.nfs = nfs4_of(fs);
    batch.dir = (struct directory *)dir;
    batch.listing = listing;
    batch.cookie = listing->cookie;
    batch.attrs = listing->with_entries ? FULL_ATTRS : BRIEF_ATTRS;
    batch.offered = listing->at_end = false;

    /* A batch may hold only names that cannot be shown, but not for ever. */
    for (int tries = 0; tries < 64; tries++) {
        int result = fetch_next(&batch);
        if (!result && offer_dots(&batch))
            result = offer_entries(&batch);
        if (result || batch.offered || listing->at_end)
            return result;
    }
    return -EIO;
}
