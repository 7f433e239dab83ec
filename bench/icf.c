/*
 * A line that starts with an apostrophe is a key, and the lines up to the next are its values. Any
 * section may be absent, and later versions of IOMeter add fields at the end of keys and values.
 */
#include "bench/icf.h"

#include "bench/target.h"
#include "core/log.h"
#include "core/parse.h"
#include "core/text_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum key {
    OTHER,
    SPEC_NAME,
    ACCESS,
    DEPTH,
    ASSIGNED
};

struct value {
    enum key key;
    unsigned line;
    char *text;
};

struct icf {
    const char *path;
    struct value *values;
    size_t count;
    struct error *error;
};

#define for_each_value(value, icf)                                                                 \
    for (const struct value *value = (icf)->values; value < (icf)->values + (icf)->count; value++)
#define complain(icf, value, format, ...)                                                          \
    error_set((icf)->error, -EINVAL, "%s:%u: " format, (icf)->path, (value)->line, ##__VA_ARGS__)

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static enum key key_of(const char *text)
{
    static const char *const starts[] = {
        [SPEC_NAME] = "Access specification name",
        [ACCESS] = "size,",
        [DEPTH] = "Number of outstanding IOs",
        [ASSIGNED] = "Assigned access specs",
    };
    for (enum key key = SPEC_NAME; key < ARRAY_LEN(starts); key++) {
        if (!strncasecmp(text, starts[key], strlen(starts[key])))
            return key;
    }
    return OTHER;
}

static void split(struct icf *icf, char *text)
{
    enum key key = OTHER;
    size_t room = 0;

    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    for (unsigned number = 1; text; number++) {
        bool has_two_ends = !strncmp(text + strcspn(text, "\r\n"), "\r\n", 2);
        char *line = trim(strsep(&text, "\r\n"));
        if (has_two_ends)
            text++;
        if (*line == '\'')
            key = key_of(trim(line + 1));
        if (*line == '\'' || !*line || key == OTHER ||
            (key == ACCESS && !strncmp(line, "Version ", 8)))
            continue;
        /* The field after the name says which workers get it by default. */
        if (key == SPEC_NAME)
            line = trim(strsep(&line, ","));
        if (icf->count == room)
            icf->values = must_realloc(icf->values, (room = 2 * room + 64) * sizeof(*icf->values));
        icf->values[icf->count++] = (struct value){key, number, line};
    }
}

/* With a NULL name, the first of its kind. */
static const struct value *find(const struct icf *icf, enum key key, const char *name)
{
    for_each_value(value, icf)
    {
        if (value->key == key && (!name || !strcasecmp(value->text, name)))
            return value;
    }
    return NULL;
}

static bool is_sectors(uint64_t bytes)
{
    return bytes <= TARGET_BUFFER_SIZE && bytes % TARGET_SECTOR_SIZE == 0;
}

static int take_access(const struct icf *icf, const struct value *value, struct access *out)
{
    enum {
        SIZE,
        SHARE,
        READS,
        RANDOM,
        DELAY,
        BURST,
        ALIGNMENT,
        REPLY,
        FIELDS
    };
    uint64_t field[FIELDS] = {0};
    char *rest = value->text;
    unsigned count = 0;

    for (; rest && count < FIELDS; count++) {
        const char *text = trim(strsep(&rest, ","));
        if (!parse_number(text, 0, UINT32_MAX, &field[count]))
            return complain(icf, value, "'%s' is not a whole number", text);
    }
    if (count <= RANDOM)
        return complain(icf, value, "expected bytes, share, read %% and random %%, with commas");
    if (!field[SIZE] || !is_sectors(field[SIZE]) || !is_sectors(field[ALIGNMENT]))
        return complain(icf, value, "sizes and alignments must be multiples of 512, up to 1 MiB");
    if (MAX(field[SHARE], MAX(field[READS], field[RANDOM])) > 100)
        return complain(icf, value, "a percentage is over 100");
    if (field[DELAY] || field[REPLY])
        return complain(icf, value, "delays and reply sizes are not supported; set them to 0");
    *out = (struct access){(uint32_t)field[SIZE], (uint32_t)field[ALIGNMENT] ?: TARGET_SECTOR_SIZE,
                           (uint8_t)field[SHARE], (uint8_t)field[READS], (uint8_t)field[RANDOM]};
    return 0;
}

static int take_spec(const struct icf *icf, const struct value *name, struct workload *out)
{
    const struct value *end = icf->values + icf->count;
    unsigned total = 0;

    escape_text(out->name, sizeof(out->name), name->text);
    for (const struct value *row = name + 1; row < end && row->key == ACCESS; row++) {
        if (out->count == WORKLOAD_ACCESSES_MAX)
            return complain(icf, row, "a specification has at most %d rows", WORKLOAD_ACCESSES_MAX);
        if (take_access(icf, row, &out->accesses[out->count]) < 0)
            return -EINVAL;
        total += out->accesses[out->count++].share;
    }
    if (total != 100)
        return complain(icf, name, "the shares of '%s' total %u, not 100", name->text, total);
    return 0;
}

/* A worker's depth stands before its list of specifications. The first worker's counts. */
static int take_workers(const struct icf *icf, const char *spec, struct workload *out)
{
    const struct value *depth = NULL, *counted = NULL;
    for_each_value(value, icf)
    {
        if (value->key == DEPTH)
            depth = value;
        if (value->key != ASSIGNED || depth == counted || strcasecmp(value->text, spec) != 0)
            continue;
        counted = depth;
        if (out->workers++)
            continue;
        uint64_t number;
        char *fields = depth->text;
        if (!parse_number(trim(strsep(&fields, ",")), 1, TARGET_MAX_LANES, &number))
            return complain(icf, depth, "outstanding I/Os run from 1 to %d", TARGET_MAX_LANES);
        out->depth = (unsigned)number;
    }
    return 0;
}

static const char *choose_spec(const struct icf *icf)
{
    const struct value *first = find(icf, ASSIGNED, NULL) ?: find(icf, SPEC_NAME, NULL);
    for_each_value(value, icf)
    {
        if (value->key == first->key && strcasecmp(value->text, first->text) != 0) {
            log_info("taking '%s' from %s; --spec NAME takes another, such as '%s'", first->text,
                     icf->path, value->text);
            break;
        }
    }
    return first->text;
}

static int take(const struct icf *icf, const char *spec, struct workload *out)
{
    if (!find(icf, SPEC_NAME, NULL))
        return error_set(icf->error, -EINVAL,
                         "%s has no access specification; save it from IOMeter with them",
                         icf->path);
    spec = spec ?: choose_spec(icf);
    const struct value *name = find(icf, SPEC_NAME, spec);
    if (!name)
        return error_set(icf->error, -EINVAL, "%s defines no access specification '%s'", icf->path,
                         spec);
    *out = (struct workload){0};
    return take_spec(icf, name, out) ?: take_workers(icf, spec, out);
}

int icf_read(const char *path, const char *spec, struct workload *out, struct error *error)
{
    struct icf icf = {.path = path, .error = error};
    AUTO_FREE char *text = text_file_read(path, error);
    if (!text)
        return -EINVAL;
    split(&icf, text);
    int result = take(&icf, spec, out);
    free(icf.values);
    return result;
}
