/* The format is cpio's "newc": a header in hexadecimal, a name and data, each padded to 4 bytes. */
#include "cli/run/initramfs.h"

#include "cli/run/embedded.h"
#include "cli/run/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void pad(FILE *archive)
{
    fwrite("\0\0\0", 1, -ftell(archive) & 3, archive);
}

/* The caller writes the `size` bytes of data. With a link count of 1, inode numbers are unused. */
static void begin_entry(FILE *archive, const char *name, mode_t mode, size_t size)
{
    size_t name_size = strlen(name) + 1;
    const size_t fields[13] = {[1] = mode, [4] = 1, [6] = size, [11] = name_size};

    pad(archive);
    fputs("070701", archive);
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        fprintf(archive, "%08zx", fields[i]);
    fwrite(name, 1, name_size, archive);
    pad(archive);
}

static void add_data(FILE *archive, const char *name, const void *data, size_t size)
{
    begin_entry(archive, name, S_IFREG | 0700, size);
    fwrite(data, 1, size, archive);
}

static void add_words(FILE *archive, const char *name, const struct words *words)
{
    size_t size = 0;

    for (size_t i = 0; i < words->count; i++)
        size += strlen(words->at[i]) + 1;
    begin_entry(archive, name, S_IFREG | 0600, size);
    for (size_t i = 0; i < words->count; i++)
        fwrite(words->at[i], 1, strlen(words->at[i]) + 1, archive);
}

static void add_optional_word(FILE *archive, const char *name, const char *word)
{
    add_data(archive, name, word ? word : "", word ? strlen(word) + 1 : 0);
}

static int add_file(FILE *archive, const char *name, const char *path, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    void *data = MAP_FAILED;

    if (fd >= 0 && fstat(fd, &status) == 0)
        data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return error_set(error, -EIO, "cannot read %s: %m", path);
    add_data(archive, name, data, status.st_size);
    munmap(data, status.st_size);
    return 0;
}

static int fill(FILE *archive, const struct kernel *kernel, const struct job *job,
                struct error *error)
{
    AUTO_WORDS struct words modules = {0};

    add_data(archive, "init", run_init_program,
             (uintptr_t)run_init_program_end - (uintptr_t)run_init_program);
    begin_entry(archive, JOB_DIR, S_IFDIR | 0700, 0);
    for (size_t i = 0; i < kernel->modules.count; i++) {
        words_printf(&modules, JOB_DIR "/%s", basename(kernel->modules.at[i]));
        int result = add_file(archive, modules.at[i], kernel->modules.at[i], error);
        if (result < 0)
            return result;
    }
    add_words(archive, JOB_MODULES, &modules);
    add_words(archive, JOB_COMMAND, &job->command);
    add_words(archive, JOB_SHARES, &job->shares);
    add_optional_word(archive, JOB_MODULE_DIR, kernel->module_dir);
    add_optional_word(archive, JOB_TERMINAL, job->terminal);
    begin_entry(archive, "TRAILER!!!", 0, 0);
    return 0;
}

int initramfs_make(const struct kernel *kernel, const struct job *job, struct error *error)
{
    int fd = memfd_create("initramfs", MFD_CLOEXEC);
    FILE *archive = fd < 0 ? NULL : fdopen(fd, "w");
    if (!archive) {
        close_fd(&fd);
        return error_set(error, -errno, "cannot make the initramfs: %m");
    }

    int result = fill(archive, kernel, job, error);
    if (result == 0) {
        result = fflush(archive) || ferror(archive) ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (result < 0)
            result = error_set(error, -EIO, "cannot write the initramfs: %m");
    }
    fclose(archive);
    return result;
}
