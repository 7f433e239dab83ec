/* `pvnfs cache`: a running daemon's second-level cache. */
#include "cli/commands.h"
#include "cli/control_client.h"
#include "cli/report.h"
#include "core/error.h"
#include "core/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: pvnfs cache status\n"
    "       pvnfs cache warm SHARE PATH\n"
    "       pvnfs cache flush [SHARE]\n"
    "       pvnfs cache drop [--log SHARE] [--dry-run] [--yes]\n"
    "       pvnfs cache check\n"
    "\n"
    "  status  shows what the cache holds, its wear, and each share's hits; fails if it has "
    "failed\n"
    "  warm    reads a file or tree, named from the top of the share, into the cache\n"
    "  flush   returns once the sources have every write that is in a write-back log\n"
    "  drop    forgets all cached data, but no write that a source still lacks\n"
    "  check   verifies all cached data, forgets what is damaged, and fails if any was\n"
    "\n" CONTROL_USAGE JSON_USAGE
    "  --log SHARE     discard the write-back log of a share that is not served, and its writes\n"
    "  --dry-run       say what would be dropped\n"
    "  --yes           do not ask first\n";

#define SIZE(object, key) size_text(number_of(object, key)).text

static int ask_status(const struct control_arguments *arguments, json_t **reply)
{
    return control_call(arguments->socket, json_pack("{ss}", "command", "cache status"),
                        10 * SECOND, reply);
}

static void print_wear(const json_t *wear)
{
    printf("wear     %s written, for %s admitted and %s logged\n", SIZE(wear, "written_bytes"),
           SIZE(wear, "admitted_bytes"), SIZE(wear, "logged_bytes"));
    printf("         %s today", SIZE(wear, "written_today_bytes"));
    if (number_of(wear, "budget_bytes"))
        printf(", of a budget of %s", SIZE(wear, "budget_bytes"));
    printf("\n         %.0f segments, written %.1f times on average and %.0f at most\n",
           number_of(wear, "segments"), number_of(wear, "mean_segment_writes"),
           number_of(wear, "most_segment_writes"));
}

static void print_status(const json_t *reply)
{
    const json_t *item;
    size_t index;

    printf("cache    %s (%s I/O)\n", text_of(reply, "path"), text_of(reply, "io"));
    printf("state    %s%s%s\n", text_of(reply, "state"), *text_of(reply, "failure") ? ": " : "",
           text_of(reply, "failure"));
    printf("space    %s used of %s, %s of it by write-back logs; the index takes %s\n",
           SIZE(reply, "used_bytes"), SIZE(reply, "size_bytes"), SIZE(reply, "log_bytes"),
           SIZE(reply, "index_bytes"));
    printf("this run %s deduplicated, %s not admitted, %.0f blocks damaged\n",
           SIZE(reply, "deduplicated_bytes"), SIZE(reply, "skipped_bytes"),
           number_of(reply, "damaged_blocks"));
    print_wear(json_object_get(reply, "wear"));
    json_array_foreach(json_object_get(reply, "logs"), index, item)
    {
        if (!json_is_true(json_object_get(item, "served")))
            printf("waiting  a log of %s for share %s (%s), which is not being served\n",
                   SIZE(item, "bytes"), text_of(item, "share"), text_of(item, "source"));
    }
    printf("\n%-16s %12s %12s %12s\n", "SHARE", "HIT", "MISSED", "DIRTY");
    json_array_foreach(json_object_get(reply, "shares"), index, item)
    {
        const json_t *cache = json_object_get(item, "cache");
        printf("%-16s %12s %12s %12s\n", text_of(item, "name"), SIZE(cache, "hit_bytes"),
               SIZE(cache, "miss_bytes"), SIZE(cache, "dirty_bytes"));
    }
}

static int status(struct control_arguments *arguments, json_t **reply)
{
    int result =
        control_expect(arguments, 1, 1, "cache") ? ask_status(arguments, reply) : EXIT_USAGE;
    if (result == 0 && !arguments->json)
        print_status(*reply);
    return result ?: *text_of(*reply, "failure") ? EXIT_FAILURE : 0;
}

static int warm(struct control_arguments *arguments, json_t **reply)
{
    if (!control_expect(arguments, 3, 3, "cache"))
        return EXIT_USAGE;
    int result = control_call(arguments->socket,
                              json_pack("{ss ss ss}", "command", "cache warm", "share",
                                        arguments->rest.at[1], "path", arguments->rest.at[2]),
                              NEVER, reply);
    if (result == 0 && !arguments->json)
        printf("read %s in %.0f files\n", SIZE(*reply, "bytes"), number_of(*reply, "files"));
    if (result || !number_of(*reply, "unreadable"))
        return result;
    log_error("%.0f files or directories could not be read as the guest's root",
              number_of(*reply, "unreadable"));
    return EXIT_FAILURE;
}

static int flush_one(const struct control_arguments *arguments, const char *share, json_t **reply)
{
    json_decref(*reply);
    return control_call(arguments->socket,
                        json_pack("{ss ss*}", "command", "cache flush", "share", share), NEVER,
                        reply);
}

/* A log whose share is not served cannot be flushed, and the daemon says why. */
static int flush(struct control_arguments *arguments, json_t **reply)
{
    json_t *state, *log;
    size_t index;

    if (!control_expect(arguments, 1, 2, "cache"))
        return EXIT_USAGE;
    if (arguments->rest.count == 2)
        return flush_one(arguments, arguments->rest.at[1], reply);
    int result = ask_status(arguments, &state);
    if (result)
        return result;
    json_array_foreach(json_object_get(state, "logs"), index, log)
    {
        if (json_is_true(json_object_get(log, "served"))) {
            result |= flush_one(arguments, text_of(log, "share"), reply);
        } else {
            log_error("share %s is not being served, so its log cannot be flushed",
                      text_of(log, "share"));
            result = EXIT_FAILURE;
        }
    }
    json_decref(state);
    return result ?: flush_one(arguments, NULL, reply);
}

/* The log of `share`, if it can be discarded; otherwise NULL, with the reason logged. */
static const json_t *find_idle_log(const json_t *state, const char *share)
{
    const json_t *log;
    size_t index;

    json_array_foreach(json_object_get(state, "logs"), index, log)
    {
        if (strcmp(text_of(log, "share"), share) != 0)
            continue;
        if (!json_is_true(json_object_get(log, "served")))
            return log;
        log_error("share %s is using its log; 'pvnfs cache flush' drains it", share);
        return NULL;
    }
    log_error("the cache has no log of a share named %s; 'pvnfs cache status' lists them", share);
    return NULL;
}

/* What a drop would discard, to free, and its size; or NULL with the reason logged. */
static char *describe_loss(const json_t *state, const char *share, double *bytes)
{
    if (!share) {
        *bytes = number_of(state, "used_bytes") - number_of(state, "log_bytes");
        return must_printf("%s of cached data, which the sources also have",
                           size_text(*bytes).text);
    }
    const json_t *log = find_idle_log(state, share);
    if (!log)
        return NULL;
    *bytes = number_of(log, "bytes");
    return must_printf("up to %s of synced writes that %s has never received",
                       size_text(*bytes).text, text_of(log, "source"));
}

static int drop(struct control_arguments *arguments, json_t **reply)
{
    bool dry_run = control_take_switch(arguments, "--dry-run"),
         yes = control_take_switch(arguments, "--yes");
    AUTO_FREE char *share = control_take_value(arguments, "--log");
    double bytes = 0;
    json_t *state;

    if (!control_expect(arguments, 1, 1, "cache"))
        return EXIT_USAGE;
    if (share && !*share) {
        log_error("--log needs the name of a share");
        return EXIT_USAGE;
    }
    int result = ask_status(arguments, &state);
    AUTO_FREE char *loss = result ? NULL : describe_loss(state, share, &bytes);
    json_decref(state);
    if (!loss)
        return EXIT_FAILURE;
    if (dry_run) {
        *reply = json_pack("{si sb}", "schema", 1, "dry_run", true);
    } else {
        AUTO_FREE char *question = must_printf("drop %s", loss);
        if (!yes && !confirm(question))
            return EXIT_FAILURE;
        result = control_call(arguments->socket,
                              json_pack("{ss ss*}", "command", "cache drop", "log", share), NEVER,
                              reply);
        if (result)
            return result;
    }
    json_object_set_new(*reply, "bytes", json_integer((json_int_t)bytes));
    if (!arguments->json)
        printf("%s %s\n", dry_run ? "would drop" : "dropped", loss);
    return EXIT_SUCCESS;
}

static int check(struct control_arguments *arguments, json_t **reply)
{
    if (!control_expect(arguments, 1, 1, "cache"))
        return EXIT_USAGE;
    int result =
        control_call(arguments->socket, json_pack("{ss}", "command", "cache check"), NEVER, reply);
    if (result)
        return result;
    if (!arguments->json)
        printf("checked %s: %.0f blocks damaged\n", SIZE(*reply, "checked_bytes"),
               number_of(*reply, "damaged_blocks"));
    if (number_of(*reply, "damaged_log_blocks"))
        log_error(
            "%.0f of them lie in write-back logs; after 'pvnfs cache flush', the daemon's log "
            "names any file that has lost data",
            number_of(*reply, "damaged_log_blocks"));
    return number_of(*reply, "damaged_blocks") ? EXIT_FAILURE : 0;
}

static int run(struct control_arguments *arguments)
{
    static const struct {
        const char *name;
        int (*run)(struct control_arguments *arguments, json_t **reply);
    } verbs[] = {
        {"status", status}, {"warm", warm}, {"flush", flush}, {"drop", drop}, {"check", check}};
    json_t *reply = NULL;

    if (arguments->help)
        return fputs(usage, stdout) < 0;
    for (size_t i = 0; arguments->rest.count && i < ARRAY_LEN(verbs); i++) {
        if (strcmp(arguments->rest.at[0], verbs[i].name))
            continue;
        int result = verbs[i].run(arguments, &reply);
        if (reply && arguments->json)
            print_json(reply);
        json_decref(reply);
        return finish_report(result);
    }
    log_error("give status, warm, flush, drop or check; see 'pvnfs cache --help'");
    return EXIT_USAGE;
}

int command_cache(int argc, char **argv)
{
    return control_main(argc, argv, run);
}
