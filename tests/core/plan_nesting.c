/* A run of one plan as a step of another. */
#include "support/fixture.h"

SUITE("plan_nesting")

static lp_plan *new_plan(lp_pool *on) {
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(on, &plan));
    return plan;
}

static lp_plan *plan_around(lp_plan *inner) {
    lp_plan *outer = new_plan(pool);
    EXPECT_OK(lp_plan_submit(inner, OPTIONS(.plan = outer), NULL));
    return outer;
}

static lp_task *run_after(lp_plan *plan, lp_task *parent) {
    lp_task *run;
    EXPECT_OK(lp_plan_submit(plan, OPTIONS(AFTER(parent)), &run));
    return keep(run);
}

static int expect_test_pool(void *calls) {
    EXPECT(lp_current_pool() == pool);
    return count_call(calls);
}

POOL_TEST(an_inner_plan_without_a_pool_runs_in_the_outer_pool) {
    static counter calls;
    lp_plan *inner = new_plan(NULL);
    DETACH(NULL, expect_test_pool, &calls, .plan = inner);
    lp_plan *outer = plan_around(inner);
    EXPECT_OK(lp_wait(run_after(outer, NULL)));
    EXPECT_EQ(calls, 1);
    lp_plan_release(inner);
    lp_plan_release(outer);
}

/* The outer run's step would follow the direct run, which follows the outer run. */
POOL_TEST(a_direct_run_of_an_inner_plan_cannot_close_a_cycle) {
    static counter calls;
    lp_plan *inner = new_plan(pool);
    DETACH(pool, count_call, &calls, .plan = inner);
    lp_plan *outer = plan_around(inner), *wrapper = plan_around(inner);
    lp_task *latch = LATCH(pool), *first = run_after(outer, latch), *direct;
    EXPECT_EQ(lp_plan_submit(inner, OPTIONS(AFTER(first)), &direct), LP_ERR_STATE);
    EXPECT(!direct);
    lp_task *wrapped = run_after(wrapper, first);
    EXPECT_OK(lp_wait(run_after(inner, NULL)));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(wrapped));
    EXPECT_EQ(log_lines_with("takes no parents"), 1);
    lp_plan_release(outer);
    lp_plan_release(wrapper);
    EXPECT_OK(lp_wait(run_after(inner, wrapped)));
    EXPECT_EQ(calls, 4);
    lp_plan_release(inner);
}

static int fail_in_loop(void *unused, size_t begin, size_t end) {
    return begin < end ? fail_plainly(unused) : 0;
}

POOL_TEST(a_failure_comes_up_through_many_levels) {
    lp_plan *plan = new_plan(pool);
    lp_release(submit_loop(pool, 1, fail_in_loop, NULL, OPTIONS(.plan = plan)));
    for (int depth = 1; depth < SCALED(1000); depth++) {
        lp_plan *inner = plan;
        plan = plan_around(inner);
        lp_plan_release(inner);
    }
    EXPECT_EQ(lp_wait(run_after(plan, NULL)), FAILURE);
    lp_plan_release(plan);
}

POOL_TEST(plans_nest_up_to_their_limit) {
    static counter calls;
    lp_plan *plan = new_plan(pool), *too_deep = new_plan(pool);
    DETACH(NULL, count_call, &calls, .plan = plan);
    for (int depth = 1; depth < LP_MAX_PLAN_DEPTH; depth++) {
        lp_plan *inner = plan;
        plan = plan_around(inner);
        lp_plan_release(inner);
    }
    EXPECT_EQ(lp_plan_submit(plan, OPTIONS(.plan = too_deep), NULL), LP_ERR_LIMIT);
    EXPECT_EQ(log_lines_with("nested too deeply"), 1);
    EXPECT_OK(lp_wait(run_after(too_deep, NULL)));
    EXPECT_EQ(calls, 0);
    EXPECT_OK(lp_wait(run_after(plan, NULL)));
    EXPECT_EQ(calls, 1);
    lp_plan_release(too_deep);
    lp_plan_release(plan);
}
