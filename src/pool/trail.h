/* Prefetching along a linked list of entries.
 *
 * Another core wrote each entry of an inbox, and a walk learns of one only when the last has
 * arrived. So each entry's `hint` says where the walk will be a few steps later, and the misses
 * overlap. A hint is never followed, only prefetched, so a wrong one does no harm. */
#ifndef LP_POOL_TRAIL_H
#define LP_POOL_TRAIL_H

#include "queue/atomic.h"

#define LP_TRAIL_LENGTH 16

/* The last entries that one thread has put on lists. Starts zeroed. */
typedef struct lp__trail {
    uint32_t lines[LP_TRAIL_LENGTH]; /* the low bits of their cache lines' numbers */
    uint32_t count;
} lp__trail;

static inline uint32_t lp__line_of(const void *address) {
    return (uint32_t)((uintptr_t)address / LP_CACHE_LINE);
}

/* Returns the hint for an entry that goes in front of the earlier ones. */
static inline uint32_t lp__trail_extend(lp__trail *trail, const void *entry) {
    uint32_t *oldest = &trail->lines[trail->count++ % LP_TRAIL_LENGTH], hint = *oldest;
    *oldest = lp__line_of(entry);
    return hint;
}

/* Fetches the first `lines` of what the hint points to, taking it to be within 128 GiB. */
static inline void lp__trail_prefetch(const void *entry, uint32_t hint, unsigned lines) {
    intptr_t distance = (intptr_t)(int32_t)(hint - lp__line_of(entry)) * LP_CACHE_LINE;
    for (unsigned line = 0; hint && line < lines; line++)
        lp__prefetch((void *)((uintptr_t)entry + (uintptr_t)distance + line * LP_CACHE_LINE));
}

#endif
