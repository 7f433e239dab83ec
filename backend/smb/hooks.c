#include "backend/smb/hooks.h"

#include "core/tally.h"
#include "proto/smb.h"

#include <errno.h>
#include <openssl/evp.h>
#include <sys/socket.h>

#define HEADER_SESSION_ID 40

/* Declares hook_NAME, which callers of NAME reach, and real_NAME. meson.build lists each name. */
#define HOOK(type, name, ...)                                                                      \
    type hook_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                        \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type hook_##name(__VA_ARGS__)

/* NULL when the caller is some other part of the program. */
static __thread struct smb_wire *current;

void smb_wire_enter(struct smb_wire *wire)
{
    current = wire;
}

void smb_wire_leave(void)
{
    current = NULL;
}

/* --- The library makes four system calls for each reply, and one that can raise SIGPIPE for each
 * request. Here one call moves a whole batch. --- */

static ssize_t moved(size_t count)
{
    tally_copy(count);
    if (!count)
        errno = EAGAIN;
    return count ? (ssize_t)count : -1;
}

HOOK(ssize_t, readv, int fd, const struct iovec *iov, int count)
{
    if (!current || !current->buffered)
        return real_readv(fd, iov, count);
    struct smb_bytes *in = &current->in;
    size_t before = in->start;
    for (int i = 0; i < count; i++) {
        size_t size = MIN(iov[i].iov_len, in->end - in->start);
        if (size)
            memcpy(iov[i].iov_base, in->at + in->start, size);
        in->start += size;
    }
    return moved(in->start - before);
}

HOOK(ssize_t, writev, int fd, const struct iovec *iov, int count)
{
    if (!current)
        return real_writev(fd, iov, count);
    if (!current->buffered) {
        struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count};
        return sendmsg(fd, &message, MSG_NOSIGNAL);
    }
    struct smb_bytes *out = &current->out;
    size_t before = out->end;
    for (int i = 0; i < count; i++) {
        size_t size = MIN(iov[i].iov_len, out->room - out->end);
        if (size)
            memcpy(out->at + out->end, iov[i].iov_base, size);
        out->end += size;
    }
    return moved(out->end - before);
}

/* --- It takes challenges and encryption nonces from random(3), which it seeds from the time for
 * each new connection. A second connection can so make the first repeat its nonces. --- */

HOOK(long, random, void)
{
    if (!current)
        return real_random();
    if (!current->random_left) {
        random_bytes(current->random, sizeof(current->random));
        current->random_left = sizeof(current->random);
    }
    current->random_left -= sizeof(uint32_t);
    return smb_get32(current->random + current->random_left) >> 1;
}

HOOK(void, srandom, unsigned seed)
{
    if (!current)
        real_srandom(seed);
}

/* --- It checks a signature only if the reply says that it has one, and takes plain replies on an
 * encrypted session. These tell the session how each reply really came. --- */

HOOK(int, smb2_decode_header, struct smb2_context *context, struct smb2_iovec *bytes, void *header)
{
    int result = real_smb2_decode_header(context, bytes, header);
    if (!result) {
        current->protection = current->decrypting ? SMB_SEALED : SMB_PLAIN;
        current->session_id = smb_get64(bytes->buf + HEADER_SESSION_ID);
    }
    return result;
}

/* Only the library's receiving side comes here, and it hands over no reply that then differs. */
HOOK(int, smb2_calc_signature, struct smb2_context *context, uint8_t *signature,
     struct smb2_iovec *iov, size_t count)
{
    current->protection = MAX(current->protection, SMB_SIGNED);
    return real_smb2_calc_signature(context, signature, iov, count);
}

HOOK(int, smb3_decrypt_pdu, struct smb2_context *context)
{
    current->decrypting = true;
    int result = real_smb3_decrypt_pdu(context);
    current->decrypting = false;
    return result;
}

/* --- Its AES works byte by byte, and expands the key again for each block. --- */

void smb_wire_forget_key(struct smb_wire *wire)
{
    EVP_CIPHER_CTX_free(wire->cipher);
    wire->cipher = NULL;
    explicit_bzero(wire->key, sizeof(wire->key));
}

static bool use_key(struct smb_wire *wire, const uint8_t *key)
{
    if (wire->cipher && !memcmp(wire->key, key, sizeof(wire->key)))
        return true;
    const EVP_CIPHER *kind = wire->cipher ? NULL : EVP_aes_128_ecb();
    if (!wire->cipher)
        wire->cipher = EVP_CIPHER_CTX_new();
    if (!wire->cipher || !EVP_EncryptInit_ex(wire->cipher, kind, NULL, key, NULL)) {
        smb_wire_forget_key(wire);
        return false;
    }
    memcpy(wire->key, key, sizeof(wire->key));
    return true;
}

HOOK(void, AES128_ECB_encrypt, uint8_t *block, const uint8_t *key, uint8_t *out)
{
    if (!use_key(current, key) || EVP_Cipher(current->cipher, out, block, 16) <= 0)
        real_AES128_ECB_encrypt(block, key, out);
}

/* --- It cannot name an earlier session. The server would keep that session's locks, and run its
 * requests, until it noticed that the connection was dead. It also signs for a guest, who has no
 * key, and takes an interim reply for a refusal. --- */

static void set_up(struct smb2_context *context, int status, void *body, void *arg)
{
    const struct smb2_session_setup_reply *reply = body;
    current->is_guest =
        !status && reply->session_flags & (SMB2_SESSION_FLAG_IS_GUEST | SMB2_SESSION_FLAG_IS_NULL);
    if (status != SMB2_STATUS_PENDING)
        current->after_setup(context, status, body, arg);
}

HOOK(int, smb2_pdu_add_signature, struct smb2_context *context, struct smb2_pdu *pdu)
{
    return current->is_guest ? 0 : real_smb2_pdu_add_signature(context, pdu);
}

HOOK(struct smb2_pdu *, smb2_cmd_session_setup_async, struct smb2_context *context,
     struct smb2_session_setup_request *request, smb2_command_cb done, void *arg)
{
    request->previous_session_id = current->previous_session_id;
    current->after_setup = done;
    return real_smb2_cmd_session_setup_async(context, request, set_up, arg);
}

/* --- In a SET_INFO that it passes through, it writes the value's length and offset into the value,
 * the third part of the message, where they belong in the second. --- */

HOOK(struct smb2_iovec *, smb2_add_iovector, struct smb2_context *context, void *vectors,
     uint8_t *bytes, size_t size, void (*release)(void *))
{
    struct smb2_iovec *added = real_smb2_add_iovector(context, vectors, bytes, size, release);
    return added && current->in_set_info && ++current->vectors == 3 ? added - 1 : added;
}

HOOK(struct smb2_pdu *, smb2_cmd_set_info_async, struct smb2_context *context,
     struct smb2_set_info_request *request, smb2_command_cb done, void *arg)
{
    current->in_set_info = true;
    current->vectors = 0;
    struct smb2_pdu *pdu = real_smb2_cmd_set_info_async(context, request, done, arg);
    current->in_set_info = false;
    return pdu;
}

/* --- It cuts times to microseconds, and misreads those before 1970. This leaves the bytes. --- */

HOOK(int, smb2_decode_file_all_info, struct smb2_context *context, void *memory,
     struct smb2_file_all_info *out, struct smb2_iovec *bytes)
{
    _Static_assert(sizeof(*out) >= SMB_INFO_SIZE, "the bytes fit");
    if (!out || bytes->len < SMB_INFO_SIZE)
        return -1;
    memcpy(out, bytes->buf, SMB_INFO_SIZE);
    return 0;
}
