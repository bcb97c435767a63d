/* Which thread states a scan visits, and which of them a thief robs. */
#include "base/os/place.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"
#include "support/fixture.h"
#include "support/wide_pool.h"

SUITE("thread_scans")

/* ---- Threads that have left ---- */

static counter is_watching, states_visited;
static atomic_bool visited[LP_FIRST_EXTERNAL + LP_MAX_EXTERNALS];

static lp__thread_state *note_visit(lp__thread_state *thread) {
    if (thread && is_watching && !atomic_exchange(&visited[thread->number], true))
        states_visited++;
    return thread;
}

lp__thread_state *__real_lp__present_from(lp_pool *of, uint32_t number);
lp__thread_state *__real_lp__awake_from(lp_pool *of, uint32_t number);
lp__thread_state *__real_lp__thread_next(lp_pool *of, const lp__thread_state *thread);

lp__thread_state *__wrap_lp__present_from(lp_pool *of, uint32_t number) {
    return note_visit(__real_lp__present_from(of, number));
}

lp__thread_state *__wrap_lp__awake_from(lp_pool *of, uint32_t number) {
    return note_visit(__real_lp__awake_from(of, number));
}

lp__thread_state *__wrap_lp__thread_next(lp_pool *of, const lp__thread_state *thread) {
    return note_visit(__real_lp__thread_next(of, thread));
}

/* Submitting, stealing, falling asleep and waiting for the pool all scan. */
static void expect_scans_to_visit_at_most(long states) {
    static counter calls;
    is_watching = 1;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 300; i++)
            DETACH(pool, count_call, &calls, .priority = i % 9 ? 0 : LP_PRIORITY_HIGH);
        EXPECT_OK(lp_for(pool, 100, count_units, &calls, NULL));
        EXPECT_OK(lp_pool_wait(pool));
        await_others_asleep();
    }
    is_watching = 0;
    EXPECT_EQ(calls, 3 * 400);
    EXPECT_GE(states_visited, 1);
    EXPECT_LE(states_visited, states);
}

static pthread_barrier_t all_inside;

static int wait_for_the_others(void *arg, size_t begin, size_t end) {
    pthread_barrier_wait(&all_inside);
    return succeed_range(arg, begin, end);
}

static int call_once(void *arg) {
    return lp_for(pool, 1, wait_for_the_others, arg, NULL);
}

SHAPES_TEST(scans_pass_over_callers_that_have_left, NO_WORKERS, TWO_THREADS) {
    enum { CALLERS = SANITIZED ? 100 : 500 };
    pthread_barrier_init(&all_inside, NULL, CALLERS);
    run_threads(CALLERS, call_once);
    expect_scans_to_visit_at_most(shape_workers(variant) + LP_RESIDENT_EXTERNALS);
    lp_counters counters;
    EXPECT_OK(lp_pool_counters(pool, &counters));
    EXPECT_EQ(counters.tasks, CALLERS + 3 * 301);
}

TEST(scans_pass_over_workers_that_have_left) {
    pool = new_wide_pool(64);
    EXPECT_OK(lp_pool_resize(pool, 3));
    for (int rounds = 0; lp__pool_workers(pool) > 2;)
        back_off(&rounds);
    expect_scans_to_visit_at_most(2 + 1);
}

/* ---- Transient callers ---- */

static struct gate inside;
static counter left_behind;

static int stay_inside(void *arg) {
    return lp_for(pool, 1, pass_gate_range, arg, NULL);
}

/* With an argument, it stays until another thread has run the task. */
static int submit_one(void *stays, size_t begin, size_t end) {
    DETACH(pool, count_call, &left_behind);
    await_count(&left_behind, AS_NUMBER(stays));
    return succeed_range(NULL, begin, end);
}

VARIANT_TEST(workers_find_the_tasks_of_a_transient_caller_while_it_stays_and_after, 2) {
    pthread_t residents[LP_RESIDENT_EXTERNALS];
    pool = new_shaped_pool(TWO_THREADS);
    if (!variant)
        occupy_workers(pool, TWO_THREADS);
    for (int i = 0; i < LP_RESIDENT_EXTERNALS; i++)
        residents[i] = start_thread(stay_inside, &inside);
    await_count(&inside.entered, LP_RESIDENT_EXTERNALS);
    EXPECT_OK(lp_for(pool, 1, submit_one, AS_ARG(variant), NULL));
    EXPECT_EQ(left_behind, variant);
    free_workers();
    await_count(&left_behind, 1);
    inside.open = 1;
    for (int i = 0; i < LP_RESIDENT_EXTERNALS; i++)
        EXPECT_OK(join_thread(residents[i]));
}

/* ---- Victims ---- */

enum { VICTIMS = 3 };

static lp_task *offered[VICTIMS];

/* Under the thief's cache, elsewhere in its NUMA node, or in another node. */
static void move_to(long distance) {
    uint32_t place = lp__place(0, distance == 2, (unsigned)distance);
    EXPECT_EQ(lp__place_distance(lp__place(0, 0, 0), place), distance);
    lp__store(&lp__own_thread->place, place, LP_RELAXED);
}

static int offer_a_task(void *distance, size_t begin, size_t end) {
    move_to(AS_NUMBER(distance));
    offered[AS_NUMBER(distance)] = SUBMIT(pool, succeed, NULL);
    return pass_gate_range(&inside, begin, end);
}

static int be_a_victim(void *distance) {
    return lp_for(pool, 1, offer_a_task, distance, NULL);
}

static int rob_them_all(void *everywhere, size_t begin, size_t end) {
    move_to(0);
    for (int distance = 0; distance < VICTIMS; distance++) {
        lp__entry *stolen;
        for (int rounds = 0; !(stolen = lp__steal(lp__own_thread, everywhere != NULL)); rounds++)
            EXPECT_LE(rounds, VICTIMS);
        EXPECT(stolen == &offered[distance]->entry);
        lp__ready_push_shared(pool, stolen);
    }
    return succeed_range(NULL, begin, end);
}

/* The variants are each order in which the victims can come, for both ways to probe. */
VARIANT_TEST(a_thief_robs_the_nearest_victim_first_and_the_furthest_too, 12) {
    pthread_t victims[VICTIMS];
    pool = new_shaped_pool(NO_WORKERS);
    for (int i = 0; i < VICTIMS; i++) {
        int distance = (variant + i * (1 + variant / 3 % 2)) % VICTIMS;
        victims[i] = start_thread(be_a_victim, AS_ARG(distance));
        await_count(&inside.entered, i + 1);
    }
    EXPECT_OK(lp_for(pool, 1, rob_them_all, AS_ARG(variant / 6), NULL));
    inside.open = 1;
    for (int i = 0; i < VICTIMS; i++)
        EXPECT_OK(join_thread(victims[i]));
}
