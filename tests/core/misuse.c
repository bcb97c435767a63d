/* Misuse gets a named error, and a refused call has no effect. */
#include "support/fixture.h"

#include <limits.h>

SUITE("misuse")

static lp_task *const UNSET = AS_ARG(1);

/* Every way to submit must refuse these options, and take over nothing. */
static void expect_refused(void *arg, lp_task_options options, int error) {
    lp_task *outs[] = {UNSET, UNSET, UNSET};
    options.cleanup = never_clean;
    options.group = new_group();
    EXPECT_EQ(lp_submit(pool, never_run, arg, &options, &outs[0]), error);
    EXPECT_EQ(lp_submit_for(pool, 9, never_run_range, arg, &options, &outs[1]), error);
    EXPECT_EQ(lp_submit_manual(pool, never_start, arg, &options, &outs[2]), error);
    EXPECT_EQ(lp_for(pool, 9, never_run_range, arg, &options), error);
    EXPECT(!outs[0] && !outs[1] && !outs[2]);
    EXPECT_OK(lp_group_wait(options.group));
    EXPECT_OK(lp_pool_wait(pool));
}

POOL_TEST(bad_task_options_are_refused) {
    static char long_name[LP_MAX_NAME + 2];
    memset(long_name, 'n', LP_MAX_NAME + 1);
    lp_task *none = NULL;
    expect_refused(NULL, (lp_task_options){.after_count = 1}, LP_ERR_INVALID);
    expect_refused(NULL, (lp_task_options){.arg_size = 8}, LP_ERR_INVALID);
    expect_refused(NULL, (lp_task_options){.name = long_name}, LP_ERR_LIMIT);
    expect_refused(NULL, (lp_task_options){.after = &none, .after_count = LP_MAX_PARENTS + 1},
                   LP_ERR_LIMIT);
    expect_refused(NULL, (lp_task_options){.after = &none, .after_count = SIZE_MAX}, LP_ERR_LIMIT);
    expect_refused(&none, (lp_task_options){.arg_size = (size_t)LP_MAX_ARG_SIZE + 1}, LP_ERR_LIMIT);
    expect_refused(&none, (lp_task_options){.arg_size = SIZE_MAX}, LP_ERR_LIMIT);

    lp_failure failure;
    lp_task *longest = SUBMIT(pool, fail_plainly, NULL, .name = long_name + 1);
    EXPECT_EQ(lp_wait(longest), FAILURE);
    EXPECT_OK(lp_task_failure(longest, &failure));
    EXPECT_TEXT(failure.name, long_name + 1);
}

POOL_TEST(an_unknown_priority_is_refused) {
    expect_refused(NULL, (lp_task_options){.priority = (lp_priority)3}, LP_ERR_INVALID);
    expect_refused(NULL, (lp_task_options){.priority = (lp_priority)-1}, LP_ERR_INVALID);
}

POOL_TEST(too_many_blocks_are_refused) {
    static const size_t cases[][2] = {
        {(size_t)LP_MAX_BLOCKS + 1, 1}, {SIZE_MAX, 1}, {((size_t)LP_MAX_BLOCKS + 1) * 3, 3}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        lp_task_options options = {.grain = cases[i][1], .cleanup = never_clean};
        lp_task *out = UNSET;
        EXPECT_EQ(lp_submit_for(pool, cases[i][0], never_run_range, NULL, &options, &out),
                  LP_ERR_LIMIT);
        EXPECT(!out);
        EXPECT_EQ(lp_for(pool, cases[i][0], never_run_range, NULL, &options), LP_ERR_LIMIT);
        EXPECT_EQ(lp_for(pool, cases[i][0], never_run_range, NULL, OPTIONS(.grain = cases[i][1])),
                  LP_ERR_LIMIT);
    }
}

POOL_TEST(a_missing_object_is_invalid) {
    lp_failure failure;
    lp_group *group = new_group();
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL, .group = group);
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    EXPECT_EQ(lp_pool_create(NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_submit_manual(pool, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_for(pool, 1, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_for(pool, 0, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_join(pool, NULL, NULL, never_run, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_join(pool, never_run, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_complete(NULL, 0), LP_ERR_INVALID);
    EXPECT_EQ(lp_complete_with(NULL, 1, 2, "3"), LP_ERR_INVALID);
    EXPECT_EQ(lp_task_failure(failed, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_group_create(NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_group_cancel(NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_group_wait(NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_group_failure(NULL, &failure), LP_ERR_INVALID);
    EXPECT_EQ(lp_group_failure(group, NULL), LP_ERR_INVALID);
}

TEST(a_null_task_counts_as_finished) {
    int status = 1;
    size_t done = 1, total = 2;
    lp_retain(NULL);
    lp_cancel(NULL);
    lp_release(NULL);
    lp_group_release(NULL);
    EXPECT_OK(lp_wait(NULL));
    EXPECT_OK(lp_wait_timeout(NULL, 0, &status));
    EXPECT_OK(status);
    EXPECT_EQ(lp_task_state(NULL), LP_STATE_FINISHED);
    EXPECT_EQ(lp_task_times(NULL, NULL, NULL), LP_ERR_STATE);
    lp_task_progress(NULL, &done, &total);
    EXPECT_EQ(done, total);
}

POOL_TEST(only_a_manual_task_can_be_completed) {
    lp_task *latch = LATCH(pool), *task = SUBMIT(pool, succeed, NULL, AFTER(latch));
    EXPECT_EQ(lp_complete(task, FAILURE), LP_ERR_INVALID);
    EXPECT_EQ(lp_complete(SUBMIT(pool, NULL, NULL, AFTER(latch)), FAILURE), LP_ERR_INVALID);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(task));
    EXPECT_EQ(lp_complete(task, FAILURE), LP_ERR_INVALID);
}

static void expect_no_pool(lp_pool_options options, int error) {
    lp_pool *out = NULL;
    EXPECT_EQ(lp_pool_create(&options, &out), error);
    EXPECT(!out);
}

TEST(bad_pool_options_are_refused) {
    expect_no_pool((lp_pool_options){.threads = LP_MAX_THREADS + 1}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.threads = UINT_MAX}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.slots = LP_MAX_SLOTS + 1}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.slots = ((size_t)1 << 32) + 8}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.threads = 1, .slots = 1}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.threads = 5, .slots = 4}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.stack_size = (64 << 10) - 1}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.stack_size = ((size_t)4 << 30) + 1}, LP_ERR_LIMIT);
    expect_no_pool((lp_pool_options){.threads = 2, .no_workers = 1}, LP_ERR_INVALID);

    pool = new_pool((lp_pool_options){.no_workers = 1, .slots = LP_MAX_SLOTS});
    EXPECT_EQ(lp_pool_slots(pool), LP_MAX_SLOTS);
    EXPECT_EQ(lp_pool_resize(pool, LP_MAX_THREADS + 1), LP_ERR_LIMIT);
    EXPECT_EQ(lp_pool_resize(pool, UINT_MAX), LP_ERR_LIMIT);
}

static int try_to_end_the_pool(void *arg) {
    EXPECT_EQ(lp_pool_wait(pool), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_pool_destroy(pool), LP_ERR_DEADLOCK);
    return succeed(arg);
}

static int try_from_a_loop_in(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return arg ? lp_for(arg, 1, try_from_a_loop_in, NULL, NULL) : try_to_end_the_pool(NULL);
}

POOL_TEST(the_work_of_a_pool_cannot_destroy_it) {
    EXPECT_OK(run_as_task(pool, try_to_end_the_pool, NULL));
    EXPECT_OK(lp_join(pool, try_to_end_the_pool, NULL, try_to_end_the_pool, NULL));
    EXPECT_OK(lp_for(pool, 1, try_from_a_loop_in, NULL, NULL));
    EXPECT_OK(lp_for(pool, 1, try_from_a_loop_in, new_shaped_pool(NO_WORKERS), NULL));
    EXPECT_OK(run_as_task(pool, succeed, NULL));
}
