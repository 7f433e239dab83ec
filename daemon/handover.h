/*
 * Brings a share to rest, so that another process can go on from its records: the next one after a
 * restart, or the daemon on another host. On the share's worker.
 *
 *     drain    the write-back log empties, while the guest runs
 *     settle   requests stop, and every write is made stable; handover_call_off undoes it
 *     part     the file system is closed, and the source keeps what it holds for the guest
 */
#pragma once

#include "daemon/share.h"

void handover_begin_drain(struct share *share);
void handover_end_drain(struct share *share);
/* Returns false if `deadline` came first. */
YIELDS bool handover_await_drain(struct share *share, uint64_t deadline);

/* Stops requests, commands and tries at the source. Returns false if `deadline` came first. */
YIELDS bool handover_rest(struct share *share, uint64_t deadline);

/*
 * Returns 0, -ETIMEDOUT if the source is too slow or away, or another errno if something would be
 * lost. Whatever it returns, the share is at rest.
 */
YIELDS int handover_settle(struct share *share, uint64_t deadline, enum handover_kind kind,
                           struct error *error);

YIELDS void handover_part(struct share *share);

/* Ends the rest. After handover_part the share goes on from its records, if they are its own. */
void handover_call_off(struct share *share);
