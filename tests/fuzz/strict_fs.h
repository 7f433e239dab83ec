/*
 * A file system that stores nothing, and aborts when its caller breaks a rule of core/fs.h: a bad
 * name or range, a handle without a reference, a file used after its close, anything left at the
 * end.
 */
#pragma once

#include "core/fs.h"

/* How each call behaves, until it is changed. */
struct strict_mood {
    bool slow; /* it yields first */
    int error; /* it fails, where it may */
};

struct fs *strict_fs_new(const struct strict_mood *mood);
