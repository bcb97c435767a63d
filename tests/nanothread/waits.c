/* The ways in which clients wait: in the pool, outside it, under a lock, and for each other. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void join_from_inside(uint32_t index, void *arrived) {
    count_unit(index, arrived);
    await(arrived, 4);
}

static void build_jointly(uint32_t index, void *done) {
    int arrived = 0;
    task_wait_and_release(start_loop(NULL, NULL, 4, join_from_inside, &arrived));
    count_unit(index, done);
}

/* Embree's build, started by a scene loader's task. */
START_TEST(units_that_block_on_each_other_all_get_a_thread) {
    pool_set_size(NULL, 5, 1);
    int done = 0;
    for (int round = 1; round <= 50; round++) {
        task_release(start(NULL, build_jointly, &done));
        await(&done, round);
        assert_every_thread_joins(NULL);
    }
}
END_TEST

static void encode_like_openexr(uint32_t index, void *done) {
    int blocks = 0;
    for (int i = 1; i <= 200; i++) {
        task_release(start(NULL, count_unit, &blocks));
        if (i % 4 == 0)
            await(&blocks, i);
    }
    count_unit(index, done);
}

START_TEST(released_tasks_run_while_their_submitter_blocks_at_any_automatic_size) {
    setenv("LP_THREADS", _i ? "3" : "1", 1);
    int done = 0;
    encode_like_openexr(0, &done);
    task_wait_and_release(start(NULL, encode_like_openexr, &done));
    ck_assert_int_eq(done, 2);
    ck_assert_uint_eq(pool_size(NULL), _i ? 3 : 1);
}
END_TEST

static bool is_set(void *flag) {
    return peek(flag) != 0;
}

static void *encode_on_a_thread(void *done) {
    encode_like_openexr(0, done);
    return NULL;
}

static void read_like_mitsuba(uint32_t index, void *finished) {
    int done = 0;
    pthread_t encoder;
    pthread_create(&encoder, NULL, encode_on_a_thread, &done);
    pool_work_until(NULL, is_set, &done);
    add(finished, peek(&done));
    pthread_join(encoder, NULL);
    (void)index;
}

START_TEST(work_until_helps_with_anything_and_sees_a_flag_that_nobody_signals) {
    int finished = 0;
    pool_set_size(NULL, 1, 1);
    read_like_mitsuba(0, &finished);
    ck_assert_int_eq(finished, 1);
    pool_set_size(NULL, 2, 1);
    task_release(start(NULL, read_like_mitsuba, &finished));
    await(&finished, 2);
    pool_destroy(NULL);
}
END_TEST

static bool third_time(void *polls) {
    return add(polls, 1) >= 3;
}

START_TEST(work_until_returns_at_once_while_there_is_no_shared_pool) {
    int polls = 0;
    pool_work_until(NULL, third_time, &polls);
    ck_assert_int_eq(polls, 0);
    pool_set_size(NULL, 1, 1);
    pool_work_until(NULL, third_time, &polls);
    ck_assert_int_ge(polls, 3);
    polls = 0;
    pool_destroy(NULL);
    pool_work_until(NULL, third_time, &polls);
    ck_assert_int_eq(polls, 0);
}
END_TEST

static _Thread_local bool holds_lock;
static int intrusions;

static void take_lock(uint32_t index, void *arg) {
    (void)index, (void)arg;
    add(&intrusions, holds_lock);
}

static void wait_under_lock(uint32_t index, void *ran) {
    (void)index;
    lp_task *last = NULL;
    for (int i = 0; i < 100; i++) {
        task_release(start(NULL, take_lock, NULL));
        lp_task *next = start_loop(NULL, last, 1 + i % 3, count_unit, ran);
        task_release(last);
        last = next;
    }
    task_release(start_loop(NULL, NULL, 10, take_lock, NULL));
    holds_lock = true;
    task_wait_and_release(last);
    holds_lock = false;
}

START_TEST(a_wait_in_a_task_runs_no_unrelated_task_under_the_callers_lock) {
    pool_set_size(NULL, _i, 1);
    int ran = 0;
    task_wait_and_release(start(NULL, wait_under_lock, &ran));
    pool_destroy(NULL);
    ck_assert(ran == 199 && intrusions == 0);
}
END_TEST

static int position, out_of_order;

static void follow(uint32_t index, void *expected) {
    (void)index;
    out_of_order += position++ != *(int *)expected;
}

static void run_chain(uint32_t index, void *length) {
    lp_task *last = NULL;
    for (int i = 0; i < *(int *)length; i++) {
        lp_task *next = task_submit_dep(NULL, &last, 1, 1, follow, &i, sizeof i, NULL, 1, 0);
        task_release(last);
        last = next;
    }
    task_wait_and_release(last);
    (void)index;
}

/* Bit 0 of _i: with workers. Bit 1: inside a task. */
START_TEST(a_very_long_chain_runs_in_order) {
    int length = SANITIZED ? 50000 : 500000;
    pool_set_size(NULL, _i & 1 ? 3 : 1, 1);
    task_wait_and_release(
        task_submit_dep(NULL, NULL, 0, 1, run_chain, &length, 0, NULL, _i / 2, 0));
    ck_assert(position == length && out_of_order == 0);
}
END_TEST

START_TEST(a_parent_may_belong_to_another_pool) {
    lp_pool *first = pool_create(2, 0), *second = pool_create(_i, 0);
    blocker parent;
    int ran = 0;
    hold(first, &parent);
    lp_task *child = start_loop(second, parent.task, 3, count_unit, &ran);
    ck_assert(!task_query(child));
    add(&parent.freed, 1);
    task_wait_and_release(child);
    ck_assert(ran == 3 && task_query(parent.task));
    task_release(parent.task);
    pool_destroy(first);
    pool_destroy(second);
}
END_TEST

static int entered, returned, buried;
static _Thread_local int open_waits;

static void wait_for(uint32_t index, void *task) {
    count_unit(index, &entered);
    add(&buried, open_waits++);
    task_wait(task);
    open_waits--;
    add(&returned, 1);
}

/* The only worker that is free to take `outer` is the one inside `inner`, which `outer` awaits. */
START_TEST(a_waiting_task_is_not_buried_under_one_that_waits_for_it) {
    pool_set_size(NULL, 3, 1);
    blocker root;
    hold(NULL, &root);
    lp_task *inner = start(NULL, wait_for, root.task);
    await(&entered, 1);
    lp_task *outer = start(NULL, wait_for, inner);
    await(&entered, 2);
    ck_assert_int_eq(peek(&buried), 0);
    add(&root.freed, 1);
    await(&returned, 2);
    task_wait_and_release(outer);
    task_release(inner);
    task_release(root.task);
}
END_TEST

typedef struct subtree {
    int height, leaves;
} subtree;

static _Thread_local int depth;
static int too_deep;
enum { HEIGHT = SANITIZED ? 12 : 16 };

static void count_leaves(uint32_t index, void *arg) {
    (void)index;
    subtree *tree = arg, halves[2] = {{tree->height - 1, 1}, {tree->height - 1, 1}};
    if (tree->height == 0)
        return;
    if (++depth > HEIGHT)
        add(&too_deep, 1);
    lp_task *left = start(NULL, count_leaves, &halves[0]);
    lp_task *right = start(NULL, count_leaves, &halves[1]);
    task_wait_and_release(left);
    task_wait_and_release(right);
    tree->leaves = halves[0].leaves + halves[1].leaves;
    depth--;
}

START_TEST(recursive_waits_nest_no_deeper_than_the_recursion) {
    pool_set_size(NULL, _i, 1);
    subtree tree = {HEIGHT, 1};
    task_wait_and_release(start(NULL, count_leaves, &tree));
    ck_assert(tree.leaves == 1 << HEIGHT && too_deep == 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: waits", &suite);
    tcase_add_test(tests, units_that_block_on_each_other_all_get_a_thread);
    tcase_add_loop_test(
        tests, released_tasks_run_while_their_submitter_blocks_at_any_automatic_size, 0, 2);
    tcase_add_test(tests, work_until_helps_with_anything_and_sees_a_flag_that_nobody_signals);
    tcase_add_test(tests, work_until_returns_at_once_while_there_is_no_shared_pool);
    tcase_add_loop_test(tests, a_wait_in_a_task_runs_no_unrelated_task_under_the_callers_lock, 1,
                        4);
    tcase_add_loop_test(tests, a_very_long_chain_runs_in_order, 0, 4);
    tcase_add_loop_test(tests, a_parent_may_belong_to_another_pool, 1, 3);
    tcase_add_test(tests, a_waiting_task_is_not_buried_under_one_that_waits_for_it);
    tcase_add_loop_test(tests, recursive_waits_nest_no_deeper_than_the_recursion, 1, 5);
    return suite;
}
