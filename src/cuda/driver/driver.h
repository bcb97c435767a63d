/* The part of the CUDA driver API that libpool uses, declared here so that it builds without the
 * toolkit. tests/cuda/declarations.c checks every type and number against the toolkit's headers. */
#pragma once

#include <pool/cuda.h>

/* The test defines LP_CU_ENUM to give the toolkit's enumerations, which are passed as these are. */
#ifndef LP_CU_ENUM
#define LP_CU_ENUM(name) unsigned
#endif

typedef LP_CU_ENUM(CUresult) lp__cu_result;
typedef LP_CU_ENUM(CUdevice_attribute) lp__cu_attribute;
typedef LP_CU_ENUM(CUfunction_attribute) lp__cu_function_attribute;
typedef LP_CU_ENUM(CUjit_option) lp__cu_jit_option;
typedef LP_CU_ENUM(CUjitInputType) lp__cu_jit_input;
typedef LP_CU_ENUM(CUstreamCaptureMode) lp__cu_capture_mode;
typedef LP_CU_ENUM(CUstreamCaptureStatus) lp__cu_capture_status;
typedef LP_CU_ENUM(CUpointer_attribute) lp__cu_pointer_attribute;
typedef LP_CU_ENUM(CUdriverProcAddressQueryResult) lp__cu_find_result;
typedef struct CUctx_st *lp__cu_context;
typedef struct CUevent_st *lp__cu_event;
typedef struct CUmod_st *lp__cu_module;
typedef struct CUfunc_st *lp__cu_function;
typedef struct CUlinkState_st *lp__cu_link;
typedef struct CUgraph_st *lp__cu_graph;
typedef struct CUgraphNode_st *lp__cu_node;
typedef struct CUgraphExec_st *lp__cu_graph_exec;
struct CUuuid_st;                  /* 16 bytes */
struct CUDA_MEMCPY2D_st;           /* laid out as lp__cu_copy_2d */
struct CUDA_MEMCPY3D_st;           /* as lp__cu_copy_node */
struct CUDA_KERNEL_NODE_PARAMS_st; /* as lp__cu_kernel_node */
struct CUDA_MEMSET_NODE_PARAMS_st; /* as lp__cu_memset_node */

typedef struct lp__cu_copy_end {
    size_t x, y;
    unsigned memory_type;
    const void *host;
    lp_cuda_ptr device;
    void *array;
    size_t pitch;
} lp__cu_copy_end;

typedef struct lp__cu_copy_2d {
    lp__cu_copy_end from, to;
    size_t width, height;
} lp__cu_copy_2d;

typedef struct lp__cu_copy_node_end {
    size_t x, y, z, level;
    unsigned memory_type;
    const void *host;
    lp_cuda_ptr device;
    void *array, *reserved;
    size_t pitch, height;
} lp__cu_copy_node_end;

typedef struct lp__cu_copy_node {
    lp__cu_copy_node_end from, to;
    size_t width, height, depth;
} lp__cu_copy_node;

typedef struct lp__cu_kernel_node {
    lp__cu_function function;
    unsigned grid[3], block[3], shared;
    void **values, **extra;
} lp__cu_kernel_node;

typedef struct lp__cu_memset_node {
    lp_cuda_ptr to;
    size_t pitch;
    unsigned value, element_size;
    size_t width, height;
} lp__cu_memset_node;

/* cuInit, cuGetProcAddress and cuGetProcAddress_v2, through which the rest is found. */
typedef lp__cu_result lp__cu_init_fn(unsigned);
typedef lp__cu_result lp__cu_find_11_fn(const char *, void **, int, uint64_t);
typedef lp__cu_result lp__cu_find_12_fn(const char *, void **, int, uint64_t, lp__cu_find_result *);

/* X(name, version, parameters). The version selects the ABI, so it is that of the toolkit's
 * PFN_name_vVERSION, never the driver's. A driver may lack the calls that are newer than this. */
#define LP_CU_OLDEST_DRIVER 11040
/* clang-format off */
#define LP_CU_CALLS(X) LP_CU_BASIC_CALLS(X) LP_CU_GRAPH_CALLS(X)
#define LP_CU_BASIC_CALLS(X) \
    X(cuDriverGetVersion, 2020, (int *)) \
    X(cuGetErrorName, 6000, (lp__cu_result, const char **)) \
    X(cuDeviceGetCount, 2000, (int *)) \
    X(cuDeviceGet, 2000, (int *, int)) \
    X(cuDeviceGetName, 2000, (char *, int, int)) \
    X(cuDeviceGetUuid, 11040, (struct CUuuid_st *, int)) \
    X(cuDeviceTotalMem, 3020, (size_t *, int)) \
    X(cuDeviceGetAttribute, 2000, (int *, lp__cu_attribute, int)) \
    X(cuDeviceGetPCIBusId, 4010, (char *, int, int)) \
    X(cuDevicePrimaryCtxRetain, 7000, (lp__cu_context *, int)) \
    X(cuDevicePrimaryCtxRelease, 11000, (int)) \
    X(cuCtxPushCurrent, 4000, (lp__cu_context)) \
    X(cuCtxPopCurrent, 4000, (lp__cu_context *)) \
    X(cuCtxSetCurrent, 4000, (lp__cu_context)) \
    X(cuCtxGetStreamPriorityRange, 5050, (int *, int *)) \
    X(cuCtxEnablePeerAccess, 4000, (lp__cu_context, unsigned)) \
    X(cuThreadExchangeStreamCaptureMode, 10010, (lp__cu_capture_mode *)) \
    X(cuStreamCreateWithPriority, 5050, (lp_cuda_stream *, unsigned, int)) \
    X(cuStreamDestroy, 4000, (lp_cuda_stream)) \
    X(cuStreamWaitEvent, 3020, (lp_cuda_stream, lp__cu_event, unsigned)) \
    X(cuStreamSynchronize, 2000, (lp_cuda_stream)) \
    X(cuStreamIsCapturing, 10000, (lp_cuda_stream, lp__cu_capture_status *)) \
    X(cuEventCreate, 2000, (lp__cu_event *, unsigned)) \
    X(cuEventDestroy, 4000, (lp__cu_event)) \
    X(cuEventRecord, 2000, (lp__cu_event, lp_cuda_stream)) \
    X(cuEventQuery, 2000, (lp__cu_event)) \
    X(cuEventElapsedTime, 2000, (float *, lp__cu_event, lp__cu_event)) \
    X(cuMemAlloc, 3020, (lp_cuda_ptr *, size_t)) \
    X(cuMemFree, 3020, (lp_cuda_ptr)) \
    X(cuMemHostAlloc, 2020, (void **, size_t, unsigned)) \
    X(cuMemFreeHost, 2000, (void *)) \
    X(cuMemHostRegister, 6050, (void *, size_t, unsigned)) \
    X(cuMemHostUnregister, 4000, (void *)) \
    X(cuPointerGetAttributes, 7000, (unsigned, lp__cu_pointer_attribute *, void **, lp_cuda_ptr)) \
    X(cuMemcpyHtoDAsync, 3020, (lp_cuda_ptr, const void *, size_t, lp_cuda_stream)) \
    X(cuMemcpyDtoHAsync, 3020, (void *, lp_cuda_ptr, size_t, lp_cuda_stream)) \
    X(cuMemcpyDtoDAsync, 3020, (lp_cuda_ptr, lp_cuda_ptr, size_t, lp_cuda_stream)) \
    X(cuMemcpyPeerAsync, 4000, (lp_cuda_ptr, lp__cu_context, lp_cuda_ptr, lp__cu_context, size_t, \
                                lp_cuda_stream)) \
    X(cuMemcpy2DAsync, 3020, (const struct CUDA_MEMCPY2D_st *, lp_cuda_stream)) \
    X(cuMemsetD8Async, 3020, (lp_cuda_ptr, unsigned char, size_t, lp_cuda_stream)) \
    X(cuMemsetD16Async, 3020, (lp_cuda_ptr, unsigned short, size_t, lp_cuda_stream)) \
    X(cuMemsetD32Async, 3020, (lp_cuda_ptr, unsigned, size_t, lp_cuda_stream)) \
    X(cuLaunchHostFunc, 10000, (lp_cuda_stream, void (*)(void *), void *)) \
    X(cuLinkCreate, 6050, (unsigned, lp__cu_jit_option *, void **, lp__cu_link *)) \
    X(cuLinkAddData, 6050, (lp__cu_link, lp__cu_jit_input, void *, size_t, const char *, unsigned, \
                            lp__cu_jit_option *, void **)) \
    X(cuLinkComplete, 5050, (lp__cu_link, void **, size_t *)) \
    X(cuLinkDestroy, 5050, (lp__cu_link)) \
    X(cuModuleLoadDataEx, 2010, (lp__cu_module *, const void *, unsigned, lp__cu_jit_option *, \
                                 void **)) \
    X(cuModuleUnload, 2000, (lp__cu_module)) \
    X(cuModuleGetFunction, 2000, (lp__cu_function *, lp__cu_module, const char *)) \
    X(cuModuleGetGlobal, 3020, (lp_cuda_ptr *, size_t *, lp__cu_module, const char *)) \
    X(cuFuncGetAttribute, 2020, (int *, lp__cu_function_attribute, lp__cu_function)) \
    X(cuFuncSetAttribute, 9000, (lp__cu_function, lp__cu_function_attribute, int)) \
    X(cuFuncLoad, 12040, (lp__cu_function)) \
    X(cuFuncGetParamInfo, 12040, (lp__cu_function, size_t, size_t *, size_t *)) \
    X(cuLaunchKernel, 4000, (lp__cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, \
                             unsigned, unsigned, lp_cuda_stream, void **, void **))

/* A driver that lacks any of these has no graphs, and plans then use streams. */
#define LP_CU_NEW_NODE lp__cu_node *, lp__cu_graph, const lp__cu_node *, size_t
#define LP_CU_GRAPH_CALLS(X) \
    X(cuGraphCreate, 10000, (lp__cu_graph *, unsigned)) \
    X(cuGraphDestroy, 10000, (lp__cu_graph)) \
    X(cuGraphAddKernelNode, 10000, (LP_CU_NEW_NODE, const struct CUDA_KERNEL_NODE_PARAMS_st *)) \
    X(cuGraphAddMemcpyNode, 10000, (LP_CU_NEW_NODE, const struct CUDA_MEMCPY3D_st *, \
                                    lp__cu_context)) \
    X(cuGraphAddMemsetNode, 10000, (LP_CU_NEW_NODE, const struct CUDA_MEMSET_NODE_PARAMS_st *, \
                                    lp__cu_context)) \
    X(cuGraphAddEmptyNode, 10000, (LP_CU_NEW_NODE)) \
    X(cuGraphAddChildGraphNode, 10000, (LP_CU_NEW_NODE, lp__cu_graph)) \
    X(cuGraphInstantiateWithFlags, 11040, (lp__cu_graph_exec *, lp__cu_graph, unsigned long long)) \
    X(cuGraphExecKernelNodeSetParams, 10010, (lp__cu_graph_exec, lp__cu_node, \
                                              const struct CUDA_KERNEL_NODE_PARAMS_st *)) \
    X(cuGraphExecDestroy, 10000, (lp__cu_graph_exec)) \
    X(cuGraphLaunch, 10000, (lp__cu_graph_exec, lp_cuda_stream)) \
    X(cuStreamBeginCapture, 10010, (lp_cuda_stream, lp__cu_capture_mode)) \
    X(cuStreamEndCapture, 10000, (lp_cuda_stream, lp__cu_graph *))

/* X(name without CU_, value) */
#define LP_CU_CONSTANTS(X) \
    X(DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
    X(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2) \
    X(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 3) \
    X(DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 4) \
    X(DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5) \
    X(DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 6) \
    X(DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7) \
    X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
    X(DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 17) \
    X(DEVICE_ATTRIBUTE_COMPUTE_MODE, 20) \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 99) \
    X(COMPUTEMODE_PROHIBITED, 2) \
    X(STREAM_NON_BLOCKING, 1) \
    X(STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(EVENT_DISABLE_TIMING, 2) \
    X(MEMHOSTALLOC_PORTABLE, 1) \
    X(MEMHOSTREGISTER_PORTABLE, 1) \
    X(MEMORYTYPE_HOST, 1) \
    X(MEMORYTYPE_DEVICE, 2) \
    X(MEMORYTYPE_UNIFIED, 4) \
    X(POINTER_ATTRIBUTE_CONTEXT, 1) \
    X(POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
    X(POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
    X(POINTER_ATTRIBUTE_RANGE_SIZE, 12) \
    X(STREAM_CAPTURE_STATUS_NONE, 0) \
    X(JIT_INPUT_PTX, 1) \
    X(JIT_INPUT_FATBINARY, 2) \
    X(JIT_ERROR_LOG_BUFFER, 5) \
    X(JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
    X(FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(GET_PROC_ADDRESS_LEGACY_STREAM, 1)

/* X(name without CUDA_ERROR_, value, kind). These are the errors that we act on, or that may
 * come from a driver too broken to name them. Any other is ordinary, and named by the driver. */
#define LP_CU_ERRORS(X) \
    X(INVALID_VALUE, 1, ORDINARY) \
    X(OUT_OF_MEMORY, 2, ORDINARY) \
    X(NOT_INITIALIZED, 3, ORDINARY) \
    X(DEINITIALIZED, 4, STICKY) \
    X(STUB_LIBRARY, 34, ORDINARY) \
    X(DEVICE_UNAVAILABLE, 46, ORDINARY) \
    X(NO_DEVICE, 100, ORDINARY) \
    X(INVALID_DEVICE, 101, ORDINARY) \
    X(INVALID_IMAGE, 200, BAD_IMAGE) \
    X(INVALID_CONTEXT, 201, ORDINARY) \
    X(NO_BINARY_FOR_GPU, 209, BAD_IMAGE) \
    X(ECC_UNCORRECTABLE, 214, STICKY) \
    X(PEER_ACCESS_UNSUPPORTED, 217, ORDINARY) \
    X(INVALID_PTX, 218, BAD_IMAGE) \
    X(NVLINK_UNCORRECTABLE, 220, STICKY) \
    X(JIT_COMPILER_NOT_FOUND, 221, BAD_IMAGE) \
    X(UNSUPPORTED_PTX_VERSION, 222, BAD_IMAGE) \
    X(JIT_COMPILATION_DISABLED, 223, BAD_IMAGE) \
    X(UNSUPPORTED_DEVSIDE_SYNC, 225, BAD_IMAGE) \
    X(CONTAINED, 226, STICKY) \
    X(INVALID_SOURCE, 300, BAD_IMAGE) \
    X(SHARED_OBJECT_SYMBOL_NOT_FOUND, 302, BAD_IMAGE) \
    X(OPERATING_SYSTEM, 304, ORDINARY) \
    X(INVALID_HANDLE, 400, ORDINARY) \
    X(NOT_FOUND, 500, ORDINARY) \
    X(NOT_READY, 600, ORDINARY) \
    X(ILLEGAL_ADDRESS, 700, STICKY) \
    X(LAUNCH_OUT_OF_RESOURCES, 701, ORDINARY) \
    X(LAUNCH_TIMEOUT, 702, STICKY) \
    X(CONTEXT_IS_DESTROYED, 709, ORDINARY) \
    X(ASSERT, 710, STICKY) \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712, ORDINARY) \
    X(HARDWARE_STACK_ERROR, 714, STICKY) \
    X(ILLEGAL_INSTRUCTION, 715, STICKY) \
    X(MISALIGNED_ADDRESS, 716, STICKY) \
    X(INVALID_ADDRESS_SPACE, 717, STICKY) \
    X(INVALID_PC, 718, STICKY) \
    X(LAUNCH_FAILED, 719, STICKY) \
    X(TENSOR_MEMORY_LEAK, 721, STICKY) \
    X(NOT_PERMITTED, 800, ORDINARY) \
    X(NOT_SUPPORTED, 801, ORDINARY) \
    X(SYSTEM_NOT_READY, 802, ORDINARY) \
    X(SYSTEM_DRIVER_MISMATCH, 803, ORDINARY) \
    X(COMPAT_NOT_SUPPORTED_ON_DEVICE, 804, ORDINARY) \
    X(MPS_CLIENT_TERMINATED, 810, STICKY) \
    X(EXTERNAL_DEVICE, 911, STICKY) \
    X(UNKNOWN, 999, ORDINARY)
/* clang-format on */

#define LP_CU_CONSTANT(name, value) LP_CU_##name = (value),
#define LP_CU_ERROR(name, value, kind) LP_CU_ERROR_##name = (value),
enum { LP_CU_CONSTANTS(LP_CU_CONSTANT) LP_CU_ERRORS(LP_CU_ERROR) };

typedef enum lp__cu_kind {
    LP_CU_ORDINARY,  /* fails one call */
    LP_CU_BAD_IMAGE, /* loading this image on this device will never work */
    LP_CU_STICKY     /* the context runs nothing more */
} lp__cu_kind;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator */
#define LP_CU_FIELD(name, version, parameters) lp__cu_result(*name) parameters;
typedef struct lp__cu_driver {
    LP_CU_CALLS(LP_CU_FIELD)
    bool has_graphs;
} lp__cu_driver;

/* Opens and starts the driver. LP_ERR_NO_GPU, with the thread's error set, if that fails. */
int lp__cu_load(lp__cu_driver *driver);

/* LP_ERR_NO_GPU, with the thread's error saying that this is a forked child. */
int lp__cu_forked(void);

/* It calls the driver only for an ordinary error. */
const char *lp__cu_error_name(const lp__cu_driver *driver, lp__cu_result result);
lp__cu_kind lp__cu_error_kind(lp__cu_result result);

/* Makes a call that nothing can stand in for, such as an undoing, up to three times. */
#define LP_CU_RETRY(call)                                                                          \
    for (int tries = 1; lp__cu_is_retryable(call) && tries < 3; tries++)                           \
    continue

static inline bool lp__cu_is_retryable(lp__cu_result result) {
    return result != 0 && lp__cu_error_kind(result) != LP_CU_STICKY;
}
