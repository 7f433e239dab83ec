#include "bench/replay/plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct loaded {
    struct trace_event event;
    uint32_t index, name, name2;
};

struct loaded_client {
    bool chosen;
    uint64_t protocol_steps;
};

struct loading {
    ARRAY_OF(struct loaded) events;
    ARRAY_OF(struct loaded_client) clients;
    bool any_chosen;
};

static struct loaded_client *client_of(struct loading *loading, uint64_t number)
{
    while (loading->clients.count <= number)
        array_add(&loading->clients);
    return &loading->clients.at[number];
}

/* An operation that ended before another began also ended first, so this order keeps all causes. */
static int by_end(const void *a, const void *b)
{
    const struct loaded *first = a, *second = b;
    uint64_t one = first->event.start + first->event.latency,
             two = second->event.start + second->event.latency;
    return one != two ? (one < two ? -1 : 1) : first->index < second->index ? -1 : 1;
}

static int load(struct plan *plan, struct loading *loading, struct trace_reader *reader,
                const char *client, struct error *error)
{
    struct trace_event event;
    int result;

    while ((result = trace_read(reader, &event, error)) > 0) {
        if (event.op == TRACE_DROPPED) {
            plan->dropped += event.count;
        } else if (event.op == TRACE_CLIENT) {
            if (client && (trace_name_is(event.name, client) || trace_name_is(event.name2, client)))
                client_of(loading, event.client)->chosen = loading->any_chosen = true;
        } else if (event.op != TRACE_ENTRY &&
                   (!trace_op_action(event.op) || (event.flags & TRACE_RIDER))) {
            client_of(loading, event.client)->protocol_steps++;
        } else if (loading->events.count == PLAN_EVENTS_MAX) {
            return error_set(error, -E2BIG, "%s has more than the %d records that replay can hold",
                             reader->name, PLAN_EVENTS_MAX);
        } else {
            struct loaded loaded = {event, (uint32_t)loading->events.count,
                                    tree_keep_name(plan, event.name),
                                    tree_keep_name(plan, event.name2)};
            *array_add(&loading->events) = loaded;
        }
    }
    if (result == 0 && client && !loading->any_chosen)
        return error_set(error, -ENOENT, "%s has no client '%s'; 'pvnfs trace summary' lists them",
                         reader->name, client);
    return result;
}

static void end_planning(struct plan *plan)
{
    map_free(&plan->objects_by_id);
    map_free(&plan->names_now);
    map_free(&plan->resources_by_key);
    map_free(&plan->names_kept);
    free(plan->resources.at);
    free(plan->implied_files.at);
}

int plan_load(struct plan *plan, struct trace_reader *reader, const char *client,
              struct error *error)
{
    struct loading loading = {0};

    *plan = (struct plan){0};
    plan_start(plan);
    int result = load(plan, &loading, reader, client, error);
    /* A recording is in that order already. In an import, calls without a reply come late. */
    if (result == 0 && loading.events.count && (reader->header.kind & TRACE_IMPORTED))
        qsort(loading.events.at, loading.events.count, sizeof(struct loaded), by_end);

    for (size_t i = 0; result == 0 && i < loading.events.count; i++) {
        struct loaded *loaded = &loading.events.at[i];
        char name[TRACE_NAME_MAX], name2[TRACE_NAME_MAX];
        if (client && !client_of(&loading, loaded->event.client)->chosen)
            continue;
        /* Copies, since planning can add a name and so move the others. */
        loaded->event.name.text =
            memcpy(name, plan->names.at + loaded->name, loaded->event.name.length);
        loaded->event.name2.text =
            memcpy(name2, plan->names.at + loaded->name2, loaded->event.name2.length);
        plan_event(plan, &loaded->event, loaded->name, loaded->name2);
    }
    for (size_t i = 0; i < loading.clients.count; i++) {
        if (!client || loading.clients.at[i].chosen)
            plan->omitted[OMITTED_PROTOCOL] += loading.clients.at[i].protocol_steps;
    }
    tree_finish(plan);
    end_planning(plan);
    free(loading.events.at);
    free(loading.clients.at);
    return result;
}

void plan_free(struct plan *plan)
{
    free(plan->steps.at);
    free(plan->objects.at);
    free(plan->placements.at);
    free(plan->attributes.at);
    free(plan->fillings.at);
    free(plan->files.at);
    free(plan->claims.at);
    free(plan->phases.at);
    free(plan->names.at);
}
