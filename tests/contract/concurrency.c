/* Operations that run beside each other. */
#include "tests/contract/contract.h"

enum {
    PIECE = 5000, /* so that neighbours share pages */
    CROWD = 150,  /* more than a server has slots */
};

static void write_and_read_pieces(unsigned index, void *file)
{
    uint8_t wanted[PIECE], got[PIECE];
    uint64_t offset = (uint64_t)index * PIECE;
    for (unsigned round = 0; round < 4; round++) {
        fill(wanted, PIECE, offset, round);
        WORKER_CHECK(PIECE, FS(write, file, &FS_BUF_FLAT(wanted, PIECE), offset, 0));
        if ((index + round) % 16 == 0)
            WORKER_CHECK(0, FS(fsync, file, 0));
        WORKER_CHECK(PIECE, FS(read, file, &FS_BUF_FLAT(got, PIECE), offset));
        WORKER_CHECK(0, memcmp(got, wanted, PIECE));
    }
}

static void many_transfers_share_a_file(void **state)
{
    static uint8_t wanted[CROWD * PIECE], got[CROWD * PIECE];
    struct fs_file *file = create_file("f", 0644, &me);
    run_workers(CROWD, write_and_read_pieces, file);
    close_file(file);
    fill(wanted, sizeof(wanted), 0, 3);
    GIVES(sizeof(got), SECOND_FS(read, open_second("f"), &FS_BUF_FLAT(got, sizeof(got)), 0));
    assert_true(!memcmp(got, wanted, sizeof(got)));
}

static void open_use_close(unsigned index, void *handle)
{
    for (unsigned round = 0; round < 12; round++) {
        unsigned access = 1 + (index + round) % 3;
        struct fs_attr attr;
        struct fs_file *file;
        struct fs_buf byte = FS_BUF_FLAT(&(char){'x'}, 1);
        WORKER_CHECK(0, FS(open, &me, handle, access, &attr, &file));
        ssize_t count = access & FS_WRITE ? FS(write, file, &byte, 0, 0) : FS(read, file, &byte, 0);
        WORKER_CHECK(0, FS(close, file));
        WORKER_CHECK(1, count);
    }
}

static void opens_and_closes_overlap(void **state)
{
    struct fs_handle handle = *make_file(TOP, "f", "x");
    run_workers(2, open_use_close, &handle);
    run_workers(16, open_use_close, &handle);
}

static void claim_name(unsigned index, void *winners)
{
    const struct client *client = index % 2 ? &first : &second;
    struct fs *fs = client->fs;
    struct fs_entry entry;
    struct fs_file *file;
    int result = fs->ops->create(fs, &me, &client->top, "f", 0644, FS_WRITE, &entry, &file);
    if (result == -EEXIST)
        return;
    WORKER_CHECK(0, result);
    ++*(unsigned *)winners;
    WORKER_CHECK(0, fs->ops->close(fs, file));
    fs->ops->forget(fs, &entry.handle);
}

static void one_of_many_creators_wins(void **state)
{
    for (int round = 0; round < 5; round++) {
        unsigned winners = 0;
        run_workers(16, claim_name, &winners);
        assert_int_equal(winners, 1);
        OK(FS(unlink, &me, TOP, "f"));
    }
}

struct tree {
    const struct fs_handle *outer, *inner, *file;
    unsigned movers;
};

static void move_to_and_fro(const struct fs_handle *dir, const char *one, const char *another)
{
    for (int round = 0; round < 40; round++) {
        WORKER_CHECK(0, move(dir, one, dir, another));
        WORKER_CHECK(0, move(dir, another, dir, one));
    }
}

static void move_or_use(unsigned index, void *arg)
{
    struct tree *tree = arg;
    if (index < 2) {
        move_to_and_fro(index ? TOP : tree->inner, index ? "outer" : "f", "away");
        tree->movers--;
    }
    for (int round = 0; index >= 2 && tree->movers && round < 500; round++) {
        struct fs_entry entry;
        WORKER_CHECK(0, FS(lookup, &me, tree->outer, "inner", &entry));
        FS(forget, &entry.handle);
        WORKER_CHECK(true, fs_handle_equal(&entry.handle, tree->inner));
        WORKER_CHECK(0, try_getattr(tree->file));
        WORKER_CHECK(
            0, try_change(&me, tree->file, (struct fs_change){.set = FS_SET_MODE, .mode = 0600}));
    }
}

static void handles_work_during_renames(void **state)
{
    struct tree tree = {.outer = make_dir(TOP, "outer"), .movers = 2};
    tree.inner = make_dir(tree.outer, "inner");
    tree.file = make_file(tree.inner, "f", "");
    run_workers(6, move_or_use, &tree);
}

static void live_a_life(unsigned index, void *other_dir)
{
    char name[16];
    snprintf(name, sizeof(name), "%u", index);
    const struct fs_handle *from = index % 2 ? TOP : other_dir, *to = index % 2 ? other_dir : TOP;
    for (int round = 0; round < 3; round++) {
        WORKER_CHECK(0, try_make(&me, from, name, S_IFREG | 0644));
        WORKER_CHECK(0, move(from, name, to, name));
        WORKER_CHECK(-ENOENT, try_lookup(&me, from, name));
        WORKER_CHECK(0, FS(unlink, &me, to, name));
    }
}

static void names_cross_between_directories(void **state)
{
    struct fs_handle dir = *make_dir(TOP, "d");
    run_workers(40, live_a_life, &dir);
    assert_lists(TOP, "d");
    assert_lists(&dir, "");
}

struct handover {
    const struct fs_handle *file, *dir;
    int linked;
};

static void link_or_unlink(unsigned index, void *arg)
{
    struct handover *handover = arg;
    struct fs_attr attr;
    if (index)
        handover->linked = FS(link, &me, handover->file, handover->dir, "f", &attr);
    else
        WORKER_CHECK(0, FS(unlink, &me, TOP, "f"));
}

static void a_link_that_beats_an_unlink_keeps_the_handle(void **state)
{
    struct handover handover = {.dir = make_dir(TOP, "d")};
    for (int round = 0; round < 100; round++) {
        handover.file = make_as(&me, TOP, "f", S_IFREG | 0644);
        run_workers(2, link_or_unlink, &handover);
        if (handover.linked < 0)
            continue;
        assert_same(handover.file, find(handover.dir, "f"));
        OK(FS(unlink, &me, handover.dir, "f"));
    }
    assert_lists(handover.dir, "");
}

SUITE(concurrency, 0, TEST(a_link_that_beats_an_unlink_keeps_the_handle),
      TEST(many_transfers_share_a_file), TEST(opens_and_closes_overlap),
      TEST(one_of_many_creators_wins), TEST(handles_work_during_renames),
      TEST(names_cross_between_directories));
