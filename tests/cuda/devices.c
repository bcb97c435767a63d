/* Listing devices, and sharing their contexts with the application. */
#include "base/alloc.h"
#include "cuda/driver/system.h"
#include "cuda/support/sim.h"
#include "support/scratch.h"

#include <cuda.h>
#include <stdio.h>
#include <sys/stat.h>

static lp_cuda_info info_of(int device) {
    lp_cuda_info info;
    EXPECT_CUDA(lp_cuda_device_info(cuda, device, &info));
    return info;
}

SIM_TEST(unlike_devices_are_described) {
    sim.device[1] = (cudasim_device){.arch = 120, .memory_mib = 5000, .watchdog = 1};
    sim.device[2].compute_mode = 2;
    start(16);
    EXPECT_EQ(lp_cuda_devices(cuda), 16);
    lp_cuda_info second = info_of(1);
    EXPECT_CONTAINS(second.name, "GPU 1");
    EXPECT_EQ(second.capability, 120);
    EXPECT_EQ(second.memory, 5000 * MIB);
    EXPECT(second.watchdog && !second.prohibited && second.multiprocessors > 0);
    EXPECT(!info_of(2).watchdog && info_of(2).prohibited);
    CUuuid uuid;
    EXPECT_OK(cuDeviceGetUuid(&uuid, 1));
    EXPECT_OK(memcmp(&uuid, second.uuid, sizeof uuid));
    EXPECT_EQ(STATS(CUDASIM_ALL).retains, 0);
}

SIM_TEST(a_renumbered_device_keeps_its_uuid) {
    start(3);
    lp_cuda_info third = info_of(2);
    finish();
    strcpy(sim.visible_devices, "2,0");
    start(3);
    EXPECT_EQ(lp_cuda_devices(cuda), 2);
    lp_cuda_info first = info_of(0);
    EXPECT_OK(memcmp(first.uuid, third.uuid, sizeof third.uuid));
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(STATS(2).kernels, 1);
}

SIM_TEST(a_device_without_a_bus_id_is_near_all_cpus) {
    sim.device[0].pci_bus = -1;
    start(1);
    lp__cpu_set allowed;
    EXPECT(lp__process_cpus(&allowed));
    lp_cuda_info info = info_of(0);
    size_t listed = 0;
    for (unsigned cpu = 0; cpu < LP_MAX_CPUS; cpu++)
        if (allowed.words[cpu / 64] >> cpu % 64 & 1)
            EXPECT(listed < info.cpu_count && info.cpus[listed++] == cpu);
    EXPECT_EQ(listed, info.cpu_count);
}

/* Of CPUs 1, 2, 5 and 65. */
static void expect_near(const char *bus_id, const char *cpu_list, const char *wanted) {
    FILE *file = fopen("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "w");
    EXPECT(file && fputs(cpu_list, file) >= 0 && fclose(file) == 0);
    size_t count;
    unsigned *cpus = lp__cpus_near(".", bus_id, &(lp__cpu_set){{0x26, 0x2}}, &count);
    char found[64] = "";
    for (size_t i = 0; i < count; i++)
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), " %u", cpus[i]);
    lp__free(cpus);
    EXPECT_TEXT(found, wanted);
}

TEST(nearby_cpus_come_from_sysfs) {
    static const char *const folders[] = {"sys", "sys/bus", "sys/bus/pci", "sys/bus/pci/devices",
                                          "sys/bus/pci/devices/0000:3b:00.0"};
    static const char *const unusable[] = {"", "\n", "8-15\n", "2-1", "2,", "2-", "2x", "2-99999"};
    static const char *const unknown[] = {"", "0000:3C:00.0", "0000:3B", "../0000:3b:00.0"};
    enter_scratch_folder();
    for (size_t i = 0; i < LENGTH(folders); i++)
        EXPECT_OK(mkdir(folders[i], 0700));
    expect_near("0000:3B:00.0", "0-1,4-5,64-127\n", " 1 5 65");
    expect_near("00000000:3B:00.0", "2\n", " 2");
    for (size_t i = 0; i < LENGTH(unusable); i++)
        expect_near("0000:3B:00.0", unusable[i], " 1 2 5 65");
    for (size_t i = 0; i < LENGTH(unknown); i++)
        expect_near(unknown[i], "2\n", " 1 2 5 65");
    remove_scratch_folder();
}

/* ---- Contexts ---- */

SIM_TEST(only_devices_in_use_are_retained) {
    start(8);
    EXPECT_DONE(NOTHING(5));
    device_words(2, 1);
    for (int device = 0; device < 8; device++)
        EXPECT_EQ(STATS(device).retains, device == 2 || device == 5);
    EXPECT_EQ(STATS(2).streams, 0);
    EXPECT_LE(STATS(5).streams, 8);
}

static int first_use(void *number) {
    if (AS_NUMBER(number) % 2)
        EXPECT_CUDA(lp_cuda_module_load(module, 0));
    return lp_wait(IOTA(0, device_words(0, 8), 8, 0));
}

SIM_VARIANTS(racing_first_uses_retain_once, 8) {
    start_shuffled(1);
    run_threads(6, first_use);
    EXPECT_EQ(STATS(0).retains, 1);
}

SIM_TEST(a_device_that_cannot_be_had_fails_only_its_own_work) {
    sim.device[0].compute_mode = 2;
    sim.device[1] = (cudasim_device){.compute_mode = 3, .taken = 1};
    start(3);
    EXPECT_REFUSAL(lp_cuda_submit(cuda, 0, NULL, NULL, NULL, NULL), LP_ERR_NO_GPU, 0, "prohibits");
    EXPECT_REFUSAL(lp_cuda_module_load(module, 1), LP_ERR_GPU, 46, "DEVICE_UNAVAILABLE");
    EXPECT_FAILURE(NOTHING(1), LP_ERR_GPU, 46, "cuDevicePrimaryCtxRetain failed on GPU 1");
    run_pipeline((int[]){2}, 1);
}

static CUcontext applications;

SIM_TEST(the_callers_context_and_capture_mode_are_left_alone) {
    start(2);
    EXPECT_OK(cuDevicePrimaryCtxRetain(&applications, 1));
    EXPECT_OK(cuCtxPushCurrent(applications));
    run_pipeline((int[]){0, 1}, 2);
    close_manager();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUcontext current;
    EXPECT_OK(cuCtxPopCurrent(&current));
    EXPECT(current == applications);
    EXPECT_EQ(STATS(1).retains, 1);
    EXPECT_OK(cuDevicePrimaryCtxRelease(1));
}

static int switch_device(void *arg, int device, lp_cuda_stream stream) {
    (void)arg, (void)stream;
    CUdevice current;
    EXPECT_OK(cuCtxGetDevice(&current));
    EXPECT_EQ(current, device);
    return (int)cuCtxSetCurrent(applications);
}

SIM_TEST(a_callback_may_change_the_current_device) {
    start(2);
    EXPECT_OK(cuDevicePrimaryCtxRetain(&applications, 0));
    lp_task *first = CALLBACK(1, switch_device, NULL);
    EXPECT_DONE(CALLBACK(1, switch_device, NULL, AFTER(NOTHING(1, AFTER(first)))));
    EXPECT_OK(cuDevicePrimaryCtxRelease(0));
}

SIM_TEST(another_threads_graph_capture_is_not_broken) {
    start(2);
    cudasim_capture_globally(true);
    run_pipeline((int[]){0, 1}, 2);
}

SIM_TEST(two_managers_share_a_device_and_follow_each_other) {
    start(1);
    lp_cuda_ptr words = device_words(0, 16);
    lp_task *gate = GATE(0, 0), *filled = IOTA(0, words, 16, 3, AFTER(gate));
    lp_cuda *first = cuda;
    open_manager(settings);
    uint32_t *host = plain_words(16);
    lp_task *fetched = DOWNLOAD(0, host, words, 16, AFTER(filled));
    cudasim_open_gate(0);
    EXPECT_DONE(fetched);
    EXPECT(is_series(host, 16, 3, 1));
    EXPECT_EQ(STATS(0).retains, 2);
    EXPECT_CUDA(lp_cuda_destroy(first));
}

SUITE("cuda devices")
