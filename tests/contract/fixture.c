/* Each test's directory, and the release of what the test took. */
#include "core/list.h"
#include "core/sync.h"
#include "tests/contract/contract.h"

#include <limits.h>

struct held {
    struct list link;
    const struct client *client;
    struct fs_handle handle;
    struct fs_file *file; /* if so, there is no handle */
};

static struct list holdings = {&holdings, &holdings};
static char top_name[32];
static const struct fs_handle *root;

void check_result(int64_t got, int64_t wanted, const char *call, const char *file, int line)
{
    if (got == wanted)
        return;
    print_error("%s\n  gave %lld (%s), not %lld (%s)\n", call, (long long)got,
                got < 0 ? strerrorname_np((int)-got) : "no error", (long long)wanted,
                wanted < 0 ? strerrorname_np((int)-wanted) : "no error");
    _fail(file, line);
}

static struct held *hold(const struct client *client)
{
    struct held *held = must_calloc(1, sizeof(*held));
    held->client = client;
    list_prepend(&holdings, &held->link);
    return held;
}

const struct fs_handle *keep(const struct client *client, const struct fs_entry *entry)
{
    struct held *held = hold(client);
    held->handle = entry->handle;
    return &held->handle;
}

struct fs_file *keep_open(const struct client *client, struct fs_file *file)
{
    return hold(client)->file = file;
}

static struct held *holder_of(const struct fs_file *file)
{
    list_for_each (struct held, held, &holdings, link) {
        if (held->file == file)
            return held;
    }
    abort();
}

static int release(struct held *held)
{
    struct fs *fs = held->client->fs;
    int result = 0;
    if (held->file)
        result = fs->ops->close(fs, held->file);
    else
        fs->ops->forget(fs, &held->handle);
    free(held);
    return result;
}

void close_file(struct fs_file *file)
{
    struct held *held = holder_of(file);
    list_remove(&held->link);
    OK(release(held));
}

static void release_all(void)
{
    for (struct held *held; (held = list_pop(&holdings, struct held, link));)
        release(held);
}

void write_text(struct fs_file *file, uint64_t offset, const char *text)
{
    struct fs *fs = holder_of(file)->client->fs;
    GIVES(strlen(text), fs->ops->write(fs, file, &FS_BUF_FLAT(text, strlen(text)), offset, 0));
}

void assert_reads(struct fs_file *file, const char *text)
{
    struct fs *fs = holder_of(file)->client->fs;
    char got[256] = "";
    GIVES(strlen(text), fs->ops->read(fs, file, &FS_BUF_FLAT(got, sizeof(got) - 1), 0));
    assert_memory_equal(got, text, strlen(text));
}

static const struct fs_handle *root_of(const struct client *client)
{
    struct fs_entry entry;
    OK(client->fs->ops->root(client->fs, &me, &entry));
    assert_true(S_ISDIR(entry.attr.mode));
    return keep(client, &entry);
}

int enter_test(void **state)
{
    uint64_t tag;
    random_bytes(&tag, sizeof(tag));
    snprintf(top_name, sizeof(top_name), "contract-%016llx", (unsigned long long)tag);
    first.top = *make_dir(root_of(&first), top_name);
    second.top = *find_by(&second, root_of(&second), top_name);
    consider_snapshot(true);
    return 0;
}

/* Each directory is first moved up beside the test's, so that depth takes no recursion. */
static unsigned remove_flat(const char *name, unsigned moved)
{
    const struct fs_handle *dir = find(root, name);
    struct catalog catalog;
    catalog_open(&catalog, &first, dir, false);
    while (catalog_step(&catalog, 500))
        continue;
    for (size_t i = 0; i < catalog.count; i++) {
        const char *child = catalog.items[i].name;
        if (fs_check_name(child, strlen(child)) || !FS(unlink, &me, dir, child))
            continue;
        change(find(dir, child), (struct fs_change){.set = FS_SET_MODE, .mode = 0700});
        OK(move(dir, child, root, text_of("%s.%u", top_name, moved++)));
    }
    catalog_close(&catalog);
    OK(FS(rmdir, &me, root, name));
    return moved;
}

int leave_test(void **state)
{
    release_all();
    root = root_of(&first);
    for (unsigned done = 0, moved = remove_flat(top_name, 0); done < moved; done++) {
        AUTO_FREE char *name = must_printf("%s.%u", top_name, done);
        moved = remove_flat(name, moved);
    }
    release_all();
    return 0;
}

const char *text_of(const char *format, ...)
{
    static char texts[8][PATH_MAX];
    static unsigned next;
    char *text = texts[next++ % ARRAY_LEN(texts)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, PATH_MAX, format, arguments);
    va_end(arguments);
    return text;
}

const char *on_server(const char *name)
{
    return text_of("%s/%s/%s", server_directory, top_name, name);
}

static struct {
    void (*work)(unsigned index, void *arg);
    unsigned started, failed;
} crew;

static void run_worker(void *arg)
{
    crew.work(crew.started++, arg);
}

bool worker_check(int64_t got, int64_t wanted, const char *call, int line)
{
    if (got != wanted && crew.failed++ < 5)
        print_error("line %d: %s gave %lld, not %lld\n", line, call, (long long)got,
                    (long long)wanted);
    return got == wanted;
}

void run_workers(unsigned count, void (*work)(unsigned index, void *arg), void *arg)
{
    struct coro_group group = {0};
    crew.work = work;
    crew.started = crew.failed = 0;
    for (unsigned i = 0; i < count; i++)
        coro_group_spawn(&group, run_worker, arg);
    coro_group_wait(&group, "the workers");
    assert_int_equal(crew.failed, 0);
}
