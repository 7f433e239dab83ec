#include "trace/recorder.h"

struct recorder *recorder_new(void)
{
    struct recorder *recorder = must_calloc(1, sizeof(*recorder));
    recorder->clock = recorder->began = now_ns();
    return recorder;
}

static bool begin_block(struct recorder *recorder)
{
    if (recorder->sealed - recorder->taken == RECORDER_BLOCKS)
        return false;
    trace_block_begin(&recorder->block, recorder->blocks[recorder->sealed % RECORDER_BLOCKS],
                      TRACE_BLOCK_SIZE);
    recorder->filling = true;
    if (recorder->untold)
        trace_block_put(&recorder->block, &(struct trace_event){.op = TRACE_DROPPED,
                                                                .start = now_ns() - recorder->began,
                                                                .count = recorder->untold});
    recorder->untold = 0;
    return true;
}

static void seal_block(struct recorder *recorder)
{
    recorder->sizes[recorder->sealed % RECORDER_BLOCKS] = recorder->block.at;
    trace_frame_seal(recorder->block.bytes, recorder->block.at, recorder->sealed++);
    recorder->filling = false;
    waitq_wake_all(&recorder->filled);
}

void recorder_add(struct recorder *recorder, const struct trace_event *event)
{
    while (recorder->filling || begin_block(recorder)) {
        if (trace_block_put(&recorder->block, event)) {
            recorder->operations += event->op >= TRACE_FIRST_OP;
            return;
        }
        seal_block(recorder);
    }
    recorder->dropped++;
    recorder->untold++;
}

void recorder_flush(struct recorder *recorder)
{
    if (recorder->filling || (recorder->untold && begin_block(recorder)))
        seal_block(recorder);
}

struct iovec recorder_peek(struct recorder *recorder)
{
    size_t at = recorder->taken % RECORDER_BLOCKS;
    return (struct iovec){recorder->blocks[at],
                          recorder->taken < recorder->sealed ? recorder->sizes[at] : 0};
}

void recorder_release(struct recorder *recorder)
{
    recorder->taken++;
}
