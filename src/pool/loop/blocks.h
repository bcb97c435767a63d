/* Cutting a count into blocks, for tile loops and reductions. */
#pragma once

#include <stddef.h>

static inline size_t lp__divide_up(size_t count, size_t step) {
    return count ? (count - 1) / step + 1 : 0;
}

/* Where a step from `begin` ends, without passing `limit` or overflowing. */
static inline size_t lp__step_end(size_t begin, size_t step, size_t limit) {
    return limit - begin > step ? begin + step : limit;
}
