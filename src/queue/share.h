/* One thread's share of a loop: the blocks that it has been given and has not started.
 *
 * The range is one word, so every claim is one CAS, and the word's value says all that there is to
 * know: ABA does no harm. The owner takes from the front, and thieves take the back half.
 *
 * Idle threads find a share through its ticket, an entry in a ready queue. A share with blocks
 * always has its ticket out, or a thread that is about to put it out before running any block:
 *
 *     owner                          holder of the ticket
 *     lp__share_refill               lp__share_ticket_taken
 *     lp__share_wants_ticket         claim some blocks; lp__share_wants_ticket
 *
 * Either the owner sees that the ticket is in, or the holder sees the new blocks. */
#ifndef LP_QUEUE_SHARE_H
#define LP_QUEUE_SHARE_H

#include "queue/atomic.h"

typedef struct lp__blocks {
    uint32_t begin, end;
} lp__blocks;

typedef struct lp__share {
    LP_ATOMIC(uint64_t) range;  /* anyone shrinks it; only the owner refills it, when it is empty */
    LP_ATOMIC(bool) ticket_out; /* set by whoever queues the ticket, cleared by whoever takes it */
} lp__share;

/* Counts the blocks of a loop that are not done, to find the thread that finishes it. */
typedef struct lp__countdown {
    LP_ATOMIC(uint32_t) left;
} lp__countdown;

static inline uint64_t lp__blocks_pack(uint32_t begin, uint32_t end) {
    return (uint64_t)end << 32 | begin;
}

static inline lp__blocks lp__blocks_unpack(uint64_t range) {
    lp__blocks blocks = {(uint32_t)range, (uint32_t)(range >> 32)};
    return blocks;
}

static inline void lp__share_init(lp__share *share) {
    lp__store(&share->range, 0, LP_RELAXED);
    lp__store(&share->ticket_out, false, LP_RELAXED);
}

static inline uint64_t lp__share_range(lp__share *share) {
    /* seq_cst: the look of a ticket holder or a watcher, against lp__share_refill. */
    return lp__load(&share->range, LP_SEQ_CST);
}

static inline uint32_t lp__share_size(lp__share *share) {
    lp__blocks blocks = lp__blocks_unpack(lp__share_range(share));
    return blocks.end - blocks.begin;
}

static inline void lp__share_refill(lp__share *share, lp__blocks blocks) {
    LP_PAUSE("share.refill");
    /* seq_cst: releases the parents' writes to the claims below, and precedes the looks at the
     * ticket and at the watchers. */
    lp__store(&share->range, lp__blocks_pack(blocks.begin, blocks.end), LP_SEQ_CST);
}

/* Claims up to `most` blocks from the front. False if there are none. */
static inline bool lp__share_take(lp__share *share, uint32_t most, lp__blocks *taken) {
    for (;;) {
        uint64_t range = lp__share_range(share);
        lp__blocks all = lp__blocks_unpack(range);
        if (all.begin == all.end)
            return false;
        taken->begin = all.begin;
        taken->end = all.end - all.begin > most ? all.begin + most : all.end;
        LP_PAUSE("share.take");
        /* The load has acquired from lp__share_refill, and a claim publishes nothing. */
        if (lp__cas(&share->range, &range, lp__blocks_pack(taken->end, all.end), LP_RELAXED,
                    LP_RELAXED))
            return true;
    }
}

/* Claims the back half, rounded up. False if there is none. */
static inline bool lp__share_split(lp__share *share, lp__blocks *taken) {
    for (;;) {
        uint64_t range = lp__share_range(share);
        lp__blocks all = lp__blocks_unpack(range);
        if (all.begin == all.end)
            return false;
        taken->begin = all.begin + (all.end - all.begin) / 2;
        taken->end = all.end;
        LP_PAUSE("share.split");
        /* As in lp__share_take. */
        if (lp__cas(&share->range, &range, lp__blocks_pack(all.begin, taken->begin), LP_RELAXED,
                    LP_RELAXED))
            return true;
    }
}

/* True if the share has blocks and the caller must now queue its ticket. */
static inline bool lp__share_wants_ticket(lp__share *share) {
    if (lp__share_size(share) == 0)
        return false;
    LP_PAUSE("share.ticket");
    /* seq_cst: against lp__share_ticket_taken, from which it also acquires the ticket's link.
     * Kept over acq_rel: C11 would then let both sides of the handshake miss. In the model, an
     * exchange sees each write that has run. */
    return !lp__exchange(&share->ticket_out, true, LP_SEQ_CST);
}

static inline void lp__share_ticket_taken(lp__share *share) {
    LP_PAUSE("share.ticket_taken");
    /* seq_cst: against lp__share_wants_ticket, and before the look at the range. */
    lp__store(&share->ticket_out, false, LP_SEQ_CST);
}

/* True for the caller that brings in the last of the blocks. `blocks` is not 0. */
static inline bool lp__countdown_finish(lp__countdown *countdown, uint32_t blocks) {
    LP_PAUSE("share.countdown");
    /* acq_rel: the last caller sees what every other caller's blocks wrote. */
    return lp__fetch_sub(&countdown->left, blocks, LP_ACQ_REL) == blocks;
}

#endif
