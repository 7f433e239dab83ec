#include "bench/replay/plan.h"

static struct resource *resource_of(struct plan *plan, enum subject subject, uint32_t of,
                                    uint64_t part)
{
    uint64_t *index = map_at(&plan->resources_by_key, MAP_KEY(subject, of, part));
    if (!*index) {
        *index = plan->resources.count;
        array_add(&plan->resources);
    }
    return &plan->resources.at[*index];
}

static void claim(struct plan *plan, struct resource *resource, enum use use, bool anew)
{
    uint32_t step = (uint32_t)plan->steps.count - 1;

    if (resource->last_step == step)
        return;
    if (!resource->phase || anew || use != resource->use || use == USE_ALONE) {
        if (resource->phase)
            plan->phases.at[resource->phase].next = (uint32_t)plan->phases.count;
        resource->waits = resource->phase != 0;
        resource->phase = (uint32_t)plan->phases.count;
        resource->use = use;
        resource->written_from = resource->written_to = 0;
        array_add(&plan->phases);
    }
    struct phase *phase = &plan->phases.at[resource->phase];
    *array_add(&plan->claims) = (struct claim){step, resource->phase, phase->first_claim};
    phase->first_claim = (uint32_t)plan->claims.count - 1;
    phase->unfinished++;
    resource->last_step = step;
    plan->steps.at[step].waits_for += resource->waits;
}

void order_claim(struct plan *plan, enum subject subject, uint32_t of, uint64_t part, enum use use)
{
    if (of)
        claim(plan, resource_of(plan, subject, of, part), use, false);
}

/* Writes to one region run together unless they may overlap. */
void order_claim_data(struct plan *plan, uint32_t object, uint64_t offset, uint64_t size,
                      enum use use)
{
    for (uint64_t left = MIN(size, TRACE_IO_MAX), part; left; offset += part, left -= part) {
        struct resource *resource = resource_of(plan, SUBJECT_REGION, object, offset / PLAN_REGION);
        uint32_t from = offset % PLAN_REGION;
        part = MIN(left, PLAN_REGION - from);
        uint32_t to = from + (uint32_t)part;

        claim(plan, resource, use, from < resource->written_to && to > resource->written_from);
        if (use == USE_CHANGE) {
            resource->written_from =
                resource->written_to ? MIN(from, resource->written_from) : from;
            resource->written_to = MAX(to, resource->written_to);
        } else if (!resource->read && plan->objects.at[object].initial) {
            resource->read = true;
            *array_add(&plan->fillings) = (struct filling){object, offset / PLAN_REGION};
        }
    }
}

void order_finish(struct plan *plan, uint32_t step, void (*ready)(void *arg, uint32_t step),
                  void *arg)
{
    const struct claim *claims = plan->claims.at;

    for (size_t i = plan->steps.at[step].first_claim;
         i < plan->claims.count && claims[i].step == step; i++) {
        struct phase *phase = &plan->phases.at[claims[i].phase];
        if (--phase->unfinished)
            continue;
        for (uint32_t at = plan->phases.at[phase->next].first_claim; at;
             at = claims[at].next_in_phase) {
            if (!--plan->steps.at[claims[at].step].waits_for)
                ready(arg, claims[at].step);
        }
    }
}
