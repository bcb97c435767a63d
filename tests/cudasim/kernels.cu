/* Small kernels for tests. Those with a `count` need at least that many threads along x. */
#include "cudasim/kernel.h"

static __device__ uint32_t thread_number(void) {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

CUDASIM_KERNEL nothing(void) {}

/* out[i] = first + i */
CUDASIM_KERNEL iota(uint32_t *out, uint32_t count, uint32_t first) {
    uint32_t i = thread_number();
    if (i < count)
        out[i] = first + i;
}

/* out[i] = in[i] * factor + term; `in` may be `out`. */
CUDASIM_KERNEL affine(uint32_t *out, const uint32_t *in, uint32_t count, uint32_t factor,
                      uint32_t term) {
    uint32_t i = thread_number();
    if (i < count)
        out[i] = in[i] * factor + term;
}

/* Every thread of a grid of any shape adds its own number, counted from 1. */
CUDASIM_KERNEL tally(uint32_t *total) {
    uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    uint32_t row = (block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y;
    atomicAdd(total, row * blockDim.x + threadIdx.x + 1);
}

__device__ uint32_t table[4];

/* out[i] = table[i], with four threads. */
CUDASIM_KERNEL read_table(uint32_t *out) {
    out[threadIdx.x] = table[threadIdx.x];
}

CUDASIM_KERNEL spin(uint64_t nanoseconds) {
    cudasim_spin(nanoseconds);
}

/* Given NULL, raises the sticky 700. */
CUDASIM_KERNEL poke(uint32_t *target) {
    *target = 1;
}

/* In the simulator, lasts until cudasim_open_gate(number). A GPU does not wait. */
CUDASIM_KERNEL gate(int number) {
    (void)number;
}
