/* What a running task is waiting for or looping over, so that its own waiters can follow it there.
 *
 * An activity lies on its thread's stack, and is published in the state of the frame that makes it
 * (queue/activities.h). A join waits for its stolen half only after its first half, so the thief
 * tells the followers at once. */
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
    activity->outer = lp__activities_innermost(&thread->activities);
    lp__activities_begin(&thread->activities, activity);
    lp__notify(&thread->waiters);
}

static inline void lp__activity_note_theft(lp__thread_state *victim, struct lp__join_half *half) {
    lp__activities_note_theft(&victim->activities, half);
    lp__notify(&victim->waiters);
}

static inline void lp__activity_end(const lp__activity *activity) {
    lp__activities *activities = &activity->frame->thread->activities;
    for (unsigned tries = 0; !lp__activities_try_end(activities, activity->outer, activity->half);
         tries++) {
        if (tries < LP_SPINS_FOR_FOLLOWERS)
            lp__cpu_relax();
        else
            lp__thread_nap();
    }
}
