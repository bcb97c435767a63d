/* A waiter that polls for a layer's task: which child it keeps, and what it must not hold up. */
#include "pool/layer.h"
#include "pool/sched/steal.h"
#include "support/fixture.h"

SUITE("polling")

static const char tag;
static lp_task *polled;
static size_t queued_by_the_poll;

static bool complete_at_once(void *data, uint64_t *state) {
    EXPECT_OK(lp__complete_owned(polled, 0, 0, NULL));
    queued_by_the_poll = lp__pool_work(pool, 8);
    *state = 1;
    return data != NULL;
}

/* Its poll completes it, and then gives `answer`. */
static lp_task *submit_polled(bool answer, lp_group *group) {
    lp__ownership ownership = {
        .tag = &tag, .data = answer ? &polled : NULL, .poll = complete_at_once};
    EXPECT_OK(lp__submit_owned(pool, NULL, NULL, OPTIONS(.group = group), &ownership, &polled));
    return keep(polled);
}

static int note_thread(void *thread) {
    *(pthread_t *)thread = pthread_self();
    return 0;
}

POOL_TEST(the_only_child_is_never_queued_and_runs_on_the_waiter) {
    for (int round = 0; round < 4; round++) {
        pthread_t thread;
        lp_group *group = round / 2 ? new_group() : NULL;
        lp_task *child = SUBMIT(pool, note_thread, &thread, AFTER(submit_polled(round % 2, group)),
                                .group = group);
        EXPECT_OK(group ? lp_group_wait(group) : lp_wait(child));
        EXPECT_EQ(queued_by_the_poll, 0);
        EXPECT(pthread_equal(thread, pthread_self()));
        EXPECT_OK(lp_pool_wait(pool));
    }
}

PARALLEL_TEST(other_children_go_to_the_workers) {
    struct meeting both = {.parties = 2};
    lp_task *parent = submit_polled(true, NULL);
    lp_task *left = SUBMIT(pool, meet, &both, AFTER(parent));
    EXPECT_OK(lp_wait(SUBMIT(pool, meet, &both, AFTER(parent))) || lp_wait(left));
}

WORKER_TEST(a_waiter_whose_wait_is_over_passes_the_child_on) {
    static counter calls;
    lp_task *parent = submit_polled(true, NULL);
    SUBMIT(pool, count_call, &calls, AFTER(parent));
    EXPECT_OK(lp_wait(parent));
    await_count(&calls, 1);
}

POOL_TEST(a_waiter_in_another_pool_keeps_nothing) {
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    lp_task *child = SUBMIT(pool, succeed, NULL, AFTER(submit_polled(true, NULL)));
    EXPECT_OK(lp_wait(SUBMIT(other, succeed, NULL, AFTER(child))));
    EXPECT_OK(lp_pool_wait(pool) || lp_pool_wait(other));
}

SHAPE_TEST(a_waiter_for_related_work_keeps_nothing, NO_WORKERS) {
    static counter calls;
    lp_task *parent = submit_polled(true, NULL);
    SUBMIT(pool, count_call, &calls, AFTER(parent));
    EXPECT_OK(lp_wait_related(SUBMIT(pool, succeed, NULL, AFTER(parent))));
    EXPECT_EQ(calls, 0);
}

SHAPE_TEST(a_wait_that_times_out_passes_the_child_on, NO_WORKERS) {
    static counter calls;
    lp_task *child = SUBMIT(pool, count_call, &calls, AFTER(submit_polled(true, NULL)));
    EXPECT_EQ(lp_wait_timeout(child, 0, NULL), LP_ERR_TIMEOUT);
    EXPECT(calls == 0 && lp__pool_work(pool, 8) == 1);
}

static int take_turn(void *turn) {
    static int turns;
    *(int *)turn = ++turns;
    return 0;
}

/* The variant tells which of the two is submitted first. */
VARIANT_TEST(a_kept_child_does_not_overtake_an_urgent_one, 2) {
    pool = new_shaped_pool(NO_WORKERS);
    lp_task *parent = submit_polled(true, NULL), *children[2];
    int turns[2] = {0};
    for (int i = 0; i < 2; i++)
        children[i] = SUBMIT(pool, take_turn, &turns[i], AFTER(parent),
                             .priority = i == variant ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL);
    EXPECT_OK(lp_wait(children[!variant]));
    EXPECT(turns[variant] == 1 && turns[!variant] == 2);
}

SHAPE_TEST(a_pool_wait_polls_for_a_parent_in_another_pool, NO_WORKERS) {
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    SUBMIT(other, succeed, NULL, AFTER(submit_polled(true, NULL)));
    EXPECT_OK(lp_pool_wait(other));
}

/* ---- A device that other work keeps busy ---- */

static counter polls;

static bool poll_for_good(void *data, uint64_t *state) {
    (void)data, ++*state;
    polls++;
    return true;
}

static int complete_polled(void *arg) {
    (void)arg;
    return lp__complete_owned(polled, 0, 0, NULL);
}

/* In the second variant, the task that it polls for is in another pool. */
VARIANT_TEST(a_task_that_polls_lends_its_place_to_ready_work, 2) {
    pool = new_pool((lp_pool_options){.threads = 1, .spares = 1});
    lp__ownership ownership = {.tag = &tag, .poll = poll_for_good};
    lp_pool *owner = variant ? new_shaped_pool(ONE_THREAD) : pool;
    EXPECT_OK(lp__submit_owned(owner, NULL, NULL, NULL, &ownership, &polled));
    lp_task *waiter = SUBMIT(pool, wait_for_task, keep(polled));
    await_count(&polls, 1);
    SUBMIT(pool, complete_polled, NULL);
    await_finished(waiter);
}
