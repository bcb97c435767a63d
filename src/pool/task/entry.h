/* What a ready queue holds. */
#pragma once

#include "base/container.h"
#include "queue/stack.h"

typedef enum lp__entry_kind {
    LP_ENTRY_TASK,         /* a ready task */
    LP_ENTRY_LOOP,         /* a running loop that has blocks left */
    LP_ENTRY_WORKSHARE,    /* a dealt loop that a thread has found; never in a queue */
    LP_ENTRY_CONTINUATION, /* more pool work for a manual task that has been claimed */
    LP_ENTRY_JOIN          /* the second half of an lp_join; only ever in its caller's deque */
} lp__entry_kind;

/* Each entry but a join or a workshare holds a reference to its task. */
typedef struct lp__entry {
    alignas(16) lp__link link; /* so that four bits are left for marks */
    LP_ATOMIC(uint32_t) hint;  /* deque position or prefetch hint; set by whoever queues it */
    uint8_t kind, priority;    /* fixed */
    bool is_unlisted; /* a member that is not on its group's list; whoever holds the entry */
} lp__entry;

/* Marks on an entry in a deque. */
enum {
    LP_UNRELATED = 1, /* not submitted by the work on its pusher's stack, so not for its waiters */
    LP_HALF = 8,      /* of a join, so it cannot be moved to another queue */
    LP_YOUNG =
        4, /* a loop that may well end before a thief could help, so the thief first watches */
    LP_STALE = 2 /* claimed in place; the owner drops it when it reaches the bottom */
};

static inline void lp__entry_init(lp__entry *entry, lp__entry_kind kind, unsigned priority) {
    lp__store(&entry->hint, 0, LP_RELAXED);
    entry->kind = (uint8_t)kind;
    entry->priority = (uint8_t)priority;
    entry->is_unlisted = false;
}

static inline lp__entry *lp__entry_of(uintptr_t item) {
    return (lp__entry *)(item & ~(uintptr_t)(LP_UNRELATED | LP_STALE | LP_YOUNG | LP_HALF));
}

static inline lp__entry *lp__entry_at(lp__link *link) {
    return LP_CONTAINER(link, lp__entry, link);
}
