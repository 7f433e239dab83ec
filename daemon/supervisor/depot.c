#include "daemon/supervisor/depot.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/vault.h"
#include "daemon/options.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* A serving process is confined and the supervisor is not, so it believes little. */
#define DEPOSITS_MAX ((SHARES_MAX + 1) * (SLOT_LAST + 1))

enum kind {
    PUT,
    DROP,
    READY,
    TRIAL,
};

struct note {
    uint32_t kind, share, slot, last_slot;
};

union control {
    char bytes[CMSG_SPACE(DEPOT_FDS_MAX * sizeof(int))];
    struct cmsghdr align;
};

VAULT_RECORD(struct deposit_head, 48);

static struct {
    struct list deposits; /* in a serving process it never changes, but for `taken` */
    size_t count;
    int channel;
} depot = {.deposits = {&depot.deposits, &depot.deposits}, .channel = -1};

static bool lies_in(const struct deposit *deposit, uint32_t share, uint32_t first, uint32_t last)
{
    return deposit->head.share == share && deposit->head.slot >= first &&
           deposit->head.slot <= last;
}

static void close_fds(struct deposit_head *head)
{
    for (uint32_t i = 0; i < head->fd_count; i++)
        close_fd(&head->fds[i]);
}

/* --- In a serving process --- */

bool depot_exists(void)
{
    return depot.channel >= 0;
}

static void send_note(struct note note, const void *bytes, size_t size, const int *fds,
                      unsigned fd_count)
{
    union control control = {0};
    struct iovec parts[] = {{&note, sizeof(note)}, {(void *)bytes, size}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts)};

    if (fd_count) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.align = (struct cmsghdr){CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    if (depot_exists() && TEMP_FAILURE_RETRY(sendmsg(depot.channel, &header, MSG_NOSIGNAL)) < 0)
        log_error("cannot reach the supervisor (%s), so a guest may not survive a restart",
                  strerror(errno));
}

void depot_put(uint32_t share, uint32_t slot, const void *bytes, size_t size, const int *fds,
               unsigned fd_count)
{
    send_note((struct note){PUT, share, slot, slot}, bytes, size, fds, fd_count);
}

void depot_drop(uint32_t share, uint32_t first_slot, uint32_t last_slot)
{
    list_for_each (struct deposit, deposit, &depot.deposits, link) {
        if (lies_in(deposit, share, first_slot, last_slot) && !deposit->taken) {
            deposit->taken = true;
            close_fds(&deposit->head);
        }
    }
    send_note((struct note){DROP, share, first_slot, last_slot}, NULL, 0, NULL, 0);
}

const struct deposit *depot_take_next(uint32_t share, uint32_t first_slot, uint32_t last_slot,
                                      const struct deposit *after)
{
    for (struct list *link = after ? after->link.next : depot.deposits.next;
         link != &depot.deposits; link = link->next) {
        struct deposit *deposit = container_of(link, struct deposit, link);
        if (lies_in(deposit, share, first_slot, last_slot) && !deposit->taken) {
            deposit->taken = true;
            return deposit;
        }
    }
    return NULL;
}

const struct deposit *depot_take(uint32_t share, uint32_t slot)
{
    return depot_take_next(share, slot, slot, NULL);
}

int depot_take_fd(uint32_t share, uint32_t slot)
{
    const struct deposit *deposit = depot_take(share, slot);
    return deposit && deposit->head.fd_count ? deposit->head.fds[0] : -1;
}

const struct deposit *depot_next(uint32_t slot, const struct deposit *after)
{
    for (const struct list *link = after ? after->link.next : depot.deposits.next;
         link != &depot.deposits; link = link->next) {
        const struct deposit *deposit = container_of(link, struct deposit, link);
        if (deposit->head.slot == slot && !deposit->taken)
            return deposit;
    }
    return NULL;
}

void depot_say_ready(void)
{
    send_note((struct note){READY}, NULL, 0, NULL, 0);
}

int depot_ask_for_trial(struct error *error)
{
    send_note((struct note){TRIAL}, NULL, 0, NULL, 0);
    loop_wait_fd(depot.channel, POLLIN, NEVER, "the installed program to be tried");
    *error = (struct error){""};
    if (recv(depot.channel, error->text, sizeof(error->text) - 1, MSG_DONTWAIT) <= 0)
        return error_set(error, -EIO, "the supervisor does not answer");
    return *error->text ? -ENOEXEC : 0;
}

void depot_connect(int channel)
{
    depot.channel = channel;
}

/* --- In the supervisor --- */

static void discard(uint32_t share, uint32_t first, uint32_t last)
{
    list_for_each_safe (struct deposit, deposit, &depot.deposits, link) {
        if (!lies_in(deposit, share, first, last))
            continue;
        close_fds(&deposit->head);
        list_remove(&deposit->link);
        free(deposit);
        depot.count--;
    }
}

static struct deposit *add(const struct deposit_head *head)
{
    struct deposit *deposit = must_calloc(1, sizeof(*deposit) + head->size + 1);
    deposit->head = *head;
    list_append(&depot.deposits, &deposit->link);
    depot.count++;
    return deposit;
}

static void take_fds(struct msghdr *from, struct deposit_head *head)
{
    const struct cmsghdr *rights = CMSG_FIRSTHDR(from);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        head->fd_count = (uint32_t)((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(head->fds, CMSG_DATA(rights), head->fd_count * sizeof(int));
    }
    if (from->msg_flags & MSG_CTRUNC)
        log_error("the supervisor is out of descriptors, so a guest may not survive a restart");
}

enum depot_news depot_receive(int channel)
{
    static char bytes[DEPOT_BYTES_MAX];
    union control control;
    struct note note = {0};
    struct iovec parts[] = {{&note, sizeof(note)}, {bytes, sizeof(bytes)}};
    struct msghdr header = {.msg_iov = parts,
                            .msg_iovlen = ARRAY_LEN(parts),
                            .msg_control = &control,
                            .msg_controllen = sizeof(control)};

    ssize_t got = recvmsg(channel, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A process that dies with a verdict unread causes a reset, ahead of its last messages. */
    if (got < 0 && errno == ECONNRESET)
        return DEPOT_CHANGED;
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? DEPOT_QUIET : DEPOT_CLOSED;

    struct deposit_head head = {note.share, note.slot,
                                (uint32_t)(MAX((size_t)got, sizeof(note)) - sizeof(note))};
    take_fds(&header, &head);
    if (note.kind == PUT || note.kind == DROP)
        discard(note.share, note.slot, note.last_slot);
    if (note.kind == PUT && depot.count < (size_t)DEPOSITS_MAX)
        memcpy(add(&head)->bytes, bytes, head.size);
    else
        close_fds(&head);
    return note.kind == READY   ? DEPOT_READY
           : note.kind == TRIAL ? DEPOT_TRIAL_WANTED
                                : DEPOT_CHANGED;
}

void depot_tell_verdict(int channel, const char *text)
{
    send(channel, text, strlen(text) + 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int depot_export(void)
{
    int fd = memfd_create("pvnfs-depot", MFD_CLOEXEC);
    uint32_t version = VAULT_VERSION;
    bool whole = fd >= 0 && write(fd, &version, sizeof(version)) == sizeof(version);

    list_for_each (struct deposit, deposit, &depot.deposits, link) {
        struct iovec parts[] = {{&deposit->head, sizeof(deposit->head)},
                                {deposit->bytes, deposit->head.size}};
        whole = whole && writev(fd, parts, ARRAY_LEN(parts)) ==
                             (ssize_t)(sizeof(deposit->head) + deposit->head.size);
    }
    if (!whole || lseek(fd, 0, SEEK_SET) < 0)
        close_fd(&fd);
    return fd;
}

void depot_survive_exec(bool survive)
{
    list_for_each (struct deposit, deposit, &depot.deposits, link) {
        for (uint32_t i = 0; i < deposit->head.fd_count; i++)
            fcntl(deposit->head.fds[i], F_SETFD, survive ? 0 : FD_CLOEXEC);
    }
}

int depot_import(int fd, bool with_fds, struct error *error)
{
    AUTO_CLOSE int file = fd;
    struct deposit_head head;
    uint32_t version = 0;
    ssize_t got;

    if (read(file, &version, sizeof(version)) != sizeof(version) || version != VAULT_VERSION)
        return error_set(error, -EPROTO,
                         "it reads state of version %d, and the running daemon has version %u; "
                         "stop the guests, and then the daemon",
                         VAULT_VERSION, version);
    while ((got = read(file, &head, sizeof(head))) == sizeof(head) &&
           head.size <= DEPOT_BYTES_MAX && head.fd_count <= DEPOT_FDS_MAX) {
        head.fd_count = with_fds ? head.fd_count : 0;
        if (read(file, add(&head)->bytes, head.size) != head.size)
            break;
    }
    depot_survive_exec(false);
    return got ? error_set(error, -EBADMSG, "the state that it was handed is damaged") : 0;
}
