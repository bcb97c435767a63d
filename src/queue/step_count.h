/* The counter of a plan's step, which is ready for the next run as soon as it has been used.
 *
 * In each run, every parent arrives once. The last one takes the step, learns whether any parent
 * has failed, and sets the counter back. Runs follow each other, so nobody else is there by then.
 * A parent that finds itself alone writes nothing shared, so a chain needs no locked instruction.
 */
#pragma once

#include "base/atomic.h"

typedef struct lp__step_count {
    LP_ATOMIC(uint32_t) pending; /* parents that have yet to arrive; each of them */
    uint32_t parents;            /* fixed */
    LP_ATOMIC(int) failure;      /* a failed parent sets it, and the last parent clears it */
} lp__step_count;

static inline void lp__step_count_init(lp__step_count *count, uint32_t parents) {
    lp__store(&count->pending, parents, LP_RELAXED);
    count->parents = parents;
    lp__store(&count->failure, 0, LP_RELAXED);
}

/* `failure` is the status that this parent passes on, or 0. True for the last parent. The others
 * must not touch the step again, since the run may end at once. */
static inline bool lp__step_count_arrive(lp__step_count *count, int failure) {
    if (failure)
        lp__store(&count->failure, failure, LP_RELAXED);
    LP_PAUSE("step.arrive");
    /* acquire: from the decrement below. */
    if (lp__load(&count->pending, LP_ACQUIRE) != 1) {
        LP_PAUSE("step.decrement");
        /* acq_rel: each parent's writes and failure come before the last parent's look. */
        if (lp__fetch_sub(&count->pending, 1, LP_ACQ_REL) != 1)
            return false;
    }
    if (count->parents != 1)
        lp__store(&count->pending, count->parents, LP_RELAXED);
    return true;
}

/* For whoever has the ready step: the failure of one of its parents, or 0. */
static inline int lp__step_count_take_failure(lp__step_count *count) {
    int failure = lp__load(&count->failure, LP_RELAXED);
    if (failure)
        lp__store(&count->failure, 0, LP_RELAXED);
    return failure;
}
