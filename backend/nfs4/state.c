#include "backend/nfs4/state.h"

#include "backend/nfs4/lock.h"
#include "backend/nfs4/records.h"
#include "backend/nfs4/recovery.h"

#include <stdlib.h>

#define REFUSALS_MAX 3

static uint32_t new_number(struct nfs4 *nfs)
{
    if (nfs->file_count == nfs->file_room) {
        nfs->file_room = MAX(16, 2 * nfs->file_room);
        nfs->files = must_realloc(nfs->files, nfs->file_room * sizeof(struct nfs4_file *));
        nfs->free_numbers = must_realloc(nfs->free_numbers, nfs->file_room * sizeof(uint32_t));
    }
    return nfs->file_count++;
}

static struct nfs4_file *add_file(struct nfs4 *nfs, const struct nfs4_open *open)
{
    struct nfs4_file *file = must_calloc(1, sizeof(*file));
    file->open = *open;
    file->nfs = nfs;
    file->references = 1;
    file->unstable.cred = &file->open.cred;
    file->unstable.tag = open->number;
    list_init(&file->holders);
    nfs->files[open->number] = file;
    return file;
}

struct nfs4_file *nfs4_file_new(struct nfs4 *nfs, const struct fs_cred *cred, unsigned access)
{
    struct nfs4_open open = {
        .cred = *cred,
        .serial = ++nfs->identity.serial,
        .number = nfs->free_count ? nfs->free_numbers[--nfs->free_count] : new_number(nfs),
        .access = access & (FS_READ | FS_WRITE) ?: FS_READ,
    };
    return add_file(nfs, &open);
}

struct nfs4_file *nfs4_file_again(struct nfs4 *nfs, const struct nfs4_open *open)
{
    for (uint32_t number; (number = new_number(nfs)) < open->number;) {
        nfs->files[number] = NULL;
        nfs->free_numbers[nfs->free_count++] = number;
    }
    return add_file(nfs, open);
}

struct nfs4_owner nfs4_file_owner(const struct nfs4_file *file)
{
    return (struct nfs4_owner){file->nfs->identity.client, file->open.number};
}

static bool is_granted(const struct nfs4_open *open)
{
    return open->state.epoch && !open->anonymous;
}

static void free_file(struct nfs4_file *file)
{
    if (file)
        free(file->name);
    free(file);
}

void nfs4_file_drop(struct nfs4_file *file)
{
    struct nfs4 *nfs = file->nfs;
    if (--file->references)
        return;
    if (is_granted(&file->open) || file->open.unanswered) {
        nfs4_want_chores(nfs);
        return;
    }
    shelf_drop(&nfs->records.opens, &file->place);
    nfs->files[file->open.number] = NULL;
    nfs->free_numbers[nfs->free_count++] = file->open.number;
    free_file(file);
}

void nfs4_free_files(struct nfs4 *nfs)
{
    for (uint32_t i = 0; i < nfs->file_count; i++)
        free_file(nfs->files[i]);
    free(nfs->files);
    free(nfs->free_numbers);
}

/* --- Using state --- */

int nfs4_run_stateful(struct compound *c, unsigned *refusals)
{
    c->stateful = true;
    int result = compound_run(c);
    if (result != -EIO)
        return result;
    switch (c->status) {
    case NFS4ERR_BAD_STATEID:
    case NFS4ERR_STALE_STATEID:
    case NFS4ERR_EXPIRED:
    case NFS4ERR_ADMIN_REVOKED:
    case NFS4ERR_STALE_CLIENTID:
        if (++*refusals > REFUSALS_MAX)
            return -EIO;
        nfs4_recover(c->nfs, NEED_CHECK);
        return -ERESTART;
    default:
        return -EIO;
    }
}

int nfs4_take_open(struct nfs4_file *file, struct compound *c, int result, unsigned access)
{
    struct nfs4_open *open = &file->open;
    struct nfs4_state state = {.epoch = file->nfs->identity.epoch};
    if (!result) {
        nfs4_get_open(&c->in, &state.id);
        result = compound_decoded(c);
    }
    if (result) {
        bool unheard = c->call.started && nfs4_public(result) == -EIO;
        open->unanswered |= !is_granted(open) && (unheard || c->doubtful);
        return result;
    }
    open->state = state;
    open->held = (uint8_t)access;
    open->anonymous = open->unanswered = false;
    return 0;
}

void nfs4_note_failed_create(struct nfs4_file *file, const struct fs_handle *dir, const char *name)
{
    struct nfs4_open *open = &file->open;
    if (!is_granted(open) && !open->unanswered)
        return;
    open->state.epoch = 0; /* without the file's handle it is of no use */
    open->unanswered = true;
    open->handle = *dir;
    file->name = must_strdup(name);
}

static int send_open(struct nfs4_file *file, const struct fs_cred *cred, unsigned access,
                     enum nfs4_claim claim)
{
    struct compound c;
    struct nfs4_owner owner = nfs4_file_owner(file);
    compound_begin(&c, file->nfs, cred, &file->open.handle);
    c.recovery = claim == NFS4_CLAIM_PREVIOUS;
    nfs4_put_open(&c.request, &owner, access, claim);
    compound_mark_change(&c);
    int result = nfs4_take_open(file, &c, compound_run(&c), access);
    nfs4_record_open(file);
    return result;
}

static bool holds(const struct nfs4_open *open, unsigned access)
{
    return is_granted(open) && (open->held & access) == access;
}

int nfs4_widen_open(struct nfs4_file *file, const struct fs_cred *cred, unsigned access)
{
    struct nfs4_open *open = &file->open;
    if (holds(open, access))
        return 0;
    coro_mutex_lock(&file->changing, "the file to be opened again");
    int result = 0;
    if (!holds(open, access))
        result = send_open(file, cred, access | open->access | open->held, NFS4_CLAIM_HANDLE);
    coro_mutex_unlock(&file->changing);
    return result;
}

void nfs4_narrow_open(struct nfs4_file *file)
{
    struct nfs4_open *open = &file->open;
    if (!is_granted(open) || open->held == open->access || file->changing.held)
        return;
    coro_mutex_lock(&file->changing, "the file to be opened again");
    struct compound c;
    compound_begin(&c, file->nfs, &open->cred, &open->handle);
    nfs4_put_downgrade(&c.request, &open->state.id, open->access);
    compound_mark_change(&c);
    c.stateful = true;
    open->held = open->access;
    nfs4_record_open(file);
    compound_run(&c); /* if it fails, we hold more than we need */
    coro_mutex_unlock(&file->changing);
}

/*
 * A file's mode may forbid the open that once made it. Servers let a file's owner read and write
 * regardless, which needs no open.
 */
static int reopen(struct nfs4_file *file)
{
    struct nfs4_open *open = &file->open;
    int result = nfs4_widen_open(file, &open->cred, open->access);
    if (result != -EACCES)
        return result;
    if (!open->state.epoch) {
        open->state = (struct nfs4_state){.epoch = file->nfs->identity.epoch};
        open->anonymous = true;
    }
    return 0;
}

/* Returns 0 if the file can be used right now, and -ERESTART after making it so. */
static int prepare(struct compound *c, unsigned index, struct nfs4_file *file)
{
    if (!file)
        return 0;
    if (nfs4_lost_a_lock(file))
        return -EIO;
    if (!file->open.state.epoch)
        return reopen(file) ?: -ERESTART;
    const struct nfs4_stateid *lock = c->fenced ? nfs4_lock_stateid(file) : NULL;
    nfs4_set_stateid(&c->request, index, lock ?: &file->open.state.id);
    return 0;
}

int nfs4_run_on(struct compound *c, struct nfs4_file *file, struct nfs4_file *second)
{
    unsigned refusals = 0;
    int result;
    do
        result = prepare(c, 0, file) ?: prepare(c, 1, second) ?: nfs4_run_stateful(c, &refusals);
    while (result == -ERESTART);
    return result;
}

int nfs4_close_if_unused(struct nfs4_file *file)
{
    struct nfs4_open *open = &file->open;
    while (file->references == 1 && is_granted(open)) {
        struct compound c;
        compound_begin(&c, file->nfs, &open->cred, &open->handle);
        nfs4_put_close(&c.request, &open->state.id);
        compound_mark_change(&c);
        c.stateful = true;
        int result = compound_run(&c);
        if (nfs4_unreached(result))
            return result;
        if (result != -ERESTART) /* any refusal means that there is nothing to close */
            open->state.epoch = 0;
    }
    return 0;
}

static int resolve_name(struct nfs4_file *file)
{
    struct compound c;
    compound_begin(&c, file->nfs, &file->open.cred, &file->open.handle);
    nfs4_put_named(&c.request, OP_LOOKUP, file->name);
    nfs4_put_op(&c.request, OP_GETFH);
    int result = compound_run(&c);
    if (result)
        return result;
    nfs4_get_op(&c.in, OP_LOOKUP);
    nfs4_get_fh(&c.in, &file->open.handle);
    free(file->name);
    file->name = NULL;
    return compound_decoded(&c);
}

/* One owner's opens of a file share a stateid, whatever access each asks for. */
int nfs4_find_open_if_unused(struct nfs4_file *file)
{
    struct nfs4_open *open = &file->open;
    if (file->references > 1 || !open->unanswered)
        return 0;
    int result = file->name ? resolve_name(file) : 0;
    if (!result) {
        result = send_open(file, &open->cred, FS_READ, NFS4_CLAIM_HANDLE);
        if (result == -EACCES)
            result = send_open(file, &open->cred, FS_WRITE, NFS4_CLAIM_HANDLE);
    }
    open->unanswered = nfs4_unreached(result);
    return open->unanswered ? result : 0;
}

/* --- Recovery --- */

bool nfs4_interrupted(const struct nfs4 *nfs, int result)
{
    return result && (nfs4_unreached(result) || (nfs->needs & NEED_SESSION));
}

int nfs4_reclaim_open(struct nfs4_file *file)
{
    struct nfs4_open *open = &file->open;
    if (open->state.epoch == file->nfs->identity.epoch)
        return 0;
    int result = -ENOENT;
    open->unanswered = false;
    if (is_granted(open))
        result = send_open(file, &open->cred, open->held, NFS4_CLAIM_PREVIOUS);
    if (is_granted(open) && nfs4_interrupted(file->nfs, result))
        return result;
    if (result) {
        open->state.epoch = 0;
        open->held = 0;
    }
    return 0;
}

int nfs4_check_state(struct nfs4 *nfs, struct nfs4_state *state)
{
    struct compound c;
    compound_begin(&c, nfs, &nfs->identity.cred, NULL);
    c.recovery = true;
    nfs4_put_test_stateid(&c.request, &state->id);
    int result = compound_run(&c);
    if (nfs4_interrupted(nfs, result))
        return result;
    if (result || nfs4_get_test_stateid(&c.in) == NFS4_OK)
        return 0;

    /* Until it is freed, the server goes on reporting it. */
    state->epoch = 0;
    compound_begin(&c, nfs, &nfs->identity.cred, NULL);
    c.recovery = true;
    nfs4_put_free_stateid(&c.request, &state->id);
    compound_run(&c);
    return 0;
}

int nfs4_check_open(struct nfs4_file *file)
{
    return is_granted(&file->open) ? nfs4_check_state(file->nfs, &file->open.state) : 0;
}
