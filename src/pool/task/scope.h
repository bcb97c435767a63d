/* Scopes: groups whose pool, priority and cancellation reach the work that is nested in them. */
#pragma once

#include "pool/task/frame.h"
#include "pool/task/group.h"

/* The scope of the calling thread's innermost frame, as in lp__frame. */
static inline lp_group *lp__own_scope(void) {
    return lp__own_frame ? lp__own_frame->scope : NULL;
}

/* What work with normal priority gets that is started where lp__own_scope is not NULL. */
lp_priority lp__inherited_priority(void);

/* Fills in the group and the priority of a task that the calling thread submits, and returns its
 * scope. An lp_for has its caller to report to, so it `joins` no group. */
lp_group *lp__scope_apply(lp_task_options *options, bool joins);
