/* A server's access control lists, in each form. */
#include "proto/acl.h"
#include "proto/nfs4_reply.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdlib.h>

static void try_xdr(void (*get)(struct xdr_in *, struct fs_acl *), const uint8_t *data, size_t size)
{
    struct xdr_in in = xdr_in_over(data, size);
    struct fs_acl acl;
    get(&in, &acl);
    assert((acl.allowed | 077) == 0777 && acl.size <= size + 1 && !(in.failed && acl.list));
    free(acl.list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fs_acl acl;
    struct descriptor descriptor;
    uint8_t private[PRIVATE_DESCRIPTOR_MAX];
    try_xdr(nfsacl_get, data, size);
    try_xdr(nfs4_acl_get, data, size);
    try_xdr(nfs4_get_getacl, data, size);
    if (acl_from_xattr(data, size, &acl))
        assert((acl.allowed | 077) == 0777);
    if (descriptor_decode(data, size, &descriptor))
        assert(descriptor_encode_private(&descriptor, true, private) <= sizeof(private));
    return 0;
}
