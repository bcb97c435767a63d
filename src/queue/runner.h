/* Says where a task is running, so that a waiter can steal back only what that task submitted.
 *
 * When a task starts, its thread notes its own number and the bottom of its deque. Until the task
 * ends, whatever lies at or past that position was pushed during the task. A thief reads the note,
 * peeks, and reads the note again: an item that was pushed after the task ended fails the second
 * look. */
#pragma once

#include "queue/deque.h"

typedef struct lp__runner {
    LP_ATOMIC(uint64_t) note; /* (thread + 1) << 32 | deque position; the running thread writes */
} lp__runner;

static inline void lp__runner_set(lp__runner *runner, uint32_t thread, lp__deque *deque) {
    uint64_t note = (uint64_t)(thread + 1) << 32 | (uint32_t)lp__deque_bottom(deque);
    /* release: to lp__runner_read, so that the thief does not see items from before the task. */
    lp__store(&runner->note, note, LP_RELEASE);
}

/* The next lp__deque_push releases this to the thief's second look. */
static inline void lp__runner_clear(lp__runner *runner) {
    lp__store(&runner->note, 0, LP_RELAXED);
}

/* 0 if the task is not running. */
static inline uint64_t lp__runner_read(lp__runner *runner) {
    /* acquire: from lp__runner_set. */
    return lp__load(&runner->note, LP_ACQUIRE);
}

static inline uint32_t lp__runner_thread(uint64_t note) {
    return (uint32_t)(note >> 32) - 1;
}

/* The position at which the task started, given any position of that deque from about then. */
static inline int64_t lp__runner_position(uint64_t note, int64_t near) {
    return near - (int32_t)((uint32_t)near - (uint32_t)note);
}

/* Whether an offer from that thread's deque, peeked at after reading `note`, was pushed during the
 * task. This holds if the thief goes on to win the offer. */
static inline bool lp__runner_pushed(lp__runner *runner, uint64_t note, const lp__offer *offer) {
    LP_PAUSE("runner.recheck");
    return (int32_t)((uint32_t)offer->position - (uint32_t)note) >= 0 &&
           lp__load(&runner->note, LP_RELAXED) == note;
}
