/* Reads, writes, and what else touches a file's bytes. */
#include "tests/contract/contract.h"

#include <linux/falloc.h>

static uint8_t wanted[FS_IO_MAX], got[FS_IO_MAX];

static void write_pattern(struct fs_file *file, uint64_t offset, size_t size, unsigned seed)
{
    fill(got, size, offset, seed);
    GIVES(size, FS(write, file, &FS_BUF_FLAT(got, size), offset, 0));
}

static void assert_bytes(struct fs_file *file, uint64_t offset, size_t size)
{
    memset(got, 0xee, size);
    GIVES(size, FS(read, file, &FS_BUF_FLAT(got, size), offset));
    assert_true(!memcmp(got, wanted, size));
}

static void assert_pattern(struct fs_file *file, uint64_t offset, size_t size, unsigned seed)
{
    fill(wanted, size, offset, seed);
    assert_bytes(file, offset, size);
}

static void assert_zeros(struct fs_file *file, uint64_t offset, size_t size)
{
    memset(wanted, 0, size);
    assert_bytes(file, offset, size);
}

static void every_size_comes_back(void **state)
{
    static const size_t sizes[] = {1, 3, 511, 4096, 4097, 65537, FS_IO_MAX - 1, FS_IO_MAX};
    struct fs_file *file = create_file("f", 0644, &me);
    for (unsigned i = 0; i < ARRAY_LEN(sizes); i++) {
        write_pattern(file, 7UL * i, sizes[i], i);
        assert_pattern(file, 7UL * i, sizes[i], i);
    }
}

static void a_read_is_short_only_at_the_end(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    GIVES(0, FS(read, file, &FS_BUF_FLAT(got, 10), 0));
    write_pattern(file, 0, 300000, 1);
    GIVES(300000, FS(read, file, &FS_BUF_FLAT(got, FS_IO_MAX), 0));
    GIVES(1, FS(read, file, &FS_BUF_FLAT(got, 10), 299999));
    GIVES(0, FS(read, file, &FS_BUF_FLAT(got, 10), 300000));
    GIVES(0, FS(read, file, &FS_BUF_FLAT(got, 10), 1ULL << 40));
    GIVES(0, FS(read, file, &FS_BUF_FLAT(got, 0), 0));
    GIVES(0, FS(write, file, &FS_BUF_FLAT(got, 0), 400000, 0));
    assert_int_equal(attr_of(find(TOP, "f")).size, 300000);
}

/* Segments of uneven sizes that run backwards through `memory`, with a byte between each two. */
static struct fs_buf scatter(uint8_t *memory, struct iovec *iov, unsigned count, size_t size)
{
    uint8_t *at = memory + size + count;
    for (size_t i = 0, left = size; i < count; i++) {
        size_t length = i + 1 == count ? left : size / count - i % 3 * 101;
        at -= length + 1;
        iov[i] = (struct iovec){at, length};
        left -= length;
    }
    return (struct fs_buf){.iov = iov, .count = count, .size = size};
}

static void scatter_lists_are_followed(void **state)
{
    static uint8_t memory[FS_IO_MAX + FS_BUF_MAX_SEGMENTS];
    struct iovec iov[FS_BUF_MAX_SEGMENTS], original[FS_BUF_MAX_SEGMENTS];
    struct fs_file *file = create_file("f", 0644, &me);
    struct fs_buf buf = scatter(memory, iov, FS_BUF_MAX_SEGMENTS, FS_IO_MAX);

    fill(wanted, FS_IO_MAX, 5, 1);
    fs_buf_put(&buf, 0, wanted, FS_IO_MAX);
    GIVES(FS_IO_MAX, FS(write, file, &buf, 5, 0));
    memset(memory, 0xee, sizeof(memory)); /* the buffer is the caller's again */
    OK(FS(fsync, file, 0));
    assert_pattern(file, 5, FS_IO_MAX, 1);

    buf = scatter(memory, iov, 200, FS_IO_MAX);
    memcpy(original, iov, sizeof(iov));
    GIVES(FS_IO_MAX - 1000, FS(read, file, &buf, 1005));
    fs_buf_get(&buf, 0, got, FS_IO_MAX - 1000);
    assert_true(!memcmp(got, wanted + 1000, FS_IO_MAX - 1000));
    assert_memory_equal(iov, original, sizeof(iov));
    for (unsigned i = 0; i < buf.count; i++)
        assert_int_equal(((uint8_t *)iov[i].iov_base)[iov[i].iov_len], 0xee);
    assert_int_equal(buf.pins, 0);
}

static void offsets_have_64_bits(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    uint64_t far = (5ULL << 30) + 3;
    write_pattern(file, far, 5000, 1);
    assert_pattern(file, far, 5000, 1);
    assert_zeros(file, far & UINT32_MAX, 5000);
    assert_int_equal(attr_of(find(TOP, "f")).size, far + 5000);

    assert_true(FS(write, file, &FS_BUF_FLAT(got, 10), FS_OFFSET_MAX - 1, 0) < 10);
    assert_true(FS(write, file, &FS_BUF_FLAT(got, 10), UINT64_MAX, 0) < 0);
    assert_true(FS(read, file, &FS_BUF_FLAT(got, 10), UINT64_MAX) <= 0);
    assert_zeros(file, 0, 10);
}

static void more_than_the_write_pool_is_kept(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    for (uint64_t i = 0; i < 20; i++)
        write_pattern(file, i * MIB, MIB, 2);
    close_file(file);
    file = open_file(find(TOP, "f"));
    for (uint64_t i = 0; i < 20; i++)
        assert_pattern(file, i * MIB, MIB, 2);
}

static void open_files_see_each_other(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "");
    struct fs_file *reader = open_by(&first, &me, handle, FS_READ);
    struct fs_file *writer = open_by(&first, &me, handle, FS_WRITE), *both = open_file(handle);
    write_text(writer, 0, "one");
    assert_reads(reader, "one");
    close_file(writer);
    close_file(reader);
    write_text(both, 3, " two");
    assert_reads(both, "one two");
}

static void each_way_to_sync_shows_another_client(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me), *idle = open_file(find(TOP, "f"));
    GIVES(1, FS(write, file, &FS_BUF_FLAT("a", 1), 0, FS_WRITE_STABLE));
    assert_reads(open_second("f"), "a");
    write_text(file, 1, "b");
    OK(FS(flush, idle));
    assert_reads(open_second("f"), "ab");
    write_text(file, 2, "c");
    OK(FS(fsync, file, FS_SYNC_DATA));
    assert_reads(open_second("f"), "abc");
    write_text(file, 3, "d");
    OK(FS(syncfs));
    assert_reads(open_second("f"), "abcd");
    write_text(file, 4, "e");
    close_file(file);
    assert_reads(open_second("f"), "abcde");
}

static void open_sees_what_another_client_closed(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "old");
    assert_reads(open_file(handle), "old");
    struct fs_file *file = open_second("f");
    write_text(file, 0, "newer");
    close_file(file);

    struct fs_attr attr;
    OK(FS(open, &me, handle, FS_READ, &attr, &file));
    assert_reads(keep_open(&first, file), "newer");
    assert_int_equal(attr.size, 5);
}

static void an_open_file_keeps_its_rights(void **state)
{
    const struct fs_handle *handle = make_file(TOP, "f", "");
    struct fs_file *file = open_file(handle);
    change(handle, (struct fs_change){.set = FS_SET_MODE, .mode = 0});
    write_text(file, 0, "text");
    OK(FS(fsync, file, 0));
    assert_reads(file, "text");
}

/* Whether the source did it. It may decline only what the run does not ask of it. */
static bool performed(int64_t result, enum ability ability)
{
    if (result == -EOPNOTSUPP && !(abilities & ability))
        return false;
    OK(MIN(result, 0));
    return true;
}

static void fallocate_reserves_and_punches(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    const struct fs_handle *handle = find(TOP, "f");
    write_pattern(file, 0, 200000, 1);

    bool grown = performed(FS(fallocate, file, 0, 100000, 400000), CAN_ALLOCATE);
    assert_int_equal(attr_of(handle).size, grown ? 500000 : 200000);
    assert_pattern(file, 0, 200000, 1);
    if (grown)
        assert_zeros(file, 200000, 300000);

    int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    bool punched = performed(FS(fallocate, file, punch, 1000, 100000), CAN_ALLOCATE);
    OK(FS(fsync, file, 0));
    if (punched)
        assert_zeros(file, 1000, 100000);
    assert_pattern(file, 0, punched ? 1000 : 101000, 1);
    assert_pattern(file, 101000, 99000, 1);

    GIVES_EITHER(0, -EOPNOTSUPP, FS(fallocate, file, FALLOC_FL_KEEP_SIZE, 0, MIB));
    assert_int_equal(attr_of(handle).size, grown ? 500000 : 200000);
}

static void seek_finds_data_and_holes(void **state)
{
    struct fs_file *file = create_file("f", 0644, &me);
    write_pattern(file, 0, 4096, 1);
    write_pattern(file, 16 * MIB, 4096, 1);
    int64_t hole = FS(seek, file, 0, SEEK_HOLE);
    if (!performed(hole, CAN_SEE_HOLES))
        return;
    assert_in_range(hole, 4096, 4 * MIB);
    GIVES(10, FS(seek, file, 10, SEEK_DATA));
    GIVES(8 * MIB, FS(seek, file, 8 * MIB, SEEK_HOLE));
    GIVES(16 * MIB, FS(seek, file, 8 * MIB, SEEK_DATA));
    GIVES(16 * MIB + 4096, FS(seek, file, 16 * MIB, SEEK_HOLE));
    GIVES(-ENXIO, FS(seek, file, 16 * MIB + 4096, SEEK_DATA));
    GIVES(-ENXIO, FS(seek, file, 17 * MIB, SEEK_HOLE));
    change(find(TOP, "f"), (struct fs_change){.set = FS_SET_SIZE, .size = 64 * MIB});
    GIVES(-ENXIO, FS(seek, file, 32 * MIB, SEEK_DATA));
}

static void copy_moves_the_latest_bytes(void **state)
{
    struct fs_file *from = create_file("from", 0644, &me), *to = create_file("to", 0644, &me);
    write_pattern(from, 0, 300000, 1);
    write_pattern(to, 0, 1000, 2);
    for (uint64_t done = 0; done < 299900;) {
        int64_t count = FS(copy, from, 100 + done, to, 500 + done, MIB);
        if (!performed(count, CAN_COPY))
            return;
        assert_in_range(count, 1, 299900 - done);
        done += (uint64_t)count;
    }
    GIVES(0, FS(copy, from, 300000, to, 0, 10));
    GIVES(0, FS(copy, from, 0, to, 0, 0));
    OK(FS(fsync, to, 0));
    assert_int_equal(attr_of(find(TOP, "to")).size, 300400);
    assert_pattern(to, 0, 500, 2);
    fill(wanted, 299900, 100, 1);
    assert_bytes(to, 500, 299900);
}

SUITE(data, 0, TEST(every_size_comes_back), TEST(a_read_is_short_only_at_the_end),
      TEST(scatter_lists_are_followed), TEST(offsets_have_64_bits),
      TEST(more_than_the_write_pool_is_kept), TEST(open_files_see_each_other),
      TEST(each_way_to_sync_shows_another_client), TEST(open_sees_what_another_client_closed),
      TEST(an_open_file_keeps_its_rights), TEST(fallocate_reserves_and_punches),
      TEST(seek_finds_data_and_holes), TEST(copy_moves_the_latest_bytes));
