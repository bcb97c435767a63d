/* An ideal GPU, for measuring how long its host leaves it idle. The kernel `spin` takes exactly the
 * time that it is given, from its launch or from the end of the last one, and all else takes none.
 * So whatever a program takes beyond its kernels is the host's. All devices share the one timeline,
 * and one thread at a time may launch that kernel. A graph takes the sum of the times that its
 * `spin` nodes were made with. */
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

static uint64_t length_of(CUfunction function, void **params) {
    const struct signature *kernel = (const struct signature *)function;
    uint64_t length = 0;
    if (kernel->count == 1 && strcmp(kernel->name, "spin") == 0)
        memcpy(&length, params[0], sizeof length);
    return length;
}

static CUresult occupy(uint64_t length) {
    if (length) {
        uint64_t time = now(), start = atomic_load_explicit(&busy_until, memory_order_relaxed);
        atomic_store_explicit(&busy_until, (start > time ? start : time) + length,
                              memory_order_relaxed);
    }
    return CUDA_SUCCESS;
}

struct CUgraph_st {
    uint64_t length;
};

struct CUgraphExec_st {
    uint64_t length;
};

/* What this thread launches goes here, whatever the stream. */
static _Thread_local CUgraph capture;

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **params, void **extra) {
    uint64_t length = length_of(function, params);
    if (!length || !capture)
        return occupy(length);
    capture->length += length;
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

/* ---- Graphs ---- */

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
    *out = calloc(1, sizeof **out);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphDestroy(CUgraph graph) {
    free(graph);
    return CUDA_SUCCESS;
}

/* Defines a call that adds a node. All nodes of a graph have the same handle. */
#define ADD_NODE(name, node_length, ...)                                                           \
    CUresult name(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents, __VA_ARGS__) {      \
        graph->length += (node_length);                                                            \
        *out = (CUgraphNode)graph;                                                                 \
        return CUDA_SUCCESS;                                                                       \
    }

ADD_NODE(cuGraphAddKernelNode, length_of(params->func, params->kernelParams), size_t count,
         const CUDA_KERNEL_NODE_PARAMS_v1 *params)
ADD_NODE(cuGraphAddKernelNode_v2, length_of(params->func, params->kernelParams), size_t count,
         const CUDA_KERNEL_NODE_PARAMS_v2 *params)
ADD_NODE(cuGraphAddMemcpyNode, 0, size_t count, const CUDA_MEMCPY3D *params, CUcontext context)
ADD_NODE(cuGraphAddMemsetNode, 0, size_t count, const CUDA_MEMSET_NODE_PARAMS *params,
         CUcontext context)
ADD_NODE(cuGraphAddEmptyNode, 0, size_t count)
ADD_NODE(cuGraphAddChildGraphNode, child->length, size_t count, CUgraph child)

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    *out = malloc(sizeof **out);
    if (!*out)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*out)->length = graph->length;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *culprit,
                           CUgraphExecUpdateResult *result) {
    executable->length = graph->length;
    *result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                              CUgraphExecUpdateResultInfo *info) {
    return cuGraphExecUpdate(executable, graph, &info->errorNode, &info->result);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    free(executable);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return occupy(executable->length);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return cuGraphCreate(&capture, 0);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
    *out = capture;
    capture = NULL;
    return CUDA_SUCCESS;
}

// NOLINTEND(misc-unused-parameters)
