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

/* sums[i] += in[i], starting afresh in pass 0. */
CUDASIM_KERNEL accumulate(uint32_t *sums, const uint32_t *in, uint32_t count, uint32_t pass) {
    uint32_t i = thread_number();
    if (i < count)
        sums[i] = (pass ? sums[i] : 0) + in[i];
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

static __device__ __attribute__((noinline)) uint32_t stir(uint32_t value) {
    return value * value + 1;
}

/* Keeps many values alive across a call, which costs more registers in relocatable code. Thread i
 * sets out[i] to 1 plus the sum of the squares of in[0] to in[HEAVY_WORDS - 1]. */
enum { HEAVY_WORDS = 48 };
CUDASIM_KERNEL heavy(uint32_t *out, const volatile uint32_t *in) {
    uint32_t values[HEAVY_WORDS];
    for (int i = 0; i < HEAVY_WORDS; i++)
        values[i] = in[i];
    uint32_t sum = stir(values[0]), one = stir(sum) - sum * sum;
    for (int i = 1; i < HEAVY_WORDS; i++)
        sum += values[i] * (values[i] * one);
    out[threadIdx.x] = sum;
}

#ifdef __CUDACC__
extern __shared__ uint32_t shared_words[];
#else
static uint32_t shared_words[1 << 16];
#endif

/* One thread fills `count` words of shared memory with their numbers, and adds them up. */
CUDASIM_KERNEL sum_shared(uint32_t *total, uint32_t count) {
    volatile uint32_t *words = shared_words;
    for (uint32_t i = 0; i < count; i++)
        words[i] = i;
    *total = 0;
    for (uint32_t i = 0; i < count; i++)
        *total += words[i];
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
