#include "core/words.h"

#include <stdlib.h>
#include <string.h>

void words_take(struct words *words, char *word)
{
    words->at = must_realloc(words->at, (words->count + 2) * sizeof(*words->at));
    words->at[words->count++] = word;
    words->at[words->count] = NULL;
}

void words_add(struct words *words, const char *word)
{
    words_take(words, must_strdup(word));
}

void words_add_all(struct words *words, const struct words *more)
{
    for (size_t i = 0; i < more->count; i++)
        words_add(words, more->at[i]);
}

void words_add_array(struct words *words, const char *const *array)
{
    while (*array)
        words_add(words, *array++);
}

bool words_contain(const struct words *words, const char *word)
{
    for (size_t i = 0; i < words->count; i++) {
        if (!strcmp(words->at[i], word))
            return true;
    }
    return false;
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->at[i]);
    free(words->at);
    *words = (struct words){0};
}
