/* A plan's memory, and the recording of its steps.
 *
 * Steps are numbered in the order of recording, so each comes after its parents. */
#pragma once

#include "pool/task/failure.h"
#include "pool/task/group.h"
#include "queue/step_count.h"

#include <pthread.h>

/* An edge is the number of the step at its other end, with this bit if it passes no failure on. */
#define LP_ORDER_ONLY 0x80000000u

/* What a step does: a layer's task if `layer.type` is set, and otherwise one of the pool's own. */
typedef struct lp__step_work {
    lp__task_kind kind;
    union {
        lp_fn *plain;
        lp_range_fn *range;
        lp_start_fn *start;
    } run;
    size_t count;
    lp__step_kind layer;
} lp__step_work;

/* The steps that one task of a layer does together. The first of them stands for all. Fixed. */
typedef struct lp__step_batch {
    void *data;
    uint32_t count;
    bool has_chores; /* some step has a cleanup, or an argument to copy */
    uint32_t steps[];
} lp__step_batch;

/* A step as it was recorded. Fixed once the plan is sealed, unless noted. */
typedef struct lp__step {
    lp__step_work work;
    void *arg;
    const void *original; /* what each run copies to `arg` */
    size_t grain, concurrency;
    lp_cleanup_fn *cleanup;
    lp_pool *pool;         /* or NULL for the run's */
    const char *name;      /* or NULL for a step that needs none until it fails */
    lp__step_batch *batch; /* of which it is the first step, or NULL */
    uint32_t arg_size;
    uint32_t first_parent, parent_count; /* in the plan's `parents` */
    lp_priority priority;
    uint32_t next_held;    /* the strand that holds the ready step, in strand.c */
    uint64_t trace_number; /* of its task in a traced run; the strand that starts it */
} lp__step;

/* All that a run reads of a step that is only a call, so that two share a cache line. */
typedef struct lp__replay {
    lp_fn *run; /* fixed; NULL if there is more to do */
    void *arg;  /* fixed */
    lp__step_count count;
    uint32_t first_child; /* fixed; in the plan's `children`, up to the next step's first */
} lp__replay;

typedef struct lp__interceptor {
    const struct lp__interceptor *next;
    lp__intercept_fn *call;
    void *data;
} lp__interceptor;

/* The run in progress. Its start writes these before any strand exists. */
typedef struct lp__plan_run {
    lp_task *task;
    lp_group *group;
    void *watched;
    bool is_traced;
    /* The strand that raises the flag writes one of the next two, and the run's end reads them. */
    lp__flag has_failed;
    lp_task *failed_task; /* a reference */
    lp__loose_failure failure;
} lp__plan_run;

struct lp_plan {
    /* Fixed. */
    lp_pool *pool;
    uint64_t serial; /* unlike its address, no later plan gets it */
    unsigned epoch;

    /* Written under the lock until the plan is sealed, and fixed from then on. */
    lp__step *steps;
    uint32_t *parents;
    uint32_t step_count, step_room, parent_count, parent_room;
    LP_ATOMIC(char *) values;
    size_t values_size;
    struct lp__kept *kept;
    const lp__interceptor *interceptors;
    const lp__run_watcher *watcher;
    struct lp__plan_chunk *chunks;
    /* Sealing makes these. The entry after the last step is the run's end, whose parents are the
     * steps without children, and whose children are the steps without parents. */
    lp__replay *replays;
    uint32_t *children;

    lp__plan_run run;
    lp__series series;

    alignas(LP_CACHE_LINE) pthread_mutex_t lock;
    lp_task *last_run;             /* a reference; under the lock */
    unsigned inner_depth;          /* of the plans inside it; under the lock */
    LP_ATOMIC(size_t) references;  /* the user, each unfinished run, each step of another plan */
    LP_ATOMIC(size_t) outer_steps; /* those steps; whoever records or drops one */
};

/* For a task that is not being recorded. It logs a refusal. */
int lp__check_no_step_is_parent(const lp_task_options *options);

/* Records a step whose options have been checked as any task's are. */
int lp__step_record(lp_pool *pool, const lp__step_work *work, void *arg,
                    const lp_task_options *options, lp_task **out);

/* Holds the name of a step that was given none. */
typedef struct lp__step_label {
    char text[sizeof "step 4294967295"];
} lp__step_label;

const char *lp__step_name(const lp_plan *plan, uint32_t number, lp__step_label *label);

/* Under the lock: memory that lasts as long as the plan, or NULL. */
void *lp__plan_store(lp_plan *plan, size_t size, size_t alignment);

void lp__plan_retain(lp_plan *plan);
void lp__plan_drop_batches(lp_plan *plan);
