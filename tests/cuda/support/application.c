#include "cuda/support/application.h"

#include <dlfcn.h>

CUstream own_stream;
static int own_index;
static CUdevice own_device;

void *driver_symbol(const char *name) {
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (!symbol)
        FAIL("the driver does not export %s", name);
    return symbol;
}

void enter_application(int device) {
    CUcontext context;
    own_index = device;
    EXPECT_OK(DRIVER(cuDeviceGet)(&own_device, device));
    EXPECT_OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, own_device));
    EXPECT_OK(DRIVER(cuCtxPushCurrent)(context));
    EXPECT_OK(DRIVER(cuStreamCreate)(&own_stream, CU_STREAM_NON_BLOCKING));
}

void leave_application(void) {
    CUcontext context;
    EXPECT_OK(DRIVER(cuStreamSynchronize)(own_stream));
    EXPECT_OK(DRIVER(cuStreamDestroy)(own_stream));
    EXPECT_OK(DRIVER(cuCtxPopCurrent)(&context));
    EXPECT_OK(DRIVER(cuDevicePrimaryCtxRelease)(own_device));
}

void launch_natively(CUstream stream, const char *kernel, unsigned threads, void **args) {
    CUfunction function;
    unsigned block = threads < 64 ? threads : 64;
    EXPECT_CUDA(lp_cuda_kernel_native(kernel_named(kernel), own_index, &function));
    EXPECT_OK(DRIVER(cuLaunchKernel)(function, threads / block, 1, 1, block, 1, 1, 0, stream, args,
                                     NULL));
}

lp_task *import_stream(int device, CUstream stream) {
    lp_task *task;
    EXPECT_CUDA(lp_cuda_task_from_stream(cuda, device, stream, NULL, &task));
    return keep(task);
}
