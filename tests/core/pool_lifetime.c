/* Creating, resizing and destroying pools, and the default pool. */
#include "pool/layer.h"
#include "support/fixture.h"
#include "support/process.h"

SUITE("pool lifetime")

static counter calls;
static struct gate gate;

VARIANT_TEST(threads_counts_the_caller_and_destroy_stops_the_workers, SHAPES) {
    int before = baseline_threads();
    pool = new_shaped_pool(variant);
    EXPECT_EQ(lp_pool_threads(pool), shape_threads(variant));
    occupy_workers(pool, variant);
    EXPECT_EQ(process_threads(), before + shape_workers(variant));
    free_workers();
    destroy_pool(pool);
    await_process_threads(before);
}

WORKER_TEST(submitted_tasks_progress_unattended) {
    lp_task *loop = SUBMIT_FOR(pool, 1000, count_units, &calls);
    await_finished(SUBMIT(pool, count_call, &calls, AFTER(loop)));
    EXPECT_EQ(calls, 1001);
}

static int branch(void *arg) {
    for (int i = 0; i < 2 && AS_NUMBER(arg) > 0; i++)
        DETACH(pool, branch, AS_ARG(AS_NUMBER(arg) - 1));
    return lp_for(pool, 2, count_units, &calls, NULL);
}

POOL_TEST(destroy_finishes_what_was_submitted_and_what_that_submits) {
    DETACH(pool, branch, AS_ARG(10));
    destroy_pool(pool);
    EXPECT_EQ(calls, 2 * 2047);
}

POOL_TEST(destroy_waits_for_parents_in_other_pools) {
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    lp_task *parent = SUBMIT(other, count_call, &calls);
    lp_task *task = SUBMIT(pool, count_call, &calls, AFTER(parent));
    lp_task *child = SUBMIT(other, count_call, &calls, AFTER(task));
    destroy_pool(pool);
    EXPECT_GE(calls, 2);
    EXPECT_OK(lp_wait(child));
    EXPECT_EQ(calls, 3);
}

static int destroy(void *arg) {
    return lp_pool_destroy(arg);
}

/* The latch is cancelled by the first destroy, which the task at the gate then holds up. */
VARIANT_TEST(only_the_first_of_two_destroys_succeeds, SHAPES) {
    lp_pool_options options = shape_options(variant);
    EXPECT_OK(lp_pool_create(&options, &pool));
    lp_task *latch = LATCH(pool);
    DETACH(pool, pass_gate, &gate);
    pthread_t first = start_thread(destroy, pool);
    await_count(&gate.entered, 1);
    while (lp_wait_timeout(latch, MILLISECOND, NULL) != 0)
        continue;
    EXPECT_EQ(lp_pool_destroy(pool), LP_ERR_CLOSED);
    gate.open = 1;
    EXPECT_OK(join_thread(first));
}

POOL_TEST(threads_may_wait_for_tasks_while_their_pool_is_destroyed) {
    for (int round = 0; round < SCALED(100); round++) {
        lp_pool_options options = shape_options(variant);
        lp_pool *brief;
        EXPECT_OK(lp_pool_create(&options, &brief));
        lp_task *done = SUBMIT_FOR(brief, 50, count_units, &calls, .grain = 1);
        lp_task *skipped = SUBMIT(brief, never_run, NULL, AFTER(done, LATCH(brief)));
        pthread_t a = start_thread(wait_for_task, done), b = start_thread(wait_for_task, skipped);
        EXPECT_OK(lp_pool_destroy(brief));
        EXPECT_OK(join_thread(a));
        EXPECT_EQ(join_thread(b), LP_ERR_CANCELLED);
    }
}

static int cycle_pools(void *arg) {
    for (int i = 0; i < SCALED(100); i++) {
        lp_pool_options options = shape_options((int)AS_NUMBER(arg));
        lp_pool *own;
        EXPECT_OK(lp_pool_create(&options, &own));
        if (i % 2)
            DETACH(own, count_call, &calls);
        EXPECT_OK(lp_pool_destroy(own));
    }
    return 0;
}

TEST(threads_create_and_destroy_pools_at_once) {
    run_threads(SHAPES, cycle_pools);
    EXPECT_EQ(calls, SHAPES * (SCALED(100) / 2));
}

TEST(hundreds_of_pools_may_exist_at_once) {
    lp_pool *pools[300];
    lp_task *last = NULL;
    for (size_t i = 0; i < LENGTH(pools); i++) {
        EXPECT_OK(lp_pool_create(&(lp_pool_options){.no_workers = 1, .slots = 2}, &pools[i]));
        last = extend_chain(pools[i], last, count_call, &calls);
    }
    EXPECT_OK(wait_and_release(last));
    EXPECT_EQ(calls, LENGTH(pools));
    for (size_t i = 0; i < LENGTH(pools); i++)
        EXPECT_OK(lp_pool_destroy(pools[i]));
}

/* ---- Resizing ---- */

VARIANT_TEST(resizing_starts_and_stops_workers, SHAPES) {
    static const int sizes[] = {5, 2, 12, 1, 3};
    int before = baseline_threads();
    pool = new_shaped_pool(variant);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        EXPECT_OK(lp_pool_resize(pool, sizes[i]));
        EXPECT_EQ(lp_pool_threads(pool), sizes[i]);
        struct meeting workers = {.parties = sizes[i] > 1 ? sizes[i] - 1 : 1};
        await_process_threads(before + (int)workers.parties);
        await_finished(SUBMIT_FOR(pool, workers.parties, meet_range, &workers, .grain = 1));
    }
    EXPECT_OK(lp_pool_resize(pool, 0));
    EXPECT_EQ(lp_pool_threads(pool), lp__default_threads());
}

POOL_TEST(new_workers_take_the_work_that_was_waiting) {
    occupy_workers(pool, variant);
    lp_task *task = SUBMIT(pool, count_call, &calls);
    EXPECT_OK(lp_pool_resize(pool, variant == NO_WORKERS ? 1 : shape_workers(variant) + 2));
    await_finished(task);
    EXPECT_EQ(calls, 1);
}

static int queue_work_and_block(void *arg) {
    for (int i = 0; i < 100; i++)
        DETACH(pool, count_call, &calls);
    return pass_gate(arg);
}

SHAPE_TEST(shrinking_waits_for_no_task_and_loses_none, EIGHT_THREADS) {
    static struct gate first;
    SUBMIT_FOR(pool, 7, pass_gate_range, &first, .grain = 1);
    await_count(&first.entered, 7);
    for (int i = 0; i < 7; i++)
        DETACH(pool, queue_work_and_block, &gate);
    first.open = 1;
    await_count(&gate.entered, 7);
    lp_task *loop = SUBMIT_FOR(pool, 1000, count_units, &calls, .grain = 1);
    EXPECT_OK(lp_pool_resize(pool, 1));
    EXPECT_OK(lp_pool_resize(pool, 4));
    EXPECT_OK(lp_pool_resize(pool, 2));
    gate.open = 1;
    await_finished(loop);
    await_count(&calls, 1700);
}

static int resize_from_inside(void *arg, size_t begin, size_t end) {
    EXPECT_OK(lp_pool_resize(pool, 1 + (unsigned)(begin * 7 % 5)));
    DETACH(pool, count_call, arg);
    return count_units(arg, begin, end);
}

static int resize_in_a_loop(void *arg) {
    lp_task *loop = SUBMIT_FOR(pool, SCALED(400), resize_from_inside, &calls, .grain = 1);
    return AS_NUMBER(arg) ? lp_wait(loop) : lp_pool_resize(pool, 6);
}

POOL_TEST(tasks_and_threads_may_resize_at_once) {
    run_threads(3, resize_in_a_loop);
    await_count(&calls, 3 * 2 * SCALED(400));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 3 * 2 * SCALED(400));
}

/* ---- The default pool ---- */

static int use_the_default_pool(void *arg) {
    static struct meeting line = {.parties = 6};
    meet(&line);
    if (AS_NUMBER(arg) % 2)
        return lp_for(NULL, 1, count_units, &calls, NULL);
    return lp_submit(NULL, count_call, &calls, NULL, NULL);
}

TEST(the_default_pool_is_created_once_and_comes_back_after_destroy) {
    int before = baseline_threads(), threads = (int)lp__default_threads();
    EXPECT_OK(lp_pool_destroy(NULL));
    for (int round = 1; round <= 5; round++) {
        run_threads(6, use_the_default_pool);
        await_process_threads(before + (threads > 1 ? threads - 1 : 1));
        EXPECT_EQ(lp_pool_threads(NULL), threads);
        EXPECT_OK(lp_pool_resize(NULL, 3));
        EXPECT_OK(lp_pool_destroy(NULL));
        EXPECT_EQ(calls, round * 6);
        await_process_threads(before);
    }
}

static counter accepted, quit;

static int submit_until_told(void *arg) {
    while (!quit) {
        lp_task *task = NULL;
        int result = arg ? lp_submit(NULL, count_call, &calls, NULL, &task)
                         : lp_for(NULL, 1, count_units, &calls, NULL);
        EXPECT(result == 0 || result == LP_ERR_CLOSED);
        accepted += result == 0;
        EXPECT_OK(wait_and_release(task));
    }
    return 0;
}

TEST(work_that_races_a_destroy_of_the_default_pool_is_run_or_refused) {
    pthread_t a = start_thread(submit_until_told, NULL), b = start_thread(submit_until_told, &a);
    for (int i = 0; i < SCALED(100); i++) {
        await_count(&accepted, accepted + 2);
        EXPECT_OK(lp_pool_destroy(NULL));
    }
    quit = 1;
    EXPECT_OK(join_thread(a) || join_thread(b) || lp_pool_destroy(NULL));
    EXPECT_EQ(calls, accepted);
}

/* ---- From a task of another pool ---- */

static int destroy_in_vain(void *target) {
    EXPECT_EQ(lp_pool_destroy(target), LP_ERR_DEADLOCK);
    return 0;
}

POOL_TEST(a_destroy_that_is_refused_inside_a_prerequisite_cancels_nothing) {
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    lp_task *bystander = LATCH(pool), *go = LATCH(other);
    lp_task *child =
        SUBMIT(pool, succeed, NULL, AFTER(SUBMIT(other, destroy_in_vain, pool, AFTER(go))));
    EXPECT_OK(lp_complete(go, 0));
    EXPECT_OK(lp_wait(child));
    EXPECT_OK(lp_complete(bystander, 0));
    EXPECT_OK(lp_wait(bystander));
}

POOL_TEST(a_waiter_that_helps_two_pools_is_not_inside_both) {
    lp_group *group = new_group();
    DETACH(pool, succeed, NULL, .group = group);
    DETACH(new_shaped_pool(NO_WORKERS), wait_for_pool, pool, .group = group);
    EXPECT_OK(lp_group_wait(group));
}
