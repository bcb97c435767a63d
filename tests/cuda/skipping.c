/* Cancellation, and failures that pass along edges. */
#include "cuda/support/sim.h"

#include <cuda.h>

static counter calls;

static lp_task *counted_chain(int devices, lp_task *last, int length) {
    for (int i = 0; i < length; i++)
        last = CALLBACK(i % devices, count_enqueue, &calls, AFTER(last));
    return last;
}

static int fail_with_reason(void *arg) {
    (void)arg;
    return lp_fail(FAILURE, 5, "the scene is missing");
}

SIM_VARIANTS(a_cpu_failure_skips_gpu_dependants_early_and_late, 2) {
    start(2);
    lp_task *latch = LATCH(pool), *parent = SUBMIT(pool, fail_with_reason, NULL, AFTER(latch));
    if (variant) {
        EXPECT_OK(lp_complete(latch, 0));
        await_finished(parent);
    }
    struct outcome outcome = {0};
    lp_task *last = NOTHING(0, AFTER(counted_chain(2, parent, 300)), .cleanup = note_cleanup,
                            .cleanup_arg = &outcome);
    if (!variant)
        EXPECT_OK(lp_complete(latch, 0));
    EXPECT_FAILURE(last, FAILURE, 5, "the scene is missing");
    EXPECT_OUTCOME(outcome, 0, FAILURE);
    EXPECT_EQ(calls, 0);
    EXPECT_EQ(STATS(CUDASIM_ALL).retains, 0);
}

SIM_TEST(a_failed_launch_is_the_cause_that_dependants_give) {
    start(2);
    cudasim_fail("cuLaunchKernel", 1, 1, 701);
    lp_task *failed = NOTHING(0, .name = "greedy");
    lp_task *last = SUBMIT(pool, never_run, NULL, AFTER(counted_chain(2, failed, 10)));
    EXPECT_FAILURE(last, LP_ERR_GPU, 701, "cuLaunchKernel failed on GPU 0");
    lp_failure failure;
    EXPECT_OK(lp_task_failure(last, &failure));
    EXPECT(failure.task == failed);
    EXPECT_TEXT(failure.name, "greedy");
    EXPECT_EQ(lp_wait(counted_chain(1, failed, 1)), LP_ERR_GPU);
    EXPECT_EQ(calls, 0);
    EXPECT_DONE(NOTHING(0));
}

SIM_VARIANTS(a_failure_that_nobody_observes_is_logged_once, 2) {
    start(1);
    lp_task *latch = LATCH(pool);
    lp_task *parent = submit_task(pool, fail_with_reason, NULL, OPTIONS(AFTER(latch)));
    if (variant) {
        EXPECT_OK(lp_complete(latch, 0));
        await_finished(parent);
    }
    EXPECT_CUDA(lp_cuda_submit(cuda, 0, NULL, NULL, GPU_OPTIONS(AFTER(parent)), NULL));
    lp_release(parent);
    if (!variant)
        EXPECT_OK(lp_complete(latch, 0));
    close_manager();
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("the scene is missing"), 1);
}

static int enqueue_and_fail(void *words, int device, lp_cuda_stream stream) {
    (void)device;
    EXPECT_OK(cuMemsetD32Async(*(lp_cuda_ptr *)words, 1, 1, stream));
    calls++;
    return FAILURE;
}

SIM_TEST(a_failed_callback_ends_only_after_what_it_enqueued) {
    start(1);
    lp_cuda_ptr words = device_words(0, 1);
    cudasim_hold(0);
    lp_task *task = CALLBACK(0, enqueue_and_fail, &words);
    await_count(&calls, 1);
    EXPECT_EQ(lp_wait_timeout(task, 10 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_release(0);
    EXPECT_EQ(lp_wait(task), FAILURE);
    EXPECT_EQ(STATS(0).pending, 0);
}

/* ---- Cancelling ---- */

SIM_TEST(a_task_cancelled_on_the_host_never_runs) {
    start(1);
    lp_task *latch = LATCH(pool), *first = counted_chain(1, latch, 1);
    lp_task *last = counted_chain(1, first, 5);
    lp_cancel(first);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_wait(last), LP_ERR_CANCELLED);
    EXPECT_EQ(calls, 0);
}

SIM_TEST(a_cancelled_task_in_flight_keeps_its_memory_until_it_is_done) {
    start(1);
    struct outcome outcome = {0};
    lp_task *gate = GATE(0, 0, .cleanup = note_cleanup, .cleanup_arg = &outcome);
    await_enqueued(0, gate);
    lp_cancel(gate);
    EXPECT_EQ(lp_wait_timeout(gate, 10 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_open_gate(0);
    EXPECT_EQ(lp_wait(gate), LP_ERR_CANCELLED);
    EXPECT_OUTCOME(outcome, 0, LP_ERR_CANCELLED);
}

SIM_VARIANTS(cancelling_the_head_stops_the_rest_of_a_chain, 2) {
    settings.max_in_flight = 6; /* of which tasks that wait may fill 4 */
    start(2);
    lp_group *group = new_group();
    lp_task *head = GATE(0, 0, .group = group), *last = counted_chain(2, head, 100);
    await_count(&calls, 6); /* three more on the head's device, and three on the other */
    if (variant)
        EXPECT_OK(lp_group_cancel(group));
    else
        lp_cancel(head);
    cudasim_open_gate(0);
    EXPECT_EQ(lp_wait(last), LP_ERR_CANCELLED);
    EXPECT_EQ(calls, 6);
}

SIM_TEST(a_late_grandchild_of_a_cancelled_task_is_skipped) {
    start(1);
    lp_task *head = GATE(0, 0), *child = NOTHING(0, AFTER(head));
    await_enqueued(0, child);
    lp_cancel(head);
    lp_task *grandchild = counted_chain(1, child, 1);
    EXPECT_DONE(NOTHING(0));
    cudasim_open_gate(0);
    EXPECT_EQ(lp_wait(grandchild), LP_ERR_CANCELLED);
    EXPECT_EQ(calls, 0);
}

SIM_TEST(cancelling_a_finished_parents_group_spares_its_child) {
    start(1);
    lp_group *group = new_group();
    lp_task *latch = LATCH(pool), *parent = GATE(0, 0, .group = group);
    lp_task *child = CALLBACK(0, count_enqueue, &calls, AFTER(parent, latch));
    cudasim_open_gate(0);
    EXPECT_DONE(parent);
    EXPECT_OK(lp_group_cancel(group));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_DONE(child);
    EXPECT_EQ(calls, 1);
}

SUITE("cuda skipping")
