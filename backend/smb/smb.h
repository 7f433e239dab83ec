/* What it takes to open an SMB share. This much exists even in a build without libsmb2. */
#pragma once

#include "backend/backend.h"

#define SMB_DEFAULT_MODE 0755

struct smb_address {
    char host[256]; /* a name, or an address without brackets */
    uint16_t port;  /* 0: the standard port */
    char share[256];
    char path[1024];             /* below the share: "/" or "/a/b" */
    char user[256], domain[256]; /* if not empty, they outrank the credentials file's */
};

struct smb_credentials {
    bool given;
    char user[256], domain[256], password[1024]; /* UTF-8 */
};

/* Zeroed logs in as a guest, with mount.cifs's defaults. */
struct smb_options {
    struct smb_credentials credentials;
    uint32_t uid, gid;
    uint32_t file_mode, dir_mode; /* with their types, or 0 for SMB_DEFAULT_MODE */
    bool sign, seal;
};

/* Reads a file in mount.cifs's format. No error repeats anything that the file holds. */
int smb_credentials_read(const char *path, struct smb_credentials *out, struct error *error);
/* The same for its contents. */
int smb_credentials_parse(const void *bytes, size_t size, struct smb_credentials *out,
                          struct error *error);

/* As the functions in backend/backend.h. */
YIELDS int smb_open(const struct smb_address *address, const struct smb_options *smb,
                    const struct backend_options *options, struct fs **out, struct error *error);

struct smb_facts {
    bool guest, signs, seals;
    unsigned rights; /* in the top directory: FS_READ to list it, FS_WRITE to add to it */
};

/* Only asks. `fs` comes straight from smb_open. */
YIELDS int smb_find_facts(struct fs *fs, struct smb_facts *out);
