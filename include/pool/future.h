/* libpool's futures: tasks that produce a value. pool.h states the rules that all calls share. */
#ifndef LP_FUTURE_H
#define LP_FUTURE_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lp_future lp_future; /* a counted handle, which may outlive its pool */

/* Writes the result to `value`, which is uninitialised and aligned to 64 bytes. If it returns
 * nonzero, it has made no value. */
typedef int lp_value_fn(void *arg, void *value);

/* Submits one call of `run`, as lp_submit does, with room for a value of `size` bytes. `drop` (or
 * NULL) gets that value once the task has finished and the last handle has gone, on any thread.
 * LP_ERR_INVALID without `run`, `size` or `out`, and with a `plan`. LP_ERR_LIMIT past
 * LP_MAX_ARG_SIZE. */
static inline int lp_submit_future(lp_pool *pool, lp_value_fn *run, void *arg, size_t size,
                                   lp_drop_fn *drop, const lp_task_options *options,
                                   lp_future **out);

/* The future's task, to use as a parent, to cancel or to look at. It is borrowed, and lasts as long
 * as the handle. NULL for NULL. */
LP_API lp_task *lp_future_task(lp_future *future);

/* Waits as lp_wait does, and returns the status. `*value` gets the address of the value, which
 * lasts as long as the handle; or NULL unless the status is 0. LP_ERR_INVALID if either argument
 * is NULL. */
LP_API int lp_future_get(lp_future *future, void **value);

/* As lp_retain and lp_release. NULL is ignored. */
LP_API void lp_future_retain(lp_future *future);
LP_API void lp_future_release(lp_future *future);

/* ---- The export behind the inline call ---- */

LP_API int lp_submit_future_sized(lp_pool *pool, lp_value_fn *run, void *arg, size_t size,
                                  lp_drop_fn *drop, const lp_task_options *options,
                                  size_t options_size, lp_future **out);

static inline int lp_submit_future(lp_pool *pool, lp_value_fn *run, void *arg, size_t size,
                                   lp_drop_fn *drop, const lp_task_options *options,
                                   lp_future **out) {
    return lp_submit_future_sized(pool, run, arg, size, drop, options, sizeof *options, out);
}

#ifdef __cplusplus
}
#endif

#endif
