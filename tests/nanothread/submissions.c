/* Inline tasks, barriers, payloads, handles and times. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void two_workers(void) {
    pool_set_size(NULL, 3, 1);
}

static struct {
    pthread_t thread;
    void *payload;
    bool flushed;
} seen;

static void observe(uint32_t index, void *payload) {
    (void)index;
    seen.thread = pthread_self();
    seen.payload = payload;
    seen.flushed = flushes_denormals();
}

START_TEST(a_parentless_unit_runs_inline_in_the_callers_own_state) {
    lp_task *nobody[2] = {NULL, NULL};
    int deleted = 0;
    ck_assert(!task_submit_dep(NULL, nobody, _i, 1, observe, &deleted, 4, count_deletion, 0, 0));
    ck_assert(pthread_equal(seen.thread, pthread_self()) && seen.payload == &deleted);
    ck_assert(!seen.flushed && deleted == 1);
}
END_TEST

START_TEST(a_forced_or_dependent_unit_gets_a_handle) {
    int ran = 0;
    lp_task *forced = start(NULL, count_unit, &ran);
    task_wait(forced);
    lp_task *child = task_submit_dep(NULL, &forced, 1, 1, count_unit, &ran, 0, NULL, 0, 0);
    ck_assert(forced && child);
    task_wait_and_release(child);
    task_release(forced);
    ck_assert_int_eq(ran, 2);
}
END_TEST

START_TEST(null_handles_count_as_finished) {
    task_retain(NULL);
    task_wait(NULL);
    task_release(NULL);
    task_wait_and_release(NULL);
    ck_assert(task_query(NULL) && task_time(NULL) == 0 && task_time_rel(NULL, NULL) == 0);
}
END_TEST

START_TEST(an_empty_parentless_task_only_deletes_its_payload) {
    int deleted = 0;
    ck_assert(!task_submit_dep(NULL, NULL, 0, 0, count_unit, &deleted, 0, count_deletion, 0, 0));
    ck_assert(!task_submit_dep(NULL, NULL, 0, 1, NULL, &deleted, 0, count_deletion, 0, 0));
    ck_assert_int_eq(deleted, 2);
}
END_TEST

START_TEST(no_units_or_no_function_make_a_barrier) {
    const uint32_t units[] = {0, 0, 1, UINT32_MAX};
    blocker a, b;
    int calls = 0;
    hold(NULL, &a);
    hold(NULL, &b);
    lp_task *parents[] = {a.task, NULL, b.task, a.task};
    lp_task *barrier = task_submit_dep(NULL, parents, 4, units[_i], _i ? NULL : count_unit, &calls,
                                       0, count_deletion, 0, 0);
    let_go(&a);
    ck_assert(!task_query(barrier));
    let_go(&b);
    task_wait_and_release(barrier);
    ck_assert_int_eq(calls, 1);
}
END_TEST

static void count_index(uint32_t index, void *counts) {
    ((unsigned char *)counts)[index]++;
}

START_TEST(each_index_runs_once) {
    static unsigned char counts[100001];
    task_wait_and_release(start_loop(NULL, NULL, 100000, count_index, counts));
    size_t ones = 0;
    while (counts[ones] == 1)
        ones++;
    ck_assert_uint_eq(ones, 100000);
}
END_TEST

static const uint32_t payload_sizes[] = {1,  8,   20,   24,   32,   48,     64,
                                         96, 257, 4095, 4096, 4097, 3 << 20};
static uint32_t payload_size;
static int intact;

static unsigned char pattern(size_t i) {
    return (unsigned char)(1 + i % 251);
}

static void check_payload(uint32_t index, void *payload) {
    (void)index;
    uintptr_t alignment = payload_size % 64 == 0 ? 64 : payload_size % 32 == 0 ? 32 : 16;
    bool good = (uintptr_t)payload % alignment == 0;
    for (size_t i = 0; i < payload_size; i++)
        good &= ((unsigned char *)payload)[i] == pattern(i);
    add(&intact, good);
}

START_TEST(a_payload_of_any_size_is_copied_and_aligned) {
    payload_size = payload_sizes[_i];
    unsigned char *payload = malloc(payload_size);
    for (size_t i = 0; i < payload_size; i++)
        payload[i] = pattern(i);
    blocker b;
    hold(NULL, &b);
    for (uint32_t units = 1; units <= 2; units++)
        task_release(task_submit_dep(NULL, &b.task, 1, units, check_payload, payload, payload_size,
                                     NULL, 0, 0));
    memset(payload, 0, payload_size);
    let_go(&b);
    pool_destroy(NULL);
    free(payload);
    ck_assert_int_eq(intact, 3);
}
END_TEST

START_TEST(a_payload_with_a_deleter_or_no_size_is_passed_on) {
    int value = 0;
    task_wait_and_release(start(NULL, observe, &value));
    ck_assert_ptr_eq(seen.payload, &value);
    task_wait_and_release(task_submit_dep(NULL, NULL, 0, 1, observe, NULL, 8, NULL, 1, 0));
    ck_assert_ptr_null(seen.payload);
    task_wait_and_release(
        task_submit_dep(NULL, NULL, 0, 1, observe, &value, 4, count_deletion, 1, 0));
    ck_assert(seen.payload == &value && value == 1);
}
END_TEST

static int null_deletions;

static void count_null_deletion(void *payload) {
    add(&null_deletions, !payload);
}

START_TEST(only_an_inline_task_deletes_a_null_payload) {
    task_wait_and_release(
        task_submit_dep(NULL, NULL, 0, 1, NULL, NULL, 0, count_null_deletion, 1, 0));
    task_wait_and_release(
        task_submit_dep(NULL, NULL, 0, 2, NULL, NULL, 8, count_null_deletion, 0, 0));
    ck_assert_int_eq(peek(&null_deletions), 0);
    ck_assert(!task_submit_dep(NULL, NULL, 0, 1, NULL, NULL, 0, count_null_deletion, 0, 0));
    ck_assert_int_eq(peek(&null_deletions), 1);
}
END_TEST

static int deleting, may_finish;

static void delete_slowly(void *count) {
    add(&deleting, peek(count));
    await(&may_finish, 1);
    await_others_asleep(); /* a wait that wrongly returns early has then done so */
    add(count, 100);
}

START_TEST(the_deleter_runs_after_the_units_and_before_waits_and_children) {
    int count = 0, children = 0, units = 1 + 4 * _i;
    lp_task *task =
        task_submit_dep(NULL, NULL, 0, units, count_unit, &count, 0, delete_slowly, 1, 0);
    lp_task *child = start_loop(NULL, task, 1, count_unit, &children);
    await(&deleting, 1);
    ck_assert(peek(&deleting) == units && !task_query(task) && peek(&children) == 0);
    add(&may_finish, 1);
    task_wait_and_release(task);
    ck_assert_int_eq(peek(&count), units + 100);
    task_wait_and_release(child);
}
END_TEST

START_TEST(a_retained_handle_stays_valid) {
    blocker b;
    int ran = 0;
    hold(NULL, &b);
    task_retain(b.task);
    let_go(&b);
    for (int i = 0; i < 1000; i++) {
        lp_task *other = start_loop(NULL, b.task, 1, count_unit, &ran);
        ck_assert(other != b.task && task_query(b.task));
        task_wait_and_release(other);
    }
    task_release(b.task);
}
END_TEST

static void nap(uint32_t index, void *payload) {
    observe(index, payload);
    usleep(5000);
}

static double now_ms(void) {
    return 1e3 * seconds(CLOCK_MONOTONIC);
}

/* Bit 0 of _i: asynchronous. Bit 1: profiled by the global switch. */
START_TEST(profiled_tasks_tell_their_times_in_milliseconds) {
    int async = _i & 1, globally = _i >> 1;
    pool_set_profile(7 * globally);
    ck_assert_int_eq(pool_profile(), globally);
    double begin = now_ms();
    lp_task *task = task_submit_dep(NULL, NULL, 0, 1, nap, NULL, 0, NULL, async, !globally);
    ck_assert(task && (async || (task_query(task) && pthread_equal(seen.thread, pthread_self()))));
    lp_task *empty = task_submit_dep(NULL, &task, async, 0, NULL, NULL, 0, NULL, 0, !globally);
    task_wait(empty);
    double elapsed = now_ms() - begin, gap = task_time_rel(task, empty);
    ck_assert(task_time(task) >= 5 && task_time(task) <= gap && gap <= elapsed);
    ck_assert(task_time(empty) >= 0 && task_time(empty) <= elapsed - 5);
    task_release(task);
    task_release(empty);
}
END_TEST

START_TEST(a_task_that_is_not_profiled_took_no_time) {
    lp_task *task = start(NULL, nap, NULL);
    task_wait(task);
    ck_assert(task_time(task) == 0 && task_time_rel(task, task) == 0);
    task_release(task);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: submissions", &suite);
    tcase_add_checked_fixture(tests, two_workers, NULL);
    tcase_add_loop_test(tests, a_parentless_unit_runs_inline_in_the_callers_own_state, 0, 3);
    tcase_add_test(tests, a_forced_or_dependent_unit_gets_a_handle);
    tcase_add_test(tests, null_handles_count_as_finished);
    tcase_add_test(tests, an_empty_parentless_task_only_deletes_its_payload);
    tcase_add_loop_test(tests, no_units_or_no_function_make_a_barrier, 0, 4);
    tcase_add_test(tests, each_index_runs_once);
    tcase_add_loop_test(tests, a_payload_of_any_size_is_copied_and_aligned, 0,
                        sizeof payload_sizes / sizeof *payload_sizes);
    tcase_add_test(tests, a_payload_with_a_deleter_or_no_size_is_passed_on);
    tcase_add_loop_test(tests, the_deleter_runs_after_the_units_and_before_waits_and_children, 0,
                        2);
    tcase_add_test(tests, only_an_inline_task_deletes_a_null_payload);
    tcase_add_test(tests, a_retained_handle_stays_valid);
    tcase_add_loop_test(tests, profiled_tasks_tell_their_times_in_milliseconds, 0, 4);
    tcase_add_test(tests, a_task_that_is_not_profiled_took_no_time);
    return suite;
}
