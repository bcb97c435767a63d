/* What the scheduler calls so that tasks can be traced and dumped.
 *
 * A task that is submitted while tracking is on gets LP_IS_TRACKED, extras, and notes behind them.
 * Every later hook tests only that flag. Tracked tasks are in a roster of their own, which no wait
 * and no destroy looks at. */
#ifndef LP_POOL_TRACE_TRACK_H
#define LP_POOL_TRACE_TRACK_H

#include "pool/scheduler.h"

/* Bits of lp__tracking. */
enum {
    LP_TRACK_UNDECIDED = 1, /* the environment has not been read */
    LP_TRACK_FOR_TRACE = 2,
    LP_TRACK_FOR_DUMPS = 4,
    LP_TRACK_FOR_STALLS = 8
};

/* Written under the control lock. It publishes nothing, so every access is relaxed. */
extern LP_ATOMIC(unsigned) lp__tracking;

static inline bool lp__may_be_tracking(void) {
    return lp__load(&lp__tracking, LP_RELAXED) != 0;
}

static inline bool lp__is_tracking(void) {
    return lp__load(&lp__tracking, LP_RELAXED) > LP_TRACK_UNDECIDED;
}

/* Values of `awaited` that are no task's number. */
#define LP_AWAITS_MANY UINT64_MAX        /* a group or a pool */
#define LP_AWAITS_OTHER (UINT64_MAX - 1) /* an untracked task, or half of a join */

typedef struct lp__notes {
    lp__listing listing;
    uint64_t number;             /* fixed; from 1 */
    LP_ATOMIC(uint64_t) awaited; /* 0, or set and cleared by a thread that waits inside the task */
    LP_ATOMIC(uint32_t) thread;  /* the last to begin one of its spans, or 0 */
    LP_ATOMIC(bool) has_span;    /* whoever begins one that stands for the task's work */
    char label[83];              /* fixed: what kind of task it is */
} lp__notes;

/* ---- switch.c ---- */

/* Reads the environment if that is still due. Hold no lock. */
void lp__tracking_prepare(void);
void lp__tracking_forked(void);

/* ---- track.c; a `task` here is tracked ---- */

/* While the submitter keeps the task from running. `ownership` may be NULL. */
void lp__track_submitted(lp_task *task, const lp_task_options *options,
                         const lp__ownership *ownership);

/* Just before and just after the task finishes. */
void lp__track_finishing(lp_task *task);
void lp__track_finished(void);

/* Releases the tracked tasks that have finished, which may log their failures. Hold no lock. */
void lp__track_let_go(void);

/* Calls a plain task's function in a span. */
int lp__track_call(lp_task *task);

typedef enum lp__span_kind {
    LP_SPAN_TASK,
    LP_SPAN_LOOP,    /* one thread's part */
    LP_SPAN_JOIN,    /* a stolen half; it has no task */
    LP_SPAN_START,   /* of a manual task */
    LP_SPAN_CLEANUP, /* likewise a callback */
    LP_SPAN_END,     /* the moment at which a task with no work to show finished */
    LP_SPAN_IO,
    LP_SPAN_GPU
} lp__span_kind;

/* Right after entering a frame, and before leaving it. */
void lp__span_begin(lp__span *span, lp_task *task, lp__span_kind kind);
void lp__span_end(const lp__span *span, uint64_t units);

/* Around a wait, which may be for anything. Either argument may be NULL. The result is for the
 * second call. */
lp__notes *lp__track_wait_begin(lp_task *awaited, const lp__roster *roster);
void lp__track_wait_end(lp__notes *waiter);

/* ---- counters.c ---- */

/* Under the control lock, or in a forked child. */
void lp__counters_restart(lp_pool *pool);

#endif
