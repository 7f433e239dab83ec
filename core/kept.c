#include "core/kept.h"

#include "core/vault.h"

#include <fcntl.h>
#include <stdlib.h>

#define REFUSED UINT32_MAX

VAULT_RECORD(struct kept_note, 16);

const struct kept_fd *kept_at(const struct kept *kept, uint32_t place)
{
    bool taken = place && place <= kept->count && kept->entries[place - 1].fd >= 0;
    return taken ? &kept->entries[place - 1] : NULL;
}

void kept_inherit(struct kept *kept, uint32_t place, const struct kept_fd *entry)
{
    if (place > kept->count)
        kept->entries = must_realloc(kept->entries, place * sizeof(*entry));
    while (kept->count < place)
        kept->entries[kept->count++].fd = -1;
    kept->entries[place - 1] = *entry;
}

void kept_add(struct kept *kept, uint32_t *place, int fd, struct kept_note note)
{
    if (*place || !kept->deposit)
        return;
    while (kept_at(kept, kept->first_free + 1))
        kept->first_free++;
    struct kept_fd entry = {kept->first_free < KEPT_MAX ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1, note};
    if (entry.fd < 0) {
        *place = REFUSED;
        kept->refused++;
        return;
    }
    *place = ++kept->first_free;
    kept_inherit(kept, *place, &entry);
    kept->deposit(kept->share, *place, &entry);
}

void kept_drop(struct kept *kept, uint32_t *place)
{
    if (kept_at(kept, *place)) {
        close_fd(&kept->entries[*place - 1].fd);
        kept->deposit(kept->share, *place, &kept->entries[*place - 1]);
        kept->first_free = MIN(kept->first_free, *place - 1);
    }
    kept->refused -= *place == REFUSED;
    *place = 0;
}

void kept_drop_all(struct kept *kept)
{
    for (uint32_t place = 1; place <= kept->count; place++)
        kept_drop(kept, &(uint32_t){place});
    kept->refused = 0;
}

void kept_close(struct kept *kept)
{
    while (kept->count)
        close_fd(&kept->entries[--kept->count].fd);
    free(kept->entries);
    *kept = (struct kept){0};
}
