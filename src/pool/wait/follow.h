/* Following a run, which is a task, a half of a join or a group's members on one thread, to the
 * work that it has made: what it has pushed on that thread's deque, and what it waits for in
 * turn. */
#pragma once

#include "pool/sched/run.h"
#include "pool/wait/helper.h"

/* One of the last three says which frames belong to the run. */
typedef struct lp__run {
    lp_pool *pool;
    lp__runner *runner;
    lp_task *task;
    lp__join_half *half;
    lp_group *group;
} lp__run;

static inline lp__run lp__run_of_half(lp__join_half *half) {
    return (lp__run){half->caller->thread->pool, &half->runner, .half = half};
}

/* Runs one entry of the run, or of those that it waits for through any number of joins and groups.
 * The tasks that it waits for go to `helper->follow`. Returns whether it made progress. */
bool lp__follow(lp__helper *helper, lp__run run);

/* The same for the threads that have adopted the group (see sched/credit.h). */
bool lp__follow_group(lp__helper *helper, lp_group *group);

/* For a group whose members another waiter has as goals: passes only a few to `helper->follow`, of
 * those that were listed up to number `last`. */
void lp__follow_members(lp__helper *helper, lp_group *group, uint64_t last);
