/* Cancelling tasks, and noticing it from inside. */
#include "support/fixture.h"

SUITE("cancellation")

static counter calls;
static struct gate gate;

POOL_TEST(a_cancelled_task_and_its_dependants_are_skipped) {
    occupy_workers(pool, variant);
    lp_task *parent = SUBMIT(pool, count_call, &calls);
    lp_task *ready = SUBMIT_FOR(pool, 100, never_run_range, NULL, .name = "ready");
    lp_task *waiting = SUBMIT(pool, never_run, NULL, AFTER(parent));
    lp_task *child = SUBMIT(pool, never_run, NULL, AFTER(ready));
    lp_cancel(ready);
    lp_cancel(waiting);
    lp_cancel(waiting);
    free_workers();
    EXPECT_EQ(lp_wait(child), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(waiting), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(SUBMIT(pool, never_run, NULL, AFTER(waiting))), LP_ERR_CANCELLED);
    EXPECT_OK(lp_wait(parent));
    EXPECT_EQ(calls, 1);

    lp_failure failure;
    EXPECT_OK(lp_task_failure(child, &failure));
    EXPECT(failure.task == ready);
    EXPECT_TEXT(failure.name, "ready");
}

POOL_TEST(a_cancelled_task_does_not_finish_before_its_parents) {
    lp_task *latch = LATCH(pool);
    lp_task *tasks[] = {
        SUBMIT(pool, never_run, NULL, AFTER(latch)), SUBMIT(pool, NULL, NULL, AFTER(latch)),
        MANUAL(pool, never_start, NULL, AFTER(latch)), MANUAL(pool, NULL, NULL, AFTER(latch))};
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        lp_cancel(tasks[i]);
        EXPECT_BLOCKED(tasks[i]);
    }
    EXPECT_OK(lp_complete(latch, 0));
    for (size_t i = 0; i < LENGTH(tasks); i++)
        EXPECT_EQ(lp_wait(tasks[i]), LP_ERR_CANCELLED);
}

WORKER_TEST(calls_in_progress_run_on_and_no_more_start) {
    lp_task *loop = SUBMIT_FOR(pool, LP_MAX_BLOCKS, pass_gate_range, &gate, .grain = 1);
    await_count(&gate.entered, shape_workers(variant));
    lp_cancel(loop);
    EXPECT_BLOCKED(loop);
    gate.open = 1;
    EXPECT_EQ(lp_wait(loop), LP_ERR_CANCELLED);
    EXPECT_EQ(gate.entered, shape_workers(variant));
}

static lp_task *self;

static int cancel_self(void *arg) {
    EXPECT(!lp_cancelled());
    lp_cancel(self);
    EXPECT(lp_cancelled());
    return return_arg(arg);
}

static int run_with_own_handle(lp_fn *run, void *arg) {
    lp_task *latch = LATCH(pool);
    self = SUBMIT(pool, run, arg, AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    return lp_wait(self);
}

POOL_TEST(a_running_task_ends_as_cancelled_unless_it_fails) {
    EXPECT_EQ(run_with_own_handle(cancel_self, AS_ARG(0)), LP_ERR_CANCELLED);
    EXPECT_EQ(run_with_own_handle(cancel_self, AS_ARG(FAILURE)), FAILURE);
    EXPECT(!lp_cancelled());
}

static void block_in_cleanup(void *arg, int status) {
    EXPECT_OK(status || pass_gate(arg));
}

WORKER_TEST(a_task_that_has_come_to_its_end_keeps_its_status) {
    lp_task *cleaning = SUBMIT(pool, succeed, &gate, .cleanup = block_in_cleanup);
    await_count(&gate.entered, 1);
    lp_cancel(cleaning);
    gate.open = 1;
    EXPECT_OK(lp_wait(cleaning));
    lp_cancel(cleaning);
    EXPECT_OK(lp_wait(SUBMIT(pool, count_call, &calls, AFTER(cleaning))));
    EXPECT_EQ(calls, 1);

    lp_task *failed = SUBMIT(pool, fail_plainly, NULL);
    EXPECT_EQ(lp_wait(failed), FAILURE);
    lp_cancel(failed);
    EXPECT_EQ(lp_wait(failed), FAILURE);
}

static int run_until_cancelled(void *arg) {
    count_call(arg);
    for (int rounds = 0; !lp_cancelled();)
        back_off(&rounds);
    return 0;
}

static int join_until_cancelled(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return lp_join(pool, run_until_cancelled, arg, run_until_cancelled, arg);
}

static int loop_until_cancelled(void *arg) {
    return lp_for(pool, 4, join_until_cancelled, arg, OPTIONS(.grain = 1));
}

WORKER_TEST(loops_and_joins_on_any_thread_see_their_task_cancelled) {
    lp_task *task = SUBMIT(pool, loop_until_cancelled, &calls);
    await_count(&calls, shape_workers(variant));
    lp_cancel(task);
    EXPECT_EQ(lp_wait(task), LP_ERR_CANCELLED);
}

WORKER_TEST(a_task_sees_its_group_cancelled) {
    lp_group *group = new_group();
    lp_task *task = SUBMIT(pool, loop_until_cancelled, &calls, .group = group);
    await_count(&calls, 1);
    EXPECT_OK(lp_group_cancel(group));
    EXPECT_EQ(lp_wait(task), LP_ERR_CANCELLED);
}

static int expect_not_cancelled(void *arg) {
    EXPECT(!lp_cancelled());
    return count_call(arg);
}

static int cancel_self_and_submit(void *arg) {
    cancel_self(NULL);
    EXPECT_OK(run_as_task(pool, expect_not_cancelled, arg));
    EXPECT(lp_cancelled());
    return 0;
}

POOL_TEST(what_a_cancelled_task_submits_is_not_cancelled) {
    EXPECT_EQ(run_with_own_handle(cancel_self_and_submit, &calls), LP_ERR_CANCELLED);
    EXPECT_EQ(calls, 1);
}

WORKER_TEST(a_cancel_that_races_the_task_gives_one_consistent_outcome) {
    uint64_t seed = 7;
    for (int i = 0; i < SCALED(20000); i++) {
        struct outcome first = {0}, second = {0};
        lp_task *parent = submit_task(pool, note_run, &first, OPTIONS(.cleanup = note_cleanup));
        lp_task *child =
            submit_task(pool, note_run, &second, OPTIONS(AFTER(parent), .cleanup = note_cleanup));
        for (uint64_t until = now_ns() + random_below(&seed, 3000); now_ns() < until;)
            continue;
        lp_cancel(parent);
        int status = wait_and_release(child);
        EXPECT(status == 0 || status == LP_ERR_CANCELLED);
        EXPECT_EQ(wait_and_release(parent), status);
        EXPECT_OUTCOME(first, status ? first.runs != 0 : 1, status);
        EXPECT_OUTCOME(second, !status, status);
    }
}
