/*
 * What the share knows of the source's clock, which may be any distance from the host's.
 *
 * Every ctime proves that the clock has come that far, and it has gone on since. Only that proof
 * makes a file old. The best guess of the time, which is the host's until the source has stamped
 * something for this share, may object: it keeps a ctime from the future from vouching for others.
 */
#include "cache/internal.h"
#include "core/timer.h"

#define FINE_TICK (20 * MILLISECOND)
#define COARSE_TICK (2 * SECOND)
#define DRIFT 128           /* the source's clock may lose one part in so many */
#define READING_TIME SECOND /* a slower call says too little of when it was stamped */

int64_t clock_nanoseconds(struct timespec time)
{
    const int64_t most = CLOCK_LIMIT / (int64_t)SECOND - 1;
    return MAX(MIN(time.tv_sec, most), 0) * (int64_t)SECOND +
           (int64_t)((uint64_t)time.tv_nsec % SECOND);
}

int64_t clock_guess(const struct source_clock *clock)
{
    return (int64_t)host_time() + clock->lead;
}

uint64_t clock_tick(const struct fs_attr *attr)
{
    return attr->ctime.tv_nsec ? FINE_TICK : COARSE_TICK;
}

/* Each file system behind a source may have a clock of its own. */
static unsigned proof_index(const struct fs_attr *attr)
{
    return hash_bytes(&attr->fsid, sizeof(attr->fsid)) % CLOCK_PROOFS;
}

static int64_t proven_time(const struct source_clock *clock, const struct fs_attr *attr)
{
    const struct clock_proof *proof = &clock->proofs[proof_index(attr)];

    if (!proof->seen || proof->fsid != attr->fsid)
        return -1;
    uint64_t since = now_ns() - proof->seen;
    return proof->time + (int64_t)(since - since / DRIFT);
}

static void take_proof(struct source_clock *clock, const struct fs_attr *attr)
{
    clock->proofs[proof_index(attr)] =
        (struct clock_proof){attr->fsid, now_ns(), clock_nanoseconds(attr->ctime)};
}

void clock_saw(struct source_clock *clock, const struct fs_attr *attr)
{
    int64_t time = clock_nanoseconds(attr->ctime);
    if (time > proven_time(clock, attr) && time <= clock_guess(clock))
        take_proof(clock, attr);
}

void clock_stamped(struct source_clock *clock, const struct fs_attr *attr, uint64_t since)
{
    if (now_ns() - since > READING_TIME)
        return;
    clock->lead = clock_nanoseconds(attr->ctime) - (int64_t)host_time();
    clock->is_read = true;
    take_proof(clock, attr);
}

static int64_t end_of_tick(const struct fs_attr *attr)
{
    return clock_nanoseconds(attr->ctime) + (int64_t)clock_tick(attr);
}

bool clock_guesses_old(const struct source_clock *clock, const struct fs_attr *attr)
{
    return clock_guess(clock) > end_of_tick(attr);
}

bool clock_proves_old(const struct source_clock *clock, const struct fs_attr *attr)
{
    return proven_time(clock, attr) > end_of_tick(attr) && clock_guesses_old(clock, attr);
}
