/* One call of an algorithm. Its body runs as a loop of one unit, which waits for the parents and
 * keeps the group busy. The body's own loops name the group too, so that a cancel reaches them and
 * the group learns why one has failed. */
#pragma once

#include <pool/pool.h>

typedef struct lp__algorithm {
    lp_task_options options; /* the caller's */
    lp_pool *pool;           /* set before the body runs */
    lp_fn *body;
    void *arg;
} lp__algorithm;

/* Reads the caller's options, and refuses those that no algorithm takes. */
int lp__algorithm_init(lp__algorithm *call, const lp_task_options *options, size_t size);

/* Returns the status of `body(arg)`, or of what has kept it from running. */
int lp__algorithm_run(lp__algorithm *call, lp_pool *pool, lp_fn *body, void *arg);

/* An lp_for inside the body. A `cap` of 0 is none. */
int lp__algorithm_for(const lp__algorithm *call, size_t count, size_t grain, size_t cap,
                      lp_range_fn *run, void *arg);

/* The threads that the body's loops can expect, from 1. */
size_t lp__algorithm_threads(const lp__algorithm *call);

static inline size_t lp__smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t lp__clamp(size_t value, size_t least, size_t most) {
    return value < least ? least : lp__smaller(value, most);
}
