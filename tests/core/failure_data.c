/* An object that a failure carries is found only by its kind, and is dropped once. */
#include "support/fixture.h"

SUITE("failure data")

static void count_drop(void *drops) {
    count_call(drops);
}

static int fail_with_a_counter(void *drops) {
    return lp_fail_carrying(FAILURE, NULL, "counter", drops, count_drop);
}

SHAPE_TEST(only_an_equal_kind_finds_the_data, NO_WORKERS) {
    static counter drops;
    char equal_kind[] = "counter";
    lp_group *group = new_group();
    lp_task *origin = SUBMIT(pool, fail_with_a_counter, &drops);
    lp_task *child = SUBMIT(pool, never_run, NULL, AFTER(origin), .group = group);
    EXPECT(!lp_failure_data(child, equal_kind) && !lp_failure_data(NULL, equal_kind));
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    lp_failure failure;
    EXPECT_OK(lp_group_failure(group, &failure));
    EXPECT(lp_failure_data(child, equal_kind) == &drops);
    EXPECT(lp_failure_data(failure.task, equal_kind) == &drops);
    EXPECT(!lp_failure_data(child, "count") && !lp_failure_data(child, NULL));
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
