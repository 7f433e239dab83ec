#include "snapshot/claim.h"

#include "core/hash.h"
#include "core/log.h"
#include "core/timer.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71 /* Linux 5.14 */
#endif

enum {
    CONTESTS_MAX = 4,
    PRESENCE_SLOTS = 64,
};

static struct {
    char machine[64];
    struct utsname system;
    uint64_t network; /* socket names are seen only within one network namespace */
} host;

static void learn_host(void)
{
    AUTO_CLOSE int file = open("/etc/machine-id", O_RDONLY | O_CLOEXEC);
    if (file >= 0 && read(file, host.machine, sizeof(host.machine)) < 0)
        memset(host.machine, 0, sizeof(host.machine));
    uname(&host.system);

    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof(host.network);
    struct stat status;
    if (getsockopt(probe, SOL_SOCKET, SO_NETNS_COOKIE, &host.network, &size) < 0)
        host.network = stat("/proc/self/ns/net", &status) ? random_id() : status.st_ino;
}

void claim_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, learn_host);
}

static uint64_t host_id(void)
{
    claim_prepare();
    uint64_t id = hash_stable(host.machine, sizeof(host.machine), host.network);
    return hash_stable(host.system.nodename, strlen(host.system.nodename), id);
}

/* Returns a socket that never listens, or -errno. */
static int bind_name(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "pvnfs/%s", name);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && !bind(fd, (struct sockaddr *)&address,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)))
        return fd;
    close_fd(&fd);
    return -errno;
}

static bool died_here(const char *name, uint64_t its_host)
{
    AUTO_CLOSE int fd = its_host == host_id() ? bind_name(name) : -1;
    return fd >= 0;
}

static YIELDS int depose(struct claim *claim, uint64_t its_host)
{
    return folder_put(claim->home, hex_name(DEPOSED_PREFIX, its_host).text, "", 0)
               ?: folder_remove(claim->home, hex_name(LOG_PREFIX, its_host).text);
}

/* Calls `visit` for each host that has a file with the prefix. */
static YIELDS int each_host(struct claim *claim, const char *prefix,
                            YIELDS int (*visit)(struct claim *claim, uint64_t its_host))
{
    NAMES(names);
    int result = folder_list(claim->home, &names);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        uint64_t its_host;
        if (hex_parse(names.items[i].text, prefix, &its_host, 1))
            result = visit(claim, its_host);
    }
    return result;
}

/* Removes the files of the dead, or with `force` of all. -EBUSY, with `rival` set, if one stays. */
static YIELDS int clear_rivals(struct claim *claim, bool force, struct hex_name *rival)
{
    NAMES(names);
    bool may_live = false;
    int result = folder_list(claim->home, &names);
    for (size_t i = 0; i < names.count && result == 0; i++) {
        const char *name = names.items[i].text;
        uint64_t ids[2];
        claim->deposed |= hex_parse(name, DEPOSED_PREFIX, ids, 1) && ids[0] == host_id();
        if (!hex_parse(name, CLAIM_PREFIX, ids, 2) || !strcmp(name, claim->name.text))
            continue;
        bool dead = died_here(name, ids[0]);
        if (!dead && !force) {
            *rival = hex_pair(CLAIM_PREFIX, ids[0], ids[1]);
            return -EBUSY;
        }
        may_live |= !dead;
        claim->inherited = true;
        result = force ? depose(claim, ids[0]) : 0;
        result = result ?: folder_remove(claim->home, name);
    }
    if (may_live)
        coro_sleep(CLAIM_LEASE + CLAIM_LEASE / 4, "the last writer's lease to end");
    return result ?: force ? each_host(claim, LOG_PREFIX, depose) : 0;
}

static YIELDS int contend(struct claim *claim, const char *text, bool force, struct hex_name *rival)
{
    int result = folder_put(claim->home, claim->name.text, text, strlen(text));
    /* On a full source the name alone must do, or no snapshot could be deleted to make room. */
    HELD(made);
    if (is_full(result))
        result = folder_find(claim->home, claim->name.text, &made) < 0 ? result : 0;
    result = result ?: clear_rivals(claim, force, rival);
    if (result < 0)
        folder_remove(claim->home, claim->name.text);
    return result;
}

int claim_take(struct claim *claim, struct folder *home, const char *who, bool force,
               struct error *error)
{
    uint64_t token = random_id();
    *claim = (struct claim){.home = home, .name = hex_pair(CLAIM_PREFIX, host_id(), token)};
    claim->socket = bind_name(claim->name.text);
    if (claim->socket < 0) /* so that nobody takes us for dead */
        claim->name = hex_pair(CLAIM_PREFIX, random_id(), token);

    AUTO_FREE char *text =
        must_printf("%s, process %d on host %s\n", who, getpid(), host.system.nodename);
    struct hex_name rival;
    int result = contend(claim, text, force, &rival);
    for (unsigned i = 1; i < CONTESTS_MAX && result == -EBUSY; i++) {
        coro_sleep(random_id() % (40 * MILLISECOND), "another writer to step back");
        result = contend(claim, text, force, &rival);
    }
    claim->held = result == 0;
    if (result == 0)
        return 0;

    close_fd(&claim->socket);
    if (result != -EBUSY)
        return error_set(error, result, "cannot write in .pvnfs: %s", strerror(-result));
    char holder[280];
    folder_get_text(home, rival.text, holder, sizeof(holder));
    holder[strcspn(holder, "\n")] = '\0';
    return error_set(error, -EBUSY,
                     "only one share at a time may write to a clone or a source with snapshots, "
                     "and this one is held by %s; use that share, or --readonly, or run 'pvnfs "
                     "takeover' if its host is dead",
                     *holder ? holder : "another process");
}

int claim_check(struct claim *claim, bool now)
{
    if (!claim->held || claim->lost)
        return claim->lost ? -EROFS : 0;
    if (!now && now_ns() < claim->good_until)
        return 0;

    int result = 0;
    coro_mutex_lock(&claim->checking, "the right to write");
    uint64_t asked = now_ns();
    if (claim->held && !claim->lost && (now || asked >= claim->good_until)) {
        HELD(file);
        result = folder_find(claim->home, claim->name.text, &file);
        if (result == 0)
            claim->good_until = asked + CLAIM_LEASE;
        claim->lost = is_missing(result);
        if (claim->lost)
            log_error("another writer has taken over this share's source, so every change is now "
                      "refused; stop this share");
    }
    coro_mutex_unlock(&claim->checking);
    return claim->lost ? -EROFS : result;
}

void claim_note_log(struct claim *claim, bool is_in_use)
{
    struct hex_name name = hex_name(LOG_PREFIX, host_id());
    if (!claim->held || claim->lost)
        return;
    int result = is_in_use ? folder_put(claim->home, name.text, "", 0)
                           : folder_remove(claim->home, name.text);
    if (result < 0 && is_in_use)
        log_warn("cannot note the write-back log in .pvnfs: %s", strerror(-result));
}

static int refuse(struct claim *claim, uint64_t its_host)
{
    return -EBUSY;
}

int claim_refuse_logs(struct claim *claim, struct error *error)
{
    int result = each_host(claim, LOG_PREFIX, refuse);
    if (result == -EBUSY)
        return error_set(error, result,
                         "the last share here may have left writes in its write-back log; start it "
                         "again with its cache, or run 'pvnfs takeover' to give them up");
    return result < 0 ? error_set(error, result, "cannot read .pvnfs: %s", strerror(-result)) : 0;
}

int claim_depose_logs(struct claim *claim)
{
    return depose(claim, host_id()) ?: each_host(claim, LOG_PREFIX, depose);
}

int claim_start_afresh(struct claim *claim)
{
    if (!claim->held || !claim->deposed)
        return 0;
    int result = folder_remove(claim->home, hex_name(DEPOSED_PREFIX, host_id()).text)
                     ?: folder_sync(claim->home);
    claim->deposed = result < 0;
    return result;
}

static YIELDS int forget_host(struct claim *claim, uint64_t its_host)
{
    return folder_remove(claim->home, hex_name(DEPOSED_PREFIX, its_host).text)
               ?: folder_remove(claim->home, hex_name(LOG_PREFIX, its_host).text);
}

int claim_forget_hosts(struct claim *claim)
{
    return each_host(claim, DEPOSED_PREFIX, forget_host)
               ?: each_host(claim, LOG_PREFIX, forget_host);
}

void claim_release(struct claim *claim, bool in_order)
{
    if (!claim->held)
        return;
    coro_mutex_lock(&claim->checking, "the right to write");
    claim->held = false;
    if (in_order)
        folder_remove(claim->home, claim->name.text);
    close_fd(&claim->socket);
    coro_mutex_unlock(&claim->checking);
}

static int bind_slot(const struct presence *presence, int slot)
{
    return bind_name(hex_pair("share-", presence->identity, (uint64_t)slot).text);
}

void presence_show(struct presence *presence, uint64_t identity, bool writing)
{
    *presence = (struct presence){.identity = identity, .socket = -1, .slot = -1};
    for (int slot = 0; writing && slot < PRESENCE_SLOTS && presence->socket < 0; slot++) {
        presence->socket = bind_slot(presence, slot);
        presence->slot = presence->socket < 0 ? -1 : slot;
    }
}

bool presence_of_others(const struct presence *presence)
{
    for (int slot = 0; slot < PRESENCE_SLOTS; slot++) {
        AUTO_CLOSE int fd = slot == presence->slot ? -1 : bind_slot(presence, slot);
        if (fd == -EADDRINUSE)
            return true;
    }
    return false;
}

void presence_end(struct presence *presence)
{
    close_fd(&presence->socket);
}
