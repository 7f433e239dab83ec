#include "cli/run/kernel.h"

#include "cli/run/child.h"
#include "cli/run/embedded.h"
#include "core/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The cloud flavour is a third of the size, boots sooner, and has virtio, ext4, NFS and CIFS. */
static const struct series {
    const char *name;
    const char *package;
} known_series[] = {
    {"6.1", "linux-image-cloud-amd64"},
    {"6.12", "linux-image-6.12-cloud-amd64"},
};

char *cache_path(const char *name, struct error *error)
{
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char *path;

    if (base && base[0] == '/') {
        path = must_printf("%s/pvnfs/%s", base, name);
    } else if (home && home[0] == '/') {
        path = must_printf("%s/.cache/pvnfs/%s", home, name);
    } else {
        error_format(error, "there is no cache directory: set HOME or XDG_CACHE_HOME");
        return NULL;
    }
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0755) < 0 && errno != EEXIST) {
            error_format(error, "cannot make %s: %m; set XDG_CACHE_HOME to a directory of yours",
                         path);
            free(path);
            return NULL;
        }
        *slash = '/';
    }
    return path;
}

static int fetch(const struct series *series, const char *directory, struct error *error)
{
    AUTO_WORDS struct words command = {0};
    AUTO_CHILD struct child script = CHILD_NONE;

    if (isatty(STDERR_FILENO))
        log_info("fetching Linux %s into %s", series->name, directory);
    words_add_each(&command, "sh", "-c", run_fetch_kernel_script, "fetch-kernel", series->package,
                   directory);
    int result = child_start(&script, &command, false, error);
    if (result == 0)
        result = child_wait(&script, NEVER);
    if (result < 0 || script.status == 0)
        return result;
    child_show_log(&script);
    return error_set(error, -EIO,
                     "cannot fetch %s, which takes apt, kmod and Debian 12's archive; "
                     "or give --kernel the path of an image",
                     series->package);
}

static int find_series(struct kernel *kernel, const struct series *series, struct error *error)
{
    AUTO_FREE char *name = must_printf("linux-%s", series->name);
    AUTO_FREE char *directory = cache_path(name, error);
    if (!directory)
        return -ENOENT;

    AUTO_FREE char *link = must_printf("%s/kernel", directory);
    int result = access(link, F_OK) == 0 ? 0 : fetch(series, directory, error);
    if (result == 0 && !(kernel->image = realpath(link, NULL)))
        return error_set(error, -ENOENT, "cannot use %s: %m; remove %s", link, directory);
    return result;
}

static int find_image(struct kernel *kernel, const char *name, struct error *error)
{
    for (size_t i = 0; i < ARRAY_LEN(known_series); i++) {
        if (!strcmp(name, known_series[i].name))
            return find_series(kernel, &known_series[i], error);
    }
    kernel->image = realpath(name, NULL);
    if (!kernel->image)
        return error_set(error, -ENOENT,
                         "cannot use the kernel '%s': %m; give 6.1, 6.12 or the path of an image",
                         name);
    return 0;
}

static bool starts_boot_module(const char *line)
{
    static const char *const needed[] = {"/virtio_pci.ko", "/virtio_console.ko", "/virtiofs.ko"};

    for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
        if (memmem(line, strcspn(line, ":"), needed[i], strlen(needed[i])))
            return true;
    }
    return false;
}

/* A line of modules.dep names a module, then all that it needs; they load from last to first. */
static void add_modules(struct kernel *kernel, const char *directory, char *line)
{
    AUTO_WORDS struct words paths = {0};

    for (char *word; (word = strsep(&line, ": \n"));) {
        if (*word)
            words_printf(&paths, "%s/%s", directory, word);
    }
    for (size_t i = paths.count; i-- > 0;) {
        if (!words_contain(&kernel->modules, paths.at[i]))
            words_add(&kernel->modules, paths.at[i]);
    }
}

/* ROOT/boot/vmlinuz-VERSION goes with ROOT/lib/modules/VERSION. Others must do without modules. */
static int find_modules(struct kernel *kernel, struct error *error)
{
    const char *name = strrchr(kernel->image, '/'), *dash = strchr(name, '-');
    AUTO_FREE char *beside =
        must_printf("%.*s/../lib/modules", (int)(name - kernel->image), kernel->image);
    AUTO_FREE char *directory = dash ? must_printf("%s/%s", beside, dash + 1) : NULL;
    if (!directory || access(directory, F_OK) < 0)
        return 0;
    kernel->module_dir = realpath(beside, NULL);

    AUTO_FREE char *path = must_printf("%s/modules.dep", directory);
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, -errno, "cannot read %s: %m; depmod makes it", path);
    AUTO_FREE char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        if (starts_boot_module(line))
            add_modules(kernel, directory, line);
    }
    fclose(file);
    return 0;
}

int kernel_find(struct kernel *kernel, const char *name, struct error *error)
{
    int result = find_image(kernel, name, error);
    return result < 0 ? result : find_modules(kernel, error);
}

void kernel_free(struct kernel *kernel)
{
    free(kernel->image);
    free(kernel->module_dir);
    words_free(&kernel->modules);
}
