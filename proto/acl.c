#include "proto/acl.h"

#include "proto/smb.h"

#include <sys/stat.h>

#define RWX 7U

void acl_keep(struct fs_acl *out, enum acl_form form, const void *bytes, size_t size)
{
    out->size = size + 1;
    out->list = must_realloc(NULL, out->size);
    out->list[0] = form;
    memcpy(out->list + 1, bytes, size);
}

bool acl_open(enum acl_form form, const void **list, size_t *size)
{
    const uint8_t *bytes = *list;
    if (!*size || bytes[0] != form)
        return false;
    *list = bytes + 1;
    --*size;
    return true;
}

/* --- POSIX --- */

enum posix_tag {
    TAG_OWNER = 0x01,
    TAG_USER = 0x02,
    TAG_OWNING_GROUP = 0x04,
    TAG_GROUP = 0x08,
    TAG_MASK = 0x10,
    TAG_OTHER = 0x20,
};

/* Of each kind of entry, the rights that all of them give. */
struct posix_sum {
    uint32_t users, groups, owning_group, mask;
    bool names_anybody, has_mask;
};

#define NO_ENTRIES ((struct posix_sum){RWX, RWX, RWX, RWX})

static void posix_add(struct posix_sum *sum, uint32_t tag, uint32_t rights)
{
    sum->users &= tag == TAG_USER ? rights : RWX;
    sum->groups &= tag == TAG_GROUP ? rights : RWX;
    sum->owning_group &= tag == TAG_OWNING_GROUP ? rights : RWX;
    sum->mask &= tag == TAG_MASK ? rights : RWX;
    sum->names_anybody |= tag == TAG_USER || tag == TAG_GROUP;
    sum->has_mask |= tag == TAG_MASK;
}

/* A named user may be in the owning group or not. A named group takes nothing from its members. */
static struct fs_acl posix_total(const struct posix_sum *sum)
{
    uint32_t group = sum->owning_group & sum->users;
    uint32_t others = sum->names_anybody ? sum->users & sum->groups & sum->mask : RWX;
    if (!sum->names_anybody && (!sum->has_mask || sum->mask == sum->owning_group))
        return FS_NO_ACL;
    return (struct fs_acl){.allowed = S_IRWXU | group << 3 | others, .is_extended = true};
}

bool acl_from_xattr(const void *value, size_t size, struct fs_acl *out)
{
    const uint8_t *bytes = value;
    struct posix_sum sum = NO_ENTRIES;
    if (size % 8 != 4 || smb_get32(bytes) != 2)
        return false;
    for (size_t at = 4; at < size; at += 8)
        posix_add(&sum, smb_get32(bytes + at) & UINT16_MAX, smb_get32(bytes + at) >> 16);
    *out = posix_total(&sum);
    return true;
}

enum {
    NFSACL_ACCESS_LIST = 1,
    NFSACL_DEFAULT_LIST = 4,
    NFSACL_BOTH_WITH_COUNTS = 15,
    NFSACL_ENTRY_SIZE = 12,
    NFS3_ATTRS_SIZE = 84,
};

void nfsacl_put_get(struct xdr_out *out, const struct fs_handle *handle)
{
    xdr_put_opaque(out, handle->bytes, handle->size);
    xdr_put_u32(out, NFSACL_BOTH_WITH_COUNTS);
}

/* Each list has its count twice. */
void nfsacl_put_set(struct xdr_out *out, const struct fs_handle *handle, const void *lists,
                    size_t size)
{
    static const uint32_t tags[] = {TAG_OWNER, TAG_OWNING_GROUP, TAG_MASK, TAG_OTHER};
    xdr_put_opaque(out, handle->bytes, handle->size);
    xdr_put_u32(out, NFSACL_ACCESS_LIST | NFSACL_DEFAULT_LIST);
    if (lists) {
        xdr_put_fixed(out, lists, size);
        return;
    }
    xdr_put_u32(out, ARRAY_LEN(tags));
    xdr_put_u32(out, ARRAY_LEN(tags));
    for (size_t i = 0; i < ARRAY_LEN(tags); i++) {
        xdr_put_u32(out, tags[i]);
        xdr_put_u32(out, 0);
        xdr_put_u32(out, tags[i] == TAG_OWNER ? RWX : 0);
    }
    xdr_put_u64(out, 0);
}

void nfsacl_get(struct xdr_in *in, struct fs_acl *out)
{
    struct posix_sum sum = NO_ENTRIES;
    if (xdr_get_bool(in))
        xdr_take(in, NFS3_ATTRS_SIZE);
    xdr_get_u32(in); /* the request's mask */
    const struct xdr_in lists = *in;
    xdr_get_u32(in);
    for (uint32_t left = xdr_get_u32(in); left && !in->failed; left--) {
        uint32_t tag = xdr_get_u32(in);
        xdr_get_u32(in);
        posix_add(&sum, tag, xdr_get_u32(in));
    }
    *out = posix_total(&sum);
    xdr_get_u32(in);
    size_t defaults = xdr_get_u32(in);
    out->is_extended |= defaults > 0;
    xdr_take(in, defaults * NFSACL_ENTRY_SIZE);
    if (!in->failed)
        acl_keep(out, ACL_NFSACL, lists.at, xdr_left(&lists) - xdr_left(in));
}

/* --- NFSv4 (RFC 8881, section 6) --- */

enum {
    ACE_ALLOW = 0,
    ACE_DENY = 1,
    ACE_HANDED_DOWN = 0x3, /* to files, and to directories */
    ACE_INHERIT_ONLY = 0x8,
    ACE_READ = 0x1,
    ACE_WRITE = 0x2,
    ACE_EXECUTE = 0x20,
    ACE_EVERY_RIGHT = 0x1f01ff,
};

void nfs4_acl_put_private(struct xdr_out *out, bool is_handed_down)
{
    xdr_put_u32(out, 1);
    xdr_put_u32(out, ACE_ALLOW);
    xdr_put_u32(out, is_handed_down ? ACE_HANDED_DOWN : 0);
    xdr_put_u32(out, ACE_EVERY_RIGHT);
    xdr_put_string(out, "OWNER@");
}

static bool is_who(const uint8_t *who, size_t size, const char *name)
{
    return size == strlen(name) && !memcmp(who, name, size);
}

/*
 * The first entry that names a right decides it. For a whole class, a refusal counts if it may
 * apply to any member, and a grant only if it applies to all.
 */
void nfs4_acl_get(struct xdr_in *in, struct fs_acl *out)
{
    const struct xdr_in list = *in;
    uint32_t granted = 0, refused = 0, count = xdr_get_u32(in);
    *out = FS_NO_ACL;
    for (uint32_t left = count; left && !in->failed; left--) {
        uint32_t type = xdr_get_u32(in), flags = xdr_get_u32(in), mask = xdr_get_u32(in);
        size_t size;
        const uint8_t *who = xdr_get_opaque(in, SIZE_MAX, &size);
        if (type != ACE_ALLOW && type != ACE_DENY)
            continue;
        bool is_owner = is_who(who, size, "OWNER@"), is_group = is_who(who, size, "GROUP@");
        bool is_named = !is_owner && !is_group && !is_who(who, size, "EVERYONE@");
        uint32_t rights = (mask & ACE_READ ? S_IROTH : 0) | (mask & ACE_WRITE ? S_IWOTH : 0) |
                          (mask & ACE_EXECUTE ? S_IXOTH : 0);
        out->is_extended |= is_named || (!is_owner && rights && (flags & ACE_HANDED_DOWN));
        if (is_owner || (flags & ACE_INHERIT_ONLY))
            continue;

        uint32_t bits = rights << 3 | (is_group ? 0 : rights);
        if (type == ACE_DENY)
            refused |= bits & ~granted;
        else if (!is_named)
            granted |= bits & ~refused;
    }
    /* Some servers send an empty list for an object that has only a mode. */
    if (!count || in->failed)
        return;
    out->allowed = S_IRWXU | granted;
    acl_keep(out, ACL_NFS4, list.at, xdr_left(&list) - xdr_left(in));
}

/* --- Windows. Its entries have the types, flags and rights that NFSv4 took from it. --- */

enum {
    DESCRIPTOR_HEAD = 20,
    DESCRIPTOR_OWNER = 4,
    DESCRIPTOR_LIST = 16,
    HAS_LIST = 0x4,
    IS_PROTECTED = 0x1000,
    IS_SELF_RELATIVE = 0x8000,
    LIST_HEAD = 8,
    ENTRY_HEAD = 8,
    SID_HEAD = 8,
    /* To read attributes and the list itself, and to wait on a handle. */
    HARMLESS_RIGHTS = 0x80 | 0x20000 | 0x100000,
};

/* 0 if it does not fit. */
static size_t sid_size(const uint8_t *sid, size_t room)
{
    size_t size = room >= SID_HEAD ? SID_HEAD + 4 * (size_t)sid[1] : 0;
    return size <= MIN(room, SID_MAX) ? size : 0;
}

static bool is_insider(const struct descriptor *descriptor, const uint8_t *sid, size_t size)
{
    static const uint8_t known[][16] = {
        {1, 1, 0, 0, 0, 0, 0, 3, 0},                    /* CREATOR OWNER */
        {1, 1, 0, 0, 0, 0, 0, 5, 18},                   /* SYSTEM */
        {1, 2, 0, 0, 0, 0, 0, 5, 32, 0, 0, 0, 0x20, 2}, /* Administrators */
    };
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (size == sid_size(known[i], sizeof(known[i])) && !memcmp(sid, known[i], size))
            return true;
    }
    return size == descriptor->owner_size && !memcmp(sid, descriptor->owner, size);
}

static bool judge_list(const uint8_t *list, size_t room, struct descriptor *out)
{
    if (room < LIST_HEAD)
        return false;
    size_t at = LIST_HEAD;
    out->is_private = true;
    for (uint32_t left = smb_get32(list + 4) & UINT16_MAX; left; left--) {
        const uint8_t *entry = list + at;
        size_t size = room - at >= ENTRY_HEAD ? smb_get32(entry) >> 16 : 0;
        if (size < ENTRY_HEAD || size > room - at)
            return false;
        const uint8_t *sid = entry + ENTRY_HEAD;
        if (entry[0] != ACE_DENY && (smb_get32(entry + 4) & ~(uint32_t)HARMLESS_RIGHTS))
            out->is_private &=
                entry[0] == ACE_ALLOW && is_insider(out, sid, sid_size(sid, size - ENTRY_HEAD));
        at += size;
    }
    return true;
}

bool descriptor_decode(const uint8_t *bytes, size_t size, struct descriptor *out)
{
    *out = (struct descriptor){0};
    if (size < DESCRIPTOR_HEAD)
        return false;
    size_t owner = smb_get32(bytes + DESCRIPTOR_OWNER), list = smb_get32(bytes + DESCRIPTOR_LIST);
    if (!owner || owner > size || list > size)
        return false;
    out->owner_size = sid_size(bytes + owner, size - owner);
    memcpy(out->owner, bytes + owner, out->owner_size);
    /* Without a list, everybody has every right. */
    bool has_list = list && (smb_get32(bytes) >> 16 & HAS_LIST);
    return out->owner_size && (!has_list || judge_list(bytes + list, size - list, out));
}

size_t descriptor_encode_private(const struct descriptor *present, bool is_dir,
                                 uint8_t out[PRIVATE_DESCRIPTOR_MAX])
{
    uint8_t *list = out + DESCRIPTOR_HEAD, *entry = list + LIST_HEAD;
    uint32_t size = ENTRY_HEAD + (uint32_t)present->owner_size;
    uint32_t flags = is_dir ? ACE_HANDED_DOWN : 0;
    memset(out, 0, DESCRIPTOR_HEAD);
    smb_put32(out, 1 | (uint32_t)(HAS_LIST | IS_PROTECTED | IS_SELF_RELATIVE) << 16);
    smb_put32(out + DESCRIPTOR_LIST, DESCRIPTOR_HEAD);
    smb_put32(list, 2 | (LIST_HEAD + size) << 16);
    smb_put32(list + 4, 1);
    smb_put32(entry, ACE_ALLOW | flags << 8 | size << 16);
    smb_put32(entry + 4, ACE_EVERY_RIGHT);
    memcpy(entry + ENTRY_HEAD, present->owner, present->owner_size);
    return DESCRIPTOR_HEAD + LIST_HEAD + size;
}
