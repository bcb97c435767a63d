/* Sharing the process with other CUDA code. conformance.c has what holds on any driver. */
#include "cuda/support/application.h"
#include "cuda/support/sim.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { WORDS = 64, BYTES = WORDS * sizeof(uint32_t) };

static lp_cuda_ptr words;
static uint32_t *host;

static void begin(int devices) {
    sim.queues = CUDASIM_MAX_QUEUES;
    start(devices);
    words = device_words(0, WORDS);
    host = pinned_words(0, WORDS);
    warm_up();
    enter_application(0);
}

static void own_gate(CUstream stream, int number) {
    launch_natively(stream, "gate", 1, (void *[]){&number});
}

#define EXPECT_UNFINISHED(task) EXPECT(lp_task_state(task) != LP_STATE_FINISHED)

/* ---- A task follows the application ---- */

SIM_VARIANTS(a_task_follows_a_stream_or_an_event_on_the_gpu, 3) {
    sim.default_stream = variant == 2;
    pool = new_shaped_pool(NO_WORKERS);
    begin(1);
    CUstream stream = variant == 2 ? NULL : own_stream;
    CUevent event;
    EXPECT_OK(cuEventCreate(&event, 0));
    own_gate(stream, 0);
    EXPECT_OK(cuMemsetD32Async(words, 7, WORDS, stream) || cuEventRecord(event, stream));
    lp_task *theirs = NULL;
    EXPECT_CUDA(variant == 1 ? lp_cuda_task_from_event(cuda, 0, event, NULL, &theirs)
                             : lp_cuda_task_from_stream(cuda, 0, stream, NULL, &theirs));
    own_gate(stream, 1); /* later work is no part of it */
    lp_task *read = DOWNLOAD(0, host, words, WORDS, AFTER(keep(theirs)));
    await_enqueued(0, read);
    EXPECT_UNFINISHED(theirs);
    cudasim_open_gate(0);
    EXPECT_DONE(read);
    EXPECT(is_series(host, WORDS, 7, 0));
    cudasim_open_gate(1);
    EXPECT_OK(cuEventDestroy(event) || cuStreamSynchronize(stream));
    leave_application();
}

SIM_TEST(imports_hold_up_nothing_else_and_any_number_may_be_joined) {
    enum { IMPORTS = 200 };
    settings.max_in_flight = 8;
    begin(1);
    own_gate(own_stream, 0);
    lp_task *theirs[IMPORTS];
    for (int i = 0; i < IMPORTS; i++)
        theirs[i] = import_stream(0, own_stream);
    counter calls = 0;
    lp_task *on_cpu = SUBMIT(pool, count_call, &calls, AFTER(theirs[0]));
    lp_task *joined = NOTHING(0, .after = theirs, .after_count = IMPORTS);
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(calls, 0);
    cudasim_open_gate(0);
    EXPECT_DONE(joined);
    EXPECT_DONE(on_cpu);
    uint64_t events = STATS(0).events;
    EXPECT_DONE(import_stream(0, own_stream));
    EXPECT_EQ(STATS(0).events, events);
    leave_application();
}

SIM_TEST(a_cancelled_import_ends_with_its_work_and_stops_its_children) {
    begin(1);
    own_gate(own_stream, 0);
    lp_group *group = new_group();
    lp_task *theirs;
    EXPECT_CUDA(
        lp_cuda_task_from_stream(cuda, 0, own_stream, GPU_OPTIONS(.group = group), &theirs));
    EXPECT_OK(lp_group_cancel(group));
    lp_task *child = NOTHING(0, AFTER(keep(theirs)));
    EXPECT_DONE(NOTHING(0));
    EXPECT_UNFINISHED(theirs);
    uint64_t launches = cudasim_calls("cuLaunchKernel");
    cudasim_open_gate(0);
    EXPECT_EQ(lp_wait(child), LP_ERR_CANCELLED);
    EXPECT_EQ(cudasim_calls("cuLaunchKernel"), launches);
    leave_application();
}

/* ---- The application follows a task ---- */

SIM_VARIANTS(a_stream_follows_a_task_with_no_wait_for_the_gpu, 2 * SHAPES) {
    pool = new_shaped_pool(variant / 2);
    begin(2);
    occupy_workers(pool, variant / 2);
    lp_task *gate = GATE(variant % 2, 0);
    lp_task *made = IOTA(0, words, WORDS, 3, AFTER(gate, SUBMIT(pool, succeed, NULL)));
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, own_stream, made));
    EXPECT_OK(cuMemcpyDtoHAsync(host, words, BYTES, own_stream));
    EXPECT_UNFINISHED(gate);
    cudasim_open_gate(0);
    leave_application();
    EXPECT(is_series(host, WORDS, 3, 1));
}

SIM_TEST(a_stream_follows_cpu_tasks_finished_ones_and_none) {
    begin(1);
    counter calls = 0;
    lp_task *done = NOTHING(0);
    EXPECT_DONE(done);
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, own_stream, done));
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, own_stream, NULL));
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, own_stream, SUBMIT(pool, count_call, &calls)));
    EXPECT_EQ(calls, 1);
    lp_task *skipped = NOTHING(0, AFTER(SUBMIT(pool, fail_plainly, NULL)));
    EXPECT_REFUSAL(lp_cuda_stream_wait_task(cuda, 0, own_stream, skipped), FAILURE, 0,
                   "the task gave");
    cudasim_fail("cuLaunchKernel", 1, 1, 701);
    lp_task *refused = NOTHING(0);
    EXPECT_REFUSAL(lp_cuda_stream_wait_task(cuda, 0, own_stream, refused), LP_ERR_GPU, 701,
                   "LAUNCH_OUT_OF_RESOURCES");
    EXPECT_EQ(STATS(0).stream_waits, 0);
    leave_application();
}

static int wait_in_a_callback(void *task, int device, lp_cuda_stream stream) {
    return lp_cuda_stream_wait_task(cuda, device, stream, task);
}

SIM_TEST(bad_streams_events_and_options_are_refused) {
    begin(2);
    lp_task *task = NULL, *latch = LATCH(pool), *gate = GATE(0, 0);
    EXPECT_REFUSAL(lp_cuda_task_from_stream(cuda, 0, own_stream, GPU_OPTIONS(AFTER(latch)), &task),
                   LP_ERR_INVALID, 0, "only a cleanup");
    EXPECT_REFUSAL(lp_cuda_task_from_stream(cuda, LP_CUDA_ANY, own_stream, NULL, &task),
                   LP_ERR_INVALID, 0, "no GPU -2");
    EXPECT_REFUSAL(lp_cuda_task_from_event(cuda, 0, NULL, NULL, &task), LP_ERR_INVALID, 0, "NULL");
    EXPECT_REFUSAL(lp_cuda_stream_wait_task(NULL, 0, own_stream, gate), LP_ERR_INVALID, 0, "NULL");
    EXPECT_EQ(lp_wait(CALLBACK(0, wait_in_a_callback, NOTHING(0, AFTER(latch)))), LP_ERR_DEADLOCK);

    cudasim_capture_globally(true);
    EXPECT_REFUSAL(lp_cuda_task_from_stream(cuda, 0, own_stream, NULL, &task), LP_ERR_STATE, 0,
                   "capturing");
    EXPECT_REFUSAL(lp_cuda_stream_wait_task(cuda, 0, own_stream, gate), LP_ERR_STATE, 0,
                   "capturing");
    cudasim_capture_globally(false);
    EXPECT_TEXT(cudasim_violations(), "");

    EXPECT_REFUSAL(lp_cuda_task_from_stream(cuda, 1, own_stream, NULL, &task), LP_ERR_GPU, 400,
                   "cuEventRecord");
    EXPECT_REFUSAL(lp_cuda_task_from_event(cuda, 0, (CUevent)own_stream, NULL, &task), LP_ERR_GPU,
                   400, "cuEventQuery");
    cudasim_clear_violations();
    EXPECT(!task);
    EXPECT_OK(lp_complete(latch, 0));
    cudasim_open_gate(0);
    EXPECT_DONE(NOTHING(1));
    leave_application();
}

SIM_TEST(after_a_fault_an_import_of_a_hung_stream_still_ends) {
    sim.waiter = CUDASIM_WAITER_HANGS;
    begin(2);
    lp_task *crash = CRASH(1, AFTER(GATE(1, 0)));
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, own_stream, crash));
    lp_task *theirs = import_stream(0, own_stream);
    cudasim_open_gate(0);
    EXPECT_FAILURE(theirs, LP_ERR_GPU, 700, "faulted");
    close_manager();
    excuse_leaks();
}

/* ---- Memory ---- */

/* Variant 2 is pinned in another device's context, and not as portable. */
SIM_VARIANTS(a_frame_that_the_application_pinned_takes_one_copy, 3) {
    const size_t count = 3 * MIB;
    begin(2);
    int device = variant == 2;
    void *frame = plain_words(count);
    EXPECT_OK(variant == 1 ? cuMemHostRegister(frame, 4 * count, 0)
                           : cuMemHostAlloc(&frame, 4 * count, 0));
    uint32_t *inside = fill_series(frame, count, 0) + 1;
    lp_cuda_ptr there = device_words(device, count);
    lp_task *last = IOTA(device, there, 1, 9, AFTER(UPLOAD(device, there, inside, count - 1)));
    EXPECT_DONE(DOWNLOAD(device, inside, there, count - 1, AFTER(last)));
    EXPECT(inside[0] == 9 && is_series(inside + 1, count - 2, 2, 1));
    EXPECT_EQ(STATS(device).uploads + STATS(device).downloads, 2);
    EXPECT_EQ(cudasim_calls("cuLaunchHostFunc") + log_lines_with(""), 0);
    EXPECT_OK(variant == 1 ? cuMemHostUnregister(frame) : cuMemFreeHost(frame));
    leave_application();
}

SIM_TEST(trimming_gives_back_spare_memory_and_released_modules_only) {
    begin(2);
    cudasim_stats before = STATS(0);
    lp_cuda_module *other;
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_ptx, kernels_ptx_size, NULL, &other));
    EXPECT_CUDA(lp_cuda_module_load(other, 0));
    lp_cuda_module_release(other);
    EXPECT_CUDA(lp_cuda_free(cuda, device_words(0, MIB)));
    EXPECT_CUDA(lp_cuda_free_host(cuda, pinned_words(0, MIB)));
    EXPECT_CUDA(lp_cuda_trim(cuda, 0));
    cudasim_stats after = STATS(0);
    EXPECT(after.device_bytes == before.device_bytes && after.pinned_bytes == before.pinned_bytes);
    EXPECT_EQ(after.modules, before.modules);
    EXPECT_REFUSAL(lp_cuda_trim(cuda, 2), LP_ERR_INVALID, 0, "no GPU 2");
    leave_application();
}

/* ---- Modules ---- */

SIM_TEST(a_launch_does_not_lower_the_shared_memory_that_the_application_allowed) {
    sim.device[0].max_shared = 100 * KIB;
    begin(1);
    CUfunction function;
    int allowed;
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    EXPECT_CUDA(lp_cuda_kernel_native(kernel_named("nothing"), 0, &function));
    EXPECT_OK(cuFuncSetAttribute(function, limit, 90 * KIB));
    lp_cuda_launch_config config = launch_config("nothing", 1, NULL, 0);
    config.shared = 60 * KIB;
    EXPECT_DONE(launch_task(0, config, NULL));
    EXPECT_OK(cuFuncGetAttribute(&allowed, limit, function));
    EXPECT_EQ(allowed, 90 * KIB);
    leave_application();
}

SIM_TEST(bad_requests_for_handles_are_refused) {
    start(1);
    lp_cuda_ptr address = 1;
    CUmodule native;
    CUfunction function;
    EXPECT_REFUSAL(lp_cuda_module_global(NULL, 0, "table", &address, NULL), LP_ERR_INVALID, 0,
                   "NULL");
    EXPECT_EQ(address, 0);
    EXPECT_REFUSAL(lp_cuda_module_global(module, 0, NULL, &address, NULL), LP_ERR_INVALID, 0,
                   "NULL");
    EXPECT_REFUSAL(lp_cuda_kernel_native(kernel_named("absent"), 0, &function), LP_ERR_GPU, 500,
                   "\"absent\"");
    EXPECT_REFUSAL(lp_cuda_kernel_native(NULL, 0, &function), LP_ERR_INVALID, 0, "NULL");
    EXPECT_REFUSAL(lp_cuda_module_native(module, 1, &native), LP_ERR_INVALID, 0, "no GPU 1");
    EXPECT_REFUSAL(lp_cuda_module_native(module, 0, NULL), LP_ERR_INVALID, 0, "NULL");
}

/* ---- Times and ranges ---- */

SIM_TEST(only_a_timed_task_that_has_run_has_a_time) {
    start(1);
    uint64_t ns;
    lp_task *gate = GATE(0, 0, .timed = 1), *plain = NOTHING(0);
    lp_task *skipped = NOTHING(0, AFTER(SUBMIT(pool, fail_plainly, NULL)), .timed = 1);
    EXPECT_DONE(plain);
    EXPECT_EQ(lp_wait(skipped), FAILURE);
    EXPECT_REFUSAL(lp_cuda_task_time(gate, &ns), LP_ERR_STATE, 0, "has not finished");
    EXPECT_REFUSAL(lp_cuda_task_time(plain, &ns), LP_ERR_STATE, 0, "no `timed`");
    EXPECT_REFUSAL(lp_cuda_task_time(NULL, &ns), LP_ERR_STATE, 0, "no `timed`");
    EXPECT_REFUSAL(lp_cuda_task_time(skipped, &ns), LP_ERR_STATE, 0, "did not run");
    EXPECT_REFUSAL(lp_cuda_task_time(gate, NULL), LP_ERR_INVALID, 0, "NULL");
    cudasim_fail("cuEventElapsedTime", 1, 1, 999);
    cudasim_open_gate(0);
    EXPECT_DONE(gate);
    EXPECT_REFUSAL(lp_cuda_task_time(gate, &ns), LP_ERR_STATE, 0, "gave no time");
    EXPECT_OK(lp_task_times(gate, NULL, &ns));
}

/* The gate stays shut for a hundred polls after the child is enqueued. */
SIM_TEST(a_tasks_time_leaves_out_its_wait_for_its_parents) {
    start(2);
    lp_task *child = SPIN(0, 2, AFTER(GATE(1, 0)), .timed = 1);
    await_enqueued(0, child);
    cudasim_await_calls("cuEventQuery", cudasim_calls("cuEventQuery") + 100);
    uint64_t opened = now_ns(), ns;
    cudasim_open_gate(0);
    EXPECT_DONE(child);
    EXPECT_CUDA(lp_cuda_task_time(child, &ns));
    EXPECT_GE(ns, 2 * MILLISECOND - 1000);
    EXPECT_LE(ns, now_ns() - opened);
}

SIM_VARIANTS(a_profiler_gets_a_range_for_each_task_and_a_missing_one_does_no_harm, 2) {
    setenv("NVTX_INJECTION64_PATH", variant ? "/no/such/profiler.so" : PROFILER, 1);
    start(1);
    EXPECT_DONE(NOTHING(0, .name = "100%s"));
    EXPECT_DONE(DOWNLOAD(0, pinned_words(0, 1), device_words(0, 1), 1));
    const char *ranges = dlsym(dlopen(PROFILER, RTLD_NOW), "profiler_ranges");
    EXPECT_TEXT(ranges, variant ? "" : "[kernel nothing of task \"100%s\"][download]");
}

SUITE("cuda interop")
