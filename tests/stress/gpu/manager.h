/* A round's manager, which tasks.c opens and destroys. */
#ifndef STRESS_GPU_MANAGER_H
#define STRESS_GPU_MANAGER_H

#include "stress/gpus.h"

#include <cuda.h>
#include <dlfcn.h>
#include <pool/cuda.h>

enum { MAX_DEVICES = 16 };

/* Written when it is opened, except for `cells_used`. */
struct test_gpus {
    test_pool *pool;
    lp_cuda *cuda;
    lp_cuda_kernel *iota, *affine;
    unsigned device_count;
    int devices[MAX_DEVICES]; /* those that can be used */
    lp_cuda_ptr cells[MAX_DEVICES];
    uint32_t *pinned; /* as many cells, on the host */
    atomic_uint cells_used;
    CUcontext contexts[MAX_DEVICES]; /* by device; the manager keeps them alive */
    CUstream streams[MAX_DEVICES];   /* the application's, likewise */
};

/* The application's own way to the driver. cuda.h turns the name into the versioned symbol. */
#define QUOTED(symbol) #symbol
#define DRIVER(call) ((__typeof__(&(call)))dlsym(gpus_driver, QUOTED(call)))
extern void *gpus_driver;

#define MUST(call) REQUIRE((call) == 0, "result", "%s: %s", #call, lp_cuda_error(NULL))

#endif
