#include "tests/snapshot/model.h"

#include "core/log.h"
#include "core/loop.h"
#include "core/parse.h"
#include "snapshot/walk.h"
#include "stack/orphans.h"
#include "tests/snapshot/second.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define SHARES_MAX 4

static const char usage[] =
    "Usage: snapshot-model [OPTION...] SOURCE\n"
    "Works at random in new directories at the top of SOURCE, and compares with plain copies.\n"
    "  --seed N  --operations N\n"
    "  --stretch N  at most so many changes to files between other operations (60)\n"
    "  --no-links   as if the source had no hard links\n"
    "  --pvnfs PATH have a daemon of that program serve a clone while its origin is written\n"
    "  --verbose    name each operation\n";

uint64_t operations;
static uint64_t seed = 1, wanted = 2000, stretch = 60, serial;
static struct {
    uint64_t snapshots, clones, rollbacks, deletions, crashes, fills, comparisons, daemons;
} counts;
static bool verbose;
static const char *top, *pvnfs;
static struct stack_options stack;
static struct health health = {.name = "model"};
static struct share shares[SHARES_MAX];
static struct job job;

void tell(const char *format, ...)
{
    va_list arguments;
    operations += format[0] != ' ';
    if (!verbose)
        return;
    va_start(arguments, format);
    printf("%" PRIu64 ": ", operations);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED with seed %" PRIu64 " at operation %" PRIu64 ", %s:%d: ", seed, operations, file,
           line);
    vprintf(format, arguments);
    printf(" [%s]\n", job.error.text);
    fflush(stdout);
    abort();
}

int64_t must(int64_t result, const char *call, const char *file, int line)
{
    if (result < 0)
        fail(file, line, "%s: %s", call, strerror((int)-result));
    return result;
}

static void found(struct job *finder, char kind, const char *path, const char *detail)
{
    printf("%c %s %s\n", kind, path, detail ?: "");
}

static struct job *new_job(void)
{
    job = (struct job){.found = found};
    return &job;
}

static YIELDS int reach(const struct snapshot_options *options, const char *source, bool to_write,
                        struct fs **out, struct error *error)
{
    int result = stack_open_place(source, !options, &stack, &health, out, error);
    if (result == 0)
        *out = crash_layer(*out);
    return result;
}

static const struct snapshot_options writing = {.who = "the model", .reach = reach};
static const struct snapshot_options reading = {
    .who = "a reader", .readonly = true, .reach = reach};

static YIELDS struct fs *backend_of(const char *source, bool make)
{
    struct fs *fs;
    MUST(reach(make ? NULL : &writing, source, true, &fs, &new_job()->error));
    return fs;
}

static YIELDS int open_share(struct share *share)
{
    struct fs *backend = backend_of(share->source, false);
    share->plain_features = backend->features;
    share->deletion_filled = false;
    int result = snapshot_open(backend, &writing, &share->fs, &job.error);
    share->fs = result == 0 ? share->fs : NULL;
    share->has_orphans = share->fs && !(share->fs->features & FS_KEEPS_UNLINKED);
    if (share->has_orphans)
        share->fs = orphans_layer(share->fs,
                                  &(struct orphans_options){"model", ORPHANS_RENEW_EVERY, NEVER});
    return result;
}

static YIELDS void close_share(struct share *share)
{
    plain_close(&share->kept_open);
    if (share->fs)
        CALL(share->fs, destroy);
    share->fs = NULL;
}

static void tempt_fate(unsigned one_in, unsigned steps)
{
    fate.steps_left = pick(one_in) ? -1 : (int64_t)pick(1 + pick(steps));
    fate.fills = !pick(4);
}

static bool has_name(const struct share *share, uint64_t number)
{
    for (unsigned i = 0; i < share->tree.count; i++) {
        if (share->tree.items[i].inode.number == number)
            return true;
    }
    return false;
}

/* A crash would leave a removed open file its hidden name, which a rollback shows as a link. */
static YIELDS void tempt_fate_of(struct share *share, unsigned one_in, unsigned steps)
{
    tempt_fate(one_in, steps);
    int64_t steps_left = fate.steps_left;
    if (steps_left < 0 || !share->has_orphans || has_name(share, share->kept_number))
        return;
    fate.steps_left = -1;
    plain_close(&share->kept_open);
    fate.steps_left = steps_left;
}

/* Returns whether it struck. After a crash the share is closed. */
static YIELDS bool meet_fate(struct share *share, int result)
{
    bool struck = fate.struck;
    fate.steps_left = -1;
    if (!struck)
        return MUST(result), false;
    tell("  %s: %s", fate.fills ? "the source is full" : "crash", strerror(-result));
    ++*(fate.fills ? &counts.fills : &counts.crashes);
    if (fate.fills && result != -ENOSPC)
        MUST(result);
    if (!fate.fills && share)
        close_share(share);
    fate.struck = false;
    return true;
}

/* Recovery can crash too. */
static YIELDS void revive(struct share *share)
{
    while (!share->fs) {
        tempt_fate(3, 30);
        fate.fills = false;
        meet_fate(share, open_share(share));
    }
}

static YIELDS void read_tree(struct tree *out, struct fs *fs, const char *snapshot)
{
    HELD(root);
    MUST(held_root(&root, fs));
    if (snapshot) {
        MUST(held_lookup(&root, fs, &root.entry.handle, ".snapshots"));
        MUST(held_lookup(&root, fs, &root.entry.handle, snapshot));
    }
    tree_read(out, &root);
    counts.comparisons++;
}

static YIELDS void compare(struct tree *expected, struct fs *fs, const char *snapshot,
                           enum likeness likeness)
{
    AUTO_FREE struct tree *got = must_calloc(1, sizeof(*got));
    read_tree(got, fs, snapshot);
    const char *difference = tree_difference(expected, got, likeness);
    if (difference)
        FAIL("in %s, %s", snapshot ?: "the live tree", difference);
    tree_clear(got);
}

static YIELDS void compare_pictures(struct share *share, struct fs *fs)
{
    for (unsigned i = 0; i < share->picture_count; i++)
        compare(&share->pictures[i]->tree, fs, share->pictures[i]->name, ALIKE_WITH_TIMES);
}

static YIELDS void adopt(struct share *share, struct tree *got)
{
    struct fs_attr attr;
    if (share->kept_open.file && plain_attr(&share->kept_open, &attr) == 0)
        share->kept_number = attr.fileid;
    tree_copy(&share->tree, got);
}

/* After an interruption: the change is there or not, but for data, which may be there in part. */
static YIELDS void accept_either(struct share *share, const struct tree *before)
{
    static struct tree got;
    revive(share);
    MUST(CALL(share->fs, syncfs));
    read_tree(&got, share->fs, NULL);
    const char *difference = tree_difference(before, &got, ALIKE);
    if (difference && tree_difference(&share->tree, &got, ALIKE) &&
        !tree_is_between(before, &share->tree, &got))
        FAIL("neither before nor after: %s", tree_difference(before, &got, ALIKE));
    adopt(share, &got);
}

static struct tree before;

static YIELDS void change(struct share *share)
{
    tempt_fate_of(share, 120, 8);
    if (fate.steps_left >= 0)
        tree_copy(&before, &share->tree);
    if (meet_fate(share, change_files(share)))
        accept_either(share, &before);
}

static YIELDS bool exists(struct share *share, const char *name)
{
    struct snapshot_info *all;
    size_t count, matches = 0;
    MUST(snapshot_list(share->fs, &all, &count, new_job()));
    for (size_t i = 0; i < count; i++)
        matches += !strcmp(all[i].name, name);
    free(all);
    return matches;
}

static YIELDS void make_snapshot(struct share *share)
{
    struct picture *picture = must_calloc(1, sizeof(*picture));
    bool full = !pick(12);
    snprintf(picture->name, sizeof(picture->name), "s%" PRIu64, ++serial);
    tree_copy(&before, &share->tree);
    if (pick(2))
        MUST(write_and_keep_open(share));
    tell("snapshot %s%s", picture->name, full ? " in full" : "");
    tempt_fate_of(share, 4, full ? 200 : 30);
    bool struck = meet_fate(share, snapshot_create(share->fs, picture->name, full, new_job()));
    revive(share);
    if (struck && !exists(share, picture->name)) {
        accept_either(share, &before);
        free(picture);
        return;
    }
    read_tree(&picture->tree, share->fs, NULL);
    const char *difference = tree_difference(&share->tree, &picture->tree, ALIKE);
    if (difference)
        FAIL("in the live tree, %s", difference);
    share->pictures[share->picture_count++] = picture;
    counts.snapshots++;
}

static void forget_picture(struct share *share, unsigned which)
{
    tree_clear(&share->pictures[which]->tree);
    free(share->pictures[which]);
    share->pictures[which] = share->pictures[--share->picture_count];
}

static YIELDS void delete_snapshot(struct share *share, unsigned which)
{
    struct picture *picture = share->pictures[which];
    tell("delete %s", picture->name);
    if (picture->clones) {
        if (snapshot_delete(share->fs, picture->name, new_job()) != -EBUSY)
            FAIL("deleting a snapshot that has a clone was not refused");
        return;
    }
    tempt_fate_of(share, 3, 40);
    bool struck = meet_fate(share, snapshot_delete(share->fs, picture->name, new_job()));
    share->deletion_filled |= struck && fate.fills;
    revive(share);
    if (!exists(share, picture->name))
        forget_picture(share, which);
    else if (!struck)
        FAIL("the snapshot is still there");
    counts.deletions++;
    if (!pick(3))
        compare_pictures(share, share->fs);
}

static YIELDS bool is_served(struct share *share)
{
    HELD(root);
    NAMES(names);
    MUST(held_root(&root, share->fs));
    int result = names_read(&names, share->fs, &root.entry.handle);
    return result != -EIO && MUST(result) == 0;
}

static YIELDS void roll_back(struct share *share, struct picture *picture)
{
    static struct tree got;
    tell("roll back to %s", picture->name);
    plain_close(&share->kept_open);
    tempt_fate(2, 200);
    int result = snapshot_rollback(share->fs, picture->name, new_job());
    if (job.findings)
        FAIL("the rollback passed over a file");
    bool struck = meet_fate(share, result);
    if (struck && share->fs && is_served(share))
        compare(result < 0 ? &share->tree : &picture->tree, share->fs, NULL, ALIKE);
    else if (struck && share->fs && pick(2))
        MUST(snapshot_rollback(share->fs, picture->name, new_job()));
    else if (struck)
        close_share(share);
    revive(share);
    read_tree(&got, share->fs, NULL);
    const char *difference = tree_difference(&picture->tree, &got, ALIKE_WITH_TIMES);
    if (difference && (!struck || tree_difference(&share->tree, &got, ALIKE)))
        FAIL("after the rollback, %s", tree_difference(&picture->tree, &got, ALIKE_WITH_TIMES));
    if (!difference && !pick(3) &&
        (MUST(snapshot_diff(share->fs, picture->name, NULL, new_job())), job.findings))
        FAIL("diff finds %" PRIu64 " changes after a rollback", job.findings);
    adopt(share, &got);
    counts.rollbacks++;
}

static char *source_named(const char *name)
{
    size_t end = strstr(top, "://") ? strcspn(top, "?") : strlen(top);
    return must_printf("%.*s/%s%s", (int)end, top, name, top + end);
}

static char *new_source(void)
{
    AUTO_FREE char *name = must_printf("model-%" PRIu64 "-%" PRIu64, seed, ++serial);
    return source_named(name);
}

static YIELDS void make_clone(struct share *origin, struct picture *picture, struct share *clone)
{
    *clone = (struct share){new_source(), .base = picture};
    tell("clone %s as %s", picture->name, clone->source);
    if (origin->deletion_filled) {
        close_share(origin);
        MUST(open_share(origin));
    }
    for (bool again = true, first = true; again; first = false) {
        struct fs *place = backend_of(clone->source, true), *reader;
        MUST(snapshot_open(backend_of(origin->source, false), &reading, &reader, &job.error));
        tempt_fate(2, 25);
        int result =
            clone_create(reader, origin->source, picture->name, place, clone->source, new_job());
        CALL(place, destroy);
        CALL(reader, destroy);
        again = meet_fate(NULL, result == -ENOTEMPTY && !first ? 0 : result);
    }
    tree_copy(&clone->tree, &picture->tree);
    picture->clones++;
    counts.clones++;
    revive(clone);
}

static YIELDS void check_no_store(const char *source)
{
    struct fs *fs = backend_of(source, false);
    struct held root = {0};
    MUST(held_root(&root, fs));
    if (held_lookup(&root, fs, &root.entry.handle, STORE_NAME) != -ENOENT)
        FAIL("%s still has " STORE_NAME, source);
    held_drop(&root);
    CALL(fs, destroy);
}

static YIELDS void remove_share(struct share *share)
{
    struct fs *fs = backend_of(top, false);
    struct held root = {0};
    AUTO_FREE char *name = must_strdup(strstr(share->source + strcspn(top, "?"), "model-"));
    name[strcspn(name, "?")] = '\0';
    MUST(held_root(&root, fs) ?: remove_tree(fs, &root.entry.handle, name));
    held_drop(&root);
    CALL(fs, destroy);
    while (share->picture_count)
        forget_picture(share, 0);
    tree_clear(&share->tree);
    free(share->source);
    *share = (struct share){0};
}

static YIELDS void delete_all_snapshots(struct share *share)
{
    while (share->picture_count)
        delete_snapshot(share, (unsigned)pick(share->picture_count));
}

/* A command finds its snapshot, a deletion gets some way, and the command goes on. */
static YIELDS void clone_amid_deletion(struct share *share, struct picture *picture)
{
    struct share child = {new_source()};
    struct fs *place = backend_of(child.source, true), *reader;
    struct fs *backend = backend_of(share->source, false);
    MUST(snapshot_open(backend_of(share->source, false), &reading, &reader, &job.error));
    tempt_fate(1, 30);
    fate.fills = false;
    meet_fate(NULL, clone_delete(backend, &writing, new_job()));
    int result = clone_create(reader, share->source, picture->name, place, child.source, new_job());
    tell("  cloning it meanwhile: %s", strerror(-result));
    CALL(place, destroy);
    CALL(reader, destroy);
    if (result == 0) {
        if (clone_delete(backend_of(share->source, false), &writing, new_job()) != -EBUSY)
            FAIL("deleting a clone that has a clone was not refused");
        MUST(open_share(&child));
        compare(&picture->tree, child.fs, NULL, ALIKE);
        close_share(&child);
        MUST(clone_delete(backend_of(child.source, false), &writing, new_job()));
    }
    remove_share(&child);
}

/* Does nothing while it has clones itself. */
static YIELDS void end_clone(struct share *share)
{
    bool flattens = pick(2);
    for (unsigned i = 0; i < share->picture_count; i++) {
        if (share->pictures[i]->clones)
            return;
    }
    if (flattens)
        delete_all_snapshots(share);
    tell("%s %s", flattens ? "flatten" : "delete", share->source);
    close_share(share);
    bool has_begun = share->picture_count;
    if (has_begun)
        clone_amid_deletion(share, share->pictures[0]);
    for (bool again = true; again; has_begun = true) {
        struct fs *backend = backend_of(share->source, false);
        tempt_fate(2, 150);
        int result = (flattens ? clone_flatten : clone_delete)(backend, &writing, new_job());
        again = meet_fate(NULL, result == -ENOENT && has_begun ? 0 : result);
    }
    MUST(open_share(share));
    if (!flattens)
        tree_clear(&share->tree);
    compare(&share->tree, share->fs, NULL, ALIKE);
    close_share(share);
    check_no_store(share->source);
    share->base->clones--;
    remove_share(share);
}

struct watch {
    struct share *share;
    struct fs *reader;
};

static void watch_from_afar(void *arg)
{
    struct watch *watch = arg;
    compare_pictures(watch->share, watch->reader);
}

static void watch_clone(void *arg)
{
    struct share *clone = arg;
    compare(&clone->tree, clone->fs, NULL, ALIKE);
}

struct served {
    struct share *clone;
    struct second daemon;
    struct fs *mount;
    bool is_written; /* its origin */
};

static void watch_served(void *arg)
{
    struct served *served = arg;
    while (served->is_written)
        compare(&served->clone->tree, served->mount, NULL, ALIKE);
    compare(&served->clone->tree, served->mount, NULL, ALIKE);
}

static YIELDS void serve(struct served *served, struct share *clone)
{
    tell("  a second daemon serves %s", clone->source);
    *served = (struct served){clone, .is_written = true};
    close_share(clone);
    second_start(&served->daemon, pvnfs, clone->source);
    MUST(stack_open_place(served->daemon.directory, false,
                          &(struct stack_options){.readonly = true}, &health, &served->mount,
                          &new_job()->error));
    counts.daemons++;
}

static YIELDS void take_back(struct served *served)
{
    CALL(served->mount, destroy);
    second_stop(&served->daemon);
    MUST(open_share(served->clone));
}

static bool descends_from(const struct share *clone, const struct share *origin)
{
    for (unsigned i = 0; clone->source && i < origin->picture_count; i++) {
        if (clone->base == origin->pictures[i])
            return true;
    }
    return false;
}

/* Readers with connections of their own, and only the journal to go by, race with the writer. */
static YIELDS void write_while_watched(struct share *share)
{
    struct watch watches[] = {{share}, {share, share->fs}};
    struct coro_group group = {0};
    struct served served = {0};
    tell("read from afar while writing");
    for (struct share *other = shares; pvnfs && other < shares + SHARES_MAX; other++) {
        if (descends_from(other, share) && !served.clone)
            serve(&served, other);
    }
    MUST(snapshot_open(backend_of(share->source, false), &reading, &watches[0].reader, &job.error));
    coro_group_spawn(&group, watch_from_afar, &watches[0]);
    if (pick(2))
        coro_group_spawn(&group, watch_from_afar, &watches[1]);
    for (struct share *other = shares; other < shares + SHARES_MAX; other++) {
        if (other == served.clone)
            coro_group_spawn(&group, watch_served, &served);
        else if (descends_from(other, share))
            coro_group_spawn(&group, watch_clone, other);
    }
    for (unsigned i = 0; i < 60; i++) {
        MUST(pick(10) ? change_files(share) : write_in_parallel(share));
        if (i % 20 == 5)
            MUST(snapshot_create(share->fs, "passing", false, new_job()));
        if (i % 20 == 15)
            MUST(snapshot_delete(share->fs, "passing", new_job()));
    }
    served.is_written = false;
    coro_group_wait(&group, "the readers");
    if (served.clone)
        take_back(&served);
    CALL(watches[0].reader, destroy);
}

static YIELDS void manage(struct share *share)
{
    unsigned which = share->picture_count ? (unsigned)pick(share->picture_count) : 0;
    struct picture *picture = share->picture_count ? share->pictures[which] : NULL;
    struct share *slot = &shares[1 + pick(SHARES_MAX - 1)];
    uint64_t kind = pick(24);
    if (kind < 8 && share->picture_count < PICTURES_MAX) {
        make_snapshot(share);
    } else if (kind < 14 && picture) {
        delete_snapshot(share, which);
    } else if (kind < 16 && picture) {
        roll_back(share, picture);
    } else if (kind < 18 && picture && !slot->source) {
        make_clone(share, picture, slot);
    } else if (kind == 18 && slot->source) {
        end_clone(slot);
    } else if (kind == 19 || kind == 20) {
        write_while_watched(share);
    } else if (kind == 21 && picture) {
        tell("verify %s", picture->name);
        if (MUST(snapshot_verify(share->fs, picture->name, new_job())), job.findings)
            FAIL("verify finds %" PRIu64 " faults", job.findings);
    } else {
        tell("restart and compare");
        close_share(share);
        MUST(open_share(share));
        compare(&share->tree, share->fs, NULL, ALIKE);
        compare_pictures(share, share->fs);
    }
}

static YIELDS void wind_down(void)
{
    for (unsigned left = 1; left;) {
        left = 0;
        for (struct share *share = shares + 1; share < shares + SHARES_MAX; share++) {
            if (share->source)
                end_clone(share);
            left += !!share->source;
        }
    }
    compare_pictures(shares, shares->fs);
    delete_all_snapshots(shares);
    compare(&shares->tree, shares->fs, NULL, ALIKE);
    close_share(shares);
    MUST(open_share(shares));
    close_share(shares);
    check_no_store(shares->source);
    remove_share(shares);
}

static int run(void *unused)
{
    shares->source = new_source();
    struct fs *first = backend_of(shares->source, true);
    if (first->features & FS_LACKS_POSIX_TIMES)
        tree_time_step = 100;
    CALL(first, destroy);
    MUST(open_share(shares));
    while (operations < wanted) {
        unsigned which = pick(2) ? 0 : (unsigned)pick(SHARES_MAX);
        struct share *share = &shares[shares[which].source ? which : 0];
        tell("  on %s", share->source);
        for (uint64_t i = pick(stretch + 1); i; i--)
            change(share);
        manage(share);
    }
    wind_down();
    printf("PASSED: %" PRIu64 " operations, %" PRIu64 " snapshots, %" PRIu64 " clones, %" PRIu64
           " rollbacks, %" PRIu64 " deletions, %" PRIu64 " crashes, %" PRIu64 " full, %" PRIu64
           " comparisons, %" PRIu64 " daemons\n",
           operations, counts.snapshots, counts.clones, counts.rollbacks, counts.deletions,
           counts.crashes, counts.fills, counts.comparisons, counts.daemons);
    return 0;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'},
        {"operations", required_argument, NULL, 'o'},
        {"stretch", required_argument, NULL, 't'},
        {"no-links", no_argument, NULL, 'l'},
        {"verbose", no_argument, NULL, 'v'},
        {"pvnfs", required_argument, NULL, 'p'},
        {0},
    };
    bool good = true;
    for (int option; good && (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        fate.lacks_links |= option == 'l';
        verbose |= option == 'v';
        if (option == 'p')
            pvnfs = optarg;
        else if (option != 'l' && option != 'v')
            good = option != '?' && parse_number(optarg, 0, UINT32_MAX,
                                                 option == 's'   ? &seed
                                                 : option == 't' ? &stretch
                                                                 : &wanted);
    }
    if (!good || optind != argc - 1) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    top = argv[optind];
    random_state = seed;
    log_level = verbose ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR;
    return loop_run(&(struct loop_options){0}, run, NULL);
}
