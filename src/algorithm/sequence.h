/* A call that rearranges a sequence: what the sorts and partitioning share. */
#pragma once

#include "algorithm/call.h"

#include <pool/algorithm.h>

#define LP_MAX_SEQUENCE (SIZE_MAX / 4)

/* All fixed. */
typedef struct lp__sequence {
    lp__algorithm call;
    lp_sequence ops;
    void *arg;
    size_t count;
} lp__sequence;

/* Checks all but which of the callbacks are there. */
int lp__sequence_init(lp__sequence *self, size_t count, const lp_sequence *ops, void *arg,
                      const lp_task_options *options, size_t size);

/* Renderers often sort what is in order already. Anything else shows within a few comparisons. */
int lp__sequence_is_sorted(const lp__sequence *self, bool *out);
