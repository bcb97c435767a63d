/* What the sides of the GPU benchmark share. Every kernel adds 1 to its words. */
#ifndef BENCH_GPU_BENCH_H
#define BENCH_GPU_BENCH_H

#include <pool/cuda.h>

#include <stdbool.h>
#include <time.h>

enum { SLICE = 32, BLOCK = 256, STREAMS = 4 };

typedef enum workload {
    CHAIN,       /* `kernels` kernels in order, on the first slice */
    INDEPENDENT, /* as many, each on a slice of its own */
    PIPELINE,    /* `frames` times upload, kernel, download, through STREAMS device buffers */
    WORKLOADS
} workload;

/* Both sides work on this memory, in the device's primary context. */
typedef struct rig {
    lp_pool *pool;
    lp_cuda *cuda;
    int device;
    lp_cuda_kernel *kernel, *spin;
    uint32_t kernels, frames, frame_words;
    lp_cuda_ptr slices, buffers;
    uint32_t *in, *out; /* pinned; `frames` frames each */
} rig;

static inline size_t frame_bytes(const rig *r) {
    return r->frame_words * sizeof(uint32_t);
}

static inline lp_cuda_ptr slice_at(const rig *r, uint32_t index) {
    return r->slices + (size_t)index * SLICE * sizeof(uint32_t);
}

/* Ends the program unless `result` is 0. */
#define MUST(call) must((int)(call), #call)
void must(int result, const char *call);

/* Each runs the workload once, and returns when it has finished. */
typedef void side_fn(const rig *r, workload which);
side_fn run_by_hand, run_on_libpool;
side_fn run_cpu_tasks; /* libpool's graph, with an empty CPU task for each GPU task */

/* Kernels that each take `ns`, one after the other. */
typedef enum rhythm {
    WAITING,     /* the caller waits for each before it launches the next */
    CONSUMED,    /* the same, but it waits for a CPU task that follows the kernel */
    THROUGH_CPU, /* a CPU task stands between each two, and the caller waits for the last */
    QUEUED,      /* all are submitted at once, and the caller waits for the last */
    GROUPED,     /* the same, but the caller waits for their group */
    UNATTENDED   /* the same, but it sleeps in a timed wait, and so does not poll */
} rhythm;

typedef void spin_fn(const rig *r, rhythm how, uint64_t ns, uint32_t count);
spin_fn spin_by_hand, spin_on_libpool;

/* idle.c: prints how long each side leaves the device without work. */
void compare_idleness(const rig *r, bool watchdog);

/* The simulator's count of a driver call, or with NULL of all. */
typedef uint64_t call_counter(const char *call);

/* plans.c: prints what a pass costs that is submitted again and again. `counted` may be NULL. */
void compare_passes(const rig *r, bool computes, call_counter *counted);

double nanoseconds(clockid_t clock);
double median(double *values, size_t count);

void by_hand_open(int device, const void *image);
void by_hand_close(void);
/* CHAIN as a graph, which the first call captures. */
void by_hand_replay_chain(const rig *r);
void by_hand_clear(lp_cuda_ptr words, size_t count);
void by_hand_read(uint32_t *to, lp_cuda_ptr words, size_t count);

/* A symbol of the loaded driver, or NULL. */
typedef void any_fn(void);
any_fn *driver_symbol(const char *name);

#endif
