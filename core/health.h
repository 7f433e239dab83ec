/* How a source is doing, as its back end reports it. Used on the share's thread only. */
#pragma once

#include "core/error.h"

enum health_state {
    HEALTH_CONNECTING,
    HEALTH_OK,
    HEALTH_STALLED,
    HEALTH_FAILED,
};

struct health {
    const char *name; /* what log lines call the source */
    enum health_state state;
    uint64_t since;          /* when it entered that state */
    struct error last_error; /* empty if there has been none */
    uint64_t reconnects;
    uint64_t errors;                  /* calls of health_error */
    uint64_t read_bytes, write_bytes; /* file data to and from the NAS */
    struct {
        uint64_t hit_bytes, miss_bytes;
        uint64_t dirty_bytes;                /* logged, and not yet stable at the source */
        _Atomic uint64_t deduplicated_bytes; /* the store's own thread counts these */
        bool lost_in_failed_replay;          /* of a log; the next try tells the guest */
    } cache;
};

const char *health_state_name(enum health_state state);

/* The server stopped answering. Only the first call of an outage logs, and none while connecting.
 */
void health_away(struct health *health, const char *format, ...) PRINTF(2, 3);

/* The server answers. Cheap; logs only when it ends an outage. */
void health_back(struct health *health);

/* Something was lost or refused that the administrator must hear of. Logs, and keeps the text. */
void health_error(struct health *health, const char *format, ...) PRINTF(2, 3);
