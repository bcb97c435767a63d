/* Creating and resizing pools, and admitting tasks from outside. */
#pragma once

#include "pool/sched/state.h"

/* Under the control lock: marks a pool as dead, and so free for reuse. */
void lp__pool_bury(lp_pool *pool);
bool lp__any_pool_lives(void);

/* Under the control lock: opens a pool in a forked child, without the parent's workers. */
static inline void lp__reopen_after_fork(lp_pool *pool) {
    lp__set_state(pool, LP_POOL_OPEN);
    lp__store(&pool->workers, 0, LP_RELAXED);
}
