/* A growing list of strings, such as a command line. Start from {0}. */
#pragma once

#include "core/util.h"

struct words {
    char **at; /* NULL-terminated, unless the list is empty */
    size_t count;
};

void words_add(struct words *words, const char *word);
void words_add_all(struct words *words, const struct words *more);

/* Takes over a string from must_printf(). */
void words_take(struct words *words, char *word);
#define words_printf(words, ...) words_take(words, must_printf(__VA_ARGS__))

/* Adds each argument as a word of its own. */
#define words_add_each(words, ...) words_add_array(words, (const char *[]){__VA_ARGS__, NULL})
void words_add_array(struct words *words, const char *const *array);

bool words_contain(const struct words *words, const char *word);

void words_free(struct words *words);
#define AUTO_WORDS __attribute__((cleanup(words_free)))
