/* What the cache needs to know of a source: which server it is on, and which tree it is. */
#include "stack/cached.h"

#include <stdlib.h>
#include <string.h>

static char *server_of(const struct source *source, const struct fs *fs)
{
    if (source->kind == SOURCE_LOCAL)
        return must_strdup("");
    if (source->kind == SOURCE_SMB)
        return must_printf("SMB server %s:%u, share %s, ", source->smb.host,
                           source->smb.port ?: 445, source->smb.share);
    /* A server may give one file different handles in different versions of the protocol. */
    return must_printf("%.5s server %s:%u, ", fs->protocol, source->nfs.host,
                       source->nfs.port ?: 2049);
}

static char *tree_of(const struct source *source)
{
    if (source->kind == SOURCE_LOCAL)
        return realpath(source->directory, NULL) ?: must_strdup(source->directory);
    return must_strdup(source->kind == SOURCE_SMB ? source->smb.path : source->nfs.path);
}

int stack_add_cache(const struct source *source, const struct stack_options *options,
                    struct health *health, struct fs **fs, struct error *error)
{
    if (!options->cache.store)
        return 0;
    AUTO_FREE char *server = server_of(source, *fs), *tree = tree_of(source);
    for (size_t length = strlen(tree); length > 1 && tree[length - 1] == '/';)
        tree[--length] = '\0';
    AUTO_FREE char *name = must_printf("%s%s", server, tree);
    struct cache_source described = {server, name, options->readonly, options->vault};
    return cache_layer(fs, &options->cache, &described, health, error);
}
