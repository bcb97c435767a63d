/* Sizes, thread ids, and the life of the shared pool. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

START_TEST(a_size_counts_the_caller) {
    lp_pool *pool = pool_create(_i, 0);
    ck_assert_uint_eq(pool_size(pool), _i == 0 ? 1 : _i);
    assert_every_thread_joins(pool);
    pool_destroy(pool);
}
END_TEST

START_TEST(sizes_0_and_1_start_no_thread_until_a_task_is_queued) {
    long threads = process_status("Threads:");
    int ran = 0;
    pool_set_size(NULL, _i, 1);
    ck_assert_int_eq(process_status("Threads:"), threads);
    task_release(start(NULL, count_unit, &ran));
    task_wait_and_release(start(NULL, count_unit, &ran));
    await(&ran, 2);
    await_workers(0);
}
END_TEST

START_TEST(the_shared_pool_starts_with_its_first_queued_task) {
    setenv("LP_THREADS", "5", 1);
    long threads = process_status("Threads:");
    int ran = 0;
    ck_assert(pool_size(NULL) == 5 && core_count() == 5 && performance_core_count() == 5);
    task_submit_dep(NULL, NULL, 0, 1, count_unit, &ran, 0, NULL, 0, 0);
    pool_destroy(NULL);
    ck_assert_int_eq(process_status("Threads:"), threads);
    assert_every_thread_joins(NULL);
    await_workers(4);
}
END_TEST

START_TEST(the_automatic_size_follows_the_affinity_mask) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    lp_pool *pool = pool_create(LP_AUTOMATIC_SIZE, 0);
    ck_assert(pool_size(NULL) == 1 && pool_size(pool) == 1 && core_count() == 1);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_size_that_was_announced_holds) {
    setenv("LP_THREADS", "3", 1);
    ck_assert_uint_eq(pool_size(NULL), 3);
    setenv("LP_THREADS", "6", 1);
    assert_every_thread_joins(NULL);
    ck_assert_uint_eq(pool_size(NULL), 3);
    pool_set_size(NULL, LP_AUTOMATIC_SIZE, 1);
    ck_assert_uint_eq(pool_size(NULL), 6);
}
END_TEST

START_TEST(ids_have_no_gaps_after_any_resize) {
    const uint32_t sizes[] = {4, 2, 1, 7, 3, SANITIZED ? 20 : 300, 1, 2};
    lp_pool *pool = _i ? pool_create(1, 0) : NULL;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        pool_set_size(pool, sizes[i], (int)i % 2);
        ck_assert_uint_eq(pool_size(pool), sizes[i]);
        assert_every_thread_joins(pool);
    }
    pool_destroy(pool);
}
END_TEST

START_TEST(new_workers_run_what_was_queued_without_any) {
    int ran = 0;
    pool_set_size(NULL, 1, 1);
    task_release(start_loop(NULL, NULL, 50, count_unit, &ran));
    pool_set_size(NULL, 2, 1);
    await(&ran, 50);
    pool_destroy(NULL);
    ck_assert_int_eq(ran, 50);
}
END_TEST

static int arrived, shrunk, checked, out_of_range;

static void check_id(uint32_t index, void *pool) {
    (void)index;
    add(&out_of_range, pool_thread_id() >= pool_size(pool));
}

static void shrink_and_check(uint32_t index, void *arg) {
    (void)arg;
    add(&arrived, 1);
    await(&arrived, 5);
    if (index == 0) {
        pool_set_size(NULL, 2, 1);
        add(&shrunk, 1);
    }
    await(&shrunk, 1);
    task_wait_and_release(start_loop(NULL, NULL, 100, check_id, NULL));
    check_id(index, NULL);
    add(&checked, 1);
}

START_TEST(ids_stay_below_the_size_when_a_task_shrinks_its_pool) {
    pool_set_size(NULL, 6, 1);
    task_release(start_loop(NULL, NULL, 5, shrink_and_check, NULL));
    await(&checked, 5);
    ck_assert_int_eq(out_of_range, 0);
    while (pool_size(NULL) != 2)
        usleep(100);
    assert_every_thread_joins(NULL);
}
END_TEST

START_TEST(ids_stay_below_the_size_while_it_changes) {
    for (uint32_t round = 0; round < 60; round++) {
        lp_task *task = start_loop(NULL, NULL, 2000, check_id, NULL);
        pool_set_size(NULL, round % 2 ? 1 + round % 3 : 6, 1);
        task_wait_and_release(task);
    }
    ck_assert_int_eq(out_of_range, 0);
}
END_TEST

static void help_another_pool(uint32_t index, void *pool) {
    task_wait_and_release(start_loop(pool, NULL, 10, check_id, pool));
    count_unit(index, &checked);
}

START_TEST(a_worker_of_a_larger_pool_helps_as_an_outsider) {
    lp_pool *small = pool_create(1, 0);
    pool_set_size(NULL, 3, 1);
    task_release(start(NULL, help_another_pool, small));
    await(&checked, 1);
    ck_assert_int_eq(out_of_range, 0);
    pool_destroy(NULL);
    pool_destroy(small);
}
END_TEST

static void submit_more(uint32_t index, void *ran) {
    (void)index;
    task_release(start_loop(NULL, NULL, 3, count_unit, ran));
}

START_TEST(the_shared_pool_finishes_its_work_and_comes_back_after_destroy) {
    setenv("LP_THREADS", "3", 1);
    for (uint32_t size = 1; size < 6; size++) {
        int ran = 0;
        pool_set_size(NULL, size, 1);
        lp_task *task = start_loop(NULL, NULL, 20, submit_more, &ran);
        pool_destroy(NULL);
        ck_assert(ran == 60 && task_query(task));
        task_wait_and_release(task);
        ck_assert_uint_eq(pool_size(NULL), 3);
        assert_every_thread_joins(NULL);
    }
}
END_TEST

static void destroy_pool(uint32_t index, void *pool) {
    (void)index;
    pool_destroy(pool);
}

START_TEST(a_task_cannot_destroy_its_own_pool) {
    lp_pool *pool = _i ? pool_create(2, 0) : NULL;
    begin_log();
    task_wait_and_release(start(pool, destroy_pool, pool));
    assert_logged("pool_destroy has no effect");
    assert_every_thread_joins(pool);
    pool_destroy(pool);
}
END_TEST

static void *first_use(void *ran) {
    add(&arrived, 1);
    await(&arrived, 6);
    task_wait_and_release(start_loop(NULL, NULL, 10, count_unit, ran));
    return NULL;
}

START_TEST(threads_that_race_to_the_first_use_share_one_pool) {
    setenv("LP_THREADS", "4", 1);
    pthread_t threads[6];
    int ran = 0;
    for (int i = 0; i < 6; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, first_use, &ran), 0);
    for (int i = 0; i < 6; i++)
        pthread_join(threads[i], NULL);
    ck_assert(ran == 60 && pool_size(NULL) == 4);
    assert_every_thread_joins(NULL);
}
END_TEST

static void count_flushing(uint32_t index, void *flushing) {
    (void)index;
    add(flushing, flushes_denormals());
}

START_TEST(queued_units_flush_denormals_if_their_pool_does) {
    uint32_t size = 1 + _i;
    lp_pool *on = pool_create(size, 1), *off = pool_create(size, 0);
    pool_set_size(NULL, size, 1);
    lp_pool *pools[] = {NULL, on, off};
    for (int i = 0; i < 3; i++) {
        int flushing = 0;
        task_wait_and_release(start_loop(pools[i], NULL, 500, count_flushing, &flushing));
        ck_assert_int_eq(flushing, pools[i] == off ? 0 : 500);
        ck_assert(!flushes_denormals());
        pool_destroy(pools[i]);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: pool sizes", &suite);
    tcase_add_loop_test(tests, a_size_counts_the_caller, 0, 5);
    tcase_add_loop_test(tests, sizes_0_and_1_start_no_thread_until_a_task_is_queued, 0, 2);
    tcase_add_test(tests, the_shared_pool_starts_with_its_first_queued_task);
    tcase_add_test(tests, the_automatic_size_follows_the_affinity_mask);
    tcase_add_test(tests, a_size_that_was_announced_holds);
    tcase_add_loop_test(tests, ids_have_no_gaps_after_any_resize, 0, 2);
    tcase_add_test(tests, new_workers_run_what_was_queued_without_any);
    tcase_add_test(tests, ids_stay_below_the_size_when_a_task_shrinks_its_pool);
    tcase_add_test(tests, ids_stay_below_the_size_while_it_changes);
    tcase_add_test(tests, a_worker_of_a_larger_pool_helps_as_an_outsider);
    tcase_add_test(tests, the_shared_pool_finishes_its_work_and_comes_back_after_destroy);
    tcase_add_loop_test(tests, a_task_cannot_destroy_its_own_pool, 0, 2);
    tcase_add_test(tests, threads_that_race_to_the_first_use_share_one_pool);
    tcase_add_loop_test(tests, queued_units_flush_denormals_if_their_pool_does, 0, 3);
    return suite;
}
