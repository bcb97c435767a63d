/* A manager with the test kernels, and short ways to use it. It works on any driver. Every call
 * must succeed, and handles are released when the test ends. */
#ifndef TESTS_CUDA_SUPPORT_RIG_H
#define TESTS_CUDA_SUPPORT_RIG_H

#include "cudasim/images.h"
#include "support/fixture.h"

#include <pool/cuda.h>

CUDASIM_IMAGES(kernels);

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

extern lp_cuda *cuda;
extern lp_cuda_module *module; /* tests/cudasim/kernels.cu, as PTX */

/* Its tasks go to `pool`, which is made with two threads if the test has none. */
void open_manager(lp_cuda_options options);
void close_manager(void); /* if it is open */

/* ---- Checks ---- */

#define EXPECT_CUDA(call) ((call) == 0 ? (void)0 : FAIL("%s: %s", #call, lp_cuda_error(NULL)))
#define EXPECT_CONTAINS(text, part)                                                                \
    (strstr(text, part) ? (void)0 : FAIL("\"%.400s\" lacks \"%s\"", text, part))

#define EXPECT_REFUSAL(call, status, code, part)                                                   \
    do {                                                                                           \
        EXPECT_EQ(call, status);                                                                   \
        int code_;                                                                                 \
        const char *text_ = lp_cuda_error(&code_);                                                 \
        EXPECT_CONTAINS(text_, part);                                                              \
        EXPECT_EQ(code_, code);                                                                    \
    } while (0)

#define EXPECT_DONE(task) expect_end(__FILE__, __LINE__, task, 0, 0, "")
#define EXPECT_FAILURE(task, status, code, part)                                                   \
    expect_end(__FILE__, __LINE__, task, status, code, part)
void expect_end(const char *file, int line, lp_task *task, int status, int code, const char *part);

/* Whether words[i] is first + i * step. */
bool is_series(const uint32_t *words, size_t count, uint32_t first, uint32_t step);

/* ---- Memory, in 32-bit words. It lasts until the manager is closed. ---- */

lp_cuda_ptr device_words(int device, size_t count);
uint32_t *pinned_words(int device, size_t count);
uint32_t *plain_words(size_t count);
uint32_t *fill_series(uint32_t *words, size_t count, uint32_t first);

/* ---- Tasks. The last arguments are fields of lp_cuda_task_options. ---- */

#define GPU_OPTIONS(...) (&(lp_cuda_task_options){__VA_ARGS__})

lp_cuda_kernel *kernel_named(const char *name);
/* Enough threads for `count` words. */
lp_cuda_launch_config launch_config(const char *kernel, size_t count, const lp_cuda_arg *args,
                                    size_t arg_count);
lp_task *launch_task(int device, lp_cuda_launch_config config, const lp_cuda_task_options *options);

lp_task *iota_task(int device, lp_cuda_ptr out, uint32_t count, uint32_t first,
                   const lp_cuda_task_options *options);
lp_task *affine_task(int device, lp_cuda_ptr out, lp_cuda_ptr in, uint32_t count, uint32_t factor,
                     uint32_t term, const lp_cuda_task_options *options);
lp_task *upload_task(int device, lp_cuda_ptr to, const uint32_t *from, size_t count,
                     const lp_cuda_task_options *options);
lp_task *download_task(int device, uint32_t *to, lp_cuda_ptr from, size_t count,
                       const lp_cuda_task_options *options);
lp_task *copy_task(int to_device, lp_cuda_ptr to, int from_device, lp_cuda_ptr from, size_t count,
                   const lp_cuda_task_options *options);
lp_task *callback_task(int device, lp_cuda_fn *enqueue, void *arg,
                       const lp_cuda_task_options *options);

#define LAUNCH_ONE(device, kernel, type, value, ...)                                               \
    launch_task(device, launch_config(kernel, 1, &(lp_cuda_arg){&(type){value}, sizeof(type)}, 1), \
                GPU_OPTIONS(__VA_ARGS__))

#define NOTHING(device, ...)                                                                       \
    launch_task(device, launch_config("nothing", 1, NULL, 0), GPU_OPTIONS(__VA_ARGS__))
#define SPIN(device, ms, ...) LAUNCH_ONE(device, "spin", uint64_t, (ms)*MILLISECOND, __VA_ARGS__)
#define CRASH(device, ...) LAUNCH_ONE(device, "poke", lp_cuda_ptr, 0, __VA_ARGS__)
#define IOTA(device, out, count, first, ...)                                                       \
    iota_task(device, out, count, first, GPU_OPTIONS(__VA_ARGS__))
#define AFFINE(device, out, in, count, factor, term, ...)                                          \
    affine_task(device, out, in, count, factor, term, GPU_OPTIONS(__VA_ARGS__))
#define UPLOAD(device, to, from, count, ...)                                                       \
    upload_task(device, to, from, count, GPU_OPTIONS(__VA_ARGS__))
#define DOWNLOAD(device, to, from, count, ...)                                                     \
    download_task(device, to, from, count, GPU_OPTIONS(__VA_ARGS__))
#define COPY(to_device, to, from_device, from, count, ...)                                         \
    copy_task(to_device, to, from_device, from, count, GPU_OPTIONS(__VA_ARGS__))
#define CALLBACK(device, enqueue, arg, ...)                                                        \
    callback_task(device, enqueue, arg, GPU_OPTIONS(__VA_ARGS__))

/* `arg` is a counter. */
lp_cuda_fn count_enqueue;

/* ---- pipeline.c ---- */

/* Passes data through every kind of task, memory and edge on these devices, and checks it. */
void run_pipeline(const int *devices, int count);

#endif
