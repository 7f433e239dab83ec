/*
 * A trace file, summarized and planned for replay. By the first byte, the rest is the file, the
 * records of one sealed block, or events with few different values, which then meet each other.
 */
#include "bench/replay/plan.h"
#include "core/fs.h"
#include "tests/fuzz/fuzz.h"
#include "trace/summary.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>

static uint8_t file[TRACE_HEADER_SIZE + TRACE_BLOCK_SIZE + TRACE_FRAME_SIZE];

static size_t make_events(struct fuzz_input *input, uint8_t *bytes)
{
    static const struct trace_name names[] = {{"a", 1},  {"b", 1},  {"user.c", 6}, {"", 0},
                                              {"..", 2}, {"a/", 2}, {"a\0b", 3},   {"d", 1}};
    static const int errors[] = {0, 0, 0, ENOENT, EEXIST, ENOTEMPTY, EOPNOTSUPP, EINVAL};
    static const uint32_t types[] = {0, S_IFREG, S_IFDIR, S_IFLNK};
    static struct trace_block block;

    trace_block_begin(&block, bytes, TRACE_BLOCK_SIZE);
    while (input->size) {
        struct trace_event event = {.op = fuzz_number(input, 1) % TRACE_OPS};
        uint64_t bits = fuzz_number(input, 7);
        event.object = bits & 7, event.other = bits >> 3 & 7, event.found = bits >> 6 & 7;
        event.file = bits >> 9 & 3, event.detail = bits >> 11 & 15;
        event.name = names[bits >> 15 & 7], event.name2 = names[bits >> 18 & 7];
        event.error = errors[bits >> 21 & 7], event.mode = types[bits >> 24 & 3];
        event.offset = (bits >> 26 & 7) << 14, event.file_size = (bits >> 29 & 7) << 14;
        event.size = (bits >> 32 & 7) << 14, event.count = (bits >> 35 & 7) << 14;
        event.flags = bits >> 38 & 0x1ff, event.start = bits >> 47;
        if (event.op < TRACE_FIRST_OP || trace_op_name(event.op))
            trace_block_put(&block, &event);
    }
    return block.at;
}

static size_t make_file(struct fuzz_input *input)
{
    unsigned choice = (unsigned)fuzz_number(input, 1);
    size_t size = MIN(input->size, TRACE_BLOCK_SIZE - TRACE_FRAME_SIZE);
    uint8_t *block = file + TRACE_HEADER_SIZE;

    trace_header_encode(&(struct trace_header){choice >> 2}, file);
    if (choice % 4 < 2) {
        fuzz_take(input, choice % 4 ? block : file, size);
        return size + (choice % 4 ? TRACE_HEADER_SIZE : 0);
    }
    if (choice % 4 == 2)
        fuzz_take(input, block + TRACE_FRAME_SIZE, size);
    size = choice % 4 == 2 ? size + TRACE_FRAME_SIZE : make_events(input, block);
    trace_frame_seal(block, size, 0);
    trace_frame_seal(block + size, TRACE_FRAME_SIZE, 1);
    return TRACE_HEADER_SIZE + size + TRACE_FRAME_SIZE;
}

static void ignore(void *arg, uint32_t step)
{
}

static void check_name(const struct plan *plan, uint32_t name)
{
    assert(fs_check_name(plan->names.at + name, strlen(plan->names.at + name)) == 0);
}

/* No name leads out of the scratch folder, and no step waits for a later one. */
static void check_plan(struct plan *plan)
{
    for (size_t i = 0; i < plan->placements.count; i++)
        check_name(plan, plan->placements.at[i].name);
    for (uint32_t i = 1; i < plan->steps.count; i++) {
        const struct step *step = &plan->steps.at[i];
        if (step->action == ACTION_LOOKUP || (step->action == ACTION_OPEN && step->name) ||
            step->creates || (step->action >= ACTION_MAKE && step->action <= ACTION_RENAME))
            check_name(plan, step->name);
        if (step->action == ACTION_RENAME)
            check_name(plan, step->name2);
        if (step->file && step->action != ACTION_OPEN && step->action != ACTION_OPENDIR &&
            step->action != ACTION_CLOSE)
            assert(!plan->files.at[step->file].access ==
                   (step->action == ACTION_READDIR || step->action == ACTION_FSYNCDIR));
        assert(!step->waits_for);
        order_finish(plan, i, ignore, NULL);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {""};
    struct plan plan;
    size_t length = make_file(&(struct fuzz_input){data, size});
    struct trace_reader *reader = trace_reader_adopt(fmemopen(file, length, "rb"), "input", &error);
    if (!reader) {
        assert(error.text[0]);
        return 0;
    }

    json_t *summary = trace_summarize(reader, &(struct summary_options){.blocks_max = 999}, &error);
    assert(summary || error.text[0]);
    trace_rewind(reader, &error);
    int result = plan_load(&plan, reader, NULL, &error);
    assert(!summary == (result < 0));
    check_plan(&plan);
    plan_free(&plan);
    json_decref(summary);
    trace_reader_close(reader);
    return 0;
}
