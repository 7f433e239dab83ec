/*
 * A share's part in a live migration, or in saving and restoring a guest. On the share's worker.
 *
 * Neither daemon is told how a migration ends. So once the records have been saved or loaded, each
 * has them on loan, and neither touches the source. Whichever sees its guest run goes on from them,
 * just as after a restart. Whichever sees its QEMU leave forgets them.
 */
#pragma once

#include "daemon/share.h"
#include "proto/state_image.h"

/* The caller frees *body. After a failure the share goes on as before. */
YIELDS int migration_save(struct share *share, struct state_head *head, uint8_t **body,
                          struct error *error);

/* Whether this share can take that state, as far as its head tells. */
int migration_check_head(const struct share *share, const struct state_head *head,
                         struct error *error);

/* The head has been checked. On success the share is at rest until handover_call_off. */
YIELDS int migration_load(struct share *share, const struct state_head *head, const uint8_t *body,
                          struct error *error);

/* A ring is about to start. */
void migration_guest_runs(struct share *share);
/* QEMU has gone, and the device has been reset. */
YIELDS void migration_guest_left(struct share *share);

/* The share has gone on from its records. */
void migration_warm_cache(struct share *share);
