/* Sticky faults, however the driver lets them surface. */
#include "cuda/support/sim.h"
#include "support/scratch.h"

#include <pool/io.h>
#include <sys/stat.h>

#define EXPECT_FAULT(task)                                                                         \
    EXPECT_FAILURE(task, LP_ERR_GPU, 700, "faulted: CUDA_ERROR_ILLEGAL_ADDRESS")

static void expect_one_report(void) {
    close_manager();
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("faulted"), 1);
    EXPECT_EQ(log_lines_with(""), 1);
}

SIM_TEST(the_report_names_the_device_and_the_tasks_in_flight) {
    start(2);
    lp_cuda_ptr words = device_words(1, 4);
    uint32_t *host = pinned_words(1, 4);
    lp_task *bystander = GATE(0, 1, .name = "bystander");
    lp_task *crash = CRASH(1, AFTER(GATE(1, 0)), .name = "tile\n7");
    lp_task *fetch = DOWNLOAD(1, host, words, 4, AFTER(crash));
    AWAIT(cudasim_calls("cuEventRecord") == 4);
    cudasim_open_gate(0);
    EXPECT_FAULT(fetch);
    EXPECT_EQ(log_lines_with("GPU 1 (Simulated GPU 1"), 1);
    EXPECT_EQ(log_lines_with("kernel poke of task \"tile"), 1);
    EXPECT_EQ(log_lines_with("download on GPU 1, kernel gate of task \"bystander\" on GPU 0"), 1);
    cudasim_open_gate(1);
    EXPECT_DONE(bystander);
    expect_one_report();
}

SIM_VARIANTS(a_thousand_detached_tasks_and_teardown_add_no_line, 8) {
    sim.fault_hits_process = variant & 1;
    sim.fault_delay = variant & 2 ? 25 : 0;
    sim.release_clears_fault = variant >> 2;
    start(2);
    run_pipeline((int[]){0, 1}, 2);
    lp_cuda_launch_config nothing = launch_config("nothing", 1, NULL, 0);
    lp_task *crash = CRASH(0);
    for (int i = 0; i < 1000; i++)
        EXPECT_CUDA(lp_cuda_launch(cuda, i % 2, &nothing, NULL, NULL));
    EXPECT_FAULT(crash);
    expect_one_report();
}

SIM_TEST(afterwards_nothing_reaches_a_gpu) {
    start(3);
    lp_cuda_ptr memory = device_words(1, 1);
    lp_task *latch = LATCH(pool), *held = NOTHING(1, AFTER(latch));
    EXPECT_FAULT(CRASH(0));
    uint64_t calls = calls_but_entries();
    struct outcome outcome = {0};
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_FAULT(held);
    EXPECT_FAULT(IOTA(0, 8, 1, 0)); /* a kernel that is looked up only now */
    EXPECT_FAULT(NOTHING(2, .cleanup = note_cleanup, .cleanup_arg = &outcome));
    EXPECT_OUTCOME(outcome, 0, LP_ERR_GPU);
    EXPECT_CUDA(lp_cuda_free(cuda, memory));
    EXPECT_REFUSAL(lp_cuda_alloc(cuda, 1, 4, &memory), LP_ERR_GPU, 700, "faulted");
    EXPECT_REFUSAL(lp_cuda_module_load(module, 2), LP_ERR_GPU, 700, "faulted");
    EXPECT_EQ(calls_but_entries(), calls);
    expect_one_report();
}

SIM_TEST(dependants_fail_and_independent_cpu_tasks_and_writes_finish) {
    enter_scratch_folder();
    start(1);
    lp_task *crash = CRASH(0), *lost, *saved;
    EXPECT_OK(lp_write_copy(pool, "lost", "frame", 5, &(lp_write_options){AFTER(crash)}, &lost));
    await_finished(crash);
    lp_task *encoded = SUBMIT(pool, succeed, NULL);
    EXPECT_OK(
        lp_write_copy(pool, "saved", "frame", 5, &(lp_write_options){AFTER(encoded)}, &saved));
    EXPECT_FAULT(SUBMIT(pool, never_run, NULL, AFTER(crash)));
    EXPECT_FAULT(keep(lost));
    EXPECT_DONE(keep(saved));
    struct stat file;
    EXPECT(stat("lost", &file) != 0 && stat("saved", &file) == 0 && file.st_size == 5);
    expect_one_report();
    remove_scratch_folder();
}

SIM_TEST(a_healthy_devices_work_is_waited_for_however_long) {
    settings.overrun_ns = MILLISECOND;
    start(2);
    lp_task *gate = GATE(1, 0);
    AWAIT(STATS(1).pending == 1);
    EXPECT_FAULT(CRASH(0));
    EXPECT_EQ(lp_wait_timeout(gate, 30 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_open_gate(0);
    EXPECT_DONE(gate);
}

/* Device 1 waits for the crash on device 0, and device 2 for that. */
SIM_VARIANTS(waits_return_whether_other_devices_run_fail_or_hang, 6) {
    sim.waiter = variant % 3;
    sim.queues = variant / 3 ? 1 : 8;
    sim.free_waits = sim.pinning_waits = sim.module_waits = 1;
    settings.overrun_ns = sim.waiter == CUDASIM_WAITER_HANGS ? 100 * MILLISECOND : 0;
    start(3);
    lp_cuda_ptr words = device_words(2, 4);
    uint32_t *host = pinned_words(2, 4);
    EXPECT_DONE(DOWNLOAD(2, host, words, 4, AFTER(IOTA(2, words, 4, 0))));
    warm_up();
    cudasim_hold(0);
    lp_task *second = NOTHING(1, AFTER(CRASH(0)));
    lp_task *third = DOWNLOAD(2, host, words, 4, AFTER(second));
    await_enqueued(1, third);
    lp_task *unrelated = NOTHING(1);
    cudasim_release(0);
    EXPECT_EQ(lp_wait(third), LP_ERR_GPU); /* a waiter that fails may be seen first, with 719 */
    int status = lp_wait(unrelated);
    EXPECT(status == 0 || status == LP_ERR_GPU);
    close_manager();
    EXPECT_EQ(log_lines_with("faulted"), 1);
    if (sim.waiter == CUDASIM_WAITER_HANGS) { /* what the hung work may use is left on purpose */
        EXPECT_EQ(STATS(CUDASIM_ALL).retains, 3);
        EXPECT_EQ(cudasim_calls("cuMemFree") + cudasim_calls("cuMemFreeHost"), 0);
        excuse_leaks();
    }
}

static counter holding;

static int hold_the_submit_thread(void *until, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    holding++;
    await_finished(until);
    return 0;
}

/* As a module's first load might, the callback outlasts the time that a hung device is given. */
SIM_TEST(a_task_enqueued_behind_abandoned_work_is_given_up_too) {
    sim.waiter = CUDASIM_WAITER_HANGS;
    settings.overrun_ns = 20 * MILLISECOND;
    start(2);
    warm_up();
    cudasim_hold(0);
    lp_task *hung = NOTHING(1, AFTER(CRASH(0)));
    lp_task *late = CALLBACK(1, hold_the_submit_thread, hung, AFTER(hung));
    await_count(&holding, 1);
    cudasim_release(0);
    EXPECT_FAULT(late);
    close_manager();
    excuse_leaks();
}

SIM_VARIANTS(every_sticky_code_stops_the_manager, 4) {
    static const int codes[] = {214, 702, 710, 719};
    start(1);
    cudasim_fault("cuLaunchKernel", 1, codes[variant]);
    EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, codes[variant], "faulted");
    EXPECT_FAILURE(NOTHING(0), LP_ERR_GPU, codes[variant], "faulted");
    expect_one_report();
}

SIM_TEST(the_applications_fault_is_noticed_by_an_allocation) {
    start(1);
    lp_cuda_ptr memory = device_words(0, 1);
    cudasim_fault_now(0, 700);
    EXPECT_REFUSAL(lp_cuda_alloc(cuda, 0, 4, &memory), LP_ERR_GPU, 700, "faulted");
    EXPECT_EQ(log_lines_with("0 in flight"), 1);
    expect_one_report();
}

static counter lines;

static void log_and_use_the_manager(void *arg, const char *line) {
    (void)arg, (void)line;
    lp_cuda_ptr memory;
    EXPECT_EQ(lp_cuda_alloc(cuda, 0, 4, &memory), LP_ERR_GPU);
    EXPECT_CUDA(lp_cuda_submit(cuda, 0, NULL, NULL, NULL, NULL));
    EXPECT_EQ(lp_cuda_destroy(cuda), LP_ERR_DEADLOCK);
    lines++;
}

SIM_TEST(the_log_callback_may_use_the_manager) {
    start(1);
    lp_set_log(log_and_use_the_manager, NULL);
    EXPECT_FAULT(CRASH(0));
    EXPECT_EQ(lines, 1);
}

SIM_TEST(events_that_never_answer_count_as_a_fault) {
    sim.timing = CUDASIM_AT_ONCE;
    start(1);
    cudasim_fail("cuEventQuery", 1, 0, 999);
    EXPECT_FAILURE(CALLBACK(0, NULL, NULL), LP_ERR_GPU, 999, "faulted");
    expect_one_report();
    EXPECT_EQ(STATS(0).retains, 1); /* for all that it knows, the work still runs */
    excuse_leaks();
}

SUITE("cuda faults")
