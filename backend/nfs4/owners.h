/* Ids for a server that gives owners as name@domain. Zeroed and then initialised, it knows root. */
#pragma once

#include "core/hash.h"
#include "core/health.h"
#include "proto/nfs4_reply.h"

struct nfs4_owners {
    struct nfs4_id_source source;
    struct hash_table names;
    struct health *health;
    bool saw_name, warned;
};

void nfs4_owners_init(struct nfs4_owners *owners, struct health *health);

/* Learns this host's /etc/passwd and /etc/group, as far as they can be read. */
YIELDS void nfs4_owners_load(struct nfs4_owners *owners);

void nfs4_owners_free(struct nfs4_owners *owners);
