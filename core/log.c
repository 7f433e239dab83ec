#include "core/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

enum {
    MESSAGE_MAX = 1024,
    LINES_A_MINUTE = 20,
};

enum log_level log_level = LOG_LEVEL_INFO;
static bool uses_syslog;

void log_to_syslog(void)
{
    openlog(NULL, LOG_PID | LOG_NDELAY, LOG_DAEMON);
    uses_syslog = true;
}

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;

    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

size_t escape_text(char *out, size_t size, const char *text)
{
    size_t used = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = printable_length(at);
        if (used + (length ? length : 4) >= size)
            break;
        if (length) {
            memcpy(out + used, at, length);
            used += length;
            at += length;
        } else {
            used += (size_t)snprintf(out + used, size - used, "\\x%02x", *at++);
        }
    }
    out[used] = '\0';
    return used;
}

static void write_line(enum log_level level, const char *format, va_list args)
{
    static const char *const labels[] = {"", "warning: ", "", "debug: "};
    static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    char message[MESSAGE_MAX], line[2 * MESSAGE_MAX];
    int saved = errno;

    vsnprintf(message, sizeof(message), format, args);
    size_t used = (size_t)snprintf(line, sizeof(line), "%.32s: %s", program_invocation_short_name,
                                   labels[level]);
    const char *escaped = line + used;
    used += escape_text(line + used, sizeof(line) - used, message);
    if (uses_syslog)
        syslog(priorities[level], "%s", escaped);
    line[used++] = '\n';
    while ((!uses_syslog || level == LOG_LEVEL_ERROR) && write(STDERR_FILENO, line, used) < 0 &&
           errno == EINTR)
        continue;
    errno = saved;
}

void log_write(enum log_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(level, format, args);
    va_end(args);
}

bool log_within_limit(struct log_limit *limit, const char *name)
{
    uint64_t now = now_ns();
    if (now >= limit->until)
        *limit = (struct log_limit){.until = now + 60 * SECOND};
    if (limit->lines++ == LINES_A_MINUTE)
        log_warn("%s: more lines like the last are left out for up to a minute", name);
    return limit->lines <= LINES_A_MINUTE;
}

void log_fatal(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_LEVEL_ERROR, format, args);
    va_end(args);
    abort();
}
