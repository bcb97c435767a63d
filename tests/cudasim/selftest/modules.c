/* Images and launches. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

#define PTX_HEADER ".version 7.0\n.target sm_75\n.address_size 64\n"

static void expect_params(CUmodule module, const char *name, int count, const size_t (*params)[2]) {
    CUfunction function;
    size_t offset, size;
    OK(cuModuleGetFunction(&function, module, name));
    OK(cuFuncLoad(function));
    for (int i = 0; i < count; i++) {
        OK(cuFuncGetParamInfo(function, (size_t)i, &offset, &size));
        ck_assert_uint_eq(offset, params[i][0]);
        ck_assert_uint_eq(size, params[i][1]);
    }
    GIVES(1, cuFuncGetParamInfo(function, (size_t)count, &offset, &size));
}

START_TEST(a_module_loads_from_a_file) {
    CUmodule module;
    char path[32];
    start("");
    FILE *file = tmpfile();
    ck_assert(file && fputs(kernels_ptx, file) >= 0 && fflush(file) == 0);
    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    OK(cuModuleLoad(&module, path));
    expect_params(module, "spin", 1, (const size_t[][2]){{0, 8}});
    OK(cuModuleUnload(module));
    fclose(file);
    GIVES(301, cuModuleLoad(&module, path));
    finish();
}
END_TEST

START_TEST(every_format_gives_the_same_parameters) {
    CUmodule module;
    CUfunction function;
    start("");
    OK(cuModuleLoadData(&module,
                        ((const char *[]){kernels_ptx, kernels_cubin, kernels_fatbin})[_i]));
    expect_params(module, "nothing", 0, NULL);
    expect_params(module, "affine", 5,
                  (const size_t[][2]){{0, 8}, {8, 8}, {16, 4}, {20, 4}, {24, 4}});
    GIVES(500, cuModuleGetFunction(&function, module, "affin"));
    OK(cuModuleUnload(module));
    finish();
}
END_TEST

START_TEST(a_binding_must_exist_and_match_its_image) {
    CUmodule module;
    CUfunction function;
    uint64_t values[3] = {0};
    start("timing=1");
    OK(cuModuleLoadData(
        &module,
        PTX_HEADER ".entry unbound(.param .u8 a, .param .align 8 .b8 b[24], .param .f32 c) {ret;}\n"
                   ".entry spin(.param .u32 a) {ret;}"));
    expect_params(module, "unbound", 3, (const size_t[][2]){{0, 1}, {8, 24}, {32, 4}});
    for (int i = 0; i < 2; i++) {
        OK(cuModuleGetFunction(&function, module, i ? "spin" : "unbound"));
        GIVES(i ? 0 : 500, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, gpu[0].a,
                                          (void *[]){values, values, values}, NULL));
        expect_violation("launch");
    }
}
END_TEST

static const struct {
    const char *settings, *image;
    int result;
} loads[] = {
    {"device.arch=86", kernels_cubin, 209},
    {"device.arch=86", kernels_ptx, 0},
    {"device.arch=86", kernels_fatbin, 0},
    {"device.arch=86,no_jit=1", kernels_fatbin, 221},
    {"device.arch=70", kernels_fatbin, 209},
    {"device.arch=70", kernels_ptx, 218},
    {"driver_version=12040", kernels_ptx, 222},
    {"driver_version=12040", kernels_fatbin, 0},
    {"", "not PTX", 218},
    {"", "", 218},
    {"", PTX_HEADER ".entry k() { ret;", 218},
    {"", PTX_HEADER ".entry k() { nonsense here; }", 218},
    {"", PTX_HEADER ".entry k() { ret; }\xcd\xcd", 218}, /* as when the NUL is missing */
    {"", PTX_HEADER ".entry k() { ret; } junk", 218},
};

START_TEST(images_are_checked_and_logs_are_cut) {
    CUcontext context;
    CUmodule module = NULL;
    char log[17] = "????????????????";
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    for (int i = 0; i < COUNT_OF(loads); i++) {
        void *values[] = {log, (void *)8};
        configure(loads[i].settings);
        OK(cuInit(0));
        OK(cuDevicePrimaryCtxRetain(&context, 0));
        OK(cuCtxSetCurrent(context));
        int result = cuModuleLoadDataEx(&module, loads[i].image, 2, keys, values);
        ck_assert_msg(result == loads[i].result, "row %d gave %d", i, result);
        ck_assert_uint_eq((uintptr_t)values[1], result ? 7 : 0);
        ck_assert(strlen(log) == 7 && log[8] == '?');
    }
}
END_TEST

START_TEST(a_grid_runs_each_thread_once_with_copied_parameters) {
    enum { THREADS = 2 * 3 * 4 * 5 * 2 * 3 };
    start("");
    cudasim_hold(0);
    CUdeviceptr total = gpu[0].memory;
    size_t size = sizeof total;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &total, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    OK(cuMemsetD32Async(total, 0, 1, gpu[0].a));
    OK(cuLaunchKernel(kernel("tally"), 2, 3, 4, 5, 2, 3, 0, gpu[0].a, (void *[]){&total}, NULL));
    OK(cuLaunchKernel(kernel("tally"), 1, 1, 1, 1, 1, 1, 0, gpu[0].a, NULL, extra));
    GIVES(1, cuLaunchKernel(kernel("tally"), 1, 1, 1, 1, 1, 1, 0, gpu[0].a, (void *[]){&total},
                            extra));
    OK(cuMemcpyDtoHAsync(pinned, total, 4, gpu[0].a));
    total = 0;
    cudasim_release(0);
    OK(cuStreamSynchronize(gpu[0].a));
    ck_assert_uint_eq(pinned[0], THREADS * (THREADS + 1) / 2 + 1);
    finish();
}
END_TEST

START_TEST(launch_limits_are_ordinary_errors) {
    start("device.max_threads=256,device.max_shared=100");
    CUfunction nothing = kernel("nothing");
    OK(cuLaunchKernel(nothing, 1, 1, 1, 4, 1, 64, 100, gpu[0].a, NULL, NULL));
    GIVES(1, cuLaunchKernel(nothing, 0, 1, 1, 1, 1, 1, 0, gpu[0].a, NULL, NULL));
    GIVES(1, cuLaunchKernel(nothing, 1, 65536, 1, 1, 1, 1, 0, gpu[0].a, NULL, NULL));
    GIVES(1, cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 65, 0, gpu[0].a, NULL, NULL));
    GIVES(1, cuLaunchKernel(nothing, 1, 1, 1, 257, 1, 1, 0, gpu[0].a, NULL, NULL));
    GIVES(1, cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 101, gpu[0].a, NULL, NULL));
    GIVES(1, launch(gpu[0].a, "iota", NULL));
    expect_clean();
    use(1);
    GIVES(400, cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 0, gpu[1].a, NULL, NULL));
    expect_violation("context");
    finish();
}
END_TEST

START_TEST(the_linker_keeps_parameters_and_refuses_what_needs_no_compiling) {
    CUlinkState link;
    CUmodule module;
    void *cubin;
    start("");
    OK(cuLinkCreate(0, NULL, NULL, &link));
    GIVES(218, cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)kernels_ptx, 10, "", 0, NULL, NULL));
    expect_violation("module");
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)kernels_ptx, strlen(kernels_ptx) + 1, "", 0,
                     NULL, NULL));
    OK(cuLinkComplete(link, &cubin, NULL));
    OK(cuModuleLoadData(&module, cubin));
    OK(cuLinkDestroy(link));
    expect_params(module, "affine", 5,
                  (const size_t[][2]){{0, 8}, {8, 8}, {16, 4}, {20, 4}, {24, 4}});
    OK(cuModuleUnload(module));
    GIVES(400, cuLinkDestroy(link));
    expect_violation("handle");
    OK(cuLinkCreate(0, NULL, NULL, &link));
    GIVES(200, cuLinkAddData(link, CU_JIT_INPUT_FATBINARY, (void *)kernels_fatbin,
                             kernels_fatbin_size, "", 0, NULL, NULL));
    expect_violation("module");
    ck_assert_ptr_nonnull(strstr(cudasim_leaks(), "a link state"));
    OK(cuLinkDestroy(link));
    finish();
}
END_TEST

void add_kernel_tests(TCase *tests) {
    tcase_add_test(tests, the_linker_keeps_parameters_and_refuses_what_needs_no_compiling);
    tcase_add_loop_test(tests, every_format_gives_the_same_parameters, 0, 3);
    tcase_add_test(tests, a_module_loads_from_a_file);
    tcase_add_test(tests, a_binding_must_exist_and_match_its_image);
    tcase_add_test(tests, images_are_checked_and_logs_are_cut);
    tcase_add_test(tests, a_grid_runs_each_thread_once_with_copied_parameters);
    tcase_add_test(tests, launch_limits_are_ordinary_errors);
}
