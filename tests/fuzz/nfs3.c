/* Replies of NFSv3, MOUNT and the portmapper: refused, or decoded into what callers rely on. */
#include "proto/nfs3_mount.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <sys/stat.h>

enum {
    FUZZ_MOUNT = NFS3_COMMIT + 1,
    FUZZ_EXPORTS,
    FUZZ_PORT,
    FUZZ_KINDS
};

static void check_handle(const struct fs_handle *handle)
{
    assert(handle->size && handle->size <= NFS3_FHSIZE);
}

static void check_entry(bool has_handle, bool has_attr, const struct fs_entry *entry)
{
    const struct fs_attr *attr = &entry->attr;
    if (has_handle)
        check_handle(&entry->handle);
    if (!has_attr)
        return;
    assert((attr->mode & S_IFMT) && !(attr->mode & ~(S_IFMT | ALLPERMS)));
    assert(attr->size <= FS_OFFSET_MAX);
    assert((uint64_t)MAX(attr->atime.tv_nsec, MAX(attr->mtime.tv_nsec, attr->ctime.tv_nsec)) <
           SECOND);
}

static void check_listing(struct xdr_in entries, bool plus)
{
    struct nfs3_dirent dirent;
    bool eof;
    while (nfs3_get_dirent(&entries, plus, &dirent, &eof)) {
        assert(dirent.cookie && strlen(dirent.name) <= FS_NAME_MAX && !strchr(dirent.name, '/'));
        check_entry(dirent.has_handle, dirent.has_attr, &dirent.entry);
    }
    assert(!entries.failed);
}

static void fuzz_procedure(struct xdr_in whole, uint32_t procedure)
{
    struct xdr_in in = whole;
    struct nfs3_reply reply;
    if (!nfs3_get_reply(&in, procedure, &reply))
        return;
    assert((nfs3_error(reply.status) == 0) == (reply.status == NFS3_OK));
    if (reply.status != NFS3_OK)
        return;

    check_entry(reply.has_handle, reply.has_attr, &reply.entry);
    assert(reply.has_attr || procedure != NFS3_GETATTR);
    if (procedure == NFS3_READDIR || procedure == NFS3_READDIRPLUS)
        check_listing(reply.listing.entries, procedure == NFS3_READDIRPLUS);
    if (procedure == NFS3_READLINK)
        assert(reply.target.length <= FS_TARGET_MAX &&
               strnlen(reply.target.text, reply.target.length) == reply.target.length);
    if (procedure == NFS3_FSINFO)
        assert(reply.limits.read_max && reply.limits.write_max);
    /* The transport must have checked the very word that the decoder takes for the length. */
    if (procedure == NFS3_READ)
        assert(nfs3_find_read_data(&whole) && xdr_get_u32(&whole) == reply.read.count &&
               whole.at == in.at);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_input input = {data, size};
    uint32_t kind = (uint32_t)fuzz_number(&input, 4) % FUZZ_KINDS;
    struct xdr_in in = xdr_in_over(input.data, input.size);

    if (kind == FUZZ_MOUNT) {
        struct mount_reply reply;
        mount_get_reply(&in, &reply);
        if (!in.failed && reply.status == MNT3_OK)
            check_handle(&reply.handle);
    } else if (kind == FUZZ_EXPORTS) {
        for (char path[MNTPATHLEN + 1]; mount_get_export(&in, path);)
            assert(strlen(path) <= MNTPATHLEN);
    } else if (kind == FUZZ_PORT) {
        portmap_get_port(&in);
    } else {
        fuzz_procedure(in, kind);
    }
    assert(in.at <= in.end);
    return 0;
}
