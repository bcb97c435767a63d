/* A task's failure.
 *
 * A failure stays with the task where it began, its origin, and each skipped dependant holds a
 * reference to that. So passing a failure on needs no memory, and when the origin is freed we know
 * that nobody can observe it any more. */
#pragma once

#include <pool/pool.h>

typedef struct lp__detail {
    int code;
    const char *kind;
    void *data;
    lp_drop_fn *drop;
    const char *name; /* of the step that failed, if that is not the task itself; or NULL */
    char message[];
} lp__detail;

/* Each does nothing for a status of 0, or if the task has failed before. The first returns whether
 * it has kept `head->data`; without memory for the details, the status still stands. */
bool lp__task_fail_with(lp_task *task, int status, const lp__detail *head, const char *message);
void lp__task_fail(lp_task *task, int status, int code, const char *message);
void lp__task_inherit_failure(lp_task *task, lp_task *parent);

/* A failure that no task holds. `detail` may be NULL. */
typedef struct lp__loose_failure {
    int status;
    lp__detail *detail;
} lp__loose_failure;

/* Takes the failure out of a running task that only the caller can fail, and names it. */
lp__loose_failure lp__failure_extract(lp_task *task, const char *name);

/* Each disposes of such a failure. The first needs a task that only the caller can fail. */
void lp__failure_implant(lp_task *task, lp__loose_failure failure);
void lp__failure_log(lp__loose_failure failure);

/* Returns the status of a task that is over, and notes that somebody has seen it. */
int lp__task_observe(lp_task *task);

/* When a failed task is freed: logs the failure if nobody saw it, and lets go of its cause. */
void lp__failure_free(lp_task *task);
