/* Manual tasks, on the protocol of queue/completion.h. Whoever ends the last part concludes the
 * task, and finishes it too unless that would run a callback outside the pool's work; then it
 * leaves the finish to the continuation. */
#pragma once

#include "pool/task/task.h"

/* Set by the first submitter of a task with a `poll`. It only saves waiters a search. */
extern LP_ATOMIC(bool) lp__any_task_polls;

/* Set while a waiter outside any task polls. A task that it completes leaves it one ready child to
 * run next, since waking a worker for that would take longer than most round trips to a GPU. */
typedef struct lp__heir {
    lp__thread_state *thread;
    lp__entry **next;
} lp__heir;
extern LP_THREAD_LOCAL const lp__heir *lp__own_heir;

void lp__manual_init(lp__manual *manual, const lp__ownership *ownership);

/* Does the pool's part of a claimed task. */
lp__entry *lp__manual_start(lp__thread_state *thread, lp__manual *manual);

/* Takes the place of queueing a ready task without `start`, which gives the pool nothing to run. */
void lp__manual_pass(lp_task *task);

/* Cancels the task if it is a user's manual task without `start`. The caller holds a reference, so
 * this runs no callback. The second form is for lp__task_list_for_each. */
void lp__manual_abandon(lp_task *task);
void lp__manual_abandon_listed(lp_task *task, void *unused);

/* The continuation is pool work after the first: the finish of a task that was completed elsewhere,
 * or a restart. `from_queue` says that the caller has taken the continuation's entry. */
lp__entry *lp__manual_run_continuation(lp__thread_state *thread, lp__manual *manual,
                                       bool from_queue);
