/* With `rescue`, ready work gets a spare when every thread is blocked in the kernel, and only then.
 */
#include "support/fixture.h"
#include "support/process.h"

#include <dirent.h>
#include <pool/trace.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

SUITE("rescue")

static sem_t exits;
static counter blocked, computing, ran;
static atomic_bool may_stop;
static int workers;

static void create(lp_pool_options options, int worker_count) {
    EXPECT_OK(sem_init(&exits, 0, 0));
    options.rescue = 1;
    workers = worker_count;
    pool = new_pool(options);
}

static void create_shaped(int shape) {
    create(shape_options(shape), shape_workers(shape));
}

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

static int post(void *semaphore) {
    return sem_post(semaphore);
}

static int compute(void *arg) {
    (void)arg;
    computing++;
    while (!atomic_load_explicit(&may_stop, memory_order_relaxed))
        continue;
    return 0;
}

/* Afterwards it computes, if `arg` is set. */
static int block(void *arg) {
    blocked++;
    take(&exits);
    return arg ? compute(NULL) : 0;
}

static void block_threads(int count) {
    long wanted = blocked + count;
    for (int i = 0; i < count; i++)
        DETACH(pool, block, NULL);
    await_count(&blocked, wanted);
}

static void unblock_threads(void) {
    for (; blocked > 0; blocked--)
        EXPECT_OK(sem_post(&exits));
}

/* The caller does not help. */
static void expect_rescue(void) {
    await_finished(SUBMIT(pool, succeed, NULL));
}

static long spares_started(void) {
    lp_counters counters;
    EXPECT_OK(lp_pool_counters(pool, &counters));
    return (long)counters.spares;
}

/* The threads that have a name, and how often they have gone to sleep. */
struct sleeps {
    long threads, times;
};

static struct sleeps sleeps_of(const char *name) {
    static const char field[] = "voluntary_ctxt_switches:";
    struct sleeps found = {0};
    DIR *threads = opendir("/proc/self/task");
    EXPECT(threads);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        char text[300];
        snprintf(text, sizeof text, "/proc/self/task/%s/status", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(text, "re");
        if (!file)
            continue;
        bool matches = fgets(text, sizeof text, file) && strstr(text, name);
        found.threads += matches;
        while (matches && fgets(text, sizeof text, file))
            if (strncmp(text, field, strlen(field)) == 0)
                found.times += strtol(text + strlen(field), NULL, 10);
        fclose(file);
    }
    closedir(threads);
    return found;
}

/* Needs ready work, and no spare at work. The rescuer sleeps once before each look. */
static void await_looks(void) {
    enum { LOOKS = 8 };
    for (long before = sleeps_of("lp-spare").times; sleeps_of("lp-spare").times < before + LOOKS;)
        sleep_ms(5);
}

static void await_no_spare(void) {
    while (sleeps_of("lp-spare").threads)
        sleep_ms(20);
}

/* ---- When it comes ---- */

VARIANT_TEST(ready_work_gets_a_spare_when_every_thread_is_blocked, SHAPES) {
    create_shaped(variant);
    block_threads(workers);
    expect_rescue();
    unblock_threads();
}

VARIANT_TEST(spares_that_block_are_rescued_too, SHAPES) {
    create_shaped(variant);
    block_threads(workers + 20);
    expect_rescue();
    unblock_threads();
}

static int block_on_children(void *arg) {
    sem_t done;
    EXPECT_OK(sem_init(&done, 0, 0));
    for (int i = 0; i < 3; i++) {
        DETACH(pool, post, &done);
        take(&done);
    }
    EXPECT_OK(sem_destroy(&done));
    return count_call(arg);
}

VARIANT_TEST(a_caller_that_blocks_inside_its_wait_is_rescued, SHAPES) {
    create_shaped(variant);
    for (int i = 0; i < 40; i++)
        DETACH(pool, block_on_children, &ran);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(ran, 40);
}

VARIANT_TEST(spares_run_what_blocked_tasks_submitted_before_new_tasks_that_would_block, 2) {
    create((lp_pool_options){.threads = variant ? 8 : 2, .spares = 32}, variant ? 7 : 1);
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 300; i++)
        DETACH(pool, block_on_children, &ran, AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    await_count(&ran, 300);
}

static int meet_while_computing(void *arrived, size_t begin, size_t end) {
    counter *count = arrived;
    *count += (long)(end - begin);
    while (atomic_load_explicit(count, memory_order_relaxed) < 3)
        continue;
    return 0;
}

TEST(rescued_work_gets_as_many_threads_as_the_pool_has) {
    create((lp_pool_options){.threads = 3}, 2);
    block_threads(workers);
    await_finished(SUBMIT_FOR(pool, 3, meet_while_computing, &ran, .grain = 1));
    unblock_threads();
}

TEST(a_pool_without_workers_runs_work_that_nobody_waits_for_each_time) {
    create_shaped(NO_WORKERS);
    EXPECT_EQ(spares_started(), 0);
    expect_rescue();
    await_finished(SUBMIT_FOR(pool, 1000, count_units, &ran));
    await_no_spare();
    await_finished(SUBMIT(pool, count_call, &ran));
    EXPECT_EQ(ran, 1001);
}

/* ---- When it does not ---- */

TEST(a_pool_that_did_not_ask_is_not_rescued_even_in_the_memory_of_one_that_did) {
    create_shaped(TWO_THREADS);
    block_threads(workers);
    expect_rescue();
    unblock_threads();
    destroy_pool(pool);
    pool = new_shaped_pool(TWO_THREADS);
    block_threads(workers);
    lp_task *task = SUBMIT(pool, succeed, NULL);
    await_others_asleep();
    EXPECT(spares_started() == 0 && lp_task_state(task) == LP_STATE_READY);
    unblock_threads();
}

/* Variant 1 has blocked workers beside the one that computes. */
VARIANT_TEST(a_long_computation_starts_no_spare_but_the_rescuer, 2) {
    create_shaped(variant ? EIGHT_THREADS : TWO_THREADS);
    DETACH(pool, compute, NULL);
    await_count(&computing, 1);
    block_threads(workers - 1);
    DETACH(pool, count_call, &ran);
    await_looks();
    EXPECT_EQ(ran, 0);
    EXPECT_EQ(sleeps_of("lp-spare").threads, 1);
    may_stop = true;
    unblock_threads();
}

TEST(spares_leave_and_stay_away_once_the_blocked_thread_computes_again) {
    create_shaped(TWO_THREADS);
    DETACH(pool, block, &computing);
    await_count(&blocked, 1);
    expect_rescue();
    unblock_threads();
    await_count(&computing, 1);
    await_no_spare();
    DETACH(pool, count_call, &ran);
    await_looks();
    EXPECT_EQ(ran, 0);
    may_stop = true;
}

TEST(no_more_spares_work_than_the_limit) {
    create((lp_pool_options){.threads = 2, .spares = 3}, 1);
    block_threads(4);
    DETACH(pool, count_call, &ran);
    await_looks();
    await_looks();
    EXPECT_EQ(ran, 0);
    unblock_threads();
}

VARIANT_TEST(no_thread_of_an_idle_pool_wakes_up, 2) {
    create_shaped(variant ? EIGHT_THREADS : NO_WORKERS);
    await_others_asleep();
    EXPECT_EQ(spares_started(), 0);
    block_threads(workers);
    expect_rescue();
    unblock_threads();
    await_no_spare();
    await_others_asleep();
    struct sleeps before = sleeps_of("lp-");
    sleep_ms(100); /* longer than any period of the rescuer */
    EXPECT_EQ(sleeps_of("lp-").times, before.times);
    EXPECT_EQ(before.threads, workers);
}

/* ---- The life of the pool ---- */

VARIANT_TEST(destroying_ends_the_rescuer_at_any_stage, SHAPES) {
    int baseline = baseline_threads();
    for (int round = 0; round < 12; round++) {
        create_shaped(variant);
        block_threads(workers);
        DETACH(pool, count_call, &ran);
        if (round % 3 == 1)
            await_count(&ran, round + 1);
        else if (round % 3 == 2)
            sleep_ms(round / 2); /* this only varies the stage */
        unblock_threads();
        destroy_pool(pool);
        EXPECT_EQ(ran, round + 1);
        await_process_threads(baseline);
    }
}

TEST(the_rescue_goes_on_through_resizes) {
    static const unsigned sizes[] = {4, 1, 6, 2};
    create_shaped(NO_WORKERS);
    block_threads(1);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        EXPECT_OK(lp_pool_resize(pool, sizes[i]));
        block_threads((int)sizes[i]);
        expect_rescue();
    }
    unblock_threads();
}

static int rescue_in_child(void *arg) {
    (void)arg;
    EXPECT_OK(sem_init(&exits, 0, 0));
    blocked = 0;
    block_threads(workers + 1);
    expect_rescue();
    unblock_threads();
    return lp_pool_destroy(pool);
}

VARIANT_TEST(a_child_forked_during_a_rescue_has_a_rescue_of_its_own, UNDER_TSAN ? 0 : SHAPES) {
    create_shaped(variant);
    block_threads(workers + 2);
    EXPECT_OK(run_in_child(rescue_in_child, NULL));
    expect_rescue();
    unblock_threads();
}

/* ---- Options ---- */

static counter hooked;

static void count_spare(void *arg, unsigned number) {
    (void)arg;
    hooked += number >= 16;
}

TEST(a_rescue_without_spares_is_refused) {
    const lp_pool_options refused[] = {{.rescue = 1, .spares = LP_NO_SPARES},
                                       {.rescue = 1, .worker_start = count_spare},
                                       {.rescue = 1, .worker_stop = count_spare},
                                       {.rescue = 1, .threads = 4, .slots = 4}};
    for (size_t i = 0; i < LENGTH(refused); i++) {
        lp_pool *created = NULL;
        EXPECT_EQ(lp_pool_create(&refused[i], &created), LP_ERR_INVALID);
        EXPECT(!created);
    }
}

TEST(neither_the_default_size_nor_a_resize_takes_the_last_slot) {
    EXPECT_OK(setenv("LP_THREADS", "8", 1));
    create((lp_pool_options){.slots = 4}, 2);
    EXPECT_EQ(lp_pool_threads(pool), 3);
    EXPECT_EQ(lp_pool_resize(pool, 4), LP_ERR_LIMIT);
    EXPECT_OK(lp_pool_resize(pool, 0));
    EXPECT_EQ(lp_pool_threads(pool), 3);
    block_threads(workers);
    expect_rescue();
    unblock_threads();
}

TEST(a_pool_with_hooks_is_rescued_if_it_asks_for_spares) {
    create((lp_pool_options){.threads = 2, .slots = 16, .spares = 4, .worker_start = count_spare},
           1);
    block_threads(workers);
    expect_rescue();
    EXPECT_GE(hooked, 1);
    unblock_threads();
}
