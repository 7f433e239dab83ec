#include "core/parse.h"

#include <ctype.h>
#include <string.h>

/* Returns the text after the digits, or NULL if there are none or too many. */
static const char *digits(const char *text, uint64_t *out)
{
    if (!isdigit((unsigned char)*text))
        return NULL;
    for (*out = 0; isdigit((unsigned char)*text); text++) {
        if (__builtin_mul_overflow(*out, 10, out) || __builtin_add_overflow(*out, *text - '0', out))
            return NULL;
    }
    return text;
}

bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *out)
{
    const char *rest = digits(text, out);
    return rest && !*rest && *out >= min && *out <= max;
}

bool parse_size(const char *text, uint64_t *out)
{
    static const char units[] = "KMGT";
    const char *rest = digits(text, out);
    if (!rest)
        return false;

    /* Three places could be a separator of thousands. */
    uint64_t hundredths = 0;
    bool has_fraction = *rest == '.' && isdigit((unsigned char)rest[1]);
    rest += has_fraction;
    for (uint64_t place = 10; place && isdigit((unsigned char)*rest); place /= 10)
        hundredths += place * (uint64_t)(*rest++ - '0');
    rest += *rest == ' ' && rest[1];

    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        uint64_t scale = 1ULL << (10 * (unit - units + 1));
        if (__builtin_mul_overflow(*out, scale, out))
            return false;
        *out += scale * hundredths / 100;
        rest++;
    } else if (has_fraction) {
        return false;
    }
    return !*rest || !strcasecmp(rest, "B") || (unit && !strcasecmp(rest, "iB"));
}

bool parse_seconds(const char *text, uint64_t *out)
{
    const char *rest = digits(text, out);
    if (!rest || *out > 366ULL * 24 * 3600)
        return false;
    *out *= SECOND;
    if (*rest == '.') {
        uint64_t place = SECOND / 10;
        for (rest++; isdigit((unsigned char)*rest); rest++, place /= 10)
            *out += place * (uint64_t)(*rest - '0');
    }
    return !*rest;
}
