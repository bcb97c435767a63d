/* Start-up, symbols, devices, contexts, and programs that do not know of the simulator. */
#include "rig.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

START_TEST(profiles_refuse_to_start) {
    static const int results[] = {[CUDASIM_STUB] = 34,
                                  [CUDASIM_NO_DEVICE] = 100,
                                  [CUDASIM_NOT_READY] = 802,
                                  [CUDASIM_MISMATCH] = 803};
    int count = -7, version = -7;
    cudasim_reset(&(cudasim_config){.profile = _i});
    GIVES(results[_i], cuInit(0));
    GIVES(_i == CUDASIM_STUB ? 34 : 0, cuDriverGetVersion(&version));
    ck_assert_int_eq(version, _i == CUDASIM_STUB ? -7 : 13000);
    expect_clean();
    GIVES(_i == CUDASIM_STUB ? 34 : 3, cuDeviceGetCount(&count));
    ck_assert_int_eq(count, -7);
    if (_i != CUDASIM_STUB)
        expect_violation("init");
}
END_TEST

static void *look_up(const char *name, int version) {
    void *function = &function;
    OK(cuGetProcAddress(name, &function, version, 0, NULL));
    return function;
}

START_TEST(symbols_go_by_version) {
    void *function;
    const char *name;
    configure("");
    ck_assert_ptr_eq(look_up("cuMemAlloc", 3020), dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    ck_assert_ptr_eq(look_up("cuMemAlloc", 3010), dlsym(RTLD_DEFAULT, "cuMemAlloc"));
    ck_assert_ptr_eq(look_up("cuCtxGetDevice", 2000), dlsym(RTLD_DEFAULT, "cuCtxGetDevice"));
    ck_assert_ptr_eq(look_up("cuCtxGetDevice", 13000), dlsym(RTLD_DEFAULT, "cuCtxGetDevice_v2"));
    ck_assert_ptr_null(look_up("cuNoSuchCall", 13000));
    ck_assert_ptr_null(look_up("cuFuncLoad", 12030));
    OK(cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name));
    ck_assert_str_eq(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
    expect_clean();
    GIVES(801, ((CUresult(*)(void))look_up("cuMemAlloc", 2000))());
    expect_violation("abi: cuMemAlloc");

    configure("driver_version=11040,missing=cuEventQuery:cuMemFree");
    GIVES(1, cuGetProcAddress("cuFuncLoad", &function, 12040, 0, NULL));
    ck_assert_ptr_null(look_up("cuMemFree", 3020));
    ck_assert_ptr_nonnull(look_up("cuMemFreeHost", 2000));
    GIVES(801, cuFuncLoad(NULL));
    expect_violation("abi");
}
END_TEST

START_TEST(a_forked_child_and_an_exiting_process_are_refused) {
    int status;
    configure("");
    OK(cuInit(0));
    pid_t child = fork();
    if (child == 0)
        _exit(cuInit(0) == 3 && strncmp(cudasim_violations(), "fork", 4) == 0 ? 0 : 1);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    cudasim_begin_exit();
    GIVES(4, cuDeviceGetCount(&status));
    expect_clean();
}
END_TEST

static int attribute(CUdevice_attribute which, CUdevice device) {
    int value;
    OK(cuDeviceGetAttribute(&value, which, device));
    return value;
}

START_TEST(devices_differ_and_are_renumbered) {
    cudasim_config config = {.devices = 16, .visible_devices = "15,GPU-02,3,16,0"};
    config.device[15] = (cudasim_device){.arch = 89, .watchdog = 1, .peers = 1 << 2};
    config.device[2] = (cudasim_device){.compute_mode = 2, .pci_bus = 0xab};
    config.device[3] = (cudasim_device){.taken = 1, .pci_bus = -1};
    cudasim_reset(&config);
    int count, can;
    char bus[13];
    CUuuid uuid;
    CUcontext context;
    OK(cuInit(0));
    OK(cuDeviceGetCount(&count));
    ck_assert_int_eq(count, 3);
    ck_assert_int_eq(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0), 9);
    ck_assert_int_eq(attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 0), 1);
    ck_assert_int_eq(attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 1), 0);
    OK(cuDeviceGetUuid(&uuid, 0));
    ck_assert_int_eq(uuid.bytes[0], 15);
    OK(cuDeviceGetPCIBusId(bus, sizeof bus, 1));
    ck_assert_str_eq(bus, "0000:AB:00.0");
    GIVES(801, cuDeviceGetPCIBusId(bus, sizeof bus, 2));
    OK(cuDeviceCanAccessPeer(&can, 0, 1));
    ck_assert_int_eq(can, 1);
    OK(cuDeviceCanAccessPeer(&can, 1, 0));
    ck_assert_int_eq(can, 0);
    GIVES(999, cuDevicePrimaryCtxRetain(&context, 1));
    GIVES(46, cuDevicePrimaryCtxRetain(&context, 2));
    GIVES(101, cuDevicePrimaryCtxRetain(&context, 3));
    expect_clean();
}
END_TEST

START_TEST(bad_settings_are_refused) {
    static const char *const bad[] = {"devics=2",         "devices",          "devices=2x",
                                      "device16.arch=80", "device.archer=80", "=1"};
    for (int i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!cudasim_parse(&(cudasim_config){0}, bad[i]), "%s", bad[i]);
    configure("devices=17");
    expect_violation("usage");
    cudasim_fail("cuMemAlloc_v2", 1, 1, 2);
    expect_violation("usage");
}
END_TEST

static void *allocate_without_context(void *result) {
    *(CUresult *)result = cuMemAlloc(&(CUdeviceptr){0}, 1);
    return NULL;
}

START_TEST(each_thread_has_its_own_stack) {
    pthread_t thread;
    CUresult result;
    CUcontext popped;
    start("");
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_without_context, &result), 0);
    pthread_join(thread, NULL);
    GIVES(201, result);
    expect_violation("context");
    OK(cuCtxPushCurrent(gpu[1].context));
    ck_assert_int_eq(cudasim_context_depth(), 2);
    ck_assert_ptr_nonnull(strstr(cudasim_leaks(), "not popped"));
    GIVES(400, launch(gpu[0].a, "nothing", NULL));
    expect_violation("context");
    OK(cuCtxPopCurrent(&popped));
    ck_assert_ptr_eq(popped, gpu[1].context);
    OK(cuCtxPopCurrent(NULL));
    GIVES(201, cuCtxPopCurrent(NULL));
    expect_violation("context");
    use(0);
    finish();
}
END_TEST

START_TEST(the_last_release_destroys_and_reports_what_is_left) {
    start("");
    OK(cuDevicePrimaryCtxRelease(0));
    ck_assert_ptr_nonnull(strstr(cudasim_leaks(), "pinned memory of device 0"));
    ck_assert_ptr_nonnull(strstr(cudasim_leaks(), "device 1 is still retained"));
    ck_assert_uint_eq(cudasim_get_stats(0).streams, 0);
    ck_assert_uint_eq(cudasim_get_stats(ALL).streams, 2);
    expect_clean();
    GIVES(709, cuMemAlloc(&(CUdeviceptr){0}, 1));
    GIVES(201, cuDevicePrimaryCtxRelease(0));
    expect_violation("context");
    GIVES(400, cuStreamQuery(gpu[0].a));
    GIVES(400, cuStreamQuery((CUstream)gpu[1].event));
    expect_violation("handle");
    use(1);
    OK(await_gate(gpu[1].a, 0));
    OK(cuDevicePrimaryCtxRelease(1));
    expect_violation("in-use");
}
END_TEST

START_TEST(calls_that_disturb_the_application_are_flagged) {
    CUstream stream;
    start("");
    GIVES(801, cuDevicePrimaryCtxReset(0));
    expect_violation("context");
    GIVES(801, cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
    expect_violation("context");
    GIVES(801, cuCtxSynchronize());
    expect_violation("stream");
    GIVES(1, cuStreamCreate(&stream, 0));
    expect_violation("stream");
    GIVES(400, launch(NULL, "nothing", NULL));
    expect_violation("stream");

    cudasim_capture_globally(true);
    GIVES(900, cuStreamQuery(gpu[0].a));
    expect_violation("capture");
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    ck_assert_int_eq(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    finish();
}
END_TEST

/* plain_program.c prints its device count and a value from the GPU. */
static const struct {
    const char *environment, *argument, *output;
    int status;
} runs[] = {
    {"CUDASIM=devices=8,fail_on_leaks=1,shuffle=5", "", "8 devices, 42\n", 0},
    {"CUDASIM=devices=8 CUDA_VISIBLE_DEVICES=7,1", "", "2 devices, 42\n", 0},
    {"CUDA_VISIBLE_DEVICES=", "", "error 100\n", 1},
    {"CUDASIM=fail=cuMemAlloc:1:2", "", "error 2\n", 1},
    {"CUDASIM=fault=cuLaunchKernel:1:714,timing=1", "", "error 714\n", 1},
    {"CUDASIM=nonsense", "", "cannot understand", CUDASIM_EXIT_STATUS},
    {"CUDASIM_KERNELS=", "", "cudasim: launch: ", CUDASIM_EXIT_STATUS},
    {"CUDASIM=fail_on_leaks=1", "leak", "leak: device memory", CUDASIM_EXIT_STATUS},
    {"CUDASIM=exits_late=0", "late", "at exit: 4\n", 0},
    {"CUDASIM=exits_late=1", "late", "at exit: 0\n", 0},
    {ON_CUDANULL " CUDANULL_DEVICES=3", "", "3 devices, 0\n", 0},
};

START_TEST(a_plain_program_is_configured_by_its_environment) {
    char command[4096], output[4096] = "";
    unsetenv("CUDASIM");
    unsetenv("CUDA_VISIBLE_DEVICES");
    snprintf(command, sizeof command, "%s %s %s %s 2>&1", ON_CUDASIM, runs[_i].environment,
             PLAIN_PROGRAM, runs[_i].argument);
    FILE *program = popen(command, "r");
    ck_assert_ptr_nonnull(program);
    ck_assert_uint_gt(fread(output, 1, sizeof output - 1, program), 0);
    int status = pclose(program);
    ck_assert_msg(strstr(output, runs[_i].output), "%s", output);
    ck_assert(WIFEXITED(status));
    ck_assert_int_eq(WEXITSTATUS(status), runs[_i].status);
}
END_TEST

void add_process_tests(TCase *tests) {
    tcase_add_loop_test(tests, profiles_refuse_to_start, CUDASIM_STUB, CUDASIM_MISMATCH + 1);
    tcase_add_test(tests, symbols_go_by_version);
    tcase_add_test(tests, a_forked_child_and_an_exiting_process_are_refused);
    tcase_add_test(tests, devices_differ_and_are_renumbered);
    tcase_add_test(tests, bad_settings_are_refused);
    tcase_add_test(tests, each_thread_has_its_own_stack);
    tcase_add_test(tests, the_last_release_destroys_and_reports_what_is_left);
    tcase_add_test(tests, calls_that_disturb_the_application_are_flagged);
    tcase_add_loop_test(tests, a_plain_program_is_configured_by_its_environment, 0, COUNT_OF(runs));
}
