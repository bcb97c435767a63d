/* libpool's scratch memory: storage for each thread, and an index for each thread in a loop.
 * pool.h states the rules that all calls share. */
#ifndef LP_LOCAL_H
#define LP_LOCAL_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Storage for each thread ----
 *
 * An lp_local has a value for each thread that asks for one, inside or outside any pool's work.
 * A value never moves, and lasts until lp_local_clear or lp_local_destroy. When its thread ends, it
 * stays to be visited, and a later thread may get it as it is. So there are no more values than
 * the most threads that have been alive at once, counting those that have used any lp_local.
 *
 * A value stays the thread's across waits and nested loops, but the tasks that the thread runs
 * meanwhile get the same one. A forked child has all the values as they were at the fork, and gives
 * none of those whose threads were alive then to another thread. */

#define LP_MAX_LOCAL_THREADS 65536 /* that are alive and have used any lp_local */

typedef struct lp_local lp_local;

typedef struct lp_local_options {
    size_t size; /* of a value, up to SIZE_MAX / 2; each has cache lines of its own */
    /* Sets up a value, which is zeroed, on the thread that first asks for it. It runs on many
     * threads at once. If it returns nonzero, it has made no value. */
    int (*init)(void *arg, void *value);
    void *arg;
    lp_drop_fn *drop; /* gets each value, in lp_local_clear and lp_local_destroy */
} lp_local_options;

/* LP_ERR_INVALID without a `size`. There can be any number of these. */
static inline int lp_local_create(const lp_local_options *options, lp_local **out);

/* Gives the calling thread's value, making it if need be, or NULL with an error. It takes no lock.
 * It returns the status of an `init` that fails, and the next call tries again. LP_ERR_DEADLOCK
 * inside this thread's own `init`, and LP_ERR_LIMIT past LP_MAX_LOCAL_THREADS. */
LP_API int lp_local_get(lp_local *local, void **out);

/* Visits the values: each call gives another, or NULL after the last. `*cursor` starts at 0. Other
 * threads may be making values meanwhile, but wait for their work before you read one. */
LP_API void *lp_local_next(lp_local *local, size_t *cursor);

/* Both drop every value, and the second frees `local` too. No other call on it may be in progress.
 * NULL is ignored. */
LP_API void lp_local_clear(lp_local *local);
LP_API void lp_local_destroy(lp_local *local);

/* ---- An index for each thread in a loop ---- */

/* Inside a call of a loop, a tile loop or a reduction: an index below the loop's `concurrency` that
 * no other call in progress has, for scratch arrays. A call sees what earlier ones with its index
 * wrote. The index stays the same for the whole call, across waits and nested loops, whose own
 * calls get indices of their own. Both halves of an lp_join get that of the call.
 *
 * It is the lowest that is free. With no cap it stays below lp_pool_slots(), and if other threads
 * in the loop hold all of those, this waits for one. Anywhere else, also in a task that such a call
 * has submitted: LP_ERR_STATE. In the callbacks of a sort, a partition or a scan, the result means
 * nothing. */
LP_API int lp_loop_slot(void);

/* ---- The export behind the inline call ---- */

LP_API int lp_local_create_sized(const lp_local_options *options, size_t size, lp_local **out);

static inline int lp_local_create(const lp_local_options *options, lp_local **out) {
    return lp_local_create_sized(options, sizeof *options, out);
}

#ifdef __cplusplus
}
#endif

#endif
