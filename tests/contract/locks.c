#include "tests/contract/contract.h"

#define END FS_OFFSET_MAX
#define LOCK(owner, type, start, end) (&(struct fs_lock){owner, start, end, type})

/* Makes the file "f". Without locks, checks that the source says so and returns NULL. */
static struct fs_file *lockable(void)
{
    struct fs_file *file = create_file("f", 0644, &me);
    if (first.fs->features & FS_HAS_LOCKS)
        return file;
    assert_false(abilities & CAN_LOCK);
    GIVES(-EOPNOTSUPP, FS(lock, file, LOCK(1, F_WRLCK, 0, END)));
    GIVES(-EOPNOTSUPP, FS(test_lock, file, LOCK(1, F_WRLCK, 0, END)));
    return NULL;
}

static void release(struct fs_file *file, uint64_t owner)
{
    OK(FS(lock, file, LOCK(owner, F_UNLCK, 0, END)));
}

/* A letter for each of the first bytes: how an owner that holds nothing finds it locked. */
static void assert_locked(struct fs_file *file, const char *map)
{
    char got[16] = "";
    for (size_t i = 0; map[i]; i++) {
        struct fs_lock lock = *LOCK(99, F_WRLCK, i, i);
        OK(FS(test_lock, file, &lock));
        got[i] = (char)(lock.type == F_UNLCK ? '.' : lock.type == F_RDLCK ? 'r' : 'w');
    }
    assert_string_equal(got, map);
}

static void owners_exclude_each_other(void **state)
{
    struct fs_file *file = lockable();
    if (!file)
        return;
    release(file, 1); /* holds nothing yet */
    OK(FS(lock, file, LOCK(1, F_WRLCK, 10, 19)));
    GIVES(-EAGAIN, FS(lock, file, LOCK(2, F_RDLCK, 19, 30)));
    GIVES(-EAGAIN, FS(lock, file, LOCK(2, F_WRLCK, 0, END)));
    OK(FS(lock, file, LOCK(2, F_WRLCK, 20, END)));
    GIVES(-EAGAIN, FS(lock, file, LOCK(1, F_RDLCK, END, END)));

    OK(FS(lock, file, LOCK(1, F_RDLCK, 0, 5)));
    OK(FS(lock, file, LOCK(2, F_RDLCK, 0, 5)));
    GIVES(-EAGAIN, FS(lock, file, LOCK(2, F_WRLCK, 0, 5)));
    release(file, 1);
    assert_locked(file, "rrrrrr......");
    OK(FS(lock, file, LOCK(2, F_WRLCK, 0, END)));
    release(file, 2);
}

static void test_lock_names_the_obstacle(void **state)
{
    struct fs_file *file = lockable();
    if (!file)
        return;
    OK(FS(lock, file, LOCK(1, F_WRLCK, 10, 19)));
    OK(FS(lock, file, LOCK(1, F_RDLCK, 1ULL << 40, END)));
    const struct fs_lock cases[][2] = {
        {*LOCK(2, F_RDLCK, 0, END), *LOCK(0, F_WRLCK, 10, 19)},
        {*LOCK(2, F_WRLCK, 20, END), *LOCK(0, F_RDLCK, 1ULL << 40, END)},
        {*LOCK(2, F_RDLCK, 20, END), {.type = F_UNLCK}},
        {*LOCK(1, F_WRLCK, 0, END), {.type = F_UNLCK}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct fs_lock lock = cases[i][0];
        OK(FS(test_lock, file, &lock));
        assert_int_equal(lock.type, cases[i][1].type);
        if (lock.type == F_UNLCK)
            continue;
        assert_int_equal(lock.start, cases[i][1].start);
        assert_int_equal(lock.end, cases[i][1].end);
    }
    release(file, 1);
}

static void an_owners_locks_merge_split_and_convert(void **state)
{
    struct fs_file *file = lockable();
    if (!file)
        return;
    OK(FS(lock, file, LOCK(1, F_WRLCK, 1, 4)));
    OK(FS(lock, file, LOCK(1, F_WRLCK, 3, 8)));
    assert_locked(file, ".wwwwwwww.");
    OK(FS(lock, file, LOCK(1, F_UNLCK, 4, 5)));
    OK(FS(lock, file, LOCK(1, F_RDLCK, 2, 2)));
    assert_locked(file, ".wrw..www.");
    OK(FS(lock, file, LOCK(1, F_RDLCK, 0, 6)));
    assert_locked(file, "rrrrrrrww.");
    release(file, 1);
    assert_locked(file, "..........");
}

static void locks_belong_to_the_object(void **state)
{
    struct fs_file *file = lockable();
    if (!file)
        return;
    struct fs_file *reader = open_by(&first, &me, find(TOP, "f"), FS_READ);
    struct fs_file *writer = open_by(&first, &me, find(TOP, "f"), FS_WRITE);
    OK(FS(lock, reader, LOCK(1, F_RDLCK, 0, 3)));
    OK(FS(lock, writer, LOCK(1, F_WRLCK, 2, 5)));
    OK(FS(lock, file, LOCK(2, F_WRLCK, 7, 7)));
    assert_locked(file, "rrwwww.w");
    release(reader, 1);
    close_file(reader);
    close_file(writer);
    assert_locked(file, ".......w");
    release(file, 2);
}

static void locks_hold_against_another_client(void **state)
{
    struct fs_file *file = lockable();
    if (!file)
        return;
    struct fs_file *theirs = open_second("f");
    OK(FS(lock, file, LOCK(1, F_WRLCK, 0, END)));
    GIVES(-EAGAIN, SECOND_FS(lock, theirs, LOCK(1, F_RDLCK, 5, 5)));
    write_text(file, 0, "under lock");
    release(file, 1);

    OK(SECOND_FS(lock, theirs, LOCK(1, F_RDLCK, 1, 2)));
    assert_reads(theirs, "under lock");
    assert_locked(file, ".rr.");
    OK(SECOND_FS(lock, theirs, LOCK(1, F_UNLCK, 0, END)));
}

struct contest {
    struct fs_file *file;
    unsigned winners;
};

static void contend(unsigned index, void *arg)
{
    struct contest *contest = arg;
    WORKER_CHECK(0, FS(lock, contest->file, LOCK(index / 2, F_WRLCK, 1 + index, 1 + index)));
    int result = index % 2 ? -EAGAIN : FS(lock, contest->file, LOCK(index / 2, F_WRLCK, 0, 0));
    contest->winners += !result;
    WORKER_CHECK(result ? -EAGAIN : 0, result);
}

static void one_of_many_contenders_wins(void **state)
{
    struct contest contest = {.file = lockable()};
    if (!contest.file)
        return;
    run_workers(12, contend, &contest);
    assert_int_equal(contest.winners, 1);
    assert_locked(contest.file, "wwwwwwwwwwwww.");
    for (uint64_t owner = 0; owner < 6; owner++)
        release(contest.file, owner);
    assert_locked(contest.file, "..............");
}

SUITE(locks, 0, TEST(owners_exclude_each_other), TEST(test_lock_names_the_obstacle),
      TEST(an_owners_locks_merge_split_and_convert), TEST(locks_belong_to_the_object),
      TEST(locks_hold_against_another_client), TEST(one_of_many_contenders_wins));
