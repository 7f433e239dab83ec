/*
 * Acting as the caller. The kernel keeps credentials for each thread; it is the C library that
 * spreads a change to all of them, so these are raw system calls. Changing the effective user also
 * drops every capability, so quotas bind and set-user-ID bits are cleared as for that user.
 */
#include "backend/local/local.h"
#include "core/log.h"
#include "core/offload.h"

#include <string.h>
#include <unistd.h>

#define UNCHANGED ((uint32_t)-1)
#define NOBODY 65534

struct errand {
    const struct local *local;
    const struct fs_cred *cred;
    long (*call)(void *arg);
    void *arg;
};

static void become_self(const struct local *local)
{
    if (syscall(SYS_setresuid, UNCHANGED, 0, UNCHANGED) ||
        syscall(SYS_setresgid, UNCHANGED, local->own_gid, UNCHANGED) ||
        syscall(SYS_setgroups, local->own_group_count, local->own_groups))
        log_fatal("cannot take back the process's own credentials: %s", strerror(errno));
}

static long run_as_caller(void *arg)
{
    const struct errand *errand = arg;
    const struct fs_cred *cred = errand->cred;

    if (cred->uid == UNCHANGED || cred->gid == UNCHANGED ||
        syscall(SYS_setgroups, MIN(cred->group_count, FS_GROUPS_MAX), cred->groups))
        return -EPERM;
    long result = -EPERM;
    if (!syscall(SYS_setresgid, UNCHANGED, cred->gid, UNCHANGED) &&
        !syscall(SYS_setresuid, UNCHANGED, cred->uid, UNCHANGED))
        result = errand->call(errand->arg);
    become_self(errand->local);
    return result;
}

bool caller_is_self(const struct local *local, const struct fs_cred *cred)
{
    return !local->impersonates || !cred || (cred->uid == 0 && cred->gid == local->own_gid);
}

long caller_run(const struct local *local, const struct fs_cred *cred, long (*call)(void *arg),
                void *arg)
{
    if (caller_is_self(local, cred))
        return offload(call, arg, "the disk");
    return offload(run_as_caller, &(struct errand){local, cred, call, arg}, "the disk");
}

long caller_make_syscall(void *words)
{
    const long *word = words;
    long result;
    do
        result = or_errno(syscall(word[0], word[1], word[2], word[3], word[4], word[5], word[6]));
    while (result == -EINTR && word[0] != SYS_close);
    return result;
}

void caller_setup(struct local *local)
{
    if (geteuid() != 0)
        return;
    int count = MAX(getgroups(0, NULL), 0);
    local->own_gid = getegid();
    local->own_groups = must_calloc((size_t)count + 1, sizeof(gid_t));
    local->own_group_count = MAX(getgroups(count, local->own_groups), 0);

    /* Root of a user namespace that has no other user is a plain user in effect. */
    local->impersonates = true;
    struct fs_cred other = {.uid = NOBODY, .gid = NOBODY};
    local->impersonates = caller_syscall(local, &other, SYS_geteuid) == NOBODY;
}
