#include "pool/fork.h"

#include "pool/counters.h"
#include "pool/pool.h"
#include "pool/stall.h"
#include "pool/task/scavenger.h"
#include "pool/task/track.h"

/* Inherited tasks are forgotten, not freed: other threads may have been changing them. */
static void empty_after_fork(lp_pool *pool) {
    for (lp__thread_state *thread = NULL; (thread = lp__thread_next(pool, thread));)
        lp__thread_reset(thread);
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        lp__stack_init(&pool->injector[priority]);
    lp__slots_init(&pool->slot_indices);
    lp__idle_init(&pool->idle);
    lp__task_list_init(&pool->listed);
    for (unsigned number = 0; number < LP_WORKSHARES; number++)
        lp__store(&pool->workshares[number], NULL, LP_RELAXED); /* they may be half dealt */
    for (unsigned word = 0; word < LP_MAX_EXTERNALS / 64; word++)
        lp__store(&pool->transients[word], 0, LP_RELAXED);
    lp__store(&pool->dealt, 0, LP_RELAXED);
    lp__store(&pool->urgent, 0, LP_RELAXED);
    lp__store(&pool->background, 0, LP_RELAXED);
    lp__spares_reset(pool);
    lp__store(&pool->tasks.submitted, 0, LP_RELAXED);
    lp__store(&pool->tasks.finished, 0, LP_RELAXED);
    lp__store(&pool->worker_span, 0, LP_RELAXED);
    lp__counters_restart(pool);
}

static void in_forked_child(void) {
    lp__scavenger_forked();
    lp__task_list_init(&lp__tracked);
    lp__stall_forked();
    for (lp_pool *pool = lp__all_pools; pool; pool = pool->next) {
        empty_after_fork(pool);
        int state = lp__state_of(pool);
        if (state == LP_POOL_SEALED) {
            lp__store(&pool->workers, 0, LP_RELAXED);
            lp__pool_bury(pool);
        } else if (state != LP_POOL_DEAD) {
            lp__spares_arm_rescue(pool);
            lp__set_state(pool, LP_POOL_FORKED);
        }
    }
}

int lp__fork_prepare(void) {
    lp__on_fork(LP_FORK_POOLS, in_forked_child);
    return lp__process_prepare();
}
