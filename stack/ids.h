/* A layer that translates users and groups: in credentials, in chown, and in attributes. */
#pragma once

#include "core/fs.h"
#include "stack/id_map.h"

/* Returns `next` itself if the options change nothing. */
struct fs *ids_layer(struct fs *next, const struct id_options *options);
