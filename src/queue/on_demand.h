/* A background thread that starts on first demand and can be stopped, as the scavenger is.
 *
 *     barred  --allow->  allowed  --summon->  starting  --started->  running  --bar->  barred
 *
 * A caller raises the demand and then reads the state; whoever allows the thread does the opposite.
 * So one of them starts it. The thread registers as a waiter before it reads either word. */
#pragma once

#include "queue/event_count.h"

enum { LP_BARRED, LP_ALLOWED, LP_STARTING, LP_RUNNING };

/* Starts zeroed. */
typedef struct lp__on_demand {
    LP_ATOMIC(int) state;        /* whoever makes a transition */
    LP_ATOMIC(ptrdiff_t) demand; /* callers raise it, and the thread's work lowers it */
    lp__waiters for_bar, for_demand;
} lp__on_demand;

static inline void lp__demand_add(lp__on_demand *thread, ptrdiff_t change) {
    /* seq_cst: against lp__demand_exceeds. */
    lp__fetch_add(&thread->demand, change, LP_SEQ_CST);
}

static inline bool lp__demand_exceeds(lp__on_demand *thread, ptrdiff_t allowance) {
    /* seq_cst: against lp__demand_add. */
    return lp__load(&thread->demand, LP_SEQ_CST) > allowance;
}

static inline bool lp__on_demand_move(lp__on_demand *thread, int from, int to) {
    LP_PAUSE("on_demand.move");
    /* seq_cst, both: against the other transitions and lp__on_demand_is_barred. Success also passes
     * the thread's handle from its starter to whoever bars it. */
    return lp__cas(&thread->state, &from, to, LP_SEQ_CST, LP_SEQ_CST);
}

/* After raising the demand or allowing the thread. True if the caller must start the thread, and
 * then move the state from starting to running, or back to allowed if it could not. */
static inline bool lp__on_demand_summon(lp__on_demand *thread, ptrdiff_t allowance) {
    if (!lp__demand_exceeds(thread, allowance))
        return false;
    lp__notify(&thread->for_demand);
    return lp__on_demand_move(thread, LP_ALLOWED, LP_STARTING);
}

/* One caller at a time, as for allowing. After LP_RUNNING the caller joins the thread, and after
 * LP_ALLOWED there is none. After LP_STARTING nothing has changed, so it must try again. */
static inline int lp__on_demand_bar(lp__on_demand *thread) {
    if (lp__on_demand_move(thread, LP_BARRED, LP_BARRED) ||
        lp__on_demand_move(thread, LP_ALLOWED, LP_BARRED))
        return LP_ALLOWED;
    if (!lp__on_demand_move(thread, LP_RUNNING, LP_BARRED))
        return LP_STARTING;
    lp__notify(&thread->for_bar);
    return LP_RUNNING;
}

/* For the thread, which has read its event's key. After false, a bar wakes it. */
static inline bool lp__on_demand_is_barred(lp__on_demand *thread, unsigned event) {
    lp__waiters_add(&thread->for_bar, event);
    /* seq_cst: against lp__on_demand_move. */
    return lp__load(&thread->state, LP_SEQ_CST) == LP_BARRED;
}

/* For the thread, which has read its event's key. After false, the next summons wakes it. */
static inline bool lp__on_demand_is_needed(lp__on_demand *thread, ptrdiff_t allowance,
                                           unsigned event) {
    lp__waiters_add(&thread->for_demand, event);
    return lp__demand_exceeds(thread, allowance);
}
