/* Our declarations of the driver API against the toolkit's. Most checks are the compiler's. */
#include <cuda.h>
#include <cudaTypedefs.h>

/* We ask for the first forms, which older drivers have too. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
#undef cuGraphAddKernelNode
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *params);
#undef cuGraphExecKernelNodeSetParams
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *params);

#define LP_CU_ENUM(name) name
#include "cuda/driver/driver.h"

#include "cuda/support/sim.h"

#include <assert.h>

#define SAME_TYPE(a, b) static_assert(__builtin_types_compatible_p(a, b), #a " is not " #b);

SAME_TYPE(lp_cuda_ptr, CUdeviceptr)
SAME_TYPE(lp_cuda_stream, CUstream)
SAME_TYPE(lp_cuda_event, CUevent)
SAME_TYPE(struct CUmod_st *, CUmodule)
SAME_TYPE(struct CUfunc_st *, CUfunction)
SAME_TYPE(uint64_t, cuuint64_t)
static_assert(sizeof(CUuuid) == sizeof((lp_cuda_info){0}.uuid), "a UUID has 16 bytes");

/* What the library passes in place of each enumeration. */
SAME_TYPE(unsigned, CUresult)
SAME_TYPE(unsigned, CUdevice_attribute)
SAME_TYPE(unsigned, CUfunction_attribute)
SAME_TYPE(unsigned, CUjit_option)
SAME_TYPE(unsigned, CUjitInputType)
SAME_TYPE(unsigned, CUstreamCaptureMode)
SAME_TYPE(unsigned, CUstreamCaptureStatus)
SAME_TYPE(unsigned, CUpointer_attribute)
SAME_TYPE(unsigned, CUmemorytype)
SAME_TYPE(unsigned, CUdriverProcAddressQueryResult)

SAME_TYPE(lp__cu_init_fn *, PFN_cuInit_v2000)
SAME_TYPE(lp__cu_find_11_fn *, PFN_cuGetProcAddress_v11030)
SAME_TYPE(lp__cu_find_12_fn *, PFN_cuGetProcAddress_v12000)

#define SAME_PLACE(ours, theirs)                                                                   \
    static_assert(offsetof(lp__cu_copy_2d, ours) == offsetof(CUDA_MEMCPY2D, theirs), #theirs);
SAME_PLACE(from.memory_type, srcMemoryType)
SAME_PLACE(from.host, srcHost)
SAME_PLACE(from.device, srcDevice)
SAME_PLACE(from.pitch, srcPitch)
SAME_PLACE(to.memory_type, dstMemoryType)
SAME_PLACE(to.host, dstHost)
SAME_PLACE(to.device, dstDevice)
SAME_PLACE(to.pitch, dstPitch)
SAME_PLACE(width, WidthInBytes)
SAME_PLACE(height, Height)
static_assert(sizeof(lp__cu_copy_2d) == sizeof(CUDA_MEMCPY2D), "a 2D copy has another size");

#define SAME_FIELD(ours, theirs)                                                                   \
    static_assert(offsetof(OURS, ours) == offsetof(THEIRS, theirs) &&                              \
                      sizeof(OURS) == sizeof(THEIRS),                                              \
                  #theirs);
#define OURS lp__cu_copy_node
#define THEIRS CUDA_MEMCPY3D
SAME_FIELD(from.memory_type, srcMemoryType)
SAME_FIELD(from.host, srcHost)
SAME_FIELD(from.device, srcDevice)
SAME_FIELD(from.pitch, srcPitch)
SAME_FIELD(from.height, srcHeight)
SAME_FIELD(to.memory_type, dstMemoryType)
SAME_FIELD(to.host, dstHost)
SAME_FIELD(to.device, dstDevice)
SAME_FIELD(to.pitch, dstPitch)
SAME_FIELD(to.height, dstHeight)
SAME_FIELD(width, WidthInBytes)
SAME_FIELD(height, Height)
SAME_FIELD(depth, Depth)
#undef OURS
#undef THEIRS
#define OURS lp__cu_kernel_node
#define THEIRS CUDA_KERNEL_NODE_PARAMS_v1
SAME_FIELD(function, func)
SAME_FIELD(grid, gridDimX)
SAME_FIELD(block, blockDimX)
SAME_FIELD(shared, sharedMemBytes)
SAME_FIELD(values, kernelParams)
#undef OURS
#undef THEIRS
#define OURS lp__cu_memset_node
#define THEIRS CUDA_MEMSET_NODE_PARAMS_v1
SAME_FIELD(to, dst)
SAME_FIELD(pitch, pitch)
SAME_FIELD(value, value)
SAME_FIELD(element_size, elementSize)
SAME_FIELD(width, width)
SAME_FIELD(height, height)

#define SAME_CALL(name, version, parameters)                                                       \
    SAME_TYPE(__typeof__((lp__cu_driver){0}.name), PFN_##name##_v##version)
LP_CU_CALLS(SAME_CALL)

#define SAME_CONSTANT(name, value) static_assert((int)CU_##name == (value), #name);
LP_CU_CONSTANTS(SAME_CONSTANT)

#define SAME_ERROR(name, value, kind) static_assert((int)CUDA_ERROR_##name == (value), #name);
LP_CU_ERRORS(SAME_ERROR)

/* A sized struct has no padding, where a later version would take garbage for a new field. */
#define BYTES(type, field) sizeof(__typeof__((type){0}.field))
#define NO_PADDING(type, fields)                                                                   \
    static_assert(sizeof(type) == (fields), #type " has padding, or a field that is not listed");

#define F(field) BYTES(lp_cuda_options, field)
NO_PADDING(lp_cuda_options, F(max_in_flight) + F(overrun_ns) + F(max_pinned) + F(peer_access) +
                                F(all_devices) + F(module_cache) + F(background_only))
#undef F
#define F(field) BYTES(lp_cuda_info, field)
NO_PADDING(lp_cuda_info, F(name) + F(cpus) + F(cpu_count) + F(memory) + F(uuid) + F(capability) +
                             F(multiprocessors) + F(watchdog) + F(prohibited))
#undef F
#define F(field) BYTES(lp_cuda_task_options, field)
NO_PADDING(lp_cuda_task_options, F(after) + F(after_count) + F(arg_size) + F(cleanup) +
                                     F(cleanup_arg) + F(group) + F(name) + F(priority) +
                                     F(min_capability) + F(min_memory) + F(uses) + F(use_count) +
                                     F(timed) + F(plan) + F(capturable))
#undef F
#define F(field) BYTES(lp_cuda_launch_config, field)
NO_PADDING(lp_cuda_launch_config,
           F(kernel) + F(grid) + F(block) + F(shared) + F(args) + F(arg_count))
#undef F
NO_PADDING(lp_cuda_buffer_options,
           BYTES(lp_cuda_buffer_options, name) + BYTES(lp_cuda_buffer_options, ordered))
NO_PADDING(lp_cuda_module_options, BYTES(lp_cuda_module_options, name))

/* The version that we ask for gives the very function that the toolkit's header would link. */
SIM_TEST(each_call_resolves_to_the_current_symbol) {
    cudasim_reset(NULL);
    lp__cu_driver driver;
    EXPECT_CUDA(lp__cu_load(&driver));
#define SAME_ADDRESS(name, version, parameters) EXPECT(driver.name == (name));
    LP_CU_CALLS(SAME_ADDRESS)
}

TEST(exactly_the_documented_errors_are_sticky) {
    static const unsigned sticky[] = {4,   214, 220, 226, 700, 702, 710, 714,
                                      715, 716, 717, 718, 719, 721, 810, 911};
    size_t next = 0;
    for (unsigned result = 0; result <= CUDA_ERROR_UNKNOWN; result++) {
        bool wanted = next < LENGTH(sticky) && sticky[next] == result;
        next += wanted;
        EXPECT_EQ(lp__cu_error_kind(result) == LP_CU_STICKY, wanted);
    }
}

SIM_TEST(every_error_that_the_driver_knows_has_its_name) {
    cudasim_reset(NULL);
    lp__cu_driver driver;
    EXPECT_CUDA(lp__cu_load(&driver));
    int known = 0;
    for (CUresult result = 1; result <= CUDA_ERROR_UNKNOWN; result++) {
        const char *name;
        bool named = cuGetErrorName(result, &name) == 0;
        known += named;
        EXPECT_TEXT(lp__cu_error_name(&driver, result), named ? name : "a CUDA error");
    }
    EXPECT_EQ(known, 100);
    EXPECT_TEXT(lp__cu_error_name(&(lp__cu_driver){0}, 34), "CUDA_ERROR_STUB_LIBRARY");
}

SUITE("cuda declarations")
