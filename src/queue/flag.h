/* A flag that many threads may raise, and that is written only when that changes it.
 *
 * It is one word of a handshake, whose other word is the caller's:
 *
 *     pusher (sched/ready.c)         background loop
 *     push (seq_cst)                 lp__flag_lower
 *     lp__flag_raise                 check every queue (seq_cst); if there is work, lp__flag_raise
 *
 *     deferring waiter (wait/walk.c) marking waiter
 *     register for notification      lp__flag_lower
 *     lp__flag_is_up                 notify
 *
 * So the flag ends up raised while work is queued, and no waiter sleeps on a lowered one. */
#pragma once

#include "base/atomic.h"

typedef struct lp__flag {
    LP_ATOMIC(bool) is_up; /* whoever raises or lowers it; it publishes nothing */
} lp__flag;

static inline void lp__flag_init(lp__flag *flag) {
    lp__store(&flag->is_up, false, LP_RELAXED);
}

/* For a thread that will look again soon. */
static inline bool lp__flag_seems_up(lp__flag *flag) {
    return lp__load(&flag->is_up, LP_RELAXED);
}

static inline bool lp__flag_is_up(lp__flag *flag) {
    /* seq_cst: against lp__flag_lower. */
    return lp__load(&flag->is_up, LP_SEQ_CST);
}

/* True for the one caller that has changed it. */
static inline bool lp__flag_raise(lp__flag *flag) {
    if (lp__flag_is_up(flag))
        return false;
    LP_PAUSE("flag.raise");
    /* seq_cst: against lp__flag_is_up, which must not read this once a later lowering has run.
     * Kept over acq_rel: C11's wording would then allow that load, though C++20's does not. The
     * model follows C++20. */
    return !lp__exchange(&flag->is_up, true, LP_SEQ_CST);
}

static inline void lp__flag_lower(lp__flag *flag) {
    LP_PAUSE("flag.lower");
    /* seq_cst: against lp__flag_is_up, and before the check of the other word. */
    lp__store(&flag->is_up, false, LP_SEQ_CST);
}
