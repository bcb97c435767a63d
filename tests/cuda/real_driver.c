/* What NVIDIA's own libcuda.so.1 can confirm with no GPU. See with-real-driver. */
#include <cuda.h>
/* We ask for the first forms, which older drivers have too. */
#undef cuEventElapsedTime
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams

#include "cuda/driver/driver.h"
#include "cuda/support/rig.h"

#include <dlfcn.h>
#include <unistd.h>

/* cuda.h turns the name into the versioned symbol. */
#define QUOTED(symbol) #symbol
#define SYMBOL(call) QUOTED(call)
#define DRIVER(call) ((__typeof__(&(call)))exported(SYMBOL(call)))

static void *exported(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    EXPECT(driver && !dlsym(driver, "cudasim_calls"));
    void *address = dlsym(driver, name);
    if (!address)
        FAIL("the driver does not export %s", name);
    return address;
}

static void *found(const char *name, int version) {
    void *address = NULL;
    EXPECT_OK(DRIVER(cuGetProcAddress)(name, &address, version,
                                       LP_CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL));
    return address;
}

static void expect_call(const char *name, int version, const char *symbol) {
    if (found(name, version) != exported(symbol))
        FAIL("%s of version %d is not %s", name, version, symbol);
}

TEST(each_call_is_found_at_its_version_and_is_the_symbol_that_the_header_names) {
#define EXPECT_CALL(name, version, parameters) expect_call(#name, version, SYMBOL(name));
    LP_CU_CALLS(EXPECT_CALL)
    EXPECT(!found("cuNoSuchCall", 2000));
}

TEST(every_error_has_the_drivers_name) {
    lp__cu_driver driver;
    EXPECT_EQ(lp__cu_load(&driver), LP_ERR_NO_GPU);
    int known = 0;
    for (CUresult result = 1; result <= CUDA_ERROR_UNKNOWN; result++) {
        const char *name;
        if (DRIVER(cuGetErrorName)(result, &name) != 0)
            continue;
        known++;
        EXPECT_TEXT(lp__cu_error_name(&driver, result), name);
    }
    EXPECT_GE(known, 90);
}

/* On a machine with NVIDIA's kernel driver, this library may not match it. */
TEST(with_no_device_the_reason_is_given_and_the_pool_works) {
    lp_cuda *manager;
    int code;
    EXPECT_EQ(lp_cuda_create(NULL, NULL, &manager), LP_ERR_NO_GPU);
    const char *reason = lp_cuda_error(&code);
    if (access("/proc/driver/nvidia", F_OK) == 0 && code != CUDA_ERROR_NO_DEVICE)
        EXPECT_CONTAINS(reason, "does not match");
    else
        EXPECT_CONTAINS(reason, "finds no device, or CUDA_VISIBLE_DEVICES hides them all: "
                                "CUDA_ERROR_NO_DEVICE (100)");
    EXPECT_OK(run_as_task(new_shaped_pool(TWO_THREADS), succeed, NULL));
}

SUITE("cuda real driver")
