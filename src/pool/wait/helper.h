/* One attempt of a waiter to help. */
#pragma once

#include "pool/loop/loop.h"
#include "pool/sched/blocking.h"
#include "pool/sched/visit.h"

typedef struct lp__helper {
    const lp__interrupt *interrupt;
    lp__task_fn *follow; /* gets each task that an awaited run waits for; it runs under rundown */
    void *follow_arg;
    bool follows;    /* whether this attempt looks for those */
    bool only_looks; /* for a deadlock */
    bool registers; /* the last attempt before sleeping: register with each object, then check it */
    bool must_poll; /* out: there may be work of which nothing will notify us */
    bool watches_for_stall; /* out: we have left work to others, who may be blocked */
    bool deadlock;          /* out: we are inside something that we wait for */
    lp__thread_state
        *lender;    /* if the waiter has lent its place; it does so until it helps again */
    uint32_t round; /* of samples in a workshare */
    uint32_t turn;  /* spreads the attempts over the threads of a loop or a group */
} lp__helper;

static inline void lp__helper_register(const lp__helper *helper, lp__waiters *waiters) {
    if (helper->registers)
        lp__waiters_add(waiters, lp__own_event());
}

static inline void lp__helper_resume(lp__helper *helper) {
    if (helper->lender)
        lp__lend_end(helper->lender);
    helper->lender = NULL;
}

static inline bool lp__helper_enter(lp__helper *helper, lp_pool *pool, lp__visit *visit) {
    lp__helper_resume(helper);
    bool entered = lp__visit_begin(pool, visit) == 0;
    helper->must_poll |= !entered;
    return entered;
}
