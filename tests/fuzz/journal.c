/*
 * A snapshot journal, as a file and as bare records, which no checksum then keeps out. Whatever
 * state they make must come back the same from its own checkpoint, and from a cut one not at all.
 */
#include "snapshot/record.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>

static void assert_same_delta(const struct delta *one, const struct delta *another)
{
    assert(one->label.id == another->label.id && one->objects.count == another->objects.count);
    assert(one->entries.count == another->entries.count);
    assert(one->born.table.count == another->born.table.count);
    table_for_each (link, &one->objects) {
        const struct object *object = container_of(link, struct object, link);
        const struct object *again = delta_object(another, object->facts.key);
        assert(again && again->facts.flags == object->facts.flags);
        assert(again->chunks.held == object->chunks.held);
        assert(again->chunks.stored == object->chunks.stored);
        assert(chunks_next(&again->chunks, 0, true) == chunks_next(&object->chunks, 0, true));
        struct xattr xattr;
        for (size_t at = 0; xattrs_next(&again->facts.xattrs, &at, &xattr);)
            assert(xattr.size <= again->facts.xattrs.size);
    }
}

static void check_checkpoint(const struct state *state, size_t cut)
{
    struct state copy = {0};
    uint64_t offset = JOURNAL_HEADER_SIZE;
    RECORDS(all);
    record_state(&all, state);
    frame_close(&all, 7, offset);
    size_t size = FRAME_HEADER_SIZE + all.size;

    frames_apply(&copy, all.bytes, cut % size, 7, &offset);
    assert(offset == JOURNAL_HEADER_SIZE && !copy.delta_count);
    assert(frames_apply(&copy, all.bytes, size, 7, &offset) == 0);
    assert(offset == JOURNAL_HEADER_SIZE + size && copy.places.count == state->places.count);
    assert(copy.delta_count == state->delta_count);
    for (const struct delta *a = state->oldest, *b = copy.oldest; a; a = a->newer, b = b->newer)
        assert_same_delta(a, b);
    state_clear(&copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct state state = {0};
    struct journal_header header;
    uint64_t offset = JOURNAL_HEADER_SIZE;
    if (header_decode(data, size, &header) == 0)
        frames_apply(&state, data + offset, size - offset, header.salt, &offset);
    else
        records_apply(&state, data, size);

    check_checkpoint(&state, size);
    while (state.delta_count > 1) {
        state_drop_delta(&state, state.newest);
        state_prune_places(&state);
    }
    check_checkpoint(&state, size);
    state_clear(&state);
    return 0;
}
