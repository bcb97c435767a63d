/* Memory follows the work that is pending: it goes back after a burst, and does not creep up. */
#include "support/fixture.h"
#include "support/process.h"

SUITE("memory use")

enum { BURST = SANITIZED ? 50000 : 300000, MIB = 1024 };

static lp_task *handles[BURST];
static long before_kib;

static void take_baseline(void) {
    memset(handles, 0, sizeof handles);
    before_kib = resident_kib();
}

static void run_burst(bool keep_handles, size_t arg_size) {
    static char payload[1000];
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < (arg_size ? BURST / 10 : BURST); i++)
        EXPECT_OK(lp_submit(pool, succeed, payload, OPTIONS(AFTER(latch), .arg_size = arg_size),
                            keep_handles ? &handles[i] : NULL));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
}

static int release_handles(void *arg) {
    for (int i = 0; i < BURST; i++)
        lp_release(handles[i]);
    return succeed(arg);
}

TEST(no_thread_stays_behind_after_a_burst) {
    int threads = baseline_threads();
    pool = new_shaped_pool(TWO_THREADS);
    take_baseline();
    run_burst(true, 0);
    release_handles(NULL);
    destroy_pool(pool);
    await_process_threads(threads);
    EXPECT(SANITIZED || resident_kib() - before_kib < 8 * MIB);
}

TEST(a_burst_starts_no_thread_in_a_pool_without_workers) {
    int threads = baseline_threads();
    pool = new_shaped_pool(NO_WORKERS);
    run_burst(true, 0);
    EXPECT_EQ(process_threads(), threads);
    release_handles(NULL);
}

/* A sanitizer's shadow memory and quarantine make the resident size meaningless. */
#if !SANITIZED

static long growth_kib(void) {
    return resident_kib() - before_kib;
}

/* The promise is about 2 s. The rest allows for a loaded machine. */
static void expect_memory_back(void) {
    for (int i = 0; i < 1000 && growth_kib() > 6 * MIB; i++)
        sleep_ms(10);
    EXPECT_LE(growth_kib(), 6 * MIB);
}

SHAPE_TEST(memory_goes_back_after_each_burst, EIGHT_THREADS) {
    take_baseline();
    run_burst(false, 0);
    expect_memory_back();
    run_burst(false, 1000);
    expect_memory_back();
}

/* Something that is allocated later keeps the C library from simply lowering its break. */
SHAPE_TEST(memory_goes_back_after_a_burst_of_large_arguments, TWO_THREADS) {
    static char payload[40000];
    take_baseline();
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 1500; i++)
        DETACH(pool, succeed, payload, AFTER(latch), .arg_size = sizeof payload);
    lp_task *survivor = SUBMIT(pool, succeed, payload, AFTER(latch), .arg_size = sizeof payload);
    EXPECT_OK(lp_complete(latch, 0) || lp_pool_wait(pool) || lp_wait(survivor));
    expect_memory_back();
}

static struct gate idle;

static int release_and_stay_idle(void *arg) {
    release_handles(NULL);
    return pass_gate(arg);
}

SHAPE_TEST(memory_goes_back_when_an_idle_thread_releases_the_handles_late, ONE_THREAD) {
    take_baseline();
    run_burst(true, 0);
    sleep_ms(2200); /* any clean-up that the burst itself set off is over */
    EXPECT_GE(growth_kib(), 12 * MIB);
    pthread_t releaser = start_thread(release_and_stay_idle, &idle);
    await_count(&idle.entered, 1);
    expect_memory_back();
    idle.open = 1;
    EXPECT_OK(join_thread(releaser));
}

/* Handles go in an order that touches every block, and a few stay. */
SHAPE_TEST(memory_goes_back_around_live_handles_while_every_worker_is_busy, TWO_THREADS) {
    take_baseline();
    run_burst(true, 0);
    occupy_workers(pool, variant);
    for (long i = 0; i < BURST; i++) {
        lp_task *task = handles[i * 7919 % BURST];
        if (i < 3)
            keep(task);
        else
            lp_release(task);
    }
    expect_memory_back();
}

/* ---- Endless loops, with no idle thread to tidy up ---- */

static counter calls;
static lp_task *last;
static lp_group *lasting_group;

static void wait_for_one(void) {
    EXPECT_OK(run_as_task(pool, count_call, &calls));
}

static void wait_for_a_pair(void) {
    lp_task *parent = submit_task(pool, succeed, NULL, OPTIONS(.priority = LP_PRIORITY_HIGH));
    EXPECT_OK(wait_and_release(extend_chain(pool, parent, count_call, &calls)));
}

static void wait_for_the_older_of_two(void) {
    lp_task *older = last;
    last = submit_task(pool, count_call, &calls, NULL);
    EXPECT_OK(wait_and_release(older));
}

static void wait_for_a_loop(void) {
    EXPECT_OK(wait_and_release(submit_loop(pool, 2, count_units, &calls, OPTIONS(.grain = 1))));
}

static void run_an_urgent_loop(void) {
    EXPECT_OK(
        lp_for(pool, 3, count_units, &calls, OPTIONS(.grain = 1, .priority = LP_PRIORITY_HIGH)));
}

static int submit_for_the_other_half(void *arg) {
    last = submit_task(pool, count_call, arg, NULL);
    return 0;
}

static void wait_for_what_a_join_submitted(void) {
    EXPECT_OK(lp_join(pool, submit_for_the_other_half, &calls, succeed, NULL));
    EXPECT_OK(wait_and_release(last));
    last = NULL;
}

static void extend_a_chain(void) {
    last = extend_chain(pool, last, count_call, &calls);
    EXPECT_OK(lp_wait(last));
}

static void extend_a_failed_chain(void) {
    last = extend_chain(pool, last, fail_plainly, NULL);
    EXPECT_EQ(lp_wait(last), FAILURE);
}

static void wait_for_a_lasting_group(void) {
    DETACH(pool, count_call, &calls, .group = lasting_group);
    EXPECT_OK(lp_group_wait(lasting_group));
}

static void wait_for_a_new_group(void) {
    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    lp_task *manual = submit_manual(pool, NULL, NULL, OPTIONS(.group = group));
    DETACH(pool, count_call, &calls, AFTER(manual), .group = group);
    EXPECT_OK(lp_complete(manual, 0) || lp_group_wait(group));
    lp_release(manual);
    lp_group_release(group);
}

static void poll_an_unfinished_task(void) {
    last = last ? last : submit_manual(pool, NULL, NULL, NULL);
    EXPECT_EQ(lp_wait_timeout(last, 1, NULL), LP_ERR_TIMEOUT);
}

static void (*const steps[])(void) = {wait_for_one,
                                      wait_for_a_pair,
                                      wait_for_the_older_of_two,
                                      wait_for_a_loop,
                                      extend_a_chain,
                                      extend_a_failed_chain,
                                      wait_for_a_new_group,
                                      poll_an_unfinished_task,
                                      wait_for_a_lasting_group,
                                      run_an_urgent_loop,
                                      wait_for_what_a_join_submitted};

static int repeat_step(void *arg) {
    for (int i = 0; i < 100000; i++)
        steps[AS_NUMBER(arg)]();
    EXPECT_LE(growth_kib(), 4 * MIB);
    return 0;
}

VARIANT_TEST(endless_submit_and_wait_loops_stay_small, 2 * LENGTH(steps)) {
    int shape = variant % 2 ? TWO_THREADS : NO_WORKERS;
    pool = new_shaped_pool(shape);
    lasting_group = new_group();
    occupy_workers(pool, shape);
    take_baseline();
    repeat_step(AS_ARG(variant / 2));
    EXPECT_OK(run_as_task(pool, repeat_step, AS_ARG(variant / 2)));
    EXPECT_OK(join_thread(start_thread(repeat_step, AS_ARG(variant / 2))));
    lp_release(last);
}

WORKER_TEST(a_producer_reuses_what_the_workers_free) {
    take_baseline();
    for (long sent = 0; sent < 500000; sent++) {
        DETACH(pool, count_call, &calls);
        await_count(&calls, sent - 2000);
    }
    EXPECT_LE(growth_kib(), 6 * MIB);
}

static int use_a_pool_briefly(void *arg) {
    lp_pool *brief;
    EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 2}, &brief));
    EXPECT_OK(run_as_task(brief, succeed, arg) || run_as_task(pool, succeed, arg));
    return lp_pool_destroy(brief);
}

SHAPE_TEST(threads_and_pools_that_come_and_go_leave_nothing, TWO_THREADS) {
    run_threads(4, use_a_pool_briefly);
    take_baseline();
    for (int i = 0; i < 1500; i++)
        run_threads(1, use_a_pool_briefly);
    EXPECT_LE(growth_kib(), 4 * MIB);
}

#endif
