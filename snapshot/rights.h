/*
 * Access control lists. Snapshots and clones check callers by the mode, so there an object's mode
 * loses each right that its list withholds from anybody in that class. The list itself is kept as
 * the source gave it, for copies on that source.
 */
#pragma once

#include "snapshot/facts.h"

/* Narrows facts->attr.mode, and sets `withheld` and `acl`. */
YIELDS int rights_read(struct facts *facts, struct fs *fs, const struct fs_handle *handle);

/* Leaves no list that admits anybody whom the mode does not name. -EPERM if the source keeps one.
 */
YIELDS int rights_shed(const struct held *held);
/* The same for a store, before anything is put in it. */
YIELDS int rights_shed_store(const struct folder *home, struct error *error);

/* Unless it has that mode already, or is a symlink. */
YIELDS int set_mode(struct held *to, uint32_t mode);
/* Gives the object that mode and list. If the source refuses the list, the narrowed mode stays. */
YIELDS int rights_write(const struct facts *wanted, struct held *to);
