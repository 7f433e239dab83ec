#include "core/log.h"
#include "core/loop.h"
#include "snapshot/snapshot.h"
#include "tests/contract/contract.h"

#include <fnmatch.h>
#include <getopt.h>

static const char usage[] =
    "Usage: contract [OPTION...] SOURCE\n"
    "Checks the promises of core/fs.h in new directories at the top of SOURCE.\n"
    "Run as root, it needs a source that does not squash root.\n"
    "  --bare           the back end alone, without layers\n"
    "  --cache DIR      with a cache there, for both clients\n"
    "  --write-back     and with write-back logs\n"
    "  --directory DIR  SOURCE on the server's side, for changes made behind its back\n"
    "  --can LIST       what it must have, of lock,xattr,allocate,holes,copy,exchange\n"
    "  --one-client     both clients are one, as on a clone\n"
    "  --snapshots      one client, which keeps making and deleting snapshots\n"
    "  --only PATTERN   run only these tests; * matches anything\n"
    "  --except LIST    leave out the tests that match these patterns\n";

struct client first, second;
struct source source;
struct fs_cred me;
unsigned abilities;
const char *server_directory;

static struct store_options store_options = {.size = 64 * MIB};
static struct stack_options stack_options;
static bool bare, one_client, snapshots;
static const char *left_out = "";

static unsigned offered(void)
{
    bool is_local = source.kind == SOURCE_LOCAL;
    if (one_client)
        return (me.uid ? 0 : NEEDS_ROOT) | NEEDS_UNLINKED | (LACKS(MODES) ? 0 : NEEDS_MODES);
    return (me.uid ? 0 : NEEDS_ROOT) | (server_directory ? NEEDS_DIRECTORY : 0) |
           (is_local ? NEEDS_LOCAL : 0) | (is_local || !bare ? NEEDS_UNLINKED : 0) |
           (is_local || bare ? 0 : NEEDS_ORPHANS) | (LACKS(MODES) ? 0 : NEEDS_MODES);
}

/* So that what a test has just made is old, and must be saved, when it changes it. */
void consider_snapshot(bool test_begins)
{
    static unsigned made, left;
    struct job job = {0};
    char name[16];
    left = test_begins ? 6 : left;
    if (!snapshots || !left)
        return;
    left--;
    snprintf(name, sizeof(name), "s%u", ++made);
    OK(snapshot_create(first.fs, name, false, &job));
    snprintf(name, sizeof(name), "s%u", made - 1);
    if (made > 2)
        OK(snapshot_delete(first.fs, name, &job));
}

static bool is_left_out(const char *test)
{
    AUTO_FREE char *list = must_strdup(left_out);
    for (char *rest = list; rest;) {
        if (fnmatch(strsep(&rest, ","), test, 0) == 0)
            return true;
    }
    return false;
}

static int run_suites(void)
{
    static const struct suite *const suites[] = {
        &names_suite,  &attrs_suite,    &data_suite,        &listing_suite,
        &locks_suite,  &xattrs_suite,   &concurrency_suite, &credentials_suite,
        &behind_suite, &unlinked_suite, &local_suite,       &orphans_suite,
    };
    AUTO_FREE struct CMUnitTest *tests = NULL;
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(suites); i++) {
        if (suites[i]->needs & ~offered())
            continue;
        tests = must_realloc(tests, (count + suites[i]->count) * sizeof(*tests));
        for (size_t n = 0; n < suites[i]->count; n++) {
            if (!is_left_out(suites[i]->tests[n].name))
                tests[count++] = suites[i]->tests[n];
        }
    }
    return _cmocka_run_group_tests(first.fs->protocol, tests, count, NULL, NULL) ? EXIT_FAILURE : 0;
}

static int run(void *unused)
{
    struct client *clients[] = {&first, &second};
    struct health health[] = {{.name = "first client"}, {.name = "second client"}};
    struct error error;
    struct store **store = &stack_options.cache.store;
    int result = store_options.directory ? store_open(&store_options, store, &error) : 0;

    if (*store)
        store_start(*store, &(struct loop_options){0});
    for (size_t i = 0; i < ARRAY_LEN(clients) && !result && !(i && one_client); i++) {
        stack_options.cache.share = health[i].name;
        result = (bare ? stack_open_backend : stack_open)(&source, &stack_options, &health[i],
                                                          &clients[i]->fs, &error);
    }
    if (result < 0)
        log_error("%s", error.text);
    second.fs = one_client ? first.fs : second.fs;
    int status = result < 0 ? EXIT_FAILURE : run_suites();
    if (first.fs)
        FS(destroy);
    if (second.fs && !one_client)
        SECOND_FS(destroy);
    store_close(*store);
    return status;
}

static bool parse_abilities(char *list)
{
    static char *const names[] = {"lock", "xattr", "allocate", "holes", "copy", "exchange", NULL};
    for (char *value; *list;) {
        int index = getsubopt(&list, names, &value);
        if (index < 0)
            return false;
        abilities |= 1U << index;
    }
    return true;
}

static bool parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"bare", no_argument, NULL, 'b'},         {"directory", required_argument, NULL, 'd'},
        {"can", required_argument, NULL, 'c'},    {"only", required_argument, NULL, 'o'},
        {"except", required_argument, NULL, 'e'}, {"cache", required_argument, NULL, 'C'},
        {"write-back", no_argument, NULL, 'w'},   {"one-client", no_argument, NULL, '1'},
        {"snapshots", no_argument, NULL, 's'},    {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'b')
            bare = true;
        else if (option == '1')
            one_client = true;
        else if (option == 's')
            one_client = snapshots = true;
        else if (option == 'd')
            server_directory = optarg;
        else if (option == 'C')
            store_options.directory = optarg;
        else if (option == 'w')
            stack_options.cache.mode = CACHE_WRITE_BACK;
        else if (option == 'o')
            cmocka_set_test_filter(optarg);
        else if (option == 'e')
            left_out = optarg;
        else if (option != 'c' || !parse_abilities(optarg))
            return false;
    }
    return optind == argc - 1;
}

int main(int argc, char **argv)
{
    struct error error;
    if (!parse_options(argc, argv)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (source_parse(argv[optind], &source, &error) < 0) {
        log_error("%s", error.text);
        return EXIT_USAGE;
    }
    if (source.kind == SOURCE_LOCAL)
        server_directory = source.directory;
    fs_cred_of_process(&me);
    umask(027); /* which no mode may show */
    return loop_run(&(struct loop_options){0}, run, NULL);
}
