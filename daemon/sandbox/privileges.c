/* Which user the daemon is, and which capabilities it keeps. */
#include "daemon/listener.h"
#include "daemon/sandbox/sandbox.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CAP(name) (1ULL << CAP_##name)

/* To act as each of the guest's users, root among them, in a local directory. */
#define FOR_LOCAL_SOURCES                                                                          \
    (CAP(SETUID) | CAP(SETGID) | CAP(CHOWN) | CAP(FOWNER) | CAP(FSETID) | CAP(MKNOD) | CAP(SETFCAP))

static uint64_t wanted_capabilities(const struct config *config)
{
    const struct options *options = &config->options;
    uint64_t wanted = CAP(NET_BIND_SERVICE); /* a reserved port, on every reconnect */

    if (options->run_as.given && options->run_as.uid != 0)
        return wanted;
    wanted |= CAP(DAC_OVERRIDE); /* sockets in a user's directory */
    if (options->config_path || options->allowed_paths.count)
        return wanted | FOR_LOCAL_SOURCES;
    for (unsigned i = 0; i < config->share_count; i++) {
        const struct share_options *share = config->shares[i];
        wanted |= share->source.kind == SOURCE_LOCAL ? FOR_LOCAL_SOURCES : 0;
        wanted |= share->socket_group != NO_GROUP ? CAP(CHOWN) : 0;
    }
    return wanted;
}

static bool keep_only(uint64_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, data) < 0)
        return false;
    for (size_t i = 0; i < ARRAY_LEN(data); i++) {
        data[i].effective = data[i].permitted &= (uint32_t)(wanted >> (32 * i));
        data[i].inheritable = 0;
    }
    return syscall(SYS_capset, &header, data) == 0;
}

static bool become(const struct run_as *user)
{
    int death_signal = 0;

    if (user->uid == geteuid())
        return true;
    prctl(PR_GET_PDEATHSIG, &death_signal); /* which a change of user clears */
    return prctl(PR_SET_KEEPCAPS, 1L) == 0 && setgroups(user->group_count, user->groups) == 0 &&
           setresgid(user->gid, user->gid, user->gid) == 0 &&
           setresuid(user->uid, user->uid, user->uid) == 0 && prctl(PR_SET_KEEPCAPS, 0L) == 0 &&
           prctl(PR_SET_PDEATHSIG, (long)death_signal) == 0;
}

int sandbox_drop_privileges(const struct config *config, struct error *error)
{
    const struct options *options = &config->options;

    if (options->run_as.given && !become(&options->run_as))
        return error_set(error, -errno, "cannot become user %u: %s; --user needs root",
                         options->run_as.uid, strerror(errno));
    if (options->sandbox == SANDBOX_NONE && !options->run_as.given)
        return 0;
    if (!keep_only(wanted_capabilities(config)) || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
        return error_set(error, -errno,
                         "cannot give up privileges: %s; --sandbox none runs without",
                         strerror(errno));
    return 0;
}

int sandbox_enter(struct sandbox *sandbox, const struct config *config, struct error *error)
{
    sandbox->mode = config->options.sandbox;
    int result = sandbox_drop_privileges(config, error);
    if (result < 0 || sandbox->mode == SANDBOX_NONE)
        return result;
    sandbox->restrict_ring = sandbox_restrict_ring;
    return sandbox_restrict_paths(sandbox, config, error);
}
