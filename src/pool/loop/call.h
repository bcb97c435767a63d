#pragma once

#include "pool/sched/visit.h"
#include "pool/task/frame.h"

/* A visit for lp_for or lp_join, which resolves NULL. If it comes from outside the pool's work, it
 * has a frame, and counts as one of the pool's unfinished tasks. */
typedef struct lp__call {
    lp__visit visit;
    lp__frame frame; /* its `thread` is NULL if the call needed none */
} lp__call;

int lp__call_begin(lp_pool **pool, lp__call *call);
void lp__call_end(lp__call *call);
