/* What brings a share its requests. */
#pragma once

#include "core/util.h"

struct front_end {
    /* Takes no more requests, waits for those in progress, and frees the front end. */
    YIELDS void (*stop)(struct front_end *front_end);
    bool connected;
};
