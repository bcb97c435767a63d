/* Background work starts only while nothing else is ready, and its loops give way between calls. */
#include "support/fixture.h"

SUITE("background")

#define BACKGROUND .priority = LP_PRIORITY_BACKGROUND

/* ---- Starting ---- */

static counter turns;

static int note_turn(void *turn) {
    *(long *)turn = ++turns;
    return 0;
}

SHAPE_TEST(background_tasks_start_last, ONE_THREAD) {
    enum { EACH = 200 };
    static long turn[3][EACH];
    occupy_workers(pool, variant);
    for (int i = 0; i < EACH; i++)
        for (int priority = LP_PRIORITY_BACKGROUND; priority >= 0; priority--)
            DETACH(pool, note_turn, &turn[priority][i], .priority = (lp_priority)priority);
    free_workers();
    await_count(&turns, 3 * EACH);
    EXPECT_OK(lp_pool_wait(pool));
    for (int i = 0; i < EACH; i++)
        EXPECT_GE(turn[LP_PRIORITY_BACKGROUND][i], 2 * EACH + 1);
}

SHAPE_TEST(a_background_child_does_not_follow_its_parent_past_other_work, ONE_THREAD) {
    static struct gate gate;
    long child_turn, other_turn;
    lp_task *parent = SUBMIT(pool, pass_gate, &gate);
    lp_task *child = SUBMIT(pool, note_turn, &child_turn, AFTER(parent), BACKGROUND);
    await_count(&gate.entered, 1);
    DETACH(pool, note_turn, &other_turn);
    gate.open = 1;
    await_finished(child);
    EXPECT_EQ(other_turn, 1);
    EXPECT_EQ(child_turn, 2);
}

PARALLEL_TEST(an_idle_pool_gives_background_work_every_thread) {
    struct meeting all = {.parties = shape_threads(variant)};
    EXPECT_OK(lp_for(pool, all.parties, meet_range, &all, OPTIONS(.grain = 1, BACKGROUND)));
    struct meeting workers = {.parties = shape_workers(variant)};
    lp_task *last = NULL;
    for (int i = 0; i < workers.parties; i++)
        last = SUBMIT(pool, meet, &workers, BACKGROUND);
    await_finished(last);
    EXPECT_OK(lp_pool_wait(pool));
}

static int wait_for_background_work(void *units) {
    return wait_and_release(submit_loop(pool, 100, count_units, units, OPTIONS(BACKGROUND)));
}

WORKER_TEST(a_wait_runs_the_background_work_that_it_needs_while_other_work_is_ready) {
    counter units = 0;
    occupy_workers(pool, variant);
    lp_task *other = SUBMIT(pool, succeed, NULL);
    EXPECT_OK(lp_wait_related(SUBMIT(pool, wait_for_background_work, &units)));
    EXPECT_EQ(units, 100);
    EXPECT_EQ(lp_task_state(other), LP_STATE_READY);
}

/* ---- Giving way ---- */

static struct gate units;

static int expect_units(void *count) {
    EXPECT_EQ(units.entered, AS_NUMBER(count));
    return 0;
}

/* The one worker is in the first call when other work comes. */
VARIANT_TEST(a_loop_gives_way_before_its_next_call_and_then_goes_on, 6) {
    pool = new_shaped_pool(TWO_THREADS);
    lp_task *loop = SUBMIT_FOR(pool, 100, pass_gate_range, &units, .grain = 1, BACKGROUND,
                               .concurrency = (size_t)variant / 2);
    await_count(&units.entered, 1);
    lp_task *other = SUBMIT(pool, expect_units, AS_ARG(1), .priority = (lp_priority)(variant % 2));
    units.open = 1;
    await_finished(other);
    await_finished(loop);
    EXPECT_EQ(units.entered, 100);
}

static struct meeting all_workers;

PARALLEL_TEST(every_worker_gives_way_to_a_loop) {
    long workers = all_workers.parties = shape_workers(variant);
    lp_task *loop =
        SUBMIT_FOR(pool, LP_MAX_BLOCKS, pass_gate_range, &units, .grain = 1, BACKGROUND);
    await_count(&units.entered, workers);
    lp_task *other = SUBMIT_FOR(pool, workers, meet_range, &all_workers, .grain = 1);
    units.open = 1;
    await_finished(other);
    lp_cancel(loop);
}

/* A job that only a cancel ends, so whatever runs meanwhile has been given way to. */

static int run_unit(void *arg, size_t begin, size_t end) {
    units.entered++;
    sched_yield();
    return succeed_range(arg, begin, end);
}

static int loop_for_ever(void *arg) {
    return lp_for(NULL, LP_MAX_BLOCKS, run_unit, arg, OPTIONS(.grain = 1));
}

static int loop_for_ever_in_unit(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return loop_for_ever(arg);
}

static int nest_loops(void *arg) {
    return lp_for(NULL, 100, loop_for_ever_in_unit, arg, OPTIONS(.grain = 1));
}

static int join_loops(void *arg) {
    return lp_join(NULL, nest_loops, arg, loop_for_ever, arg);
}

static int loop_alone(void *arg) {
    return lp_for(NULL, LP_MAX_BLOCKS, run_unit, arg, OPTIONS(.grain = 1, .concurrency = 1));
}

static int wait_for_a_loop(void *arg) {
    return wait_and_release(submit_loop(NULL, LP_MAX_BLOCKS, run_unit, arg, OPTIONS(.grain = 1)));
}

static int run_short_loops(void *arg) {
    int status = 0;
    while (!status)
        status = lp_for(NULL, 4, run_unit, arg, OPTIONS(.grain = 1));
    return status;
}

static int run_loops_of_one_block(void *arg) {
    int status = 0;
    while (!status)
        status = lp_for(NULL, 4, run_unit, arg, OPTIONS(.grain = 64));
    return status;
}

static int run_subtree(void *depth) {
    if (!depth)
        return run_unit(NULL, 0, 1);
    void *below = AS_ARG(AS_NUMBER(depth) - 1);
    lp_task *half = submit_task(NULL, run_subtree, below, NULL);
    int status = lp_cancelled() ? LP_ERR_CANCELLED : run_subtree(below);
    int other = wait_and_release(half);
    return status ? status : other;
}

static int submit_and_wait_recursively(void *arg) {
    (void)arg;
    return run_subtree(AS_ARG(50));
}

static int wait_for_groups(void *arg) {
    int status = 0;
    while (!status) {
        lp_group *group;
        EXPECT_OK(lp_group_create(&group));
        DETACH(NULL, run_subtree, arg, .group = group);
        status = lp_group_wait(group);
        lp_group_release(group);
    }
    return status;
}

static lp_fn *const jobs[] = {loop_for_ever,
                              nest_loops,
                              join_loops,
                              loop_alone,
                              wait_for_a_loop,
                              run_short_loops,
                              run_loops_of_one_block,
                              submit_and_wait_recursively,
                              wait_for_groups};

static lp_group *start_in_scope(lp_priority priority, lp_fn *run, void *arg) {
    lp_group *scope;
    EXPECT_OK(lp_scope_create(&(lp_scope_options){.pool = pool, .priority = priority}, &scope));
    DETACH(NULL, run, arg, .group = scope);
    return scope;
}

static void cancel_and_wait(lp_group *scope) {
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT_EQ(lp_group_wait_related(scope), LP_ERR_CANCELLED);
    lp_group_release(scope);
}

VARIANT_TEST(nested_work_gives_way_and_then_goes_on, 2 * LENGTH(jobs)) {
    int shape = variant % 2 ? EIGHT_THREADS : TWO_THREADS;
    pool = new_shaped_pool(shape);
    lp_group *job = start_in_scope(LP_PRIORITY_BACKGROUND, jobs[variant / 2], NULL);
    all_workers.parties = shape_workers(shape);
    for (int round = 0; round < 4; round++) {
        await_count(&units.entered, units.entered + 20);
        await_finished(SUBMIT_FOR(pool, all_workers.parties, meet_range, &all_workers, .grain = 1,
                                  .priority = (lp_priority)(round % 2)));
    }
    cancel_and_wait(job);
}

/* There, a loop stays on its caller and is never queued. */
VARIANT_TEST(nested_work_gives_way_in_a_pool_of_one_thread_that_has_spares, LENGTH(jobs)) {
    pool = new_pool((lp_pool_options){.threads = 1, .spares = 2});
    lp_group *job = start_in_scope(LP_PRIORITY_BACKGROUND, jobs[variant], NULL);
    for (int round = 0; round < 4; round++) {
        await_count(&units.entered, units.entered + 20);
        await_finished(SUBMIT(pool, succeed, NULL));
    }
    cancel_and_wait(job);
}

static int count_and_loop_alone(void *started, size_t begin, size_t end) {
    count_units(started, begin, end);
    return loop_alone(NULL);
}

static int start_lone_loops(void *started) {
    return lp_for(NULL, 100, count_and_loop_alone, started, OPTIONS(.grain = 1));
}

/* Such a spare could not leave either, so each frame would add threads. */
SHAPE_TEST(a_spare_that_stands_in_for_a_nested_loop_starts_no_background_work, TWO_THREADS) {
    counter started = 0;
    lp_group *job = start_in_scope(LP_PRIORITY_BACKGROUND, start_lone_loops, &started);
    for (int round = 0; round < 10; round++) {
        await_count(&units.entered, units.entered + 20);
        await_finished(SUBMIT(pool, succeed, NULL));
    }
    EXPECT_EQ(started, 1);
    cancel_and_wait(job);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int loop_under_the_mutex(void *arg) {
    pthread_mutex_lock(&mutex);
    int status = lp_for(pool, 20, pass_gate_range, arg, OPTIONS(.grain = 1));
    pthread_mutex_unlock(&mutex);
    return status;
}

static int take_the_mutex(void *arg) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return succeed(arg);
}

/* The spare sticks at the first of those tasks, so the others stay ready. */
SHAPE_TEST(a_loop_does_not_give_way_for_ever_to_work_that_needs_its_lock, TWO_THREADS) {
    lp_task *holder = SUBMIT(pool, loop_under_the_mutex, &units, BACKGROUND);
    await_count(&units.entered, 1);
    for (int i = 0; i < 5; i++)
        DETACH(pool, take_the_mutex, NULL);
    units.open = 1;
    await_finished(holder);
    EXPECT_EQ(units.entered, 20);
}

/* ---- A viewport over a background job ---- */

enum { FRAMES = 30, TILES = 400 };

static struct pass {
    counter cancelled, tiles, in_tiles;
    struct pass *last;
} passes[FRAMES];

/* A pass has more tiles than a frame has time for: each lasts until the cancel has returned. */
static int render_tile(void *arg, const lp_tile *tile) {
    static _Thread_local int late_tiles[FRAMES];
    struct pass *pass = arg;
    EXPECT(tile->x_begin < TILES);
    if (pass->cancelled)
        EXPECT_LE(++late_tiles[pass - passes], 1);
    EXPECT(!pass->last || !pass->last->in_tiles);
    pass->in_tiles++;
    if (pass->tiles++ >= TILES / 4)
        await_count(&pass->cancelled, 1);
    pass->in_tiles--;
    return 0;
}

static int render_pass(void *pass) {
    return lp_for_tiles(NULL, &(lp_tiling){TILES, 1, 1, 1}, render_tile, pass, NULL);
}

VARIANT_TEST(after_a_cancel_at_most_one_more_tile_starts_on_each_thread, 4) {
    pool = new_shaped_pool(variant % 2 ? EIGHT_THREADS : TWO_THREADS);
    lp_group *job = start_in_scope(LP_PRIORITY_BACKGROUND, nest_loops, NULL), *scope = NULL;
    await_count(&units.entered, 20);
    lp_task *last = NULL;
    for (struct pass *pass = passes; pass < passes + FRAMES; pass++) {
        lp_group_release(scope);
        EXPECT_OK(
            lp_scope_create(&(lp_scope_options){pool, (lp_priority)(variant / 2), 0}, &scope));
        pass->last = last ? pass - 1 : NULL;
        last = SUBMIT(NULL, render_pass, pass, AFTER(last), .order_only = 1, .group = scope);
        await_count(&pass->tiles, 1);
        sleep_ms(pass < passes + FRAMES / 2 ? 16 : 0); /* the later cancels race with the tiles */
        EXPECT_OK(lp_group_cancel(scope));
        pass->cancelled = 1;
    }
    cancel_and_wait(scope);
    for (struct pass *pass = passes; pass < passes + FRAMES; pass++)
        EXPECT_LE(pass->tiles, TILES / 2);
    await_count(&units.entered, units.entered + 20);
    cancel_and_wait(job);
}
