/* The guest's kernel: found, or fetched into the user's cache. */
#pragma once

#include "core/error.h"
#include "core/words.h"

struct kernel {
    char *image;
    char *module_dir;     /* what the guest has as /lib/modules, or NULL */
    struct words modules; /* paths of those needed to reach the host, in loading order */
};

/* `name` is a series, such as 6.12, or an image's path. Free `kernel` whatever this returns. */
int kernel_find(struct kernel *kernel, const char *name, struct error *error);
void kernel_free(struct kernel *kernel);

/* The path of `name` in the user's cache, to be freed. Makes the cache. NULL on failure. */
char *cache_path(const char *name, struct error *error);
