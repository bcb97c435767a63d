/* Short ways to use buffers, on any driver. Sizes count 32-bit words. */
#ifndef TESTS_CUDA_SUPPORT_FOLLOWING_H
#define TESTS_CUDA_SUPPORT_FOLLOWING_H

#include "cuda/support/rig.h"

#define ANY LP_CUDA_ANY

typedef struct word_buffer {
    lp_cuda_buffer *buffer;
    uint32_t *host;
    uint32_t count;
} word_buffer;

/* They start as the series from `first`. */
word_buffer new_words(const char *name, uint32_t count, uint32_t first);

/* Fields of lp_cuda_task_options. */
#define USING(what, access) .uses = &(lp_cuda_use){(what).buffer, access}, .use_count = 1

/* `to` is overwritten with factor * `from` + term. They may be the same. */
lp_task *map_task(int device, word_buffer to, word_buffer from, uint32_t factor, uint32_t term,
                  lp_cuda_task_options options);
#define MAP(device, to, from, factor, term, ...)                                                   \
    map_task(device, to, from, factor, term, *GPU_OPTIONS(__VA_ARGS__))

lp_task *host_task(lp_fn *run, void *arg, const lp_cuda_task_options *options);
#define ON_HOST(run, arg, ...) host_task(run, arg, GPU_OPTIONS(__VA_ARGS__))

/* Brings them to the host after that task, and compares. */
bool words_are(word_buffer what, uint32_t first, uint32_t step, lp_task *after);

#endif
