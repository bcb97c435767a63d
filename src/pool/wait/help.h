/* Helping with one task, without running anything that is unrelated to it. */
#pragma once

#include "pool/loop/loop.h"

/* One attempt to help. */
typedef struct lp__helper {
    const lp__interrupt *interrupt;
    bool only_looks; /* for a deadlock */
    bool registers; /* the last attempt before sleeping: register with each object, then check it */
    bool must_poll; /* out: there was work that we could not take for lack of memory */
    bool deadlock;  /* out: we are inside something that we wait for */
    uint32_t round; /* of samples in a workshare */
    uint32_t turn;  /* spreads the attempts over the threads of a loop or a group */
} lp__helper;

static inline void lp__helper_register(const lp__helper *helper, lp__waiters *waiters) {
    if (helper->registers)
        lp__waiters_add(waiters, lp__own_event());
}

/* Each returns whether it made progress, so that the caller should look again before sleeping. */

/* Runs the task if it is ready, its unstarted blocks, or what it has submitted. */
bool lp__help_task(lp__helper *helper, lp_task *task);
bool lp__help_runner(lp__helper *helper, lp_pool *pool, lp__runner *runner);

/* Steals a member from a thread that has adopted the group (see sched/credit.h). */
bool lp__help_group(lp__helper *helper, lp_group *group);
