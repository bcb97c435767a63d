/* What a running task is waiting for or looping over, so that its own waiters can follow it there.
 *
 * Activities lie on their thread's stack, and the thread's state points to the innermost. A
 * follower reads them under rundown protection (queue/rundown.h), which the thread closes for a
 * moment to end one. They are published in the state of the frame that makes them.
 *
 * A join waits for its stolen half only after its first half, so the thief tells the followers at
 * once. That note is withdrawn with the join's own activity, which every such join has. */
#pragma once

#include "base/os/thread.h"
#include "pool/sched/state.h"

/* All fixed. With none of the last three, the thread runs unrelated work above it. */
typedef struct lp__activity {
    const struct lp__activity *outer;
    const lp__frame *frame;
    lp_task *task;
    lp_group *group;
    struct lp__join_half *half;
} lp__activity;

static inline void lp__activity_begin(lp__activity *activity, const lp__frame *frame) {
    lp__thread_state *thread = frame->thread;
    activity->frame = frame;
    activity->outer = lp__load(&thread->activity, LP_RELAXED);
    /* seq_cst: releases the activity to lp__activity_of, and precedes the check for waiters. */
    lp__store(&thread->activity, activity, LP_SEQ_CST);
    lp__notify(&thread->waiters);
}

static inline void lp__activity_note_theft(lp__thread_state *victim, struct lp__join_half *half) {
    /* seq_cst: releases the half to lp__last_stolen, and precedes the check for waiters. */
    lp__store(&victim->last_stolen, half, LP_SEQ_CST);
    lp__notify(&victim->waiters);
}

static inline void lp__activity_end(const lp__activity *activity) {
    lp__thread_state *thread = activity->frame->thread;
    for (unsigned tries = 0; !lp__rundown_close(&thread->followers); tries++) {
        if (tries < LP_SPINS_FOR_FOLLOWERS)
            lp__cpu_relax();
        else
            lp__thread_nap();
    }
    /* Opening releases these to the next follower. */
    struct lp__join_half *half = activity->half;
    if (half)
        lp__cas(&thread->last_stolen, &half, NULL, LP_RELAXED, LP_RELAXED);
    lp__store(&thread->activity, activity->outer, LP_RELAXED);
    lp__rundown_open(&thread->followers);
}

/* These two are good only for a follower that has entered; others learn whether that is worth
 * it. */
static inline const lp__activity *lp__activity_of(lp__thread_state *thread) {
    /* seq_cst: acquires from lp__activity_begin, and is a waiter's check against it. */
    return lp__load(&thread->activity, LP_SEQ_CST);
}

static inline struct lp__join_half *lp__last_stolen(lp__thread_state *thread) {
    /* seq_cst: acquires from lp__activity_note_theft, and is a waiter's check against it. */
    return lp__load(&thread->last_stolen, LP_SEQ_CST);
}
