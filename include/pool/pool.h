/* libpool: a work-stealing task runtime.
 *
 * A task is a node with a counter of unfinished parents. It runs once they have all finished, and
 * sees everything that they wrote. docs/promises.md lists what you can rely on.
 *
 * Unless a call says otherwise:
 *   - Any thread may make it at any time, also inside a task, but not in a signal handler.
 *   - It returns 0 or an LP_ERR_ code, and a call that is refused has no effect.
 *   - A NULL pool is the default pool, which is created on first use. In a scope that has a pool,
 *     it is that pool. A plan or a CUDA manager keeps the NULL, for each submission to resolve.
 *   - A NULL task counts as finished with status 0.
 *   - Options may be NULL, and a zero field is the default. They are not kept after the call.
 *
 * Callbacks must return: no longjmp, pthread_exit or C++ exception may leave one. */
#ifndef LP_POOL_H
#define LP_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A program runs on any later library with the same major version. */
#define LP_VERSION_MAJOR 0
#define LP_VERSION_MINOR 2
#define LP_VERSION_PATCH 0

#define LP_API __attribute__((visibility("default")))

/* ---- Statuses and limits ---- */

/* A status is 0, one of these codes, or any other value that a task returned. The library reserves
 * -10999 to -10000. */
enum {
    LP_ERR_INVALID = -10000,     /* a missing object, or arguments that contradict each other */
    LP_ERR_LIMIT = -10001,       /* a size or count is past its limit */
    LP_ERR_MEMORY = -10002,      /* out of memory */
    LP_ERR_THREAD = -10003,      /* the system refused to start a thread */
    LP_ERR_UNSUPPORTED = -10004, /* an option is set that this version does not know */
    LP_ERR_STATE = -10005,       /* the call does not fit the state of the task or thread */
    LP_ERR_CLOSED = -10006,      /* another thread is destroying the pool */
    LP_ERR_DEADLOCK = -10007,    /* the caller would wait for itself */
    LP_ERR_TIMEOUT = -10008,     /* the time ran out first */
    LP_ERR_CANCELLED = -10009,   /* the task, its group or a prerequisite was cancelled */
    LP_ERR_FORKED = -10010,      /* the task was unfinished at fork(), and this is the child */
    LP_ERR_IO = -10011,          /* a file operation failed; lp_failure.code is its errno */
    LP_ERR_WOULD_BLOCK = -10012, /* the caller asked not to be held back, and would have been */
    LP_ERR_NO_GPU = -10013,      /* no usable GPU */
    LP_ERR_GPU = -10014,         /* the CUDA driver failed; lp_failure.code is its CUresult */
    LP_ERR_EXCEPTION = -10015    /* a C++ callback threw; pool.hpp rethrows it in each waiter */
};

/* Names and describes a status. The text is static. */
LP_API const char *lp_strerror(int status);

#define LP_MAX_THREADS 4096         /* in one pool */
#define LP_MAX_SPARES 1024          /* at work in one pool */
#define LP_MAX_SLOTS 8192           /* in one pool */
#define LP_MAX_PARENTS 0x10000000   /* of one task */
#define LP_MAX_BLOCKS 0xffffffffu   /* blocks of `grain` units in one loop; no limit for grain 0 */
#define LP_MAX_ARG_SIZE 0xffffffffu /* bytes copied for one task */
#define LP_MAX_NAME 1024            /* bytes in a task's name, without the NUL */
#define LP_MAX_STEPS 0x4000000      /* in one plan */
#define LP_MAX_EDGES 0x40000000     /* parents of all the steps of one plan */
#define LP_MAX_PLAN_DEPTH 1024      /* plans that run one inside another */

/* ---- Types ---- */

typedef struct lp_pool lp_pool;
typedef struct lp_task lp_task; /* a counted handle, which may outlive its pool */
typedef struct lp_group lp_group;
typedef struct lp_plan lp_plan;

/* A nonzero result fails the task with that status. */
typedef int lp_fn(void *arg);
typedef int lp_range_fn(void *arg, size_t begin, size_t end);
typedef int lp_start_fn(void *arg, lp_task *task);
typedef void lp_cleanup_fn(void *arg, int status);
typedef void lp_drop_fn(void *data);
typedef void lp_worker_fn(void *arg, unsigned worker); /* from 0; see `spares` for theirs */

/* ---- Pools ---- */

typedef struct lp_pool_options {
    /* Threads that work at once, counting one caller: n starts n - 1 workers. With 1, lp_for and
     * lp_join stay on the caller, and one worker runs submitted tasks. Default: LP_THREADS from the
     * environment, else the CPUs that the affinity mask, the cgroup quota and Slurm allow. The
     * ranks of an MPI, Slurm or torchrun job on one node divide those between them. */
    unsigned threads;
    /* Start no worker: tasks run only inside waits, until the pool is resized, unless you ask for
     * `spares` or `rescue`. For debugging. `threads` must be 0 or 1. */
    int no_workers;
    /* Bind each worker to one CPU: separate cores before their second threads, fast cores first. */
    int pin;
    /* Treat denormal numbers as zero in this pool's work, on whichever thread it runs. Otherwise
     * that work has the default floating-point mode, whatever its caller's is. */
    int flush_to_zero;
    /* lp_slot() stays below this, and no resize can take `threads` past it. At least 2.
     * Default: 2 * max(threads, CPUs) + 256, plus `spares` if that is set. A cgroup quota counts
     * only with the default `threads`. */
    size_t slots;
    /* Bytes of stack for each worker and spare, from 64 KiB to 4 GiB. Default: 8 MiB. */
    size_t stack_size;
    /* Called on each worker before its first task and after its last, also when a resize adds or
     * removes it, and in a forked child. They are not pool work, and must not wait for any. Callers
     * that help get no call. lp_pool_destroy returns after the last `worker_stop`. In a hook, a
     * NULL pool is the default pool, not this one. */
    lp_worker_fn *worker_start, *worker_stop;
    void *worker_arg;
    /* With `confine`, the workers run only on the CPUs of `numa_node`, by the system's number, and
     * the default `threads` counts only those. Callers and memory are not bound. LP_ERR_INVALID,
     * with the reason in the log, if the process may use no CPU of such a node. A nonzero
     * `numa_node` without `confine` is LP_ERR_INVALID too. */
    int confine;
    unsigned numa_node;
    /* The most spare threads that may work at once in the places of blocked ones (see Blocking), up
     * to LP_MAX_SPARES; or LP_NO_SPARES. No more than `slots` - `threads` are used. Default: 256,
     * but none if there are hooks, or while `threads` is 1 without `rescue`. Spares call the hooks
     * too, with numbers from lp_pool_slots() to below that plus LP_MAX_SPARES + 64. They are
     * confined, but not pinned. */
    int spares;
    /* For code that blocks and that you cannot edit: also give ready work to spares once all of the
     * pool's threads have been blocked in the kernel for some milliseconds, or if it has no worker.
     * LP_ERR_INVALID with LP_NO_SPARES, with `slots` equal to `threads`, and with hooks unless
     * `spares` is set. The default `threads` and a resize must also leave one slot. */
    int rescue;
} lp_pool_options;

#define LP_NO_SPARES (-1)

/* Creates a pool. If the system refuses some threads, the pool is smaller and the log says so; if
 * it refuses all, the result is LP_ERR_THREAD. */
static inline int lp_pool_create(const lp_pool_options *options, lp_pool **out);

/* Sets the options with which the default pool is created, now and each time that it comes back
 * after lp_pool_destroy. It checks them as lp_pool_create does, and starts nothing. LP_ERR_STATE,
 * with the reason in the log, while that pool exists: call this before anything uses it. */
static inline int lp_pool_configure_default(const lp_pool_options *options);

/* Finishes what was submitted, and what that submits, then stops the workers. Manual tasks that are
 * unstarted or have no `start` are cancelled; started ones are waited for. Handles and groups stay
 * valid, but `pool` does not: a later pool may get its address. NULL is not ignored: even in a
 * scope it destroys the default pool, which comes back on its next use. LP_ERR_DEADLOCK inside the
 * pool's work or a prerequisite of it; LP_ERR_CLOSED if another call is destroying it. */
LP_API int lp_pool_destroy(lp_pool *pool);

/* Sets `threads` (0: the default). It waits for no task: a surplus worker leaves after its current
 * one. LP_ERR_LIMIT past the pool's slots. After LP_ERR_THREAD or LP_ERR_MEMORY, the pool keeps the
 * workers that did start. */
LP_API int lp_pool_resize(lp_pool *pool, unsigned threads);

/* The pool's `threads` and its `slots`, or a negative LP_ERR_ code. */
LP_API int lp_pool_threads(lp_pool *pool);
LP_API int lp_pool_slots(lp_pool *pool);

/* Runs the pool's work until none of its tasks is unfinished. It reports no task's failure; a
 * group does. LP_ERR_DEADLOCK inside that work. */
LP_API int lp_pool_wait(lp_pool *pool);

/* Inside a pool's work: an index below lp_pool_slots() that no other thread now running that pool's
 * work has, for scratch memory. Neither the index nor the scratch survives a wait, lp_for or
 * lp_join. If other threads hold every slot, this waits for one. Outside any task: LP_ERR_STATE. */
LP_API int lp_slot(void);

/* The pool whose work the caller is doing, or NULL outside any task. */
LP_API lp_pool *lp_current_pool(void);

/* ---- Submitting ---- */

typedef enum lp_priority {
    LP_PRIORITY_NORMAL = 0,
    LP_PRIORITY_HIGH = 1, /* a free worker takes it first, also between the calls of a loop */
    /* A free worker takes it only while no other work is ready, and leaves such a loop between its
     * calls. What the task starts has this priority too, unless it asks for high or names a scope.
     * A thread that waits for the task may run it at once. */
    LP_PRIORITY_BACKGROUND = 2
} lp_priority;

typedef struct lp_task_options {
    /* The parents, from any pool; NULL entries are ignored. If one fails, this task is skipped and
     * takes its status, unless it has failed already; but see `order_only`. No task finishes before
     * its parents, even if skipped or cancelled. */
    lp_task *const *after;
    size_t after_count;
    /* Nonzero: copy this many bytes from `arg`. Callbacks get the copy, which is aligned for any
     * type of that size (up to 64 bytes) and lasts until `cleanup` has returned. */
    size_t arg_size;
    /* Runs once, as pool work, after the last unit and before any dependant starts or any wait
     * returns. It also runs if the task was skipped, but not if the submission was refused. */
    lp_cleanup_fn *cleanup;
    /* For loops. With n, each call gets one aligned block of n units (the last may be shorter), and
     * idle threads can take any unstarted block. With 0, the library sizes the ranges. */
    size_t grain;
    lp_group *group;  /* a group or a scope */
    const char *name; /* copied; shown in failures and in the log */
    lp_priority priority;
    int timed; /* record the times for lp_task_times() */
    /* For loops: the most threads that may be in its calls at once. Default: no cap. */
    size_t concurrency;
    /* A count: the first `order_only` entries of `after` pass no failure on, so the task runs after
     * them even if they fail or are cancelled. LP_ERR_INVALID if it exceeds `after_count`. */
    size_t order_only;
    /* Record the task as a step of this plan instead of running it: see Plans. The calls that wait
     * for their work, such as lp_for, refuse it with LP_ERR_INVALID. */
    lp_plan *plan;
} lp_task_options;

/* The three lp_submit calls never run a callback and never wait for a task. `*out` gets a handle
 * for you to release, or NULL on an error. With `out` NULL the task is detached. Here and in
 * the other headers, `out` may point into `after`. */

/* Submits one call of `run`. A NULL `run` makes a barrier. */
static inline int lp_submit(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                            lp_task **out);

/* Submits a loop: calls of `run`, on many threads, whose ranges cover 0 to `count` once. The first
 * failure skips the units that have not started. A NULL `run` or a count of 0 makes a barrier. */
static inline int lp_submit_for(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                                const lp_task_options *options, lp_task **out);

/* Submits a task that stands for work outside the pool. `start` runs as pool work after the
 * parents. Once it has returned 0, only lp_complete ends the task; its `task` is valid until then.
 * If it returns anything else, it must have started nothing, and the task fails with that status.
 * Without `start`, `out` is required, and lp_complete may come before the parents have finished.
 * Call lp_complete from `start` or from outside the pool: while the workers wait for this task, a
 * queued one gets a thread only if the pool has a spare left. */
static inline int lp_submit_manual(lp_pool *pool, lp_start_fn *start, void *arg,
                                   const lp_task_options *options, lp_task **out);

/* Ends a manual task with `status`. Runs no callback of any task.
 * LP_ERR_INVALID if it is NULL or not manual. LP_ERR_STATE if it was completed before, or if its
 * `start` has not been called. LP_ERR_CANCELLED if it has no `start` and had already been ended by
 * a cancel, a failed parent or lp_pool_destroy. LP_ERR_FORKED in a forked child. */
LP_API int lp_complete(lp_task *task, int status);

/* lp_retain adds a handle, and lp_release gives one up, which neither stops the task nor waits for
 * it. A task can have up to 2^31 handles. */
LP_API void lp_retain(lp_task *task);
LP_API void lp_release(lp_task *task);

/* ---- Waiting ----
 *
 * A waiting thread runs tasks meanwhile. lp_for, lp_join and any wait inside a task run only
 * related work: what is awaited, its unfinished prerequisites (parents, their parents and so on),
 * and what those submit or wait for in turn. A wait outside any task may run anything, so do not
 * hold a lock there that some task takes. Inside a task, a wait that finds less than a quarter of
 * its stack left helps from a new thread, and blocks until that has ended. */

/* Returns the task's status once it has finished, or LP_ERR_DEADLOCK if the caller is
 * inside that task or one of its prerequisites. The handle stays yours. */
LP_API int lp_wait(lp_task *task);

/* lp_wait that runs only related work even outside any task. For a thread, such as a UI's, that
 * must not get caught in somebody else's long task. Detached tasks that the awaited work submits
 * are related, so a thread that must never stall polls with lp_wait_timeout instead. */
LP_API int lp_wait_related(lp_task *task);

/* Waits at most `timeout_ns`. On 0, the task has finished and `*status` (which may be NULL) is its
 * status. Otherwise LP_ERR_TIMEOUT, or LP_ERR_DEADLOCK inside the task itself. It runs no task,
 * with two exceptions, in which it helps as lp_wait does and may overrun by one callback: the
 * task's pool has no workers; or the caller is inside a task, and neither a worker nor a spare can
 * come for the work that is ready. */
LP_API int lp_wait_timeout(lp_task *task, uint64_t timeout_ns, int *status);

/* Runs a loop as lp_submit_for would, with the caller taking part, and returns its status.
 * `run` is required. */
static inline int lp_for(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                         const lp_task_options *options);

/* Runs `a` on the caller and `b` on an idle thread, if one takes it, or else after `a`. Both are
 * required, and both run unless the caller's scope is cancelled. Returns the status of `a` if that
 * is nonzero, else that of `b`. */
LP_API int lp_join(lp_pool *pool, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg);

/* ---- Blocking ----
 *
 * Call these around anything in a task that may block outside the library: a read, a lock, another
 * library's wait. While other work is ready and no worker is free, a spare thread runs in the
 * task's place; past the pool's `spares`, the task just blocks. The library's own waits inside a
 * task need no region: they lend the place once they have slept for a moment. lp_blocking_end never
 * waits: the spare leaves after its current call, so for that long the pool has more than `threads`
 * at work. lp_slot() and its scratch survive a region.
 *
 * Regions nest, up to 65,535 deep (else LP_ERR_LIMIT), and end in the callback that began them. An
 * end without a begin gives LP_ERR_STATE. Outside any task, both calls do nothing and succeed.
 * A region that is left open ends when its thread runs out of work; the first is logged. */

LP_API int lp_blocking_begin(void);
LP_API int lp_blocking_end(void);

/* ---- Tiles ----
 *
 * A loop whose units are the tiles of a rectangle, row by row. Tiles start at multiples of their
 * size, the last of a row or column may be smaller, and every unstarted one stays available to idle
 * threads. LP_ERR_INVALID without `tiling` or `run`, for a tile size of 0, or with a `grain`.
 * LP_ERR_LIMIT past LP_MAX_BLOCKS tiles, or for an `arg_size` within 64 bytes of its limit. */

/* This struct, lp_tile and lp_reducer will never grow. */
typedef struct lp_tiling {
    size_t width, height, tile_width, tile_height;
} lp_tiling;

typedef struct lp_tile {
    size_t x_begin, x_end, y_begin, y_end;
} lp_tile;

typedef int lp_tile_fn(void *arg, const lp_tile *tile);

/* lp_for and lp_submit_for with one call for each tile. `tiling` is not kept after the call. */
static inline int lp_for_tiles(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                               const lp_task_options *options);
static inline int lp_submit_tiles(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run,
                                  void *arg, const lp_task_options *options, lp_task **out);

/* ---- Reducing ---- */

/* The callbacks run on many threads at once. */
typedef struct lp_reducer {
    size_t size; /* of a value; values are aligned up to 64 bytes, and never moved or copied */
    /* Writes the value of one block to `value`, which is uninitialised. If it fails, it has made
     * no value. */
    int (*block)(void *arg, size_t begin, size_t end, void *value);
    /* Merges `right` into `left`, whose units come just before. Both remain values, even if it
     * fails. */
    int (*combine)(void *arg, void *left, void *right);
    lp_drop_fn *drop; /* if set, gets every value that does not become the result */
} lp_reducer;

/* Runs a loop as lp_for does, and combines the values of its blocks into `*result`: blocks 0 and 1,
 * 2 and 3 and so on, then those pairs likewise, an odd one at the end moving up as it is. So the
 * result depends on `count` and `grain`, never on threads or timing. Grain 0 means count / 1024,
 * rounded up. The values alive at once grow with the threads and the logarithm of the blocks.
 * A thread may claim several blocks at once, so blocks must not wait for each other.
 * A count of 0 leaves `*result` alone; after a failure it holds no value. LP_ERR_INVALID without
 * `size`, `block`, `combine` or `result`, and with an `arg_size` or a `cleanup`. */
static inline int lp_reduce(lp_pool *pool, size_t count, const lp_reducer *reducer, void *arg,
                            void *result, const lp_task_options *options);

/* ---- Cancellation and failure ---- */

/* Skips the task's unstarted units and all its dependants. Calls in progress run on, and a manual
 * task that has started still needs its lp_complete. The status becomes LP_ERR_CANCELLED, unless
 * the task fails or has already come to its end. Does not wait. It does not reach the loops and
 * tasks that this one has started; cancelling a scope does. */
LP_API void lp_cancel(lp_task *task);

/* Inside a task: whether it has been cancelled or has failed, so that a long call can give up. In
 * lp_for and lp_join, this also covers the task that called them. Elsewhere: false. */
LP_API bool lp_cancelled(void);

/* Inside a task: fails it with the nonzero `status`, keeping `code` (such as an errno) and a copy
 * of `message` (or NULL; cut after 8 KiB) for lp_task_failure. The first failure wins. It always
 * returns `status`, so write `return lp_fail(...)`.
 * In a half of lp_join it fails the task that called the join. In lp_for, lp_for_tiles or lp_reduce
 * it fails that loop, which has no handle: to read the code and message, give the loop a group,
 * even inside a scope. In a cleanup, or outside any task, it does nothing. */
LP_API int lp_fail(int status, int code, const char *message);

/* lp_fail, keeping an object such as an exception with the failure. `kind` is a static string that
 * names its type. `drop` (or NULL) gets `data` once, on any thread: when no handle or group can
 * reach the failure any more, or at once if the failure is not kept. */
LP_API int lp_fail_carrying(int status, int code, const char *message, const char *kind, void *data,
                            lp_drop_fn *drop);

/* The `data` that lp_fail_carrying gave the failure of this finished task, if `kind` is the same
 * string; else NULL. It lasts as long as the handle. For a group's failure, pass the `task` from
 * lp_group_failure. */
LP_API void *lp_task_failure_data(lp_task *task, const char *kind);

/* lp_complete, with a code and a message as for lp_fail. */
LP_API int lp_complete_with(lp_task *task, int status, int code, const char *message);

/* The pointers are borrowed: they last as long as the handle or group that was asked. */
typedef struct lp_failure {
    lp_task *task;       /* the task that failed first: this one or a prerequisite */
    const char *name;    /* that task's name, or "" */
    const char *message; /* its message, or lp_strerror(status) */
    int status;
    int code; /* its errno, CUDA code or lp_fail code, or 0 */
} lp_failure;

/* Tells why a task failed. LP_ERR_STATE if it is unfinished or has succeeded. */
static inline int lp_task_failure(lp_task *task, lp_failure *out);

/* ---- Looking at a task ---- */

typedef enum lp_state {
    LP_STATE_WAITING = 0, /* some parent is unfinished */
    LP_STATE_READY = 1,   /* it only needs a thread */
    LP_STATE_RUNNING = 2, /* also: in its cleanup, or a manual task before lp_complete */
    LP_STATE_FINISHED = 3 /* its writes are visible to the caller, and lp_wait returns at once */
} lp_state;

LP_API lp_state lp_task_state(lp_task *task);

/* Gives the units that have run and succeeded, and their total. A task that is no loop has one
 * unit. Either pointer may be NULL. */
LP_API void lp_task_progress(lp_task *task, size_t *done, size_t *total);

/* Gives the CLOCK_MONOTONIC times at which the task started and ended, cleanup aside. Either
 * pointer may be NULL. LP_ERR_STATE unless the task was `timed` and has finished. */
LP_API int lp_task_times(lp_task *task, uint64_t *start_ns, uint64_t *end_ns);

/* ---- Groups ----
 *
 * A group collects the tasks, of any pools, whose options name it. One member's failure does not
 * stop the others. A group stays failed or cancelled for good, so use a new one for each job.
 * In a forked child, a group from before the fork refuses new members with LP_ERR_FORKED. */

LP_API int lp_group_create(lp_group **out);

/* Gives the group up; its members go on. NULL is ignored. */
LP_API void lp_group_release(lp_group *group);

/* Cancels every member, later ones too. */
LP_API int lp_group_cancel(lp_group *group);

/* Waits until no member is unfinished. Returns the status of the first that failed or was
 * cancelled, or 0; or LP_ERR_DEADLOCK inside a member or a member's prerequisite; or
 * LP_ERR_FORKED. */
LP_API int lp_group_wait(lp_group *group);

/* lp_group_wait that runs only related work even outside any task. */
LP_API int lp_group_wait_related(lp_group *group);

/* Describes the group's first failure, as lp_task_failure does. LP_ERR_STATE if it has none. */
static inline int lp_group_failure(lp_group *group, lp_failure *out);

/* ---- Scopes ----
 *
 * Work enters a scope by naming it as its `group`. All that such work starts is in the scope too,
 * through any depth of calls:
 *   - A NULL pool means the scope's pool, there and in the call that names the scope.
 *   - LP_PRIORITY_NORMAL means the scope's priority in the call that names it, and in nested calls
 *     the priority of the task that makes them.
 *   - Cancelling the scope cancels that work. A cancelled lp_join skips the halves that have not
 *     started, and returns LP_ERR_CANCELLED.
 *   - A submitted task that names no group becomes a member. The scope's wait leaves out one that
 *     names a plain group, and one that names another scope is in that scope instead.
 * A scope that is created inside another is cancelled with it. A cleanup and a write's encoder run
 * outside any scope. Use the group calls to wait for, cancel and release a scope. */

typedef struct lp_scope_options {
    /* It must outlive the scope's work. Default: the enclosing scope's, else the default pool. */
    lp_pool *pool;
    lp_priority priority; /* default: what a task that the caller submitted would get */
    /* Take no pool, priority or cancellation from the caller. For work that a cancel must not skip,
     * since others block for it. To stay on the caller's pool, set `pool` to lp_current_pool(). */
    int independent;
} lp_scope_options;

/* Creates a scope, for lp_group_release to give up. The caller does not enter it. */
static inline int lp_scope_create(const lp_scope_options *options, lp_group **out);

/* ---- Plans ----
 *
 * A plan is a graph that is recorded once and run many times; see docs/plans.md. A submission whose
 * options name a `plan` records a step. In each run, a step does what that task would have done: it
 * gets a fresh copy of its argument, a failure skips its dependants, and its cleanup is called.
 *   - A step's handle only serves as a parent within its plan, and is yours to release. Elsewhere
 *     it is refused as a parent (LP_ERR_INVALID), and a wait for it gives LP_ERR_STATE.
 *   - A step has its run's group and scope, and by default its run's pool and priority.
 *   - Recording gives LP_ERR_INVALID for a parent from outside the plan, a `group`, `timed`, or a
 *     manual task without `start`; and LP_ERR_STATE once the plan has been submitted. The log names
 *     the reason.
 * In a forked child, a plan from before the fork gives LP_ERR_FORKED. */

/* Runs are tasks of `pool`, which must exist whenever one is submitted. A pool that a step names
 * must exist until the runs have finished. */
LP_API int lp_plan_create(lp_pool *pool, lp_plan **out);

/* Gives the plan a block of `size` bytes for the values that change between runs: zeroed, aligned
 * to 64 bytes, and lasting as long as the plan. What points into it when a step is recorded (`arg`,
 * a kernel's argument, a path) is not copied, but read in each run when that step starts. Once the
 * plan has been submitted, only its steps may touch the block.
 * LP_ERR_STATE for a second block. `size` is from 1 to LP_MAX_ARG_SIZE - 64. */
LP_API int lp_plan_values(lp_plan *plan, size_t size, void **out);

/* Submits one run as one task, which starts after its parents and after the plan's previous run,
 * however that ended. It finishes after every step, and takes the failure of the first that failed,
 * with that step's name. Cancelling it cancels its steps. `cleanup` gets NULL. LP_ERR_INVALID with
 * `arg_size`. With `plan` in the options, the run becomes a step of that other plan; this counts as
 * a submission even if that plan refuses it. While that plan exists, a direct run of this one takes
 * no parents: LP_ERR_STATE. */
static inline int lp_plan_submit(lp_plan *plan, const lp_task_options *options, lp_task **out);

/* The same, copying `values` now. The run puts them in the block before its first step, and
 * `cleanup` gets the copy. LP_ERR_INVALID unless `size` is the block's. */
static inline int lp_plan_submit_values(lp_plan *plan, const void *values, size_t size,
                                        const lp_task_options *options, lp_task **out);

/* Has `drop` called with `data` when the plan is freed, for what its steps use. The last one that
 * was kept goes first. LP_ERR_STATE once the plan has been submitted. */
LP_API int lp_plan_keep(lp_plan *plan, void *data, lp_drop_fn *drop);

/* Gives the plan up. Its submitted runs go on, and it is freed here or just before the last of them
 * finishes. NULL is ignored. */
LP_API void lp_plan_release(lp_plan *plan);

/* ---- The log ---- */

/* Gets one line of UTF-8, without a newline or other control characters. The library may call it on
 * any thread, on several at once, and inside any of its calls, so it must not wait for a task. */
typedef void lp_log_fn(void *arg, const char *message);

/* Sends warnings, and failures that nobody can observe, to `log` (NULL: standard error). A line
 * that another thread is logging right now may still reach the previous callback. */
LP_API void lp_set_log(lp_log_fn *log, void *arg);

/* ---- Exports behind the inline calls ----
 *
 * They take the size of the caller's struct, so that structs can grow without breaking compiled
 * programs. Bindings from other languages call these. */

LP_API int lp_pool_create_sized(const lp_pool_options *options, size_t size, lp_pool **out);
LP_API int lp_pool_configure_default_sized(const lp_pool_options *options, size_t size);
LP_API int lp_submit_sized(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                           size_t size, lp_task **out);
LP_API int lp_submit_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                               const lp_task_options *options, size_t size, lp_task **out);
LP_API int lp_submit_manual_sized(lp_pool *pool, lp_start_fn *start, void *arg,
                                  const lp_task_options *options, size_t size, lp_task **out);
LP_API int lp_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                        const lp_task_options *options, size_t size);
LP_API int lp_for_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                              const lp_task_options *options, size_t size);
LP_API int lp_submit_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                                 const lp_task_options *options, size_t size, lp_task **out);
LP_API int lp_reduce_sized(lp_pool *pool, size_t count, const lp_reducer *reducer, void *arg,
                           void *result, const lp_task_options *options, size_t size);
LP_API int lp_task_failure_sized(lp_task *task, lp_failure *out, size_t size);
LP_API int lp_group_failure_sized(lp_group *group, lp_failure *out, size_t size);
LP_API int lp_scope_create_sized(const lp_scope_options *options, size_t size, lp_group **out);
LP_API int lp_plan_submit_sized(lp_plan *plan, const lp_task_options *options, size_t size,
                                lp_task **out);
LP_API int lp_plan_submit_values_sized(lp_plan *plan, const void *values, size_t values_size,
                                       const lp_task_options *options, size_t size, lp_task **out);

static inline int lp_pool_create(const lp_pool_options *options, lp_pool **out) {
    return lp_pool_create_sized(options, sizeof *options, out);
}

static inline int lp_pool_configure_default(const lp_pool_options *options) {
    return lp_pool_configure_default_sized(options, sizeof *options);
}

static inline int lp_submit(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                            lp_task **out) {
    return lp_submit_sized(pool, run, arg, options, sizeof *options, out);
}

static inline int lp_submit_for(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                                const lp_task_options *options, lp_task **out) {
    return lp_submit_for_sized(pool, count, run, arg, options, sizeof *options, out);
}

static inline int lp_submit_manual(lp_pool *pool, lp_start_fn *start, void *arg,
                                   const lp_task_options *options, lp_task **out) {
    return lp_submit_manual_sized(pool, start, arg, options, sizeof *options, out);
}

static inline int lp_for(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                         const lp_task_options *options) {
    return lp_for_sized(pool, count, run, arg, options, sizeof *options);
}

static inline int lp_for_tiles(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                               const lp_task_options *options) {
    return lp_for_tiles_sized(pool, tiling, run, arg, options, sizeof *options);
}

static inline int lp_submit_tiles(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run,
                                  void *arg, const lp_task_options *options, lp_task **out) {
    return lp_submit_tiles_sized(pool, tiling, run, arg, options, sizeof *options, out);
}

static inline int lp_reduce(lp_pool *pool, size_t count, const lp_reducer *reducer, void *arg,
                            void *result, const lp_task_options *options) {
    return lp_reduce_sized(pool, count, reducer, arg, result, options, sizeof *options);
}

static inline int lp_task_failure(lp_task *task, lp_failure *out) {
    return lp_task_failure_sized(task, out, sizeof *out);
}

static inline int lp_group_failure(lp_group *group, lp_failure *out) {
    return lp_group_failure_sized(group, out, sizeof *out);
}

static inline int lp_scope_create(const lp_scope_options *options, lp_group **out) {
    return lp_scope_create_sized(options, sizeof *options, out);
}

static inline int lp_plan_submit(lp_plan *plan, const lp_task_options *options, lp_task **out) {
    return lp_plan_submit_sized(plan, options, sizeof *options, out);
}

static inline int lp_plan_submit_values(lp_plan *plan, const void *values, size_t size,
                                        const lp_task_options *options, lp_task **out) {
    return lp_plan_submit_values_sized(plan, values, size, options, sizeof *options, out);
}

#ifdef __cplusplus
}
#endif

#endif
