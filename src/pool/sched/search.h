/* What a worker does between two pieces of work: it searches for a while, and then sleeps. */
#pragma once

#include "pool/sched/state.h"

typedef struct lp__searcher {
    lp__thread_state *thread;
    uint64_t search_ns; /* how long the next search may last */
    bool is_searcher;   /* it counts as one in queue/idle.h */
} lp__searcher;

/* Returns the next entry, or NULL if the worker has become surplus. */
lp__entry *lp__await_work(lp__searcher *self);

void lp__wake_worker(lp_pool *pool, unsigned number);

/* Whether the pool has shrunk, so that this worker must leave. */
static inline bool lp__is_surplus(const lp__thread_state *thread) {
    /* seq_cst: after announcing sleep, against lp__workers_set's store and look at the sleepers. */
    return thread->number >= lp__load(&thread->pool->workers, LP_SEQ_CST);
}
