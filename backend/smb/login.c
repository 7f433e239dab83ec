#include "backend/smb/login.h"

#include "backend/rpc/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define SMB_PORT 445
#define AUTHENTICATION_NTLMSSP 1
#define SMB1_PATIENCE (2 * SECOND)

struct login {
    struct smb_session *session;
    struct smb_target *target;
    uint64_t deadline;
    struct error *error;
    int spare_fd; /* a second connection, the first time only; or -1 */
    bool done, failed;
};

static uint16_t port_of(const struct smb_target *target)
{
    return target->address.port ?: SMB_PORT;
}

static const char *user_of(const struct smb_target *target)
{
    const char *user = target->address.user;
    user = *user ? user : target->options.credentials.user;
    return *user ? user : "guest";
}

/* libsmb2 would block while it resolved a name, and says little about a connection that fails. */
static YIELDS int find_peer(struct login *login)
{
    struct smb_target *target = login->target;
    struct dialer dialer;
    int fd =
        dial_first(&dialer, target->address.host, port_of(target), login->deadline, login->error);
    if (fd == -ECONNREFUSED)
        return error_set(login->error, fd,
                         "cannot reach %s port %u: %s; check that the SMB server is running and "
                         "listens on that port",
                         target->address.host, port_of(target), strerror(-fd));
    if (fd < 0)
        return fd;
    login->spare_fd = fd;
    snprintf(target->peer, sizeof(target->peer), "[%s]:%u", dialer.peer_text, port_of(target));
    return 0;
}

/* --- Explanations --- */

/* A server that has only SMB1 just hangs up on SMB 2. It does answer SMB1's own greeting. */
static YIELDS bool speaks_smb1(const struct login *login)
{
    /* clang-format off */
    static const uint8_t negotiate[] = {
        [3] = 47,                                  /* the length of the rest */
        0xff, 'S', 'M', 'B', 0x72,
        [13] = 0x18, 0x01, 0xc8,                   /* flags: Unicode, NT status, extended security */
        [37] = 12, 0,                              /* the length of the list of dialects */
        2, 'N', 'T', ' ', 'L', 'M', ' ', '0', '.', '1', '2', 0};
    /* clang-format on */
    uint8_t reply[8];
    int fd = login->spare_fd;
    uint64_t deadline = MIN(login->deadline, now_ns() + SMB1_PATIENCE);
    return fd >= 0 && send(fd, negotiate, sizeof(negotiate), MSG_DONTWAIT | MSG_NOSIGNAL) > 0 &&
           loop_wait_fd(fd, POLLIN, deadline, "the SMB server") > 0 &&
           recv(fd, reply, sizeof(reply), MSG_DONTWAIT) == sizeof(reply) &&
           !memcmp(reply + 4, negotiate + 4, 4);
}

static YIELDS int explain_no_dialect(const struct login *login, const char *why)
{
    const struct smb_target *target = login->target;
    const char *host = target->address.host;
    if (login->spare_fd < 0)
        return error_set(login->error, -EHOSTDOWN, "cannot connect to %s: %s", host, why);
    if (smb2_get_nterror(login->session->context) && target->options.seal)
        return error_set(login->error, -EPROTONOSUPPORT,
                         "%s does not offer SMB 3, which encryption needs; enable it there, or "
                         "leave out --seal",
                         host);
    if (speaks_smb1(login))
        return error_set(login->error, -EPROTONOSUPPORT,
                         "%s offers only SMB1, which is not supported; enable SMB 2 or 3 there "
                         "(for Samba: server max protocol = SMB3)",
                         host);
    return error_set(login->error, -EPROTO,
                     "%s port %u does not answer as an SMB 2 or 3 server; check the host and the "
                     "port",
                     host, port_of(target));
}

static const char *password_cure(const struct smb_target *target)
{
    const char *password = target->options.credentials.password;
    size_t length = strlen(password);
    if (!target->options.credentials.given)
        return "give a user and password with --credentials FILE";
    if (length && (strchr(" \t\"'", *password) || strchr(" \t\"'", password[length - 1])))
        return "the password in the credentials file begins or ends with a space or a quote, "
               "which counts as part of it";
    if (strstr(password, " #") || strstr(user_of(target), " #"))
        return "a comment in the credentials file needs a line of its own";
    return "check the user name, the password and the domain in the credentials file";
}

static int explain_refusal(const struct login *login, uint32_t status, const char *why)
{
    static const struct {
        uint32_t status;
        const char *text;
    } accounts[] = {
        {SMB2_STATUS_ACCOUNT_DISABLED, "is disabled"},
        {SMB2_STATUS_ACCOUNT_EXPIRED, "has expired"},
        {SMB2_STATUS_ACCOUNT_LOCKED_OUT, "is locked out"},
        {SMB2_STATUS_PASSWORD_EXPIRED, "has an expired password"},
        {SMB2_STATUS_PASSWORD_MUST_CHANGE, "must change its password"},
        {SMB2_STATUS_ACCOUNT_RESTRICTION, "may not log in this way"},
        {SMB2_STATUS_LOGON_TYPE_NOT_GRANTED, "may not log in over the network"},
    };
    const struct smb_target *target = login->target;
    const char *host = target->address.host, *user = user_of(target);
    for (size_t i = 0; i < ARRAY_LEN(accounts); i++) {
        if (status == accounts[i].status)
            return error_set(login->error, -EACCES,
                             "the account '%s' on %s %s; ask that server's administrator", user,
                             host, accounts[i].text);
    }
    if (status == SMB2_STATUS_LOGON_FAILURE || status == SMB2_STATUS_WRONG_PASSWORD)
        return error_set(login->error, -EACCES, "%s refused the log-in of '%s': %s; %s", host, user,
                         target->options.credentials.given ? "wrong password or unknown user"
                                                           : "it needs a password",
                         password_cure(target));
    if (status == SMB2_STATUS_ACCESS_DENIED)
        return error_set(login->error, -EACCES,
                         "%s refused the log-in of '%s': access denied; it may demand Kerberos, or "
                         "a cipher other than AES-128-CCM",
                         host, user);
    return error_set(login->error, -EPROTO, "cannot log in to %s as '%s': %s; see the server's log",
                     host, user, why);
}

static int explain_share(const struct login *login, uint32_t status)
{
    const struct smb_target *target = login->target;
    const char *host = target->address.host, *share = target->address.share;
    if (status == SMB2_STATUS_BAD_NETWORK_NAME)
        return error_set(login->error, -ENOENT,
                         "%s has no share named '%s'; 'smbclient -L %s' lists its shares", host,
                         share, host);
    if (status == SMB2_STATUS_ACCESS_DENIED)
        return error_set(login->error, -EACCES, "%s does not let '%s' use the share '%s'; %s", host,
                         user_of(target), share,
                         target->options.credentials.given ? "check the share's permissions"
                                                           : password_cure(target));
    return error_set(login->error, -EPROTO, "%s refused the share '%s': %s; see the server's log",
                     host, share, nterror_to_str(status));
}

static int explain_end(const struct login *login)
{
    const struct smb_target *target = login->target;
    const char *cure = "see the server's log";
    if (target->options.seal)
        cure = "it may not offer encryption with AES-128-CCM: enable that, or leave out --seal";
    return error_set(login->error, -EHOSTDOWN, "cannot use %s: %s; %s", target->address.host,
                     login->session->ending, cure);
}

/* --- The steps --- */

static void logged_in(struct smb2_context *context, int status, void *body, void *arg)
{
    struct login *login = arg;
    login->done = true;
    login->failed = status;
}

static void configure(struct smb2_context *context, const struct smb_target *target)
{
    const struct smb_options *options = &target->options;
    const char *domain = target->address.domain;
    domain = *domain ? domain : options->credentials.domain;

    smb2_set_authentication(context, AUTHENTICATION_NTLMSSP);
    /* This also leaves connecting to the share to us, who can give the host's real name. */
    smb2_set_passthrough(context, true);
    smb2_set_user(context, user_of(target));
    smb2_set_password(context, options->credentials.password);
    if (*domain)
        smb2_set_domain(context, domain);
    smb2_set_security_mode(context, SMB2_NEGOTIATE_SIGNING_ENABLED |
                                        (options->sign ? SMB2_NEGOTIATE_SIGNING_REQUIRED : 0));
    smb2_set_sign(context, options->sign);
    smb2_set_seal(context, options->seal);
    smb2_set_version(context, options->seal ? SMB2_VERSION_ANY3 : SMB2_VERSION_ANY);
}

/* Returns why the library did not log in, or NULL. */
static YIELDS const char *drive(struct login *login)
{
    struct smb_session *session = login->session;
    smb_wire_enter(&session->wire);
    configure(session->context, login->target);
    int result = smb2_connect_share_async(session->context, login->target->peer,
                                          login->target->address.share, NULL, logged_in, login);
    smb_wire_leave();

    while (result >= 0 && !login->done) {
        /* A copy, because ending the session closes the library's descriptor at once. */
        session->fd = fcntl(smb2_get_fd(session->context), F_DUPFD_CLOEXEC, 0);
        int events = loop_wait_fd(session->fd, (unsigned)smb2_which_events(session->context),
                                  login->deadline, "the SMB server");
        close_fd(&session->fd);
        if (events < 0 || !session->context)
            return "no answer in time";
        smb_wire_enter(&session->wire);
        result = smb2_service(session->context, events & POLLIN ? events & ~POLLHUP : events);
        smb_wire_leave();
    }
    return result < 0 || login->failed ? smb2_get_error(session->context) : NULL;
}

static int judge_guest(const struct login *login)
{
    const struct smb_target *target = login->target;
    if (*target->options.credentials.password && strcasecmp(user_of(target), "guest") != 0)
        return error_set(login->error, -EACCES, "%s took '%s' for a guest; %s",
                         target->address.host, user_of(target), password_cure(target));
    if (target->options.sign || target->options.seal)
        return error_set(login->error, -EACCES,
                         "a guest can neither sign nor encrypt; give a user and password with "
                         "--credentials FILE");
    return 0;
}

static YIELDS int authenticate(struct login *login)
{
    struct smb_session *session = login->session;
    if (!smb_session_begin(session))
        return error_set(login->error, -ENOMEM, "out of memory");
    const char *why = drive(login);
    if (!session->context)
        return explain_end(login);
    if (why && !smb2_get_dialect(session->context))
        return explain_no_dialect(login, why);
    if (why)
        return explain_refusal(login, (uint32_t)smb2_get_nterror(session->context), why);

    if (session->wire.is_guest && judge_guest(login))
        return -EACCES;

    session->wire.previous_session_id = session->wire.session_id;
    int result = smb_session_start(session);
    if (result)
        return error_set(login->error, result, "cannot keep the connection: %s", strerror(-result));
    dial_tune(session->fd);
    return 0;
}

static YIELDS int connect_share(struct login *login)
{
    struct smb_session *session = login->session;
    const struct smb_target *target = login->target;
    AUTO_FREE char *unc = must_printf("\\\\%s\\%s", target->address.host, target->address.share);
    AUTO_FREE struct smb2_utf16 *path = smb2_utf8_to_utf16(unc);
    if (!path)
        return error_set(login->error, -EINVAL, "the share's name is not UTF-8");

    struct smb2_tree_connect_reply reply;
    struct smb_step step = {.command = SMB2_TREE_CONNECT,
                            .tree = {.path = path->val, .path_length = (uint16_t)(2 * path->len)},
                            .out = &reply,
                            .room = sizeof(reply)};
    session->protection = target->options.seal   ? SMB_SEALED
                          : target->options.sign ? SMB_SIGNED
                                                 : SMB_PLAIN;
    if (smb_session_call(session, &step, 1, login->deadline) || !session->context)
        return explain_end(login);
    if (step.status)
        return explain_share(login, step.status);
    if (reply.share_type != SMB2_SHARE_TYPE_DISK)
        return error_set(login->error, -ENOTDIR, "the share '%s' is not one that holds files",
                         target->address.share);

    /* What the server demands, we demand of it too. */
    bool sealed = reply.share_flags & SMB2_SHAREFLAG_ENCRYPT_DATA;
    session->protection = sealed ? SMB_SEALED : session->wire.protection;
    if (sealed)
        smb2_set_sign(session->context, false);
    return 0;
}

int smb_login(struct smb_session *session, struct smb_target *target, uint64_t deadline,
              struct error *error)
{
    const struct smb_credentials *credentials = &target->options.credentials;
    if (*credentials->password && !*credentials->user && !*target->address.user)
        return error_set(error, -EINVAL,
                         "the credentials file has a password but no user; add username=NAME");
    struct login login = {session, target, deadline, error, .spare_fd = -1};
    int result = *target->peer ? 0 : find_peer(&login);
    result = result ?: authenticate(&login) ?: connect_share(&login);
    close_fd(&login.spare_fd);
    if (result) {
        smb_session_end(session, error->text);
        smb_session_drain(session);
    }
    return result;
}
