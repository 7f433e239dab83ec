#include "stack/snapshots.h"

#include "core/layer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static YIELDS int open_text(const char *text, const struct stack_options *options,
                            struct health *health, struct fs **out, struct error *error)
{
    AUTO_FREE struct source *source = must_calloc(1, sizeof(*source));
    return source_parse(text, source, error)
               ?: stack_open_backend(source, options, health, out, error);
}

static YIELDS int reach(const struct snapshot_options *options, const char *text, bool to_write,
                        struct fs **out, struct error *error)
{
    const struct snapshot_setup *setup = options->context;
    struct stack_options stack = *setup->stack;
    stack.readonly = !to_write;
    stack.vault = NULL; /* the origin is only read, and is opened afresh by each process */
    int result = open_text(text, &stack, setup->health, out, error);
    if (result == 0)
        *out = timed_layer(*out, TIMED_NAS);
    return result;
}

void snapshot_setup(struct snapshot_setup *out, const struct source *source,
                    const struct stack_options *options, enum snapshot_use use,
                    struct health *health)
{
    *out = (struct snapshot_setup){.stack = options, .health = health};
    if (use == USE_SERVING)
        snprintf(out->who, sizeof(out->who), "share %s", health->name);
    else
        snprintf(out->who, sizeof(out->who), "a pvnfs command");
    out->options = (struct snapshot_options){
        .who = out->who,
        .server = source->kind == SOURCE_NFS ? source->nfs.host : NULL,
        .snapshot = options->snapshot,
        .readonly = options->readonly || use == USE_READING,
        .shared = options->shared,
        .managing = use != USE_SERVING,
        .take_over = use == USE_TAKING_OVER,
        .reach = reach,
        .context = out,
    };
}

int stack_open_snapshots(const struct source *source, const struct stack_options *options,
                         enum snapshot_use use, struct health *health, struct fs **out,
                         struct error *error)
{
    struct snapshot_setup setup;
    struct fs *backend;
    snapshot_setup(&setup, source, options, use, health);
    return stack_open_backend(source, options, health, &backend, error)
               ?: snapshot_open(timed_layer(backend, TIMED_NAS), &setup.options, out, error);
}

/* Does its best: opening the directory afterwards says what is wrong. */
static YIELDS void make_last_directory(const char *text, const struct stack_options *options,
                                       struct health *health)
{
    bool is_url = strstr(text, "://");
    size_t end = is_url ? strcspn(text, "?") : strlen(text);
    const char *query = text + end;
    while (end && text[end - 1] == '/')
        end--;
    const char *slash = memrchr(text, '/', end);
    if (!slash)
        return;
    AUTO_FREE char *parent = must_printf("%.*s%s", (int)(slash + 1 - text), text, query);
    AUTO_FREE char *name = must_printf("%.*s", (int)(text + end - slash - 1), slash + 1);
    struct fs_entry root, made;
    struct fs_cred me;
    struct error error;
    struct fs *fs;
    if (fs_check_name(name, strlen(name)) < 0 || (is_url && strchr(name, '%')) ||
        open_text(parent, options, health, &fs, &error) != 0)
        return;

    fs_cred_of_process(&me);
    if (fs->ops->root(fs, &me, &root) == 0) {
        if (!fs->ops->make(fs, &me, &root.handle, name, &(struct fs_new){S_IFDIR | 0755}, &made))
            fs->ops->forget(fs, &made.handle);
        fs->ops->forget(fs, &root.handle);
    }
    fs->ops->destroy(fs);
}

int stack_open_place(const char *text, bool make, const struct stack_options *options,
                     struct health *health, struct fs **out, struct error *error)
{
    if (make)
        make_last_directory(text, options, health);
    return open_text(text, options, health, out, error);
}

void each_local_origin(const char *directory, void (*visit)(void *arg, const char *origin),
                       void *arg)
{
    char origin[PATH_MAX];
    for (unsigned depth = 0; depth < CLONE_DEPTH_MAX; depth++, directory = origin) {
        AUTO_FREE char *path = must_printf("%s/" STORE_NAME "/" ORIGIN_NAME, directory);
        struct stat status;
        FILE *file = !lstat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
        bool is_local = file && fgets(origin, sizeof(origin), file) && origin[0] == '/';
        if (file)
            fclose(file);
        if (!is_local)
            return;
        origin[strcspn(origin, "\r\n")] = '\0';
        AUTO_FREE char *store = must_printf("%s/" STORE_NAME, origin);
        if (lstat(store, &status) < 0 || !S_ISDIR(status.st_mode))
            return;
        visit(arg, origin);
    }
}
