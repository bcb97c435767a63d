/* A libcuda.so.1 that does nothing, for measuring what its caller costs. Every call succeeds at
 * once, and takes no lock. This file has the calls that must write a result, and rest.c the others.
 * It shows CUDANULL_DEVICES devices, or one, which have a watchdog if CUDANULL_WATCHDOG is set.
 * CUDANULL_NO_GRAPHS hides its graphs. Only the kernel `spin` takes time: see timeline.c. */
#include "cudasim/driver/attributes.h"
#include "cudasim/driver/image.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Defines a call that runs one statement and succeeds. */
#define ANSWER(declaration, statement)                                                             \
    CUresult declaration {                                                                         \
        statement;                                                                                 \
        return CUDA_SUCCESS;                                                                       \
    }
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters): ignoring them is the purpose

static cudasim_device model(void) {
    cudasim_device device = {.memory_mib = 1 << 16,
                             .watchdog = getenv("CUDANULL_WATCHDOG") != NULL};
    fill_device_defaults(&device, 0);
    return device;
}

/* Unique, and otherwise meaningless, so any ordering will do. */
static uintptr_t reserve(size_t size) {
    static _Atomic(uintptr_t) next = (uintptr_t)0x01de << 48;
    return atomic_fetch_add_explicit(&next, (size / 256 + 1) * 256, memory_order_relaxed);
}

static int device_count(void) {
    const char *count = getenv("CUDANULL_DEVICES");
    return count ? (int)strtol(count, NULL, 10) : 1;
}

static CUcontext context_of(CUdevice device) {
    return (CUcontext)(((uintptr_t)device + 1) * 256);
}

ANSWER(cuDriverGetVersion(int *out), *out = CUDA_VERSION)
ANSWER(cuGetErrorName(CUresult error, const char **out), *out = "CUDA_ERROR_UNKNOWN")
ANSWER(cuGetErrorString(CUresult error, const char **out), *out = "unknown error")
ANSWER(cuDeviceGetCount(int *out), *out = device_count())
ANSWER(cuDeviceGet(CUdevice *out, int ordinal), *out = ordinal)
ANSWER(cuDeviceGetName(char *out, int size, CUdevice device),
       snprintf(out, (size_t)size, "Null GPU"))
ANSWER(cuDeviceGetUuid(CUuuid *out, CUdevice device), memset(out, device + 1, sizeof *out))
ANSWER(cuDeviceTotalMem(size_t *out, CUdevice device), *out = (size_t)model().memory_mib << 20)
ANSWER(cuDeviceGetPCIBusId(char *out, int size, CUdevice device),
       snprintf(out, (size_t)size, "FFFF:FF:00.0"))
ANSWER(cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer), *out = 0)
ANSWER(cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device), *out = context_of(device))
ANSWER(cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active),
       (*flags = 0, *active = 1))
ANSWER(cuCtxPopCurrent(CUcontext *out), if (out) *out = context_of(0))
ANSWER(cuCtxGetCurrent(CUcontext *out), *out = NULL)
ANSWER(cuCtxGetDevice(CUdevice *out), *out = 0)
ANSWER(cuCtxGetDevice_v2(CUdevice *out, CUcontext context), *out = 0)
ANSWER(cuStreamCreate(CUstream *out, unsigned flags), *out = (CUstream)reserve(0))
ANSWER(cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority),
       *out = (CUstream)reserve(0))
ANSWER(cuStreamGetPriority(CUstream stream, int *out), *out = 0)
ANSWER(cuStreamGetFlags(CUstream stream, unsigned *out), *out = CU_STREAM_NON_BLOCKING)
ANSWER(cuStreamGetCtx(CUstream stream, CUcontext *out), *out = context_of(0))
ANSWER(cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
       callback(stream, CUDA_SUCCESS, data))
ANSWER(cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data), function(data))
ANSWER(cuEventElapsedTime(float *out, CUevent start, CUevent end), *out = 0)
ANSWER(cuEventElapsedTime_v2(float *out, CUevent start, CUevent end), *out = 0)
ANSWER(cuMemGetInfo(size_t *available, size_t *total),
       (cuDeviceTotalMem(total, 0), *available = *total))
ANSWER(cuMemAlloc(CUdeviceptr *out, size_t size), *out = reserve(size))
ANSWER(cuMemFreeHost(void *pointer), free(pointer))
ANSWER(cuMemHostGetDevicePointer(CUdeviceptr *out, void *pointer, unsigned flags),
       *out = (uintptr_t)pointer)
ANSWER(cuModuleUnload(CUmodule module), (free_image((struct image *)module), free(module)))

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least)
        *least = LEAST_PRIORITY;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    cudasim_device about = model();
    return device_attribute(&about, attribute, out);
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    return posix_memalign(out, 4096, size) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **out, size_t size) {
    return cuMemHostAlloc(out, size, 0);
}

/* It keeps no record of memory, so all of it is pageable. */
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr pointer) {
    return CUDA_ERROR_INVALID_VALUE;
}

/* Images are really read, so that a caller's checks of parameters cost what they always do. */
CUresult cuModuleLoadData(CUmodule *out, const void *data) {
    struct image *image = malloc(sizeof *image);
    if (!image)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *image = (struct image){.arch = model().arch, .driver_version = CUDA_VERSION};
    CUresult result = read_image(image, data);
    if (result)
        free(image);
    else
        *out = (CUmodule)image;
    return result;
}

CUresult cuModuleLoad(CUmodule *out, const char *path) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *data, unsigned count, CUjit_option *keys,
                            void **values) {
    return cuModuleLoadData(out, data);
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    *out = (CUfunction)find_signature((struct image *)module, name);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *out, CUfunction_attribute attribute, CUfunction function) {
    cudasim_device about = model();
    return function_attribute(&about, attribute, out);
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
    return describe_param((struct signature *)function, index, offset, size);
}

CUresult cuGetProcAddress_v2(const char *wanted, void **out, int newest, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    void (*function)(void) = NULL;
#define CALL(name, version, symbol)                                                                \
    if (strcmp(wanted, #name) == 0 && (version) <= newest)                                         \
        function = (void (*)(void))(symbol);
#define LATER CALL
#include "cudasim/driver/calls.def"
    if (is_graph_call(wanted) && getenv("CUDANULL_NO_GRAPHS"))
        function = NULL;
    memcpy(out, &function, sizeof *out);
    if (status)
        *status = function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

ANSWER(cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags),
       cuGetProcAddress_v2(name, out, version, flags, NULL))

// NOLINTEND(misc-unused-parameters)
