/* Groups collect tasks, to wait for or cancel together. */
#include "pool/layer.h"
#include "support/fixture.h"

SUITE("groups")

static counter calls;
static lp_group *group;

POOL_TEST(a_group_waits_for_its_members_in_every_pool_and_no_others) {
    static struct outcome outcomes[1000];
    lp_pool *pools[] = {pool, new_shaped_pool(NO_WORKERS), new_shaped_pool(TWO_THREADS)};
    group = new_group();
    LATCH(pool);
    EXPECT_OK(lp_group_wait(group));
    for (size_t i = 0; i < LENGTH(outcomes); i++)
        DETACH(pools[i % 3], note_run, &outcomes[i], .group = group, .cleanup = note_cleanup);
    EXPECT_OK(lp_group_wait(group));
    for (size_t i = 0; i < LENGTH(outcomes); i++)
        EXPECT_OUTCOME(outcomes[i], 1, 0);
    lp_failure failure;
    EXPECT_EQ(lp_group_failure(group, &failure), LP_ERR_STATE);
}

static int branch(void *arg) {
    for (int i = 0; i < 2 && AS_NUMBER(arg) > 0; i++)
        DETACH(pool, branch, AS_ARG(AS_NUMBER(arg) - 1), .group = group);
    return count_call(&calls);
}

POOL_TEST(members_may_add_members_and_a_group_may_be_used_again) {
    group = new_group();
    for (int round = 1; round <= SCALED(200); round++) {
        DETACH(pool, branch, AS_ARG(7), .group = group);
        EXPECT_OK(lp_group_wait(group));
        EXPECT_EQ(calls, round * 255);
    }
}

static int add_and_wait(void *arg) {
    for (int i = 0; i < SCALED(3000); i++) {
        struct outcome outcome = {0};
        DETACH(pool, note_run, &outcome, .group = group, .cleanup = note_cleanup);
        EXPECT_OK(lp_group_wait(group));
        EXPECT_OUTCOME(outcome, 1, 0);
    }
    return succeed(arg);
}

POOL_TEST(many_threads_add_to_and_wait_for_one_group) {
    group = new_group();
    run_threads(4, add_and_wait);
}

static int fail_with_details(void *arg) {
    return lp_fail(FAILURE, 9, arg);
}

POOL_TEST(the_first_failure_is_kept_and_stops_no_other_member) {
    group = new_group();
    lp_task *latch = LATCH(pool);
    DETACH(pool, count_call, &calls, AFTER(latch), .group = group);
    DETACH(pool, return_arg, AS_ARG(OTHER_FAILURE), AFTER(latch), .group = group);
    EXPECT_EQ(wait_and_release(submit_task(pool, fail_with_details, "bad tile",
                                           OPTIONS(.group = group, .name = "tile"))),
              FAILURE);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    EXPECT_OK(lp_wait(SUBMIT(pool, count_call, &calls, .group = group)));
    EXPECT_EQ(calls, 2);
    destroy_pool(pool);

    lp_failure failure;
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    EXPECT_OK(lp_group_failure(group, &failure));
    EXPECT_TEXT(failure.name, "tile");
    EXPECT_TEXT(failure.message, "bad tile");
    EXPECT_EQ(failure.code, 9);
    EXPECT_EQ(failure.status, FAILURE);
    EXPECT_EQ(lp_wait(failure.task), FAILURE);
}

POOL_TEST(a_skipped_or_cancelled_member_fails_the_group) {
    lp_group *skipped = new_group(), *cancelled = new_group();
    DETACH(pool, never_run, NULL, AFTER(SUBMIT(pool, fail_plainly, NULL)), .group = skipped);
    lp_cancel(MANUAL(pool, NULL, NULL, .group = cancelled));
    EXPECT_EQ(lp_group_wait(skipped), FAILURE);
    EXPECT_EQ(lp_group_wait(cancelled), LP_ERR_CANCELLED);
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, .group = cancelled)));
}

POOL_TEST(cancelling_reaches_every_member_and_later_ones) {
    struct outcome early = {0}, late = {0};
    group = new_group();
    lp_task *latch = LATCH(pool);
    lp_task *member =
        SUBMIT(pool, never_run, &early, AFTER(latch), .group = group, .cleanup = note_cleanup);
    lp_task *dependant = SUBMIT(pool, never_run, NULL, AFTER(member));
    lp_task *outsider = SUBMIT(pool, succeed, NULL, AFTER(latch));
    lp_task *manual = MANUAL(pool, NULL, NULL, .group = group);
    MANUAL(pool, never_start, NULL, AFTER(latch), .group = group);
    EXPECT_OK(lp_group_cancel(group));
    EXPECT_EQ(lp_wait(manual), LP_ERR_CANCELLED);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_group_wait(group), LP_ERR_CANCELLED);
    EXPECT_OUTCOME(early, 0, LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(dependant), LP_ERR_CANCELLED);
    EXPECT_OK(lp_wait(outsider));

    DETACH(pool, never_run, &late, .group = group, .cleanup = note_cleanup);
    MANUAL(pool, NULL, NULL, .group = group);
    EXPECT_EQ(lp_for(pool, 9, never_run_range, NULL, OPTIONS(.group = group)), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_group_wait(group), LP_ERR_CANCELLED);
    EXPECT_OUTCOME(late, 0, LP_ERR_CANCELLED);
}

static int cancel_the_group(void *arg, size_t begin, size_t end) {
    EXPECT_OK(lp_group_cancel(group));
    return count_units(arg, begin, end);
}

POOL_TEST(a_member_may_cancel_its_group_to_stop_a_search) {
    group = new_group();
    EXPECT_EQ(
        lp_for(pool, LP_MAX_BLOCKS, cancel_the_group, &calls, OPTIONS(.group = group, .grain = 1)),
        LP_ERR_CANCELLED);
    EXPECT_LE(calls, shape_threads(variant));
}

static int cancel_or_add_manual_members(void *arg) {
    if (AS_NUMBER(arg) == 0)
        return lp_group_cancel(group);
    for (int i = 0; i < 20; i++)
        lp_release(submit_manual(pool, NULL, NULL, OPTIONS(.group = group)));
    return 0;
}

POOL_TEST(a_cancel_misses_no_member_that_is_being_added) {
    for (int i = 0; i < SCALED(200); i++) {
        EXPECT_OK(lp_group_create(&group));
        run_threads(3, cancel_or_add_manual_members);
        EXPECT_EQ(lp_group_wait(group), LP_ERR_CANCELLED);
        lp_group_release(group);
    }
}

POOL_TEST(members_go_on_after_the_group_is_released) {
    lp_task *latch = LATCH(pool);
    EXPECT_OK(lp_group_create(&group));
    for (int i = 0; i < 100; i++)
        DETACH(pool, count_call, &calls, AFTER(latch), .group = group);
    lp_group_release(group);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 100);
}

POOL_TEST(a_group_goes_on_in_another_pool_after_its_first_is_destroyed) {
    lp_pool *next = new_shaped_pool(NO_WORKERS);
    group = new_group();
    DETACH(pool, count_call, &calls, .group = group);
    destroy_pool(pool);
    for (int i = 0; i < 100; i++)
        DETACH(next, count_call, &calls, .group = group);
    EXPECT_OK(lp_group_wait(group));
    EXPECT_EQ(calls, 101);
}

/* ---- A thread that counts members by itself ---- */

static lp_task *newest_other, *adder;

static int wait_and_add_member(void *arg) {
    EXPECT_OK(lp_wait(newest_other));
    DETACH(pool, count_call, arg, .group = group);
    return 0;
}

static int submit_others_and_adder(void *arg) {
    for (int i = 0; i < 8; i++)
        newest_other = SUBMIT(pool, succeed, NULL);
    adder = SUBMIT(pool, wait_and_add_member, arg, .group = group);
    return 0;
}

/* The new member takes the place in the deque of a task that is older than its submitter. */
SHAPE_TEST(a_nested_wait_finds_a_member_that_was_added_after_a_wait, NO_WORKERS) {
    group = new_group();
    EXPECT_OK(run_as_task(pool, submit_others_and_adder, &calls));
    EXPECT_OK(lp_wait(adder));
    EXPECT_OK(lp_join(pool, wait_for_group, group, succeed, NULL));
    EXPECT_EQ(calls, 1);
}

static lp_task *manual_member, *last_member;

static int start_by_adding_member(void *arg, lp_task *task) {
    manual_member = task;
    last_member = submit_task(pool, count_call, arg, OPTIONS(.group = group));
    return 0;
}

static int end_the_group(void *arg) {
    EXPECT_OK(lp_complete(manual_member, 0));
    EXPECT_OK(wait_and_release(last_member));
    return succeed(arg);
}

static bool has_ended_elsewhere(void *spare_group) {
    if (!last_member)
        return false;
    EXPECT_OK(join_thread(start_thread(end_the_group, NULL)));
    lp_group_release(spare_group); /* the first free record of a batch is not poisoned */
    lp_group_release(group);
    return true;
}

/* The helper has finished one member, and added one, when another thread ends the rest. Only
 * AddressSanitizer sees a late access. */
SHAPE_TEST(a_group_outlasts_a_helper_that_has_yet_to_report_to_it, NO_WORKERS) {
    lp_group *spare;
    EXPECT_OK(lp_group_create(&spare));
    EXPECT_OK(lp_group_create(&group));
    DETACH(pool, count_call, &calls, .group = group);
    EXPECT_OK(
        lp_submit_manual(pool, start_by_adding_member, &calls, OPTIONS(.group = group), NULL));
    EXPECT_OK(lp__help_until(pool, has_ended_elsewhere, spare));
    EXPECT_EQ(calls, 2);
}
