#include "cuda/support/rig.h"

#include <stdlib.h>

lp_cuda *cuda;
lp_cuda_module *module;

static void *plain[256];
static counter plain_count;

void open_manager(lp_cuda_options options) {
    if (!pool)
        pool = new_shaped_pool(TWO_THREADS);
    EXPECT_CUDA(lp_cuda_create(pool, &options, &cuda));
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_ptx, kernels_ptx_size,
                                      &(lp_cuda_module_options){.name = "kernels"}, &module));
}

void close_manager(void) {
    EXPECT_CUDA(lp_cuda_destroy(cuda));
    cuda = NULL;
    while (plain_count > 0)
        free(plain[--plain_count]);
}

/* ---- Checks ---- */

void expect_end(const char *file, int line, lp_task *task, int status, int code, const char *part) {
    lp_failure failure = {.message = ""};
    int actual = lp_wait(task);
    if (actual)
        EXPECT_OK(lp_task_failure(task, &failure));
    if (actual != status || failure.code != code || !strstr(failure.message, part))
        fail_test(file, line, "the task gave %d, code %d, \"%.400s\"; wanted %d, code %d, \"%s\"",
                  actual, failure.code, failure.message, status, code, part);
}

bool is_series(const uint32_t *words, size_t count, uint32_t first, uint32_t step) {
    for (size_t i = 0; i < count; i++)
        if (words[i] != first + (uint32_t)i * step)
            return false;
    return true;
}

/* ---- Memory ---- */

lp_cuda_ptr device_words(int device, size_t count) {
    lp_cuda_ptr words;
    EXPECT_CUDA(lp_cuda_alloc(cuda, device, count * sizeof(uint32_t), &words));
    return words;
}

uint32_t *pinned_words(int device, size_t count) {
    void *words;
    EXPECT_CUDA(lp_cuda_alloc_host(cuda, device, count * sizeof(uint32_t), &words));
    return words;
}

uint32_t *plain_words(size_t count) {
    long index = plain_count++;
    EXPECT(index < (long)LENGTH(plain));
    plain[index] = calloc(count, sizeof(uint32_t));
    EXPECT(plain[index]);
    return plain[index];
}

uint32_t *fill_series(uint32_t *words, size_t count, uint32_t first) {
    for (size_t i = 0; i < count; i++)
        words[i] = first + (uint32_t)i;
    return words;
}

/* ---- Tasks ---- */

lp_cuda_kernel *kernel_named(const char *name) {
    lp_cuda_kernel *kernel;
    EXPECT_CUDA(lp_cuda_module_kernel(module, name, &kernel));
    return kernel;
}

lp_cuda_launch_config launch_config(const char *kernel, size_t count, const lp_cuda_arg *args,
                                    size_t arg_count) {
    unsigned block = count < 64 ? (unsigned)count : 64;
    return (lp_cuda_launch_config){.kernel = kernel_named(kernel),
                                   .grid = {(unsigned)((count - 1) / block + 1)},
                                   .block = {block},
                                   .args = args,
                                   .arg_count = arg_count};
}

lp_task *launch_task(int device, lp_cuda_launch_config config,
                     const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_launch(cuda, device, &config, options, &task));
    return keep(task);
}

lp_task *iota_task(int device, lp_cuda_ptr out, uint32_t count, uint32_t first,
                   const lp_cuda_task_options *options) {
    lp_cuda_arg args[] = {LP_CUDA_ARG(out), LP_CUDA_ARG(count), LP_CUDA_ARG(first)};
    return launch_task(device, launch_config("iota", count, args, LENGTH(args)), options);
}

lp_task *affine_task(int device, lp_cuda_ptr out, lp_cuda_ptr in, uint32_t count, uint32_t factor,
                     uint32_t term, const lp_cuda_task_options *options) {
    lp_cuda_arg args[] = {LP_CUDA_ARG(out), LP_CUDA_ARG(in), LP_CUDA_ARG(count),
                          LP_CUDA_ARG(factor), LP_CUDA_ARG(term)};
    return launch_task(device, launch_config("affine", count, args, LENGTH(args)), options);
}

lp_task *upload_task(int device, lp_cuda_ptr to, const uint32_t *from, size_t count,
                     const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_upload(cuda, device, to, from, count * sizeof *from, options, &task));
    return keep(task);
}

lp_task *download_task(int device, uint32_t *to, lp_cuda_ptr from, size_t count,
                       const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_download(cuda, device, to, from, count * sizeof *to, options, &task));
    return keep(task);
}

lp_task *copy_task(int to_device, lp_cuda_ptr to, int from_device, lp_cuda_ptr from, size_t count,
                   const lp_cuda_task_options *options) {
    lp_task *task;
    size_t size = count * sizeof(uint32_t);
    EXPECT_CUDA(lp_cuda_copy(cuda, to_device, to, from_device, from, size, options, &task));
    return keep(task);
}

lp_task *callback_task(int device, lp_cuda_fn *enqueue, void *arg,
                       const lp_cuda_task_options *options) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_submit(cuda, device, enqueue, arg, options, &task));
    return keep(task);
}

int count_enqueue(void *arg, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    return count_call(arg);
}
