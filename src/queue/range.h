/* One thread's range of a loop: the blocks that it has been given and has not started.
 *
 * The bounds are one word, so every claim is one CAS, and the word's value says all that there is
 * to know: ABA does no harm. The owner takes from the front, and thieves take the back half.
 *
 * Idle threads find a range through its entry in a ready queue. A range with blocks always has its
 * entry queued, or a thread that is about to queue it before running any block:
 *
 *     owner                          taker of the entry
 *     lp__range_refill               lp__range_entry_taken
 *     lp__range_needs_entry          claim some blocks; lp__range_needs_entry
 *
 * Either the owner sees that the entry has been taken, or the taker sees the new blocks. */
#pragma once

#include "base/atomic.h"

typedef struct lp__blocks {
    uint32_t begin, end;
} lp__blocks;

typedef struct lp__range {
    LP_ATOMIC(uint64_t) bounds; /* anyone shrinks it; only the owner refills it, when it is empty */
    LP_ATOMIC(bool) is_queued;  /* set by whoever queues the entry, cleared by whoever takes it */
} lp__range;

/* Counts the blocks of a loop that are not done, to find the thread that finishes it. */
typedef struct lp__countdown {
    LP_ATOMIC(uint32_t) left;
} lp__countdown;

static inline uint64_t lp__blocks_pack(uint32_t begin, uint32_t end) {
    return (uint64_t)end << 32 | begin;
}

static inline lp__blocks lp__blocks_unpack(uint64_t bounds) {
    lp__blocks blocks = {(uint32_t)bounds, (uint32_t)(bounds >> 32)};
    return blocks;
}

static inline void lp__range_init(lp__range *range) {
    lp__store(&range->bounds, 0, LP_RELAXED);
    lp__store(&range->is_queued, false, LP_RELAXED);
}

static inline uint64_t lp__range_bounds(lp__range *range) {
    /* seq_cst: the check by the entry's taker or by a waiter, against lp__range_refill. */
    return lp__load(&range->bounds, LP_SEQ_CST);
}

static inline uint32_t lp__range_size(lp__range *range) {
    lp__blocks blocks = lp__blocks_unpack(lp__range_bounds(range));
    return blocks.end - blocks.begin;
}

static inline void lp__range_refill(lp__range *range, lp__blocks blocks) {
    LP_PAUSE("range.refill");
    /* seq_cst: releases the parents' writes to the claims below, and precedes the looks at the
     * entry and at the waiters. */
    lp__store(&range->bounds, lp__blocks_pack(blocks.begin, blocks.end), LP_SEQ_CST);
}

/* Claims up to `most` blocks from the front. False if there are none. */
static inline bool lp__range_take(lp__range *range, uint32_t most, lp__blocks *taken) {
    for (;;) {
        uint64_t bounds = lp__range_bounds(range);
        lp__blocks all = lp__blocks_unpack(bounds);
        if (all.begin == all.end)
            return false;
        taken->begin = all.begin;
        taken->end = all.end - all.begin > most ? all.begin + most : all.end;
        LP_PAUSE("range.take");
        /* The load has acquired from lp__range_refill, and a claim publishes nothing. */
        if (lp__cas(&range->bounds, &bounds, lp__blocks_pack(taken->end, all.end), LP_RELAXED,
                    LP_RELAXED))
            return true;
    }
}

/* Claims the back half, rounded up. False if there is none. */
static inline bool lp__range_split(lp__range *range, lp__blocks *taken) {
    for (;;) {
        uint64_t bounds = lp__range_bounds(range);
        lp__blocks all = lp__blocks_unpack(bounds);
        if (all.begin == all.end)
            return false;
        taken->begin = all.begin + (all.end - all.begin) / 2;
        taken->end = all.end;
        LP_PAUSE("range.split");
        /* The load has acquired from lp__range_refill, and a claim publishes nothing. */
        if (lp__cas(&range->bounds, &bounds, lp__blocks_pack(all.begin, taken->begin), LP_RELAXED,
                    LP_RELAXED))
            return true;
    }
}

/* True if the range has blocks and the caller must now queue its entry. */
static inline bool lp__range_needs_entry(lp__range *range) {
    if (lp__range_size(range) == 0)
        return false;
    LP_PAUSE("range.entry");
    /* seq_cst: against lp__range_entry_taken, from which it also acquires the entry's link.
     * Kept over acq_rel: C11 would then let both sides of the handshake miss. In the model, an
     * exchange sees each write that has run. */
    return !lp__exchange(&range->is_queued, true, LP_SEQ_CST);
}

static inline void lp__range_entry_taken(lp__range *range) {
    LP_PAUSE("range.entry_taken");
    /* seq_cst: against lp__range_needs_entry, and before the look at the range. */
    lp__store(&range->is_queued, false, LP_SEQ_CST);
}

/* True for the caller that brings in the last of the blocks. `blocks` is not 0. */
static inline bool lp__countdown_finish(lp__countdown *countdown, uint32_t blocks) {
    LP_PAUSE("range.countdown");
    /* acq_rel: the last caller sees what every other caller's blocks wrote. */
    return lp__fetch_sub(&countdown->left, blocks, LP_ACQ_REL) == blocks;
}
