#include "cli/check_probe.h"

#include "core/sync.h"
#include "stack/stack.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUND_TRIPS 9
#define REQUEST_TIME (2 * SECOND)
#define STRANGER_ID 61999

static const struct {
    enum nfs_version version;
    const char *name;
} versions[CHECK_VERSIONS] = {
    {NFS_VERSION_4_2, "4.2"}, {NFS_VERSION_4_1, "4.1"}, {NFS_VERSION_3, "3"}};

static const struct stack_options looking_only = {.readonly = true, .nas_timeout = REQUEST_TIME};

struct probe {
    struct findings *findings;
    struct fs *fs;
    struct fs_cred self;
    struct fs_handle top;
};

/* --- Versions --- */

struct attempt {
    const char *text;
    struct source source;
    struct version_finding *finding;
};

static YIELDS void try_version(void *arg)
{
    struct attempt *attempt = arg;
    struct version_finding *finding = attempt->finding;
    struct health health = {.name = attempt->text};
    struct fs *fs;
    finding->tried = true;
    finding->works =
        !stack_open_backend(&attempt->source, &looking_only, &health, &fs, &finding->error);
    if (finding->works)
        fs->ops->destroy(fs);
}

static YIELDS void try_versions(const char *text, struct findings *findings)
{
    struct attempt attempts[CHECK_VERSIONS];
    struct coro_group group = {0};
    for (size_t i = 0; i < CHECK_VERSIONS; i++) {
        findings->versions[i].name = versions[i].name;
        attempts[i] = (struct attempt){text, findings->source, &findings->versions[i]};
        attempts[i].source.nfs_versions &= versions[i].version;
        if (attempts[i].source.nfs_versions)
            coro_group_spawn(&group, try_version, &attempts[i]);
    }
    coro_group_wait(&group, "the other versions");
}

/* --- Rights --- */

static unsigned rights_in(uint32_t bits)
{
    return (bits & S_IROTH ? FS_READ : 0) | (bits & S_IWOTH ? FS_WRITE : 0);
}

/*
 * Compares what the server grants with what the top directory's mode promises. Root is known to be
 * itself only by a right that no squashed user could have: the one it is mapped to may be anybody.
 */
static enum squashing judge_squashing(const struct findings *found)
{
    uint32_t mode = found->top.mode;
    unsigned owners = rights_in(mode >> 6), common = rights_in(mode >> 3) | rights_in(mode);
    bool root_owns = !found->top.uid;

    bool stranger_is_owner = found->stranger_rights & ~common;
    bool owner_is_stranger = !root_owns && (owners & ~found->owner_rights & FS_READ);
    if (stranger_is_owner || owner_is_stranger)
        return SQUASHING_ALL;
    if (!(found->root_rights & FS_READ) || (found->owner_rights & ~found->root_rights))
        return SQUASHING_ROOT;
    if (found->root_rights & ~common & ~(root_owns ? 0 : owners))
        return SQUASHING_NONE;
    return SQUASHING_UNKNOWN;
}

static YIELDS int ask_rights(struct probe *probe, const struct fs_cred *cred, unsigned *out)
{
    bool is_v3 = !strcmp(probe->fs->protocol, "NFSv3");
    int rights = (is_v3 ? nfs3_rights : nfs4_rights)(probe->fs, cred, &probe->top);
    *out = (unsigned)MAX(rights, 0);
    return rights == -EACCES || rights == -EROFS ? 0 : MIN(rights, 0);
}

static YIELDS int probe_nfs_rights(struct probe *probe)
{
    struct findings *found = probe->findings;
    struct fs_cred root = {0}, owner = {.uid = found->top.uid, .gid = found->top.gid};
    struct fs_cred stranger = {.uid = STRANGER_ID + (owner.uid == STRANGER_ID),
                               .gid = STRANGER_ID + (owner.gid == STRANGER_ID)};
    int result = ask_rights(probe, &probe->self, &found->own_rights)
                     ?: ask_rights(probe, &root, &found->root_rights)
                     ?: ask_rights(probe, &owner, &found->owner_rights)
                     ?: ask_rights(probe, &stranger, &found->stranger_rights);
    found->squashing = judge_squashing(found);
    return result;
}

static YIELDS int probe_smb(struct probe *probe)
{
    int result = smb_find_facts(probe->fs, &probe->findings->smb);
    probe->findings->own_rights = probe->findings->smb.rights;
    return result;
}

static void probe_local_rights(struct findings *found)
{
    const char *path = found->source.directory;
    found->own_rights = (faccessat(AT_FDCWD, path, R_OK | X_OK, AT_EACCESS) ? 0 : FS_READ) |
                        (faccessat(AT_FDCWD, path, W_OK | X_OK, AT_EACCESS) ? 0 : FS_WRITE);
}

/* --- The rest --- */

static int compare_times(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static YIELDS int time_round_trip(struct probe *probe)
{
    uint64_t times[ROUND_TRIPS];
    for (size_t i = 0; i < ROUND_TRIPS; i++) {
        uint64_t start = now_ns();
        int result = probe->fs->ops->getattr(probe->fs, &probe->self, &probe->top, NULL,
                                             &probe->findings->top);
        if (result)
            return result;
        times[i] = now_ns() - start;
    }
    qsort(times, ROUND_TRIPS, sizeof(times[0]), compare_times);
    probe->findings->round_trip = times[ROUND_TRIPS / 2];
    return 0;
}

static YIELDS int probe_open_source(struct probe *probe)
{
    struct fs *fs = probe->fs;
    struct findings *found = probe->findings;
    snprintf(found->protocol, sizeof(found->protocol), "%s", fs->protocol);
    found->features = fs->features;
    found->reserved_port = fs->reserved_port;

    struct fs_entry top;
    int result = fs->ops->root(fs, &probe->self, &top);
    if (result)
        return result;
    probe->top = top.handle;
    result =
        time_round_trip(probe) ?: fs->ops->statfs(fs, &probe->self, &top.handle, &found->space);
    if (!result && found->source.kind == SOURCE_NFS)
        result = probe_nfs_rights(probe);
    else if (!result && found->source.kind == SOURCE_SMB)
        result = probe_smb(probe);
    else if (!result)
        probe_local_rights(found);
    fs->ops->forget(fs, &top.handle);
    return result;
}

int check_probe(const char *text, const struct stack_options *options, struct findings *out,
                struct error *error)
{
    struct health health = {.name = text};
    struct probe probe = {.findings = out};
    struct stack_options opening = looking_only;
    opening.credentials = options->credentials;
    opening.smb = options->smb;
    fs_cred_of_process(&probe.self);
    int result = source_parse(text, &out->source, error)
                     ?: stack_read_credentials(&out->source, &opening, error)
                     ?: stack_open_backend(&out->source, &opening, &health, &probe.fs, error);
    if (result)
        return result;

    result = probe_open_source(&probe);
    probe.fs->ops->destroy(probe.fs);
    if (result)
        return error_set(error, result,
                         "%s was reached, but its top directory cannot be examined: %s; check the "
                         "server's log",
                         text, strerror(-result));
    if (out->source.kind == SOURCE_SMB && !(out->own_rights & FS_READ))
        return error_set(
            error, -EACCES,
            "this user may not list the top directory of %s; change its permissions on the server",
            text);
    if (!((out->own_rights | out->root_rights | out->owner_rights) & FS_READ))
        return error_set(error, -EACCES,
                         "nobody here may list the top directory of %s (mode %04o, owner %u); "
                         "change its mode or owner, or squash less",
                         text, out->top.mode & ALLPERMS, out->top.uid);
    if (out->source.kind == SOURCE_NFS)
        try_versions(text, out);
    return 0;
}
