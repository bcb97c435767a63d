/* A failure skips what follows it, reaches every waiter, and can be traced to its source. */
#include "support/fixture.h"

#include <errno.h>

SUITE("failures")

static counter calls;

static void expect_failure(lp_task *task, lp_failure wanted) {
    lp_failure failure;
    EXPECT_EQ(lp_wait(task), wanted.status);
    EXPECT_OK(lp_task_failure(task, &failure));
    EXPECT(failure.task == wanted.task);
    EXPECT_TEXT(failure.name, wanted.name);
    EXPECT_TEXT(failure.message, wanted.message);
    EXPECT_EQ(failure.status, wanted.status);
    EXPECT_EQ(failure.code, wanted.code);
}

static int fail_with_message(void *arg) {
    char message[16384];
    memcpy(message, arg, strlen(arg) + 1);
    int status = lp_fail(FAILURE, ENOSPC, message);
    EXPECT_EQ(status, FAILURE);
    explicit_bzero(message, sizeof message);
    return status;
}

POOL_TEST(any_nonzero_result_becomes_the_status) {
    static const int statuses[] = {1, -1, 255, 1 << 16, INT32_MAX, INT32_MIN, LP_ERR_TIMEOUT};
    for (size_t i = 0; i < LENGTH(statuses); i++) {
        lp_task *task = SUBMIT(pool, return_arg, AS_ARG(statuses[i]));
        expect_failure(task, (lp_failure){task, "", lp_strerror(statuses[i]), statuses[i], 0});
    }
}

static int fail_at_once(void *arg, size_t begin, size_t end) {
    count_units(arg, begin, end);
    return FAILURE;
}

POOL_TEST(a_failure_skips_the_remaining_units) {
    for (size_t grain = 0; grain < 2; grain++) {
        calls = 0;
        EXPECT_EQ(lp_for(pool, LP_MAX_BLOCKS, fail_at_once, &calls, OPTIONS(.grain = grain)),
                  FAILURE);
        EXPECT_EQ(lp_wait(SUBMIT_FOR(pool, LP_MAX_BLOCKS, fail_at_once, &calls, .grain = grain)),
                  FAILURE);
        EXPECT_LE(calls, grain ? 2u * shape_threads(variant) + 1 : LP_MAX_BLOCKS);
    }
}

static counter in_progress;

static int fail_one_and_outlast_it(void *arg, size_t begin, size_t end) {
    (void)begin, (void)end;
    long order = in_progress++;
    meet(arg);
    if (order == 0)
        return FAILURE;
    for (int rounds = 0; !lp_cancelled();)
        back_off(&rounds);
    await_others_asleep();
    calls++;
    return OTHER_FAILURE;
}

PARALLEL_TEST(the_first_failure_wins_and_calls_in_progress_are_awaited) {
    struct meeting all = {.parties = shape_threads(variant)};
    EXPECT_EQ(lp_for(pool, 1000, fail_one_and_outlast_it, &all, OPTIONS(.grain = 1)), FAILURE);
    EXPECT_EQ(calls, all.parties - 1);
    EXPECT_EQ(in_progress, all.parties);
}

POOL_TEST(a_failure_reaches_dependants_early_late_and_in_other_pools) {
    lp_pool *other = new_shaped_pool(variant);
    lp_task *latch = LATCH(pool);
    lp_task *source = SUBMIT(pool, fail_with_message, "disk full", AFTER(latch), .name = "save");
    lp_task *sibling = SUBMIT(pool, count_call, &calls, AFTER(latch));
    lp_task *loop = SUBMIT_FOR(other, 9, never_run_range, NULL, AFTER(sibling, source));
    lp_task *barrier = SUBMIT(pool, NULL, NULL, AFTER(loop), .name = "barrier");
    lp_task *manual = MANUAL(other, never_start, NULL, AFTER(barrier));
    EXPECT_OK(lp_complete(latch, 0));
    lp_failure wanted = {source, "save", "disk full", FAILURE, ENOSPC};
    expect_failure(manual, wanted);
    expect_failure(source, wanted);
    expect_failure(SUBMIT(pool, never_run, NULL, AFTER(source)), wanted);
    expect_failure(SUBMIT(other, never_run, NULL, AFTER(sibling, manual)), wanted);
    EXPECT_OK(lp_wait(sibling));
    EXPECT_EQ(calls, 1);
}

POOL_TEST(a_skipped_task_does_not_finish_before_its_other_parents) {
    lp_task *latch = LATCH(pool), *failed = SUBMIT(pool, fail_plainly, NULL);
    lp_task *child = SUBMIT(pool, never_run, NULL, AFTER(failed, latch));
    EXPECT_EQ(lp_wait(failed), FAILURE);
    EXPECT_BLOCKED(child);
    EXPECT_OK(lp_complete(latch, OTHER_FAILURE));
    EXPECT_EQ(lp_wait(child), FAILURE);
}

POOL_TEST(a_failure_reaches_every_waiter) {
    lp_task *latch = LATCH(pool), *task = SUBMIT(pool, fail_plainly, NULL, AFTER(latch));
    pthread_t outside[6];
    lp_task *inside[LENGTH(outside)];
    for (size_t i = 0; i < LENGTH(outside); i++) {
        outside[i] = start_thread(wait_for_task, task);
        inside[i] = SUBMIT(pool, wait_for_task, task);
    }
    await_others_asleep();
    EXPECT_OK(lp_complete(latch, 0));
    for (size_t i = 0; i < LENGTH(outside); i++) {
        EXPECT_EQ(join_thread(outside[i]), FAILURE);
        EXPECT_EQ(lp_wait(inside[i]), FAILURE);
    }
}

POOL_TEST(a_failure_outlives_its_source_handle_and_its_pool) {
    char name[] = "first";
    lp_task *last = submit_task(pool, fail_with_message, "why", OPTIONS(.name = name));
    name[0] = '?';
    for (int i = 0; i < SCALED(100000); i++)
        last = extend_chain(pool, last, never_run, NULL);
    destroy_pool(pool);
    lp_failure failure;
    EXPECT_OK(lp_task_failure(last, &failure));
    expect_failure(failure.task, (lp_failure){failure.task, "first", "why", FAILURE, ENOSPC});
    lp_release(last);
}

static int fail_twice_and_return(void *arg) {
    EXPECT(!lp_cancelled());
    EXPECT_EQ(lp_fail(FAILURE, 1, "first"), FAILURE);
    EXPECT(lp_cancelled());
    EXPECT_EQ(lp_fail(OTHER_FAILURE, 2, "second"), OTHER_FAILURE);
    return return_arg(arg);
}

POOL_TEST(the_first_lp_fail_wins_whatever_is_returned) {
    for (long result = 0; result < 2; result++) {
        lp_task *task = SUBMIT(pool, fail_twice_and_return, AS_ARG(result));
        expect_failure(task, (lp_failure){task, "", "first", FAILURE, 1});
    }
}

static int fail_without_message(void *arg) {
    return lp_fail(LP_ERR_IO, EIO, arg);
}

POOL_TEST(a_message_is_optional_and_cut_after_8_kib) {
    lp_task *task = SUBMIT(pool, fail_without_message, NULL);
    expect_failure(task, (lp_failure){task, "", lp_strerror(LP_ERR_IO), LP_ERR_IO, EIO});

    static char text[10000];
    memset(text, 'x', sizeof text - 1);
    task = SUBMIT(pool, fail_with_message, text);
    EXPECT_EQ(lp_wait(task), FAILURE);
    text[8192] = '\0';
    expect_failure(task, (lp_failure){task, "", text, FAILURE, ENOSPC});
}

static int fail_the_loop(void *arg, size_t begin, size_t end) {
    lp_fail(OTHER_FAILURE, 0, "inner");
    return succeed_range(arg, begin, end);
}

static int survive_inner_failures(void *arg) {
    EXPECT_EQ(lp_for(pool, 100, fail_the_loop, NULL, NULL), OTHER_FAILURE);
    EXPECT_EQ(lp_for(pool, 1, fail_the_loop, NULL, NULL), OTHER_FAILURE);
    EXPECT_EQ(run_as_task(pool, fail_with_message, "child"), FAILURE);
    EXPECT(!lp_cancelled());
    return succeed(arg);
}

POOL_TEST(lp_fail_fails_only_the_innermost_loop_or_task) {
    EXPECT_EQ(lp_fail(FAILURE, 0, "outside any task"), FAILURE);
    EXPECT_OK(survive_inner_failures(NULL));
    EXPECT_OK(run_as_task(pool, survive_inner_failures, NULL));
}

POOL_TEST(lp_complete_with_keeps_a_code_and_a_message) {
    char message[] = "bus error";
    lp_task *task = MANUAL(pool, NULL, NULL, .name = "copy");
    lp_task *child = SUBMIT(pool, never_run, NULL, AFTER(task));
    EXPECT_OK(lp_complete_with(task, LP_ERR_GPU, 700, message));
    message[0] = '?';
    EXPECT_EQ(lp_complete_with(task, FAILURE, 1, "again"), LP_ERR_STATE);
    expect_failure(child, (lp_failure){task, "copy", "bus error", LP_ERR_GPU, 700});
}

POOL_TEST(only_a_failed_task_has_a_failure) {
    lp_failure failure;
    lp_task *task = LATCH(pool);
    EXPECT_EQ(lp_task_failure(task, &failure), LP_ERR_STATE);
    EXPECT_OK(lp_complete_with(task, 0, 5, "fine"));
    EXPECT_OK(lp_wait(task));
    EXPECT_EQ(lp_task_failure(task, &failure), LP_ERR_STATE);
    EXPECT_EQ(lp_task_failure(NULL, &failure), LP_ERR_STATE);
}

TEST(every_code_has_its_own_text) {
    for (int code = LP_ERR_INVALID; code >= LP_ERR_EXCEPTION; code--) {
        EXPECT(strstr(lp_strerror(code), "LP_ERR_"));
        for (int other = code - 1; other >= LP_ERR_EXCEPTION - 1; other--)
            EXPECT(strcmp(lp_strerror(code), lp_strerror(other)) != 0);
    }
    static const int others[] = {0, 1, -1, -9999, -10999, INT32_MIN, INT32_MAX};
    for (size_t i = 0; i < LENGTH(others); i++)
        EXPECT(*lp_strerror(others[i]));
}
