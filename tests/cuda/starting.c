/* CUDA that is missing, broken, half started, shutting down, or left behind by a fork. */
#include "cuda/support/sim.h"
#include "support/process.h"

#include <cuda.h>
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *opened_instead;
static bool checks_descriptors;

void *__real_dlopen(const char *name, int flags);
/* The linker also turns shared libraries to it, and so wants it visible. */
__attribute__((visibility("default"))) void *__wrap_dlopen(const char *name, int flags) {
    bool is_driver = name && strcmp(name, "libcuda.so.1") == 0;
    if (is_driver && checks_descriptors) {
        int file = open("/dev/null", O_RDWR | O_CLOEXEC);
        EXPECT(file > STDERR_FILENO && close(file) == 0);
    }
    return __real_dlopen(is_driver && opened_instead ? opened_instead : name, flags);
}

static void expect_no_gpu(int code, const char *reason) {
    cudasim_reset(&sim);
    cuda = (lp_cuda *)&sim;
    EXPECT_REFUSAL(lp_cuda_create(NULL, NULL, &cuda), LP_ERR_NO_GPU, code, reason);
    EXPECT(cuda == NULL);
    EXPECT_OK(run_as_task(new_shaped_pool(TWO_THREADS), succeed, NULL));
    EXPECT_EQ(log_lines_with(""), 0);
}

/* ---- The host's process ---- */

SIM_TEST(what_the_driver_opens_as_it_loads_takes_no_standard_descriptor) {
    checks_descriptors = true;
    EXPECT_OK(close(STDIN_FILENO));
    start(1);
    AWAIT(fcntl(STDIN_FILENO, F_GETFD) == -1); /* a new worker plugs it while it reads sysfs */
}

static bool check_if_gpu_thread(pid_t thread) {
    char path[64], name[32] = "";
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/comm", (int)thread);
    FILE *file = fopen(path, "re");
    bool is_ours = file && fgets(name, sizeof name, file) && strstr(name, "lp-gpu-");
    EXPECT(!file || fclose(file) == 0);
    if (!is_ours)
        return false;
    cpu_set_t own, process;
    EXPECT_OK(sched_getaffinity(thread, sizeof own, &own));
    EXPECT_OK(sched_getaffinity(0, sizeof process, &process));
    EXPECT(CPU_EQUAL(&own, &process) && sched_getscheduler(thread) == sched_getscheduler(0));
    return true;
}

static int start_from_the_background(void *arg) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    EXPECT_OK(sched_setaffinity(0, sizeof one, &one));
    EXPECT_OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    start(1);
    EXPECT_DONE(NOTHING(0));
    return succeed(arg);
}

SIM_TEST(gpu_threads_take_nothing_from_the_first_caller) {
    EXPECT_OK(join_thread(start_thread(start_from_the_background, NULL)));
    await_others_asleep();
    DIR *list = opendir("/proc/self/task");
    int gpu_threads = 0;
    for (const struct dirent *entry; (entry = readdir(list));)
        gpu_threads += check_if_gpu_thread((pid_t)strtol(entry->d_name, NULL, 10));
    closedir(list);
    EXPECT_GE(gpu_threads, 2); /* a thread of the driver may have the name of its creator */
}

/* ---- No GPU ---- */

SIM_TEST(no_library) {
    opened_instead = "libcuda-absent.so.1";
    expect_no_gpu(0, "no NVIDIA driver is installed");
}

SIM_TEST(a_library_that_is_no_driver) {
    opened_instead = "libm.so.6";
    expect_no_gpu(0, "lacks cuInit");
}

/* Where the toolkit comes with its stub, that is tried as well. */
SIM_TEST(the_toolkits_stub) {
    sim.profile = CUDASIM_STUB;
    expect_no_gpu(34, "the toolkit's stub");
    if (TOOLKIT_STUB[0]) {
        sim.profile = CUDASIM_NORMAL;
        opened_instead = TOOLKIT_STUB;
        expect_no_gpu(34, "the toolkit's stub");
    }
}

SIM_TEST(a_driver_that_does_not_start) {
    sim.profile = CUDASIM_NO_DEVICE;
    expect_no_gpu(100, "no device");
    sim.profile = CUDASIM_NOT_READY;
    expect_no_gpu(802, "not ready");
    sim.profile = CUDASIM_MISMATCH;
    expect_no_gpu(803, "does not match");
}

SIM_TEST(every_device_prohibited) {
    sim.device[0].compute_mode = 2;
    expect_no_gpu(0, "prohibits every device");
}

SIM_TEST(a_driver_that_is_too_old) {
    sim.driver_version = 11030;
    expect_no_gpu(0, "CUDA 11.4 or later");
    sim.driver_version = 0;
    strcpy(sim.missing, "cuEventQuery");
    expect_no_gpu(0, "lacks cuEventQuery");
}

SIM_TEST(a_later_try_may_succeed) {
    sim.profile = CUDASIM_NOT_READY;
    expect_no_gpu(802, "not ready");
    sim.profile = CUDASIM_NORMAL;
    start(1);
    EXPECT_DONE(NOTHING(0));
}

SIM_VARIANTS(newer_calls_are_optional, 2) {
    if (variant == 0)
        sim.driver_version = 11040;
    else
        strcpy(sim.missing, "cuFuncLoad:cuFuncGetParamInfo");
    start(1);
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_cubin, kernels_cubin_size, NULL, &module));
    run_pipeline((int[]){0}, 1);
}

/* ---- Undoing only what was done ---- */

SIM_TEST(a_pool_alone_never_touches_the_driver) {
    cudasim_reset(NULL);
    EXPECT_OK(run_as_task(new_shaped_pool(TWO_THREADS), succeed, NULL));
    EXPECT_OK(lp_cuda_destroy(NULL));
    EXPECT_EQ(cudasim_calls(NULL), 0);
}

SIM_TEST(an_unused_manager_has_nothing_to_undo) {
    pool = new_shaped_pool(NO_WORKERS);
    start(4);
    int threads = baseline_threads();
    kernel_named("nothing");
    uint64_t calls = cudasim_calls(NULL);
    EXPECT_LE(process_threads(), threads);
    close_manager();
    EXPECT_EQ(cudasim_calls(NULL), calls);
    EXPECT_EQ(cudasim_calls("cuDevicePrimaryCtxRetain"), 0);
}

SIM_TEST(half_opened_streams_and_events_are_undone) {
    start(2);
    cudasim_fail("cuStreamCreateWithPriority", 3, 1, 2);
    EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, 2, "cuStreamCreateWithPriority failed on GPU 0");
    cudasim_fail("cuEventCreate", 5, 1, 2);
    EXPECT_FAILURE(NOTHING(1), LP_ERR_GPU, 2, "cuEventCreate failed on GPU 1");
    EXPECT_EQ(STATS(0).streams, 2);
    EXPECT_EQ(STATS(1).events, 4);
}

SIM_TEST(a_driver_that_shuts_down_first_is_left_quietly) {
    start(2);
    run_pipeline((int[]){0, 1}, 2);
    cudasim_begin_exit();
    EXPECT_FAILURE(IOTA(0, 8, 1, 0), LP_ERR_GPU, 4, "DEINITIALIZED");
    close_manager();
    EXPECT_EQ(log_lines_with(""), 0);
    excuse_leaks(); /* nothing could be freed */
}

static int exit_with_work_in_flight(void *arg) {
    (void)arg;
    sim.exits_late = variant;
    start(1);
    lp_task *gate = GATE(0, 0);
    await_enqueued(0, gate);
    exit(7);
}

VARIANT_TEST(exit_with_a_live_manager_neither_hangs_nor_crashes, 2) {
    EXPECT_EQ(run_in_child(exit_with_work_in_flight, NULL), 7);
}

/* ---- Forking ---- */

static lp_cuda_ptr inherited_memory;
static lp_cuda_launch_config inherited_launch;

#define EXPECT_FORKED(call) EXPECT_REFUSAL(call, LP_ERR_NO_GPU, 0, "forked after CUDA")

static int use_in_child(void *unfinished) {
    uint64_t calls = cudasim_calls(NULL);
    lp_cuda *second;
    lp_cuda_kernel *kernel;
    lp_cuda_ptr memory;
    EXPECT_FORKED(lp_cuda_create(NULL, NULL, &second));
    EXPECT_FORKED(lp_cuda_devices(cuda));
    EXPECT_FORKED(lp_cuda_launch(cuda, 0, &inherited_launch, NULL, NULL));
    EXPECT_FORKED(lp_cuda_download(cuda, 0, &memory, inherited_memory, 4, NULL, NULL));
    EXPECT_FORKED(lp_cuda_alloc(cuda, 0, 4, &memory));
    EXPECT_FORKED(lp_cuda_free(cuda, inherited_memory));
    EXPECT_FORKED(lp_cuda_pin(cuda, 0, &memory, 4));
    EXPECT_FORKED(lp_cuda_module_load(module, 0));
    EXPECT_FORKED(lp_cuda_module_kernel(module, "iota", &kernel));
    EXPECT_EQ(lp_wait(unfinished), LP_ERR_FORKED);
    lp_cuda_module_release(module);
    EXPECT_OK(lp_cuda_destroy(cuda));
    EXPECT_OK(run_as_task(pool, succeed, NULL));
    EXPECT_EQ(cudasim_calls(NULL), calls);
    return 0;
}

SIM_TEST(a_forked_child_makes_no_driver_call) {
    pool = new_shaped_pool(NO_WORKERS);
    start(1);
    inherited_memory = device_words(0, 1);
    inherited_launch = launch_config("nothing", 1, NULL, 0);
    lp_task *gate = GATE(0, 0);
    await_enqueued(0, gate);
    EXPECT_OK(run_in_child(use_in_child, gate));
    cudasim_open_gate(0);
    EXPECT_DONE(gate);
}

static int create_in_child(void *arg) {
    EXPECT_REFUSAL(lp_cuda_create(arg, NULL, &cuda), LP_ERR_NO_GPU, 3, "forked after CUDA");
    return 0;
}

SIM_TEST(a_fork_after_the_applications_cuinit_is_explained) {
    cudasim_reset(NULL);
    EXPECT_OK(cuInit(0));
    EXPECT_OK(run_in_child(create_in_child, NULL));
}

SUITE("cuda starting")
