/* A task's state, progress and times. */
#include "support/fixture.h"

SUITE("inspection")

static struct gate gate;

static void expect_progress(lp_task *task, size_t wanted_done, size_t wanted_total) {
    size_t done = 99, total = 99;
    lp_task_progress(task, NULL, NULL);
    lp_task_progress(task, &done, NULL);
    lp_task_progress(task, NULL, &total);
    EXPECT_EQ(done, wanted_done);
    EXPECT_EQ(total, wanted_total);
}

WORKER_TEST(a_task_goes_through_every_state) {
    occupy_workers(pool, variant);
    lp_task *latch = LATCH(pool), *task = SUBMIT(pool, pass_gate, &gate, AFTER(latch));
    EXPECT_EQ(lp_task_state(latch), LP_STATE_RUNNING);
    EXPECT_EQ(lp_task_state(task), LP_STATE_WAITING);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(latch));
    lp_task *loop = SUBMIT_FOR(pool, 3, pass_gate_range, &gate, AFTER(latch));
    EXPECT_EQ(lp_task_state(task), LP_STATE_READY);
    EXPECT_EQ(lp_task_state(loop), LP_STATE_READY);
    free_workers();
    await_count(&gate.entered, 1);
    EXPECT(lp_task_state(task) == LP_STATE_RUNNING || lp_task_state(loop) == LP_STATE_RUNNING);
    expect_progress(task, 0, 1);
    gate.open = 1;
    await_finished(task);
    expect_progress(task, 1, 1);
}

WORKER_TEST(a_finished_state_publishes_the_writes) {
    for (int i = 0; i < SCALED(1000); i++) {
        struct outcome outcome = {0};
        lp_task *task = SUBMIT(pool, note_run, &outcome, .cleanup = note_cleanup);
        await_finished(task);
        EXPECT_OUTCOME(outcome, 1, 0);
        EXPECT_OK(lp_wait_timeout(task, 0, NULL));
    }
}

static int stop_at_the_fifth_call(void *arg, size_t begin, size_t end) {
    static counter calls;
    return ++calls == 5 && pass_gate_range(arg, begin, end) == 0 ? FAILURE : 0;
}

SHAPE_TEST(progress_counts_the_units_that_succeeded, ONE_THREAD) {
    lp_task *loop = SUBMIT_FOR(pool, 1000, stop_at_the_fifth_call, &gate, .grain = 10);
    lp_task *skipped = SUBMIT_FOR(pool, 7, never_run_range, NULL, AFTER(loop));
    await_count(&gate.entered, 1);
    EXPECT_EQ(lp_task_state(loop), LP_STATE_RUNNING);
    expect_progress(loop, 40, 1000);
    gate.open = 1;
    await_finished(skipped);
    expect_progress(loop, 40, 1000);
    expect_progress(skipped, 0, 7);
}

WORKER_TEST(progress_only_grows_and_ends_at_the_total) {
    static const size_t counts[] = {SCALED(300000) + 1, (size_t)1 << 40};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        lp_task *loop = SUBMIT_FOR(pool, counts[i], succeed_range, NULL, .grain = i ? 0 : 3);
        for (size_t last = 0, done; lp_task_state(loop) != LP_STATE_FINISHED; last = done) {
            lp_task_progress(loop, &done, NULL);
            EXPECT(last <= done && done <= counts[i]);
        }
        expect_progress(loop, counts[i], counts[i]);
    }
}

POOL_TEST(a_task_that_is_no_loop_has_one_unit) {
    lp_task *manual = LATCH(pool), *barrier = SUBMIT(pool, NULL, NULL, AFTER(manual));
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL, AFTER(barrier));
    expect_progress(manual, 0, 1);
    EXPECT_OK(lp_complete(manual, 0));
    EXPECT_EQ(lp_wait(failed), FAILURE);
    expect_progress(manual, 1, 1);
    expect_progress(barrier, 1, 1);
    expect_progress(failed, 0, 1);
}

struct moments {
    uint64_t first, last, cleanup;
};

static int note_moments(void *arg) {
    struct moments *moments = arg;
    moments->first = now_ns();
    sleep_ms(2);
    moments->last = now_ns();
    return 0;
}

static int note_moments_range(void *arg, size_t begin, size_t end) {
    return begin == 0 ? note_moments(arg) : succeed_range(arg, begin, end);
}

static int note_moments_start(void *arg, lp_task *task) {
    return lp_complete(task, note_moments(arg));
}

static void note_cleanup_moment(void *arg, int status) {
    EXPECT_OK(status);
    ((struct moments *)arg)->cleanup = now_ns();
}

POOL_TEST(times_enclose_the_work_but_not_the_parents_or_the_cleanup) {
    struct moments moments[3];
    lp_task *latch = LATCH(pool);
    lp_task_options options = {AFTER(latch), .timed = 1, .cleanup = note_cleanup_moment};
    lp_task *tasks[] = {keep(submit_task(pool, note_moments, &moments[0], &options)),
                        keep(submit_loop(pool, 50, note_moments_range, &moments[1], &options)),
                        keep(submit_manual(pool, note_moments_start, &moments[2], &options))};
    uint64_t released = now_ns(), start, end;
    EXPECT_EQ(lp_task_times(tasks[0], &start, &end), LP_ERR_STATE);
    EXPECT_OK(lp_complete(latch, 0));
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        EXPECT_OK(lp_wait(tasks[i]));
        EXPECT_OK(lp_task_times(tasks[i], &start, NULL));
        EXPECT_OK(lp_task_times(tasks[i], NULL, &end));
        EXPECT(released <= start && start <= moments[i].first);
        EXPECT(moments[i].last <= end && end <= moments[i].cleanup);
    }
    EXPECT_EQ(lp_task_times(latch, &start, &end), LP_ERR_STATE);
}

POOL_TEST(a_timed_task_that_runs_nothing_still_has_sensible_times) {
    uint64_t before = now_ns(), start, end;
    lp_task *manual = MANUAL(pool, NULL, NULL, .timed = 1);
    lp_task *tasks[] = {manual, SUBMIT(pool, NULL, NULL, .timed = 1),
                        SUBMIT(pool, never_run, NULL, AFTER(manual), .timed = 1)};
    EXPECT_OK(lp_complete(manual, FAILURE));
    EXPECT_OK(lp_pool_wait(pool));
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        EXPECT_OK(lp_task_times(tasks[i], &start, &end));
        EXPECT(before <= start && start <= end && end <= now_ns());
    }
}
