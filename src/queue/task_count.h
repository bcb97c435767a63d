/* Tells whether a pool is idle, without a counter that all its threads write.
 *
 * Each thread counts the tasks that it submits and finishes, and the counts only grow. A reader
 * sums the finishes first. Each finish that it counts shows it that task's submission and every
 * submission that the task made, so equal sums mean that there was a moment with no task at all. */
#pragma once

#include "queue/event_count.h"
#include "queue/stack.h"

/* One thread's counts; only that thread writes them. Starts zeroed. */
typedef struct lp__own_count {
    lp__link link; /* first, so that a link is its count */
    LP_ATOMIC(uint64_t) submitted, finished;
} lp__own_count;

typedef struct lp__task_count {
    alignas(LP_CACHE_LINE) lp__stack threads; /* never emptied */
    lp__waiters waiters;                      /* notified when finishes are counted */
    /* Written by any thread that has no count of its own here. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) submitted;
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) finished;
} lp__task_count;

/* Once, before the thread's first count. */
static inline void lp__count_join(lp__task_count *count, lp__own_count *own) {
    lp__stack_push(&count->threads, &own->link);
}

/* Only inside a task that is counted and unfinished. A reader sees this through the finish of that
 * task or of the new one. */
static inline void lp__count_submit(lp__own_count *own) {
    lp__store(&own->submitted, lp__load(&own->submitted, LP_RELAXED) + 1, LP_RELAXED);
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

static inline bool lp__count_is_idle(lp__task_count *count) {
    /* seq_cst, both: against lp__count_finish_outside and lp__count_finish. */
    uint64_t finished = lp__load(&count->finished, LP_SEQ_CST);
    for (lp__link *own = lp__stack_top(&count->threads); own; own = own->next)
        finished += lp__load(&((lp__own_count *)own)->finished, LP_SEQ_CST);
    LP_PAUSE("count.sum");
    /* seq_cst: against lp__count_submit_outside. */
    uint64_t submitted = lp__load(&count->submitted, LP_SEQ_CST);
    for (lp__link *own = lp__stack_top(&count->threads); own; own = own->next)
        submitted += lp__load(&((lp__own_count *)own)->submitted, LP_RELAXED);
    return finished == submitted;
}
