#include "pool/counters.h"

#include "base/sized.h"
#include "pool/sched/state.h"

/* Relaxed: the counts publish no other data. */
static lp_counters sum(lp_pool *pool) {
    lp_counters total = {0};
    for (lp__thread_state *thread = NULL; (thread = lp__thread_next(pool, thread));) {
        total.tasks +=
            lp__load(&thread->tasks.submitted, LP_RELAXED) - lp__load(&thread->calls, LP_RELAXED);
        total.steals += lp__load(&thread->steals, LP_RELAXED);
        total.sleeps += lp__load(&thread->sleeps, LP_RELAXED);
    }
    total.tasks += lp__load(&pool->tasks.submitted, LP_RELAXED);
    total.spares = lp__load(&pool->spares.started, LP_RELAXED);
    return total;
}

void lp__counters_restart(lp_pool *pool) {
    pool->counted_before = sum(pool);
}

int lp_pool_counters_sized(lp_pool *pool, lp_counters *out, size_t size) {
    int error = out ? lp__pool_resolve(&pool) : LP_ERR_INVALID;
    if (error)
        return error;
    lp__control_lock();
    bool dead = lp__load(&pool->state, LP_RELAXED) == LP_POOL_DEAD;
    lp_counters total = sum(pool), before = pool->counted_before;
    lp__control_unlock();
    if (dead)
        return LP_ERR_CLOSED;
    total.tasks -= before.tasks;
    total.steals -= before.steals;
    total.sleeps -= before.sleeps;
    total.spares -= before.spares;
    lp__write_sized(out, size, &total, sizeof total);
    return 0;
}
