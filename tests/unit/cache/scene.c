#include "tests/unit/cache/scene.h"

struct nas nas;
struct disk *disk;
struct rig rig;
uint8_t data[FILE_SIZE];

const struct cache_options through = {.mode = CACHE_WRITE_THROUGH};
const struct cache_options back = {.mode = CACHE_WRITE_BACK, .drain_delay = 1000 * SECOND};

void change_at_source(unsigned file, int byte)
{
    memset(nas.now[file].words, byte, FILE_SIZE);
    nas.now[file].size = FILE_SIZE;
    nas.now[file].changes++;
}

int set_up(void **state)
{
    static struct vault vault = {.fd = -1};

    rig_vault = &vault;
    nas_init(&nas);
    change_at_source(0, 'a');
    change_at_source(1, 'a');
    disk = disk_new();
    return 0;
}

int tear_down(void **state)
{
    disk_free(disk);
    return 0;
}

void start(struct cache_options options)
{
    assert_int_equal(rig_start(&rig, disk, &nas, options), 0);
}

void assert_reads(struct fs_file *file, int byte)
{
    assert_int_equal(ON(&rig, read, file, &FS_BUF_FLAT(data, FILE_SIZE), 0), FILE_SIZE);
    assert_int_equal(data[0], byte);
    assert_memory_equal(data, data + 1, FILE_SIZE - 1);
}

bool open_and_read(int byte)
{
    unsigned reads = nas.reads;
    struct fs_file *file = rig_open(&rig, 0, FS_READ);
    assert_reads(file, byte);
    ON(&rig, close, file);
    return nas.reads != reads;
}

void write_block(struct fs_file *file, unsigned block, int byte)
{
    memset(data, byte, BLOCK);
    assert_int_equal(ON(&rig, write, file, &FS_BUF_FLAT(data, BLOCK), block * BLOCK, 0), BLOCK);
}

int at_source(unsigned file, unsigned block)
{
    return ((uint8_t *)nas.now[file].words)[block * BLOCK];
}
