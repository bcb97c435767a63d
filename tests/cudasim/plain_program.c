/* A CUDA program that knows nothing of the simulator. With "leak" it forgets its memory, and with
 * "late" it calls the driver from an exit handler. */
#include "cudasim/images.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CUDASIM_IMAGES(kernels);

static void check(CUresult result) {
    if (result != CUDA_SUCCESS) {
        printf("error %d\n", (int)result);
        exit(EXIT_FAILURE);
    }
}

static void call_late(void) {
    printf("at exit: %d\n", (int)cuDeviceGetCount(&(int){0}));
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int devices;
    uint32_t count = 1, first = 42, result = 0;
    CUcontext context;
    CUstream stream;
    CUmodule module;
    CUfunction iota;
    CUdeviceptr memory;
    if (strcmp(mode, "late") == 0)
        atexit(call_late);
    check(cuInit(0));
    check(cuDeviceGetCount(&devices));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    check(cuModuleLoadData(&module, kernels_ptx));
    check(cuModuleGetFunction(&iota, module, "iota"));
    check(cuMemAlloc(&memory, sizeof result));
    check(cuLaunchKernel(iota, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&memory, &count, &first},
                         NULL));
    check(cuMemcpyDtoHAsync(&result, memory, sizeof result, stream));
    check(cuStreamSynchronize(stream));
    printf("%d devices, %u\n", devices, result);
    if (strcmp(mode, "leak") != 0)
        check(cuMemFree(memory));
    check(cuModuleUnload(module));
    check(cuStreamDestroy(stream));
    check(cuDevicePrimaryCtxRelease(0));
    return EXIT_SUCCESS;
}
