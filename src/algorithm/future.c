/* Futures. One allocation holds the future, its value and the copy of its argument. The task has a
 * reference to it until its cleanup, so the value has a place even if every handle has gone. */
#include "base/atomic.h"
#include "base/sized.h"
#include "pool/layer.h"

#include <pool/future.h>
#include <string.h>

struct lp_future {
    LP_ATOMIC(size_t) references; /* each handle, and the task */
    lp_task *task;                /* its submitter, before it can run */
    bool has_value;               /* the task */

    /* Fixed. */
    size_t bytes;
    lp_value_fn *run;
    void *arg;
    lp_cleanup_fn *cleanup;
    lp_drop_fn *drop;
    alignas(LP_CACHE_LINE) char value[];
};

static int run_future(void *arg) {
    lp_future *self = arg;
    int status = self->run(self->arg, self->value);
    self->has_value = status == 0;
    return status;
}

static void clean_up(void *arg, int status) {
    lp_future *self = arg;
    if (self->cleanup)
        self->cleanup(self->arg, status);
    lp_future_release(self);
}

static int submit(lp_pool *pool, lp_value_fn *run, void *arg, size_t size, lp_drop_fn *drop,
                  lp_task_options options, lp_future **out) {
    if (options.plan)
        return lp__plan_refuse(LP_ERR_INVALID, &options,
                               "a future has room for only one run's value");
    if (!run || !size || !out || (options.arg_size && !arg))
        return LP_ERR_INVALID;
    if (size > LP_MAX_ARG_SIZE || options.arg_size > LP_MAX_ARG_SIZE)
        return LP_ERR_LIMIT;
    size_t arg_offset = (size + LP_CACHE_LINE - 1) & -(size_t)LP_CACHE_LINE;
    size_t bytes = sizeof(lp_future) + arg_offset + options.arg_size;
    lp_future *self = lp__scratch_new(bytes);
    if (!self)
        return LP_ERR_MEMORY;
    *self = (lp_future){.references = 2,
                        .bytes = bytes,
                        .run = run,
                        .arg = arg,
                        .cleanup = options.cleanup,
                        .drop = drop};
    if (options.arg_size)
        self->arg = memcpy(self->value + arg_offset, arg, options.arg_size);
    options.arg_size = 0;
    options.cleanup = clean_up;
    *out = self;
    int error = lp_submit(pool, run_future, self, &options, &self->task);
    if (error)
        lp__scratch_free(self, bytes);
    return error;
}

int lp_submit_future_sized(lp_pool *pool, lp_value_fn *run, void *arg, size_t size,
                           lp_drop_fn *drop, const lp_task_options *options, size_t options_size,
                           lp_future **out) {
    lp_task_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, options_size);
    if ((error || (error = submit(pool, run, arg, size, drop, ours, out))) && out)
        *out = NULL;
    return error;
}

lp_task *lp_future_task(lp_future *future) {
    return future ? future->task : NULL;
}

int lp_future_get(lp_future *future, void **value) {
    int status = future && value ? lp_wait(future->task) : LP_ERR_INVALID;
    if (value)
        *value = status ? NULL : future->value;
    return status;
}

void lp_future_retain(lp_future *future) {
    if (future)
        lp__fetch_add(&future->references, 1, LP_RELAXED);
}

void lp_future_release(lp_future *future) {
    /* acq_rel: with every other release, so that the last sees all use of the value. */
    if (!future || lp__fetch_sub(&future->references, 1, LP_ACQ_REL) != 1)
        return;
    if (future->has_value && future->drop)
        future->drop(future->value);
    lp_release(future->task);
    lp__scratch_free(future, future->bytes);
}
