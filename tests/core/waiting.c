/* Waits end unless they form a cycle; timed waits end anyway. */
#include "support/fixture.h"

SUITE("waiting")

static counter calls;

/* ---- No cycle, no deadlock ---- */

enum { WAITERS = 300 };
static lp_task *waiters[WAITERS];

static int wait_for_earlier_tasks(void *arg) {
    uint64_t seed = (uint64_t)AS_NUMBER(arg);
    for (int i = 0; i < 2 && AS_NUMBER(arg) > 0; i++)
        EXPECT_OK(lp_wait(waiters[random_below(&seed, (unsigned)AS_NUMBER(arg))]));
    return count_call(&calls);
}

/* A scheduler that ran a later task on top of an earlier one's wait would hang here. */
POOL_TEST(tasks_may_wait_for_any_earlier_task) {
    lp_pool *pools[] = {pool, new_shaped_pool(variant % EIGHT_THREADS)};
    for (int round = 1; round <= 20; round++) {
        for (int i = 0; i < WAITERS; i++)
            waiters[i] = SUBMIT(pools[i % 2 && round % 2], wait_for_earlier_tasks, AS_ARG(i));
        for (int i = WAITERS - 1; i >= 0; i--)
            EXPECT_OK(lp_wait(waiters[i]));
        EXPECT_EQ(calls, round * WAITERS);
    }
}

static int wait_for_the_next(void *arg) {
    return lp_wait(AS_NUMBER(arg) + 1 < WAITERS ? waiters[AS_NUMBER(arg) + 1] : NULL);
}

POOL_TEST(tasks_may_wait_for_later_tasks) {
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < WAITERS; i++)
        waiters[i] = SUBMIT(pool, wait_for_the_next, AS_ARG(i), AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(waiters[0]));
    EXPECT_EQ(lp_task_state(waiters[WAITERS - 1]), LP_STATE_FINISHED);
}

static counter about_to_wait;

static int meet_then_wait(void *arg) {
    meet(arg);
    about_to_wait++;
    return lp_wait(waiters[0]);
}

WORKER_TEST(every_worker_may_wait_for_one_task_that_is_not_ready_yet) {
    struct meeting all = {.parties = shape_workers(variant) + 1};
    lp_task *latch = LATCH(pool), *last = NULL;
    lp_task *loop = SUBMIT_FOR(pool, 100, count_units, &calls, AFTER(latch), .grain = 1);
    waiters[0] = SUBMIT(pool, count_call, &calls, AFTER(loop));
    for (int i = 1; i < all.parties; i++)
        last = SUBMIT(pool, meet_then_wait, &all);
    meet(&all);
    await_count(&about_to_wait, all.parties - 1);
    await_others_asleep();
    EXPECT_OK(lp_complete(latch, 0));
    await_finished(last);
    EXPECT_EQ(calls, 101);
    destroy_pool(pool);
}

static lp_pool *players[2];

static int rally(void *arg) {
    long left = AS_NUMBER(arg);
    return left ? run_as_task(players[left % 2], rally, AS_ARG(left - 1)) : FAILURE;
}

POOL_TEST(two_pools_may_wait_for_each_other_in_turn) {
    players[0] = pool;
    players[1] = new_shaped_pool(variant);
    EXPECT_EQ(rally(AS_ARG(200)), FAILURE);
}

static int submit_and_wait_often(void *arg) {
    for (int i = 0; i < SCALED(10000); i++) {
        struct outcome outcome = {0};
        lp_task *parent = submit_task(pool, note_run, &outcome, NULL);
        EXPECT_OK(wait_and_release(extend_chain(pool, parent, note_run, &outcome)));
        EXPECT_EQ(outcome.runs, 2);
    }
    return succeed(arg);
}

POOL_TEST(outside_threads_wait_at_once_and_run_each_others_tasks) {
    run_threads(5, submit_and_wait_often);
}

static int submit_counted(void *arg) {
    DETACH(pool, count_call, arg);
    return count_call(arg);
}

POOL_TEST(lp_pool_wait_covers_late_parents_and_what_tasks_submit) {
    EXPECT_OK(lp_pool_wait(pool));
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    lp_task *latch = LATCH(other);
    DETACH(pool, submit_counted, &calls, AFTER(SUBMIT(other, succeed, NULL, AFTER(latch))));
    DETACH(pool, fail_plainly, NULL);
    pthread_t first = start_thread(wait_for_pool, pool), second = start_thread(wait_for_pool, pool);
    await_others_asleep();
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(join_thread(first));
    EXPECT_EQ(calls, 2);
    EXPECT_OK(join_thread(second));
}

POOL_TEST(a_task_may_wait_for_another_pool) {
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    DETACH(other, count_call, &calls);
    EXPECT_OK(run_as_task(pool, wait_for_pool, other));
    EXPECT_EQ(calls, 1);
}

/* ---- Waiting for oneself ---- */

static lp_task *self, *descendant;
static lp_group *own_group, *later_group;

static int try_to_wait_for_self(void *arg) {
    int status = 1;
    EXPECT_EQ(lp_wait(self), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_wait(descendant), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_wait_timeout(self, UINT64_MAX, &status), LP_ERR_DEADLOCK);
    int result = lp_wait_timeout(descendant, MILLISECOND, &status);
    EXPECT(result == LP_ERR_DEADLOCK || result == LP_ERR_TIMEOUT);
    EXPECT_EQ(lp_group_wait(own_group), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_group_wait(later_group), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_for(pool, 1, never_run_range, NULL, OPTIONS(AFTER(descendant))), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_pool_wait(pool), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_pool_destroy(pool), LP_ERR_DEADLOCK);
    EXPECT_EQ(status, 1);
    return count_call(arg);
}

static int try_in_join(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    await_others_asleep(); /* so that other threads take part */
    return lp_join(pool, try_to_wait_for_self, arg, try_to_wait_for_self, arg);
}

static int try_in_start(void *arg, lp_task *task) {
    try_to_wait_for_self(arg);
    return lp_complete(task, lp_for(pool, 2, try_in_join, arg, OPTIONS(.grain = 1)));
}

static void try_in_cleanup(void *arg, int status) {
    EXPECT_OK(status || try_to_wait_for_self(arg));
}

POOL_TEST(waiting_for_oneself_or_a_dependant_is_refused_at_once) {
    own_group = new_group();
    later_group = new_group();
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    for (int manual = 0; manual < 2; manual++) {
        lp_task *latch = LATCH(pool), *bystander = LATCH(pool);
        lp_task_options options = {AFTER(latch), .cleanup = try_in_cleanup, .group = own_group};
        self = keep(manual ? submit_manual(pool, try_in_start, &calls, &options)
                           : submit_task(pool, try_to_wait_for_self, &calls, &options));
        descendant = SUBMIT(other, succeed, NULL, AFTER(bystander, self));
        for (int i = 0; i < 100; i++)
            descendant = SUBMIT(pool, succeed, NULL, AFTER(descendant));
        DETACH(pool, succeed, NULL, AFTER(descendant), .group = later_group);
        EXPECT_OK(lp_complete(latch, 0));
        EXPECT_OK(lp_wait(self));
        EXPECT_OK(lp_complete(bystander, 0));
        EXPECT_OK(lp_group_wait(later_group));
    }
    EXPECT_EQ(calls, 2 + 6);
}

/* ---- Timed waits ---- */

POOL_TEST(a_timed_wait_gives_the_status_apart_from_its_own_result) {
    int status = 1;
    lp_task *latch = LATCH(pool);
    EXPECT_EQ(lp_wait_timeout(latch, 0, &status), LP_ERR_TIMEOUT);
    uint64_t before = now_ns();
    EXPECT_EQ(lp_wait_timeout(latch, 15 * MILLISECOND, &status), LP_ERR_TIMEOUT);
    EXPECT_GE(now_ns() - before, 15 * MILLISECOND);
    EXPECT_EQ(status, 1);

    lp_task *task = SUBMIT(pool, return_arg, AS_ARG(LP_ERR_TIMEOUT), AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait_timeout(task, UINT64_MAX, &status));
    EXPECT_EQ(status, LP_ERR_TIMEOUT);
    EXPECT_OK(lp_wait_timeout(task, 0, NULL));
}

static int complete_once_awaited(void *arg) {
    await_others_asleep();
    return lp_complete(arg, 0);
}

POOL_TEST(a_huge_timeout_does_not_wrap_around) {
    static const uint64_t timeouts[] = {UINT64_MAX, UINT64_MAX - 1, INT64_MAX};
    for (size_t i = 0; i < LENGTH(timeouts); i++) {
        lp_task *latch = LATCH(pool);
        pthread_t device = start_thread(complete_once_awaited, latch);
        EXPECT_OK(lp_wait_timeout(SUBMIT(pool, succeed, NULL, AFTER(latch)), timeouts[i], NULL));
        EXPECT_OK(join_thread(device));
    }
}

static int time_out_on_ready_task(void *arg) {
    return lp_wait_timeout(SUBMIT(pool, count_call, arg), 10 * MILLISECOND, NULL);
}

VARIANT_TEST(a_timed_wait_runs_nothing_while_a_worker_may_still_come, 2) {
    int shape = variant ? TWO_THREADS : EIGHT_THREADS;
    lp_pool_options options = shape_options(shape);
    options.spares = LP_NO_SPARES;
    pool = new_pool(options);
    occupy_workers(pool, shape);
    EXPECT_EQ(run_as_task(pool, time_out_on_ready_task, &calls), LP_ERR_TIMEOUT);
    EXPECT_EQ(time_out_on_ready_task(&calls), LP_ERR_TIMEOUT);
    EXPECT_EQ(calls, 0);
}

static int outlast_the_timeout(void *arg) {
    sleep_ms(3);
    return count_call(arg);
}

static int outlast_the_timeout_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return outlast_the_timeout(arg);
}

SHAPE_TEST(without_workers_a_timed_wait_overruns_by_one_callback_at_most, NO_WORKERS) {
    lp_task *last = SUBMIT_FOR(pool, 5, outlast_the_timeout_range, &calls, .grain = 1);
    for (int i = 0; i < 5; i++)
        last = SUBMIT(pool, outlast_the_timeout, &calls, AFTER(last));
    for (int result = LP_ERR_TIMEOUT; result != 0;) {
        long before = calls;
        result = lp_wait_timeout(last, 2 * MILLISECOND, NULL);
        EXPECT(result == 0 || result == LP_ERR_TIMEOUT);
        EXPECT_LE(calls, before + 1);
    }
    EXPECT_EQ(calls, 10);
}

WORKER_TEST(a_timeout_that_races_the_end_of_the_task_is_harmless) {
    uint64_t seed = 3;
    for (int i = 0; i < SCALED(2000); i++) {
        struct outcome outcome = {0};
        lp_task *task = submit_task(pool, note_run, &outcome, NULL);
        while (lp_wait_timeout(task, random_below(&seed, 20000), NULL) != 0)
            continue;
        EXPECT_EQ(outcome.runs, 1);
        lp_release(task);
    }
}
