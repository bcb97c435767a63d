/* Submitters that enqueue, waiters that poll, and devices that do not share a lock. */
#include "base/os/futex.h"
#include "cuda/state.h"
#include "cuda/support/planning.h"
#include "cuda/support/sim.h"
#include "support/asleep.h"

/* Only the application's threads leave a context while the manager lives. */
static uint64_t turns(void) {
    return cudasim_calls("cuCtxPopCurrent");
}

static void begin(int devices) {
    start(devices);
    warm_up();
    for (int i = 0; i < devices; i++)
        AWAIT(lp__load(&cuda->gpus[i].submit_asleep, LP_RELAXED));
}

static unsigned jobs_in_flight(lp__gpu *gpu) {
    lp__gpu_lock(gpu);
    unsigned count = gpu->in_flight;
    lp__gpu_unlock(gpu);
    return count;
}

SIM_TEST(simple_work_for_an_idle_device_is_enqueued_before_the_call_returns) {
    begin(1);
    lp_cuda_ptr words = device_words(0, 4);
    uint32_t *host = pinned_words(0, 4);
    cudasim_hold(0);
    lp_task *last = IOTA(0, words, 4, 5, AFTER(UPLOAD(0, words, host, 4)));
    last = DOWNLOAD(0, host, words, 4, AFTER(last));
    EXPECT_EQ(STATS(0).pending, 3);
    EXPECT_EQ(cudasim_context_depth(), 0);
    cudasim_release(0);
    EXPECT_DONE(last);
    EXPECT(is_series(host, 4, 5, 1));
}

/* Clearing the word without the system call is a wake-up that has yet to get the thread a CPU. */
SIM_TEST(a_submitter_stands_in_for_a_submit_thread_that_has_been_woken_but_does_not_run) {
    enum { TASKS = 24 };
    begin(1);
    lp__gpu *gpu = &cuda->gpus[0];
    await_others_asleep();
    uint64_t before = cudasim_calls("cuLaunchKernel");
    lp__store(&gpu->submit_asleep, 0, LP_RELAXED);
    cudasim_hold(0);
    lp_task *last = NULL;
    for (int i = 0; i < TASKS; i++)
        last = NOTHING(0, AFTER(last));
    EXPECT_LE(16, cudasim_calls("cuLaunchKernel") - before); /* more while the poller polls */
    cudasim_release(0);
    AWAIT(jobs_in_flight(gpu) == 0);
    last = NOTHING(0, AFTER(last));
    EXPECT_EQ(cudasim_calls("cuLaunchKernel") - before, TASKS + 1);
    lp__futex_wake_all(&gpu->submit_asleep);
    EXPECT_DONE(last);
}

SIM_TEST(the_thread_that_ends_a_cpu_parent_enqueues_what_waited_for_it) {
    pool = new_shaped_pool(NO_WORKERS);
    begin(1);
    cudasim_hold(0);
    lp_task *first = NOTHING(0, AFTER(SUBMIT(pool, succeed, NULL))),
            *last = NOTHING(0, AFTER(first));
    int status;
    while (STATS(0).pending == 0)
        EXPECT_EQ(lp_wait_timeout(first, 1000, &status), LP_ERR_TIMEOUT);
    EXPECT_EQ(STATS(0).pending, 2);
    cudasim_release(0);
    EXPECT_DONE(last);
}

SIM_TEST(what_could_block_is_left_to_the_submit_thread) {
    sim.module_waits = sim.pinning_waits = sim.pageable_waits = 1;
    begin(1);
    lp_cuda_ptr words = device_words(0, 4);
    GATE(0, 0);
    uint64_t before = turns();
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_ptx, kernels_ptx_size, NULL, &module));
    NOTHING(0); /* its module has yet to be loaded */
    DOWNLOAD(0, plain_words(4), words, 4);
    AWAIT(STATS(0).blocked == 1);
    EXPECT_EQ(turns(), before);
    cudasim_open_gate(0);
}

SIM_VARIANTS(a_waiter_polls_unless_that_is_turned_off, 2) {
    settings.background_only = variant;
    begin(1);
    uint64_t before = turns();
    do
        EXPECT_DONE(SPIN(0, 2, .timed = 1)); /* which the submitter does not enqueue */
    while (!variant && turns() == before);
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(turns() == before, variant);
}

/* A timed task is not enqueued by its submitter, so only a waiter enters the context. */
SIM_VARIANTS(a_wait_for_what_follows_a_gpu_task_polls_too, 3) {
    begin(1);
    uint64_t before = turns();
    do {
        lp_group *all;
        EXPECT_OK(lp_group_create(&all));
        lp_task *last = SPIN(0, 2, .timed = 1, .group = variant == 0 ? all : NULL);
        for (int i = 0; i < 3 * variant; i++)
            last = SUBMIT(pool, succeed, NULL, AFTER(last), .group = i == 5 ? all : NULL);
        EXPECT_OK(variant == 1 ? lp_wait(last) : lp_group_wait(all));
        lp_group_release(all);
    } while (turns() == before);
}

/* The callback leaves the enqueuing to the manager's thread. */
SIM_TEST(a_wait_for_the_last_of_many_runs_polls_for_the_one_at_work) {
    pool = new_shaped_pool(NO_WORKERS); /* whose timed waits help, and so may poll */
    begin(1);
    lp_plan *plan = new_plan();
    counter calls = 0;
    CALLBACK(0, count_enqueue, &calls, AFTER(GATE(0, 0, .plan = plan)), .plan = plan);
    lp_task *last = NULL;
    for (int i = 0; i < 100; i++)
        last = RUN(plan);
    lp_plan_release(plan);
    for (uint64_t before = turns(); turns() == before;)
        EXPECT_EQ(lp_wait_timeout(last, MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
}

/* A thread that polls exchanges its capture mode twice, and one that only enqueues never does. */
static int64_t enqueuing_turns(void) {
    return (int64_t)turns() - (int64_t)cudasim_calls("cuThreadExchangeStreamCaptureMode") / 2;
}

SIM_VARIANTS(a_graph_whose_buffers_are_in_place_is_launched_by_the_pool, 2) {
    pool = new_shaped_pool(NO_WORKERS);
    begin(1);
    lp_plan *plan = new_plan();
    word_buffer words = ordered_words("words", 4, 0);
    NOTHING(0, AFTER(variant ? MAP(0, words, words, 1, 1, .plan = plan) : NOTHING(0, .plan = plan)),
            .plan = plan);
    EXPECT_DONE(RUN(plan));
    uint32_t runs = 1;
    for (int64_t before = enqueuing_turns(); enqueuing_turns() <= before; runs++) {
        AWAIT(lp__load(&cuda->gpus[0].submit_asleep, LP_RELAXED));
        EXPECT_DONE(RUN(plan));
    }
    EXPECT(words_are(words, variant ? runs : 0, 1, NULL));
    lp_plan_release(plan);
}

SIM_TEST(a_wait_for_unrelated_work_leaves_the_driver_alone) {
    begin(1);
    lp_task *running = GATE(0, 0, .timed = 1), *manual;
    AWAIT(STATS(0).pending > 0 && lp__load(&cuda->gpus[0].submit_asleep, LP_RELAXED));
    lp_pool *idle = new_shaped_pool(NO_WORKERS); /* whose timed waits help, and so may poll */
    EXPECT_OK(lp_submit_manual(idle, NULL, NULL, NULL, &manual));
    uint64_t before = turns();
    lp_task *after = SUBMIT(idle, succeed, NULL, AFTER(manual));
    EXPECT_EQ(lp_wait_timeout(after, MILLISECOND, NULL), LP_ERR_TIMEOUT);
    EXPECT_EQ(turns(), before);
    after = SUBMIT(idle, succeed, NULL, AFTER(after, running));
    while (turns() == before)
        EXPECT_EQ(lp_wait_timeout(after, MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_open_gate(0);
    EXPECT_OK(lp_complete(manual, 0) || lp_wait(after));
    lp_release(manual);
}

static int wait_for(void *task) {
    return lp_wait(task);
}

/* The waiter may be polling when the task ends, and the manager goes at once. */
SIM_TEST(a_manager_may_be_destroyed_under_its_waiters) {
    sim.max_delay_us = 50;
    pool = new_shaped_pool(EIGHT_THREADS);
    for (int round = 0; round < 20; round++) {
        start(1);
        lp_task *task = NOTHING(0, AFTER(SUBMIT(pool, succeed, NULL)));
        lp_task *waiter = SUBMIT(pool, wait_for, task);
        finish();
        EXPECT_OK(lp_wait(waiter));
    }
}

static void ignore_end(void *arg, int status) {
    (void)arg;
    (void)status;
}

static unsigned joined_devices(void) {
    unsigned joined = 0;
    for (int i = 0; i < cuda->gpu_count; i++)
        joined |= (unsigned)(lp__load(&cuda->gpus[i].domain, LP_RELAXED) == &cuda->shared) << i;
    return joined;
}

SIM_TEST(a_device_has_its_own_lock_until_an_edge_or_a_buffer_crosses) {
    begin(4);
    pthread_mutex_lock(&cuda->shared.lock);
    lp__gpu_lock(&cuda->gpus[1]);
    EXPECT_DONE(NOTHING(0, AFTER(NOTHING(0), SUBMIT(pool, succeed, NULL))));
    lp__gpu_unlock(&cuda->gpus[1]);
    pthread_mutex_unlock(&cuda->shared.lock);
    EXPECT_EQ(joined_devices(), 0);
    NOTHING(1, AFTER(GATE(0, 0)));
    EXPECT_EQ(joined_devices(), 0x3);
    word_buffer data = new_words("data", 4, 0);
    MAP(3, data, data, 1, 1);
    EXPECT_EQ(joined_devices(), 0xb);
    NOTHING(ANY);
    EXPECT_EQ(joined_devices(), 0xf);
    cudasim_open_gate(0);
}

/* Work that is in flight, or has a cleanup, moves back with its device. */
SIM_TEST(a_device_gets_its_own_lock_back_when_no_edge_crosses) {
    begin(3);
    word_buffer data = new_words("data", 4, 0);
    lp_task *unrelated[] = {GATE(0, 1, .cleanup = ignore_end), GATE(1, 1)};
    for (int round = 0; round < 20; round++) {
        cudasim_hold(2);
        lp_task *with_buffer = MAP(2, data, data, 1, 1);
        lp_task *last = NOTHING(1, AFTER(NOTHING(0, AFTER(with_buffer))));
        EXPECT_EQ(joined_devices(), 0x7);
        cudasim_release(2);
        EXPECT_DONE(last);
        AWAIT(joined_devices() == 0x4);
    }
    lp_task *refused;
    EXPECT_EQ(lp_cuda_submit(cuda, 0, NULL, NULL,
                             &(lp_cuda_task_options){AFTER(unrelated[1]), .priority = 99},
                             &refused),
              LP_ERR_INVALID);
    AWAIT(joined_devices() == 0x4);
    cudasim_open_gate(1);
    EXPECT_DONE(unrelated[0]);
    EXPECT_DONE(unrelated[1]);
}

SIM_TEST(a_submitter_makes_two_calls_beside_its_work_and_disturbs_no_capture) {
    begin(1);
    lp_cuda_ptr words = device_words(0, 4);
    uint32_t *host = pinned_words(0, 4);
    lp_task *last = GATE(0, 0);
    AWAIT(STATS(0).pending > 0 && lp__load(&cuda->gpus[0].submit_asleep, LP_RELAXED));
    uint64_t exchanges = cudasim_calls("cuThreadExchangeStreamCaptureMode"), before = turns();
    cudasim_capture_globally(true);
    last = DOWNLOAD(0, host, words, 4, AFTER(IOTA(0, words, 4, 5, AFTER(last))));
    cudasim_capture_globally(false);
    EXPECT_EQ(turns() - before, 2);
    /* The poller may enter its context only now. */
    EXPECT_LE(cudasim_calls("cuThreadExchangeStreamCaptureMode") - exchanges, 1);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
}

SUITE("cuda direct")
