/* How a thread enters and leaves a pool. */
#pragma once

#include "base/atomic.h"
#include "base/os/processor.h"
#include "pool/layer.h"

/* A thread's stay in a pool. It borrows a thread state only if it has none there. */
typedef struct lp__visit {
    lp__thread_state *thread;
    bool borrowed;
    lp__float_mode callers_mode;
} lp__visit;

int lp__visit_begin(lp_pool *pool, lp__visit *visit);
void lp__visit_end(lp__visit *visit);

/* Set while the thread runs a pool's worker_start or worker_stop. */
extern LP_THREAD_LOCAL lp_pool *lp__pool_of_hook;

/* Whether the pool cannot become idle before the calling thread returns. */
bool lp__inside_pool(const lp_pool *pool);
