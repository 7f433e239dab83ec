/* Attributes come as a bitmap and then their values, in order and with no lengths. */
#include "proto/acl.h"
#include "proto/nfs4_reply.h"

#include <sys/stat.h>

#define BITMAP_WORDS_MAX 8
#define OWNER_MAX 1024

uint64_t nfs4_get_bitmap(struct xdr_in *in, bool lenient)
{
    uint32_t words = xdr_get_u32(in);
    uint64_t bits = 0;
    if (words > BITMAP_WORDS_MAX)
        xdr_fail(in);
    for (uint32_t i = 0; i < words && !in->failed; i++) {
        uint64_t word = xdr_get_u32(in);
        if (i < 2)
            bits |= word << (32 * i);
        else if (word && !lenient)
            xdr_fail(in);
    }
    return in->failed ? 0 : bits;
}

void nfs4_get_handle(struct xdr_in *in, struct fs_handle *out)
{
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(in, NFS4_HANDLE_MAX, &size);
    if (!size)
        xdr_fail(in);
    *out = (struct fs_handle){.size = (uint8_t)size};
    memcpy(out->bytes, bytes, size);
}

static uint32_t get_type(struct xdr_in *in)
{
    static const uint32_t types[] = {
        [NF4REG] = S_IFREG, [NF4DIR] = S_IFDIR,   [NF4BLK] = S_IFBLK,  [NF4CHR] = S_IFCHR,
        [NF4LNK] = S_IFLNK, [NF4SOCK] = S_IFSOCK, [NF4FIFO] = S_IFIFO,
    };
    uint32_t type = xdr_get_u32(in);
    return type < ARRAY_LEN(types) ? types[type] : 0;
}

/* Two words in one. The odd multiplier keeps ids apart that differ in only one of them. */
static uint64_t get_fsid(struct xdr_in *in)
{
    uint64_t major = xdr_get_u64(in);
    return major + xdr_get_u64(in) * 0x9e3779b97f4a7c15;
}

static struct timespec get_time(struct xdr_in *in)
{
    time_t seconds = (time_t)xdr_get_u64(in);
    uint32_t nanoseconds = xdr_get_u32(in);
    return (struct timespec){seconds, (long)MIN(nanoseconds, SECOND - 1)};
}

static bool parse_id(const char *text, size_t size, uint32_t *out)
{
    uint64_t id = 0;
    for (size_t i = 0; i < size; i++) {
        if (text[i] < '0' || text[i] > '9')
            return false;
        id = 10 * id + (uint64_t)(text[i] - '0');
        if (id >= UINT32_MAX)
            return false;
    }
    *out = (uint32_t)id;
    return size;
}

static uint32_t get_id(struct xdr_in *in, struct nfs4_id_source *ids, bool group)
{
    size_t size;
    const char *text = (const char *)xdr_get_opaque(in, OWNER_MAX, &size);
    const char *domain = memchr(text, '@', size);
    if (domain)
        size = (size_t)(domain - text);
    uint32_t id;
    if (parse_id(text, size, &id))
        return id;
    return ids && size ? ids->id_of(ids, text, size, group) : NFS4_NOBODY;
}

static bool get_object_value(struct xdr_in *in, unsigned which, struct nfs4_id_source *ids,
                             struct fs_attr *attr)
{
    switch (which) {
    case ATTR_TYPE:
        attr->mode |= get_type(in);
        break;
    case ATTR_CHANGE:
        attr->change = xdr_get_u64(in);
        break;
    case ATTR_SIZE:
        attr->size = xdr_get_u64(in);
        attr->size = MIN(attr->size, FS_OFFSET_MAX);
        break;
    case ATTR_FSID:
        attr->fsid = get_fsid(in);
        break;
    case ATTR_FILEID:
        attr->fileid = xdr_get_u64(in);
        break;
    case ATTR_MODE:
        attr->mode = (attr->mode & S_IFMT) | (xdr_get_u32(in) & ALLPERMS);
        break;
    case ATTR_NUMLINKS:
        attr->nlink = xdr_get_u32(in);
        break;
    case ATTR_OWNER:
        attr->uid = get_id(in, ids, false);
        break;
    case ATTR_OWNER_GROUP:
        attr->gid = get_id(in, ids, true);
        break;
    case ATTR_RAWDEV:
        attr->rdev_major = xdr_get_u32(in);
        attr->rdev_minor = xdr_get_u32(in);
        break;
    case ATTR_SPACE_USED:
        attr->used = xdr_get_u64(in);
        break;
    case ATTR_TIME_ACCESS:
        attr->atime = get_time(in);
        break;
    case ATTR_TIME_METADATA:
        attr->ctime = get_time(in);
        break;
    case ATTR_TIME_MODIFY:
        attr->mtime = get_time(in);
        break;
    default:
        return false;
    }
    return true;
}

static bool get_space_value(struct xdr_in *in, unsigned which, struct fs_space *space)
{
    switch (which) {
    case ATTR_FILES_FREE:
        space->free_files = xdr_get_u64(in);
        break;
    case ATTR_FILES_TOTAL:
        space->total_files = xdr_get_u64(in);
        break;
    case ATTR_MAXNAME:
        space->name_max = xdr_get_u32(in);
        space->name_max = MIN(space->name_max, FS_NAME_MAX);
        break;
    case ATTR_SPACE_AVAIL:
        space->available_bytes = xdr_get_u64(in);
        break;
    case ATTR_SPACE_FREE:
        space->free_bytes = xdr_get_u64(in);
        break;
    case ATTR_SPACE_TOTAL:
        space->total_bytes = xdr_get_u64(in);
        break;
    default:
        return false;
    }
    return true;
}

static bool get_other_value(struct xdr_in *in, unsigned which, struct nfs4_attrs *out)
{
    switch (which) {
    case ATTR_SUPPORTED:
        out->supported = nfs4_get_bitmap(in, true);
        break;
    case ATTR_FH_EXPIRE_TYPE:
        out->handles_expire = xdr_get_bool(in);
        break;
    case ATTR_LEASE_TIME:
        out->lease_seconds = xdr_get_u32(in);
        break;
    case ATTR_RDATTR_ERROR:
        out->error = xdr_get_u32(in);
        break;
    case ATTR_FILEHANDLE:
        nfs4_get_handle(in, &out->entry.handle);
        break;
    case ATTR_MAXREAD:
        out->read_max = xdr_get_u64(in);
        break;
    case ATTR_MAXWRITE:
        out->write_max = xdr_get_u64(in);
        break;
    case ATTR_MOUNTED_ON_FILEID:
        out->mounted_on = xdr_get_u64(in);
        break;
    default:
        return false;
    }
    return true;
}

void nfs4_get_attrs(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_attrs *out)
{
    *out = (struct nfs4_attrs){
        /* Without a mode, leave it to the server to refuse. */
        .entry.attr = {.mode = ACCESSPERMS, .nlink = 1, .uid = NFS4_NOBODY, .gid = NFS4_NOBODY},
        .space.name_max = FS_NAME_MAX,
    };
    out->present = nfs4_get_bitmap(in, false);
    size_t size;
    const uint8_t *bytes = xdr_get_opaque(in, SIZE_MAX, &size);
    struct xdr_in values = xdr_in_over(bytes, size);

    for (uint64_t left = out->present; left && !values.failed; left &= left - 1) {
        unsigned which = (unsigned)__builtin_ctzll(left);
        if (!get_object_value(&values, which, ids, &out->entry.attr) &&
            !get_space_value(&values, which, &out->space) && !get_other_value(&values, which, out))
            xdr_fail(&values);
    }
    if (values.failed)
        xdr_fail(in);
    if (!(out->present & ATTR_BIT(SPACE_USED)))
        out->entry.attr.used = out->entry.attr.size;
}

void nfs4_get_getattr(struct xdr_in *in, struct nfs4_id_source *ids, struct nfs4_attrs *out)
{
    nfs4_get_op(in, OP_GETATTR);
    nfs4_get_attrs(in, ids, out);
}

void nfs4_get_getacl(struct xdr_in *in, struct fs_acl *out)
{
    size_t size;
    nfs4_get_op(in, OP_GETATTR);
    uint64_t present = nfs4_get_bitmap(in, false);
    const uint8_t *bytes = xdr_get_opaque(in, SIZE_MAX, &size);
    struct xdr_in value = xdr_in_over(bytes, size);
    *out = FS_NO_ACL;
    if (present == ATTR_BIT(ACL))
        nfs4_acl_get(&value, out);
    if (value.failed || (present & ~ATTR_BIT(ACL)))
        xdr_fail(in);
}

bool nfs4_attrs_usable(const struct nfs4_attrs *attrs)
{
    const uint64_t needed = ATTR_BIT(SIZE) | ATTR_BIT(FILEID);
    return (attrs->present & needed) == needed && (attrs->entry.attr.mode & S_IFMT) &&
           !attrs->error;
}
