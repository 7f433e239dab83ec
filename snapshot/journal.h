/*
 * A state, kept in a file that one process appends to and any number follow.
 *
 * The writer has one frame on its way at a time, so only the last can be cut short by a crash. It
 * rewrites the whole state into the next file of a numbered series when the current one has grown,
 * and ends the old file with a seal, which sends readers on.
 */
#pragma once

#include "snapshot/claim.h"
#include "snapshot/record.h"

struct journal {
    struct state state;
    struct folder *home;
    const char *prefix;  /* of the files' names */
    struct claim *claim; /* set while we are the writer */

    struct plain file; /* closed if there is no journal */
    uint64_t generation;
    struct journal_header header;
    uint64_t end;
    struct coro_mutex busy;

    /* The writer's. */
    struct records pending; /* in the state, and not yet sent */
    struct records sending; /* a frame that may have arrived, and so must not change */
    uint64_t stable;        /* the state's serial, as far as it is on the source */
    uint64_t rewrite_at;
    bool appended, seal_written;

    /* A reader's: how many looks at the end have begun, and which was the last to succeed. */
    uint64_t looks, good_look;
};

void journal_init(struct journal *journal, struct folder *home, const char *prefix);

static inline bool journal_exists(const struct journal *journal)
{
    return journal->file.file;
}

/* Reads it afresh. With `claim` we become its writer. It is no error if there is none. */
YIELDS int journal_load(struct journal *journal, struct claim *claim, struct error *error);

/* Afterwards the state has all that was stable when this call began. */
YIELDS int journal_catch_up(struct journal *journal);

/* Takes effect at once, and becomes stable with the next commit. Empties `records`. */
void journal_add(struct journal *journal, struct records *records);
/* Makes the state stable as far as `stamp`. After a failure it can be tried again. */
YIELDS int journal_commit(struct journal *journal, uint64_t stamp);
/*
 * Makes the records stable, all or none, and then lets them take effect. If the source is full they
 * have none. After any other failure they may have arrived, so they do take effect.
 */
YIELDS int journal_transact(struct journal *journal, struct records *records);

/* Writes the state to a new file, which may be the first. */
YIELDS int journal_rewrite(struct journal *journal);
YIELDS int journal_remove(struct journal *journal);
/* Returns an error if the writer leaves something unwritten. */
YIELDS int journal_close(struct journal *journal);
