/* The guest's end of the serial port to `pvnfs run`. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/run/init/init.h"
#include "cli/run/protocol.h"

enum {
    SEARCH_PAUSE_US = 5000,
    SEARCH_TRIES = 6000
};

static int port = -1;

static void open_if_ours(char *name_path)
{
    char name[sizeof(RUN_PORT_NAME) + 1] = "";
    char device[PATH_MAX];
    FILE *file = fopen(name_path, "re");

    if (!file)
        return;
    if (fgets(name, sizeof(name), file) && strcmp(name, RUN_PORT_NAME "\n") == 0) {
        snprintf(device, sizeof(device), "/dev/%s", basename(dirname(name_path)));
        port = open(device, O_RDWR | O_CLOEXEC);
    }
    fclose(file);
}

/* The driver learns of ports and their names some time after it has loaded. */
void port_open(void)
{
    for (int i = 0; i < SEARCH_TRIES; i++) {
        glob_t names;

        if (glob("/sys/class/virtio-ports/*/name", 0, NULL, &names) == 0)
            for (size_t n = 0; n < names.gl_pathc; n++)
                open_if_ours(names.gl_pathv[n]);
        globfree(&names);
        if (port >= 0)
            return;
        usleep(SEARCH_PAUSE_US);
    }
    errno = ENODEV;
    die("cannot find the virtio serial port");
}

/* One write is one buffer for QEMU, so that a reset does not leave half a frame behind. */
void port_send(unsigned type, const void *data, unsigned size)
{
    struct frame frame;
    size_t total = sizeof(frame.header) + size;

    frame.header = (struct frame_header){.type = type, .size = size};
    memcpy(frame.data, data, size);
    if (write(port, &frame, total) != (ssize_t)total)
        die("cannot write to the host");
}

static void read_exactly(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(port, (char *)buffer + done, size - done);

        if (got <= 0)
            die("cannot read from the host");
        done += got;
    }
}

void port_receive(struct frame *frame)
{
    read_exactly(&frame->header, sizeof(frame->header));
    if (frame->header.size > sizeof(frame->data)) {
        errno = EMSGSIZE;
        die("cannot read from the host");
    }
    read_exactly(frame->data, frame->header.size);
}
