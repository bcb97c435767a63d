/* Lets other threads read a chain of records that lie on one thread's stack.
 *
 * The owner begins and ends activities in nested order, and each points to the one beneath it. A
 * follower reads them under rundown protection, which the owner closes for a moment to end one. So
 * whatever a follower has found stays until it leaves, and beginning never waits.
 *
 * The thief of a join's half notes that half here, at once. The owner withdraws the note as it ends
 * the activity in which it has waited for that thief.
 *
 * Beginning and noting are followed by lp__notify, as in event_count.h. */
#pragma once

#include "queue/rundown.h"

struct lp__activity;
struct lp__join_half;

typedef struct lp__activities {
    LP_ATOMIC(const struct lp__activity *) innermost; /* the owner */
    LP_ATOMIC(struct lp__join_half *) last_stolen;    /* thieves set it, and the owner clears it */
    lp__rundown followers;
} lp__activities;

/* Either may be NULL. */
typedef struct lp__activity_view {
    struct lp__join_half *last_stolen;
    const struct lp__activity *innermost;
} lp__activity_view;

static inline void lp__activities_init(lp__activities *activities) {
    lp__store(&activities->innermost, (const struct lp__activity *)NULL, LP_RELAXED);
    lp__store(&activities->last_stolen, (struct lp__join_half *)NULL, LP_RELAXED);
    lp__rundown_open(&activities->followers);
}

/* ---- For the owner ---- */

static inline const struct lp__activity *lp__activities_innermost(lp__activities *activities) {
    return lp__load(&activities->innermost, LP_RELAXED);
}

static inline void lp__activities_begin(lp__activities *activities,
                                        const struct lp__activity *activity) {
    LP_PAUSE("activities.begin");
    /* seq_cst: releases the activity to lp__activities_view, and precedes the check for waiters. */
    lp__store(&activities->innermost, activity, LP_SEQ_CST);
}

/* Ends the innermost activity, which has waited for `half` unless that is NULL. False while a
 * follower is inside; call it again until it is true. */
static inline bool lp__activities_try_end(lp__activities *activities,
                                          const struct lp__activity *outer,
                                          struct lp__join_half *half) {
    if (!lp__rundown_close(&activities->followers))
        return false;
    LP_PAUSE("activities.end");
    /* Opening releases these two to the next follower. */
    if (half)
        lp__cas(&activities->last_stolen, &half, (struct lp__join_half *)NULL, LP_RELAXED,
                LP_RELAXED);
    lp__store(&activities->innermost, outer, LP_RELAXED);
    lp__rundown_open(&activities->followers);
    return true;
}

/* ---- For other threads ---- */

/* Before the thief tells the owner that the half is done. */
static inline void lp__activities_note_theft(lp__activities *activities,
                                             struct lp__join_half *half) {
    LP_PAUSE("activities.theft");
    /* seq_cst: releases the half to lp__activities_view, and precedes the check for waiters. */
    lp__store(&activities->last_stolen, half, LP_SEQ_CST);
}

/* Only a follower that has entered may look into these; others learn whether entering is worth it.
 * The half is read first, so that the chain has every activity that began before its join. */
static inline lp__activity_view lp__activities_view(lp__activities *activities) {
    lp__activity_view view;
    /* seq_cst: acquires from lp__activities_note_theft, and is a waiter's check against it. */
    view.last_stolen = lp__load(&activities->last_stolen, LP_SEQ_CST);
    LP_PAUSE("activities.view");
    /* seq_cst: acquires from lp__activities_begin, and is a waiter's check against it. */
    view.innermost = lp__load(&activities->innermost, LP_SEQ_CST);
    return view;
}
