/* Short ways to run plans, and to make ordered buffers. Sizes count 32-bit words. */
#ifndef TESTS_CUDA_SUPPORT_PLANNING_H
#define TESTS_CUDA_SUPPORT_PLANNING_H

#include "cuda/support/following.h"

static inline lp_plan *new_plan(void) {
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    return plan;
}

static inline uint32_t *plan_words(lp_plan *plan, size_t count) {
    void *words;
    EXPECT_OK(lp_plan_values(plan, count * sizeof(uint32_t), &words));
    return words;
}

/* `values` may be NULL. */
static inline lp_task *run_task(lp_plan *plan, const uint32_t *values, size_t count,
                                const lp_task_options *options) {
    lp_task *run;
    EXPECT_OK(values ? lp_plan_submit_values(plan, values, count * sizeof *values, options, &run)
                     : lp_plan_submit(plan, options, &run));
    return keep(run);
}

/* The last arguments are fields of lp_task_options. */
#define RUN(plan, ...) run_task(plan, NULL, 0, OPTIONS(__VA_ARGS__))
#define RUN_WITH(plan, word, ...) run_task(plan, &(uint32_t){word}, 1, OPTIONS(__VA_ARGS__))

/* A kernel that adds the word at `term`, which may lie in a plan's values, to each of these. */
static inline lp_task *add_task(int device, lp_cuda_ptr words, uint32_t count, const uint32_t *term,
                                const lp_cuda_task_options *options) {
    uint32_t one = 1;
    lp_cuda_arg args[] = {LP_CUDA_ARG(words), LP_CUDA_ARG(words), LP_CUDA_ARG(count),
                          LP_CUDA_ARG(one), LP_CUDA_ARG(*term)};
    return launch_task(device, launch_config("affine", count, args, LENGTH(args)), options);
}
#define ADD(device, words, count, term, ...)                                                       \
    add_task(device, words, count, term, GPU_OPTIONS(__VA_ARGS__))

static inline lp_task *memset_task(int device, lp_cuda_ptr words, size_t count, uint32_t value,
                                   const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_memset(cuda, device, words, value, sizeof value, count, options, &task));
    return keep(task);
}
#define MEMSET(device, words, count, value, ...)                                                   \
    memset_task(device, words, count, value, GPU_OPTIONS(__VA_ARGS__))

/* They start as the series from `first`. */
static inline word_buffer ordered_words(const char *name, uint32_t count, uint32_t first) {
    word_buffer made = {.host = fill_series(plain_words(count), count, first), .count = count};
    lp_cuda_buffer_options options = {.name = name, .ordered = 1};
    EXPECT_CUDA(
        lp_cuda_buffer_create(cuda, made.host, count * sizeof *made.host, &options, &made.buffer));
    return made;
}

static inline const char *failed_step(lp_task *task) {
    lp_failure failure;
    EXPECT_OK(lp_task_failure(task, &failure));
    return failure.name;
}

#endif
