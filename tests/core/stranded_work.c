/* Ready work that is off the usual ways must be neither stranded nor queued twice. */
#include "pool/sched/background.h"
#include "support/fixture.h"

SUITE("stranded_work")

/* ---- Background work ---- */

static counter searches_to_fail;

lp__entry *__real_lp__find_background(lp__thread_state *thread);

/* A search fails whenever other work is ready for a moment, or another thread is faster. */
lp__entry *__wrap_lp__find_background(lp__thread_state *thread) {
    EXPECT_LE(pool->background, 2);
    if (!searches_to_fail)
        return __real_lp__find_background(thread);
    searches_to_fail--;
    return NULL;
}

static int fail_searches(void *count) {
    searches_to_fail = AS_NUMBER(count);
    return 0;
}

SHAPE_TEST(a_background_child_is_queued_once_though_its_waiter_finds_nothing, NO_WORKERS) {
    static counter calls;
    lp_task *parent = SUBMIT(pool, fail_searches, AS_ARG(3));
    DETACH(pool, count_call, &calls, AFTER(parent), .priority = LP_PRIORITY_BACKGROUND);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(searches_to_fail, 0);
    EXPECT_EQ(calls, 1);
}
