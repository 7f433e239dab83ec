/* Puts IP fragments together again, whatever their order. */
#pragma once

#include "trace/capture/packet.h"

struct fragments;

/*
 * `deliver` gets each datagram, or as much of its start as came. It returns whether that was NFS.
 */
struct fragments *fragments_new(bool (*deliver)(void *arg, struct packet *packet), void *arg,
                                struct capture_counts *counts);
void fragments_add(struct fragments *fragments, const struct packet *packet);

/* Gives up the datagrams whose fragments are overdue at this time. */
void fragments_expire(struct fragments *fragments, uint64_t time);

/*
 * Gives up those that `packet` may be the answer to, because a call must come before its reply.
 */
void fragments_answered(struct fragments *fragments, const struct packet *packet);
void fragments_free(struct fragments *fragments);
