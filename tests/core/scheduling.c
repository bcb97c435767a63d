/* Who runs a ready task, and when: submitting, waking, fairness and priorities. Most of these tests
 * watch from outside without helping, so a task that the workers overlook is a hang. */
#include "support/fixture.h"

SUITE("scheduling")

static counter calls, stop;

/* ---- Submitting only queues ---- */

static void count_cleanup(void *arg, int status) {
    (void)status;
    count_call(arg);
}

static int submit_every_kind(void *arg) {
    lp_task *failed = LATCH(pool);
    EXPECT_OK(lp_complete(failed, FAILURE));
    long before = calls;
    for (int i = 0; i < SCALED(20000); i++) {
        DETACH(pool, count_call, &calls, .priority = i % 2 ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL);
        DETACH(pool, NULL, &calls, .cleanup = count_cleanup);
        EXPECT_OK(lp_submit_for(pool, 1, count_units, &calls, NULL, NULL));
    }
    DETACH(pool, never_run, &calls, AFTER(failed), .cleanup = count_cleanup);
    lp_cancel(MANUAL(pool, NULL, &calls, .cleanup = count_cleanup));
    lp_cancel(SUBMIT(pool, never_run, &calls, .cleanup = count_cleanup));
    lp_task *latch = MANUAL(pool, NULL, &calls, .cleanup = count_cleanup);
    DETACH(pool, count_call, &calls, AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(calls, before);
    return succeed(arg);
}

POOL_TEST(submit_complete_and_cancel_run_no_callback_and_never_block) {
    occupy_workers(pool, variant);
    submit_every_kind(NULL);
    EXPECT_OK(run_as_task(pool, submit_every_kind, NULL));
    free_workers();
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 2 * (3 * SCALED(20000) + 5));
}

SHAPE_TEST(without_workers_tasks_run_only_inside_waits, NO_WORKERS) {
    lp_task *task = SUBMIT(pool, count_call, &calls);
    MANUAL(pool, count_start, &calls, AFTER(LATCH(pool)));
    await_others_asleep();
    EXPECT_EQ(lp_task_state(task), LP_STATE_READY);
    EXPECT_EQ(calls, 0);
    EXPECT_OK(lp_wait(task));
    EXPECT_EQ(calls, 1);
}

/* ---- No ready task beside a sleeping worker ---- */

/* The pauses sweep across the time in which a worker gives up searching and goes to sleep. */
WORKER_TEST(a_task_wakes_a_worker_at_any_stage_of_falling_asleep) {
    uint64_t seed = 1;
    for (long i = 1; i <= SCALED(2000); i++) {
        DETACH(pool, count_call, &calls, .priority = i % 5 ? LP_PRIORITY_NORMAL : LP_PRIORITY_HIGH);
        await_count(&calls, i);
        for (uint64_t until = now_ns() + random_below(&seed, 100000); now_ns() < until;)
            continue;
    }
    EXPECT_EQ(calls, SCALED(2000));
}

static struct meeting workers;

static void submit_meeting(lp_task *parent, long count) {
    for (long i = 0; i < count; i++)
        DETACH(pool, meet, &workers, AFTER(parent));
}

static int submit_meeting_and_attend(void *arg) {
    submit_meeting(NULL, workers.parties - 1);
    return meet(arg);
}

static int submit_meeting_range(void *arg, size_t begin, size_t end) {
    submit_meeting(arg, (long)(end - begin));
    return 0;
}

static void ready_a_meeting(int way) {
    lp_task *latch = LATCH(pool);
    if (way == 0)
        submit_meeting(NULL, workers.parties);
    else if (way == 1)
        submit_meeting(latch, workers.parties);
    else if (way == 2)
        submit_meeting(SUBMIT(pool, succeed, NULL, AFTER(latch)), workers.parties);
    else if (way == 3)
        DETACH(pool, submit_meeting_and_attend, &workers);
    else if (way == 4)
        SUBMIT_FOR(pool, workers.parties, meet_range, &workers, .grain = 1);
    else
        EXPECT_OK(lp_for(pool, workers.parties, submit_meeting_range, NULL, NULL));
    EXPECT_OK(lp_complete(latch, 0));
}

WORKER_TEST(ready_tasks_wake_every_worker_however_they_became_ready) {
    workers.parties = shape_workers(variant);
    for (int round = 0; round < 120; round++) {
        if (round % 7 == 0)
            sleep_ms(2); /* so that some rounds find the workers asleep */
        ready_a_meeting(round % 6);
        await_count(&workers.arrived, (round + 1) * workers.parties);
    }
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(workers.arrived, 120 * workers.parties);
}

static int leave_a_task_behind(void *arg) {
    DETACH(pool, count_call, arg);
    return 0;
}

static int help_and_leave(void *arg) {
    lp_task *parent = SUBMIT(pool, leave_a_task_behind, &calls);
    DETACH(pool, count_call, &calls, AFTER(parent));
    EXPECT_OK(lp_wait(parent));
    return succeed(arg);
}

WORKER_TEST(work_left_by_a_thread_that_has_exited_still_runs) {
    occupy_workers(pool, variant);
    run_threads(10, help_and_leave);
    free_workers();
    await_count(&calls, 20);
}

/* ---- Fairness ---- */

static int resubmit(void *arg) {
    calls++;
    if (!stop)
        DETACH(pool, resubmit, arg);
    return 0;
}

static int add_own_successor(void *arg, lp_task *task) {
    calls++;
    if (!stop)
        EXPECT_OK(lp_submit_manual(pool, add_own_successor, arg, OPTIONS(AFTER(task)), NULL));
    return lp_complete(task, 0);
}

static void start_endless_work(bool chained) {
    for (int i = 0; i < 2 * shape_threads(variant); i++)
        EXPECT_OK(chained ? lp_submit_manual(pool, add_own_successor, NULL, NULL, NULL)
                          : lp_submit(pool, resubmit, NULL, NULL, NULL));
    if (variant != NO_WORKERS)
        await_count(&calls, 1000);
}

WORKER_TEST(tasks_that_resubmit_themselves_starve_no_outside_task) {
    start_endless_work(false);
    await_finished(SUBMIT(pool, count_call, &stop));
}

WORKER_TEST(an_endless_chain_starves_no_outside_task) {
    start_endless_work(true);
    await_finished(SUBMIT(pool, count_call, &stop));
}

WORKER_TEST(endless_work_starves_no_outside_submission) {
    static counter outside_units;
    start_endless_work(false);
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 200; i++) {
        DETACH(pool, count_call, &outside_units, AFTER(i % 2 ? latch : NULL));
        SUBMIT_FOR(pool, 3, count_units, &outside_units, .grain = 1);
    }
    EXPECT_OK(lp_complete(latch, 0));
    await_count(&outside_units, 200 * 4);
    stop = 1;
}

WORKER_TEST(an_endless_sibling_starves_no_outside_child) {
    lp_task *latch = LATCH(pool), *parent = SUBMIT(pool, succeed, NULL, AFTER(latch));
    DETACH(pool, resubmit, NULL, AFTER(parent));
    lp_task *child = SUBMIT(pool, count_call, &stop, AFTER(parent));
    for (int i = 0; i < 2 * shape_threads(variant); i++)
        DETACH(pool, resubmit, NULL, AFTER(parent));
    EXPECT_OK(lp_complete(latch, 0));
    await_finished(child);
}

POOL_TEST(a_wait_returns_in_the_midst_of_endless_work) {
    start_endless_work(false);
    start_endless_work(true);
    lp_group *group = new_group();
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, AFTER(SUBMIT(pool, succeed, NULL)))));
    DETACH(pool, count_call, &stop, .group = group);
    EXPECT_OK(lp_group_wait(group));
}

static int await_a_newer_task(void *arg) {
    for (int rounds = 0; !stop && calls <= AS_NUMBER(arg) + 1;)
        back_off(&rounds);
    return 0;
}

/* A newer task is always ready, so a worker that takes the newest first never gets to the oldest.
 */
SHAPE_TEST(a_stream_of_outside_tasks_does_not_starve_the_oldest, ONE_THREAD) {
    occupy_workers(pool, variant);
    DETACH(pool, count_call, &stop);
    for (long i = 0; !stop; i++) {
        DETACH(pool, await_a_newer_task, AS_ARG(i));
        calls++;
        if (i == 100)
            free_workers();
    }
}

static int run_until_stopped(void *arg, size_t begin, size_t end) {
    return stop ? FAILURE : succeed_range(arg, begin, end);
}

WORKER_TEST(a_later_loop_does_not_starve_an_outside_task) {
    occupy_workers(pool, variant);
    DETACH(pool, count_call, &stop);
    lp_task *loop = SUBMIT_FOR(pool, LP_MAX_BLOCKS, run_until_stopped, NULL, .grain = 1);
    free_workers();
    await_finished(loop);
    EXPECT_EQ(lp_wait(loop), FAILURE);
}

/* ---- Priorities, with one worker so that the order is certain ---- */

static counter urgent;
enum { URGENT = 20, ORDINARY = 300 };

static int expect_urgent_done(void *arg) {
    EXPECT_EQ(urgent, URGENT);
    return count_call(arg);
}

static int submit_mixture(void *parent) {
    for (int i = 0; i < ORDINARY; i++) {
        DETACH(pool, expect_urgent_done, &calls, AFTER(parent));
        if (i >= 100 && i < 100 + URGENT)
            DETACH(pool, count_call, &urgent, AFTER(parent), .priority = LP_PRIORITY_HIGH);
    }
    return 0;
}

VARIANT_TEST(a_free_worker_takes_high_priority_first, 3) {
    pool = new_shaped_pool(ONE_THREAD);
    occupy_workers(pool, ONE_THREAD);
    if (variant == 0)
        submit_mixture(NULL);
    else if (variant == 1)
        DETACH(pool, submit_mixture, NULL);
    else
        submit_mixture(SUBMIT(pool, succeed, NULL));
    free_workers();
    await_count(&calls, ORDINARY);
}

static struct gate first_call;

static int expect_urgent_between_calls(void *arg, size_t begin, size_t end) {
    if (first_call.entered)
        EXPECT_EQ(urgent, URGENT);
    else
        pass_gate(&first_call);
    return count_units(arg, begin, end);
}

VARIANT_TEST(high_priority_gets_in_between_the_calls_of_a_loop, 2) {
    pool = new_shaped_pool(ONE_THREAD);
    lp_task *loop = SUBMIT_FOR(pool, 1000, expect_urgent_between_calls, &calls, .grain = variant);
    await_count(&first_call.entered, 1);
    SUBMIT_FOR(pool, URGENT - 1, count_units, &urgent, .grain = 1, .priority = LP_PRIORITY_HIGH);
    DETACH(pool, count_call, &urgent, .priority = LP_PRIORITY_HIGH);
    first_call.open = 1;
    await_finished(loop);
    EXPECT_EQ(calls, 1000);
}

SHAPE_TEST(high_priority_goes_before_the_next_link_of_a_chain, ONE_THREAD) {
    lp_task *parent = SUBMIT(pool, pass_gate, &first_call);
    lp_task *child = SUBMIT(pool, expect_urgent_done, &calls, AFTER(parent));
    await_count(&first_call.entered, 1);
    for (int i = 0; i < URGENT; i++)
        DETACH(pool, count_call, &urgent, .priority = LP_PRIORITY_HIGH);
    first_call.open = 1;
    await_finished(child);
}
