/* How a manual task ends. Two parts must both be over: the pool's (the parents, then `start`) and
 * the outside's (lp_complete, or a cancel in its place). Whoever ends the last concludes the task.
 *
 * Further pool work for the task is its continuation, which has one queue entry. A waiter may run a
 * continuation in place, so the entry can still be queued when the next is requested:
 *
 *     requester                      taker of the entry
 *     lp__completion_request         lp__completion_entry_taken
 *     lp__completion_needs_entry     lp__completion_take_due
 *
 * Either the requester sees that the entry has been taken, or the taker sees what is due. */
#pragma once

#include "base/atomic.h"

enum {
    LP_STEP_OPEN = 1,     /* lp_complete is allowed */
    LP_STEP_ENDED = 2,    /* somebody has won the right to end the outside's part */
    LP_STEP_COMPLETED = 4 /* lp_complete has been called */
};

enum { LP_NOTHING_DUE, LP_FINISH_DUE, LP_START_DUE };

typedef struct lp__completion {
    LP_ATOMIC(uint32_t) parts; /* that are not over; whoever ends or adds one */
    LP_ATOMIC(uint8_t) steps;  /* anyone sets LP_STEP_ bits, and nobody clears them */
    LP_ATOMIC(uint8_t) due;    /* set by the requester, cleared by whoever runs the continuation */
    LP_ATOMIC(bool) is_queued; /* set by the requester, cleared by the taker of the entry */
} lp__completion;

static inline void lp__completion_init(lp__completion *completion, uint8_t steps) {
    lp__store(&completion->parts, 2, LP_RELAXED);
    lp__store(&completion->steps, steps, LP_RELAXED);
    lp__store(&completion->due, LP_NOTHING_DUE, LP_RELAXED);
    lp__store(&completion->is_queued, false, LP_RELAXED);
}

static inline bool lp__completion_is_open(lp__completion *completion) {
    return (lp__load(&completion->steps, LP_RELAXED) & LP_STEP_OPEN) != 0;
}

/* Returns the bits as they were. The steps only pick a winner; the parts carry the data. */
static inline unsigned lp__completion_step(lp__completion *completion, uint8_t bits) {
    LP_PAUSE("completion.step");
    return lp__fetch_or(&completion->steps, bits, LP_RELAXED);
}

/* For a restart, while the outside's part keeps the count above 0. */
static inline void lp__completion_add_part(lp__completion *completion) {
    lp__fetch_add(&completion->parts, 1, LP_RELAXED);
}

/* True for the caller that ends the last part. */
static inline bool lp__completion_end_parts(lp__completion *completion, uint32_t parts) {
    LP_PAUSE("completion.end");
    /* acq_rel: with the other part's call, so that the last caller sees what both parts wrote. */
    return lp__fetch_sub(&completion->parts, parts, LP_ACQ_REL) == parts;
}

static inline void lp__completion_request(lp__completion *completion, uint8_t due) {
    /* seq_cst: against lp__completion_take_due and lp__completion_is_due. */
    lp__store(&completion->due, due, LP_SEQ_CST);
    LP_PAUSE("completion.request");
}

/* After a request: true if the caller must queue the entry. */
static inline bool lp__completion_needs_entry(lp__completion *completion) {
    /* seq_cst: against lp__completion_entry_taken, from which it also acquires the entry's link.
     * Kept over acq_rel: C11 would then let the requester and the taker both miss. In the model, an
     * exchange sees each write that has run. */
    return !lp__exchange(&completion->is_queued, true, LP_SEQ_CST);
}

static inline void lp__completion_entry_taken(lp__completion *completion) {
    /* seq_cst: against lp__completion_needs_entry.
     * Kept over release: C11 would then let the taker's exchange of `due` overtake this store. In
     * the model, only loads overtake a store. */
    lp__store(&completion->is_queued, false, LP_SEQ_CST);
}

static inline bool lp__completion_is_due(lp__completion *completion) {
    /* seq_cst: a waiter's last check before it sleeps, against lp__completion_request. */
    return lp__load(&completion->due, LP_SEQ_CST) != LP_NOTHING_DUE;
}

/* Returns what the caller must now do, which may be nothing. */
static inline unsigned lp__completion_take_due(lp__completion *completion) {
    /* seq_cst: against lp__completion_request, from which it also acquires the task's state.
     * Kept over acq_rel: C11 would then let the requester and the taker both miss. In the model, an
     * exchange sees each write that has run. */
    return lp__exchange(&completion->due, LP_NOTHING_DUE, LP_SEQ_CST);
}
