#include "snapshot/guard.h"

void guards_init(struct guards *guards)
{
    list_init(&guards->held);
}

static struct guard *in_the_way(struct guards *guards, const struct guard *wanted)
{
    list_for_each (struct guard, other, &guards->held, link) {
        if (other->key == wanted->key && other->first <= wanted->last &&
            wanted->first <= other->last)
            return other;
    }
    return NULL;
}

void guard_range(struct guard *guard, struct guards *guards, uint64_t key, uint64_t first,
                 uint64_t last)
{
    *guard = (struct guard){.key = key, .first = first, .last = last, .held = true};
    for (struct guard *other; (other = in_the_way(guards, guard));)
        waitq_wait(&other->waiting, "another change to the same file");
    list_append(&guards->held, &guard->link);
}

void guard_take(struct guard *guard, struct guards *guards, uint64_t key, uint64_t aspect)
{
    guard_range(guard, guards, key, aspect, aspect);
}

void guard_leave(struct guard *guard)
{
    if (!guard->held)
        return;
    guard->held = false;
    list_remove(&guard->link);
    waitq_wake_all(&guard->waiting);
}
