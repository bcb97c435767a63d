/* Running an entry of any kind. See finish.h for the child that these calls return. */
#pragma once

#include "pool/loop/loop.h"

/* The second half of an lp_join, on its caller's stack. */
typedef struct lp__join_half {
    lp__entry entry;
    lp_fn *run;        /* fixed */
    void *arg;         /* fixed */
    lp__frame *caller; /* fixed */
    lp__runner runner;
    int status; /* the thief, before it opens the latch */
    lp__latch done;
} lp__join_half;

/* Runs an entry that came out of a queue, and drops its reference. */
lp__entry *lp__entry_run(lp__thread_state *thread, lp__entry *entry,
                         const lp__interrupt *interrupt);

/* Runs a task that the caller has claimed. */
lp__entry *lp__task_run(lp__thread_state *thread, lp_task *task, const lp__interrupt *interrupt);

/* Runs a ready task that is still queued, unless another thread claims it first. */
bool lp__claim_and_run(lp__thread_state *thread, lp_task *task, const lp__interrupt *interrupt);
