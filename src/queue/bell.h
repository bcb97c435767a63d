/* How a waiting thread sleeps until any of several objects changes.
 *
 * The bells are static, and each thread uses one; threads that share a bell wake each other for
 * nothing, which is harmless. An object holds only a mask of the bells that watch it. So a waiter
 * never has to sign off, and a ringer touches nothing that the waiter could free.
 *
 *     waiter                                ringer
 *     ticket = lp__bell_ticket(bell)        change the object (seq_cst)
 *     lp__watch(&watchers, bell)            lp__ring(&watchers)
 *     look at the object (seq_cst)
 *     lp__bell_sleep(bell, ticket, ...)
 *
 * Either the waiter sees the change, or the ringer sees the bit and makes the ticket stale. */
#ifndef LP_QUEUE_BELL_H
#define LP_QUEUE_BELL_H

#include "queue/host.h"

/* The top bit of a mask is left for lp__latch. */
#ifndef LP_BELLS
#define LP_BELLS 63
#endif

typedef struct lp__bell {
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) rings; /* ringers */
} lp__bell;

typedef struct lp__watchers {
    LP_ATOMIC(uint64_t) mask; /* waiters set bits, and ringers clear them */
} lp__watchers;

/* The host defines the table. */
lp__bell *lp__bell_at(unsigned bell);

static inline void lp__watchers_init(lp__watchers *watchers) {
    lp__store(&watchers->mask, 0, LP_RELAXED);
}

static inline uint32_t lp__bell_ticket(unsigned bell) {
    /* acquire: from lp__ring_mask. If the ticket already counts a ring, that ringer cleared the
     * mask before our lp__watch sets it.
     * Kept over relaxed: either this pairing or the one in lp__ring stops a ticket from counting a
     * later ring. That would be load buffering, which the model cannot show. */
    return lp__load(&lp__bell_at(bell)->rings, LP_ACQUIRE);
}

static inline void lp__watch(lp__watchers *watchers, unsigned bell) {
    LP_PAUSE("bell.watch");
    /* seq_cst: against lp__is_watched; also releases the ticket's load to lp__ring. */
    lp__fetch_or(&watchers->mask, (uint64_t)1 << bell, LP_SEQ_CST);
}

static inline void lp__bell_sleep(unsigned bell, uint32_t ticket, uint64_t deadline_ns) {
    LP_PAUSE("bell.sleep");
    lp__futex_wait(&lp__bell_at(bell)->rings, ticket, deadline_ns);
}

static inline bool lp__is_watched(lp__watchers *watchers) {
    /* seq_cst: against lp__watch. */
    return lp__load(&watchers->mask, LP_SEQ_CST) != 0;
}

static inline void lp__ring_mask(uint64_t mask) {
    for (; mask; mask &= mask - 1) {
        lp__bell *bell = lp__bell_at((unsigned)__builtin_ctzll(mask));
        LP_PAUSE("bell.ring");
        /* release: to lp__bell_ticket.
         * Kept over relaxed: as there. */
        lp__fetch_add(&bell->rings, 1, LP_RELEASE);
        lp__futex_wake_all(&bell->rings);
    }
}

static inline void lp__ring(lp__watchers *watchers) {
    if (!lp__is_watched(watchers))
        return;
    /* acquire: from lp__watch, so that the ring comes after that waiter's ticket.
     * Kept over relaxed: as in lp__bell_ticket. */
    lp__ring_mask(lp__exchange(&watchers->mask, 0, LP_ACQUIRE));
}

/* A one-time signal whose waiter may free it the moment it is open. The flag shares a word with the
 * watchers, so that opening is a single access. */
typedef struct lp__latch {
    lp__watchers watchers;
} lp__latch;

#define LP_LATCH_OPEN ((uint64_t)1 << 63)

static inline void lp__latch_open(lp__latch *latch) {
    LP_PAUSE("latch.open");
    /* acq_rel: releases to lp__latch_is_open, and acquires from lp__watch as lp__ring does.
     * Kept over release: as in lp__bell_ticket. */
    lp__ring_mask(lp__exchange(&latch->watchers.mask, LP_LATCH_OPEN, LP_ACQ_REL));
}

static inline bool lp__latch_is_open(lp__latch *latch) {
    /* acquire: from lp__latch_open. */
    return (lp__load(&latch->watchers.mask, LP_ACQUIRE) & LP_LATCH_OPEN) != 0;
}

#endif
