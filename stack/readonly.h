/* A layer that answers -EROFS to every change, so that none reaches the source. */
#pragma once

#include "core/fs.h"

struct fs *readonly_layer(struct fs *next);
