/* A wait finds the work behind what it waits for, through further waits, loops and joins. Each test
 * has a meeting that only ends if the waiters come, since its pool has no spares to send. */
#include "pool/sched/run.h"
#include "pool/sched/tuning.h"
#include "support/fixture.h"
#include "support/process.h"

#include <sched.h>

SUITE("nested waits")

enum { THREADS = 4 };

static struct meeting everybody = {.parties = THREADS};
static counter waiting;
static lp_task *awaited;

static void make_pool(void) {
    pool = new_pool((lp_pool_options){.threads = THREADS, .spares = LP_NO_SPARES});
}

static int wait_for_awaited(void *arg) {
    (void)arg;
    waiting++;
    return lp_wait(awaited);
}

static struct gate build_starts;
static lp_fn *build;

static int build_once_awaited(void *arg) {
    pass_gate(&build_starts);
    await_count(&waiting, THREADS - 1);
    return build(arg);
}

/* A worker runs `run`, while every other thread of the pool waits for that inside a task. */
static void run_with_all_others_waiting(lp_fn *run, void *arg) {
    make_pool();
    build = run;
    awaited = SUBMIT(pool, build_once_awaited, arg);
    await_count(&build_starts.entered, 1);
    build_starts.open = 1;
    for (int i = 0; i < THREADS - 2; i++)
        DETACH(pool, wait_for_awaited, NULL);
    await_count(&waiting, THREADS - 2);
    EXPECT_OK(run_as_task(pool, wait_for_awaited, NULL));
}

static int call_loop(void *priority) {
    return lp_for(pool, THREADS, meet_range, &everybody,
                  OPTIONS(.grain = 1, .priority = (lp_priority)AS_NUMBER(priority)));
}

VARIANT_TEST(waiters_join_a_loop_that_the_awaited_task_calls, 3) {
    run_with_all_others_waiting(call_loop, AS_ARG(variant));
}

static int wait_down_to_a_loop(void *depth) {
    return depth ? run_as_task(pool, wait_down_to_a_loop, AS_ARG(AS_NUMBER(depth) - 1))
                 : call_loop(AS_ARG(LP_PRIORITY_HIGH));
}

TEST(waiters_find_a_loop_through_many_waits) {
    run_with_all_others_waiting(wait_down_to_a_loop, AS_ARG(100));
}

static struct meeting pair = {.parties = 2};
static counter claimed;

static int call_loop_for_pair(void *unused) {
    (void)unused;
    return lp_for(pool, 2, meet_range, &pair, OPTIONS(.grain = 1));
}

static int call_loop_in_unit(void *unused, size_t begin, size_t end) {
    return begin < end ? call_loop_for_pair(unused) : 0;
}

/* Plays a thread that is preempted between its claim of a task and the call. */
static int claim_and_stall(void *is_loop) {
    awaited = is_loop ? SUBMIT_FOR(pool, 1, call_loop_in_unit, NULL)
                      : SUBMIT(pool, call_loop_for_pair, NULL);
    EXPECT(lp__node_claim(&awaited->node));
    claimed++;
    while (!lp__has_waiters(&awaited->node.waiters) || !lp__vacancy_count(&pool->vacancies))
        sched_yield(); /* a wait lends its place just before it sleeps */
    EXPECT(!lp__task_run(lp__own_frame->thread, awaited, NULL));
    return 0;
}

VARIANT_TEST(a_waiter_that_slept_before_a_claimed_task_began_joins_its_loop, 2) {
    pool = new_pool((lp_pool_options){.threads = 2, .spares = LP_NO_SPARES});
    DETACH(pool, claim_and_stall, AS_ARG(variant));
    await_count(&claimed, 1);
    EXPECT_OK(run_as_task(pool, wait_for_awaited, NULL));
}

static int fill_a_group(void *priority) {
    lp_group *group = new_group();
    for (int i = 0; i < THREADS; i++)
        DETACH(pool, meet, &everybody, .group = group,
               .priority = (lp_priority)AS_NUMBER(priority));
    return lp_group_wait(group);
}

VARIANT_TEST(waiters_run_the_members_of_a_group_that_the_awaited_task_waits_for, 3) {
    run_with_all_others_waiting(fill_a_group, AS_ARG(variant));
}

static struct meeting rounds[8];

/* The items meet a poolful at a time, so each thread must go on to the list's far end. */
static int item_first(void *next) {
    long item = AS_NUMBER(next);
    if (item == (long)LENGTH(rounds) * THREADS)
        return 0;
    return lp_join(pool, meet, &rounds[item / THREADS], item_first, AS_ARG(item + 1));
}

TEST(a_list_of_joins_keeps_every_thread_busy) {
    make_pool();
    for (size_t i = 0; i < LENGTH(rounds); i++)
        rounds[i].parties = THREADS;
    EXPECT_OK(item_first(AS_ARG(0)));
}

/* ---- Depth ---- */

static counter links_run;

static int await_previous(void *previous) {
    volatile char ballast[1024];
    ballast[0] = 1;
    int status = lp_wait(previous);
    links_run += ballast[0];
    return status;
}

static int make_and_await_chain(void *length) {
    lp_task *last = NULL;
    for (long i = 0; i < AS_NUMBER(length); i++)
        last = SUBMIT(pool, await_previous, last);
    return lp_wait(last);
}

TEST(a_chain_of_waits_may_be_deeper_than_a_stack) {
    enum { STACK = 1 << 20, LENGTH = 2 * STACK / 1024 };
    pool = new_pool((lp_pool_options){.threads = 1, .stack_size = STACK});
    lp_task *chain = SUBMIT(pool, make_and_await_chain, AS_ARG(LENGTH));
    await_finished(chain);
    EXPECT_OK(lp_wait(chain));
    EXPECT_EQ(links_run, LENGTH);
}

/* ---- Timed waits ---- */

static int await_child_with_timeout(void *all_here, size_t begin, size_t end) {
    meet_range(all_here, begin, end);
    return lp_wait_timeout(SUBMIT(pool, succeed, NULL), UINT64_MAX, NULL);
}

VARIANT_TEST(timed_waits_end_when_every_thread_is_in_one, 2) {
    pool = new_pool((lp_pool_options){.threads = THREADS, .spares = variant ? LP_NO_SPARES : 0});
    EXPECT_OK(lp_for(pool, THREADS, await_child_with_timeout, &everybody, OPTIONS(.grain = 1)));
}

/* ---- Memory ---- */

static int count_and_wait_for_group(void *group) {
    waiting++;
    return lp_group_wait(group);
}

TEST(many_waiters_do_not_each_copy_a_group) {
    enum { WAITERS = 16 };
    pool = new_pool((lp_pool_options){.threads = WAITERS + 1});
    lp_task *latch = LATCH(pool);
    lp_group *group = new_group();
    long before = resident_kib();
    for (int i = 0; i < SCALED(200000); i++)
        DETACH(pool, count_call, &links_run, .group = group, AFTER(latch));
    long members = resident_kib() - before;
    for (int i = 0; i < WAITERS; i++)
        DETACH(pool, count_and_wait_for_group, group);
    await_count(&waiting, WAITERS);
    await_others_asleep();
    if (!SANITIZED)
        EXPECT_LE(resident_kib() - before, 2 * members);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(links_run, SCALED(200000));
}

static counter goals_taken;

void __real_lp__walk_add(lp_task *task, void *walk);

void __wrap_lp__walk_add(lp_task *task, void *walk) {
    goals_taken++;
    __real_lp__walk_add(task, walk);
}

/* A worker stays free, since waiters take the members back from a pool that is short of threads. */
TEST(only_one_waiter_takes_the_members_of_a_large_group_as_goals) {
    enum { WAITERS = 8, MEMBERS = 4 * LP_SMALL_WALK };
    pool = new_pool((lp_pool_options){.threads = WAITERS + 2});
    lp_task *latch = LATCH(pool);
    lp_group *group = new_group();
    for (int i = 0; i < MEMBERS; i++)
        DETACH(pool, count_call, &links_run, .group = group, AFTER(latch));
    for (int i = 1; i <= WAITERS; i++) {
        DETACH(pool, count_and_wait_for_group, group);
        await_count(&waiting, i);
        await_others_asleep();
        EXPECT_EQ(goals_taken, MEMBERS);
    }
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(links_run, MEMBERS);
}

static struct gate before_waiting;

static int wait_for_own_dependants(void *group) {
    pass_gate(&before_waiting);
    EXPECT_EQ(lp_group_wait(group), LP_ERR_DEADLOCK);
    return 0;
}

TEST(a_second_waiter_for_a_large_group_still_finds_its_deadlock) {
    make_pool();
    lp_group *group = new_group();
    lp_task *parent = SUBMIT(pool, wait_for_own_dependants, group), *latch = LATCH(pool);
    await_count(&before_waiting.entered, 1);
    DETACH(pool, succeed, NULL, .group = group, AFTER(parent));
    for (int i = 0; i < 3000; i++)
        DETACH(pool, succeed, NULL, .group = group, AFTER(latch));
    DETACH(pool, count_and_wait_for_group, group);
    await_count(&waiting, 1);
    await_others_asleep();
    before_waiting.open = 1;
    await_finished(parent);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
}

/* The waiters share one walk of the graph, so sixteen of them need about as much as the graph
 * itself. */
TEST(many_waiters_do_not_each_copy_the_graph) {
    enum { WAITERS = 16 };
    pool = new_pool((lp_pool_options){.threads = WAITERS + 1});
    lp_task *latch = LATCH(pool);
    long before = resident_kib();
    awaited = submit_task(pool, succeed, NULL, OPTIONS(AFTER(latch)));
    for (int i = 0; i < SCALED(200000); i++)
        awaited = extend_chain(pool, awaited, succeed, NULL);
    keep(awaited);
    long graph = resident_kib() - before;
    for (int i = 0; i < WAITERS; i++)
        DETACH(pool, wait_for_awaited, NULL);
    await_count(&waiting, WAITERS);
    await_others_asleep();
    if (!SANITIZED)
        EXPECT_LE(resident_kib() - before, 3 * graph);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
}
