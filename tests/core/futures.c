/* lp_future. */
#include "support/fixture.h"

#include <pool/future.h>

SUITE("futures")

static counter dropped, cleanups;

static void drop(void *value) {
    EXPECT(*(long *)value);
    dropped++;
}

static lp_future *submit(lp_value_fn *run, void *arg, const lp_task_options *options) {
    lp_future *future;
    EXPECT_OK(lp_submit_future(pool, run, arg, sizeof(long), drop, options, &future));
    return future;
}

static long value_of(lp_future *future) {
    void *value;
    EXPECT_OK(lp_future_get(future, &value));
    EXPECT_EQ((uintptr_t)value % 64, 0);
    return *(long *)value;
}

static int copy_arg(void *arg, void *value) {
    *(long *)value = *(long *)arg;
    return *(long *)arg ? 0 : FAILURE;
}

static int double_parent(void *parent, void *value) {
    *(long *)value = 2 * value_of(parent);
    return 0;
}

static void release_parent(void *parent, int status) {
    cleanups += status ? 100 : 1;
    lp_future_release(parent);
}

static lp_future *submit_double(lp_future *parent) {
    lp_future_retain(parent);
    return submit(double_parent, parent,
                  OPTIONS(AFTER(lp_future_task(parent)), .cleanup = release_parent));
}

POOL_TEST(a_value_passes_down_a_chain_and_outlives_the_pool) {
    long first = 3;
    lp_task *held = LATCH(pool);
    lp_future *last = submit(copy_arg, &first, OPTIONS(AFTER(held), .arg_size = sizeof first));
    first = 0;
    for (int link = 0; link < 10; link++) {
        lp_future *parent = last;
        last = submit_double(parent);
        lp_future_release(parent);
    }
    EXPECT_OK(lp_complete(held, 0));
    EXPECT_EQ(value_of(last), 3 << 10);
    EXPECT(dropped == 10 && cleanups == 10);
    destroy_pool(pool);
    EXPECT_EQ(value_of(last), 3 << 10);
    lp_future_release(last);
    EXPECT_EQ(dropped, 11);
}

POOL_TEST(a_failure_makes_no_value_and_reaches_the_dependants) {
    lp_future *failed = submit(copy_arg, &(long){0}, NULL), *child = submit_double(failed);
    void *value = &value;
    EXPECT_EQ(lp_future_get(child, &value), FAILURE);
    lp_future_release(failed);
    lp_future_release(child);
    EXPECT(!value && dropped == 0 && cleanups == 100);
}

static int make_then_cancel(void *group, void *value) {
    *(long *)value = 1;
    return lp_group_cancel(group);
}

POOL_TEST(a_value_that_nobody_can_get_is_dropped) {
    lp_task *held = LATCH(pool);
    lp_future_release(submit(copy_arg, &(long){1}, OPTIONS(AFTER(held))));
    EXPECT_OK(lp_complete(held, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(dropped, 1);

    lp_group *group = new_group();
    lp_future *cancelled = submit(make_then_cancel, group, OPTIONS(.group = group));
    EXPECT_EQ(lp_future_get(cancelled, &(void *){0}), LP_ERR_CANCELLED);
    lp_future_release(cancelled);
    EXPECT_EQ(dropped, 2);
}

SHAPE_TEST(bad_arguments_are_refused, TWO_THREADS) {
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    const lp_task_options bad[] = {{.plan = plan}, {.arg_size = 8}, {.after_count = 1}};
    lp_future *future;
    for (size_t i = 0; i < LENGTH(bad); i++) {
        future = AS_ARG(1);
        EXPECT_EQ(lp_submit_future(pool, copy_arg, NULL, 8, drop, &bad[i], &future),
                  LP_ERR_INVALID);
        EXPECT(!future);
    }
    lp_plan_release(plan);
    EXPECT_EQ(lp_submit_future(pool, NULL, NULL, 8, NULL, NULL, &future), LP_ERR_INVALID);
    EXPECT_EQ(lp_submit_future(pool, copy_arg, NULL, 0, NULL, NULL, &future), LP_ERR_INVALID);
    EXPECT_EQ(lp_submit_future(pool, copy_arg, NULL, 8, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_submit_future(pool, copy_arg, NULL, SIZE_MAX, NULL, NULL, &future), LP_ERR_LIMIT);
    EXPECT_EQ(lp_future_get(NULL, &(void *){0}), LP_ERR_INVALID);
    EXPECT(!lp_future_task(NULL));
    lp_future_retain(NULL);
    lp_future_release(NULL);
}
