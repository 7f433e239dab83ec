#include "backend/smb/link.h"

#include <errno.h>
#include <string.h>

#define FIRST_PAUSE (20 * MILLISECOND)
#define LONGEST_PAUSE SECOND
#define PAUSE_AFTER_REFUSAL (60 * SECOND) /* frequent tries would lock the account */
#define ECHO_EVERY (60 * SECOND)          /* servers drop connections that stay idle */

static uint32_t io_limit(uint32_t offered)
{
    return MAX(MIN(offered, FS_IO_MAX), 4 * KIB);
}

static YIELDS int connect_once(struct smb_link *link, uint64_t deadline, struct error *error)
{
    int result = smb_login(&link->session, &link->target, deadline, error);
    if (result)
        return result;
    struct smb2_context *context = link->session.context;
    link->dialect = smb2_get_dialect(context);
    link->read_max = io_limit(smb2_get_max_read_size(context));
    link->write_max = io_limit(smb2_get_max_write_size(context));
    link->generation++;
    link->up = true;
    return 0;
}

static YIELDS void await_end(struct smb_link *link)
{
    struct smb_session *session = &link->session;
    while (session->context) {
        if (!waitq_wait_until(&session->ended, now_ns() + ECHO_EVERY, "the connection to end"))
            smb_session_call(session, &(struct smb_step){.command = SMB2_ECHO}, 1, NEVER);
    }
    link->up = false;
    if (!link->stopped)
        health_away(session->health, "%s", session->ending);
    smb_session_drain(session);
}

/* Returns false if the link was stopped. */
static YIELDS bool pause_for(struct smb_link *link, uint64_t duration)
{
    uint64_t until = now_ns() + duration;
    while (!link->stopped && waitq_wait_until(&link->changed, until, "the next try"))
        continue;
    return !link->stopped;
}

static YIELDS void reconnect(struct smb_link *link)
{
    struct health *health = link->session.health;
    for (uint64_t pause = FIRST_PAUSE; pause_for(link, pause);) {
        struct error error;
        int result = connect_once(link, now_ns() + BACKEND_CONNECT_TIME, &error);
        if (!result) {
            health->reconnects++;
            health_back(health);
            waitq_wake_all(&link->changed);
            link->came_back(link);
            return;
        }
        bool refused = result == -EACCES || result == -ENOENT;
        if (refused && strcmp(error.text, health->last_error.text) != 0)
            health_error(health, "%s", error.text);
        pause = result == -EACCES ? PAUSE_AFTER_REFUSAL : MIN(2 * pause, LONGEST_PAUSE);
    }
}

static YIELDS void keep_up(void *arg)
{
    struct smb_link *link = arg;
    do {
        await_end(link);
        reconnect(link);
    } while (link->up);
}

int smb_link_open(struct smb_link *link, struct health *health, uint64_t deadline,
                  struct error *error)
{
    smb_session_init(&link->session, health);
    int result = connect_once(link, deadline, error);
    if (!result)
        coro_group_spawn(&link->keeper, keep_up, link);
    return result;
}

void smb_link_stop(struct smb_link *link)
{
    link->stopped = true;
    smb_session_end(&link->session, "the share is closing");
    waitq_wake_all(&link->changed);
}

void smb_link_close(struct smb_link *link)
{
    smb_link_stop(link);
    coro_group_wait(&link->keeper, "the connection to end");
    smb_session_free(&link->session);
    explicit_bzero(&link->target, sizeof(link->target));
}

int smb_link_await(struct smb_link *link, uint64_t deadline)
{
    while (!link->stopped && !smb_link_is(link, link->generation)) {
        if (!waitq_wait_until(&link->changed, deadline, "the SMB server to come back"))
            return -ETIMEDOUT;
    }
    return link->stopped ? -ECANCELED : 0;
}
