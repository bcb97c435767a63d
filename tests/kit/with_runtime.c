/* libpool in a program that uses the runtime API: its memory, its default stream and one of its
 * own. The runtime does not start on the simulator, so only a GPU can run this. */
#include "cudasim/images.h"

#include <cuda_runtime_api.h>
#include <pool/cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 1 << 20, BYTES = 4 * WORDS, BLOCK = 256, EXIT_NO_GPU = 77 };

CUDASIM_IMAGES(kernels);

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call) {
    if (result == 0)
        return;
    fprintf(stderr, "%s gave %d. %s\n", call, result, lp_cuda_error(NULL));
    _Exit(EXIT_FAILURE);
}

static lp_cuda *cuda;
static lp_cuda_module *module;

/* Takes over the handle of `parent`. */
static lp_task *launch(const char *name, unsigned blocks, const lp_cuda_arg *args, size_t count,
                       lp_task *parent) {
    lp_cuda_launch_config config = {
        .grid = {blocks}, .block = {BLOCK}, .args = args, .arg_count = count};
    lp_task *task;
    MUST(lp_cuda_module_kernel(module, name, &config.kernel));
    MUST(lp_cuda_launch(cuda, 0, &config,
                        &(lp_cuda_task_options){.after = &parent, .after_count = 1}, &task));
    lp_release(parent);
    return task;
}

/* The runtime fills `a`, a slow task doubles it, the runtime copies it to `b`, and a task reads
 * that. */
static void pass_back_and_forth(cudaStream_t stream, int byte, void *a, void *b, uint32_t *host) {
    uint64_t delay = 20000000;
    uint32_t count = WORDS, two = 2;
    lp_cuda_arg spin = LP_CUDA_ARG(delay);
    lp_cuda_arg affine[] = {LP_CUDA_ARG(a), LP_CUDA_ARG(a), LP_CUDA_ARG(count), LP_CUDA_ARG(two),
                            LP_CUDA_ARG(two)};
    lp_task *last, *read;
    MUST(cudaMemsetAsync(a, byte, BYTES, stream));
    MUST(lp_cuda_task_from_stream(cuda, 0, stream, NULL, &last));
    last = launch("affine", WORDS / BLOCK, affine, 5, launch("spin", 1, &spin, 1, last));
    MUST(lp_cuda_stream_wait_task(cuda, 0, stream, last));
    lp_release(last);
    MUST(cudaMemcpyAsync(b, a, BYTES, cudaMemcpyDeviceToDevice, stream));
    MUST(lp_cuda_task_from_stream(cuda, 0, stream, NULL, &last));
    MUST(lp_cuda_download(cuda, 0, host, (uintptr_t)b, BYTES,
                          &(lp_cuda_task_options){.after = &last, .after_count = 1}, &read));
    MUST(lp_wait(read));
    lp_release(last);
    lp_release(read);
    for (size_t i = 0; i < WORDS; i++)
        MUST(host[i] != 0x01010101U * (uint32_t)byte * 2 + 2);
}

int main(void) {
    if (lp_cuda_create(NULL, &(lp_cuda_options){.all_devices = 1}, &cuda) != 0) {
        puts(lp_cuda_error(NULL));
        return EXIT_NO_GPU;
    }
    cudaStream_t own;
    void *a, *b, *host;
    MUST(cudaMalloc(&a, BYTES) || cudaMalloc(&b, BYTES) || cudaMallocHost(&host, BYTES));
    MUST(cudaStreamCreate(&own));
    MUST(lp_cuda_module_create(cuda, kernels_fatbin, kernels_fatbin_size, NULL, &module));
    pass_back_and_forth(own, 1, a, b, host);
    pass_back_and_forth(NULL, 2, a, b, host);
    pass_back_and_forth(cudaStreamPerThread, 3, a, b, host);
    MUST(lp_cuda_destroy(cuda));

    /* The runtime's own things outlive the manager. */
    MUST(cudaMemcpy(host, a, BYTES, cudaMemcpyDeviceToHost) || cudaStreamDestroy(own));
    MUST(cudaFree(a) || cudaFree(b) || cudaFreeHost(host) || cudaGetLastError());
    puts("Tasks and the runtime API followed each other on three kinds of stream.");
    return EXIT_SUCCESS;
}
