/*
 * Kept writes, from one process to the next.
 *
 * The pool lies in the vault, and the header of each kept write names a writer's record. The next
 * process puts them back on their lists in order. If the server has not restarted, one commit then
 * confirms them, and none is sent again.
 */
#include "backend/unstable_internal.h"

#include <errno.h>
#include <stdlib.h>

VAULT_RECORD(struct write, 64);
VAULT_RECORD(struct unstable_writer, 248);

void unstable_record(struct unstable_file *file)
{
    struct unstable_object *object = file->object;
    struct unstable_writer record = {
        .handle = object->handle,
        .cred = *file->cred,
        .tag = file->tag,
        .loss = file->losses_seen == object->losses ? 0 : object->loss,
    };
    if (!file->place)
        list_append(&object->writers, &file->among_writers);
    shelf_put(&object->keeper->writers, &file->place, &record);
}

void unstable_drop_record(struct unstable_file *file)
{
    if (file->place)
        list_remove(&file->among_writers);
    shelf_drop(&file->object->keeper->writers, &file->place);
}

void unstable_drop_inherited_losses(struct unstable *keeper)
{
    vault_remove_hook(&keeper->hook);
    for (struct unstable_object *object;
         (object = list_pop(&keeper->inherited_losses, struct unstable_object,
                            among_inherited_losses));) {
        if (vault_in(keeper->options.vault, VAULT_LIVE))
            shelf_drop(&keeper->writers, &object->loss_place);
        unstable_put(object);
    }
}

static void resumed(struct vault_hook *hook)
{
    unstable_drop_inherited_losses(container_of(hook, struct unstable, hook));
}

static struct unstable_file *revive(struct unstable *keeper, struct fs *fs, uint32_t place,
                                    const struct unstable_writer *record)
{
    bool sound = record->handle.size <= FS_HANDLE_MAX && record->cred.group_count <= FS_GROUPS_MAX;
    struct unstable_file *file = sound ? keeper->options.ops->revive(fs, record) : NULL;
    if (!file) {
        shelf_reject(&keeper->writers, place);
        return NULL;
    }
    unstable_open(keeper, file, &record->handle);
    file->place = place;
    list_append(&file->object->writers, &file->among_writers);
    if (record->loss) {
        file->object->losses++;
        file->object->loss = record->loss < 0 && record->loss > -EHWPOISON ? record->loss : -EIO;
    }
    return file;
}

static int by_sequence(const void *a, const void *b)
{
    uint64_t first = (*(struct write *const *)a)->sequence;
    uint64_t second = (*(struct write *const *)b)->sequence;
    return (first > second) - (first < second);
}

static void keep_again(struct unstable *keeper, struct write *write, struct unstable_file *file)
{
    if (!file || !write->size || write->size > write->room ||
        !write_pool_retake(&keeper->pool, write, write->room)) {
        write->writer = 0;
        if (file)
            unstable_report_loss(file->object, -EIO);
        else
            health_error(keeper->options.health, "the record of a write is damaged, so it is lost");
        return;
    }
    struct unstable_object *object = file->object;
    object->forgotten |= !list_empty(&object->kept) && object->verifier != write->verifier;
    object->verifier = write->verifier;
    write->file = file;
    keeper->sequence = write->sequence - 1; /* so that it keeps its number */
    unstable_keep(object, write);
}

static void keep_all_again(struct unstable *keeper, struct unstable_file **files)
{
    struct write *headers = (struct write *)keeper->pool.headers;
    AUTO_FREE struct write **writes = must_calloc(keeper->pool.pages, sizeof(struct write *));
    size_t count = 0;

    for (size_t page = 0; page < keeper->pool.pages; page++) {
        if (headers[page].writer)
            writes[count++] = &headers[page];
    }
    qsort(writes, count, sizeof(struct write *), by_sequence);
    for (size_t i = 0; i < count; i++) {
        uint32_t place = writes[i]->writer;
        keep_again(keeper, writes[i], place <= keeper->writers.count ? files[place] : NULL);
    }
}

static YIELDS void dismiss(struct unstable *keeper, struct unstable_file *file)
{
    struct unstable_object *object = file->object;
    struct unstable_writer record = {object->handle, *file->cred, file->tag};

    object->references++;
    unstable_close(file);
    record.loss = object->loss;
    if (object->losses)
        shelf_put(&keeper->writers, &object->loss_place, &record);
    if (keeper->options.ops->dismiss)
        keeper->options.ops->dismiss(file);
    if (object->losses && !object->among_inherited_losses.next)
        list_append(&keeper->inherited_losses, &object->among_inherited_losses);
    else
        unstable_put(object);
}

void unstable_resume(struct unstable *keeper, struct fs *fs)
{
    uint32_t count = keeper->writers.count;
    struct unstable_writer record;
    uint64_t mark;

    if (!count)
        return;
    AUTO_FREE struct unstable_file **files = must_calloc(count + 1, sizeof(struct unstable_file *));
    for (uint32_t place = 0; shelf_next(&keeper->writers, &place, &record);)
        files[place] = revive(keeper, fs, place, &record);
    keep_all_again(keeper, files);

    unstable_settle(keeper, &mark);
    for (uint32_t place = 1; place <= count; place++) {
        if (files[place])
            dismiss(keeper, files[place]);
    }
    keeper->hook.resumed = resumed;
    vault_add_hook(keeper->options.vault, &keeper->hook);
}
