#include "core/unix_socket.h"

#include "core/util.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#define LINE_STEP (64 * KIB)

int unix_connect(const char *path, time_t seconds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval limit = {.tv_sec = seconds};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) >=
        sizeof(address.sun_path))
        errno = ENAMETOOLONG;
    else if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    close_fd(&fd);
    return -1;
}

/* A read with a time limit fails when the process is stopped and continued, as by Ctrl-Z and fg. */
static int read_byte(FILE *stream)
{
    int byte;
    while ((byte = getc(stream)) == EOF && !feof(stream) && errno == EINTR)
        clearerr(stream);
    return byte;
}

char *unix_read_line(FILE *stream)
{
    char *line = NULL;
    size_t size = 0;

    for (int byte; (byte = read_byte(stream)) != EOF; line[size++] = (char)byte) {
        if (size % LINE_STEP == 0)
            line = must_realloc(line, size + LINE_STEP);
        if (byte == '\n') {
            line[size] = '\0';
            return line;
        }
    }
    free(line);
    return NULL;
}
