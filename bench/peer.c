#include "bench/peer.h"

#include "core/parse.h"
#include "guest-driver/memory.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static FILE *open_proc(pid_t pid, const char *name)
{
    AUTO_FREE char *path = must_printf("/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

/* The number after `key` if the line starts with that, else 0. */
static uint64_t field(const char *line, const char *key)
{
    return strncmp(line, key, strlen(key)) ? 0 : strtoull(line + strlen(key), NULL, 10);
}

static pid_t parent_of(pid_t pid)
{
    FILE *status = open_proc(pid, "status");
    char line[256];
    uint64_t parent = 0;

    if (!status)
        return 0;
    while (!parent && fgets(line, sizeof(line), status))
        parent = field(line, "PPid:");
    fclose(status);
    return (pid_t)parent;
}

static bool is_pvnfsd(pid_t pid)
{
    FILE *file = open_proc(pid, "comm");
    char name[32] = "";

    bool is = file && fgets(name, sizeof(name), file) && !strcmp(name, "pvnfsd\n");
    if (file)
        fclose(file);
    return is;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    while (pid && pid != ancestor)
        pid = parent_of(pid);
    return pid;
}

static bool add_cpu(pid_t pid, struct peer_usage *usage)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used))
        return false;
    usage->cpu += (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
    return true;
}

static bool add_resident(pid_t pid, struct peer_usage *usage)
{
    FILE *maps = open_proc(pid, "smaps");
    char line[PATH_MAX + 128];
    bool guests = false;

    if (!maps)
        return false;
    while (fgets(line, sizeof(line), maps)) {
        /* A mapping's first line starts with its address, and its fields with a capital. */
        if (!isupper((unsigned char)line[0]))
            guests = strstr(line, "/memfd:" DRIVER_MEMORY_NAME);
        else if (!guests)
            usage->resident += field(line, "Rss:") * KIB;
    }
    fclose(maps);
    return true;
}

static bool add_descriptors(pid_t pid, struct peer_usage *usage)
{
    AUTO_FREE char *path = must_printf("/proc/%d/fd", pid);
    DIR *dir = opendir(path);
    if (!dir)
        return false;
    for (const struct dirent *entry; (entry = readdir(dir));)
        usage->descriptors += entry->d_name[0] != '.';
    closedir(dir);
    return true;
}

struct peer_usage peer_measure(pid_t pid)
{
    struct peer_usage usage = {0};
    DIR *processes = pid ? opendir("/proc") : NULL;
    if (!processes)
        return usage;
    if (is_pvnfsd(parent_of(pid))) /* its supervisor */
        pid = parent_of(pid);

    for (const struct dirent *entry; (entry = readdir(processes));) {
        uint64_t other;
        if (!parse_number(entry->d_name, 1, INT_MAX, &other) || !descends_from((pid_t)other, pid))
            continue;
        usage.has_cpu |= add_cpu((pid_t)other, &usage);
        usage.has_memory |=
            add_resident((pid_t)other, &usage) && add_descriptors((pid_t)other, &usage);
    }
    closedir(processes);
    return usage;
}
