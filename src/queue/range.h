/* A range of a loop's blocks that nobody has started.
 *
 * The bounds are one word, so every claim is one CAS, and the word's value says all that there is
 * to know: ABA does no harm. The owner takes from the front, and thieves take from the back. */
#pragma once

#include "base/atomic.h"

typedef struct lp__blocks {
    uint32_t begin, end;
} lp__blocks;

typedef struct lp__range {
    LP_ATOMIC(uint64_t) bounds; /* anyone shrinks it; only the owner refills it, when it is empty */
} lp__range;

/* Counts blocks that are not done, to find the thread that brings in the last. */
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

static inline uint32_t lp__range_size(lp__range *range) {
    /* seq_cst: the check by a thread that is going to sleep, against lp__range_refill. */
    lp__blocks blocks = lp__blocks_unpack(lp__load(&range->bounds, LP_SEQ_CST));
    return blocks.end - blocks.begin;
}

static inline void lp__range_refill(lp__range *range, lp__blocks blocks) {
    LP_PAUSE("range.refill");
    /* seq_cst: releases the parents' writes to the claims below, and precedes the checks for
     * sleepers and for the loop's entry. */
    lp__store(&range->bounds, lp__blocks_pack(blocks.begin, blocks.end), LP_SEQ_CST);
}

/* Claims up to `most` blocks from the front. False if there are none. */
static inline bool lp__range_take(lp__range *range, uint32_t most, lp__blocks *taken) {
    for (uint64_t bounds = lp__load(&range->bounds, LP_RELAXED);;) {
        lp__blocks all = lp__blocks_unpack(bounds);
        if (all.begin == all.end)
            return false;
        taken->begin = all.begin;
        taken->end = all.end - all.begin > most ? all.begin + most : all.end;
        LP_PAUSE("range.take");
        /* acquire: from lp__range_refill or lp__workshare_deal. The load would not do, since the
         * same bounds may have come back for another loop. */
        if (lp__cas(&range->bounds, &bounds, lp__blocks_pack(taken->end, all.end), LP_ACQUIRE,
                    LP_RELAXED))
            return true;
    }
}

/* Claims the back half, rounded up, but at most `most` blocks. False if there are none. */
static inline bool lp__range_split(lp__range *range, uint32_t most, lp__blocks *taken) {
    for (uint64_t bounds = lp__load(&range->bounds, LP_RELAXED);;) {
        lp__blocks all = lp__blocks_unpack(bounds);
        uint32_t half = all.end - all.begin - (all.end - all.begin) / 2;
        if (half == 0)
            return false;
        taken->begin = all.end - (half < most ? half : most);
        taken->end = all.end;
        LP_PAUSE("range.split");
        /* acquire: from lp__range_refill or lp__workshare_deal. */
        if (lp__cas(&range->bounds, &bounds, lp__blocks_pack(all.begin, taken->begin), LP_ACQUIRE,
                    LP_RELAXED))
            return true;
    }
}

/* Whether a loop's one queue entry is queued. A loop that only its entry leads to, and that has
 * blocks, has the entry queued or a thread that will queue it before running any block:
 *
 *     whoever adds blocks            taker of the entry
 *     lp__range_refill               lp__advert_taken
 *     lp__advert_needs_entry         claim a block; if more are left, lp__advert_needs_entry
 *
 * Either the one sees that the entry has been taken, or the taker sees the new blocks. */
typedef struct lp__advert {
    LP_ATOMIC(bool) is_queued; /* set by whoever queues the entry, cleared by whoever takes it */
} lp__advert;

/* True if the caller must now queue the entry. */
static inline bool lp__advert_needs_entry(lp__advert *advert) {
    LP_PAUSE("range.advert");
    /* seq_cst: against lp__advert_taken, from which it also acquires the entry's link.
     * Kept over acq_rel: C11 would then let both sides of the handshake miss. In the model, an
     * exchange sees each write that has run. */
    return !lp__exchange(&advert->is_queued, true, LP_SEQ_CST);
}

static inline void lp__advert_taken(lp__advert *advert) {
    LP_PAUSE("range.advert_taken");
    /* seq_cst: against lp__advert_needs_entry, and before the check of the ranges. */
    lp__store(&advert->is_queued, false, LP_SEQ_CST);
}

/* True for the caller that brings in the last of the blocks. `blocks` is not 0. */
static inline bool lp__countdown_finish(lp__countdown *countdown, uint32_t blocks) {
    LP_PAUSE("range.countdown");
    /* acq_rel: the last caller sees what every other caller's blocks wrote. */
    return lp__fetch_sub(&countdown->left, blocks, LP_ACQ_REL) == blocks;
}
