/* Replaces all that identifies people, machines and files, alike wherever the key is the same. */
#pragma once

#include "trace/file.h"

#define ANONYMIZE_KEY_MIN 16
#define ANONYMIZE_KEY_MAX 4096

/* Writes the header and every record, and leaves `to` to be finished. */
int trace_anonymize(struct trace_reader *from, struct trace_writer *to, const uint8_t *key,
                    size_t key_size, struct error *error);
