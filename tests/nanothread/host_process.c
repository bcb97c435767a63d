/* Living in somebody else's process: fork, exit, idle time and memory. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static bool workers_run_a_task(void *pool) {
    static int ran;
    uint32_t size = pool_size(pool);
    task_release(start(pool, count_unit, &ran));
    await(&ran, 1);
    assert_every_thread_joins(pool);
    pool_destroy(pool);
    return size == 3;
}

START_TEST(a_forked_child_has_workers_and_so_has_its_parent) {
    lp_pool *pool = _i ? pool_create(1, 0) : NULL;
    pool_set_size(pool, 3, 1);
    assert_every_thread_joins(pool);
    assert_in_child(workers_run_a_task, pool);
    ck_assert(workers_run_a_task(pool));
}
END_TEST

static bool wait_returns(void *task) {
    task_wait(task);
    return task_query(task);
}

START_TEST(a_child_that_waits_for_an_inherited_task_is_told_so) {
    blocker b;
    pool_set_size(NULL, 2, 1);
    hold(NULL, &b);
    begin_log();
    assert_in_child(wait_returns, b.task);
    assert_logged("an awaited task did not run");
    let_go(&b);
}
END_TEST

static bool exit_while_busy(void *arg) {
    static blocker b;
    pool_set_size(NULL, 3, 1);
    hold(NULL, &b);
    exit(arg != NULL);
}

START_TEST(exit_does_not_wait_for_tasks) {
    assert_in_child(exit_while_busy, NULL);
}
END_TEST

#if !SANITIZED
static int stop;

static void *start_and_stop_the_shared_pool(void *arg) {
    while (!peek(&stop)) {
        task_wait_and_release(start(NULL, NULL, NULL));
        pool_destroy(NULL);
    }
    return arg;
}

static bool shared_pool_works(void *ran) {
    task_release(start(NULL, count_unit, ran));
    await(ran, 1);
    assert_every_thread_joins(NULL);
    return true;
}

START_TEST(a_fork_may_come_while_the_shared_pool_starts_or_stops) {
    setenv("LP_THREADS", "3", 1);
    pthread_t thread;
    int ran = 0;
    ck_assert_int_eq(pthread_create(&thread, NULL, start_and_stop_the_shared_pool, NULL), 0);
    for (int i = 0; i < 30; i++)
        assert_in_child(shared_pool_works, &ran);
    add(&stop, 1);
    pthread_join(thread, NULL);
}
END_TEST

/* Workers that spin between the tasks would use a whole core each, in every round. A stalled
 * virtual CPU is charged to the thread that was on it, so a few rounds can cost anything. */
START_TEST(workers_sleep_between_rare_tasks) {
    enum { ROUNDS = 50 };
    int ran = 0, cheap_rounds = 0;
    pool_set_size(NULL, 4, 0);
    assert_every_thread_joins(NULL);
    for (int round = 1; round <= ROUNDS; round++) {
        task_release(start_loop(NULL, NULL, 3, count_unit, &ran));
        await(&ran, 3 * round);
        double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
        usleep(10000);
        cheap_rounds += seconds(CLOCK_PROCESS_CPUTIME_ID) - before < 0.001;
    }
    ck_assert_int_ge(cheap_rounds, ROUNDS / 2);
}
END_TEST

START_TEST(the_memory_of_a_burst_goes_back) {
    enum { TASKS = 500000 };
    blocker root;
    int ran = 0;
    pool_set_size(NULL, 2, 1);
    hold(NULL, &root);
    long before = process_status("VmRSS:");
    for (int i = 0; i < TASKS; i++)
        task_release(start_loop(NULL, root.task, 1, count_unit, &ran));
    long burst = process_status("VmRSS:") - before;
    ck_assert_int_gt(burst, 8 << 10);
    let_go(&root);
    await(&ran, TASKS);
    while (process_status("VmRSS:") - before > burst / 8)
        usleep(20000);
}
END_TEST

START_TEST(no_task_is_lost_when_memory_runs_out) {
    enum { TASKS = 200000 };
    int calls = 0;
    pool_set_size(NULL, 1, 1);
    begin_log();
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    struct rlimit tight = {(process_status("VmSize:") + 8192) << 10, limit.rlim_max};
    ck_assert_int_eq(setrlimit(RLIMIT_AS, &tight), 0);
    for (int i = 0; i < TASKS; i++)
        task_release(
            task_submit_dep(NULL, NULL, 0, 2, count_unit, &calls, 0, count_deletion, 1, 0));
    pool_destroy(NULL);
    setrlimit(RLIMIT_AS, &limit);
    assert_logged("tasks that cannot be queued");
    ck_assert_int_eq(calls, 3 * TASKS);
}
END_TEST
#endif

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: host process", &suite);
    if (!UNDER_TSAN)
        tcase_add_loop_test(tests, a_forked_child_has_workers_and_so_has_its_parent, 0, 2);
    tcase_add_test(tests, a_child_that_waits_for_an_inherited_task_is_told_so);
    tcase_add_test(tests, exit_does_not_wait_for_tasks);
#if !SANITIZED
    tcase_add_test(tests, a_fork_may_come_while_the_shared_pool_starts_or_stops);
    tcase_add_test(tests, workers_sleep_between_rare_tasks);
    tcase_add_test(tests, the_memory_of_a_burst_goes_back);
    tcase_add_test(tests, no_task_is_lost_when_memory_runs_out);
#endif
    return suite;
}
