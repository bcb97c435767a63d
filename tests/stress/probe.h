/* A probe is a task that the oracle watches. Scenarios and programs use the library through these
 * calls, each of which checks what the library promises for it. A probe lasts until the end of its
 * round, which also releases the handles that are still held. */
#ifndef STRESS_PROBE_H
#define STRESS_PROBE_H

#include "stress/base.h"

#include <pool/pool.h>

#define MAX_PROBES (1u << 18) /* in one round */
#define MAX_PLANNED_STATUS 30
#define MAX_COPY 400

typedef struct probe probe;
typedef struct test_pool test_pool;

typedef enum probe_kind {
    PROBE_CALL,
    PROBE_LOOP,
    PROBE_BARRIER,
    PROBE_MANUAL,  /* with a start */
    PROBE_GATE,    /* manual, without a start */
    PROBE_JOIN,    /* unit 0 is `a` and unit 1 is `b` */
    PROBE_GROUP,   /* no task: it stands for a group or a scope */
    PROBE_FOREIGN, /* submitted through another layer's API: see probe_prepare */
} probe_kind;

/* Who calls lp_complete. */
typedef enum completion {
    COMPLETE_LATER,   /* a thread that never runs tasks */
    COMPLETE_AT_ONCE, /* the start itself, or the submitter of a gate */
    COMPLETE_NEVER,   /* the start fails instead; a gate is left to the scenario */
} completion;

/* The call through which a loop is made. A reduction is for probe_run only. */
typedef enum loop_form { LOOP_OF_RANGES, LOOP_OF_TILES, LOOP_REDUCING } loop_form;

typedef void body_fn(probe *self, size_t begin, size_t end);

typedef struct task_plan {
    test_pool *pool;
    probe *const *after; /* NULL entries are passed on as such */
    probe *group;
    body_fn *body;         /* runs in each call, or in the start */
    body_fn *cleanup_body; /* runs in the cleanup, if there is one */
    void *data;            /* for the bodies */
    uint64_t number;       /* likewise */
    size_t units, grain;   /* of a loop */
    size_t concurrency;    /* likewise */
    loop_form form;        /* likewise; tiles need a grain of 1 */
    size_t failing_unit;   /* in a join, 2 means both */
    unsigned after_count, order_only;
    int status;    /* nonzero: fail with this, up to MAX_PLANNED_STATUS */
    int may_fail;  /* nonzero: an LP_ERR_ code with which a foreign task may end */
    bool streams;  /* a write whose cancel may take the place of its encoder's failure */
    unsigned copy; /* nonzero: pass a copied argument with this many bytes of filling */
    probe_kind kind;
    completion completion;
    bool cleanup, detached, high, timed, named;
    bool background; /* unless it is `high` */
    bool endless;    /* its calls are no progress for the watchdog */
    bool runs_ahead; /* it may work, and so fail, before its parents have finished */
    bool explain;    /* fail through lp_fail or lp_complete_with */
} task_plan;

typedef struct probe_link {
    struct probe_link *next;
    probe *to;
} probe_link;

struct probe {
    /* Written before the submission. A task's argument starts with a pointer to its probe. */
    probe *self;
    task_plan plan;
    probe *submitter; /* the probe in whose callback this one was made, or NULL */
    uint32_t *cells;  /* one for each unit, or NULL in a huge loop */
    union {           /* written by the submitter, and read only by those it tells */
        lp_task *task;
        lp_group *group;
    };

    /* What the rules for scopes give it (scopes.h). Also written before the submission. */
    probe *member_of;
    probe *scope; /* whose cancel reaches it; for a scope, the enclosing one */
    lp_priority priority;
    bool is_scope;

    /* For plans (plans.h). Also written before the submission. */
    probe *within;                 /* the run of which it is a step or the entry */
    const char *name;              /* that a step's failure must have */
    probe *(*find)(probe *marker); /* only in an argument that stands for a step in any run */

    /* The plain writes that must be visible to whoever comes after the task. */
    uint32_t only_cell, cleanup_mark, completion_mark;

    /* What happened, written by any thread. */
    atomic_int handles;
    atomic_size_t started, done; /* units */
    atomic_size_t inside;        /* threads, in a loop with a cap */
    atomic_int values;           /* alive, in a reduction */
    _Atomic uint64_t coverage;   /* a huge loop's ranges, summed so that their seams cancel */
    _Atomic uint64_t seen;       /* the statuses that were reported, as from status_bit */
    _Atomic(probe_link *) needs; /* what it waited for; the audit adds the other edges */
    _Atomic(probe *) waiting_for;
    atomic_bool failed, cleaning, cleaned, completed, completion_refused;
    atomic_bool cancelled;     /* a cancel was requested at some time */
    atomic_uint cancel_number; /* of a scope; nonzero once a cancel has returned */
    atomic_bool doomed;        /* ... and that was before it could start */
    atomic_bool has_begun;     /* of a run: something of a step was called */
    atomic_bool sealed;        /* somebody was told that it has finished */

    /* Written by whoever hands a manual task to the completer. */
    lp_task *to_complete;
    probe *next_to_complete;

    /* Written by the audit. */
    uint64_t outcomes;
    probe *reached_from;
};

/* Sets at random the options that do not change what a task does. */
void plan_vary(task_plan *plan, rng *random);

/* Submits a task. Unless it is detached, the caller gets a handle. */
probe *probe_submit(const task_plan *plan);

/* Runs a loop with lp_for, or a join, and returns its status. */
int probe_run(const task_plan *plan);

/* For tasks of other layers. Fills in `options`, whose cleanup expects the probe as its argument.
 * Submit with them, call oracle_run(probe, 0, 1) in the task's callback if `units` is 1, and pass
 * the handle (or NULL) to probe_adopt. */
probe *probe_prepare(const task_plan *plan, lp_task_options *options);
void probe_adopt(probe *task, lp_task *handle);

/* The two halves of probe_submit, for recording a step. The options lack the parents and the group.
 * `arg` starts with a pointer to a probe. */
lp_task_options probe_options(const task_plan *plan);
int probe_call(const task_plan *plan, lp_pool *pool, void *arg, const lp_task_options *options,
               lp_task **out);

void probe_retain(probe *task);
void probe_release(probe *task); /* NULL is ignored */
void probe_cancel(probe *task);  /* or a group */
void probe_complete(probe *gate);

int probe_wait(probe *task);
int probe_wait_related(probe *task);
bool probe_wait_for(probe *task, uint64_t timeout_ns); /* whether it has finished */
bool probe_poll(probe *task);                          /* likewise */

/* Polls until the task has finished. That neither helps nor wakes anybody, so a lost wake-up shows
 * as a hang. */
void probe_watch(probe *task);

probe *probe_group(void);

/* `pool` may be NULL, but not the default pool. */
probe *probe_scope(test_pool *pool, lp_priority priority, bool independent);

/* `members` are some that were submitted before this call. */
int probe_wait_group(probe *group, probe *const *members, size_t count);
int probe_wait_group_related(probe *group, probe *const *members, size_t count);

/* A blocking region, which does nothing outside a task. `end` takes the slot that `begin` has
 * returned, or -1 if the region has a wait in it. */
int probe_blocking_begin(void);
void probe_blocking_end(int slot);

/* The thread behind COMPLETE_LATER. Stopping it finishes what it was given. */
void completer_start(uint64_t seed);
void completer_stop(void);

#endif
