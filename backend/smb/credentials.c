/*
 * The credentials file of mount.cifs, and smbclient's, which has spaces around the '='. Any line
 * may hold a password, so errors give its number and never its text.
 */
#include "backend/smb/smb.h"
#include "core/log.h"
#include "core/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX (8 * KIB)
#define TEXT_MAX (3 * FILE_MAX + 1)
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FORM "write username=NAME, password=SECRET and perhaps domain=NAME, one to a line"

struct reading {
    struct smb_credentials *out;
    bool has_password;
};

/* Notepad and PowerShell save UTF-16, or the Western code page. */
static bool decode(const uint8_t *bytes, size_t size, char text[TEXT_MAX])
{
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !bytes[1]))
        return text_to_utf8("UTF-16LE", bytes, size, text, TEXT_MAX);
    if (size >= 2 && (!memcmp(bytes, "\xfe\xff", 2) || !bytes[0]))
        return text_to_utf8("UTF-16BE", bytes, size, text, TEXT_MAX);
    return text_to_utf8("UTF-8", bytes, size, text, TEXT_MAX) ||
           text_to_utf8("CP1252", bytes, size, text, TEXT_MAX);
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length && strchr(BLANKS, text[length - 1]))
        text[--length] = '\0';
    return text;
}

/* No account has blanks or quotes around its name. A password may. */
static char *bare_name(char *text)
{
    text = trim(text);
    size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static bool store(char *to, size_t room, const char *value)
{
    return memccpy(to, value, '\0', room);
}

static bool store_password(struct reading *reading, const char *value)
{
    reading->has_password = true;
    return store(reading->out->password, sizeof(reading->out->password), value);
}

/* [DOMAIN\]NAME[%PASSWORD] */
static bool store_user(struct reading *reading, char *value)
{
    struct smb_credentials *out = reading->out;
    char *name = bare_name(strsep(&value, "%"));
    if (value && !store_password(reading, value))
        return false;
    if (strpbrk(name, "\\/")) {
        if (!store(out->domain, sizeof(out->domain), strsep(&name, "\\/")))
            return false;
        name += strspn(name, "\\/");
    }
    return store(out->user, sizeof(out->user), name);
}

static bool is_any(const char *key, const char *one, const char *another)
{
    return !strcasecmp(key, one) || !strcasecmp(key, another);
}

/* Returns what is wrong with the line, or NULL. */
static const char *take_line(struct reading *reading, char *value)
{
    struct smb_credentials *out = reading->out;
    char *key = strsep(&value, "=");
    if (!value)
        return "has no '='";
    if (*key && strchr(BLANKS, key[strlen(key) - 1]))
        value += strspn(value, BLANKS);
    key = trim(key);

    bool fits = true;
    if (is_any(key, "username", "user"))
        fits = store_user(reading, value);
    else if (is_any(key, "password", "pass") || !strcasecmp(key, "passwd"))
        fits = store_password(reading, value);
    else if (is_any(key, "domain", "dom") || !strcasecmp(key, "workgroup"))
        fits = store(out->domain, sizeof(out->domain), bare_name(value));
    else if (!is_any(key, "password2", "pass2"))
        return "has an unknown key";
    return fits ? NULL : "is too long";
}

static int take_lines(char *text, struct smb_credentials *out, struct error *error)
{
    struct reading reading = {.out = out};
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    const char *line_end = strchr(text, '\n') ? "\n" : "\r";

    for (unsigned number = 1; text; number++) {
        char *line = strsep(&text, line_end);
        for (size_t length = strlen(line); length && line[length - 1] == '\r';)
            line[--length] = '\0';
        line += strspn(line, BLANKS);
        const char *fault = *line && !strchr("#;", *line) ? take_line(&reading, line) : NULL;
        if (fault)
            return error_set(error, -EINVAL, "line %u %s; " FORM, number, fault);
    }
    if (!reading.has_password && strcasecmp(out->user, "guest") != 0)
        return error_set(error, -EINVAL, "it has no password line; " FORM);
    out->given = true;
    return 0;
}

int smb_credentials_parse(const void *bytes, size_t size, struct smb_credentials *out,
                          struct error *error)
{
    char text[TEXT_MAX];
    int result;
    memset(out, 0, sizeof(*out));
    if (size > FILE_MAX)
        result = error_set(error, -EFBIG, "it is larger than %zu bytes; " FORM, FILE_MAX);
    else if (!decode(bytes, size, text))
        result = error_set(error, -EINVAL, "it is not text; save it as UTF-8");
    else
        result = take_lines(text, out, error);
    explicit_bzero(text, sizeof(text));
    if (result)
        explicit_bzero(out, sizeof(*out));
    return result;
}

/* To its end, since it may be a pipe. */
static ssize_t read_file(const char *path, uint8_t *bytes, size_t room)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
        log_warn("every user can read the password in %s; chmod 600 that file", path);

    size_t size = 0;
    for (ssize_t count; size < room && (count = read(fd, bytes + size, room - size));) {
        if (count < 0)
            return -errno;
        size += (size_t)count;
    }
    return (ssize_t)size;
}

int smb_credentials_read(const char *path, struct smb_credentials *out, struct error *error)
{
    uint8_t bytes[FILE_MAX + 1] = {0};
    ssize_t size = read_file(path, bytes, sizeof(bytes));
    int result = size < 0 ? (int)size : smb_credentials_parse(bytes, (size_t)size, out, error);
    explicit_bzero(bytes, sizeof(bytes));
    if (size < 0 && strpbrk(path, "=%"))
        return error_set(error, result,
                         "cannot read the credentials file: %s; give the name of a file, never "
                         "the password itself",
                         strerror(-result));
    if (size < 0)
        return error_set(error, result, "cannot read the credentials file %s: %s", path,
                         strerror(-result));
    return result ? error_set(error, result, "bad credentials file %s: %s", path, error->text) : 0;
}
