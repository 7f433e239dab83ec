/* `pvnfs snapshot`. What only reads is done here, beside a running share as on an idle source. */
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/target.h"
#include "core/log.h"
#include "core/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: pvnfs snapshot create TARGET NAME [--full] [--shared]\n"
    "       pvnfs snapshot list TARGET\n"
    "       pvnfs snapshot diff TARGET NAME [NAME]\n"
    "       pvnfs snapshot rollback|delete|verify TARGET NAME\n"
    "       pvnfs snapshot prune TARGET --keep N\n"
    "\n"
    "TARGET is a running share's name, or a SOURCE that no daemon is serving. A snapshot is one\n"
    "instant across all files; guests read it at .snapshots/NAME. 'diff' lists what was Added,\n"
    "Deleted or Modified since, or up to a second snapshot. 'rollback' needs the share unmounted.\n"
    "'verify' finds files that were changed behind pvnfs's back. 'prune' keeps the newest N\n"
    "and those that clones need, and deletes the rest.\n"
    "\n"
    "  --full          make an independent copy\n"
    "  --shared        other clients write to the source, so allow only --full\n" TARGET_USAGE;

/* Findings are printed as they come, or gathered for --json. */
static json_t *gathered;

static void found(struct job *job, char kind, const char *path, const char *detail)
{
    const char *change = kind == 'A'   ? "added"
                         : kind == 'D' ? "deleted"
                         : kind == 'M' ? "modified"
                                       : "fault";
    if (gathered)
        json_array_append_new(gathered, json_pack("{ss ss ss*}", "path", shown(path).text, "kind",
                                                  change, "detail", detail));
    else
        printf("%c %s%s%s\n", kind, shown(path).text, detail ? ": " : "", detail ?: "");
}

static void gather(struct target *target)
{
    target->job.found = found;
    gathered = target->arguments.json ? json_array() : NULL;
}

static void report_gathered(struct target *target, const char *key)
{
    target_report(target, json_pack("{so}", key, gathered ?: json_array()));
    gathered = NULL;
}

/* Through the daemon, or as the source's writer. */
static YIELDS int change(struct target *target, const char *verb, const char *name, bool full)
{
    struct job *job = &target->job;
    *job = (struct job){.visiting = job->visiting, .shared = target->stack.shared};
    target_close(target);
    if (target->share) {
        json_t *reply, *request = json_pack("{ss ss ss ss sb sb}", "command", "snapshot", "share",
                                            target->share, "verb", verb, "name", name, "full", full,
                                            "shared", job->shared);
        int status = control_call(target->arguments.socket, request, NEVER, &reply);
        job->findings = (uint64_t)number_of(reply, "faults");
        json_decref(reply);
        return status;
    }
    int status = target_open(target, USE_MANAGING);
    if (status)
        return status;
    return target_status(target,
                         !strcmp(verb, "create")   ? snapshot_create(target->fs, name, full, job)
                         : !strcmp(verb, "delete") ? snapshot_delete(target->fs, name, job)
                                                   : snapshot_rollback(target->fs, name, job));
}

struct listed {
    struct snapshot_info *items;
    size_t count;
};

static void listed_free(struct listed *listed)
{
    free(listed->items);
}

#define LISTED(name) __attribute__((cleanup(listed_free))) struct listed name = {0}

static YIELDS int read_list(struct target *target, struct listed *out)
{
    return target_open(target, USE_READING)
               ?: target_status(target,
                                snapshot_list(target->fs, &out->items, &out->count, &target->job));
}

static YIELDS int list(struct target *target, char **words)
{
    LISTED(all);
    int status = read_list(target, &all), width = (int)strlen("NAME");
    if (status)
        return status;
    json_t *array = json_array();
    for (size_t i = 0; i < all.count; i++)
        width = MAX(width, (int)strlen(all.items[i].name));
    if (all.count && !target->arguments.json)
        printf("%-*s  %-20s  %-7s  %10s  %s\n", width, "NAME", "MADE", "KIND", "SPACE", "CLONES");

    for (const struct snapshot_info *info = all.items; info < all.items + all.count; info++) {
        char made[32];
        struct tm parts;
        strftime(made, sizeof(made), "%FT%TZ", gmtime_r(&(time_t){info->instant / SECOND}, &parts));
        json_array_append_new(array, json_pack("{ss ss sb sI si}", "name", shown(info->name).text,
                                               "created", made, "full", info->full, "bytes",
                                               (json_int_t)info->bytes, "clones", info->clones));
        if (!target->arguments.json)
            printf("%-*s  %-20s  %-7s  %10s  %u\n", width, shown(info->name).text, made,
                   info->full ? "full" : "instant", size_text((double)info->bytes).text,
                   info->clones);
    }
    target_report(target, json_pack("{so}", "snapshots", array));
    return EXIT_SUCCESS;
}

static YIELDS int diff(struct target *target, char **words)
{
    int status = target_open(target, USE_READING);
    if (status)
        return status;
    gather(target);
    status = target_status(target, snapshot_diff(target->fs, words[0], words[1], &target->job));
    if (status == 0)
        report_gathered(target, "changes");
    return status;
}

static YIELDS int verify(struct target *target, char **words)
{
    struct job *job = &target->job;
    int status = target_open(target, USE_READING);
    gather(target);
    status = status ?: target_status(target, snapshot_verify(target->fs, words[0], job));
    if (status)
        return status;
    report_gathered(target, "faults");
    if (job->findings)
        log_error("%" PRIu64 " of %" PRIu64
                  " files in '%s' are not as they were; where other clients "
                  "write, use full snapshots",
                  job->findings, job->visited, words[0]);
    else
        fprintf(stderr, "%" PRIu64 " files in '%s' are sound\n", job->visited,
                shown(words[0]).text);
    return job->findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

static YIELDS int rollback(struct target *target, char **words)
{
    struct job *job = &target->job;
    if (target->mounted && !target->dry_run)
        return target_status(target, error_set(&job->error, -1, SNAPSHOT_MOUNTED));
    int status = diff(target, words);
    if (status || !target_confirm(target, &status, "discard these %" PRIu64 " changes since '%s'",
                                  job->findings, words[0]))
        return status;
    status = change(target, "rollback", words[0], false);
    if (status == 0 && job->findings)
        log_error("%" PRIu64 " files could not be restored, and keep their newer contents; 'pvnfs "
                  "snapshot verify' names them",
                  job->findings);
    return status ?: job->findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

static YIELDS int delete_one(struct target *target, char **words)
{
    LISTED(all);
    int status = read_list(target, &all);
    const struct snapshot_info *info = all.items;
    while (info && info < all.items + all.count && strcmp(info->name, words[0]))
        info++;
    if (status || info == all.items + all.count)
        return status
                   ?: target_status(target,
                                    error_set(&target->job.error, -1, SNAPSHOT_UNKNOWN, words[0]));
    /* The deletion's own refusal names the clone, but nobody should be asked in vain. */
    if (info->clones && (target->dry_run || !target->yes))
        return target_status(target,
                             error_set(&target->job.error, -1,
                                       "a clone needs this snapshot; 'pvnfs clone list' names it"));
    if (target_confirm(target, &status, "delete snapshot '%s', which holds %s", info->name,
                       size_text((double)info->bytes).text))
        status = change(target, "delete", words[0], false);
    if (status == 0)
        target_report(target, json_pack("{s[s]}", "deleted", shown(words[0]).text));
    return status;
}

static YIELDS int prune(struct target *target, uint64_t keep)
{
    LISTED(all);
    int status = read_list(target, &all);
    size_t old = all.count > keep ? all.count - keep : 0, count = 0;
    for (size_t i = 0; i < old; i++) {
        if (all.items[i].clones)
            fprintf(stderr, "keeping '%s': a clone needs it\n", shown(all.items[i].name).text);
        else
            all.items[count++] = all.items[i];
    }
    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(names, json_string(shown(all.items[i].name).text));
        if (!target->arguments.json)
            puts(shown(all.items[i].name).text);
    }
    if (count && target_confirm(target, &status, "delete these %zu snapshots", count)) {
        for (size_t i = 0; i < count && status == 0; i++)
            status = change(target, "delete", all.items[i].name, false);
    }
    if (status == 0)
        target_report(target, json_pack("{sO}", "deleted", names));
    json_decref(names);
    return status;
}

static YIELDS int run_create(struct target *target)
{
    struct control_arguments *arguments = &target->arguments;
    bool full = control_take_switch(arguments, "--full");
    target->stack.shared = control_take_switch(arguments, "--shared");
    if (!control_expect(arguments, 3, 3, "snapshot") || target_refuses_dry_run(target))
        return EXIT_USAGE;
    const char *name = arguments->rest.at[2];
    int status =
        target_find(target, arguments->rest.at[1], false) ?: change(target, "create", name, full);
    if (status == 0)
        target_report(target, json_pack("{ss sb}", "name", name, "full", full));
    return status;
}

static YIELDS int run_prune(struct target *target)
{
    const char *value = target_take_value(target, "--keep");
    uint64_t keep;
    if (!control_expect(&target->arguments, 2, 2, "snapshot"))
        return EXIT_USAGE;
    if (!value || !parse_number(value, 0, UINT32_MAX, &keep)) {
        log_error("give --keep and the number of snapshots to keep");
        return EXIT_USAGE;
    }
    return target_find(target, target->arguments.rest.at[1], false) ?: prune(target, keep);
}

static YIELDS int run(struct target *target)
{
    static const struct {
        const char *name;
        int (*run)(struct target *target, char **words);
        size_t least, most;
        bool drains;
    } verbs[] = {
        {"list", list, 0, 0},         {"diff", diff, 1, 2, true},
        {"verify", verify, 1, 1},     {"rollback", rollback, 1, 1, true},
        {"delete", delete_one, 1, 1},
    };
    const struct words *rest = &target->arguments.rest;
    const char *verb = rest->count ? rest->at[0] : "";
    if (!strcmp(verb, "create"))
        return run_create(target);
    if (!strcmp(verb, "prune"))
        return run_prune(target);
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (strcmp(verb, verbs[i].name))
            continue;
        if (!control_expect(&target->arguments, 2 + verbs[i].least, 2 + verbs[i].most, "snapshot"))
            return EXIT_USAGE;
        return target_find(target, rest->at[1], verbs[i].drains)
                   ?: verbs[i].run(target, rest->at + 2);
    }
    log_error(
        "give create, list, diff, rollback, delete, prune or verify; see 'pvnfs snapshot --help'");
    return EXIT_USAGE;
}

int command_snapshot(int argc, char **argv)
{
    return target_main(argc, argv, usage, run);
}
