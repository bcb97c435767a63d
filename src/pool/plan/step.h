/* What a strand does for one step, apart from following its edges. Each call is made inside a
 * strand, which is `self`, and one that gives a status gives the step's. */
#pragma once

#include "pool/plan/record.h"

/* Starts a ready step that is more than a call. If a task has to do it, `*task` gets a handle for
 * lp__step_collect; otherwise the step is over. A nonzero `skip` is the status of a skipped step.
 */
int lp__step_begin(lp_plan *plan, lp_task *self, uint32_t number, int skip, lp_task **task);

/* Ends the step of a task that has finished, and releases the handle. */
int lp__step_collect(lp_plan *plan, lp_task *self, uint32_t number, lp_task *task);

/* After a call that gave `status`, if that is nonzero or the call has failed the strand: moves the
 * failure to the run, so that the strand can go on. */
int lp__step_fail(lp_plan *plan, lp_task *self, uint32_t number, int status);
