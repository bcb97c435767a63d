/* Prefetching along a linked list of entries.
 *
 * Another core wrote each entry of an injector, and a walk learns of one only when the last has
 * arrived. So each entry's `hint` says where the walk will be a few steps later, and the misses
 * overlap. A hint is never followed, only prefetched, so a wrong one does no harm. */
#pragma once

#include "base/atomic.h"

#define LP_HINT_DISTANCE 16

/* The last entries that one thread has put on lists. Starts zeroed. */
typedef struct lp__hint_history {
    uint32_t lines[LP_HINT_DISTANCE]; /* the low bits of their cache lines' numbers */
    uint32_t count;
} lp__hint_history;

static inline uint32_t lp__line_of(const void *address) {
    return (uint32_t)((uintptr_t)address / LP_CACHE_LINE);
}

/* Returns the hint for an entry that goes in front of the earlier ones. */
static inline uint32_t lp__hint_next(lp__hint_history *history, const void *entry) {
    uint32_t *oldest = &history->lines[history->count++ % LP_HINT_DISTANCE], hint = *oldest;
    *oldest = lp__line_of(entry);
    return hint;
}

/* Fetches the first `lines` of what the hint points to, taking it to be within 128 GiB. */
static inline void lp__hint_prefetch(const void *entry, uint32_t hint, unsigned lines) {
    intptr_t distance = (intptr_t)(int32_t)(hint - lp__line_of(entry)) * LP_CACHE_LINE;
    for (unsigned line = 0; hint && line < lines; line++)
        lp__prefetch((void *)((uintptr_t)entry + (uintptr_t)distance + line * LP_CACHE_LINE));
}
