#include "algorithm/call.h"

#include "base/sized.h"

int lp__algorithm_init(lp__algorithm *call, const lp_task_options *options, size_t size) {
    int error = lp__read_sized(&call->options, sizeof call->options, options, size);
    if (error)
        return error;
    return call->options.arg_size || call->options.cleanup ? LP_ERR_INVALID : 0;
}

static int run_body(void *arg, size_t begin, size_t end) {
    (void)begin, (void)end;
    lp__algorithm *call = arg;
    call->pool = lp_current_pool();
    return call->body(call->arg);
}

int lp__algorithm_run(lp__algorithm *call, lp_pool *pool, lp_fn *body, void *arg) {
    call->body = body;
    call->arg = arg;
    return lp_for(pool, 1, run_body, call, &call->options);
}

int lp__algorithm_for(const lp__algorithm *call, size_t count, size_t grain, size_t cap,
                      lp_range_fn *run, void *arg) {
    const lp_task_options options = {.grain = grain,
                                     .group = call->options.group,
                                     .name = call->options.name,
                                     .priority = call->options.priority,
                                     .concurrency = cap};
    return lp_for(call->pool, count, run, arg, &options);
}

size_t lp__algorithm_threads(const lp__algorithm *call) {
    int threads = lp_pool_threads(call->pool);
    size_t cap = call->options.concurrency;
    return lp__smaller(threads > 0 ? (size_t)threads : 1, cap ? cap : SIZE_MAX);
}
