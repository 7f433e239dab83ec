/* What the parts of the planner share. */
#pragma once

#include "bench/replay/plan.h"
#include "core/fs.h"

/* One event on its way into the plan. Steps that it needs first are added before its own. */
struct planning {
    struct plan *plan;
    const struct trace_event *event;
    struct step step;
    bool done; /* it succeeded, or is taken to have */
};

static inline void add_step(struct plan *plan, const struct step *step)
{
    struct step *added = array_add(&plan->steps);
    *added = *step;
    added->first_claim = (uint32_t)plan->claims.count;
}

static inline void needs(struct plan *plan, uint32_t object)
{
    order_claim(plan, SUBJECT_EXISTENCE, object, 0, USE_LOOK);
}

/* --- plan_files.c --- */

uint32_t add_file(struct plan *plan, uint32_t object, uint64_t id, unsigned access);
/* Those with this id, or with 0 the implied ones. */
void close_files(struct planning *it, uint32_t object, uint64_t id);
/* The open file with this id, or any that has the `access`, or a new one. */
uint32_t file_for(struct planning *it, uint32_t object, uint64_t id, unsigned access,
                  bool directory);
void add_file_step(struct planning *it, unsigned access, bool directory, enum use use);
unsigned access_of(const struct trace_event *event);
void plan_close(struct planning *it);

/* --- plan_names.c --- */

void enter_directory(struct planning *it);
void claim_name(struct plan *plan, uint32_t dir, uint32_t name, enum use use);
void plan_on_entries(struct planning *it);
void plan_lookup(struct planning *it);
void plan_open(struct planning *it);
void plan_make(struct planning *it);
void plan_link(struct planning *it);
void plan_remove(struct planning *it);
void plan_rename(struct planning *it);

/* --- plan_data.c --- */

void truncate_object(struct plan *plan, uint32_t object, uint64_t size);
void plan_transfer(struct planning *it);
void plan_copy(struct planning *it);
void plan_on_file(struct planning *it);
void plan_on_object(struct planning *it);
