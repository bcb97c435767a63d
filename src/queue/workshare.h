/* A loop that has been dealt out: one range slot for each thread, and a count of what is left.
 *
 * Workshares are never freed, only reused, and a worker holds no reference to one. So it may claim
 * blocks of a later loop than the one that it saw. That does no harm: it learns which loop it is in
 * only after the claim, and that loop cannot end before the worker has counted its blocks off. A
 * thread that may run only one particular loop holds the workshare, which keeps it from reuse.
 *
 * A slot's owner is the only thread that refills it, and only once the dealer is done. Blocks are
 * counted off in the cluster of slots to which they were dealt, so no line is written by all. */
#pragma once

#include "queue/range.h"
#include "queue/runner.h"

#ifndef LP_CLUSTER_SLOTS
#define LP_CLUSTER_SLOTS 8
#endif

typedef struct lp__range_slot {
    alignas(LP_CACHE_LINE) lp__range range;
    lp__runner runner;
    LP_ATOMIC(size_t) units_done;                 /* the dealer, and then the slot's owner */
    alignas(LP_CACHE_LINE) lp__countdown cluster; /* used in the first slot of each cluster */
} lp__range_slot;

typedef struct lp__workshare {
    lp__range_slot *slots; /* fixed */
    uint32_t capacity;     /* of `slots`; fixed */

    /* The dealer. The plain fields are for threads with blocks that they have not counted off. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) width; /* slots in use */
    LP_ATOMIC(bool) is_dealt;
    LP_ATOMIC(void *) loop;                 /* before a claim, only good for prefetching */
    LP_PLAIN(uint32_t) first, each, longer; /* slots 1 to `longer` got one block more than `each` */

    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) holders; /* the unfinished loop, and its waiters */
} lp__workshare;

/* ---- Holding ---- */

/* True if the workshare was free. The caller then holds it for the loop that it will deal. */
static inline bool lp__workshare_acquire(lp__workshare *share) {
    uint32_t none = 0;
    if (lp__load(&share->holders, LP_RELAXED) != 0)
        return false;
    LP_PAUSE("workshare.acquire");
    /* acquire: from lp__workshare_release. */
    return lp__cas(&share->holders, &none, 1, LP_ACQUIRE, LP_RELAXED);
}

/* False if it is free. After true, it belongs to the caller's loop if that is still unfinished. */
static inline bool lp__workshare_hold(lp__workshare *share) {
    uint32_t holders = lp__load(&share->holders, LP_RELAXED);
    LP_PAUSE("workshare.hold");
    /* acquire: from lp__workshare_release, so that the caller sees an earlier loop as finished. */
    while (holders && !lp__cas(&share->holders, &holders, holders + 1, LP_ACQUIRE, LP_RELAXED)) {
    }
    return holders != 0;
}

static inline void lp__workshare_release(lp__workshare *share) {
    LP_PAUSE("workshare.release");
    /* release: to lp__workshare_acquire and lp__workshare_hold. */
    lp__fetch_sub(&share->holders, 1, LP_RELEASE);
}

/* ---- Dealing ---- */

static inline uint32_t lp__workshare_width(lp__workshare *share) {
    return lp__load(&share->width, LP_RELAXED);
}

/* The blocks that were dealt to the `count` slots from `slot` on. */
static inline lp__blocks lp__workshare_dealt(lp__workshare *share, uint32_t slot, uint32_t count) {
    uint32_t width = lp__workshare_width(share), end = slot + count < width ? slot + count : width;
    uint32_t first = share->first, each = share->each, longer = share->longer;
    uint32_t extra_before = slot > longer ? longer : slot - (slot > 0);
    lp__blocks blocks = {first + slot * each + extra_before,
                         first + end * each + (end > longer ? longer : end - 1)};
    return blocks;
}

/* Before the workshare is made known as the loop's. Slot 0 gets the least, because the loop's
 * caller, whose slot it usually is, has a block already. */
static inline void lp__workshare_prepare(lp__workshare *share, void *loop, lp__blocks blocks,
                                         uint32_t width) {
    LP_PAUSE("workshare.prepare");
    lp__store(&share->is_dealt, false, LP_RELAXED);
    lp__store(&share->width, width, LP_RELAXED);
    lp__store(&share->loop, loop, LP_RELAXED);
    share->first = blocks.begin;
    share->each = (blocks.end - blocks.begin) / width;
    share->longer = (blocks.end - blocks.begin) % width;
    for (uint32_t slot = 0; width > LP_CLUSTER_SLOTS && slot < width; slot += LP_CLUSTER_SLOTS) {
        lp__blocks dealt = lp__workshare_dealt(share, slot, LP_CLUSTER_SLOTS);
        lp__store(&share->slots[slot].cluster.left, dealt.end - dealt.begin, LP_RELAXED);
    }
}

/* The dealer has blocks of the loop that it has not counted off. The stores overlap, so each costs
 * a fraction of a cache miss. */
static inline void lp__workshare_deal(lp__workshare *share) {
    for (uint32_t slot = 0, width = lp__workshare_width(share); slot < width; slot++) {
        lp__blocks blocks = lp__workshare_dealt(share, slot, 1);
        LP_PAUSE("workshare.deal");
        lp__store(&share->slots[slot].units_done, 0, LP_RELAXED);
        /* release: to the claims in range.h, which may come before the deal is over. */
        lp__store(&share->slots[slot].range.bounds, lp__blocks_pack(blocks.begin, blocks.end),
                  LP_RELEASE);
    }
    LP_PAUSE("workshare.dealt");
    /* seq_cst: against lp__workshare_is_dealt, and before the check for sleepers. */
    lp__store(&share->is_dealt, true, LP_SEQ_CST);
}

static inline bool lp__workshare_is_dealt(lp__workshare *share) {
    /* seq_cst: acquires the slots from lp__workshare_deal, and is a sleeper's check against it. */
    return lp__load(&share->is_dealt, LP_SEQ_CST);
}

/* ---- Finding blocks ---- */

/* Of `probes` slots, `step` apart and from `start` on, the one with the most blocks; or NULL. */
static inline lp__range_slot *lp__workshare_probe(lp__workshare *share, uint32_t start,
                                                  uint32_t step, uint32_t probes) {
    uint32_t width = lp__workshare_width(share), most = 0;
    lp__range_slot *fullest = NULL;
    for (uint32_t i = 0, at = start % width; i < probes && i < width; i++) {
        uint32_t size = lp__range_size(&share->slots[at].range);
        fullest = size > most ? &share->slots[at] : fullest;
        most = size > most ? size : most;
        at = at + step < width ? at + step : at + step - width;
    }
    return fullest;
}

/* A few probes that are spread over all the slots. Consecutive rounds reach every slot. */
static inline lp__range_slot *lp__workshare_sample(lp__workshare *share, uint32_t round) {
    uint32_t step = (lp__workshare_width(share) - 1) / LP_CLUSTER_SLOTS + 1;
    return lp__workshare_probe(share, round, step, LP_CLUSTER_SLOTS);
}

/* The last check before sleeping: counts unclaimed blocks until it has seen `enough`. */
static inline size_t lp__workshare_unclaimed(lp__workshare *share, size_t enough) {
    size_t blocks = 0;
    uint32_t width = lp__workshare_is_dealt(share) ? lp__workshare_width(share) : 0;
    for (uint32_t slot = 0; slot < width && blocks < enough; slot++)
        blocks += lp__range_size(&share->slots[slot].range);
    return blocks;
}

/* ---- Counting blocks off ---- */

/* The first slot of the cluster to which a block was dealt. */
static inline uint32_t lp__workshare_cluster(lp__workshare *share, uint32_t block) {
    uint32_t offset = block - share->first, each = share->each, longer = share->longer;
    if (offset < each || lp__workshare_width(share) <= LP_CLUSTER_SLOTS)
        return 0;
    offset -= each;
    uint32_t slot = offset < longer * (each + 1) ? offset / (each + 1) : (offset - longer) / each;
    return (slot + 1) / LP_CLUSTER_SLOTS * LP_CLUSTER_SLOTS;
}

/* Returns the blocks that the caller must in turn take off the loop's own countdown. With none, it
 * may touch the loop and the plain fields only while it has other blocks. */
static inline uint32_t lp__workshare_count_off(lp__workshare *share, uint32_t cluster,
                                               uint32_t blocks) {
    if (lp__workshare_width(share) <= LP_CLUSTER_SLOTS)
        return blocks;
    lp__blocks dealt = lp__workshare_dealt(share, cluster, LP_CLUSTER_SLOTS);
    return lp__countdown_finish(&share->slots[cluster].cluster, blocks) ? dealt.end - dealt.begin
                                                                        : 0;
}
