/* Caps on work in flight, kernels that overrun, and a driver that blocks. */
#include "cuda/state.h"
#include "cuda/support/sim.h"

static void flood(int device, int count) {
    for (int i = 0; i < count; i++)
        NOTHING(device, .priority = LP_PRIORITY_HIGH); /* which may fill the whole window */
}

SIM_VARIANTS(work_in_flight_is_capped_more_tightly_with_a_watchdog, 3) {
    static const unsigned asked[] = {0, 40, 1}, plain[] = {128, 40, 1}, watched[] = {8, 3, 1};
    settings.max_in_flight = asked[variant];
    sim.device[1].watchdog = 1;
    start(2);
    cudasim_hold(CUDASIM_ALL);
    flood(0, 200);
    flood(1, 200);
    AWAIT(STATS(0).pending >= plain[variant] && STATS(1).pending >= watched[variant]);
    allow_for_mistakes();
    EXPECT_EQ(STATS(1).peak_pending, watched[variant]);
    cudasim_release(CUDASIM_ALL);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(STATS(0).peak_pending, plain[variant]);
    EXPECT_LE(STATS(1).peak_pending, plain[variant]);
    EXPECT_EQ(STATS(CUDASIM_ALL).kernels, 400);
    EXPECT_EQ(STATS(CUDASIM_ALL).total_blocked, 0);
}

/* Work that takes no time lets the window grow, and one long kernel shrinks it again. */
SIM_TEST(with_a_watchdog_the_window_follows_the_kernels_length) {
    sim.device[0].watchdog = 1;
    sim.timing = CUDASIM_AT_ONCE;
    start(1);
    const lp__gpu *gpu = &cuda->gpus[0];
    for (unsigned window = 0; window <= 16;) {
        lp_task *last = NULL;
        for (int i = 0; i < 50; i++) {
            lp_task *parent = last;
            EXPECT_CUDA(lp_cuda_submit(cuda, 0, NULL, NULL, GPU_OPTIONS(AFTER(parent)), &last));
            lp_release(parent);
        }
        EXPECT_OK(wait_and_release(last));
        lp__gpu_lock(cuda->gpus);
        window = gpu->window;
        lp__gpu_unlock(cuda->gpus);
    }
    EXPECT_DONE(SPIN(0, 5));
    lp__gpu_lock(cuda->gpus);
    EXPECT_EQ(gpu->window, 8);
    lp__gpu_unlock(cuda->gpus);
}

/* A submitter enqueues for itself only into a queue far shallower than any driver's. */
SIM_VARIANTS(a_blocked_launch_holds_up_no_submitter_worker_poller_or_other_device, 2) {
    settings.background_only = variant;
    sim.queue_depth = variant ? 4 : 128;
    pool = new_shaped_pool(ONE_THREAD);
    start(2);
    lp_task *early = GATE(0, 0), *last = GATE(0, 1);
    for (int i = 0; i < 90; i++)
        last = NOTHING(0, AFTER(last));
    AWAIT(STATS(CUDASIM_ALL).blocked == 1);
    await_finished(SUBMIT(pool, succeed, NULL));
    EXPECT_DONE(NOTHING(1));
    cudasim_open_gate(0);
    EXPECT_DONE(early);
    EXPECT_EQ(STATS(CUDASIM_ALL).blocked, 1);
    cudasim_open_gate(1);
    EXPECT_DONE(last);
}

/* ---- Overruns ---- */

SIM_TEST(an_overrunning_kernel_is_named_once_while_it_runs) {
    settings.overrun_ns = 20 * MILLISECOND;
    start(2);
    uint64_t before = now_ns();
    lp_task *slow = GATE(1, 0, .name = "frame 12");
    NOTHING(1, AFTER(slow), .name = "behind it");
    NOTHING(0, AFTER(slow), .name = "waiting elsewhere");
    AWAIT(log_lines_with("") > 0);
    EXPECT_GE(now_ns() - before, 20 * MILLISECOND);
    /* By now each of the two pollers makes one query a millisecond, so these outlast overrun_ns. */
    cudasim_await_calls("cuEventQuery", cudasim_calls("cuEventQuery") + 100);
    EXPECT_EQ(log_lines_with("GPU 1 (Simulated GPU 1"), 1);
    EXPECT_EQ(log_lines_with("kernel gate of task \"frame 12\" has been running for over 20 ms"),
              1);
    EXPECT_EQ(log_lines_with(""), 1);
    cudasim_open_gate(0);
    EXPECT_DONE(slow);
}

SIM_TEST(with_a_watchdog_the_default_time_is_shorter) {
    sim.device[1].watchdog = 1;
    start(2);
    GATE(0, 0);
    GATE(1, 0);
    AWAIT(log_lines_with("") > 0);
    EXPECT_EQ(log_lines_with("over 1000 ms; the device's watchdog may end it"), 1);
    EXPECT_EQ(log_lines_with("over 1000 ms"), 1);
    cudasim_open_gate(0);
}

SIM_TEST(a_watchdogs_verdict_is_a_fault_that_names_the_kernel) {
    sim.device[0] = (cudasim_device){.watchdog = 1, .watchdog_ms = 5};
    start(1);
    EXPECT_FAILURE(SPIN(0, 50), LP_ERR_GPU, 702, "LAUNCH_TIMEOUT");
    EXPECT_EQ(log_lines_with("1 in flight: kernel spin on GPU 0"), 1);
}

SUITE("cuda overload")
