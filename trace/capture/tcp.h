/* Follows TCP connections, and feeds each direction's bytes to a stream once and in order. */
#pragma once

#include "trace/capture/rpc.h"

struct tcp;

struct tcp *tcp_new(struct rpc *rpc, struct capture_counts *counts);
void tcp_add(struct tcp *tcp, const struct packet *packet);

/* Hands on what is still held. */
void tcp_free(struct tcp *tcp);
