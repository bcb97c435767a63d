#include "cuda/support/following.h"

word_buffer new_words(const char *name, uint32_t count, uint32_t first) {
    word_buffer made = {.host = fill_series(plain_words(count), count, first), .count = count};
    EXPECT_CUDA(lp_cuda_buffer_create(cuda, made.host, count * sizeof *made.host,
                                      &(lp_cuda_buffer_options){.name = name}, &made.buffer));
    return made;
}

lp_task *map_task(int device, word_buffer to, word_buffer from, uint32_t factor, uint32_t term,
                  lp_cuda_task_options options) {
    lp_cuda_use uses[] = {{to.buffer, LP_CUDA_WRITE}, {from.buffer, LP_CUDA_READ}};
    lp_cuda_arg args[] = {LP_CUDA_BUFFER_ARG(to.buffer), LP_CUDA_BUFFER_ARG(from.buffer),
                          LP_CUDA_ARG(to.count), LP_CUDA_ARG(factor), LP_CUDA_ARG(term)};
    options.uses = uses;
    options.use_count = LENGTH(uses);
    return launch_task(device, launch_config("affine", to.count, args, LENGTH(args)), &options);
}

lp_task *host_task(lp_fn *run, void *arg, const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_submit_host(cuda, run, arg, options, &task));
    return keep(task);
}

bool words_are(word_buffer what, uint32_t first, uint32_t step, lp_task *after) {
    EXPECT_DONE(ON_HOST(NULL, NULL, USING(what, LP_CUDA_READ), AFTER(after)));
    return is_series(what.host, what.count, first, step);
}
