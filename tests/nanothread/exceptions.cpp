// C++ exceptions, from units and other callbacks to waits.
#include "nanothread/support/throwing.h"

#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <unwind.h>

namespace {

const Trouble *rethrown_by(lp_task *task) {
    try {
        task_wait(task);
    } catch (const Trouble &trouble) {
        return &trouble; // the task keeps it alive
    }
    return nullptr;
}

START_TEST(the_first_exception_skips_the_remaining_units) {
    pool_set_size(nullptr, _i, 1);
    int repeats = 0;
    const auto unit = [](uint32_t index, void *count) {
        static thread_local int calls;
        throw_trouble(index, calls++ ? count : nullptr);
    };
    lp_task *task = start_loop(nullptr, nullptr, 100000, unit, &repeats);
    ck_assert(rethrown_by(task));
    ck_assert(repeats == 0 && task_query(task));
    task_release(task);
    pool_destroy(nullptr);
    ck_assert_int_eq(peek(&Trouble::alive), 0);
}
END_TEST

START_TEST(every_wait_on_every_thread_rethrows_the_same_object) {
    pool_set_size(nullptr, 3, 1);
    lp_task *task = start_loop(nullptr, nullptr, 8, throw_trouble, nullptr);
    const Trouble *theirs = nullptr;
    std::thread other([&] { theirs = rethrown_by(task); });
    const Trouble *ours = rethrown_by(task);
    other.join();
    ck_assert(ours && ours == theirs && ours == rethrown_by(task));
    ck_assert(throws<Trouble>([&] { task_wait_and_release(task); }));
    pool_destroy(nullptr);
    ck_assert_int_eq(peek(&Trouble::alive), 0);
}
END_TEST

// The other thread splits the loop, which leaves an entry in its own queue, and finishes last.
START_TEST(destroying_the_shared_pool_empties_the_queues_of_other_waiters) {
    static int arrived;
    static thread_local bool is_main;
    is_main = true;
    pool_set_size(nullptr, 1, 1);
    const auto unit = [](uint32_t, void *) {
        add(&arrived, 1);
        await(&arrived, is_main ? 2 : 3);
        throw Trouble(0);
    };
    lp_task *task = start_loop(nullptr, nullptr, 8, unit, nullptr);
    std::thread other([&] {
        await(&arrived, 1);
        ck_assert(rethrown_by(task));
    });
    pool_work_until(
        nullptr, [](void *) { return peek(&arrived) >= 2; }, nullptr);
    add(&arrived, 1);
    other.join();
    task_release(task);
    pool_destroy(nullptr);
    ck_assert_int_eq(peek(&Trouble::alive), 0);
}
END_TEST

START_TEST(descendants_are_skipped_even_if_added_later_and_their_payloads_deleted) {
    pool_set_size(nullptr, _i, 1);
    int calls = 0;
    lp_task *last = start(nullptr, throw_trouble, nullptr);
    for (uint32_t i = 0; i < 10000; i++) {
        if (i == 5000)
            ck_assert(rethrown_by(last));
        lp_task *next =
            task_submit_dep(nullptr, &last, 1, i % 3, count_unit, &calls, 0, count_deletion, 0, 0);
        task_release(last);
        last = next;
    }
    ck_assert(throws<Trouble>([&] { task_wait_and_release(last); }));
    ck_assert_int_eq(calls, 10000);
    pool_destroy(nullptr);
    ck_assert_int_eq(peek(&Trouble::alive), 0);
}
END_TEST

// TSan cannot see the C++ runtime count an exception's references. If a worker let go of the last
// one, its free would seem to race with the waiters that read the message. So the test keeps one.
std::exception_ptr bottom;

void nest(uint32_t /*index*/, void *arg) {
    const int depth = *static_cast<int *>(arg) - 1;
    if (depth == 0)
        std::rethrow_exception(bottom);
    int inner = depth;
    task_wait_and_release(start_loop(nullptr, nullptr, 2, nest, &inner));
}

START_TEST(an_exception_climbs_through_nested_waits_and_leaves_the_pool_usable) {
    pool_set_size(nullptr, _i, 1);
    bottom = std::make_exception_ptr(std::out_of_range("bottom"));
    int depth = 6;
    lp_task *task = start(nullptr, nest, &depth);
    ck_assert(throws<std::out_of_range>([&] { task_wait_and_release(task); }));
    ck_assert(!flushes_denormals());
    assert_every_thread_joins(nullptr);
    pool_destroy(nullptr);
}
END_TEST

START_TEST(an_inline_task_throws_from_its_submission_and_its_payload_is_deleted) {
    int calls = 0;
    ck_assert(throws<Trouble>([&] {
        task_submit_dep(nullptr, nullptr, 0, 1, throw_trouble, &calls, 0, count_deletion, 0, _i);
    }));
    ck_assert_int_eq(calls, 2);
}
END_TEST

START_TEST(an_exception_that_nobody_can_wait_for_is_logged) {
    setenv("LP_THREADS", _i ? "2" : "1", 1);
    begin_log();
    task_release(start(
        nullptr, [](uint32_t, void *) { throw std::runtime_error("disk on fire"); }, nullptr));
    pool_destroy(nullptr);
    assert_logged("disk on fire");
}
END_TEST

START_TEST(an_exception_from_a_deleter_is_logged) {
    int ran = 0;
    const auto deleter = [](void *) { throw std::runtime_error("cannot delete"); };
    begin_log();
    task_wait_and_release(
        task_submit_dep(nullptr, nullptr, 0, 1, count_unit, &ran, 0, deleter, _i, 0));
    assert_logged("cannot delete");
    ck_assert_int_eq(ran, 1);
}
END_TEST

START_TEST(an_exception_from_a_stopping_criterion_leaves_work_until) {
    pool_set_size(nullptr, 2, 1);
    int polls = 0;
    const auto criterion = [](void *count) {
        if (add(static_cast<int *>(count), 1) == 3)
            throw Trouble(0);
        return false;
    };
    ck_assert(throws<Trouble>([&] { pool_work_until(nullptr, criterion, &polls); }));
    ck_assert_int_eq(polls, 3);
    assert_every_thread_joins(nullptr);
}
END_TEST

START_TEST(another_languages_exception_arrives_as_bad_exception) {
    static _Unwind_Exception foreign{};
    lp_task *task = start(
        nullptr, [](uint32_t, void *) { _Unwind_RaiseException(&foreign); }, nullptr);
    ck_assert(throws<std::bad_exception>([&] { task_wait_and_release(task); }));
}
END_TEST

START_TEST(a_task_that_waits_for_itself_fails) {
    pool_set_size(nullptr, 1, 1);
    blocker gate;
    hold(nullptr, &gate);
    lp_task *task = nullptr;
    task = start_loop(
        nullptr, gate.task, 1,
        [](uint32_t, void *self) { task_wait(*static_cast<lp_task **>(self)); }, &task);
    let_go(&gate);
    ck_assert(throws<std::logic_error>([&] { task_wait_and_release(task); }));
}
END_TEST

} // namespace

Suite *test_suite() {
    Suite *suite = nullptr;
    TCase *tests = new_suite("nanothread: exceptions", &suite);
    tcase_add_loop_test(tests, the_first_exception_skips_the_remaining_units, 1, 5);
    tcase_add_test(tests, every_wait_on_every_thread_rethrows_the_same_object);
    tcase_add_test(tests, destroying_the_shared_pool_empties_the_queues_of_other_waiters);
    tcase_add_loop_test(
        tests, descendants_are_skipped_even_if_added_later_and_their_payloads_deleted, 1, 4);
    tcase_add_loop_test(tests, an_exception_climbs_through_nested_waits_and_leaves_the_pool_usable,
                        1, 4);
    tcase_add_loop_test(tests, an_inline_task_throws_from_its_submission_and_its_payload_is_deleted,
                        0, 2);
    tcase_add_loop_test(tests, an_exception_that_nobody_can_wait_for_is_logged, 0, 2);
    tcase_add_loop_test(tests, an_exception_from_a_deleter_is_logged, 0, 2);
    tcase_add_test(tests, an_exception_from_a_stopping_criterion_leaves_work_until);
    tcase_add_test(tests, another_languages_exception_arrives_as_bad_exception);
    tcase_add_test(tests, a_task_that_waits_for_itself_fails);
    return suite;
}
