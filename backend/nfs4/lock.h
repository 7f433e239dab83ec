/* Byte-range locks. */
#pragma once

#include "backend/nfs4/state.h"

YIELDS int nfs4_lock(struct fs *fs, struct fs_file *opaque, const struct fs_lock *wanted);
YIELDS int nfs4_test_lock(struct fs *fs, struct fs_file *opaque, struct fs_lock *lock);

/* Whether a lock taken through this file was lost, and has not been released since. */
bool nfs4_lost_a_lock(const struct nfs4_file *file);

/* That of some lock which hangs on this file's open, or NULL. */
const struct nfs4_stateid *nfs4_lock_stateid(const struct nfs4_file *file);

/* Of the locks that hang on this file's open. Each fails only if it must be done again. */
YIELDS int nfs4_reclaim_locks(struct nfs4_file *file);
YIELDS int nfs4_check_locks(struct nfs4_file *file);
YIELDS int nfs4_tidy_locks(struct nfs4_file *file);

bool nfs4_has_old_locks(const struct nfs4_file *file);

/* Finishes the unlocks that the last process had begun, and releases what nobody has claimed. */
YIELDS int nfs4_settle_inherited_locks(struct nfs4_file *file);

/* Frees the records that are left, without telling the server. */
void nfs4_free_locks(struct nfs4 *nfs);
