#include "backend/nfs4/owners.h"

#include "core/log.h"
#include "core/offload.h"
#include "core/parse.h"

#include <stdio.h>
#include <stdlib.h>

struct name {
    struct hash_link link;
    uint32_t id;
    bool group;
    char text[];
};

static uint32_t id_of(struct nfs4_id_source *source, const char *text, size_t size, bool group)
{
    struct nfs4_owners *owners = container_of(source, struct nfs4_owners, source);
    owners->saw_name = true;
    if (size == 4 && !memcmp(text, "root", size))
        return 0;
    hash_for_each_match (link, &owners->names, hash_bytes(text, size)) {
        const struct name *name = container_of(link, struct name, link);
        if (name->group == group && strlen(name->text) == size && !memcmp(name->text, text, size))
            return name->id;
    }
    if (!owners->warned && owners->health->state != HEALTH_CONNECTING) {
        owners->warned = true;
        log_warn("%s: the server gives owners as names, and unknown ones such as \"%.*s\" show as "
                 "nobody; set it to use numeric ids",
                 owners->health->name, (int)MIN(size, 64), text);
    }
    return NFS4_NOBODY;
}

void nfs4_owners_init(struct nfs4_owners *owners, struct health *health)
{
    owners->source.id_of = id_of;
    owners->health = health;
}

/* Both files have lines of the form name:password:id:... */
static void add_line(struct hash_table *names, char *line, bool group)
{
    const char *text = strsep(&line, ":");
    strsep(&line, ":");
    const char *digits = strsep(&line, ":");
    uint64_t id;
    if (!digits || !parse_number(digits, 0, UINT32_MAX - 1, &id))
        return;
    size_t size = strlen(text);
    struct name *name = must_calloc(1, sizeof(*name) + size + 1);
    name->id = (uint32_t)id;
    name->group = group;
    memcpy(name->text, text, size + 1);
    hash_insert(names, &name->link, hash_bytes(text, size));
}

static void add_file(struct hash_table *names, const char *path, bool group)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    AUTO_FREE char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;)
        add_line(names, line, group);
    fclose(file);
}

static long read_files(void *names)
{
    add_file(names, "/etc/passwd", false);
    add_file(names, "/etc/group", true);
    return 0;
}

void nfs4_owners_load(struct nfs4_owners *owners)
{
    struct hash_table names = {0};
    offload(read_files, &names, "the lists of users and groups");
    nfs4_owners_free(owners);
    owners->names = names;
}

static void free_name(struct hash_link *link)
{
    free(container_of(link, struct name, link));
}

void nfs4_owners_free(struct nfs4_owners *owners)
{
    hash_clear(&owners->names, free_name);
}
