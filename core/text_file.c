#include "core/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_FILE_MAX MIB

/* Windows editors save "Unicode" as UTF-16 with a mark. Returns NULL if it is not well formed. */
static char *from_utf16(char *bytes, size_t *size)
{
    size_t room = 2 * *size;
    char *text = must_calloc(room + 1, 1), *to = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool converted =
        (intptr_t)converter != -1 && iconv(converter, &bytes, size, &to, &room) != (size_t)-1;

    if ((intptr_t)converter != -1)
        iconv_close(converter);
    *size = (size_t)(to - text);
    if (!converted)
        free(text);
    return converted ? text : NULL;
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
    if (!fault && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))) {
        AUTO_FREE char *bytes = text;
        text = from_utf16(bytes, &size);
    }
    if (!fault && (!text || strlen(text) != size))
        fault = "it is not text; save it as UTF-8";
    if (!fault)
        return text;
    error_format(error, "cannot read %s: %s", path, fault);
    free(text);
    return NULL;
}
