#include "daemon/config_file.h"

#include "core/text_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_MAX_BYTES = 8192
};

/* inih says nothing of a section until it meets a key, so each heading is followed by this one. */
#define HEADING_KEY "\001"

struct reading {
    const char *path;
    const char *rest; /* of the text */
    int number;
    bool after_heading;
    struct config_lines *lines;
    struct error *error;
    bool failed;
};

#define complain(reading, format, ...)                                                             \
    ((reading)->failed = true, error_set((reading)->error, 0, "%s:%d: " format, (reading)->path,   \
                                         (reading)->number, ##__VA_ARGS__))

/* The length of the blank at `text`: text pasted from a web page has no-break spaces. */
static size_t blank_at(const char *text)
{
    return *text == ' ' || *text == '\t'       ? 1
           : !strncmp(text, "\xc2\xa0", 2)     ? 2
           : !strncmp(text, "\xef\xbb\xbf", 3) ? 3
                                               : 0;
}

static void trim(char *text)
{
    const char *start = text;
    size_t length = 0;

    while (blank_at(start))
        start += blank_at(start);
    for (size_t at = 0; start[at]; at += MAX(blank_at(start + at), 1)) {
        if (!blank_at(start + at))
            length = at + 1;
    }
    memmove(text, start, length);
    text[length] = '\0';
}

static void check_line(struct reading *reading, const char *line)
{
    const char *close = strchr(line, ']');
    if (*line == '[' && (!close || close[1]))
        complain(reading, "a heading is [daemon] or [share NAME], alone on its line");
    else if (*line && !strchr("[#;", *line) && !strpbrk(line, "=:"))
        complain(reading, "expected KEY = VALUE, a [section] or a # comment");
}

/* Lines end with LF, CRLF or CR. */
static char *next_line(char *line, int room, void *stream)
{
    struct reading *reading = stream;
    size_t length = strcspn(reading->rest, "\r\n");

    if (reading->after_heading) {
        reading->after_heading = false;
        snprintf(line, (size_t)room, HEADING_KEY "=");
        return line;
    }
    if (!*reading->rest || reading->failed)
        return NULL;
    reading->number++;
    if (length + 2 >= (size_t)room) {
        complain(reading, "the line is longer than %d bytes", room - 3);
        return NULL;
    }
    snprintf(line, (size_t)room, "%.*s", (int)length, reading->rest);
    reading->rest +=
        length + (!strncmp(reading->rest + length, "\r\n", 2) ? 2 : reading->rest[length] != '\0');
    trim(line);
    check_line(reading, line);
    reading->after_heading = *line == '[';
    return reading->failed ? NULL : line;
}

static void clean_key(char *key)
{
    trim(key);
    for (; *key; key++)
        *key = (char)(*key == '_' ? '-' : tolower((unsigned char)*key));
}

static void clean_value(struct reading *reading, char *value)
{
    trim(value);
    size_t length = strlen(value);
    if (length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0]) {
        memmove(value, value + 1, length - 2);
        value[length - 2] = '\0';
        return;
    }
    for (size_t i = 0; i < length; i++) {
        if (strchr("#;", value[i]) && (!i || blank_at(value + i - 1)))
            complain(reading,
                     "a comment takes a whole line; if '%c' is part of the value, put the value in "
                     "quotes",
                     value[i]);
    }
    if (!reading->failed && length && (strchr("\"'", value[0]) || !strncmp(value, "\xe2\x80", 2)))
        complain(reading, "the value's quotes do not match, or are not plain \" or '");
}

static int take_key(void *user, const char *section, const char *key, const char *value)
{
    struct reading *reading = user;
    struct config_lines *lines = reading->lines;

    lines->at = must_realloc(lines->at, (lines->count + 1) * sizeof(*lines->at));
    struct config_line *line = &lines->at[lines->count++];
    *line = (struct config_line){must_strdup(reading->path), must_strdup(section),
                                 .number = reading->number};
    trim(line->section);
    if (!strcmp(key, HEADING_KEY))
        return true;

    line->key = must_strdup(key);
    line->value = must_strdup(value);
    clean_key(line->key);
    clean_value(reading, line->value);
    if (!*section)
        complain(reading, "'%.100s' comes before any [daemon] or [share NAME] heading", line->key);
    return true;
}

int config_file_read(const char *path, struct config_lines *lines, struct error *error)
{
    AUTO_FREE char *text = text_file_read(path, error);
    struct reading reading = {.path = path, .rest = text, .lines = lines, .error = error};

    if (!text)
        return -EINVAL;
    ini_allow_multiline = ini_allow_inline_comments = false;
    ini_max_line = LINE_MAX_BYTES;
    if (ini_parse_stream(next_line, &reading, take_key, &reading) && !reading.failed)
        return error_set(error, -EINVAL, "%s is not an INI file", path);
    return reading.failed ? -EINVAL : 0;
}

void config_lines_free(struct config_lines *lines)
{
    for (size_t i = 0; i < lines->count; i++) {
        free(lines->at[i].file);
        free(lines->at[i].section);
        free(lines->at[i].key);
        free(lines->at[i].value);
    }
    free(lines->at);
}
