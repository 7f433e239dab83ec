/* A SOURCE as users type it: parsed into terminated strings, or refused with a reason. */
#include "stack/source.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must_calloc(1, size + 1);
    struct source source;
    struct error error = {""};

    memcpy(text, data, size);
    if (source_parse(text, &source, &error) < 0) {
        assert(error.text[0]);
    } else if (source.kind == SOURCE_NFS) {
        assert(source.nfs.host[0] && memchr(source.nfs.host, 0, sizeof(source.nfs.host)));
        assert(source.nfs.path[0] == '/' && memchr(source.nfs.path, 0, sizeof(source.nfs.path)));
        assert(source.nfs_versions);
    } else if (source.kind == SOURCE_SMB) {
        assert(source.smb.host[0] && memchr(source.smb.host, 0, sizeof(source.smb.host)));
        assert(source.smb.share[0] && memchr(source.smb.share, 0, sizeof(source.smb.share)));
        assert(source.smb.path[0] == '/' && memchr(source.smb.path, 0, sizeof(source.smb.path)));
    }
    return 0;
}
