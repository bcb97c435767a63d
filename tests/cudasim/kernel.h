/* Lets one kernel source compile both with nvcc and for the host.
 *
 * A kernel is ordinary CUDA C without __shared__ memory, barriers or warp operations. It needs this
 * header only for CUDASIM_KERNEL and cudasim_spin. A host file includes this header, then the
 * kernel's source, and gives each kernel a binding, which runs once a launch:
 *
 *     CUDASIM_BIND(scale) {                     // the kernel's name in the image
 *         CUDASIM_PARAM(float *, out);          // its parameters, in order
 *         CUDASIM_PARAM(struct input, in);
 *         in.values = CUDASIM_READS(in.values, in.count);
 *         out = CUDASIM_WRITES(out, in.count);
 *         CUDASIM_EACH_THREAD scale(out, in);
 *     }
 *
 * A device pointer crashes host code until READS or WRITES has translated it, so every buffer that
 * a kernel uses is known to the race check. Link the host file into the test, or into a library
 * named in CUDASIM_KERNELS. */
#ifndef TESTS_CUDASIM_KERNEL_H
#define TESTS_CUDASIM_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__

#define CUDASIM_KERNEL extern "C" __global__ void

static __device__ inline uint64_t cudasim_clock(void) {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static __device__ inline void cudasim_spin(uint64_t nanoseconds) {
    uint64_t start = cudasim_clock();
    while (cudasim_clock() - start < nanoseconds)
        continue;
}

#else

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct cudasim_dim {
    unsigned x, y, z;
} cudasim_dim;

typedef struct cudasim_position {
    cudasim_dim thread, block, block_size, grid_size;
} cudasim_position;

typedef struct cudasim_binding {
    const char *name;
    void (*run)(void);
    struct cudasim_binding *next;
} cudasim_binding;

enum cudasim_access { CUDASIM_READ, CUDASIM_WRITE, CUDASIM_ATOMIC };

/* In a kernel: the launch lasts at least this long, in simulated time, which uses no CPU. */
void cudasim_spin(uint64_t nanoseconds);
/* In a kernel or binding: no more threads run, and the launch ends with this sticky CUresult. */
void cudasim_trap(int result);
/* In a kernel or binding: the launch does not end before cudasim_open_gate(gate). */
void cudasim_await_gate(int gate);
/* In a binding: the bytes from this device pointer to the end of its allocation. */
size_t cudasim_bytes_left(const void *pointer);
/* In a binding: the device pointer to a variable of the kernel's module, or NULL. */
void *cudasim_variable(const char *name);

/* For the macros below. */
void cudasim_bind(cudasim_binding *binding);
void cudasim_param(void *value, size_t size);
void *cudasim_translate(const void *pointer, size_t size, enum cudasim_access access);
bool cudasim_next_thread(void);
const cudasim_position *cudasim_where(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#define CUDASIM_BIND(kernel)                                                                       \
    static void cudasim_run_##kernel(void);                                                        \
    __attribute__((constructor)) static void cudasim_bind_##kernel(void) {                         \
        static cudasim_binding binding = {#kernel, cudasim_run_##kernel, NULL};                    \
        cudasim_bind(&binding);                                                                    \
    }                                                                                              \
    static void cudasim_run_##kernel(void)

#define CUDASIM_PARAM(type, name)                                                                  \
    type name;                                                                                     \
    cudasim_param(&(name), sizeof(name))

/* Each declares a use of `count` elements and gives the host's pointer to them; a tile of a larger
 * picture declares each of its rows. A bad range gives the sticky 700, and no thread runs. That is
 * also a violation, unless the pointer is NULL, which is how to fault on purpose. */
#define CUDASIM_USES(pointer, count, access)                                                       \
    ((__typeof__(pointer))cudasim_translate((pointer), (size_t)(count) * sizeof *(pointer), access))
#define CUDASIM_READS(pointer, count) CUDASIM_USES(pointer, count, CUDASIM_READ)
#define CUDASIM_WRITES(pointer, count) CUDASIM_USES(pointer, count, CUDASIM_WRITE)
#define CUDASIM_ADDS_ATOMICALLY(pointer, count) CUDASIM_USES(pointer, count, CUDASIM_ATOMIC)

#define CUDASIM_EACH_THREAD while (cudasim_next_thread())

#define CUDASIM_KERNEL static void
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __trap() cudasim_trap(719)
#define atomicAdd(pointer, value) __atomic_fetch_add((pointer), (value), __ATOMIC_RELAXED)
#define threadIdx (cudasim_where()->thread)
#define blockIdx (cudasim_where()->block)
#define blockDim (cudasim_where()->block_size)
#define gridDim (cudasim_where()->grid_size)

#endif
#endif
