#include "cli/check_probe.h"
#include "cli/commands.h"
#include "cli/whole_options.h"
#include "core/log.h"
#include "core/loop.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char usage[] =
    "Usage: pvnfs check SOURCE [--credentials FILE] [--sign] [--seal] [--json]\n"
    "\n"
    "Tells whether pvnfsd, run by you on this host, can serve SOURCE, and what guests will get.\n"
    "It writes nothing. It exits 1, with the cause and the cure, if SOURCE cannot be served.\n"
    "\n"
    "  SOURCE              nfs://host[:port]/path[?version=3|4|4.1|4.2][&mountport=N], "
    "host:/path,\n"
    "                      smb://[domain;][user@]host[:port]/share[/path], //host/share,\n"
    "                      or a local directory\n"
    "  --credentials FILE  the SMB log-in, in mount.cifs's format; without it, a guest's\n"
    "  --sign, --seal      insist on SMB's signing, or on its encryption\n"
    "  --json              print the findings as JSON\n";

struct check {
    const char *source;
    struct stack_options options;
    struct findings found;
    struct error error;
};

static bool is_nfs(const struct findings *found)
{
    return found->source.kind == SOURCE_NFS;
}

static bool is_smb(const struct findings *found)
{
    return found->source.kind == SOURCE_SMB;
}

static bool is_writable(const struct findings *found)
{
    return (found->own_rights | found->root_rights | found->owner_rights) & FS_WRITE;
}

/* --- Text --- */

static void PRINTF(2, 3) row(const char *label, const char *format, ...)
{
    char text[1024], escaped[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    escape_text(escaped, sizeof(escaped), text);
    printf("%-21s%s\n", label, escaped);
}

static const char *describe_writers(const struct findings *found)
{
    if (is_smb(found))
        return is_writable(found) ? "yes" : "no; change this user's permissions, or use --readonly";
    if (!is_nfs(found))
        return is_writable(found) ? "yes" : "no; change its mode or owner, or use --readonly";
    if (found->stranger_rights & FS_WRITE)
        return "yes, by every user";
    if (found->root_rights & FS_WRITE)
        return found->top.uid && (found->owner_rights & FS_WRITE)
                   ? "yes, by root and by the top directory's owner"
                   : "yes, by root";
    if (found->owner_rights & FS_WRITE)
        return "yes, by the top directory's owner, but not by root";
    if (found->own_rights & FS_WRITE)
        return "yes, by you, but not by root";
    return "not in the top directory: the export is read-only, or it squashes that directory's "
           "owner; export it rw with no_root_squash, change the owner, or use --readonly";
}

static const char *describe_squashing(enum squashing squashing)
{
    switch (squashing) {
    case SQUASHING_NONE:
        return "none: root in a guest is root on the server";
    case SQUASHING_ROOT:
        return "root is squashed: a guest's root can neither chown nor use others' files "
               "(no_root_squash changes that)";
    case SQUASHING_ALL:
        return "all users seem to be mapped to one, or an ACL overrides the mode";
    default:
        return "unknown: it would take a write to tell";
    }
}

static void print_nfs_rows(const struct findings *found)
{
    for (const struct version_finding *version = found->versions;
         version < found->versions + CHECK_VERSIONS; version++) {
        char label[16];
        snprintf(label, sizeof(label), "NFSv%s", version->name);
        if (version->tried)
            row(label, "%s%s",
                version->works ? "works" : "no: ", version->works ? "" : version->error.text);
    }
    row("reserved port", "%s",
        found->reserved_port ? "used" : "not used, and the server does not insist on one");
    row("squashing", "%s", describe_squashing(found->squashing));
}

static void print_smb_rows(const struct smb_facts *facts)
{
    row("log-in", "%s", facts->guest ? "as a guest" : "as a user");
    row("protection", "%s",
        facts->seals   ? "encrypted"
        : facts->signs ? "signed, not encrypted (--seal asks for that)"
                       : "none (--sign and --seal ask for it)");
    row("owners and modes", "%s", "come from --uid, --gid, --file-mode and --dir-mode");
}

static void print_text(const struct check *check)
{
    const struct findings *found = &check->found;
    const double gib = (double)(KIB * MIB);
    row("source", "%s", check->source);
    row("protocol", "%s", found->protocol);
    if (is_nfs(found))
        print_nfs_rows(found);
    if (is_smb(found))
        print_smb_rows(&found->smb);
    else
        row("top directory", "owner %u, group %u, mode %04o", found->top.uid, found->top.gid,
            found->top.mode & ALLPERMS);
    row("writable", "%s", describe_writers(found));
    row("locks", "%s",
        found->features & FS_HAS_LOCKS
            ? "hold between guests and against other clients"
            : "hold only inside each guest; to share them, use NFSv4.1 or later");
    row("extended attributes", "%s",
        found->features & FS_HAS_XATTRS
            ? "yes"
            : "no: a guest cannot use setcap, or the share as overlayfs's upper layer");
    row("space", "%.1f GiB free of %.1f GiB", (double)found->space.available_bytes / gib,
        (double)found->space.total_bytes / gib);
    row("round trip", "%.3f ms", (double)found->round_trip / MILLISECOND);
    puts(is_writable(found) ? "\npvnfsd can serve this source."
                            : "\npvnfsd can serve this source, perhaps only for reading.");
}

/* --- JSON --- */

static json_t *json_text(const char *text)
{
    size_t size = 4 * strlen(text) + 1;
    AUTO_FREE char *escaped = must_calloc(1, size);
    escape_text(escaped, size, text);
    return json_string(escaped);
}

static json_t *nfs_json(const struct findings *found)
{
    static const char *const squashing[] = {"unknown", "none", "root", "all"};
    json_t *working = json_array();
    for (size_t i = 0; i < CHECK_VERSIONS; i++) {
        if (found->versions[i].works)
            json_array_append_new(working, json_string(found->versions[i].name));
    }
    return json_pack("{so sb ss sb}", "versions", working, "reserved_port", found->reserved_port,
                     "squashing", squashing[found->squashing], "writable_by_root",
                     found->root_rights & FS_WRITE);
}

static json_t *findings_json(const struct findings *found)
{
    /* clang-format off */
    json_t *object = json_pack("{ss sb sb sb s{sI sI si} sI sI sf}",
        "protocol", found->protocol,
        "writable", is_writable(found),
        "locks", found->features & FS_HAS_LOCKS,
        "xattrs", found->features & FS_HAS_XATTRS,
        "top_directory",
            "uid", (json_int_t)found->top.uid,
            "gid", (json_int_t)found->top.gid,
            "mode", found->top.mode & ALLPERMS,
        "total_bytes", (json_int_t)MIN(found->space.total_bytes, INT64_MAX),
        "available_bytes", (json_int_t)MIN(found->space.available_bytes, INT64_MAX),
        "round_trip_us", (double)found->round_trip / MICROSECOND);
    /* clang-format on */
    if (is_nfs(found))
        json_object_update_new(object, nfs_json(found));
    if (is_smb(found))
        json_object_update_new(object, json_pack("{sb sb sb}", "guest", found->smb.guest, "signed",
                                                 found->smb.signs, "encrypted", found->smb.seals));
    return object;
}

static void print_json(const struct check *check, bool ok)
{
    json_t *object = json_pack("{si so sb}", "schema", 1, "source",
                               json_text(source_fit_to_show(check->source)), "ok", ok);
    if (ok)
        json_object_update_new(object, findings_json(&check->found));
    else
        json_object_set_new(object, "error", json_text(check->error.text));
    json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7));
    putchar('\n');
    json_decref(object);
}

/* --- The command --- */

static int check_in_loop(void *arg)
{
    struct check *check = arg;
    if (!check_probe(check->source, &check->options, &check->found, &check->error))
        return EXIT_SUCCESS;
    log_error("%s", check->error.text);
    return EXIT_FAILURE;
}

static int run_check(const char *source, const struct stack_options *options, bool as_json)
{
    struct check check = {
        .source = source, .options = *options, .error = {"the event loop could not start"}};
    int status = EXIT_USAGE;
    if (stack_parse_source(source, options, &check.found.source, &check.error) < 0)
        log_error("%s", check.error.text);
    else
        status = loop_run(&(struct loop_options){0}, check_in_loop, &check);
    if (as_json)
        print_json(&check, status == EXIT_SUCCESS);
    else if (status == EXIT_SUCCESS)
        print_text(&check);
    if (fflush(stdout) || ferror(stdout)) {
        log_error("cannot write the findings: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}

int command_check(int argc, char **argv)
{
    static const struct option options[] = {{"credentials", required_argument, NULL, 'c'},
                                            {"sign", no_argument, NULL, 's'},
                                            {"seal", no_argument, NULL, 'e'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct stack_options login = {0};
    bool as_json = false;
    for (int option; (option = next_whole_option(argc, argv, options, NULL)) >= 0;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        }
        if (!strchr("csej", option)) {
            const char *word = argv[optind - 1];
            log_error("%s option '%.*s'; see 'pvnfs check --help'",
                      option == ':' ? "no value for the" : "unknown", (int)strcspn(word, "="),
                      word);
            return EXIT_USAGE;
        }
        login.credentials = option == 'c' ? optarg : login.credentials;
        login.smb.sign |= option == 's';
        login.smb.seal |= option == 'e';
        as_json |= option == 'j';
    }
    if (optind != argc - 1) {
        log_error("give one SOURCE, such as nfs://host/path; see 'pvnfs check --help'");
        return EXIT_USAGE;
    }
    return run_check(argv[optind], &login, as_json);
}
