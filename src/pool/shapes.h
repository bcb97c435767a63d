/* What tile loops and reductions, which are both built on plain loops, have in common. */
#ifndef LP_POOL_SHAPES_H
#define LP_POOL_SHAPES_H

#include "pool/memory.h"
#include "pool/task.h"

static inline size_t lp__divide_up(size_t count, size_t step) {
    return count ? (count - 1) / step + 1 : 0;
}

/* Where a step from `begin` ends, without passing `limit` or overflowing. */
static inline size_t lp__step_end(size_t begin, size_t step, size_t limit) {
    return limit - begin > step ? begin + step : limit;
}

/* Any size but 0, aligned to a cache line. NULL if out of memory. */
static inline void *lp__scratch_new(size_t size) {
    if (size > PTRDIFF_MAX)
        return NULL;
    return size > LP_MAX_RECORD ? lp__alloc(size) : lp__record_new(size);
}

static inline void lp__scratch_free(void *memory, size_t size) {
    if (size > LP_MAX_RECORD)
        lp__free(memory);
    else
        lp__record_free(memory);
}

#endif
