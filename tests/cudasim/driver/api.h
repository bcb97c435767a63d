/* The real cuda.h, with its functions exported, and the earlier forms that it hides. */
#ifndef TESTS_CUDASIM_API_H
#define TESTS_CUDASIM_API_H

#include <stdbool.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>

#undef cuGetProcAddress
#undef cuEventElapsedTime
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams
#undef cuGraphExecUpdate
CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *params);
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *params);
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *culprit,
                           CUgraphExecUpdateResult *result);
#pragma GCC visibility pop

/* Whether a driver without graphs lacks the call. */
static inline bool is_graph_call(const char *name) {
    return strncmp(name, "cuGraph", strlen("cuGraph")) == 0 ||
           strcmp(name, "cuStreamBeginCapture") == 0 || strcmp(name, "cuStreamEndCapture") == 0;
}

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#endif
