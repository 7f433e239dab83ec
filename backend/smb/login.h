/* Reaching a server, logging in and connecting to a share, with errors that name the cause. */
#pragma once

#include "backend/smb/session.h"
#include "backend/smb/smb.h"

struct smb_target {
    struct smb_address address;
    struct smb_options options;
    char peer[80]; /* the address that answered first, as libsmb2 takes it; empty until then */
};

/* On failure the session has ended and is drained. -EACCES: the server refuses this user. */
YIELDS int smb_login(struct smb_session *session, struct smb_target *target, uint64_t deadline,
                     struct error *error);
