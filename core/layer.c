#include "core/layer.h"

#include "core/log.h"

#include <stdlib.h>

typedef const struct fs_cred *cred_t;
typedef const struct fs_handle *handle_t;
typedef struct fs_file *file_t;

/* Class, result, name, parameters after the first, and the same again as arguments. */
/* clang-format off */
#define OPERATIONS(X) \
    X(FILE_USE, void, forget, (handle_t a), (a)) \
    X(FILE_USE, int, close, (file_t a), (a)) \
    X(FILE_USE, ssize_t, read, (file_t a, struct fs_buf *b, uint64_t c), (a, b, c)) \
    X(FILE_USE, int, flush, (file_t a), (a)) \
    X(FILE_USE, int, fsync, (file_t a, unsigned b), (a, b)) \
    X(FILE_USE, int, syncfs, (), ()) \
    X(FILE_USE, void, abandon, (), ()) \
    X(FILE_USE, int64_t, seek, (file_t a, uint64_t b, int c), (a, b, c)) \
    X(FILE_USE, void, closedir, (file_t a), (a)) \
    X(FILE_USE, int, fsyncdir, (file_t a), (a)) \
    X(FILE_USE, int, lock, (file_t a, const struct fs_lock *b), (a, b)) \
    X(FILE_USE, int, test_lock, (file_t a, struct fs_lock *b), (a, b)) \
    X(FILE_CHANGES, ssize_t, write, (file_t a, struct fs_buf *b, uint64_t c, unsigned d), \
      (a, b, c, d)) \
    X(FILE_CHANGES, int, fallocate, (file_t a, int b, uint64_t c, uint64_t d), (a, b, c, d)) \
    X(FILE_CHANGES, int64_t, copy, (file_t a, uint64_t b, file_t c, uint64_t d, uint64_t e), \
      (a, b, c, d, e)) \
    X(QUESTIONS, int, root, (cred_t a, struct fs_entry *b), (a, b)) \
    X(QUESTIONS, int, lookup, (cred_t a, handle_t b, const char *c, struct fs_entry *d), \
      (a, b, c, d)) \
    X(QUESTIONS, int, getattr, (cred_t a, handle_t b, file_t c, struct fs_attr *d), (a, b, c, d)) \
    X(QUESTIONS, int, readlink, (cred_t a, handle_t b, char c[FS_TARGET_MAX + 1]), (a, b, c)) \
    X(QUESTIONS, int, statfs, (cred_t a, handle_t b, struct fs_space *c), (a, b, c)) \
    X(QUESTIONS, int, opendir, (cred_t a, handle_t b, file_t *c), (a, b, c)) \
    X(QUESTIONS, int, readdir, (file_t a, struct fs_listing *b), (a, b)) \
    X(QUESTIONS, int, getxattr, (cred_t a, handle_t b, const char *c, void *d, size_t e), \
      (a, b, c, d, e)) \
    X(QUESTIONS, int, listxattr, (cred_t a, handle_t b, char *c, size_t d), (a, b, c, d)) \
    X(CHANGES, int, setattr, \
      (cred_t a, handle_t b, file_t c, const struct fs_change *d, struct fs_attr *e), \
      (a, b, c, d, e)) \
    X(CHANGES, int, make, \
      (cred_t a, handle_t b, const char *c, const struct fs_new *d, struct fs_entry *e), \
      (a, b, c, d, e)) \
    X(CHANGES, int, create, \
      (cred_t a, handle_t b, const char *c, uint32_t d, unsigned e, struct fs_entry *f, file_t *g), \
      (a, b, c, d, e, f, g)) \
    X(CHANGES, int, link, (cred_t a, handle_t b, handle_t c, const char *d, struct fs_attr *e), \
      (a, b, c, d, e)) \
    X(CHANGES, int, unlink, (cred_t a, handle_t b, const char *c), (a, b, c)) \
    X(CHANGES, int, rmdir, (cred_t a, handle_t b, const char *c), (a, b, c)) \
    X(CHANGES, int, rename, \
      (cred_t a, handle_t b, const char *c, handle_t d, const char *e, unsigned f), \
      (a, b, c, d, e, f)) \
    X(CHANGES, int, open, (cred_t a, handle_t b, unsigned c, struct fs_attr *d, file_t *e), \
      (a, b, c, d, e)) \
    X(CHANGES, int, setxattr, \
      (cred_t a, handle_t b, const char *c, const void *d, size_t e, int f), (a, b, c, d, e, f)) \
    X(CHANGES, int, removexattr, (cred_t a, handle_t b, const char *c), (a, b, c))
/* clang-format on */

#define AFTER_FIRST(...) __VA_OPT__(, ) __VA_ARGS__

#define DEFINE_PASS(class, result, name, parameters, arguments)                                    \
    static result pass_##name(struct fs *fs AFTER_FIRST parameters)                                \
    {                                                                                              \
        return layer_next(fs)->ops->name(layer_next(fs) AFTER_FIRST arguments);                    \
    }
OPERATIONS(DEFINE_PASS)

static void pass_content(struct fs *fs, handle_t handle, file_t file, struct fs_content *out)
{
    fs_content(layer_next(fs), handle, file, out);
}

static bool pass_recall(struct fs *fs, cred_t cred, handle_t dir, uint64_t *age,
                        struct fs_attr *out)
{
    return fs_recall(layer_next(fs), cred, dir, age, out);
}

static bool pass_defers(struct fs *fs, file_t file)
{
    return fs_defers(layer_next(fs), file);
}

static int pass_hold(struct fs *fs)
{
    return fs_hold(layer_next(fs));
}

static void pass_release(struct fs *fs)
{
    fs_release(layer_next(fs));
}

static int pass_check_writer(struct fs *fs)
{
    return fs_check_writer(layer_next(fs));
}

static bool pass_lasts(struct fs *fs, handle_t handle)
{
    return fs_handle_lasts(layer_next(fs), handle);
}

static int pass_get_acl(struct fs *fs, cred_t cred, handle_t handle, struct fs_acl *out)
{
    return fs_get_acl(layer_next(fs), cred, handle, out);
}

static int pass_set_acl(struct fs *fs, cred_t cred, handle_t handle, const void *list, size_t size)
{
    return fs_set_acl(layer_next(fs), cred, handle, list, size);
}

static void pass_note_log(struct fs *fs, bool is_in_use)
{
    fs_note_log(layer_next(fs), is_in_use);
}

static void pass_note_data_dir(struct fs *fs, const struct fs_handle *dir)
{
    fs_note_data_dir(layer_next(fs), dir);
}

static void destroy(struct fs *fs)
{
    NEXT(fs, destroy);
    free(container_of(fs, struct layer, fs));
}

static void check_passes(unsigned allowed, const char *name)
{
    if (!allowed)
        log_fatal("a layer lacks its own %s", name);
}

#define FILL(class, result, name, parameters, arguments)                                           \
    ops->name = ops->name ?: (check_passes(passes & LAYER_PASSES_##class, #name), pass_##name);

struct fs *layer_init(struct layer *layer, struct fs *next, const struct fs_ops *own,
                      unsigned passes)
{
    *layer = (struct layer){.fs = *next, .next = next, .ops = *own};
    struct fs_ops *ops = &layer->ops;
    OPERATIONS(FILL)
    FILL(FILE_USE, , content, , )
    ops->recall = ops->recall ?: passes & LAYER_PASSES_QUESTIONS ? pass_recall : NULL;
    ops->defers = ops->defers ?: passes & LAYER_PASSES_FILE_USE ? pass_defers : NULL;
    ops->hold = ops->hold ?: pass_hold;
    ops->release = ops->release ?: pass_release;
    ops->check_writer = ops->check_writer ?: pass_check_writer;
    ops->lasts = ops->lasts ?: pass_lasts;
    ops->get_acl = ops->get_acl ?: pass_get_acl;
    ops->set_acl = ops->set_acl ?: passes & LAYER_PASSES_CHANGES ? pass_set_acl : NULL;
    ops->note_log = ops->note_log ?: pass_note_log;
    ops->note_data_dir = ops->note_data_dir ?: pass_note_data_dir;
    ops->destroy = ops->destroy ?: destroy;
    layer->fs.ops = ops;
    return &layer->fs;
}

struct timed_layer {
    struct layer layer;
    enum timed_stage stage;
};

#define DEFINE_TIMED(class, result, name, parameters, arguments)                                   \
    static result timed_##name(struct fs *fs AFTER_FIRST parameters)                               \
    {                                                                                              \
        TIMED_AS(container_of(fs, struct timed_layer, layer.fs)->stage);                           \
        return pass_##name(fs AFTER_FIRST arguments);                                              \
    }
OPERATIONS(DEFINE_TIMED)

#define LIST_TIMED(class, result, name, parameters, arguments) .name = timed_##name,

struct fs *timed_layer(struct fs *next, enum timed_stage stage)
{
    static const struct fs_ops ops = {OPERATIONS(LIST_TIMED)};
    struct timed_layer *timed = must_calloc(1, sizeof(*timed));
    timed->stage = stage;
    return layer_init(&timed->layer, next, &ops, LAYER_PASSES_ALL);
}
