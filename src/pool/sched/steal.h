/* Finding work that other threads have: in dealt loops, in their deques and overflow lists. */
#pragma once

#include "pool/sched/state.h"

/* Looks at the thread's own slot in each dealt loop of these kinds, and with `samples` at a few
 * others. The entry that it returns is the thread's own, and must be run, never queued. */
lp__entry *lp__find_dealt(lp__thread_state *thread, uint64_t kinds, bool samples);

/* One round of probes for a thread whose own queues are empty, or with `everywhere` as many as
 * reach every thread. It may come back with nothing while there is work. */
lp__entry *lp__steal(lp__thread_state *thief, bool everywhere);

/* The last check before sleeping: counts the pool's ready work until it has seen `enough`. */
size_t lp__pool_work(lp_pool *pool, size_t enough);

/* Whether work is ready that no idle worker is coming for. */
static inline bool lp__pool_is_short(lp_pool *pool) {
    return !lp__idle_searchers(&pool->idle) && lp__idle_first_asleep(&pool->idle) < 0 &&
           lp__pool_work(pool, 1);
}

/* lp__pool_work without background work. */
size_t lp__foreground_work(lp_pool *pool, size_t enough);

/* Moves the offered entry to the injector, if it seems to lie in the way of one that running work
 * has pushed at position `from` or later. False if it does not, or cannot be moved. */
bool lp__steal_aside(lp__thread_state *victim, const lp__offer *offer, int64_t from);

/* An entry that some other thread's running work has submitted, or NULL. */
lp__entry *lp__steal_nested(lp__thread_state *thief);

static inline lp__entry *lp__count_steal(lp__thread_state *thief, lp__entry *stolen) {
    if (stolen)
        lp__count_one(&thief->steals);
    return stolen;
}
