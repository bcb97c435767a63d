/* A pool counts its tasks, steals and sleeps. */
#include "support/fixture.h"
#include "support/process.h"

#include <pool/trace.h>

SUITE("counters")

static lp_counters counters_of(lp_pool *counted) {
    lp_counters counters;
    EXPECT_OK(lp_pool_counters(counted, &counters));
    return counters;
}

static int submit_three(void *unused) {
    DETACH(pool, succeed, unused);
    DETACH(pool, NULL, unused);
    EXPECT_OK(lp_join(pool, succeed, NULL, succeed, NULL));
    return lp_for(pool, 100, succeed_range, NULL, NULL);
}

POOL_TEST(tasks_are_counted_from_inside_and_outside) {
    EXPECT_OK(submit_three(NULL));
    EXPECT_OK(run_as_task(pool, submit_three, NULL));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(counters_of(pool).tasks, 7);
}

SHAPE_TEST(a_lone_thread_neither_steals_nor_sleeps, NO_WORKERS) {
    EXPECT_OK(run_as_task(pool, submit_three, NULL));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(counters_of(pool).steals, 0);
    EXPECT_EQ(counters_of(pool).sleeps, 0);
}

SHAPE_TEST(steals_and_sleeps_are_counted, TWO_THREADS) {
    for (int rounds = 0; counters_of(pool).sleeps == 0;)
        back_off(&rounds);
    struct meeting both = {.parties = 2};
    EXPECT_OK(lp_join(pool, meet, &both, meet, &both));
    EXPECT_EQ(counters_of(pool).steals, 1);
}

static int count_from_zero(void *unused) {
    EXPECT_EQ(counters_of(pool).tasks, 0);
    EXPECT_OK(submit_three(unused));
    EXPECT_EQ(counters_of(pool).tasks, 3);
    return 0;
}

SHAPE_TEST(a_new_pool_and_a_forked_child_start_at_zero, NO_WORKERS) {
    EXPECT_OK(count_from_zero(NULL));
    EXPECT_OK(run_in_child(count_from_zero, NULL));
    destroy_pool(pool);
    EXPECT_EQ(lp_pool_counters(pool, &(lp_counters){0}), LP_ERR_CLOSED);
    pool = new_shaped_pool(NO_WORKERS);
    EXPECT_OK(count_from_zero(NULL));
}

SHAPE_TEST(the_struct_can_grow, NO_WORKERS) {
    uint64_t words[4] = {9, 9, 9, 9};
    EXPECT_EQ(lp_pool_counters(pool, NULL), LP_ERR_INVALID);
    EXPECT_OK(lp_pool_counters_sized(pool, (lp_counters *)words, sizeof *words));
    EXPECT(words[0] == 0 && words[1] == 9);
    EXPECT_OK(lp_pool_counters_sized(pool, (lp_counters *)words, sizeof words));
    EXPECT_EQ(words[3], 0);
}
