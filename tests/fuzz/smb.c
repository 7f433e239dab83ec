/* What we decode ourselves of an SMB server's replies, and the credentials file. */
#include "backend/smb/smb.h"
#include "proto/smb.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>

static void try_listing(const uint8_t *data, size_t size)
{
    struct smb_dirent found;
    for (size_t offset = 0; offset < size && smb_dirent_decode(data, size, &offset, &found);) {
        char encoded[3 * FS_NAME_MAX + 1];
        assert(offset <= size && !strchr(found.name, '/'));
        assert(smb_path_encode(found.name, encoded) || !strpbrk(encoded, "\"*:<>?|\n"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct smb_credentials credentials;
    struct error error = {""};
    try_listing(data, size);
    if (smb_credentials_parse(data, size, &credentials, &error) < 0)
        assert(error.text[0] && !credentials.password[0]);
    else
        assert(memchr(credentials.password, 0, sizeof(credentials.password)));
    return 0;
}
