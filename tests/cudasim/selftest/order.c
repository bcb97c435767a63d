/* When work runs, what blocks, events, callbacks and races. */
#include "rig.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

START_TEST(a_correct_pipeline_is_clean_under_every_switch) {
    for (int seed = 0; seed < 60; seed++) {
        char settings[32];
        snprintf(settings, sizeof settings, "shuffle=%d", seed);
        start(settings);
        for (uint32_t i = 0; i < WORDS; i++)
            pinned[i] = i;
        OK(cuMemcpyHtoDAsync(gpu[0].memory, pinned, BYTES, gpu[0].a));
        for (int round = 0; round < 5; round++) {
            uint32_t count = WORDS, factor = 2, term = 1;
            void *params[] = {&gpu[0].memory, &gpu[0].memory, &count, &factor, &term};
            order(gpu[0].a, gpu[0].event, gpu[0].b);
            OK(launch(gpu[0].b, "affine", params));
            order(gpu[0].b, gpu[0].event, gpu[0].a);
        }
        order(gpu[0].a, gpu[0].event, gpu[1].a);
        OK(cuMemcpyPeerAsync(gpu[1].memory, gpu[1].context, gpu[0].memory, gpu[0].context, BYTES,
                             gpu[1].a));
        OK(cuMemcpyDtoHAsync(pinned, gpu[1].memory, BYTES, gpu[1].a));
        OK(cuStreamSynchronize(gpu[1].a));
        ck_assert_uint_eq(pinned[WORDS - 1], (WORDS - 1) * 32 + 31);
        cudasim_stats stats = cudasim_get_stats(ALL);
        ck_assert(stats.kernels == 5 && stats.uploads == 1 && stats.downloads == 1);
        ck_assert(stats.copies == 1 && stats.stream_waits == 11 && stats.cross_device_waits == 1);
        ck_assert_uint_eq(cudasim_calls("cuLaunchKernel"), 5);
        finish();
    }
}
END_TEST

static int first_stream_to_run(int seed) {
    char settings[32];
    snprintf(settings, sizeof settings, "seed=%d", seed);
    start(settings);
    cudasim_hold(ALL);
    OK(launch(gpu[0].a, "nothing", NULL));
    OK(launch(gpu[0].b, "nothing", NULL));
    ck_assert(cudasim_step());
    ck_assert_uint_eq(cudasim_get_stats(0).kernels, 1);
    return cuStreamQuery(gpu[0].b) == CUDA_SUCCESS;
}

START_TEST(the_seed_chooses_the_order) {
    int b_first = 0;
    for (int seed = 0; seed < 20; seed++) {
        int first = first_stream_to_run(seed);
        ck_assert_int_eq(first_stream_to_run(seed), first);
        b_first += first;
    }
    ck_assert(b_first > 0 && b_first < 20);
}
END_TEST

START_TEST(streams_that_share_a_queue_delay_each_other) {
    start(_i ? "queues=1,timing=1" : "queues=2,timing=1");
    OK(await_gate(gpu[0].a, 3));
    OK(launch(gpu[0].b, "nothing", NULL));
    GIVES(_i ? 600 : 0, cuStreamQuery(gpu[0].b));
    cudasim_open_gate(3);
    OK(cuStreamQuery(gpu[0].b));
    finish();
}
END_TEST

static void *open_gate_when_blocked(void *call) {
    cudasim_await_calls(call, 3);
    ck_assert_uint_eq(cudasim_get_stats(0).blocked, 1);
    cudasim_open_gate(0);
    return NULL;
}

START_TEST(a_full_queue_blocks_the_caller) {
    pthread_t thread;
    start("queue_depth=2");
    ck_assert_int_eq(pthread_create(&thread, NULL, open_gate_when_blocked, "cuLaunchKernel"), 0);
    for (int i = 0; i < 3; i++)
        OK(await_gate(gpu[0].a, 0));
    pthread_join(thread, NULL);
    ck_assert_uint_eq(cudasim_get_stats(ALL).peak_pending, 2);
    finish();
}
END_TEST

START_TEST(a_wait_that_cannot_end_is_flagged_and_a_long_one_is_not) {
    start("deadlock_ms=1");
    OK(await_gate(gpu[0].a, 0));
    GIVES(999, cuStreamSynchronize(gpu[0].a));
    expect_violation("deadlock");
    cudasim_open_gate(0);
    OK(launch(gpu[0].a, "spin", (void *[]){&(uint64_t){20000000}}));
    finish();
}
END_TEST

START_TEST(a_wait_binds_to_the_record_before_it) {
    start("timing=1");
    OK(await_gate(gpu[0].a, 0));
    order(gpu[0].a, gpu[0].event, gpu[1].a);
    GIVES(600, cuEventQuery(gpu[0].event));
    OK(cuEventRecord(gpu[0].event, gpu[0].b));
    OK(cuEventQuery(gpu[0].event));
    GIVES(600, cuStreamQuery(gpu[1].a));
    cudasim_open_gate(0);
    finish();
}
END_TEST

START_TEST(misused_events_are_flagged) {
    start(_i ? "events_need_context=1" : "");
    OK(cuStreamWaitEvent(gpu[0].a, gpu[0].event, 0));
    expect_violation("event");
    OK(cuEventQuery(gpu[0].event));
    expect_violation("event");
    GIVES(400, cuEventRecord(gpu[1].event, gpu[0].a));
    expect_violation("event");
    OK(cuEventRecord(gpu[0].event, gpu[0].a));
    GIVES(400, cuEventElapsedTime(&(float){0}, gpu[0].event, gpu[0].event));
    expect_violation("event");
    OK(cuCtxSetCurrent(NULL));
    GIVES(_i ? 201 : 0, cuEventSynchronize(gpu[0].event));
    _i ? expect_violation("context") : expect_clean();
}
END_TEST

START_TEST(a_slow_device_takes_longer) {
    CUevent before, after;
    float milliseconds;
    start("device0.speed_percent=25");
    OK(cuEventCreate(&before, 0));
    OK(cuEventCreate(&after, 0));
    cudasim_hold(0);
    OK(cuEventRecord(before, gpu[0].a));
    OK(launch(gpu[0].a, "spin", (void *[]){&(uint64_t){5000000}}));
    OK(cuEventRecord(after, gpu[0].a));
    GIVES(600, cuEventElapsedTime(&milliseconds, before, after));
    cudasim_release(0);
    OK(cuEventSynchronize(after));
    OK(cuEventElapsedTime(&milliseconds, before, after));
    ck_assert_float_ge(milliseconds, 20);
}
END_TEST

static struct {
    sem_t entered, resume;
    pthread_t threads[2];
    CUresult result;
} seen;

static void misbehave(void *unused) {
    (void)unused;
    seen.threads[0] = pthread_self();
    seen.result = cuStreamQuery(gpu[0].b);
}

static void stall(CUstream stream, CUresult status, void *unused) {
    (void)stream, (void)status, (void)unused;
    seen.threads[1] = pthread_self();
    sem_post(&seen.entered);
    sem_wait(&seen.resume);
}

static void *resume_when_blocked(void *unused) {
    cudasim_await_calls("cuStreamQuery", 2);
    ck_assert_uint_eq(cudasim_get_stats(ALL).blocked, 1);
    sem_post(&seen.resume);
    return unused;
}

START_TEST(callbacks_share_a_thread_and_stall_their_stream) {
    pthread_t thread;
    sem_init(&seen.entered, 0, 0);
    sem_init(&seen.resume, 0, 0);
    start(_i ? "callbacks_lock=1" : "");
    OK(cuLaunchHostFunc(gpu[1].a, misbehave, NULL));
    OK(cuStreamSynchronize(gpu[1].a));
    GIVES(800, seen.result);
    expect_violation("callback");
    OK(cuStreamAddCallback(gpu[0].a, stall, NULL, 0));
    sem_wait(&seen.entered);
    ck_assert(pthread_equal(seen.threads[0], seen.threads[1]));
    if (_i) {
        ck_assert_int_eq(pthread_create(&thread, NULL, resume_when_blocked, NULL), 0);
        OK(cuStreamQuery(gpu[0].b));
        pthread_join(thread, NULL);
    } else {
        GIVES(600, cuStreamQuery(gpu[0].a));
        sem_post(&seen.resume);
    }
    finish();
}
END_TEST

static void do_nothing(void *unused) {
    (void)unused;
}

/* One queue, run at once: the accesses never really overlap. */
START_TEST(only_real_ordering_prevents_a_race) {
    enum { UNORDERED, EVENT_TOO_EARLY, BY_EVENT, BY_QUERY, BY_CALLBACK };
    start("queues=1,timing=1");
    if (_i == EVENT_TOO_EARLY)
        order(gpu[0].a, gpu[0].event, gpu[0].b);
    OK(iota(gpu[0].a, gpu[0].memory, WORDS, 0));
    if (_i == BY_EVENT)
        order(gpu[0].a, gpu[0].event, gpu[0].b);
    if (_i == BY_QUERY)
        OK(cuStreamQuery(gpu[0].a));
    if (_i == BY_CALLBACK)
        OK(cuLaunchHostFunc(gpu[0].a, do_nothing, NULL));
    cudasim_settle();
    OK(cuMemcpyDtoHAsync(pinned, gpu[0].memory + 4, 4, gpu[0].b));
    if (_i < BY_EVENT)
        expect_violation("race");
    finish();
}
END_TEST

START_TEST(only_conflicting_accesses_race) {
    start("timing=1");
    for (int i = 0; i < WORDS; i++)
        OK(iota(i % 2 ? gpu[0].a : gpu[0].b, gpu[0].memory + 4 * i, 1, 0));
    expect_clean();
    OK(iota(gpu[0].a, gpu[0].memory, 1, 0));
    expect_violation("race");
    OK(cuStreamSynchronize(gpu[0].a));
    OK(cuStreamSynchronize(gpu[0].b));
    OK(launch(gpu[0].a, "tally", (void *[]){&gpu[0].memory}));
    OK(launch(gpu[0].b, "tally", (void *[]){&gpu[0].memory}));
    OK(cuMemcpyHtoDAsync(gpu[1].memory, pinned, 4, gpu[1].a));
    OK(cuMemcpyHtoDAsync(gpu[1].memory + 4, pinned, 4, gpu[1].b));
    expect_clean();
    OK(cuMemcpyDtoHAsync(pinned, gpu[1].memory, 4, gpu[1].a));
    expect_violation("race");
    finish();
}
END_TEST

START_TEST(destroyed_streams_finish_and_their_slots_are_reused) {
    start("timing=1");
    for (int i = 0; i < 2 * CUDASIM_MAX_STREAMS; i++) {
        CUstream stream;
        OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        cudasim_hold(0);
        OK(launch(stream, "nothing", NULL));
        OK(cuEventRecord(gpu[0].event, stream));
        OK(cuStreamDestroy(stream));
        cudasim_release(0);
        OK(cuEventSynchronize(gpu[0].event));
    }
    ck_assert_uint_eq(cudasim_get_stats(0).kernels, 2 * CUDASIM_MAX_STREAMS);
    finish();
}
END_TEST

/* Each thread has its own stream and its own word of the shared buffers. */
static void *count_up(void *arg) {
    uintptr_t index = (uintptr_t)arg;
    CUstream stream;
    CUdeviceptr word = gpu[index % 2].memory + 4 * index;
    uint32_t one = 1;
    use((int)(index % 2));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(iota(stream, word, 1, 0));
    for (uint32_t round = 1; round <= 20; round++) {
        CUdeviceptr scratch;
        OK(cuMemAlloc(&scratch, 4));
        OK(launch(stream, "affine", (void *[]){&scratch, &word, &one, &one, &one}));
        OK(cuLaunchHostFunc(stream, do_nothing, NULL));
        OK(cuMemcpyDtoDAsync(word, scratch, 4, stream));
        OK(cuMemcpyDtoHAsync(&pinned[index], word, 4, stream));
        OK(cuStreamSynchronize(stream));
        ck_assert_uint_eq(pinned[index], round);
        OK(cuMemFree(scratch));
    }
    OK(cuStreamDestroy(stream));
    return NULL;
}

START_TEST(many_threads_may_call_at_once) {
    pthread_t threads[6];
    char settings[32];
    snprintf(settings, sizeof settings, "shuffle=%d", _i);
    start(settings);
    for (int i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, count_up, (void *)(uintptr_t)i), 0);
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    finish();
}
END_TEST

static bool stays_quiet_for_a_while(void) {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    clock_t cpu = clock();
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    getrusage(RUSAGE_SELF, &after);
    return after.ru_nvcsw - before.ru_nvcsw < 10 && clock() - cpu < CLOCKS_PER_SEC / 200;
}

/* A thread that spun or polled would keep this from ever ending. One look is not enough, since time
 * that a hypervisor takes from a running thread may be counted as that thread's CPU time. */
START_TEST(an_idle_simulator_sleeps) {
    start("");
    OK(cuLaunchHostFunc(gpu[0].a, do_nothing, NULL));
    OK(await_gate(gpu[0].a, 0));
    cudasim_settle();
    while (!stays_quiet_for_a_while())
        continue;
}
END_TEST

void add_order_tests(TCase *tests) {
    tcase_add_test(tests, a_correct_pipeline_is_clean_under_every_switch);
    tcase_add_test(tests, the_seed_chooses_the_order);
    tcase_add_loop_test(tests, streams_that_share_a_queue_delay_each_other, 0, 2);
    tcase_add_test(tests, a_full_queue_blocks_the_caller);
    tcase_add_test(tests, a_wait_that_cannot_end_is_flagged_and_a_long_one_is_not);
    tcase_add_test(tests, a_wait_binds_to_the_record_before_it);
    tcase_add_loop_test(tests, misused_events_are_flagged, 0, 2);
    tcase_add_test(tests, a_slow_device_takes_longer);
    tcase_add_loop_test(tests, callbacks_share_a_thread_and_stall_their_stream, 0, 2);
    tcase_add_loop_test(tests, only_real_ordering_prevents_a_race, 0, 5);
    tcase_add_test(tests, only_conflicting_accesses_race);
    tcase_add_test(tests, destroyed_streams_finish_and_their_slots_are_reused);
    tcase_add_loop_test(tests, many_threads_may_call_at_once, 0, 6);
    tcase_add_test(tests, an_idle_simulator_sleeps);
}
