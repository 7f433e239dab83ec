/* Open files. NFSv3 has none, and a trace may begin after an open, so some are implied. */
#include "bench/replay/planning.h"

#include <sys/stat.h>

#define IMPLIED_FILES_MAX 256

uint32_t add_file(struct plan *plan, uint32_t object, uint64_t id, unsigned access)
{
    uint32_t index = (uint32_t)plan->files.count;
    *array_add(&plan->files) = (struct planned_file){
        .id = id, .object = object, .next = plan->objects.at[object].files, .access = access};
    plan->objects.at[object].files = index;
    return index;
}

static void close_file(struct plan *plan, uint32_t index, struct step step)
{
    struct planned_file *file = &plan->files.at[index];
    uint32_t *link = &plan->objects.at[file->object].files;

    while (*link != index)
        link = &plan->files.at[*link].next;
    *link = file->next;
    file->closed = true;
    step.action = ACTION_CLOSE;
    step.object = file->object;
    step.file = index;
    add_step(plan, &step);
    order_claim(plan, SUBJECT_FILE, index, 0, USE_ALONE);
    order_claim(plan, SUBJECT_LOCKS, file->locks ? file->object : 0, 0, USE_ALONE);
    needs(plan, file->object);
}

void close_files(struct planning *it, uint32_t object, uint64_t id)
{
    for (uint32_t at = it->plan->objects.at[object].files, next; at; at = next) {
        const struct planned_file *file = &it->plan->files.at[at];
        next = file->next;
        if (id ? file->id == id : file->implied)
            close_file(it->plan, at, (struct step){.start = it->step.start});
    }
}

static uint32_t imply_open(struct planning *it, uint32_t object, unsigned access)
{
    struct plan *plan = it->plan;

    if (plan->implied_files.count - plan->implied_closed == IMPLIED_FILES_MAX) {
        uint32_t oldest = plan->implied_files.at[plan->implied_closed++];
        if (!plan->files.at[oldest].closed && !plan->files.at[oldest].locks)
            close_file(plan, oldest, (struct step){.start = it->step.start});
    }
    uint32_t file = add_file(plan, object, 0, access);
    plan->files.at[file].implied = true;
    *array_add(&plan->implied_files) = file;
    add_step(plan, &(struct step){.start = it->step.start,
                                  .action = access ? ACTION_OPEN : ACTION_OPENDIR,
                                  .object = object,
                                  .file = file});
    order_claim(plan, SUBJECT_FILE, file, 0, USE_ALONE);
    needs(plan, object);
    return file;
}

uint32_t file_for(struct planning *it, uint32_t object, uint64_t id, unsigned access,
                  bool directory)
{
    uint32_t fit = 0;
    for (uint32_t at = it->plan->objects.at[object].files; at;) {
        const struct planned_file *file = &it->plan->files.at[at];
        if (!file->access == directory && !(access & ~file->access)) {
            if (file->id == id)
                return at;
            fit = fit ?: at;
        }
        at = file->next;
    }
    return fit ?: imply_open(it, object, directory ? 0 : access ?: FS_READ);
}

void add_file_step(struct planning *it, unsigned access, bool directory, enum use use)
{
    struct step *step = &it->step;
    step->object = tree_object(it->plan, it->event->object, directory ? S_IFDIR : S_IFREG);
    step->file = file_for(it, step->object, it->event->file, access, directory);
    add_step(it->plan, step);
    order_claim(it->plan, SUBJECT_FILE, step->file, 0, use);
    needs(it->plan, step->object);
}

unsigned access_of(const struct trace_event *event)
{
    return (event->flags & TRACE_FOR_READ ? FS_READ : 0) |
           (event->flags & TRACE_FOR_WRITE ? FS_WRITE : 0);
}

/* NFSv4 closes at once all that one owner has opened of a file. */
void plan_close(struct planning *it)
{
    bool directory = it->event->op == TRACE_CLOSEDIR;
    uint32_t object = tree_object(it->plan, it->event->object, directory ? S_IFDIR : S_IFREG);
    uint32_t match = 0;

    for (uint32_t at = it->plan->objects.at[object].files; at && !match;) {
        const struct planned_file *file = &it->plan->files.at[at];
        match = file->implied || file->id == it->event->file || !file->id ? at : 0;
        at = file->next;
    }
    close_file(it->plan, match ?: imply_open(it, object, directory ? 0 : FS_READ), it->step);
    if (it->event->file)
        close_files(it, object, it->event->file);
}
