// What clients see when libpool refuses a thread, a pool or a task, which their ABI cannot tell
// them. The linker puts the __wrap_ functions in the place of libpool's.
#include "nanothread/library.h"
#include "nanothread/support/throwing.h"

#include <climits>
#include <cstdlib>
#include <new>
#include <thread>

namespace {

int threads_left = INT_MAX;
int refuse_pools, refuse_tasks;
int stall_creation, stalled, resumed;

} // namespace

extern "C" {

decltype(lp__thread_start) __real_lp__thread_start, __real_lp__thread_start_elsewhere;
decltype(lp_pool_create_sized) __real_lp_pool_create_sized;
decltype(lp_submit_sized) __real_lp_submit_sized;
decltype(lp_submit_for_sized) __real_lp_submit_for_sized;

bool __wrap_lp__thread_start(pthread_t *thread, size_t stack, void *(*run)(void *), void *arg) {
    return add(&threads_left, -1) >= 0 && __real_lp__thread_start(thread, stack, run, arg);
}

bool __wrap_lp__thread_start_elsewhere(pthread_t *thread, size_t stack, void *(*run)(void *),
                                       void *arg) {
    return add(&threads_left, -1) >= 0 &&
           __real_lp__thread_start_elsewhere(thread, stack, run, arg);
}

int __wrap_lp_pool_create_sized(const lp_pool_options *options, size_t size, lp_pool **out) {
    if (stall_creation && add(&stalled, 1) == 1)
        await(&resumed, 1);
    return refuse_pools ? LP_ERR_MEMORY : __real_lp_pool_create_sized(options, size, out);
}

int __wrap_lp_submit_sized(lp_pool *pool, lp_fn *run, void *arg, const lp_task_options *options,
                           size_t size, lp_task **out) {
    return peek(&refuse_tasks) ? LP_ERR_MEMORY
                               : __real_lp_submit_sized(pool, run, arg, options, size, out);
}

int __wrap_lp_submit_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                               const lp_task_options *options, size_t size, lp_task **out) {
    return peek(&refuse_tasks)
               ? LP_ERR_MEMORY
               : __real_lp_submit_for_sized(pool, count, run, arg, options, size, out);
}

} // extern "C"

namespace {

void refuse_tasks_from_now() {
    begin_log();
    add(&refuse_tasks, 1);
}

START_TEST(the_size_counts_only_the_threads_that_started) {
    threads_left = _i;
    begin_log();
    pool_set_size(nullptr, 8, 1);
    assert_logged("of 7 workers");
    ck_assert_uint_eq(pool_size(nullptr), 1 + _i);
    assert_every_thread_joins(nullptr);
    int ran = 0;
    task_release(start(nullptr, count_unit, &ran));
    await(&ran, 1);
    threads_left = INT_MAX;
    pool_set_size(nullptr, 5, 1);
    ck_assert_uint_eq(pool_size(nullptr), 5);
    assert_every_thread_joins(nullptr);
}
END_TEST

START_TEST(the_automatic_size_does_not_keep_the_last_threads) {
    setenv("LP_THREADS", "64", 1);
    threads_left = 8;
    begin_log();
    lp_pool *pool = pool_create(UINT32_MAX, 0);
    assert_logged("4 of 63 workers");
    ck_assert_uint_eq(pool_size(pool), 5);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_size_past_the_limit_is_cut) {
    threads_left = 2;
    begin_log();
    lp_pool *pool = pool_create(UINT32_MAX - 1, 0);
    assert_logged("at most 4096 threads");
    ck_assert_uint_eq(pool_size(pool), 3);
    pool_destroy(pool);
}
END_TEST

START_TEST(without_any_pool_the_caller_does_the_work) {
    setenv("LP_THREADS", "3", 1);
    refuse_pools = 1;
    int calls = 0;
    begin_log();
    lp_pool *pool = pool_create(4, 0);
    ck_assert(!task_submit_dep(pool, nullptr, 0, 9, count_unit, &calls, 0, count_deletion, 1, 0));
    assert_logged("no memory for a new pool");
    ck_assert_int_eq(calls, 10);
    refuse_pools = 0;
    assert_every_thread_joins(pool);
}
END_TEST

START_TEST(a_refused_task_runs_after_its_parents_before_the_submission_returns) {
    pool_set_size(nullptr, 1, 1);
    int calls = 0;
    lp_task *parent = start_loop(nullptr, nullptr, 10, count_unit, &calls);
    refuse_tasks_from_now();
    const auto unit = [](uint32_t, void *arg) {
        auto *count = static_cast<int *>(arg);
        add(count, peek(count) >= 10 && flushes_denormals());
    };
    ck_assert(!task_submit_dep(nullptr, &parent, 1, _i, unit, &calls, 0, count_deletion, 1, 0));
    assert_logged("tasks that cannot be queued");
    ck_assert_int_eq(calls, 10 + _i + 1);
    task_release(parent);
}
END_TEST

START_TEST(the_units_of_a_refused_task_may_still_block_on_each_other) {
    pool_set_size(nullptr, 4, 1);
    refuse_tasks_from_now();
    assert_every_thread_joins(nullptr);
    assert_logged("tasks that cannot be queued");
}
END_TEST

START_TEST(a_refused_task_passes_exceptions_on) {
    pool_set_size(nullptr, 3, 1);
    static char large[10000];
    int calls = 0;
    lp_task *parent = start(nullptr, throw_trouble, nullptr);
    refuse_tasks_from_now();
    lp_task *child =
        task_submit_dep(nullptr, &parent, 1, 5, count_unit, &calls, 0, count_deletion, 1, 0);
    task_release(parent);
    ck_assert(throws<Trouble>([&] { task_wait_and_release(child); }));
    ck_assert_int_eq(calls, 1);
    ck_assert(throws<Trouble>([&] {
        task_submit_dep(nullptr, nullptr, 0, 50, throw_trouble, large, sizeof large, nullptr, 1, 0);
    }));
    assert_logged("tasks that cannot be queued");
}
END_TEST

START_TEST(a_task_whose_own_child_is_refused_fails) {
    pool_set_size(nullptr, 1, 1);
    const auto add_child = [](uint32_t, void *self) {
        start_loop(nullptr, *static_cast<lp_task **>(self), 1, nullptr, nullptr);
    };
    blocker gate;
    hold(nullptr, &gate);
    lp_task *task = nullptr;
    task = start_loop(nullptr, gate.task, 1, add_child, &task);
    refuse_tasks_from_now();
    let_go(&gate);
    ck_assert(throws<std::bad_alloc>([&] { task_wait_and_release(task); }));
    assert_logged("tasks that cannot be queued");
}
END_TEST

START_TEST(a_child_forked_in_the_middle_of_its_creation_gets_a_shared_pool) {
    setenv("LP_THREADS", "3", 1);
    stall_creation = 1;
    std::thread creator([] { task_wait_and_release(start(nullptr, nullptr, nullptr)); });
    await(&stalled, 1);
    assert_in_child(
        [](void *) {
            assert_every_thread_joins(nullptr);
            return pool_size(nullptr) == 3;
        },
        nullptr);
    add(&resumed, 1);
    creator.join();
    assert_every_thread_joins(nullptr);
}
END_TEST

} // namespace

Suite *test_suite() {
    Suite *suite = nullptr;
    TCase *tests = new_suite("nanothread: refusals", &suite);
    tcase_add_loop_test(tests, the_size_counts_only_the_threads_that_started, 0, 3);
    tcase_add_test(tests, the_automatic_size_does_not_keep_the_last_threads);
    tcase_add_test(tests, a_size_past_the_limit_is_cut);
    tcase_add_test(tests, without_any_pool_the_caller_does_the_work);
    tcase_add_loop_test(tests, a_refused_task_runs_after_its_parents_before_the_submission_returns,
                        0, 3);
    tcase_add_test(tests, the_units_of_a_refused_task_may_still_block_on_each_other);
    tcase_add_test(tests, a_refused_task_passes_exceptions_on);
    tcase_add_test(tests, a_task_whose_own_child_is_refused_fails);
    if (!UNDER_TSAN)
        tcase_add_test(tests, a_child_forked_in_the_middle_of_its_creation_gets_a_shared_pool);
    return suite;
}
