/* `pvnfs clone` and `pvnfs takeover`. */
#include "cli/commands.h"
#include "cli/target.h"
#include "core/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: pvnfs clone create TARGET SNAPSHOT NEW_SOURCE\n"
    "       pvnfs clone list TARGET\n"
    "       pvnfs clone flatten SOURCE\n"
    "       pvnfs clone delete SOURCE [--origin TARGET]\n"
    "\n"
    "A clone is a writable share made from a snapshot. NEW_SOURCE is a new or empty directory,\n"
    "which is then served like any other source. It holds only the changes, and not as plain\n"
    "files, until 'flatten' copies everything into it. TARGET is a running share's name, or a\n"
    "SOURCE.\n"
    "\n"
    "  --origin TARGET release the snapshot of a clone whose directory is gone\n" TARGET_USAGE;

static const char takeover_usage[] =
    "Usage: pvnfs takeover SOURCE\n"
    "\n"
    "Only one share at a time may write to a clone or to a source with snapshots. This takes that\n"
    "right from a share whose host has died, so that another can start. A share that is still\n"
    "running refuses every change from then on, and what it has not yet written is lost.\n"
    "\n" TARGET_USAGE;

static bool lies_within(const char *inner, const char *outer)
{
    size_t length = strstr(outer, "://") ? strcspn(outer, "?") : strlen(outer);
    while (length && outer[length - 1] == '/')
        length--;
    return !strncmp(inner, outer, length) && (!inner[length] || strchr("/?", inner[length]));
}

static int check_spelling(const char *text, const struct stack_options *options)
{
    AUTO_FREE struct source *source = must_calloc(1, sizeof(*source));
    struct error error;
    if (stack_parse_source(text, options, source, &error) == 0)
        return EXIT_SUCCESS;
    log_error("%s: %s", source_fit_to_show(text), error.text);
    return EXIT_USAGE;
}

static YIELDS int create(struct target *target, char **words)
{
    struct job *job = &target->job;
    AUTO_FREE char *source = absolute_source(words[2]);
    struct snapshot_info *all = NULL;
    struct fs *place;
    size_t count = 0, at = 0;

    if (target_refuses_dry_run(target))
        return EXIT_USAGE;
    int status = target_find(target, words[0], false) ?: check_spelling(source, &target->stack) ?: target_open(target, USE_READING);
    if (status)
        return status;
    if (lies_within(source, target->text))
        return target_status(target, error_set(&job->error, -EINVAL,
                                               "a clone cannot lie inside its origin; choose a "
                                               "directory beside it"));
    int result = snapshot_names(target->fs, &all, &count, job);
    while (at < count && strcmp(all[at].name, words[1]))
        at++;
    free(all);
    if (result == 0 && at == count)
        result = error_set(&job->error, -ENOENT, SNAPSHOT_UNKNOWN, words[1]);
    if (result < 0)
        return target_status(target, result);

    result = stack_open_place(source, true, &target->stack, &target->health, &place, &job->error);
    if (result == 0) {
        result = clone_create(target->fs, target->text, words[1], place, source, job);
        place->ops->destroy(place);
    }
    if (result < 0) {
        log_error("%s: %s", source_fit_to_show(source), job->error.text);
        return EXIT_FAILURE;
    }
    log_info("made %s; it needs its origin, and is not plain files until 'pvnfs clone flatten'",
             source);
    target_report(target, json_pack("{ss ss}", "source", shown(source).text, "snapshot", words[1]));
    return EXIT_SUCCESS;
}

static YIELDS int read_clones(struct target *target, const char *word, struct clone_info **all,
                              size_t *count)
{
    return target_find(target, word, false) ?: target_open(target, USE_READING)
               ?: target_status(target, clone_list(target->fs, all, count, &target->job));
}

static YIELDS int list(struct target *target, char **words)
{
    AUTO_FREE struct clone_info *all = NULL;
    size_t count = 0;
    int status = read_clones(target, words[0], &all, &count);
    if (status)
        return status;
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(array, json_pack("{ss ss}", "source", shown(all[i].source).text,
                                               "snapshot", shown(all[i].snapshot).text));
        if (!target->arguments.json)
            printf("%-20s %s\n", shown(all[i].snapshot).text, shown(all[i].source).text);
    }
    target_report(target, json_pack("{so}", "clones", array));
    return EXIT_SUCCESS;
}

static int report_source(struct target *target, const char *source, int status)
{
    if (status == 0)
        target_report(target, json_pack("{ss}", "source", shown(source).text));
    return status;
}

static YIELDS int disown(struct target *target, const char *origin, const char *word)
{
    AUTO_FREE struct clone_info *all = NULL;
    AUTO_FREE char *source = absolute_source(word);
    size_t count = 0, matches = 0;
    /* The clone itself is not reached, so it needs no protection. */
    int status = check_spelling(source, &(struct stack_options){0})
                     ?: read_clones(target, origin, &all, &count);
    for (size_t i = 0; i < count && status == 0; i++) {
        if (strcmp(all[i].source, source))
            continue;
        matches++;
        if (target_confirm(target, &status, "let snapshot '%s' be deleted, whatever %s needs",
                           all[i].snapshot, source))
            status = target_status(target, clone_disown(target->fs, &all[i], &target->job));
    }
    if (status || matches)
        return report_source(target, source, status);
    return target_status(target, error_set(&target->job.error, -ENOENT,
                                           "it has no such clone; 'pvnfs clone list' shows them"));
}

/* `work` takes over the back end. */
static YIELDS int on_clone(struct target *target,
                           YIELDS int (*work)(struct fs *backend,
                                              const struct snapshot_options *options,
                                              struct job *job))
{
    struct snapshot_setup setup;
    struct fs *backend;
    snapshot_setup(&setup, &target->source, &target->stack, USE_MANAGING, &target->health);
    int result = stack_open_backend(&target->source, &target->stack, &target->health, &backend,
                                    &target->job.error);
    return target_status(target, result ?: work(backend, &setup.options, &target->job));
}

static YIELDS int flatten(struct target *target, const char *word)
{
    if (target_refuses_dry_run(target))
        return EXIT_USAGE;
    int status = target_idle_source(target, word) ?: on_clone(target, clone_flatten);
    return report_source(target, target->text, status);
}

static YIELDS int delete_one(struct target *target, const char *word)
{
    int status = target_idle_source(target, word);
    if (status == 0 && (target->dry_run || !target->yes))
        status = on_clone(target, clone_check_deletion);
    if (status == 0 &&
        target_confirm(target, &status,
                       "delete the clone %s, with all that was written to it and its snapshots",
                       target->text))
        status = on_clone(target, clone_delete);
    return report_source(target, target->text, status);
}

static YIELDS int run(struct target *target)
{
    struct control_arguments *arguments = &target->arguments;
    const char *verb = arguments->rest.count ? arguments->rest.at[0] : "";
    bool creates = !strcmp(verb, "create"), deletes = !strcmp(verb, "delete");
    bool lists = !strcmp(verb, "list"), flattens = !strcmp(verb, "flatten");
    const char *origin = deletes ? target_take_value(target, "--origin") : NULL;

    if (!creates && !deletes && !lists && !flattens) {
        log_error("give create, list, flatten or delete; see 'pvnfs clone --help'");
        return EXIT_USAGE;
    }
    if (!control_expect(arguments, creates ? 4 : 2, creates ? 4 : 2, "clone"))
        return EXIT_USAGE;
    char **words = arguments->rest.at + 1;
    if (creates || lists)
        return (creates ? create : list)(target, words);
    return origin ? disown(target, origin, words[0])
                  : (flattens ? flatten : delete_one)(target, words[0]);
}

int command_clone(int argc, char **argv)
{
    return target_main(argc, argv, usage, run);
}

static YIELDS int take_over(struct target *target)
{
    if (!control_expect(&target->arguments, 1, 1, "takeover"))
        return EXIT_USAGE;
    int status = target_idle_source(target, target->arguments.rest.at[0]);
    if (status == 0 && target_confirm(target, &status,
                                      "take the right to write to %s from the share "
                                      "that has it, with whatever it has yet to write",
                                      target->text))
        status = target_open(target, USE_TAKING_OVER);
    return report_source(target, target->text, status);
}

int command_takeover(int argc, char **argv)
{
    return target_main(argc, argv, takeover_usage, take_over);
}
