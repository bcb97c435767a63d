/* Loading modules, finding kernels, and checking launches against them. */
#include "cuda/support/sim.h"

#include <stdlib.h>

static const char bad_ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.entry nothing( {";

static void use_image(const void *image, size_t size) {
    EXPECT_CUDA(lp_cuda_module_create(cuda, image, size,
                                      &(lp_cuda_module_options){.name = "shaders"}, &module));
}

SIM_TEST(the_image_is_copied_and_needs_no_nul) {
    start(1);
    char *image = malloc(kernels_ptx_size);
    use_image(memcpy(image, kernels_ptx, kernels_ptx_size), kernels_ptx_size);
    memset(image, '?', kernels_ptx_size);
    free(image);
    EXPECT_DONE(NOTHING(0));
}

SIM_TEST(a_module_is_loaded_once_on_each_device_that_uses_it) {
    start(3);
    for (int i = 0; i < 10; i++)
        EXPECT_DONE(NOTHING(i % 2));
    EXPECT_CUDA(lp_cuda_module_load(module, 1));
    EXPECT_EQ(cudasim_calls("cuModuleLoadDataEx"), 2);
    EXPECT_EQ(STATS(2).modules, 0);
}

SIM_VARIANTS(known_kernels_are_resolved_when_the_module_loads, 2) {
    start(1);
    EXPECT(kernel_named("iota") == kernel_named("iota"));
    kernel_named("nothing");
    if (variant)
        EXPECT_CUDA(lp_cuda_module_load(module, 0));
    else
        EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(cudasim_calls("cuFuncLoad"), 2);
    EXPECT_DONE(IOTA(0, device_words(0, 1), 1, 0));
    EXPECT_EQ(cudasim_calls("cuModuleGetFunction"), 2);
}

SIM_TEST(bad_ptx_fails_its_launches_with_the_log_and_is_compiled_once) {
    start(1);
    lp_cuda_module *good = module;
    use_image(bad_ptx, sizeof bad_ptx);
    for (int i = 0; i < 3; i++)
        EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, 218, "(218)\n");
    EXPECT_REFUSAL(lp_cuda_module_load(module, 0), LP_ERR_GPU, 218, "module \"shaders\"");
    EXPECT_CONTAINS(strchr(lp_cuda_error(NULL), '\n'), "error");
    EXPECT_EQ(cudasim_calls("cuModuleLoadDataEx"), 1);
    module = good;
    EXPECT_DONE(NOTHING(0));
}

SIM_VARIANTS(an_image_that_can_never_load_is_tried_once, 3) {
    static const int codes[] = {225, 300, 302};
    static const char *const names[] = {"DEVSIDE_SYNC", "INVALID_SOURCE", "SYMBOL_NOT_FOUND"};
    start(1);
    cudasim_fail("cuModuleLoadDataEx", 1, 0, codes[variant]);
    for (int i = 0; i < 3; i++)
        EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, codes[variant], names[variant]);
    EXPECT_EQ(cudasim_calls("cuModuleLoadDataEx"), 1);
}

SIM_TEST(a_passing_load_failure_is_not_remembered) {
    start(1);
    cudasim_fail("cuModuleLoadDataEx", 1, 1, 2);
    EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, 2, "module \"kernels\"");
    EXPECT_DONE(NOTHING(0));
}

SIM_TEST(a_cubin_serves_only_its_architecture_and_a_fatbin_both) {
    sim.device[1].arch = 90;
    start(2);
    use_image(kernels_cubin, kernels_cubin_size);
    EXPECT_FAILURE(NOTHING(1), LP_ERR_GPU, 209, "GPU 1");
    EXPECT_DONE(IOTA(0, device_words(0, 1), 1, 0));
    use_image(kernels_fatbin, kernels_fatbin_size);
    EXPECT_DONE(NOTHING(1, AFTER(NOTHING(0))));
}

SIM_VARIANTS(ptx_that_the_driver_cannot_compile_says_why, 2) {
    sim.no_jit = variant;
    sim.driver_version = variant ? 0 : 11040;
    start(1);
    EXPECT_REFUSAL(lp_cuda_module_load(module, 0), LP_ERR_GPU, variant ? 221 : 222,
                   variant ? "JIT_COMPILER_NOT_FOUND" : "UNSUPPORTED_PTX_VERSION");
}

SIM_VARIANTS(a_binary_cut_anywhere_is_refused, 2) {
    start(1);
    const char *image = variant ? kernels_cubin : kernels_fatbin;
    size_t whole = variant ? kernels_cubin_size : kernels_fatbin_size;
    for (size_t size = whole - 1; size > 0; size -= size > 100 ? 37 : 1) {
        char *cut = memcpy(malloc(size), image, size);
        EXPECT_REFUSAL(lp_cuda_module_create(cuda, cut, size, NULL, &module), LP_ERR_INVALID, 0,
                       "cut off");
        free(cut);
    }
}

SIM_TEST(an_unknown_kernel_fails_only_its_own_launches) {
    start(1);
    lp_cuda_launch_config absent = launch_config("absent", 1, NULL, 0);
    EXPECT_DONE(NOTHING(0));
    EXPECT_FAILURE(launch_task(0, absent, NULL), LP_ERR_GPU, 500, "has no kernel \"absent\"");
}

SIM_TEST(wrong_arguments_never_reach_the_driver) {
    start(1);
    EXPECT_FAILURE(LAUNCH_ONE(0, "iota", uint64_t, 0), LP_ERR_INVALID, 0,
                   "kernel iota takes 3 arguments, and was given 1");
    EXPECT_FAILURE(LAUNCH_ONE(0, "spin", uint32_t, 0), LP_ERR_INVALID, 0,
                   "kernel spin takes 8 bytes in args[0], and was given 4");
    EXPECT_EQ(cudasim_calls("cuLaunchKernel"), 0);
}

SIM_TEST(large_shared_memory_is_asked_for_once) {
    sim.device[0].max_shared = 100 * KIB;
    start(1);
    lp_cuda_launch_config config = launch_config("nothing", 1, NULL, 0);
    static const size_t sizes[] = {KIB, 100 * KIB, 64 * KIB, 100 * KIB, 0};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        config.shared = sizes[i];
        EXPECT_DONE(launch_task(0, config, NULL));
    }
    EXPECT_EQ(cudasim_calls("cuFuncSetAttribute"), 1);
}

static void *look_up(void *out) {
    *(lp_cuda_kernel **)out = kernel_named("iota");
    return NULL;
}

/* Two kernels of one name would lower each other's allowance of shared memory in the driver. */
SIM_TEST(threads_that_race_to_look_a_kernel_up_get_the_same_one) {
    sim.module_waits = 1;
    start(1);
    GATE(0, 0);
    AWAIT(STATS(0).pending == 1);
    lp_cuda_kernel *found[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        EXPECT_OK(pthread_create(&threads[i], NULL, look_up, &found[i]));
    AWAIT(STATS(0).blocked == 2);
    cudasim_open_gate(0);
    for (int i = 0; i < 2; i++)
        EXPECT_OK(pthread_join(threads[i], NULL));
    EXPECT(found[0] == found[1]);
}

SIM_TEST(a_released_module_serves_its_launches_and_goes_at_the_next_load) {
    start(1);
    lp_task *latch = LATCH(pool), *late = NOTHING(0, AFTER(latch));
    lp_cuda_module_release(module);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_DONE(late);
    for (int i = 0; i < 5; i++) {
        use_image(kernels_ptx, kernels_ptx_size);
        lp_task *launch = SPIN(0, 1);
        lp_cuda_module_release(module);
        EXPECT_DONE(launch);
        EXPECT_LE(STATS(0).modules, 2);
    }
    lp_cuda_module_release(NULL);
}

SUITE("cuda modules")
