/* How a thread sleeps until any of several objects changes.
 *
 * The event counts are static, and each thread uses one; threads that share one get spurious
 * wake-ups, which are harmless. An object holds only a mask of its waiters' event counts. So a
 * waiter never has to deregister, and a notifier touches nothing that the waiter could free.
 *
 *     waiter                                notifier
 *     key = lp__event_key(event)            change the object (seq_cst)
 *     lp__waiters_add(&waiters, event)      lp__notify(&waiters)
 *     check the object (seq_cst)
 *     lp__event_wait(event, key, ...)
 *
 * Either the waiter sees the change, or the notifier sees the bit and makes the key stale. */
#pragma once

#include "base/os/futex.h"

/* The top bit of a mask is left for lp__latch. */
#ifndef LP_EVENT_COUNTS
#define LP_EVENT_COUNTS 63
#endif

typedef struct lp__event_count {
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) count; /* notifiers */
} lp__event_count;

typedef struct lp__waiters {
    LP_ATOMIC(uint64_t) mask; /* waiters set bits, and notifiers clear them */
} lp__waiters;

lp__event_count *lp__event_at(unsigned event);

/* The number of the calling thread's event count. */
unsigned lp__own_event(void);

static inline void lp__waiters_init(lp__waiters *waiters) {
    lp__store(&waiters->mask, 0, LP_RELAXED);
}

static inline uint32_t lp__event_key(unsigned event) {
    /* acquire: from lp__notify_mask. If the key already counts a notification, that notifier
     * cleared the mask before our lp__waiters_add sets it.
     * Kept over relaxed: either this pairing or the one in lp__notify stops a key from counting a
     * later notification. That would be load buffering, which the model cannot show. */
    return lp__load(&lp__event_at(event)->count, LP_ACQUIRE);
}

static inline void lp__waiters_add(lp__waiters *waiters, unsigned event) {
    LP_PAUSE("event.register");
    /* seq_cst: against lp__has_waiters; also releases the key's load to lp__notify. */
    lp__fetch_or(&waiters->mask, (uint64_t)1 << event, LP_SEQ_CST);
}

static inline void lp__event_wait(unsigned event, uint32_t key, uint64_t deadline_ns) {
    LP_PAUSE("event.sleep");
    lp__futex_wait(&lp__event_at(event)->count, key, deadline_ns);
}

static inline bool lp__has_waiters(lp__waiters *waiters) {
    /* seq_cst: against lp__waiters_add. */
    return lp__load(&waiters->mask, LP_SEQ_CST) != 0;
}

static inline void lp__notify_mask(uint64_t mask) {
    for (; mask; mask &= mask - 1) {
        lp__event_count *event = lp__event_at((unsigned)__builtin_ctzll(mask));
        LP_PAUSE("event.notify");
        /* release: to lp__event_key.
         * Kept over relaxed: this pairing stops a key from counting a notification that was meant
         * for a later registration. That would be load buffering, which the model cannot show. */
        lp__fetch_add(&event->count, 1, LP_RELEASE);
        lp__futex_wake_all(&event->count);
    }
}

static inline void lp__notify(lp__waiters *waiters) {
    if (!lp__has_waiters(waiters))
        return;
    /* acquire: from lp__waiters_add, so that the notification comes after that waiter's key.
     * Kept over relaxed: without it, or the pairing in lp__event_key, a key could count this
     * notification. That would be load buffering, which the model cannot show. */
    lp__notify_mask(lp__exchange(&waiters->mask, 0, LP_ACQUIRE));
}

/* A one-time signal whose waiter may free it the moment it is open. The flag shares a word with the
 * waiters, so that opening is a single access. */
typedef struct lp__latch {
    lp__waiters waiters;
} lp__latch;

#define LP_LATCH_OPEN ((uint64_t)1 << 63)

static inline void lp__latch_open(lp__latch *latch) {
    LP_PAUSE("latch.open");
    /* acq_rel: releases to lp__latch_is_open, and acquires from lp__waiters_add as lp__notify does.
     * Kept over release: the acquire stops the waiter's key from counting this notification. That
     * would be load buffering, which the model cannot show. */
    lp__notify_mask(lp__exchange(&latch->waiters.mask, LP_LATCH_OPEN, LP_ACQ_REL));
}

static inline bool lp__latch_is_open(lp__latch *latch) {
    /* acquire: from lp__latch_open. */
    return (lp__load(&latch->waiters.mask, LP_ACQUIRE) & LP_LATCH_OPEN) != 0;
}
