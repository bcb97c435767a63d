/* lp_for, lp_join and waits inside a task run related work, all of it, and nothing else. */
#include "support/fixture.h"

SUITE("related work")

static counter calls;

/* ---- Nothing else ---- */

static pthread_mutex_t scene_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool choosy;

static int unrelated(void *arg) {
    EXPECT(!choosy);
    return succeed(arg);
}

static int unrelated_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return unrelated(arg);
}

static void unrelated_cleanup(void *arg, int status) {
    EXPECT_OK(status || unrelated(arg));
}

static void submit_unrelated(lp_task *parent) {
    DETACH(pool, unrelated, NULL, AFTER(parent));
    DETACH(pool, unrelated, NULL, AFTER(parent), .priority = LP_PRIORITY_HIGH);
    DETACH(pool, NULL, NULL, AFTER(parent), .cleanup = unrelated_cleanup);
    EXPECT_OK(lp_submit_for(pool, 4, unrelated_range, NULL, OPTIONS(AFTER(parent)), NULL));
}

/* Slow on other threads, so that the waiter runs out of work and goes looking. */
static int dawdle(void *arg) {
    for (uint64_t until = now_ns() + (choosy ? 5000 : 50000); now_ns() < until;)
        continue;
    return count_call(arg);
}

static int dawdle_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return dawdle(arg);
}

static int loop_and_join_choosily(void *arg) {
    submit_unrelated(NULL);
    choosy = true;
    EXPECT_OK(lp_for(pool, 8, dawdle_range, arg, OPTIONS(.grain = 1)));
    EXPECT_OK(lp_join(pool, dawdle, arg, dawdle, arg));
    lp_task *parent = SUBMIT(pool, dawdle, arg);
    submit_unrelated(parent);
    EXPECT_OK(lp_for(pool, 2, dawdle_range, arg, OPTIONS(AFTER(parent), .grain = 1)));
    choosy = false;
    return 0;
}

POOL_TEST(loops_and_joins_run_nothing_unrelated) {
    for (int i = 0; i < 100; i++) {
        loop_and_join_choosily(&calls);
        DETACH(pool, loop_and_join_choosily, &calls);
    }
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 200 * 13);
}

/* Neither what the waiter submitted besides, nor a sibling or a dependant of the awaited task. */
static int wait_choosily(void *arg) {
    EXPECT(!choosy);
    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    submit_unrelated(NULL);
    lp_task *parent = SUBMIT_FOR(pool, 3, dawdle_range, arg, .grain = 1);
    submit_unrelated(parent);
    lp_task *awaited = SUBMIT(pool, dawdle, arg, AFTER(parent));
    submit_unrelated(parent);
    submit_unrelated(awaited);
    submit_unrelated(SUBMIT(pool, dawdle, arg, .group = group));
    choosy = true;
    EXPECT_OK(lp_wait(awaited));
    EXPECT_OK(lp_group_wait(group));
    if (variant == NO_WORKERS)
        EXPECT_OK(lp_wait_timeout(SUBMIT(pool, succeed, NULL), UINT64_MAX, NULL));
    choosy = false;
    lp_group_release(group);
    return 0;
}

POOL_TEST(waits_inside_a_task_run_nothing_unrelated) {
    for (int i = 0; i < 200; i++)
        DETACH(pool, wait_choosily, &calls);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 200 * 5);
}

static int build_under_the_lock(void *arg) {
    EXPECT(!choosy);
    pthread_mutex_lock(&scene_lock);
    choosy = true;
    EXPECT_OK(lp_for(pool, 8, dawdle_range, arg, OPTIONS(.grain = 1)));
    EXPECT_OK(run_as_task(pool, dawdle, arg));
    choosy = false;
    pthread_mutex_unlock(&scene_lock);
    return 0;
}

static int build_under_the_lock_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return build_under_the_lock(arg);
}

POOL_TEST(a_loop_under_a_mutex_is_safe_while_other_tasks_take_it) {
    for (int i = 0; i < 100; i++)
        DETACH(pool, build_under_the_lock, &calls);
    EXPECT_OK(lp_for(pool, 100, build_under_the_lock_range, &calls, OPTIONS(.grain = 1)));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, 200 * 9);
}

/* The awaited task runs on the worker, above a task that had queued other work there before. */
static struct gate running_elsewhere;
static lp_task *_Atomic published;

static int queue_unrelated_then_run_awaited(void *arg) {
    submit_unrelated(NULL);
    published = SUBMIT(pool, pass_gate, arg);
    return lp_wait(published);
}

static int open_later(void *arg) {
    await_others_asleep();
    ((struct gate *)arg)->open = 1;
    return 0;
}

static int wait_choosily_for_published(void *arg, size_t begin, size_t end) {
    choosy = true;
    EXPECT_OK(lp_wait(published));
    choosy = false;
    return count_units(arg, begin, end);
}

SHAPE_TEST(a_waiter_leaves_the_older_work_of_another_thread_alone, TWO_THREADS) {
    DETACH(pool, queue_unrelated_then_run_awaited, &running_elsewhere);
    await_count(&running_elsewhere.entered, 1);
    pthread_t opener = start_thread(open_later, &running_elsewhere);
    EXPECT_OK(lp_for(pool, 1, wait_choosily_for_published, &calls, NULL));
    EXPECT_OK(join_thread(opener));
}

static _Thread_local long innermost = 1000;

/* On any one stack, the levels must go strictly down. */
static int recurse(void *arg) {
    long level = AS_NUMBER(arg), outer = innermost;
    EXPECT(level < outer);
    innermost = level;
    if (level < 2) {
        calls += level;
    } else if (level % 3 == 0) {
        EXPECT_OK(lp_join(pool, recurse, AS_ARG(level - 1), recurse, AS_ARG(level - 2)));
    } else {
        lp_task *a = submit_task(pool, recurse, AS_ARG(level - 1), NULL);
        lp_task *b = submit_task(pool, recurse, AS_ARG(level - 2), NULL);
        EXPECT_OK(wait_and_release(a) || wait_and_release(b));
    }
    innermost = outer;
    return 0;
}

POOL_TEST(stack_depth_follows_the_nesting_of_the_program) {
    for (int i = 0; i < SCALED(200); i++)
        DETACH(pool, recurse, AS_ARG(15));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls, SCALED(200) * 610);
}

static int add_urgent_member(void *group, size_t begin, size_t end) {
    DETACH(pool, succeed, NULL, .group = group, .priority = LP_PRIORITY_HIGH);
    return unrelated_range(NULL, begin, end);
}

static int complete(void *latch) {
    return lp_complete(latch, 0);
}

static int wait_for_group_choosily(void *group, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    choosy = true;
    EXPECT_OK(lp_group_wait(group));
    choosy = false;
    return 0;
}

/* A worker leaves the loop for each member, and queues the loop's entry again as it comes back. */
SHAPE_TEST(a_group_wait_joins_no_loop_that_a_members_thread_goes_on_to, TWO_THREADS) {
    lp_group *group = new_group();
    lp_task *latch = MANUAL(pool, NULL, NULL, .group = group);
    lp_task *loop =
        SUBMIT_FOR(pool, SCALED(200000), add_urgent_member, group, .grain = 1, .concurrency = 2);
    DETACH(pool, complete, latch, AFTER(loop));
    EXPECT_OK(lp_for(pool, 1, wait_for_group_choosily, group, NULL));
}

/* ---- What the awaited task submitted ---- */

static struct meeting pair = {.parties = 2};

static int submit_and_meet(void *arg) {
    DETACH(pool, meet, arg);
    return meet(arg);
}

static int need_the_waiter(void *arg) {
    pass_gate(arg);
    await_others_asleep(); /* the waiter has then found nothing */
    if (variant == 0)
        return submit_and_meet(&pair);
    if (variant == 1)
        return lp_for(pool, 2, meet_range, &pair, OPTIONS(.grain = 1));
    if (variant == 2)
        return lp_join(pool, meet, &pair, meet, &pair);
    return run_as_task(pool, submit_and_meet, &pair);
}

static int open_and_wait(void *arg) {
    running_elsewhere.open = 1;
    return lp_wait(arg);
}

VARIANT_TEST(a_waiter_helps_with_what_the_awaited_task_submitted, 4) {
    pool = new_shaped_pool(TWO_THREADS);
    lp_task *awaited = SUBMIT(pool, need_the_waiter, &running_elsewhere);
    await_count(&running_elsewhere.entered, 1);
    EXPECT_OK(run_as_task(pool, open_and_wait, awaited));
    EXPECT_EQ(pair.arrived, 2);
}

static int loop_for_two(void *arg) {
    return lp_for(pool, 2, meet_range, arg, OPTIONS(.grain = 1));
}

static int await_thief(void *arg) {
    await_count(&((struct meeting *)arg)->arrived, 1);
    return 0;
}

SHAPE_TEST(a_join_helps_with_the_loop_inside_its_stolen_half, TWO_THREADS) {
    EXPECT_OK(lp_join(pool, await_thief, &pair, loop_for_two, &pair));
    EXPECT_EQ(pair.arrived, 2);
}

/* ---- Every prerequisite, with nobody else to run it ---- */

struct graph {
    lp_fn *build; /* submits tasks that add `calls`, and sets `last` or `group` */
    long calls;
    lp_task *last;
    lp_group *group;
    bool built_elsewhere;
};

static int build_and_wait(void *arg) {
    struct graph *graph = arg;
    calls = 0;
    EXPECT_OK(graph->built_elsewhere ? join_thread(start_thread(graph->build, graph))
                                     : graph->build(graph));
    EXPECT_OK(graph->group ? lp_group_wait(graph->group) : wait_and_release(graph->last));
    EXPECT_EQ(calls, graph->calls);
    return 0;
}

/* The waiter is the only thread that can run anything. */
static void check_lone_waiter(lp_fn *build) {
    occupy_workers(pool, variant);
    EXPECT_OK(run_as_task(pool, build_and_wait, &(struct graph){.build = build}));
    EXPECT_OK(run_as_task(pool, build_and_wait,
                          &(struct graph){.build = build, .built_elsewhere = true}));
}

static int build_chain(void *arg) {
    struct graph *graph = arg;
    for (; graph->calls < (SANITIZED ? 20000 : 1000000); graph->calls++)
        graph->last = extend_chain(pool, graph->last, count_call, &calls);
    return 0;
}

SHAPES_TEST(a_task_waits_for_a_chain_of_a_million, NO_WORKERS, ONE_THREAD) {
    check_lone_waiter(build_chain);
}

/* The number of paths doubles with each diamond, so a walk must not follow them all. */
static int build_diamonds(void *arg) {
    struct graph *graph = arg;
    for (; graph->calls < SCALED(100000); graph->calls += 5) {
        lp_task *left = submit_loop(pool, 3, count_units, &calls, OPTIONS(AFTER(graph->last)));
        lp_task *right = extend_chain(pool, graph->last, count_call, &calls);
        graph->last = submit_task(pool, count_call, &calls, OPTIONS(AFTER(left, right)));
        lp_release(left);
        lp_release(right);
    }
    return 0;
}

POOL_TEST(a_task_waits_for_stacked_diamonds) {
    check_lone_waiter(build_diamonds);
}

static int build_wavefront(void *arg) {
    enum { SIDE = SANITIZED ? 60 : 250 };
    struct graph *graph = arg;
    lp_task *row[SIDE + 1] = {0};
    for (; graph->calls < SIDE * SIDE; graph->calls++) {
        lp_task **cell = &row[1 + graph->calls % SIDE], *above = *cell;
        *cell = submit_task(pool, count_call, &calls, OPTIONS(AFTER(cell[-1], above)));
        lp_release(above);
    }
    for (int x = 1; x < SIDE; x++)
        lp_release(row[x]);
    graph->last = row[SIDE];
    return 0;
}

POOL_TEST(a_task_waits_for_a_wavefront) {
    check_lone_waiter(build_wavefront);
}

static int build_fan(void *arg) {
    static lp_task *parents[SCALED(100000)];
    struct graph *graph = arg;
    graph->calls = LENGTH(parents);
    for (size_t i = 0; i < LENGTH(parents); i++)
        parents[i] =
            submit_task(pool, count_call, &calls,
                        OPTIONS(.priority = i % 2 ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL));
    graph->last =
        submit_task(pool, NULL, NULL, OPTIONS(.after = parents, .after_count = LENGTH(parents)));
    for (size_t i = 0; i < LENGTH(parents); i++)
        lp_release(parents[i]);
    return 0;
}

POOL_TEST(a_task_waits_for_a_wide_fan) {
    check_lone_waiter(build_fan);
}

static lp_pool *other_pool;

static int add_member(void *group) {
    DETACH(other_pool, count_call, &calls, .group = group);
    return 0;
}

static int build_group(void *arg) {
    struct graph *graph = arg;
    graph->group = new_group();
    for (; graph->calls < SCALED(40000); graph->calls += 2) {
        lp_task *outsider = submit_task(other_pool, count_call, &calls, NULL);
        DETACH(pool, add_member, graph->group, AFTER(outsider), .group = graph->group);
        lp_release(outsider);
    }
    return 0;
}

POOL_TEST(a_task_waits_for_a_growing_group_and_its_prerequisites) {
    other_pool = pool;
    check_lone_waiter(build_group);
}

static int build_zigzag(void *arg) {
    struct graph *graph = arg;
    for (; graph->calls < SCALED(20000); graph->calls++)
        graph->last =
            extend_chain(graph->calls % 2 ? other_pool : pool, graph->last, count_call, &calls);
    return 0;
}

POOL_TEST(a_task_waits_for_prerequisites_in_another_pool) {
    other_pool = new_shaped_pool(variant);
    occupy_workers(other_pool, variant);
    check_lone_waiter(build_zigzag);
    EXPECT_OK(run_as_task(pool, build_and_wait, &(struct graph){.build = build_group}));
}

static int complete_soon(void *task) {
    sleep_ms(1);
    return lp_complete(task, 0);
}

static int start_device(void *arg, lp_task *task) {
    *(pthread_t *)arg = start_thread(complete_soon, task);
    return 0;
}

static void join_device(void *arg, int status) {
    EXPECT_OK(status || join_thread(*(pthread_t *)arg));
    calls++;
}

static int build_manual_chain(void *arg) {
    struct graph *graph = arg;
    pthread_t device = pthread_self();
    for (; graph->calls < 20; graph->calls += 2) {
        lp_task *manual = submit_manual(
            pool, start_device, &device,
            OPTIONS(AFTER(graph->last), .arg_size = sizeof device, .cleanup = join_device));
        lp_release(graph->last);
        graph->last = extend_chain(pool, manual, count_call, &calls);
    }
    return 0;
}

POOL_TEST(a_task_waits_for_manual_prerequisites_and_their_cleanups) {
    check_lone_waiter(build_manual_chain);
}

static int wait_for_skipped_chain(void *arg) {
    lp_task *last = submit_task(pool, fail_plainly, arg, NULL);
    for (int i = 0; i < SCALED(200000); i++)
        last = extend_chain(pool, last, never_run, NULL);
    return wait_and_release(last);
}

POOL_TEST(a_task_waits_for_a_long_chain_that_is_skipped) {
    occupy_workers(pool, variant);
    EXPECT_EQ(run_as_task(pool, wait_for_skipped_chain, NULL), FAILURE);
}

/* ---- Bounds on what a wait takes on ---- */

static _Thread_local int pipeline_depth;
static counter frames_left;
static lp_fn run_frame;

/* Gives up in time, since the other thread may be inside a frame itself. */
static int await_other_half(void *started) {
    for (uint64_t until = now_ns() + 2 * MILLISECOND; !*(counter *)started && now_ns() < until;)
        continue;
    return 0;
}

/* Lingers, so that the frame's own waiter is the only thread free to take the next frame. */
static int submit_next_frame(void *started) {
    count_call(started);
    if (--frames_left > 0)
        DETACH(pool, run_frame, NULL);
    for (uint64_t until = now_ns() + 200000; now_ns() < until;)
        continue;
    return 0;
}

static int run_frame(void *arg) {
    counter started = 0;
    EXPECT_LE(++pipeline_depth, 20);
    EXPECT_OK(lp_join(pool, await_other_half, &started, submit_next_frame, &started));
    pipeline_depth--;
    return succeed(arg);
}

SHAPE_TEST(frames_that_each_submit_the_next_do_not_pile_up_on_one_stack, TWO_THREADS) {
    frames_left = 300;
    run_frame(NULL);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(frames_left, 0);
}

enum { STEPS = SCALED(100000) };
static lp_task *latches[STEPS];

static int step_or_open_latches(void *group) {
    if (++calls < STEPS)
        DETACH(pool, step_or_open_latches, group, .group = group);
    else
        for (int i = 0; i < STEPS; i++)
            EXPECT_OK(lp_complete(latches[i], 0));
    return 0;
}

/* Going over every pending member for each new one would run into the suite's timeout. */
SHAPE_TEST(a_group_wait_in_a_task_does_not_go_over_pending_members_again, NO_WORKERS) {
    lp_group *group = new_group();
    for (int i = 0; i < STEPS; i++)
        latches[i] = submit_manual(pool, NULL, NULL, OPTIONS(.group = group));
    DETACH(pool, step_or_open_latches, group, .group = group);
    EXPECT_OK(lp_join(pool, wait_for_group, group, succeed, NULL));
    for (int i = 0; i < STEPS; i++)
        EXPECT_OK(wait_and_release(latches[i]));
}
