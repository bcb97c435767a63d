/* What a task copies, and when its cleanup runs. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE("arguments and cleanup")

static const size_t sizes[] = {1,  2,   4,   8,   12,  16,   24,   32,    40,    48,    64,
                               96, 100, 128, 192, 256, 1000, 4096, 32000, 32768, 100001};
static counter checks;

/* Every byte of an argument is the index of its size. */
static int check_copy(void *arg) {
    const unsigned char *bytes = arg;
    EXPECT(bytes[0] < LENGTH(sizes));
    size_t size = sizes[bytes[0]], alignment = size & -size;
    EXPECT_EQ((uintptr_t)arg % (alignment < 64 ? alignment : 64), 0);
    EXPECT_OK(memcmp(bytes, bytes + 1, size - 1));
    return count_call(&checks);
}

static int check_copy_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return check_copy(arg);
}

static int check_copy_start(void *arg, lp_task *task) {
    return lp_complete(task, check_copy(arg));
}

static void check_copy_cleanup(void *arg, int status) {
    EXPECT_OK(status);
    check_copy(arg);
}

POOL_TEST(arguments_are_copied_and_aligned_until_cleanup_returns) {
    lp_task *latch = LATCH(pool), *parents[] = {latch, latch, latch, latch, latch};
    for (size_t i = 0; i < LENGTH(sizes) * LENGTH(parents); i++) {
        size_t index = i / LENGTH(parents);
        unsigned char *original = malloc(sizes[index]);
        EXPECT(original);
        memset(original, (int)index, sizes[index]);
        lp_task_options options = {.after = parents,
                                   .after_count = 1 + i % LENGTH(parents),
                                   .arg_size = sizes[index],
                                   .cleanup = check_copy_cleanup,
                                   .name = i % 2 ? "odd" : NULL,
                                   .timed = i % 3 == 0};
        EXPECT_OK(lp_submit(pool, check_copy, original, &options, NULL));
        EXPECT_OK(lp_submit_for(pool, 1, check_copy_range, original, &options, NULL));
        EXPECT_OK(lp_submit_manual(pool, check_copy_start, original, &options, NULL));
        memset(original, 0xff, sizes[index]);
        free(original);
    }
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(checks, 6 * LENGTH(sizes) * LENGTH(parents));
}

static void expect_all_units(void *arg, int status) {
    EXPECT_OK(status);
    EXPECT_EQ(*(counter *)arg, 1000);
    checks++;
}

POOL_TEST(units_share_one_copy_and_cleanup_follows_the_last) {
    counter original = 0;
    lp_task_options options = {
        .arg_size = sizeof original, .cleanup = expect_all_units, .grain = 1};
    EXPECT_OK(wait_and_release(submit_loop(pool, 1000, count_units, &original, &options)));
    EXPECT_OK(lp_for(pool, 1000, count_units, &original, &options));
    EXPECT_EQ(original, 0);
    EXPECT_EQ(checks, 2);
}

POOL_TEST(cleanup_runs_once_however_the_task_ends) {
    struct outcome outcomes[7] = {0};
    lp_task *latch = LATCH(pool);
    lp_task *failed = SUBMIT(pool, fail_plainly, &outcomes[0], .cleanup = note_cleanup);
    lp_task *tasks[] = {
        failed,
        SUBMIT(pool, never_run, &outcomes[1], AFTER(failed), .cleanup = note_cleanup),
        SUBMIT_FOR(pool, 9, never_run_range, &outcomes[2], AFTER(failed), .cleanup = note_cleanup),
        MANUAL(pool, never_start, &outcomes[3], AFTER(failed), .cleanup = note_cleanup),
        SUBMIT(pool, never_run, &outcomes[4], AFTER(latch), .cleanup = note_cleanup),
        SUBMIT(pool, NULL, &outcomes[5], .cleanup = note_cleanup),
        MANUAL(pool, NULL, &outcomes[6], .cleanup = note_cleanup),
    };
    const int statuses[] = {FAILURE, FAILURE, FAILURE, FAILURE, LP_ERR_CANCELLED, 0, OTHER_FAILURE};
    lp_cancel(tasks[4]);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_complete(tasks[6], OTHER_FAILURE));
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        EXPECT_EQ(lp_wait(tasks[i]), statuses[i]);
        EXPECT_OUTCOME(outcomes[i], 0, statuses[i]);
    }
}

static struct gate in_cleanup;
static bool cleaned;

static void slow_cleanup(void *arg, int status) {
    (void)status;
    pass_gate(arg);
    cleaned = true;
}

static int expect_cleaned(void *arg) {
    EXPECT(cleaned);
    return succeed(arg);
}

static int wait_then_expect_cleaned(void *arg) {
    EXPECT_OK(lp_wait(arg));
    return expect_cleaned(NULL);
}

WORKER_TEST(cleanup_ends_before_any_dependant_or_wait) {
    lp_group *group = new_group();
    lp_task *task = SUBMIT(pool, succeed, &in_cleanup, .cleanup = slow_cleanup, .group = group);
    lp_task *early = SUBMIT(pool, expect_cleaned, NULL, AFTER(task));
    await_count(&in_cleanup.entered, 1);
    lp_task *late = SUBMIT(pool, expect_cleaned, NULL, AFTER(task));
    pthread_t waiter = start_thread(wait_then_expect_cleaned, task);
    EXPECT_BLOCKED(task);
    EXPECT_EQ(lp_task_state(task), LP_STATE_RUNNING);
    in_cleanup.open = 1;
    EXPECT_OK(lp_group_wait(group));
    EXPECT(cleaned);
    EXPECT_OK(join_thread(waiter) || lp_wait(early) || lp_wait(late));
}

/* Each of these would hang if the library held a lock around the callback. */
static int use_the_whole_library(void *arg) {
    lp_pool *inner;
    EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 2}, &inner));
    EXPECT_OK(run_as_task(inner, count_call, arg));
    EXPECT_OK(lp_pool_destroy(inner));
    EXPECT_OK(lp_pool_resize(pool, 3));
    EXPECT_OK(lp_for(pool, 1, count_units, arg, NULL));
    return run_as_task(pool, count_call, arg);
}

static int use_it_in_start(void *arg, lp_task *task) {
    return lp_complete(task, use_the_whole_library(arg));
}

static void use_it_in_cleanup(void *arg, int status) {
    EXPECT_OK(status || use_the_whole_library(arg));
}

POOL_TEST(callbacks_run_under_no_lock) {
    DETACH(pool, use_the_whole_library, &checks, .cleanup = use_it_in_cleanup);
    EXPECT_OK(lp_wait(MANUAL(pool, use_it_in_start, &checks, .cleanup = use_it_in_cleanup)));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(checks, 4 * 3);
}

static void release_own_handle(void *arg, int status) {
    EXPECT_OK(status);
    lp_release(*(lp_task **)arg);
    checks++;
}

POOL_TEST(cleanup_may_release_the_last_handle) {
    lp_task *latch = LATCH(pool), *task;
    task = submit_task(pool, succeed, &task, OPTIONS(AFTER(latch), .cleanup = release_own_handle));
    lp_task *child = SUBMIT(pool, succeed, NULL, AFTER(task));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(child));
    EXPECT_EQ(checks, 1);
}
