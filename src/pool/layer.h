/* All that the scheduler offers the layers above it (io/, cuda/, nanothread/) beyond the public
 * API. Nothing here is promised to users. */
#pragma once

#include "trace/recording.h"

#include <pool/pool.h>

typedef struct lp__thread_state lp__thread_state;

/* ---- Manual tasks that a layer owns ---- */

typedef struct lp__ownership {
    const void *tag;      /* an address that is unique to the layer */
    void *data;           /* for lp__owner_data */
    void (*drop)(void *); /* if set, gets `data` when the last handle goes, on that thread */
    /* If set, a thread whose wait depends on the task and that has nothing to run may call it with
     * `data`, and does not sleep while it gives true. `*state` is 0 at a wait's first call. */
    bool (*poll)(void *data, uint64_t *state);
    lp_task *ordered_after; /* one more parent, whose failure is not inherited; may be NULL */
    const char *what;       /* a few words for traces and dumps, or NULL */
    const char *subject;    /* such as a path, to follow them; may be NULL, and is not kept */
    /* If set, the group of the tasks that do this one's work. A cancel reaches them, and waiters
     * help with them. The task takes the reference over, unless it is refused. */
    lp_group *inner;
    lp_task **second_handle; /* if set, it gets one more handle when `out` does */
} lp__ownership;

/* lp_submit_manual, except that lp_pool_destroy lets the task start and waits for it, and that only
 * lp__complete_owned ends it; without `start`, not even a cancel or a failed parent does. A cancel
 * still shows in its status. If the submission is refused, `drop` is not called. */
int lp__submit_owned(lp_pool *pool, lp_start_fn *start, void *arg, const lp_task_options *options,
                     const lp__ownership *ownership, lp_task **out);

/* As a task's `group`, this keeps a layer's own task out of the scope in which it is submitted. */
extern lp_group lp__no_scope;

/* lp_complete_with for such a task. */
int lp__complete_owned(lp_task *task, int status, int code, const char *message);

/* The same for a failure that the layer has reported itself, so that it is never logged. */
int lp__complete_reported(lp_task *task, int status, int code, const char *message);

/* Fails the unfinished task of a batch in the name of one of its steps, before it is completed. */
void lp__fail_step(lp_task *task, const char *name, int status, int code, const char *message);

/* Has `start` called once more as pool work, perhaps while the last call is still returning. At
 * most once for each call, and only before the task is completed. Runs no callback. */
void lp__restart_owned(lp_task *task);

/* The task's `data` if it was submitted with this tag, else NULL. */
void *lp__owner_data(lp_task *task, const void *tag);

/* Whether the task or its group has been cancelled. */
bool lp__cancel_requested(lp_task *task);

/* Changes after each cancel of a group or of an owned task, so that a layer knows when to look. */
unsigned lp__cancel_count(void);

/* A user's callback that a layer's own thread runs for a task. While one is set, lp_cancelled
 * answers for that task, and lp_fail goes to `fail`. */
typedef struct lp__callback_context {
    lp_task *task;
    void (*fail)(struct lp__callback_context *context, int status, int code, const char *message);
} lp__callback_context;

/* For the calling thread; NULL ends it. */
void lp__callback_context_set(lp__callback_context *context);

/* ---- Steps of plans ---- */

/* What the task for a step or a batch is to be submitted with, in one run. */
typedef struct lp__step_start {
    lp_pool *pool;
    void *arg; /* the step's; a copy is fresh, and lasts until the step's cleanup has returned */
    lp_group *group;
    const char *name;
    lp_priority priority;
    void *watched; /* what the plan's watcher made for the outermost run, or NULL */
} lp__step_start;

/* One step of a batch. `arg` and `name` last as long as the plan, and `parents` until `build`
 * returns. */
typedef struct lp__batch_step {
    void *data, *arg;
    const char *name;
    const uint32_t *parents; /* indices of earlier steps in the batch; they may repeat */
    uint32_t parent_count;
} lp__batch_step;

typedef struct lp__step_type {
    /* Submits one task with no parents and no cleanup, as pool work, in each run that does not skip
     * the step. `data` is the step's, or its batch's. Calls for one step or batch never overlap
     * with each other or with its last task. An error fails the step, and lp_fail can say why. */
    int (*submit)(void *data, const lp__step_start *start, lp_task **out);
    void (*drop)(void *data); /* if set, gets the step's data when the plan is freed */
    /* For steps with a key: makes the data of a batch when the plan is sealed, under the plan's
     * lock. It must not log or block. An error refuses that lp_plan_submit. */
    int (*build)(const lp__batch_step *steps, size_t count, void **out);
    void (*drop_batch)(void *data); /* before its steps' `drop` */
} lp__step_type;

/* Is told of each run of a plan that has such a step, at any depth of nesting, unless the run is
 * itself a step. No lock is held. Only one layer may have a watcher. */
typedef struct lp__run_watcher {
    void *(*begin)(bool is_detached); /* before the submission; NULL if out of memory */
    /* After it, and perhaps after the run. `run` is borrowed, or NULL if it was refused. */
    void (*submitted)(void *watched, lp_task *run);
    lp_cleanup_fn *ended; /* in the run's cleanup, after the user's */
} lp__run_watcher;

typedef struct lp__step_kind {
    const lp__step_type *type;
    void *data; /* if recording is refused, it is not dropped */
    /* If set, steps of one type, key and priority form a batch where ordinary edges connect them
     * and that makes no cycle. A batch starts after all of its outside parents, and its steps share
     * its status. A lone step is a batch of one. */
    const void *key;
    bool only_in_chains; /* fuse only a sole parent with its sole child, so that fans spread */
    /* If set, it gets the static reason for a refusal, which is then not logged. For a caller that
     * holds a lock, and calls lp__plan_refuse later. */
    const char **refusal;
    void *cleanup_arg; /* if set, the cleanup gets it in place of `arg` */
    const lp__run_watcher *watcher;
} lp__step_kind;

/* Records a step in `options->plan`. The plan sees to the parents, the copy of `arg`, the cleanup
 * and the name. The caller has checked nothing, and `options` has our size. */
int lp__plan_record(lp_pool *pool, const lp__step_kind *kind, void *arg,
                    const lp_task_options *options, lp_task **out);

/* Why no step may have these options, or NULL. For a layer that must prepare the plan first. */
const char *lp__plan_fault_in(const lp_task_options *options);

/* Logs why a call with these options is refused, and returns `error`. Hold no lock. */
int lp__plan_refuse(int error, const lp_task_options *options, const char *reason);

/* The bytes from `address` to the end of the plan's block of values, or 0 if it is outside. */
size_t lp__plan_values_at(lp_plan *plan, const void *address);

/* Comes between lp_plan_submit and the plan, with no lock held, to give runs further parents. It
 * calls lp__run_submit at most once, with these options or others. `out` is not NULL. The pool is
 * open and has counted the run, so that call logs nothing. */
typedef struct lp__run_request lp__run_request;
typedef int lp__intercept_fn(void *data, const lp__run_request *request,
                             const lp_task_options *options, lp_task **out);
int lp__run_submit(const lp__run_request *request, const lp_task_options *options, lp_task **out);

/* Adds such a call to a plan that is not sealed, unless it has this one. The plan cannot be a step
 * of another. */
int lp__plan_intercept(lp_plan *plan, lp__intercept_fn *call, void *data);

/* A handle to the plan's newest run, or NULL. It may be called until the plan's last `drop` has
 * returned. */
lp_task *lp__plan_last_run(lp_plan *plan);

/* Whether the handle is a recorded step's. `task` may be NULL. */
bool lp__task_is_step(const lp_task *task);

/* ---- Waiting ---- */

/* lp_wait, giving the task's status through `*status` without observing a failure. Returns 0 or
 * LP_ERR_DEADLOCK. */
int lp__wait_quietly(lp_task *task, int *status);

/* The same without the status, and with related work only, even outside any task. */
int lp__wait_related(lp_task *task);

/* Helps with the task's prerequisites until `done(arg)`, which must hold by the time that the task
 * has finished. Call lp__wake_waiters after making it true. Returns 0 or LP_ERR_DEADLOCK. */
int lp__wait_until(lp_task *task, bool (*done)(void *), void *arg);
void lp__wake_waiters(lp_task *task);

/* ---- Pools ---- */

/* The pool of a group that is a scope and has one; else NULL. `group` may be NULL. */
lp_pool *lp__pool_of_group(const lp_group *group);

/* Resolves NULL to the enclosing scope's pool or the default pool, creating that if need be. */
int lp__pool_resolve(lp_pool **pool);

/* For a call that names `group`, which may be NULL: replaces a NULL pool with the one that a scope
 * gives it, if any. A scope that is named wins over the one that the caller is in. */
int lp__pool_from_scope(lp_pool **pool, const lp_group *group);

/* Counts a task from a thread that is not inside the pool's work, resolving NULL. The pool is not
 * idle, and so not destroyed, until the second call. The first may start workers, and log. */
int lp__admit_from_outside(lp_pool **pool);
void lp__finished_outside(lp_pool *pool);

/* The default `threads`: LP_THREADS, else the usable CPUs. */
unsigned lp__default_threads(void);

/* Like lp_pool_resize, but exact: 0 leaves no worker. Unless the caller is inside the pool's work,
 * it also waits until the surplus workers have left. */
int lp__pool_set_workers(lp_pool *pool, unsigned workers);

/* The pool's workers, counting up to the last surplus one that has not left yet. */
unsigned lp__pool_workers(lp_pool *pool);

/* 1 to lp__pool_workers on a worker, unless it is helping in another pool; 0 on other threads. */
unsigned lp__worker_number(void);

/* Whether the calling thread stands in for another in some pool: as a spare, or to give a deep wait
 * a new stack. */
bool lp__is_spare(void);

/* Whether the pool has a worker or a spare. After a submission to a pool with `rescue`, false means
 * that the system refuses threads. */
bool lp__pool_has_thread(lp_pool *pool);

/* Whether no spare is at work in the pool. For lp__help_until. */
bool lp__spares_are_idle(void *pool);

/* Runs any of the pool's work, even inside a task, until `done(arg)`. Nobody has to signal that: it
 * is polled between callbacks, and at least once a millisecond while there is no work. */
int lp__help_until(lp_pool *pool, bool (*done)(void *), void *arg);

/* Runs any of the pool's work until no queue has an entry. An entry keeps its task's record, even
 * if a waiter has run the task. */
int lp__pool_flush(lp_pool *pool);

/* ---- The trace: none of these takes a lock or runs a callback ---- */

/* A stretch of work on the calling thread. Its fields are for task/track.c. */
typedef struct lp__span {
    lp_task *task;
    lp__open_span open;
    struct lp__notes *waiter;
} lp__span;

/* Around an I/O thread's work for an unfinished task. */
void lp__trace_io_begin(lp__span *span, lp_task *task);
void lp__trace_io_end(const lp__span *span);

/* The time, or 0 if no trace is recording. */
uint64_t lp__trace_clock(void);

/* The spans of one track must not overlap. */
void lp__trace_gpu_span(lp__trace_track *track, lp_task *task, uint64_t start_ns, uint64_t end_ns);

/* ---- Short-lived memory, recycled by each thread ---- */

/* Any size but 0, aligned to a cache line. NULL if out of memory. Freeing takes the same size. */
void *lp__scratch_new(size_t size);
void lp__scratch_free(void *memory, size_t size);

/* For a layer's own thread: gives it a heap, so that what it frees goes home in batches. */
void lp__heap_attach(void);

/* Before a long sleep: sends home the free records that the thread holds. */
void lp__heap_flush(void);
