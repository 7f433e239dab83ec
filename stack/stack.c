#include "stack/stack.h"

#include "core/hash.h"
#include "core/layer.h"
#include "stack/cached.h"
#include "stack/ids.h"
#include "stack/orphans.h"
#include "stack/readonly.h"
#include "stack/snapshots.h"
#include "trace/layer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int open_version(const struct source *source, enum nfs_version version,
                        const struct backend_options *options, struct fs **out, struct error *error)
{
    if (version == NFS_VERSION_3)
        return nfs3_open(&source->nfs, options, out, error);

    return nfs4_open(&source->nfs, version == NFS_VERSION_4_1 ? 1 : 2, options, out, error);
}

static int open_nfs(const struct source *source, const struct backend_options *options,
                    struct fs **out, struct error *error)
{
    static const enum nfs_version order[] = {NFS_VERSION_4_2, NFS_VERSION_4_1, NFS_VERSION_3};
    struct vault *vault = options->vault;
    unsigned versions = source->nfs_versions;
    int result = -EPROTONOSUPPORT;

    /* Handles and state belong to one version. */
    if (vault && vault_in(vault, VAULT_RESUMING) && vault->head->nfs_version)
        versions = vault->head->nfs_version;

    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        if (!(versions & order[i]))
            continue;
        struct error why;
        int attempt = open_version(source, order[i], options, out, &why);
        if (attempt == 0 && vault)
            vault->head->nfs_version = order[i];
        if (attempt == 0)
            return 0;
        /* A version that the server does speak explains better, and a refusal best. */
        if (result == -EPROTONOSUPPORT || attempt == -EACCES) {
            result = attempt;
            *error = why;
        }
        if (attempt != -EPROTONOSUPPORT && attempt != -ENOENT)
            break;
    }
    return result;
}

/* A directory has no traffic of its own, but may be a clone whose origin has. */
static int check_protection(const struct source *source, const struct smb_options *smb,
                            struct error *error)
{
    if (source->kind != SOURCE_NFS || !(smb->sign || smb->seal))
        return 0;
    return error_set(error, -EINVAL,
                     "NFS traffic cannot be %s; turn %s off for this source, or use SMB",
                     smb->seal ? "encrypted" : "signed", smb->seal ? "seal" : "sign");
}

int stack_parse_source(const char *text, const struct stack_options *options, struct source *out,
                       struct error *error)
{
    return source_parse(text, out, error) ?: check_protection(out, &options->smb, error);
}

int stack_read_credentials(const struct source *source, struct stack_options *options,
                           struct error *error)
{
    const char *path = options->credentials;
    if (!path && source->kind == SOURCE_SMB)
        path = getenv("PVNFS_CREDENTIALS");
    if (!path || !*path || options->smb.credentials.given)
        return 0;
    return smb_credentials_read(path, &options->smb.credentials, error);
}

static int open_smb(const struct source *source, struct stack_options options,
                    const struct backend_options *backend, struct fs **out, struct error *error)
{
    int result = stack_read_credentials(source, &options, error)
                     ?: smb_open(&source->smb, &options.smb, backend, out, error);
    explicit_bzero(&options.smb, sizeof(options.smb));
    return result;
}

/* Hosts may spell one source differently, and number its devices differently. */
static YIELDS int identify(struct fs *fs, struct vault *vault, struct error *error)
{
    struct fs_cred cred;
    struct fs_entry root;

    fs_cred_of_process(&cred);
    int result = fs->ops->root(fs, &cred, &root);
    if (result < 0)
        return error_set(error, result, "cannot read the source's top directory: %s",
                         strerror(-result));
    uint64_t id = hash_stable(fs->protocol, strlen(fs->protocol), root.attr.fileid);
    if (fs->features & FS_LASTING_HANDLES)
        id = hash_stable(root.handle.bytes, root.handle.size, id);
    fs->ops->forget(fs, &root.handle);

    if (vault_in(vault, VAULT_RESUMING) && vault->head->source && vault->head->source != (id | 1))
        return error_set(error, -ESTALE,
                         "the source is no longer the directory that the guest has mounted; put "
                         "that back, or restart the guest");
    vault->head->source = id | 1;
    return 0;
}

int stack_open_backend(const struct source *source, const struct stack_options *options,
                       struct health *health, struct fs **out, struct error *error)
{
    struct backend_options backend = {
        .health = health,
        .deadline = now_ns() + BACKEND_CONNECT_TIME,
        .timeout = options->nas_timeout,
        .write_pool = options->write_pool ?: BACKEND_DEFAULT_WRITE_POOL,
        .readonly = options->readonly,
        .vault = options->vault,
    };
    int result = check_protection(source, &options->smb, error);

    if (result < 0)
        return result;
    if (source->kind == SOURCE_NFS)
        result = open_nfs(source, &backend, out, error);
    else if (source->kind == SOURCE_SMB)
        result = open_smb(source, *options, &backend, out, error);
    else
        result = local_open(source->directory, &backend, out, error);
    if (result == 0 && options->vault && (result = identify(*out, options->vault, error)) < 0)
        (*out)->ops->destroy(*out);
    if (result == 0)
        health_back(health);
    return result;
}

int stack_open(const struct source *source, const struct stack_options *options,
               struct health *health, struct fs **out, struct error *error)
{
    int result = stack_open_snapshots(source, options, USE_SERVING, health, out, error);
    if (result < 0)
        return result;
    /* Above the snapshots, so that they see an orphan's moves like any others. */
    /* A clone keeps a removed open file, but not for the next process. */
    if (!((*out)->features & FS_KEEPS_UNLINKED) ||
        (options->vault && ((*out)->features & FS_HAS_NO_OTHER_CLIENT))) {
        uint64_t expiry = options->readonly ? NEVER : ORPHANS_EXPIRE_AFTER;
        *out = orphans_layer(*out, &(struct orphans_options){health->name, ORPHANS_RENEW_EVERY,
                                                             expiry, options->vault});
    }
    *out = timed_layer(*out, TIMED_SNAPSHOT);
    result = stack_add_cache(source, options, health, out, error);
    if (result < 0)
        return result;
    if (options->cache.store)
        *out = timed_layer(*out, TIMED_CACHE);
    *out = ids_layer(trace_layer(*out), &options->ids);
    if (options->readonly)
        *out = readonly_layer(*out);
    return 0;
}
