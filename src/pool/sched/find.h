/* Choosing the next entry: by priority, from the own queues, by stealing, and fairly. */
#pragma once

#include "pool/sched/state.h"
#include "pool/task/entry.h"

/* Picks the next entry for a thread that may run anything, or NULL. `next` is a child that the
 * thread has just readied, or NULL; it is either returned or queued. */
lp__entry *lp__find_entry(lp__thread_state *thread, lp__entry *next);

/* The pause between two finds of a search. It ends early if a task comes in from outside. */
static inline void lp__find_pause(lp__thread_state *thread) {
    lp__stack *injector = &thread->pool->injector[LP_PRIORITY_NORMAL];
    for (int i = 0;
         i < LP_LINGER_PAUSES && (thread->backoff.injector_held_until || !lp__stack_hint(injector));
         i++)
        lp__cpu_relax();
}

/* The last look before sleeping: true if any queue of the pool has an entry. */
bool lp__pool_has_work(lp_pool *pool);
