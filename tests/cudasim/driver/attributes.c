#include "attributes.h"

void fill_device_defaults(cudasim_device *model, int number) {
    model->arch = model->arch ? model->arch : 75;
    model->memory_mib = model->memory_mib ? model->memory_mib : 1024;
    model->speed_percent = model->speed_percent > 0 ? model->speed_percent : 100;
    model->max_threads = model->max_threads ? model->max_threads : 1024;
    model->max_shared = model->max_shared ? model->max_shared : 49152;
    model->pci_bus = model->pci_bus ? model->pci_bus : number + 1;
}

#define DEVICE(name) [CU_DEVICE_ATTRIBUTE_##name]
#define FUNCTION(name) [CU_FUNC_ATTRIBUTE_##name]

CUresult device_attribute(const cudasim_device *model, CUdevice_attribute attribute, int *out) {
    const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        DEVICE(MAX_THREADS_PER_BLOCK) = model->max_threads,
        DEVICE(MAX_BLOCK_DIM_X) = MAX_BLOCK_XY,
        DEVICE(MAX_BLOCK_DIM_Y) = MAX_BLOCK_XY,
        DEVICE(MAX_BLOCK_DIM_Z) = MAX_BLOCK_Z,
        DEVICE(MAX_GRID_DIM_X) = MAX_GRID_X,
        DEVICE(MAX_GRID_DIM_Y) = MAX_GRID_YZ,
        DEVICE(MAX_GRID_DIM_Z) = MAX_GRID_YZ,
        DEVICE(MAX_SHARED_MEMORY_PER_BLOCK) = model->max_shared,
        DEVICE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = model->max_shared,
        DEVICE(WARP_SIZE) = 32,
        DEVICE(MAX_REGISTERS_PER_BLOCK) = 65536,
        DEVICE(MULTIPROCESSOR_COUNT) = 1 + model->speed_percent * 39 / 100,
        DEVICE(KERNEL_EXEC_TIMEOUT) = model->watchdog != 0,
        DEVICE(INTEGRATED) = model->integrated != 0,
        DEVICE(CAN_MAP_HOST_MEMORY) = 1,
        DEVICE(COMPUTE_MODE) = model->compute_mode,
        DEVICE(CONCURRENT_KERNELS) = 1,
        DEVICE(PCI_BUS_ID) = model->pci_bus > 0 ? model->pci_bus : 0,
        DEVICE(ASYNC_ENGINE_COUNT) = 2,
        DEVICE(UNIFIED_ADDRESSING) = 1,
        DEVICE(COMPUTE_CAPABILITY_MAJOR) = model->arch / 10,
        DEVICE(COMPUTE_CAPABILITY_MINOR) = model->arch % 10,
        DEVICE(STREAM_PRIORITIES_SUPPORTED) = 1,
        DEVICE(HOST_REGISTER_SUPPORTED) = !model->no_register,
        DEVICE(READ_ONLY_HOST_REGISTER_SUPPORTED) =
            !model->no_register && !model->no_readonly_register,
        DEVICE(MEMORY_POOLS_SUPPORTED) = !model->no_pools,
    };
    if (!out || attribute == 0 || (size_t)attribute >= COUNT_OF(values))
        return CUDA_ERROR_INVALID_VALUE;
    *out = values[attribute];
    return CUDA_SUCCESS;
}

CUresult function_attribute(const cudasim_device *model, CUfunction_attribute attribute, int *out) {
    const int values[CU_FUNC_ATTRIBUTE_MAX] = {
        FUNCTION(MAX_THREADS_PER_BLOCK) = model->max_threads,
        FUNCTION(NUM_REGS) = 32,
        FUNCTION(PTX_VERSION) = model->arch,
        FUNCTION(BINARY_VERSION) = model->arch,
        FUNCTION(MAX_DYNAMIC_SHARED_SIZE_BYTES) = model->max_shared,
    };
    if (!out || (size_t)attribute >= COUNT_OF(values))
        return CUDA_ERROR_INVALID_VALUE;
    *out = values[attribute];
    return CUDA_SUCCESS;
}
