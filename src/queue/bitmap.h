/* Small indices that threads take and give back, lowest first, as the bits of some words.
 *
 * An index has one holder at a time, who sees what its earlier holders wrote. A taker passes an
 * index only if it sees it held, so the indices in use stay dense. Nobody waits here. */
#pragma once

#include "base/atomic.h"

/* 64 indices. A zeroed word has none taken. A holder sets and clears its own bit. */
typedef struct lp__bitmap {
    LP_ATOMIC(uint64_t) taken;
} lp__bitmap;

/* Takes an index below `count` from the words at `map`. Returns -1 if it saw each of them held. */
static inline int lp__bitmap_take(lp__bitmap *map, int count) {
    for (int first = 0; first < count; first += 64, map++) {
        uint64_t seen = lp__load(&map->taken, LP_RELAXED);
        for (int bit; ~seen && first + (bit = __builtin_ctzll(~seen)) < count;) {
            LP_PAUSE("bitmap.take");
            /* acquire: from lp__bitmap_release. */
            seen = lp__fetch_or(&map->taken, (uint64_t)1 << bit, LP_ACQUIRE);
            if (!(seen >> bit & 1))
                return first + bit;
        }
    }
    return -1;
}

static inline void lp__bitmap_release(lp__bitmap *map, int index) {
    LP_PAUSE("bitmap.release");
    /* release: to lp__bitmap_take. */
    lp__fetch_and(&map[index / 64].taken, ~((uint64_t)1 << index % 64), LP_RELEASE);
}
