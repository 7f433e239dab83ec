/*
 * nfs-ganesha fails a whole listing, as stale or absent, while one of its entries is being removed.
 * So a listing of a directory that is still there is tried again.
 */
#pragma once

#include "core/timer.h"

#define STALE_LISTING_TRIES 24

/* Returns false once 2.5 seconds have gone by. */
static inline YIELDS bool stale_listing_pause(unsigned tries)
{
    if (tries >= STALE_LISTING_TRIES)
        return false;
    coro_sleep(MILLISECOND << MIN(tries / 2, 8), "a directory to stop changing");
    return true;
}
