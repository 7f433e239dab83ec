#pragma once

#include "stack/stack.h"

/* Puts the cache layer on `*fs`, if the options have a store. A failure destroys `*fs`. */
YIELDS int stack_add_cache(const struct source *source, const struct stack_options *options,
                           struct health *health, struct fs **fs, struct error *error);
