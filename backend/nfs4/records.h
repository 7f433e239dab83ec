/*
 * The client's name, opens and locks, as records in the vault. The next process goes on under the
 * same name, so to the server nothing has happened but a new session.
 *
 * It inherits every open and lock. Whoever opens the same file in the same way gets the inherited
 * open, and what nobody has claimed by vault_resumed is given back.
 */
#pragma once

#include "backend/nfs4/holder.h"

/* Before the first call to the server. Takes over what a resuming vault holds. */
void nfs4_open_records(struct nfs4 *nfs);
void nfs4_close_records(struct nfs4 *nfs);

/* An inherited open, which the caller now has the reference to; or NULL. */
struct nfs4_file *nfs4_claim_open(struct nfs4 *nfs, const struct fs_cred *cred,
                                  const struct fs_handle *handle, unsigned access);

void nfs4_record_client(struct nfs4 *nfs);
void nfs4_record_open(struct nfs4_file *file);
/* Before a first OPEN is sent: of `handle`, or of `name` in it unless that is NULL. */
void nfs4_record_opening(struct nfs4_file *file, const struct fs_handle *handle, const char *name);

/* The first leaves the ranges as they were last recorded. */
void nfs4_record_holder(struct holder *holder);
void nfs4_record_ranges(struct holder *holder);
void nfs4_drop_holder_record(struct holder *holder);
