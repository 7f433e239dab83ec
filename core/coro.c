#include "core/coro.h"

#include "core/list.h"
#include "core/log.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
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

static atomic_uint stacks_in_process;

/* Lies at the top of its own mapping. */
struct stack {
    struct list link; /* on `stacks` */
    void *context;
    char *mapping;
    void *fiber; /* the sanitizers' state */
} __attribute__((aligned(64)));

/*
 * It gets its stack only when it first runs. So a batch of coroutines that never wait all use the
 * same one, which stays in the processor's caches.
 */
struct coro {
    struct list link; /* on `ready` or `spare` */
    struct stack *stack;
    void (*run)(void *arg);
    void *arg;
    void (*ended)(void *arg);
    void *ended_arg;
    const char *parked_for;
    struct stopwatch *stopwatch;
};

static __thread struct {
    struct list ready, spare, stacks;
    size_t spare_count, stack_count;
    struct coro *current;
    void *context; /* the loop's */
    void *fiber;
    const void *stack;
    size_t stack_size;
} scheduler;

static void arrive(struct stack *stack, struct transfer from)
{
    scheduler.context = from.context;
#ifdef WITH_ASAN
    __sanitizer_finish_switch_fiber(stack->fiber, &scheduler.stack, &scheduler.stack_size);
#endif
}

static void suspend(struct stack *stack)
{
#ifdef WITH_ASAN
    __sanitizer_start_switch_fiber(&stack->fiber, scheduler.stack, scheduler.stack_size);
#elif defined(WITH_TSAN)
    __tsan_switch_to_fiber(scheduler.fiber, 0);
#endif
    arrive(stack, jump_fcontext(scheduler.context, NULL));
}

static void entry(struct transfer from)
{
    struct stack *stack = from.data;
    arrive(stack, from);
    for (;;) {
        struct coro *coro = scheduler.current;
        coro->run(coro->arg);
        if (coro->ended)
            coro->ended(coro->ended_arg);
        list_prepend(&scheduler.spare, &coro->link);
        scheduler.spare_count++;
        list_prepend(&scheduler.stacks, &stack->link);
        scheduler.stack_count++;
        suspend(stack);
    }
}

static struct stack *make_stack(void)
{
    size_t guard = (size_t)getpagesize();
    char *mapping = mmap(NULL, CORO_STACK_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    bool guarded = stacks_in_process++ < GUARDED_MAX;
    if (mapping == MAP_FAILED || (guarded && mprotect(mapping, guard, PROT_NONE)))
        log_fatal("cannot map a coroutine's stack: %s", strerror(errno));
    if (!guarded)
        madvise(mapping, CORO_STACK_SIZE, MADV_NOHUGEPAGE);

    struct stack *stack = (struct stack *)(mapping + CORO_STACK_SIZE) - 1;
    stack->mapping = mapping;
    stack->context = make_fcontext(stack, CORO_STACK_SIZE - guard - sizeof(*stack), entry);
#ifdef WITH_TSAN
    stack->fiber = __tsan_create_fiber(0);
#endif
    return stack;
}

static struct stack *take_stack(void)
{
    struct stack *stack = list_pop(&scheduler.stacks, struct stack, link);
    scheduler.stack_count -= stack != NULL;
    return stack ?: make_stack();
}

static void resume(struct coro *coro)
{
    struct stack *stack = coro->stack = coro->stack ?: take_stack();
    scheduler.current = coro;
#ifdef WITH_ASAN
    __sanitizer_start_switch_fiber(&scheduler.fiber, stack->mapping, CORO_STACK_SIZE);
#elif defined(WITH_TSAN)
    scheduler.fiber = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(stack->fiber, 0);
#endif
    stack->context = jump_fcontext(stack->context, stack).context;
#ifdef WITH_ASAN
    __sanitizer_finish_switch_fiber(scheduler.fiber, NULL, NULL);
#endif
    scheduler.current = NULL;
}

static void shrink_pools(size_t keep)
{
    for (; scheduler.spare_count > keep; scheduler.spare_count--)
        free(container_of(list_shift(&scheduler.spare), struct coro, link));
    for (; scheduler.stack_count > keep; scheduler.stack_count--) {
        struct stack *stack = container_of(scheduler.stacks.prev, struct stack, link);
        list_remove(&stack->link);
#ifdef WITH_ASAN
        ASAN_UNPOISON_MEMORY_REGION(stack->mapping, CORO_STACK_SIZE);
#elif defined(WITH_TSAN)
        __tsan_destroy_fiber(stack->fiber);
#endif
        munmap(stack->mapping, CORO_STACK_SIZE);
        stacks_in_process--;
    }
}

struct coro *coro_spawn(void (*run)(void *arg), void *arg)
{
    struct coro *coro = list_pop(&scheduler.spare, struct coro, link);
    scheduler.spare_count -= coro != NULL;
    coro = coro ?: must_calloc(1, sizeof(*coro));
    *coro = (struct coro){.run = run, .arg = arg};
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
    suspend(scheduler.current->stack);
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
    list_init(&scheduler.spare);
    list_init(&scheduler.stacks);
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
    shrink_pools(POOL_KEPT_WHEN_IDLE);
}

void coro_thread_end(void)
{
    shrink_pools(0);
}
