/*
 * One line on stderr for each call, from any thread. Control characters are escaped, so text from
 * a guest, a server or a file name cannot forge a line or drive a terminal.
 */
#pragma once

#include "core/util.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARN,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
};

/* Set before any thread starts. */
extern enum log_level log_level;

/* Sends the lines to syslog, and only errors to stderr as well. Before any thread starts. */
void log_to_syslog(void);

void log_write(enum log_level level, const char *format, ...) PRINTF(2, 3);
_Noreturn void log_fatal(const char *format, ...) PRINTF(1, 2); /* aborts */

#define LOG_AT(level, ...) ((level) <= log_level ? log_write(level, __VA_ARGS__) : (void)0)
#define log_error(...) LOG_AT(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) LOG_AT(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) LOG_AT(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) LOG_AT(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* For lines that a guest can cause at will. Zeroed is ready for use. */
struct log_limit {
    uint64_t until;
    unsigned lines;
};

/* True for 20 lines a minute. Logs, under `name`, when it begins to refuse. */
bool log_within_limit(struct log_limit *limit, const char *name);

/*
 * Copies `text`, writing control characters and bytes that are not UTF-8 as \xNN. The result is
 * valid UTF-8, cut short if `size` demands it. Returns its length.
 */
size_t escape_text(char *out, size_t size, const char *text);
