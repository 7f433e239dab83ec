/*
 * Decides when a ring's replies are worth an interrupt.
 *
 * With several requests in progress, more replies are about to follow the first, and one interrupt
 * can announce them all. The first waits at most twice what the guest takes to turn an interrupt
 * into its next request, so a quick guest loses little time and a slow one saves the most.
 * While a deep queue keeps the source busy, it may wait three times as long.
 */
#pragma once

#include "core/util.h"

#define PACER_DELAY_MAX (200 * MICROSECOND)
#define PACER_DEEP 16  /* requests in progress */
#define PACER_MISSES 4 /* after so many delays in a row that gained nothing, */
#define PACER_REST 32  /* so many interrupts go at once */

/* Zeroed is ready. */
struct pacer {
    unsigned unannounced; /* replies */
    unsigned misses, rest;
    bool delayed, gained;
    uint64_t interrupted_at; /* 0 once a request has followed */
    uint64_t turnaround;     /* a running mean */
};

void pacer_note_request(struct pacer *pacer, uint64_t now);

/* Counts new replies. Returns how long their interrupt may wait, counted from the first of them. */
uint64_t pacer_add_replies(struct pacer *pacer, unsigned count, unsigned still_in_progress);

void pacer_note_interrupt(struct pacer *pacer, uint64_t now);
