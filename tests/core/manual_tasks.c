/* Manual tasks stand for work outside the pool. */
#include "support/fixture.h"

SUITE("manual tasks")

static counter calls;
static lp_task *_Atomic started;

static int publish_task(void *arg, lp_task *task) {
    EXPECT_GE(lp_slot(), 0);
    started = task;
    return note_run(arg);
}

/* A timed wait, because a pool without workers needs one to run `start`. */
static void await_start(lp_task *task) {
    while (!started)
        EXPECT_EQ(lp_wait_timeout(task, MILLISECOND, NULL), LP_ERR_TIMEOUT);
}

static int complete_task(void *arg) {
    return lp_complete(arg, 0);
}

POOL_TEST(start_runs_after_the_parents_and_only_lp_complete_ends_the_task) {
    struct outcome outcome = {0};
    lp_task *latch = LATCH(pool);
    lp_task *task = MANUAL(pool, publish_task, &outcome, AFTER(latch), .cleanup = note_cleanup);
    lp_task *child = SUBMIT(pool, note_run, &outcome, AFTER(task));
    EXPECT_BLOCKED(child);
    EXPECT(!started);
    EXPECT_EQ(lp_complete(task, 0), LP_ERR_STATE);
    EXPECT_OK(lp_complete(latch, 0));
    await_start(task);
    EXPECT(started == task);
    EXPECT_BLOCKED(child);
    EXPECT_EQ(lp_task_state(task), LP_STATE_RUNNING);
    EXPECT_OK(join_thread(start_thread(complete_task, task)));
    EXPECT_OK(lp_wait(child));
    EXPECT_OUTCOME(outcome, 2, 0);
    EXPECT_EQ(lp_complete(task, FAILURE), LP_ERR_STATE);
    EXPECT_OK(lp_wait(task));
}

static int write_and_complete(void *arg) {
    for (int rounds = 0; !started;)
        back_off(&rounds);
    await_others_asleep();
    ((struct outcome *)arg)->status = 1;
    EXPECT_EQ(lp_task_state(started), LP_STATE_RUNNING);
    return lp_complete(started, 0);
}

POOL_TEST(a_detached_task_is_valid_until_completed_and_publishes_its_writes) {
    struct outcome outcome = {0};
    EXPECT_OK(lp_submit_manual(pool, publish_task, &outcome, NULL, NULL));
    pthread_t device = start_thread(write_and_complete, &outcome);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_OK(join_thread(device));
}

static int refuse_to_start(void *arg, lp_task *task) {
    EXPECT(task);
    return fail_plainly(arg);
}

POOL_TEST(a_start_that_fails_ends_the_task) {
    struct outcome outcome = {0};
    lp_task *task = MANUAL(pool, refuse_to_start, &outcome, .cleanup = note_cleanup);
    EXPECT_EQ(lp_wait(task), FAILURE);
    EXPECT_OUTCOME(outcome, 0, FAILURE);
    EXPECT_EQ(lp_complete(task, 0), LP_ERR_STATE);
}

static int complete_then_go_on(void *arg, lp_task *task) {
    EXPECT_OK(lp_complete(task, OTHER_FAILURE));
    await_others_asleep();
    EXPECT_EQ(((struct outcome *)arg)->cleanups, 0);
    return note_run(arg);
}

POOL_TEST(cleanup_waits_for_a_start_that_has_completed_its_task) {
    struct outcome outcome = {0};
    EXPECT_EQ(lp_wait(MANUAL(pool, complete_then_go_on, &outcome, .cleanup = note_cleanup)),
              OTHER_FAILURE);
    EXPECT_OUTCOME(outcome, 1, OTHER_FAILURE);
}

POOL_TEST(without_start_lp_complete_may_come_before_the_parents) {
    lp_task *latch = LATCH(pool), *task = MANUAL(pool, NULL, NULL, AFTER(latch));
    EXPECT_OK(lp_complete(task, FAILURE));
    EXPECT_EQ(lp_complete(task, 0), LP_ERR_STATE);
    EXPECT_BLOCKED(task);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_wait(task), FAILURE);
}

POOL_TEST(a_cancel_a_failed_parent_or_destroy_ends_a_task_without_start) {
    lp_task *cancelled = LATCH(pool), *abandoned = LATCH(pool);
    lp_task *skipped = MANUAL(pool, NULL, NULL, AFTER(SUBMIT(pool, fail_plainly, NULL)));
    lp_cancel(cancelled);
    EXPECT_EQ(lp_wait(cancelled), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_complete(cancelled, 0), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(skipped), FAILURE);
    EXPECT_EQ(lp_complete(skipped, 0), LP_ERR_CANCELLED);
    destroy_pool(pool);
    EXPECT_EQ(lp_wait(abandoned), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_complete(abandoned, 0), LP_ERR_CANCELLED);
}

POOL_TEST(a_started_task_outlasts_a_cancel) {
    struct outcome outcome = {0};
    lp_group *group = new_group();
    lp_task *task = MANUAL(pool, publish_task, &outcome, .cleanup = note_cleanup, .group = group);
    await_start(task);
    lp_cancel(task);
    EXPECT_OK(lp_group_cancel(group));
    EXPECT_BLOCKED(task);
    EXPECT_OK(lp_complete(task, 0));
    EXPECT_EQ(lp_wait(task), LP_ERR_CANCELLED);
    EXPECT_OUTCOME(outcome, 1, LP_ERR_CANCELLED);
}

POOL_TEST(destroy_waits_for_started_tasks_and_cancels_the_others) {
    struct outcome running = {0}, unstarted = {0}, startless = {0};
    lp_task *task = MANUAL(pool, publish_task, &running);
    await_start(task);
    lp_task *latch = MANUAL(pool, NULL, &startless, .cleanup = note_cleanup);
    MANUAL(pool, never_start, &unstarted, AFTER(latch), .cleanup = note_cleanup);
    lp_release(submit_manual(pool, NULL, NULL, NULL));
    pthread_t device = start_thread(write_and_complete, &running);
    destroy_pool(pool);
    EXPECT_EQ(running.status, 1);
    EXPECT_OK(lp_wait(task));
    EXPECT_OUTCOME(unstarted, 0, LP_ERR_CANCELLED);
    EXPECT_OUTCOME(startless, 0, LP_ERR_CANCELLED);
    EXPECT_OK(join_thread(device));
}

static int add_manual_tasks(void *arg) {
    started = LATCH(pool);
    DETACH(pool, never_run, NULL, AFTER(started));
    MANUAL(pool, never_start, NULL);
    return succeed(arg);
}

SHAPE_TEST(destroy_cancels_ready_manual_tasks_and_those_submitted_meanwhile, NO_WORKERS) {
    lp_task *ready = MANUAL(pool, never_start, NULL);
    DETACH(pool, add_manual_tasks, NULL);
    destroy_pool(pool);
    EXPECT_EQ(lp_wait(ready), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(started), LP_ERR_CANCELLED);
}

enum { CONTESTS = SCALED(10000) };
static lp_task *contested[CONTESTS];
static int winners[CONTESTS];

/* Thread 0 cancels. The others complete, each with its own number. */
static int contest(void *arg) {
    static struct meeting line = {.parties = 3};
    int me = (int)AS_NUMBER(arg);
    for (int i = 0; i < CONTESTS; i++) {
        if (i % 100 == 0)
            meet(&line);
        if (me == 0) {
            lp_cancel(contested[i]);
            continue;
        }
        int result = lp_complete(contested[i], me);
        EXPECT(result == 0 || result == LP_ERR_STATE || result == LP_ERR_CANCELLED);
        if (result == 0)
            winners[i] += me;
    }
    return 0;
}

POOL_TEST(of_racing_completions_and_cancels_exactly_one_wins) {
    for (int i = 0; i < CONTESTS; i++) {
        contested[i] = LATCH(pool);
        DETACH(pool, never_run, &calls, AFTER(contested[i]));
    }
    run_threads(3, contest);
    for (int i = 0; i < CONTESTS; i++)
        EXPECT_EQ(lp_wait(contested[i]), winners[i] ? winners[i] : LP_ERR_CANCELLED);
}

/* lp_complete may still be inside the library when the destroy that it lets through is done. */
POOL_TEST(a_pool_may_go_as_soon_as_its_last_task_is_completed) {
    for (int i = 0; i < SCALED(200); i++) {
        lp_pool_options options = shape_options(variant % EIGHT_THREADS);
        lp_pool *brief;
        EXPECT_OK(lp_pool_create(&options, &brief));
        lp_task *latch = LATCH(i % 2 ? brief : pool);
        lp_task *child = SUBMIT(brief, count_call, &calls, AFTER(latch));
        pthread_t device = start_thread(complete_task, latch);
        EXPECT_OK(lp_wait(child));
        EXPECT_OK(lp_pool_destroy(brief));
        EXPECT_OK(join_thread(device));
    }
    EXPECT_EQ(calls, SCALED(200));
}
