/* Tells the trace and the dumps what tracked tasks do.
 *
 * A task that is submitted while tracking is on gets LP_IS_TRACKED, extras, and notes behind them.
 * Every later hook tests only that flag. Unless a call says otherwise, its task is tracked. */
#pragma once

#include "pool/task/task.h"

/* Values of `awaited` that are no task's number. */
#define LP_AWAITS_MANY UINT64_MAX        /* a group or a pool */
#define LP_AWAITS_OTHER (UINT64_MAX - 1) /* an untracked task, or half of a join */

/* The unfinished tracked tasks of all pools. No wait and no destroy looks at this list. */
extern lp__task_list lp__tracked;

/* 0 if the task is NULL or not tracked. */
uint64_t lp__task_number(lp_task *task);

/* Call it while the submitter still keeps the task from running. `ownership` may be NULL. */
void lp__track_submitted(lp_task *task, const lp_task_options *options,
                         const lp__ownership *ownership);

void lp__track_finishing(lp_task *task);

/* Releases the tracked tasks that have finished, which may log their failures. Hold no lock. */
void lp__track_let_go(void);

/* Calls a plain task's function in a span. */
int lp__track_call(lp_task *task);

/* Call these just inside a frame. `task` is NULL for a half of a join. */
void lp__span_begin(lp__span *span, lp_task *task, lp__span_kind kind);
void lp__span_end(const lp__span *span, uint64_t units);

/* Around any wait, for dumps. Either argument may be NULL. Pass the result to the second call. */
lp__notes *lp__track_wait_begin(lp_task *awaited, const lp__task_list *list);
void lp__track_wait_end(lp__notes *waiter);

/* lp__span_begin and lp__span_end for a task that may not be tracked. */
static inline void lp__task_span_begin(lp__span *span, lp_task *task, lp__span_kind kind) {
    if (task->flags & LP_IS_TRACKED)
        lp__span_begin(span, task, kind);
}

static inline void lp__task_span_end(const lp__span *span, const lp_task *task) {
    if (task->flags & LP_IS_TRACKED)
        lp__span_end(span, 0);
}
