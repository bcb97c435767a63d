/* Creating and resizing pools, and admitting tasks from outside. */
#pragma once

#include "pool/sched/state.h"

/* The options of the next default pool. Under the control lock. */
typedef struct lp__default_settings {
    lp_pool_options options;
    uint64_t changes;
} lp__default_settings;

extern lp__default_settings lp__defaults;

/* Refuses what lp_pool_create would refuse, and creates nothing. */
int lp__pool_check(const lp_pool_options *options);

/* Under the control lock: marks a pool as dead, and so free for reuse. */
void lp__pool_bury(lp_pool *pool);
bool lp__any_pool_lives(void);

/* Under the control lock: opens a pool in a forked child, without the parent's workers. */
static inline void lp__reopen_after_fork(lp_pool *pool) {
    lp__set_state(pool, LP_POOL_OPEN);
    lp__store(&pool->workers, 0, LP_RELAXED);
}
