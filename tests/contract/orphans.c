/* How the layer for open files without names goes about it, with more than one daemon. */
#include "stack/orphans.h"

#include "core/layer.h"
#include "core/timer.h"
#include "tests/contract/contract.h"

#include <glob.h>

#define OLD_NAME ".pvnfs-orphan-000000000001-0123456789abcdef"

static const struct fs_cred ann = {.uid = 1001, .gid = 2001};
static const struct fs_cred bob = {.uid = 1002, .gid = 2002};

static size_t hidden_in(const char *dir)
{
    glob_t found;
    glob(on_server(text_of("%s/.pvnfs-orphan-*", dir)), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* The first client gives way to one whose orphans layer has other times, and a spy below it. */
static struct fs *usual;
static struct {
    unsigned lookups, renames;
    bool refuses_links;
    const char *watched; /* a name that must be there whenever a rename is sent */
    unsigned times_missing;
} spy;

static int spy_lookup(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *dir,
                      const char *name, struct fs_entry *out)
{
    spy.lookups++;
    return NEXT(fs, lookup, cred, dir, name, out);
}

static int spy_link(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *handle,
                    const struct fs_handle *dir, const char *name, struct fs_attr *out)
{
    return spy.refuses_links ? -EPERM : NEXT(fs, link, cred, handle, dir, name, out);
}

static int spy_rename(struct fs *fs, const struct fs_cred *cred, const struct fs_handle *from_dir,
                      const char *from_name, const struct fs_handle *to_dir, const char *to_name,
                      unsigned flags)
{
    spy.renames++;
    spy.times_missing += spy.watched && access(on_server(spy.watched), F_OK);
    return NEXT(fs, rename, cred, from_dir, from_name, to_dir, to_name, flags);
}

static void use_times(uint64_t renew_every, uint64_t expire_after)
{
    static const struct fs_ops ops = {.lookup = spy_lookup, .link = spy_link, .rename = spy_rename};
    static struct health health = {.name = "third client"};
    struct error error;
    struct fs *backend;
    OK(stack_open_backend(&source, &(struct stack_options){0}, &health, &backend, &error));
    backend = layer_init(must_calloc(1, sizeof(struct layer)), backend, &ops, LAYER_PASSES_ALL);

    leave_test(NULL);
    usual = first.fs;
    first.fs =
        orphans_layer(backend, &(struct orphans_options){health.name, renew_every, expire_after});
    enter_test(NULL);
    memset(&spy, 0, sizeof(spy));
}

static int restore_and_leave(void **state)
{
    leave_test(state);
    FS(destroy);
    first.fs = usual;
    return 0;
}

#define TIMED_TEST(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, enter_test, restore_and_leave)

static void removal_needs_no_lookup_while_nothing_is_open(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, NEVER);
    make_file(TOP, "f", "");
    make_file(TOP, "g", "");
    make_dir(TOP, "d");
    OK(move(TOP, "f", TOP, "g"));
    OK(FS(unlink, &me, TOP, "g"));
    OK(FS(rmdir, &me, TOP, "d"));
    assert_int_equal(spy.lookups, 0);
}

static void a_name_that_is_replaced_is_never_missing(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, NEVER);
    struct fs_file *file = open_file(make_file(TOP, "f", "old"));
    make_file(TOP, "g", "new");
    spy.watched = "f";
    OK(move(TOP, "g", TOP, "f"));
    assert_int_equal(spy.times_missing, 0);
    assert_int_equal(hidden_in("."), 1);
    close_file(file);
    assert_int_equal(hidden_in("."), 0);
}

static void a_source_without_hard_links_keeps_the_file_too(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, NEVER);
    spy.refuses_links = true;
    struct fs_file *file = open_file(make_file(TOP, "f", "old"));
    GIVES(-ENOENT, move(TOP, "g", TOP, "f"));
    assert_holds(find(TOP, "f"), "old");
    make_file(TOP, "g", "new");
    OK(move(TOP, "g", TOP, "f"));
    assert_reads(file, "old");
    assert_holds(find(TOP, "f"), "new");
}

static void hidden_names_are_out_of_reach(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, ORPHANS_EXPIRE_AFTER);
    struct fs_entry entry;
    struct fs_file *file;
    const struct fs_handle *handle = make_file(TOP, "f", "");
    GIVES(-EPERM, try_make(&me, TOP, OLD_NAME, S_IFREG | 0644));
    GIVES(-EPERM, FS(create, &me, TOP, OLD_NAME, 0644, FS_WRITE, &entry, &file));
    GIVES(-EPERM, FS(link, &me, handle, TOP, OLD_NAME, &entry.attr));
    GIVES(-EPERM, move(TOP, "f", TOP, OLD_NAME));

    OK(mknod(on_server(OLD_NAME), S_IFREG | 0644, 0));
    GIVES(-ENOENT, try_lookup(&me, TOP, OLD_NAME));
    GIVES(-ENOENT, FS(unlink, &me, TOP, OLD_NAME));
    GIVES(-ENOENT, move(TOP, OLD_NAME, TOP, "g"));
    make_file(TOP, OLD_NAME "0", "");
    assert_lists(TOP, OLD_NAME "0 f");
    OK(NEXT(first.fs, unlink, &me, TOP, OLD_NAME)); /* its ctime kept it from expiring */
}

static void leave_leftovers(const char *dir, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        OK(mknod(on_server(text_of("%s/.pvnfs-orphan-000000000001-%016x", dir, i)), S_IFREG, 0));
}

static void leftovers_go_when_listed_or_in_the_way(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, MILLISECOND);
    make_dir(TOP, "d");
    leave_leftovers("d", 70);
    leave_leftovers(".", 70);
    coro_sleep(20 * MILLISECOND, "expiry");
    OK(FS(rmdir, &me, TOP, "d"));
    assert_int_equal(hidden_in("."), 70);
    assert_lists(TOP, "");
    assert_int_equal(hidden_in("."), 0);
}

static void a_daemon_never_expires_its_own(void **state)
{
    use_times(ORPHANS_RENEW_EVERY, MILLISECOND);
    struct fs_file *file = open_file(make_file(TOP, "f", "text"));
    OK(FS(unlink, &me, TOP, "f"));
    coro_sleep(20 * MILLISECOND, "expiry");
    assert_lists(TOP, "");
    assert_int_equal(hidden_in("."), 1);
    assert_reads(file, "text");
}

static void await_renewal(const struct fs_handle *handle)
{
    uint64_t before = attr_of(handle).change, deadline = now_ns() + 60 * SECOND;
    while (attr_of(handle).change == before) {
        assert_true(now_ns() < deadline);
        coro_sleep(10 * MILLISECOND, "a renewal");
    }
}

static void another_daemon_moves_an_orphan_and_it_lives_on(void **state)
{
    use_times(200 * MILLISECOND, MILLISECOND);
    const struct fs_handle *dir = make_dir(TOP, "d"), *handle = make_file(dir, "f", "text");
    struct fs_file *file = open_file(handle);
    OK(FS(unlink, &me, dir, "f"));
    await_renewal(handle);

    /* It can lose a race with a renewal. */
    for (int tries = 1; SECOND_FS(rmdir, &me, &second.top, "d"); tries++)
        assert_true(tries < 20);
    assert_int_equal(hidden_in("."), 1);
    await_renewal(handle);
    assert_reads(file, "text");

    close_file(file);
    coro_sleep(20 * MILLISECOND, "expiry");
    assert_lists(TOP, "");
    assert_int_equal(hidden_in("."), 0);
}

static void renewal_leaves_the_mtime_of_a_file_with_another_name(void **state)
{
    use_times(10 * MILLISECOND, NEVER);
    first.fs->features |= FS_LACKS_HANDLES | FS_LACKS_POSIX_TIMES; /* as over SMB */
    const struct fs_handle *handle = make_file(TOP, "f", "text");
    struct fs_attr attr;
    OK(FS(link, &me, handle, TOP, "g", &attr));
    change(handle, (struct fs_change){.set = FS_SET_MTIME, .mtime.tv_sec = 1000000000});
    struct fs_file *file = open_file(handle);
    OK(FS(unlink, &me, TOP, "f"));
    /* The first rename hides it, and the third shows that a renewal has ended. */
    while (spy.renames < 3)
        coro_sleep(MILLISECOND, "a renewal");
    close_file(file);
    assert_int_equal(attr_of(handle).mtime.tv_sec, 1000000000);
}

static void an_orphan_passes_between_users(void **state)
{
    const struct fs_handle *sticky = make_as(&me, TOP, "tmp", S_IFDIR | 01777);
    const struct fs_handle *dir = make_as(&bob, sticky, "d", S_IFDIR | 0700);
    change(dir, (struct fs_change){.set = FS_SET_MODE, .mode = 0777});
    struct fs_file *file = open_by(&first, &ann, make_as(&ann, dir, "f", S_IFREG | 0600), FS_WRITE);
    OK(FS(unlink, &bob, dir, "f"));
    OK(FS(rmdir, &bob, sticky, "d"));
    write_text(file, 0, "text");
    assert_int_equal(hidden_in("tmp"), 1);
    close_file(file); /* where only Ann may delete it */
    assert_int_equal(hidden_in("tmp"), 0);
}

SUITE(orphans, NEEDS_ORPHANS | NEEDS_DIRECTORY | NEEDS_ROOT,
      TIMED_TEST(removal_needs_no_lookup_while_nothing_is_open),
      TIMED_TEST(a_name_that_is_replaced_is_never_missing),
      TIMED_TEST(a_source_without_hard_links_keeps_the_file_too),
      TIMED_TEST(hidden_names_are_out_of_reach), TIMED_TEST(leftovers_go_when_listed_or_in_the_way),
      TIMED_TEST(a_daemon_never_expires_its_own),
      TIMED_TEST(another_daemon_moves_an_orphan_and_it_lives_on),
      TIMED_TEST(renewal_leaves_the_mtime_of_a_file_with_another_name),
      TEST(an_orphan_passes_between_users));
