/* Partitioning in place. The run is cut into blocks, by its length alone, and a loop splits each.
 * That tells where the middle is. A second loop swaps what is still on the wrong side of it. */
#pragma once

#include "algorithm/sequence.h"

typedef struct lp__split {
    size_t begin, end, pivot; /* as for lp_sequence's `split` */
    bool or_equal;
    size_t smallest_block; /* the run has at least two */
    size_t cap;            /* on the threads, or 0 */
} lp__split;

int lp__split_in_parallel(const lp__sequence *sequence, const lp__split *split, size_t *middle);
