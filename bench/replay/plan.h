/*
 * A trace made ready to replay: the tree that must be there first, the steps, and their order.
 *
 * load.c reads the events, plan*.c turn each into steps, tree.c works out from their results what
 * existed at the start, and order.c which steps must wait for which. None of them does any I/O on
 * the target. Everything refers to everything else by its index, and index 0 is none.
 */
#pragma once

#include "trace/file.h"
#include "trace/map.h"

#define PLAN_EVENTS_MAX 10000000
#define PLAN_REGION (64 * KIB) /* the unit in which data is ordered and built */

struct object {
    uint32_t type;    /* S_IFREG and so on; 0 while unknown */
    uint32_t same_as; /* it was known only by name, and has turned out to be that one */
    uint32_t files;   /* the first of those open on it */
    uint32_t children;
    uint32_t filler; /* the name of a file that stands for children the trace never shows */
    bool initial;    /* was there before the trace began */
    bool has_id, removed;
    bool size_settled;
    uint64_t initial_size, size; /* at least, until it is settled */
};

/* A name, or an extended attribute, that was there before the trace began. */
struct placement {
    uint32_t dir, name, object;
};

struct attribute {
    uint32_t object, name, size;
};

/* A region of an initial file that the trace reads, and that must therefore hold data. */
struct filling {
    uint32_t object;
    uint64_t region;
};

struct planned_file {
    uint64_t id;
    uint32_t object, next;
    unsigned access; /* enum fs_access; 0 for a directory */
    bool implied;    /* the trace does not open it */
    bool closed, locks;
};

struct step {
    uint64_t start, latency; /* in the trace */
    uint64_t offset, to_offset, size, count, owner;
    uint32_t object, other, found, file, to_file;
    uint32_t name, name2; /* in `names` */
    uint32_t error, detail, mode, flags;
    uint32_t first_claim, waits_for; /* how many phases must still end */
    uint8_t op;                      /* 0 for a step that the trace lacks, such as NFSv3's opens */
    uint8_t action;
    bool compared, creates;
};

/*
 * Steps claim what they use. Claims of one kind that follow each other form a phase, whose steps
 * may run together once the phase before has ended.
 */
struct claim {
    uint32_t step, phase, next_in_phase;
};

struct phase {
    uint32_t unfinished, first_claim, next;
};

struct resource {
    uint32_t phase, last_step;
    uint32_t written_from, written_to; /* within a region, in this phase */
    uint8_t use;
    bool waits; /* there is a phase before this one */
    bool read;
};

enum omission {
    OMITTED_PROTOCOL,
    OMITTED_FAILED,
    OMITTED_INCOMPLETE,
    OMITTED_UNSAFE,
    OMISSIONS,
};

struct plan {
    ARRAY_OF(struct step) steps;
    ARRAY_OF(struct object) objects;
    ARRAY_OF(struct placement) placements;
    ARRAY_OF(struct attribute) attributes;
    ARRAY_OF(struct filling) fillings;
    ARRAY_OF(struct planned_file) files;
    ARRAY_OF(struct claim) claims;
    ARRAY_OF(struct phase) phases;
    ARRAY_OF(char) names;
    uint64_t omitted[OMISSIONS], dropped;

    /* Only while planning. */
    struct map objects_by_id, names_now, resources_by_key, names_kept;
    ARRAY_OF(struct resource) resources;
    ARRAY_OF(uint32_t) implied_files;
    size_t implied_closed;
};

/* `client`, unless NULL, is the address or host name of the only client to replay. */
int plan_load(struct plan *plan, struct trace_reader *reader, const char *client,
              struct error *error);
void plan_free(struct plan *plan);

/* --- plan.c --- */

void plan_start(struct plan *plan);

/* The event's names have been kept as `name` and `name2`. */
void plan_event(struct plan *plan, const struct trace_event *event, uint32_t name, uint32_t name2);

/* --- tree.c --- */

/* Equal names get the same index. */
uint32_t tree_keep_name(struct plan *plan, struct trace_name name);

/* The object with this id: an initial one if it is new. `type` may be 0. */
uint32_t tree_object(struct plan *plan, uint64_t id, uint32_t type);

enum name_state {
    NAME_UNSEEN,
    NAME_ABSENT, /* any greater value is an object */
};
uint32_t tree_name_now(const struct plan *plan, uint32_t dir, uint32_t name);

/* The trace shows that the name exists. `id` and `type` may be 0. Returns its object. */
uint32_t tree_shows(struct plan *plan, uint32_t dir, uint32_t name, uint64_t id, uint32_t type);

/* From now on the name is that object, or NAME_ABSENT. */
void tree_set_name(struct plan *plan, uint32_t dir, uint32_t name, uint32_t object);
uint32_t tree_make(struct plan *plan, uint32_t dir, uint32_t name, uint64_t id, uint32_t type);
void tree_shows_not_empty(struct plan *plan, uint32_t dir);
void tree_shows_size(struct plan *plan, uint32_t object, uint64_t size, bool exactly);

/* Notes that an attribute is used, and, if it `existed` and this is its first use, its size. */
void tree_shows_attribute(struct plan *plan, uint32_t object, uint32_t name, bool existed,
                          uint64_t size);

/* Gives every object a type, and puts each that has turned out to be another in its place. */
void tree_finish(struct plan *plan);

/* --- order.c: each of these makes a claim for the newest step --- */

enum subject {
    SUBJECT_EXISTENCE, /* of an object */
    SUBJECT_NAME,      /* of a directory, with the name as its part */
    SUBJECT_ENTRIES,   /* of a directory: what a listing shows */
    SUBJECT_SIZE,
    SUBJECT_WRITES, /* what a sync waits for */
    SUBJECT_REGION,
    SUBJECT_LOCKS,
    SUBJECT_ATTRIBUTES,
    SUBJECT_FILE,  /* an open one */
    SUBJECT_SHAPE, /* which directory lies within which */
};

enum use {
    USE_LOOK,   /* beside others that look */
    USE_CHANGE, /* beside others that change */
    USE_ALONE,
};

/* Only a step's first claim on a thing counts, so make the stronger one first. */
void order_claim(struct plan *plan, enum subject subject, uint32_t of, uint64_t part, enum use use);

/* Only the first TRACE_IO_MAX bytes of the range. */
void order_claim_data(struct plan *plan, uint32_t object, uint64_t offset, uint64_t size,
                      enum use use);

/* For a step that has ended: calls `ready` with each step that now waits for nothing. */
void order_finish(struct plan *plan, uint32_t step, void (*ready)(void *arg, uint32_t step),
                  void *arg);
