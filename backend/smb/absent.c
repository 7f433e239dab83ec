/* For a build without libsmb2. */
#include "backend/smb/smb.h"

#include <errno.h>

int smb_open(const struct smb_address *address, const struct smb_options *smb,
             const struct backend_options *options, struct fs **out, struct error *error)
{
    return error_set(error, -EPROTONOSUPPORT,
                     "this pvnfs was built without SMB; run scripts/get-libsmb2, then build with "
                     "'meson setup --reconfigure -Dsmb=enabled build'");
}

int smb_find_facts(struct fs *fs, struct smb_facts *out)
{
    return -EPROTONOSUPPORT;
}
