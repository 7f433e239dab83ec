#include "core/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_FILE_MAX MIB

bool text_to_utf8(const char *encoding, const void *bytes, size_t size, char *text, size_t room)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return false;
    char *from = (char *)bytes, *to = text;
    room--;
    bool whole = iconv(converter, &from, &size, &to, &room) != (size_t)-1;
    iconv_close(converter);
    *to = '\0';
    return whole && strlen(text) == (size_t)(to - text);
}

char *text_file_read(const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    char *text = must_calloc(TEXT_FILE_MAX + 2, 1);
    size_t size = file ? fread(text, 1, TEXT_FILE_MAX + 1, file) : 0;
    const char *fault = !file || ferror(file)  ? strerror(errno)
                        : size > TEXT_FILE_MAX ? "it is larger than 1 MiB"
                                               : NULL;

    if (file)
        fclose(file);
    bool is_text = strlen(text) == size;
    /* Windows editors save "Unicode" as UTF-16 with a mark. */
    if (!fault && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))) {
        AUTO_FREE char *bytes = text;
        text = must_calloc(2 * size + 1, 1);
        is_text = text_to_utf8("UTF-16", bytes, size, text, 2 * size + 1);
    }
    if (!fault && !is_text)
        fault = "it is not text; save it as UTF-8";
    if (!fault)
        return text;
    error_format(error, "cannot read %s: %s", path, fault);
    free(text);
    return NULL;
}
