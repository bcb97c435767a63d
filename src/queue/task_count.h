/* Tells whether a pool is idle, without a counter that all its threads write.
 *
 * Each thread counts the tasks that it submits and finishes. A reader sums the finishes first. Each
 * finish that it counts shows it that task's submission and every submission that the task made, so
 * equal sums mean that there was a moment with no task at all.
 *
 * A thread that leaves folds its counts into the common ones, so that readers can pass it over. A
 * reader that meets a fold may miss finishes or count submissions twice, but never the reverse. */
#pragma once

#include "queue/event_count.h"

/* One thread's counts; only that thread writes them. Starts zeroed. */
typedef struct lp__own_count {
    LP_ATOMIC(uint64_t) submitted, finished;
} lp__own_count;

typedef struct lp__task_count {
    alignas(LP_CACHE_LINE) lp__waiters waiters; /* notified when finishes are counted */
    /* Written by any thread that has no count of its own here. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) submitted;
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) finished;
} lp__task_count;

/* Only inside a task that is counted and unfinished. A reader sees this through the finish of that
 * task or of the new one. */
static inline void lp__count_submit(lp__own_count *own) {
    /* release: to lp__count_is_idle. This may replace the 0 that an earlier thread's fold left. */
    lp__store(&own->submitted, lp__load(&own->submitted, LP_RELAXED) + 1, LP_RELEASE);
}

static inline void lp__count_finish(lp__task_count *count, lp__own_count *own, uint64_t tasks) {
    LP_PAUSE("count.finish");
    /* seq_cst: against lp__count_is_idle, and before the check for waiters. */
    lp__store(&own->finished, lp__load(&own->finished, LP_RELAXED) + tasks, LP_SEQ_CST);
    lp__notify(&count->waiters);
}

static inline void lp__count_submit_outside(lp__task_count *count) {
    /* seq_cst: against lp__count_is_idle. The caller next reads whether the pool is sealed, so
     * either it sees the seal, or the sealer sees this task. */
    lp__fetch_add(&count->submitted, 1, LP_SEQ_CST);
    LP_PAUSE("count.admit");
}

static inline void lp__count_finish_outside(lp__task_count *count) {
    /* seq_cst: against lp__count_is_idle, and before the check for waiters. */
    lp__fetch_add(&count->finished, 1, LP_SEQ_CST);
    lp__notify(&count->waiters);
}

/* After the thread's last lp__count_finish, and before readers stop coming to it. */
static inline void lp__count_fold(lp__task_count *count, lp__own_count *own) {
    uint64_t finished = lp__load(&own->finished, LP_RELAXED);
    /* A reader that sees the 0 below also sees this. */
    lp__fetch_add(&count->submitted, lp__load(&own->submitted, LP_RELAXED), LP_RELAXED);
    LP_PAUSE("count.fold");
    /* release: to lp__count_is_idle. */
    lp__store(&own->submitted, 0, LP_RELEASE);
    lp__store(&own->finished, 0, LP_RELAXED);
    LP_PAUSE("count.fold_finishes");
    /* seq_cst: releases the 0 to lp__count_is_idle, and precedes the check for waiters. */
    lp__fetch_add(&count->finished, finished, LP_SEQ_CST);
    lp__notify(&count->waiters);
}

/* Gives the counts of the next thread that has not left, from `last` NULL on; NULL at the end. */
typedef lp__own_count *lp__next_count_fn(void *arg, lp__own_count *last);

static inline bool lp__count_is_idle(lp__task_count *count, lp__next_count_fn *next, void *arg) {
    /* seq_cst, both: against lp__count_finish_outside, lp__count_fold and lp__count_finish. */
    uint64_t finished = lp__load(&count->finished, LP_SEQ_CST), submitted = 0;
    for (lp__own_count *own = NULL; (own = next(arg, own));)
        finished += lp__load(&own->finished, LP_SEQ_CST);
    LP_PAUSE("count.sum");
    /* acquire: from lp__count_fold, or from a later lp__count_submit. */
    for (lp__own_count *own = NULL; (own = next(arg, own));)
        submitted += lp__load(&own->submitted, LP_ACQUIRE);
    /* seq_cst: against lp__count_submit_outside. */
    submitted += lp__load(&count->submitted, LP_SEQ_CST);
    return finished == submitted;
}
