/* The workloads as plain stream code: no events, and one spinning wait for each stream. */
#include "bench.h"

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#define CALLS(X)                                                                                   \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDeviceGet)                                                                                 \
    X(cuCtxSetCurrent)                                                                             \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleUnload)                                                                              \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamBeginCapture)                                                                        \
    X(cuStreamEndCapture)                                                                          \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphExecDestroy)                                                                          \
    X(cuLaunchKernel)                                                                              \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemsetD32Async)

/* cuda.h has already turned each name into that of its current version. */
#define TEXT(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define DECLARE(name) __typeof__(name) *name;
#define FIND(name)                                                                                 \
    cu.name = (__typeof__(name) *)driver_symbol(TEXT(name));                                       \
    must(!cu.name, "finding " #name);

static struct { CALLS(DECLARE) } cu;

static CUdevice gpu;
static CUmodule module;
static CUfunction affine, spin;
static CUstream streams[STREAMS];
static CUgraphExec chain;

any_fn *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *address = driver ? dlsym(driver, name) : NULL;
    any_fn *function;
    memcpy(&function, &address, sizeof function);
    return function;
}

void by_hand_open(int device, const void *image) {
    CALLS(FIND)
    CUcontext context;
    MUST(cu.cuDeviceGet(&gpu, device));
    MUST(cu.cuDevicePrimaryCtxRetain(&context, gpu));
    MUST(cu.cuCtxSetCurrent(context));
    MUST(cu.cuModuleLoadData(&module, image));
    MUST(cu.cuModuleGetFunction(&affine, module, "affine"));
    MUST(cu.cuModuleGetFunction(&spin, module, "spin"));
    for (int i = 0; i < STREAMS; i++)
        MUST(cu.cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING));
}

void by_hand_close(void) {
    if (chain)
        MUST(cu.cuGraphExecDestroy(chain));
    for (int i = 0; i < STREAMS; i++)
        MUST(cu.cuStreamDestroy(streams[i]));
    MUST(cu.cuModuleUnload(module));
    MUST(cu.cuCtxSetCurrent(NULL));
    MUST(cu.cuDevicePrimaryCtxRelease(gpu));
}

void by_hand_clear(lp_cuda_ptr words, size_t count) {
    MUST(cu.cuMemsetD32Async(words, 0, count, streams[0]));
    MUST(cu.cuStreamSynchronize(streams[0]));
}

void by_hand_read(uint32_t *to, lp_cuda_ptr words, size_t count) {
    MUST(cu.cuMemcpyDtoHAsync(to, words, count * sizeof *to, streams[0]));
    MUST(cu.cuStreamSynchronize(streams[0]));
}

static void launch(lp_cuda_ptr words, uint32_t count, CUstream stream) {
    uint32_t one = 1, block = count < BLOCK ? count : BLOCK;
    void *args[] = {&words, &words, &count, &one, &one};
    MUST(cu.cuLaunchKernel(affine, count / block, 1, 1, block, 1, 1, 0, stream, args, NULL));
}

static void pipeline(const rig *r) {
    size_t bytes = frame_bytes(r);
    for (size_t frame = 0; frame < r->frames; frame++) {
        CUstream stream = streams[frame % STREAMS];
        lp_cuda_ptr buffer = r->buffers + frame % STREAMS * bytes;
        MUST(cu.cuMemcpyHtoDAsync(buffer, r->in + frame * r->frame_words, bytes, stream));
        launch(buffer, r->frame_words, stream);
        MUST(cu.cuMemcpyDtoHAsync(r->out + frame * r->frame_words, buffer, bytes, stream));
    }
}

void run_by_hand(const rig *r, workload which) {
    uint32_t used = which == CHAIN ? 1 : STREAMS;
    if (which == PIPELINE)
        pipeline(r);
    else
        for (uint32_t i = 0; i < r->kernels; i++)
            launch(slice_at(r, which == CHAIN ? 0 : i), SLICE, streams[i % used]);
    for (uint32_t i = 0; i < used; i++)
        MUST(cu.cuStreamSynchronize(streams[i]));
}

void by_hand_replay_chain(const rig *r) {
    if (!chain) {
        CUgraph graph;
        MUST(cu.cuStreamBeginCapture(streams[0], CU_STREAM_CAPTURE_MODE_RELAXED));
        for (uint32_t i = 0; i < r->kernels; i++)
            launch(r->slices, SLICE, streams[0]);
        MUST(cu.cuStreamEndCapture(streams[0], &graph));
        MUST(cu.cuGraphInstantiateWithFlags(&chain, graph, 0));
        MUST(cu.cuGraphDestroy(graph));
    }
    MUST(cu.cuGraphLaunch(chain, streams[0]));
    MUST(cu.cuStreamSynchronize(streams[0]));
}

void spin_by_hand(const rig *r, rhythm how, uint64_t ns, uint32_t count) {
    (void)r;
    for (uint32_t i = 0; i < count; i++) {
        MUST(cu.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, streams[0], (void *[]){&ns}, NULL));
        if (how == WAITING || how == CONSUMED || how == THROUGH_CPU || i == count - 1)
            MUST(cu.cuStreamSynchronize(streams[0]));
    }
}
