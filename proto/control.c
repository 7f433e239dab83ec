#include "proto/control.h"

#include "core/log.h"

#include <stdlib.h>
#include <string.h>

uint64_t control_latency_bound(unsigned index)
{
    uint64_t step = (uint64_t)1024 / CONTROL_BOUNDS_IN_OCTAVE << index / CONTROL_BOUNDS_IN_OCTAVE;
    return step * (CONTROL_BOUNDS_IN_OCTAVE + index % CONTROL_BOUNDS_IN_OCTAVE);
}

char *control_encode(const json_t *message)
{
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(15));
    return must_printf("%s\n", text ?: "{}");
}

json_t *control_decode(char *line)
{
    json_t *message = line ? json_loads(line, 0, NULL) : NULL;
    free(line);
    return message;
}

json_t *control_error(const char *text, bool wrong_usage)
{
    return json_pack("{si so sb}", "schema", CONTROL_SCHEMA, "error", control_text(text),
                     "wrong_usage", wrong_usage);
}

json_t *control_text(const char *text)
{
    size_t size = 4 * strlen(text) + 1;
    AUTO_FREE char *escaped = must_calloc(1, size);
    escape_text(escaped, size, text);
    return json_string(escaped);
}
