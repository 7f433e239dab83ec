/* Whether an NFS client is a virtual machine, from its address and its pace. */
#pragma once

#include "core/histogram.h"
#include "trace/capture/capture.h"

#include <jansson.h>

/*
 * A turnaround is the time from a reply to the client's next call. It shows the client's own speed
 * only while the client has one call out at a time. Zeroed is empty.
 */
struct pace {
    struct histogram *turnarounds;
    struct histogram *read_turnarounds, *read_cycles; /* after small reads; from call to call */
    uint64_t quick; /* turnarounds that only a physical machine manages */

    uint64_t last_call, last_reply, in_a_row;
    bool answered, small_read; /* the last call */
};

void pace_note_call(struct pace *pace, uint64_t time);
void pace_note_event(struct pace *pace, const struct trace_event *event);
void pace_free(struct pace *pace);

enum verdict {
    VERDICT_UNKNOWN,
    VERDICT_PHYSICAL,
    VERDICT_VIRTUAL,
};

/* Adds the verdict, its figures and its evidence to `report`. `alone`: no other client has its
 * hardware address, but for those that it routes. */
enum verdict judge_client(const struct sender *sender, bool alone, const struct pace *pace,
                          json_t *report);

/* The routers that a packet has passed, as far as its hop limit shows. */
unsigned sender_hops(const struct sender *sender);
