/* An object that a failure carries is found only by its kind, and is dropped once. */
#include "support/fixture.h"

SUITE("failure data")

static void count_drop(void *count) {
    count_call(count);
}

static int fail_with_a_counter(void *drops) {
    return lp_fail_carrying(FAILURE, 0, NULL, "counter", drops, count_drop);
}

SHAPE_TEST(only_an_equal_kind_finds_the_data, NO_WORKERS) {
    static counter drops;
    char equal_kind[] = "counter";
    lp_group *group = new_group();
    lp_task *origin = SUBMIT(pool, fail_with_a_counter, &drops);
    lp_task *child = SUBMIT(pool, never_run, NULL, AFTER(origin), .group = group);
    EXPECT(!lp_task_failure_data(child, equal_kind) && !lp_task_failure_data(NULL, equal_kind));
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    lp_failure failure;
    EXPECT_OK(lp_group_failure(group, &failure));
    EXPECT(lp_task_failure_data(child, equal_kind) == &drops);
    EXPECT(lp_task_failure_data(failure.task, equal_kind) == &drops);
    EXPECT(!lp_task_failure_data(child, "count") && !lp_task_failure_data(child, NULL));
    EXPECT_EQ(drops, 0);
}

POOL_TEST(the_data_is_dropped_once_whether_kept_or_not) {
    counter drops = 0;
    EXPECT_EQ(fail_with_a_counter(&drops), FAILURE);
    EXPECT_EQ(drops, 1);
    EXPECT_EQ(run_as_task(pool, fail_with_a_counter, &drops), FAILURE);
    destroy_pool(pool);
    EXPECT_EQ(drops, 2);
}

static counter calls, drops;

static int throw_twice(void *arg) {
    counter loser = 0;
    EXPECT_EQ(lp_fail_carrying(FAILURE, 7, "thrown", "counter", arg, count_drop), FAILURE);
    EXPECT_EQ(lp_fail_carrying(OTHER_FAILURE, 0, NULL, "counter", &loser, count_drop),
              OTHER_FAILURE);
    EXPECT_EQ(loser, 1);
    return FAILURE;
}

POOL_TEST(a_carried_object_lasts_while_a_handle_can_reach_it) {
    lp_task *child = extend_chain(pool, submit_task(pool, throw_twice, &drops, NULL), NULL, NULL);
    lp_task *plain = SUBMIT(pool, fail_plainly, NULL), *fine = SUBMIT(pool, succeed, NULL);
    destroy_pool(pool);
    EXPECT(lp_task_failure_data(child, "counter") == &drops);
    EXPECT(!lp_task_failure_data(plain, "counter") && !lp_task_failure_data(fine, "counter"));
    lp_failure failure;
    EXPECT_OK(lp_task_failure(child, &failure));
    EXPECT_EQ(failure.code, 7);
    EXPECT_EQ(drops, 0);
    EXPECT_EQ(wait_and_release(child), FAILURE);
    EXPECT_EQ(drops, 1);
}

static int throw_from_every_call(void *arg, size_t begin, size_t end) {
    count_units(&calls, begin, end);
    return lp_fail_carrying(FAILURE, 0, NULL, "counter", arg, count_drop);
}

POOL_TEST(every_carried_object_is_dropped_once) {
    for (int i = 0; i < 200; i++) {
        EXPECT_EQ(lp_for(pool, 50, throw_from_every_call, &drops, OPTIONS(.grain = 1)), FAILURE);
        EXPECT_OK(
            lp_submit_for(pool, 50, throw_from_every_call, &drops, OPTIONS(.grain = 1), NULL));
    }
    EXPECT_EQ(throw_from_every_call(&drops, 0, 1), FAILURE); /* outside any task */
    destroy_pool(pool);
    EXPECT_EQ(drops, calls);
}
