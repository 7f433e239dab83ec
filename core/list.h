/* Intrusive circular lists. A head or link must pass through list_init before its first test. */
#pragma once

#include "core/util.h"

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *head)
{
    head->next = head->prev = head;
}

/* Of a link: true when it is on no list. */
static inline bool list_empty(const struct list *head)
{
    return head->next == head;
}

/* Adds `link` at the end of the list, or, if `head` is a member, just before that member. */
static inline void list_append(struct list *head, struct list *link)
{
    link->prev = head->prev;
    link->next = head;
    head->prev->next = link;
    head->prev = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
    list_append(head->next, link);
}

/* Harmless on a link that is on no list. */
static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_shift(struct list *head)
{
    struct list *link = head->next;
    head->next = link->next;
    link->next->prev = head;
    list_init(link);
    return link;
}

#define list_first(head, type, member)                                                             \
    (list_empty(head) ? NULL : container_of((head)->next, type, member))
#define list_pop(head, type, member)                                                               \
    (list_empty(head) ? NULL : container_of(list_shift(head), type, member))

/* Declares `item` as a `type *`. The safe form lets the body remove `item`, and no other. */
#define list_for_each(type, item, head, member)                                                    \
    for (type *item = container_of((head)->next, type, member); &item->member != (head);           \
         item = container_of(item->member.next, type, member))
#define list_for_each_safe(type, item, head, member)                                               \
    for (type *item = container_of((head)->next, type, member), *item##_next;                      \
         &item->member != (head) &&                                                                \
         (item##_next = container_of(item->member.next, type, member), true);                      \
         item = item##_next)
