/* Lending a thread's place while it blocks: in a blocking region, or in one of the library's
 * waits. */
#pragma once

#include "pool/sched/state.h"

/* These nest. `thread` is the caller's state in the pool whose work it is doing. */
void lp__lend_begin(lp__thread_state *thread);
void lp__lend_end(lp__thread_state *thread);

/* lp__lend_end, unless a spare has taken the place and no other is vacant. */
bool lp__lend_try_end(lp__thread_state *thread);

void lp__close_regions(lp__thread_state *thread);

/* For a thread that has no frame left: takes back the place that a careless task has left lent. */
static inline void lp__check_regions(lp__thread_state *thread) {
    if (lp__load(&thread->regions, LP_RELAXED))
        lp__close_regions(thread);
}
