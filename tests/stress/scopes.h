/* The oracle's own account of scopes: the pool, the priority and the cancels that must reach each
 * task. It follows the rules in pool.h, and shares no code with the library. */
#ifndef STRESS_SCOPES_H
#define STRESS_SCOPES_H

#include "stress/probe.h"

lp_priority asked_priority(const task_plan *plan);

/* The scope that work started by this thread is in, or NULL. */
probe *scope_of_caller(void);

/* Fill in a new probe, on the thread that is about to make the call. */
void scope_open(probe *scope, lp_priority priority, bool independent);
void scope_enter(probe *task, bool is_submitted);

/* The task's pool, or NULL wherever its scope makes that mean the same. */
lp_pool *scope_pool_argument(const probe *task);

/* After lp_group_cancel has returned. */
void scope_note_cancel(probe *scope);

/* Before and after each call of a task. A thread that has seen a cancel when one call ends must
 * start no other in that scope. */
void scope_check_call(probe *task);
void scope_look_for_cancel(const probe *task);

/* For the audit. */
bool scope_may_be_cancelled(const probe *task);

#endif
