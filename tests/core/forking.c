/* A forked child finds every pool empty and usable, and the parent notices nothing. */
#include "support/fixture.h"
#include "support/process.h"

#include <pool/trace.h>
#include <unistd.h>

SUITE("forking")

/* TSan cannot start threads in the child of a process that has several. */
#define FORK_TEST(name) SHAPES_TEST(name, NO_WORKERS, UNDER_TSAN ? NO_WORKERS : EIGHT_THREADS)

static counter calls;

static int use_and_destroy(void *arg) {
    counter units = 0;
    EXPECT_OK(lp_pool_wait(arg));
    EXPECT_OK(lp_for(arg, 100, count_units, &units, NULL));
    EXPECT_OK(lp_join(arg, count_call, &units, count_call, &units));
    EXPECT_OK(wait_and_release(
        extend_chain(arg, submit_task(arg, count_call, &units, NULL), count_call, &units)));
    EXPECT_OK(lp_pool_resize(arg, 3));
    DETACH(arg, count_call, &units);
    EXPECT_OK(lp_pool_destroy(arg));
    EXPECT_EQ(units, 105);
    return 0;
}

static int destroy_unused(void *arg) {
    return lp_pool_destroy(arg);
}

static int expect_all_workers(void *arg) {
    EXPECT_EQ(lp_pool_threads(arg), shape_threads(variant));
    struct meeting workers = {.parties = shape_workers(variant)};
    if (workers.parties)
        await_finished(SUBMIT_FOR(arg, workers.parties, meet_range, &workers, .grain = 1));
    return 0;
}

static void use_the_library_in_a_fork_handler(void) {
    calls = lp_trace_stop() == LP_ERR_STATE && lp_for(pool, 9, succeed_range, NULL, NULL) == 0;
}

static int expect_one_call(void *arg) {
    EXPECT_EQ(calls, 1);
    return succeed(arg);
}

/* The fixture has made the first call, which is lp_set_log. */
TEST(a_fork_handler_that_is_younger_than_the_first_call_finds_everything_ready) {
    EXPECT_OK(pthread_atfork(NULL, NULL, use_the_library_in_a_fork_handler));
    pool = new_shaped_pool(NO_WORKERS);
    EXPECT_OK(lp_trace_start("/dev/null", 4096));
    EXPECT_OK(run_in_child(expect_one_call, NULL));
    EXPECT_OK(lp_trace_stop());
}

static int use_and_fork_again(void *arg) {
    occupy_workers(arg, variant);
    return run_in_child(use_and_destroy, arg);
}

/* Workers are held in a task, where they hold no lock of a sanitizer's. */
FORK_TEST(a_child_may_use_resize_or_destroy_the_pool) {
    occupy_workers(pool, variant);
    EXPECT_OK(run_in_child(use_and_destroy, pool));
    EXPECT_OK(run_in_child(destroy_unused, pool));
    EXPECT_OK(run_in_child(expect_all_workers, pool));
    EXPECT_OK(run_in_child(use_and_fork_again, pool));
    free_workers();
    expect_all_workers(pool);
}

static lp_task *succeeded, *failed, *unfinished[5];
static lp_group *pending_group, *idle_group;

static void count_cleanup(void *arg, int status) {
    EXPECT_OK(status || count_call(arg));
}

static void expect_forked(lp_task *task) {
    int status = 0;
    lp_failure failure;
    EXPECT_EQ(lp_task_state(task), LP_STATE_FINISHED);
    lp_cancel(task);
    EXPECT_EQ(lp_wait(task), LP_ERR_FORKED);
    EXPECT_OK(lp_wait_timeout(task, 0, &status));
    EXPECT_EQ(status, LP_ERR_FORKED);
    EXPECT_OK(lp_task_failure(task, &failure));
    EXPECT_EQ(failure.status, LP_ERR_FORKED);

    struct outcome child = {0};
    EXPECT_EQ(lp_wait(SUBMIT(pool, never_run, &child, AFTER(task), .cleanup = note_cleanup)),
              LP_ERR_FORKED);
    EXPECT_OUTCOME(child, 0, LP_ERR_FORKED);
    lp_release(task);
}

static int look_at_the_inheritance(void *arg) {
    EXPECT_EQ(lp_complete(unfinished[0], 0), LP_ERR_FORKED);
    EXPECT_EQ(lp_complete(unfinished[1], 0), LP_ERR_FORKED);
    for (size_t i = 0; i < LENGTH(unfinished); i++)
        expect_forked(unfinished[i]);
    EXPECT_EQ(lp_group_wait(pending_group), LP_ERR_FORKED);
    EXPECT_OK(lp_group_cancel(pending_group));
    lp_group_release(pending_group);
    EXPECT_EQ(lp_wait(failed), FAILURE);
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, arg, AFTER(succeeded), .group = new_group())));
    EXPECT_EQ(lp_submit(pool, never_run, NULL, OPTIONS(.group = idle_group), NULL), LP_ERR_FORKED);
    EXPECT_OK(lp_group_wait(idle_group));
    EXPECT_OK(lp_pool_destroy(pool));
    EXPECT_EQ(calls, 1);
    return 0;
}

FORK_TEST(inherited_tasks_report_the_fork_and_never_run_or_clean_up) {
    pending_group = new_group();
    idle_group = new_group();
    succeeded = SUBMIT(pool, succeed, NULL, .group = idle_group);
    failed = SUBMIT(pool, fail_plainly, NULL);
    lp_task_options options = {.cleanup = count_cleanup, .group = pending_group};
    unfinished[0] = keep(submit_manual(pool, count_start, &calls, &options));
    EXPECT_OK(lp_wait(succeeded));
    EXPECT_EQ(lp_wait(failed), FAILURE);
    while (!calls)
        EXPECT_EQ(lp_wait_timeout(unfinished[0], MILLISECOND, NULL), LP_ERR_TIMEOUT);
    occupy_workers(pool, variant);
    unfinished[1] = keep(submit_manual(pool, NULL, &calls, &options));
    unfinished[2] = keep(submit_task(pool, count_call, &calls, &options));
    unfinished[3] = keep(submit_loop(pool, 10, count_units, &calls, &options));
    unfinished[4] = SUBMIT(pool, count_call, &calls, AFTER(unfinished[1]));

    EXPECT_OK(run_in_child(look_at_the_inheritance, NULL));
    EXPECT_OK(lp_complete(unfinished[0], 0) || lp_complete(unfinished[1], 0));
    EXPECT_OK(lp_group_wait(pending_group) || lp_wait(unfinished[4]));
    EXPECT_EQ(calls, 1 + 12 + 4);
}

static int use_inherited_plan(void *plan) {
    EXPECT_EQ(lp_submit(pool, never_run, NULL, OPTIONS(.plan = plan), NULL), LP_ERR_FORKED);
    EXPECT_EQ(lp_plan_submit(plan, NULL, NULL), LP_ERR_FORKED);
    lp_plan_release(plan);
    return 0;
}

FORK_TEST(an_inherited_plan_is_refused) {
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_OK(run_in_child(use_inherited_plan, plan));
    lp_plan_release(plan);
}

static int exec_a_shell(void *arg) {
    return execl("/bin/sh", "sh", "-c", arg, (char *)NULL);
}

static int fork_from_inside(void *arg) {
    EXPECT_EQ(run_in_child(fail_plainly, NULL), FAILURE);
    EXPECT_EQ(run_in_child(exec_a_shell, "exit 3"), 3);
    return lp_for(pool, 10, count_units, arg, NULL);
}

FORK_TEST(a_child_forked_inside_a_task_may_exec_or_exit) {
    lp_task *task = SUBMIT(pool, fork_from_inside, &calls);
    EXPECT_OK(lp_wait_timeout(task, UINT64_MAX, NULL));
    EXPECT_EQ(calls, 10);
}

/* The sanitizers' allocators can stay locked in a child that was forked while they were in use. */
#if !SANITIZED

static counter quit;

static void ignore_line(void *arg, const char *message) {
    (void)arg, (void)message;
}

static void churn_once(long role, unsigned round) {
    lp_pool *own;
    lp_group *group;
    if (role == 0) {
        EXPECT_OK(lp_for(pool, 50, count_units, &calls, OPTIONS(.grain = 1)));
        EXPECT_OK(run_as_task(NULL, succeed, NULL));
    } else if (role == 1) {
        EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 2}, &own));
        EXPECT_OK(lp_pool_resize(pool, 1 + round % 4) || lp_pool_destroy(own));
    } else {
        lp_set_log(ignore_line, NULL);
        EXPECT_OK(lp_group_create(&group));
        lp_release(submit_manual(pool, NULL, NULL, OPTIONS(.group = group)));
        DETACH(pool, fail_plainly, NULL);
        EXPECT_OK(lp_group_cancel(group));
        EXPECT_EQ(lp_group_wait(group), LP_ERR_CANCELLED);
        lp_group_release(group);
    }
}

static int churn(void *arg) {
    for (unsigned round = 0; !quit; round++)
        churn_once(AS_NUMBER(arg), round);
    return 0;
}

static int use_everything(void *arg) {
    for (long role = 0; role < 3; role++)
        churn_once(role, 1);
    return use_and_destroy(arg) || use_and_destroy(NULL);
}

SHAPE_TEST(a_fork_may_come_while_other_threads_are_busy_in_the_library, TWO_THREADS) {
    pthread_t threads[3];
    for (size_t i = 0; i < LENGTH(threads); i++)
        threads[i] = start_thread(churn, AS_ARG(i));
    for (int i = 0; i < 60; i++)
        EXPECT_OK(run_in_child(use_everything, pool));
    quit = 1;
    for (size_t i = 0; i < LENGTH(threads); i++)
        EXPECT_OK(join_thread(threads[i]));
    EXPECT_OK(lp_pool_destroy(NULL));
}

static int burst_and_destroy(void *arg) {
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 100000; i++)
        DETACH(pool, succeed, NULL, AFTER(latch));
    int status = arg ? run_in_child(burst_and_destroy, NULL) : 0;
    return status || lp_complete(latch, 0) || use_and_destroy(pool);
}

TEST(a_child_does_not_miss_the_scavenger_of_its_parent) {
    EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 2}, &pool));
    EXPECT_OK(burst_and_destroy(pool));
}

#endif
