/* Each worker calls its hooks in pairs, around all of its tasks. */
#include "support/fixture.h"
#include "support/process.h"

SUITE("worker hooks")

enum { MOST_WORKERS = 8 };

static counter starts, stops;
static int occupants[MOST_WORKERS];       /* plain, so TSan checks the hand-over of a number */
static _Thread_local unsigned own_number; /* from 1, between the hooks */
static lp_fn *in_start, *in_stop;

static void on_start(void *arg, unsigned worker) {
    EXPECT(arg == occupants && worker < MOST_WORKERS && !own_number);
    EXPECT_EQ(occupants[worker]++, 0);
    own_number = worker + 1;
    EXPECT_OK(in_start ? in_start(NULL) : 0);
    starts++;
}

static void on_stop(void *arg, unsigned worker) {
    EXPECT(arg == occupants && own_number == worker + 1);
    EXPECT_OK(in_stop ? in_stop(NULL) : 0);
    EXPECT_EQ(occupants[worker]--, 1);
    own_number = 0;
    stops++;
}

static void create_hooked(lp_pool_options options) {
    options.worker_start = on_start;
    options.worker_stop = on_stop;
    options.worker_arg = occupants;
    EXPECT_OK(lp_pool_create(&options, &pool));
}

static void destroy_hooked(void) {
    EXPECT_OK(lp_pool_destroy(pool));
    EXPECT_EQ(starts, stops);
}

static int meet_between_hooks(void *meeting, size_t begin, size_t end) {
    EXPECT(own_number);
    return meeting ? meet_range(meeting, begin, end) : 0;
}

static void use_workers(int workers) {
    struct meeting all = {.parties = workers};
    await_finished(SUBMIT_FOR(pool, workers, meet_between_hooks, &all, .grain = 1));
}

VARIANT_TEST(each_worker_starts_and_stops_once_and_callers_never, SHAPES) {
    create_hooked(shape_options(variant));
    if (shape_workers(variant))
        use_workers(shape_workers(variant));
    EXPECT_OK(lp_for(pool, 1000, succeed_range, NULL, NULL));
    EXPECT(!own_number && stops == 0);
    destroy_hooked();
    EXPECT_EQ(starts, shape_workers(variant));
}

TEST(hooks_pair_up_in_a_pool_that_is_destroyed_at_once) {
    for (int i = 0; i < 20; i++) {
        create_hooked((lp_pool_options){.threads = 4});
        destroy_hooked();
    }
    EXPECT_EQ(starts, 60);
    pool = new_shaped_pool(TWO_THREADS); /* it reuses the memory, but not the hooks */
    destroy_pool(pool);
    EXPECT_EQ(starts + stops, 120);
}

TEST(resizing_calls_the_hooks_of_the_workers_that_come_and_go) {
    create_hooked((lp_pool_options){.no_workers = 1});
    EXPECT_OK(lp_pool_resize(pool, 6));
    await_count(&starts, 5);
    EXPECT_OK(lp_pool_resize(pool, 3));
    await_count(&stops, 3);
    use_workers(2);
    EXPECT_EQ(stops, 3);
    EXPECT_OK(lp_pool_resize(pool, 5));
    use_workers(4);
    destroy_hooked();
    EXPECT_EQ(starts, 7);
}

TEST(hooks_stay_paired_under_rapid_resizing) {
    uint64_t seed = 1;
    create_hooked((lp_pool_options){.threads = 2});
    static lp_task *loops[SCALED(1000)];
    for (size_t i = 0; i < LENGTH(loops); i++) {
        EXPECT_OK(lp_pool_resize(pool, 1 + random_below(&seed, MOST_WORKERS)));
        loops[i] = SUBMIT_FOR(pool, 4, meet_between_hooks, NULL);
    }
    for (size_t i = 0; i < LENGTH(loops); i++)
        await_finished(loops[i]);
    destroy_hooked();
}

static struct gate leaving;

static int pass_leaving(void *arg) {
    (void)arg;
    return pass_gate(&leaving);
}

TEST(a_worker_that_is_wanted_back_during_its_stop_hook_starts_again) {
    in_stop = pass_leaving;
    create_hooked((lp_pool_options){.threads = 3});
    EXPECT_OK(lp_pool_resize(pool, 2));
    await_count(&leaving.entered, 1);
    use_workers(1);
    EXPECT_OK(lp_pool_resize(pool, 3));
    leaving.open = 1;
    use_workers(2);
    destroy_hooked();
    EXPECT_EQ(starts, 3);
}

static int destroy_hooked_on_thread(void *returned) {
    destroy_hooked();
    return count_call(returned);
}

VARIANT_TEST(destroy_waits_for_the_stop_hooks_also_of_surplus_workers, 2) {
    counter returned = 0;
    in_stop = pass_leaving;
    create_hooked((lp_pool_options){.threads = 4});
    EXPECT_OK(lp_pool_resize(pool, variant ? 2 : 4));
    pthread_t destroyer = start_thread(destroy_hooked_on_thread, &returned);
    await_count(&leaving.entered, 3);
    await_others_asleep();
    EXPECT_EQ(returned, 0);
    leaving.open = 1;
    EXPECT_OK(join_thread(destroyer));
    EXPECT_EQ(stops, 3);
}

static counter accepted, delivered;

static int call_the_library(void *arg) {
    EXPECT_EQ(lp_slot(), LP_ERR_STATE);
    EXPECT(!lp_cancelled());
    EXPECT_GE(lp_pool_threads(pool), 1);
    EXPECT_EQ(lp_pool_destroy(pool), LP_ERR_DEADLOCK);
    EXPECT_EQ(lp_pool_wait(pool), LP_ERR_DEADLOCK);
    int error = lp_submit(pool, count_call, &delivered, NULL, NULL);
    EXPECT(!error || error == LP_ERR_CLOSED);
    accepted += !error;
    return succeed(arg);
}

TEST(hooks_may_call_the_library) {
    in_start = in_stop = call_the_library;
    create_hooked((lp_pool_options){.threads = 4});
    await_count(&delivered, 3);
    EXPECT_OK(lp_pool_resize(pool, 2));
    await_count(&delivered, 5);
    destroy_hooked();
    EXPECT_EQ(delivered, accepted);
}

static int grow_to_four(void *arg) {
    return own_number < 3 ? lp_pool_resize(pool, own_number + 2) : succeed(arg);
}

TEST(a_hook_may_resize_its_pool) {
    in_start = grow_to_four;
    create_hooked((lp_pool_options){.threads = 2});
    use_workers(3);
    destroy_hooked();
    EXPECT_EQ(starts, 3);
}

static int use_and_destroy_in_child(void *workers) {
    memset(occupants, 0, sizeof occupants);
    starts = 0;
    if (workers)
        use_workers(AS_NUMBER(workers));
    destroy_hooked();
    EXPECT_EQ(starts, AS_NUMBER(workers));
    return 0;
}

TEST(a_forked_child_calls_the_hooks_of_its_own_workers_only) {
    create_hooked((lp_pool_options){.threads = 3});
    use_workers(2);
    EXPECT_OK(run_in_child(use_and_destroy_in_child, NULL));
    if (!SANITIZED) /* they cannot follow threads that start after a fork with threads */
        EXPECT_OK(run_in_child(use_and_destroy_in_child, AS_ARG(2)));
    destroy_hooked();
    EXPECT_EQ(starts, 2);
}
