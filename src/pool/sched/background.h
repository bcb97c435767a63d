/* Background work, which runs only while no other work is ready, and gives way between calls.
 *
 * While any is queued or dealt out, a push that finds no free worker raises a flag. Threads in
 * background loops read only that flag after each call, and look at the queues if it is up. */
#pragma once

#include "pool/sched/state.h"

/* An entry, if there is one and no other work is ready. */
lp__entry *lp__find_background(lp__thread_state *thread);

bool lp__background_check(lp_pool *pool);

static inline bool lp__background_must_yield(lp_pool *pool) {
    return lp__flag_seems_up(&pool->foreground_may_wait) && lp__background_check(pool);
}

/* For a thread that cannot leave its background work, because it has called that or waits for it
 * inside other background work: lends its place until the other work has been taken. That work may
 * need a lock of ours, so a pause has a limit, after which we run for as long. */
void lp__background_pause(lp__thread_state *thread);
