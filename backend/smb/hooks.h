/*
 * What libsmb2 does differently in this program. It is linked statically, and the linker's --wrap
 * sends some of its calls to hooks.c, which gives the reason for each. None depends on the layout
 * of a private structure.
 */
#pragma once

#include "backend/smb/library.h"
#include "core/util.h"

enum smb_protection {
    SMB_PLAIN,
    SMB_SIGNED,
    SMB_SEALED,
};

struct smb_bytes {
    uint8_t *at;
    size_t start, end, room;
};

/* One connection, as the hooks see it. */
struct smb_wire {
    /* If set, the library reads `in` and writes `out`, and never touches the socket. */
    bool buffered;
    struct smb_bytes in, out;

    enum smb_protection protection; /* of the reply that the library is handing over */
    bool decrypting;
    uint64_t session_id;          /* in the latest reply */
    uint64_t previous_session_id; /* for the server to end, as we log in again */

    bool is_guest; /* as the server sees us */
    smb2_command_cb after_setup;

    bool in_set_info;
    unsigned vectors; /* added to that request so far */

    struct evp_cipher_ctx_st *cipher;
    uint8_t key[16];
    uint8_t random[256];
    size_t random_left;
};

/* Every call into the library lies between these two, with no yield. */
void smb_wire_enter(struct smb_wire *wire);
void smb_wire_leave(void);

void smb_wire_forget_key(struct smb_wire *wire);
