#include "core/coro.h"

#include "core/list.h"
#include "core/log.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define WITH_ASAN 1
#include <sanitizer/asan_interface.h>
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#define WITH_TSAN 1
#include <sanitizer/tsan_interface.h>
#endif

/* Boost.Context's C entry points. Its headers are C++. */
struct transfer {
    void *context, *data;
};
struct transfer jump_fcontext(void *to, void *data);
void *make_fcontext(void *stack_top, size_t size, void (*entry)(struct transfer));

enum {
    POOL_KEPT_WHEN_IDLE = 8,
    /*
     * A process may have 65,530 mappings. A stack with a guard page takes two, while those without
     * merge into one. An outage can park more requests than would fit, so the rest go unguarded.
     */
    GUARDED_MAX = 8192,
};

static atomic_uint stack_count;

/* Lies at the top of its own stack's mapping. */
struct coro {
    struct list link; /* on `ready` or `pool` */
    void *context;
    void (*run)(void *arg);
    void *arg;
    void (*ended)(void *arg);
    void *ended_arg;
    const char *parked_for;
    struct stopwatch *stopwatch;
    char *mapping;
    void *fiber; /* the sanitizers' state */
} __attribute__((aligned(64)));

static __thread struct {
    struct list ready, pool;
    size_t pooled;
    struct coro *current;
    void *context; /* the loop's */
    void *fiber;
    const void *stack;
    size_t stack_size;
} scheduler;

static void resume(struct coro *coro)
{
    scheduler.current = coro;
#ifdef WITH_ASAN
    __sanitizer_start_switch_fiber(&scheduler.fiber, coro->mapping, CORO_STACK_SIZE);
#elif defined(WITH_TSAN)
    scheduler.fiber = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(coro->fiber, 0);
#endif
    coro->context = jump_fcontext(coro->context, coro).context;
#ifdef WITH_ASAN
    __sanitizer_finish_switch_fiber(scheduler.fiber, NULL, NULL);
#endif
    scheduler.current = NULL;
}

static void arrive(struct coro *coro, struct transfer from)
{
    scheduler.context = from.context;
#ifdef WITH_ASAN
    __sanitizer_finish_switch_fiber(coro->fiber, &scheduler.stack, &scheduler.stack_size);
#endif
}

static void suspend(struct coro *coro)
{
#ifdef WITH_ASAN
    __sanitizer_start_switch_fiber(&coro->fiber, scheduler.stack, scheduler.stack_size);
#elif defined(WITH_TSAN)
    __tsan_switch_to_fiber(scheduler.fiber, 0);
#endif
    arrive(coro, jump_fcontext(scheduler.context, NULL));
}

static void entry(struct transfer from)
{
    struct coro *coro = from.data;
    arrive(coro, from);
    for (;;) {
        coro->run(coro->arg);
        if (coro->ended)
            coro->ended(coro->ended_arg);
        list_prepend(&scheduler.pool, &coro->link);
        scheduler.pooled++;
        suspend(coro);
    }
}

static struct coro *create(void)
{
    size_t guard = (size_t)getpagesize();
    char *mapping = mmap(NULL, CORO_STACK_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    bool guarded = stack_count++ < GUARDED_MAX;
    if (mapping == MAP_FAILED || (guarded && mprotect(mapping, guard, PROT_NONE)))
        log_fatal("cannot map a coroutine's stack: %s", strerror(errno));
    if (!guarded)
        madvise(mapping, CORO_STACK_SIZE, MADV_NOHUGEPAGE);

    struct coro *coro = (struct coro *)(mapping + CORO_STACK_SIZE) - 1;
    coro->mapping = mapping;
    coro->context = make_fcontext(coro, CORO_STACK_SIZE - guard - sizeof(*coro), entry);
#ifdef WITH_TSAN
    coro->fiber = __tsan_create_fiber(0);
#endif
    return coro;
}

static void shrink_pool(size_t keep)
{
    for (; scheduler.pooled > keep; scheduler.pooled--) {
        struct coro *coro = container_of(scheduler.pool.prev, struct coro, link);
        list_remove(&coro->link);
#ifdef WITH_ASAN
        ASAN_UNPOISON_MEMORY_REGION(coro->mapping, CORO_STACK_SIZE);
#elif defined(WITH_TSAN)
        __tsan_destroy_fiber(coro->fiber);
#endif
        munmap(coro->mapping, CORO_STACK_SIZE);
        stack_count--;
    }
}

struct coro *coro_spawn(void (*run)(void *arg), void *arg)
{
    struct coro *coro = list_pop(&scheduler.pool, struct coro, link);
    if (coro)
        scheduler.pooled--;
    else
        coro = create();
    coro->run = run;
    coro->arg = arg;
    coro->ended = NULL;
    list_append(&scheduler.ready, &coro->link);
    return coro;
}

void coro_on_end(struct coro *coro, void (*ended)(void *arg), void *arg)
{
    coro->ended = ended;
    coro->ended_arg = arg;
}

struct coro *coro_self(void)
{
    return scheduler.current;
}

void coro_park(const char *why)
{
    assert(scheduler.current && why);
    scheduler.current->parked_for = why;
    suspend(scheduler.current);
}

void coro_wake(struct coro *coro)
{
    if (!coro->parked_for)
        return;
    coro->parked_for = NULL;
    list_append(&scheduler.ready, &coro->link);
}

const char *coro_waiting_for(const struct coro *coro)
{
    return coro->parked_for;
}

struct stopwatch *coro_stopwatch(void)
{
    return scheduler.current ? scheduler.current->stopwatch : NULL;
}

void coro_set_stopwatch(struct stopwatch *watch)
{
    scheduler.current->stopwatch = watch;
}

void coro_thread_start(void)
{
    list_init(&scheduler.ready);
    list_init(&scheduler.pool);
}

bool coro_any_ready(void)
{
    return !list_empty(&scheduler.ready);
}

bool coro_run_ready(void)
{
    if (!coro_any_ready())
        return false;
    const struct list *last = scheduler.ready.prev;
    struct list *link;
    do {
        link = list_shift(&scheduler.ready);
        resume(container_of(link, struct coro, link));
    } while (link != last);
    return true;
}

void coro_trim_pool(void)
{
    shrink_pool(POOL_KEPT_WHEN_IDLE);
}

void coro_thread_end(void)
{
    shrink_pool(0);
}
