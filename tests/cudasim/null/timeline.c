/* An ideal GPU, for measuring how long its host leaves it idle. The kernel `spin` takes exactly the
 * time that it is given, from its launch or from the end of the last one, and all else takes none.
 * So whatever a program takes beyond its kernels is the host's. All devices share the one timeline,
 * and one thread at a time may launch that kernel. */
#include "cudasim/driver/image.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters): ignoring them is the purpose

/* A time publishes nothing, so all orderings are relaxed. 0 is the past. */
typedef _Atomic(uint64_t) moment;
static moment busy_until;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static CUresult query(moment *end) {
    uint64_t time = atomic_load_explicit(end, memory_order_relaxed);
    return time && now() < time ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **params, void **extra) {
    const struct signature *kernel = (const struct signature *)function;
    if (kernel->count != 1 || strcmp(kernel->name, "spin") != 0)
        return CUDA_SUCCESS;
    uint64_t length, time = now(), start = atomic_load_explicit(&busy_until, memory_order_relaxed);
    memcpy(&length, params[0], sizeof length);
    atomic_store_explicit(&busy_until, (start > time ? start : time) + length,
                          memory_order_relaxed);
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    return query(&busy_until);
}

CUresult cuStreamSynchronize(CUstream stream) {
    while (query(&busy_until) != CUDA_SUCCESS)
        continue;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    *out = calloc(1, sizeof(moment));
    return *out ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    atomic_store_explicit((moment *)event, atomic_load_explicit(&busy_until, memory_order_relaxed),
                          memory_order_relaxed);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    return query((moment *)event);
}

// NOLINTEND(misc-unused-parameters)
