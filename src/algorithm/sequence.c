#include "algorithm/sequence.h"

#include "base/atomic.h"

#define FIRST_LOOK 32 /* neighbours that are compared before a loop is worth starting */

int lp__sequence_init(lp__sequence *self, size_t count, const lp_sequence *ops, void *arg,
                      const lp_task_options *options, size_t size) {
    int error = lp__algorithm_init(&self->call, options, size);
    if (error)
        return error;
    if (!ops || self->call.options.grain)
        return LP_ERR_INVALID;
    self->ops = *ops;
    self->arg = arg;
    self->count = count;
    return count > LP_MAX_SEQUENCE ? LP_ERR_LIMIT : 0;
}

typedef struct search {
    const lp__sequence *sequence;
    size_t first;
    LP_ATOMIC(bool) found; /* whoever finds neighbours out of order; it publishes nothing */
} search;

static int find_descent(void *arg, size_t begin, size_t end) {
    search *self = arg;
    const lp__sequence *sequence = self->sequence;
    if (lp__load(&self->found, LP_RELAXED))
        return 0;
    int status = 0;
    bool descends = false;
    for (size_t at = self->first + begin; at < self->first + end && !status && !descends; at++)
        status = sequence->ops.less(sequence->arg, at + 1, at, &descends);
    if (descends)
        lp__store(&self->found, true, LP_RELAXED);
    return status;
}

int lp__sequence_is_sorted(const lp__sequence *self, bool *out) {
    size_t pairs = self->count ? self->count - 1 : 0;
    search descent = {.sequence = self};
    int status = find_descent(&descent, 0, lp__smaller(pairs, FIRST_LOOK));
    descent.first = FIRST_LOOK;
    if (!status && pairs > FIRST_LOOK && !lp__load(&descent.found, LP_RELAXED))
        status = lp__algorithm_for(&self->call, pairs - FIRST_LOOK, 0,
                                   self->call.options.concurrency, find_descent, &descent);
    *out = !lp__load(&descent.found, LP_RELAXED);
    return status;
}
