#include "cli/target.h"

#include "cli/mount_end.h"
#include "cli/report.h"
#include "core/log.h"
#include "core/loop.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct shown shown(const char *text)
{
    struct shown out;
    escape_text(out.text, sizeof(out.text), text);
    return out;
}

const char *target_take_value(struct target *target, const char *name)
{
    struct words *rest = &target->arguments.rest;
    size_t length = strlen(name);
    for (size_t i = 0; i < rest->count; i++) {
        const char *word = rest->at[i];
        bool joined = !strncmp(word, name, length) && word[length] == '=';
        if (!joined && (strcmp(word, name) || i + 1 == rest->count))
            continue;
        words_add(&target->values, joined ? word + length + 1 : rest->at[i + 1]);
        for (size_t left = joined ? 1 : 2; left; left--) {
            free(rest->at[i]);
            memmove(&rest->at[i], &rest->at[i + 1], (rest->count-- - i) * sizeof(*rest->at));
        }
        return target->values.at[target->values.count - 1];
    }
    return NULL;
}

char *absolute_source(const char *text)
{
    AUTO_FREE struct source *source = must_calloc(1, sizeof(*source));
    struct error error;
    if (source_parse(text, source, &error) < 0 || source->kind != SOURCE_LOCAL)
        return must_strdup(text);
    char *real = realpath(text, NULL);
    if (real)
        return real;
    /* A clone's directory may be yet to come, or gone. */
    AUTO_FREE char *head = must_strdup(text), *tail = must_strdup(text);
    AUTO_FREE char *parent = realpath(dirname(head), NULL);
    return parent ? must_printf("%s/%s", parent[1] ? parent : "", basename(tail))
                  : must_strdup(text);
}

int target_status(struct target *target, int result)
{
    if (result >= 0)
        return EXIT_SUCCESS;
    log_error("%s: %s", target->share ?: target->text, target->job.error.text);
    return EXIT_FAILURE;
}

static bool is_source(const char *word)
{
    return strpbrk(word, "/:\\") || word[0] == '.';
}

int target_source(struct target *target, const char *text)
{
    struct error error;
    free(target->text);
    target->text = absolute_source(text);
    target->health.name = target->text;
    mount_end_await(target->text);
    if (stack_parse_source(target->text, &target->stack, &target->source, &error) == 0)
        return EXIT_SUCCESS;
    log_error("%s: %s", source_fit_to_show(text), error.text);
    return EXIT_USAGE;
}

int target_idle_source(struct target *target, const char *word)
{
    if (is_source(word) || access(word, F_OK) == 0)
        return target_source(target, word);
    log_error("there is no directory '%s', and a share's name will not do here; give its source",
              word);
    return EXIT_FAILURE;
}

int target_find(struct target *target, const char *word, bool drain)
{
    bool has_daemon = access(target->arguments.socket, F_OK) == 0;
    if (is_source(word) || (!has_daemon && access(word, F_OK) == 0))
        return target_source(target, word);

    json_t *request =
        json_pack("{ss ss sb}", "command", "snapshot source", "share", word, "drain", drain);
    int status = control_call(target->arguments.socket, request, NEVER, &target->described);
    if (status)
        return status;
    const json_t *reply = target->described;
    target->share = word;
    target->mounted = json_is_true(json_object_get(reply, "mounted"));
    target->stack.smb.sign |= json_is_true(json_object_get(reply, "sign"));
    target->stack.smb.seal |= json_is_true(json_object_get(reply, "seal"));
    if (!target->stack.credentials)
        target->stack.credentials = json_string_value(json_object_get(reply, "credentials"));
    return target_source(target, text_of(reply, "source"));
}

void target_close(struct target *target)
{
    if (target->fs)
        target->fs->ops->destroy(target->fs);
    target->fs = NULL;
}

int target_open(struct target *target, enum snapshot_use use)
{
    struct fs *fs;
    target_close(target);
    int result = stack_open_snapshots(&target->source, &target->stack, use, &target->health, &fs,
                                      &target->job.error);
    target->fs = result == 0 ? fs : NULL;
    return target_status(target, result);
}

bool target_confirm(struct target *target, int *status, const char *format, ...)
{
    char question[PATH_MAX + 200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(question, sizeof(question), format, arguments);
    va_end(arguments);

    *status = EXIT_SUCCESS;
    fflush(stdout);
    if (target->dry_run)
        fprintf(stderr, "would %s\n", shown(question).text);
    if (target->dry_run || target->yes)
        return !target->dry_run;
    if (confirm(shown(question).text))
        return true;
    *status = EXIT_FAILURE;
    return false;
}

bool target_refuses_dry_run(const struct target *target)
{
    if (target->dry_run)
        log_error("this command discards nothing, so it has no --dry-run");
    return target->dry_run;
}

void target_report(struct target *target, json_t *object)
{
    json_t *report = json_pack("{si}", "schema", 1);
    json_object_update_new(report, object);
    if (target->dry_run)
        json_object_set_new(report, "dry_run", json_true());
    if (target->arguments.json)
        print_json(report);
    json_decref(report);
}

static bool show_progress(struct job *job, const char *path)
{
    struct target *target = container_of(job, struct target, job);
    if (loop_now() >= target->next_progress) {
        if (target->next_progress)
            fprintf(stderr, "%" PRIu64 " files; at %s\n", job->visited, shown(path).text);
        target->next_progress = loop_now() + 2 * SECOND;
    }
    return true;
}

struct launch {
    struct target target;
    int (*run)(struct target *target);
};

static int launch(void *arg)
{
    struct launch *launched = arg;
    int status = launched->run(&launched->target);
    target_close(&launched->target);
    return status;
}

int target_main(int argc, char **argv, const char *usage, int (*run)(struct target *target))
{
    AUTO_FREE struct launch *launched = must_calloc(1, sizeof(*launched));
    struct target *target = &launched->target;
    struct control_arguments *arguments = &target->arguments;
    int status = control_parse(argc, argv, arguments) ? EXIT_SUCCESS : EXIT_USAGE;

    launched->run = run;
    target->job.visiting = show_progress;
    target->dry_run = control_take_switch(arguments, "--dry-run");
    target->yes = control_take_switch(arguments, "--yes");
    target->stack.smb.sign = control_take_switch(arguments, "--sign");
    target->stack.smb.seal = control_take_switch(arguments, "--seal");
    target->stack.credentials = target_take_value(target, "--credentials");
    if (status == 0 && arguments->help)
        fputs(usage, stdout);
    else if (status == 0)
        status = loop_run(&(struct loop_options){0}, launch, launched);

    words_free(&arguments->rest);
    words_free(&target->values);
    json_decref(target->described);
    free(target->text);
    return finish_report(status);
}
