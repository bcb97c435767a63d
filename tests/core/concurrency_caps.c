/* A loop's cap is never passed, is reached, and strands no block when threads come and go. */
#include "support/fixture.h"

SUITE("concurrency caps")

struct capped {
    long cap;
    lp_fn *each_call; /* or NULL */
    void *arg;
    counter inside, units;
};

static int stay_within_cap(void *arg, size_t begin, size_t end) {
    struct capped *c = arg;
    EXPECT_LE(atomic_fetch_add_explicit(&c->inside, 1, memory_order_relaxed) + 1, c->cap);
    int status = c->each_call ? c->each_call(c->arg) : 0;
    atomic_fetch_sub_explicit(&c->inside, 1, memory_order_relaxed);
    count_units(&c->units, begin, end);
    return status;
}

static lp_task *submit_capped(struct capped *c, size_t count, size_t grain) {
    return submit_loop(pool, count, stay_within_cap, c,
                       OPTIONS(.grain = grain, .concurrency = c->cap));
}

static int yield(void *arg) {
    sched_yield();
    return succeed(arg);
}

/* ---- Ways to see a loop through ---- */

static int wait_in_a_task(void *task) {
    return run_as_task(pool, wait_for_task, task);
}

static int wait_in_several_tasks(void *task) {
    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    for (int i = 0; i < 4; i++)
        DETACH(pool, wait_for_task, task, .group = group);
    int status = lp_group_wait(group);
    lp_group_release(group);
    return status;
}

static int wait_in_short_steps(void *task) {
    int status = -1;
    while (lp_wait_timeout(task, 1000, &status) == LP_ERR_TIMEOUT)
        sched_yield();
    return status;
}

static int wait_in_short_steps_in_a_task(void *task) {
    return run_as_task(pool, wait_in_short_steps, task);
}

/* This thread leaves the loop again and again, as the task that it waits for ends. */
static int wait_for_other_things(void *task) {
    for (int i = 0; i < 8; i++)
        EXPECT_OK(run_as_task(pool, succeed, NULL));
    if (variant != NO_WORKERS)
        await_finished(task);
    return lp_wait(task);
}

static lp_fn *const waits[] = {wait_for_task,         wait_in_a_task,
                               wait_in_short_steps,   wait_in_short_steps_in_a_task,
                               wait_in_several_tasks, wait_for_other_things};

static void run_capped_loops(int rounds, lp_fn *each_call) {
    for (int round = 0; round < rounds; round++)
        for (size_t way = 0; way <= LENGTH(waits); way++) {
            struct capped c = {.cap = 1 + round % 3, .each_call = each_call};
            size_t count = 1 + (size_t)round * 7 % 40, grain = round % 2;
            if (way == LENGTH(waits)) {
                EXPECT_OK(lp_for(pool, count, stay_within_cap, &c,
                                 OPTIONS(.grain = grain, .concurrency = c.cap)));
            } else {
                lp_task *loop = submit_capped(&c, count, grain);
                EXPECT_OK(waits[way](loop));
                lp_release(loop);
            }
            EXPECT_EQ(c.units, count);
        }
}

static int yield_now_and_then(void *arg) {
    static _Thread_local unsigned calls;
    return ++calls % 16 ? 0 : yield(arg);
}

POOL_TEST(the_cap_holds_under_every_kind_of_wait) {
    run_capped_loops(12, yield_now_and_then);
    run_capped_loops(SCALED(200), NULL);
}

static int submit_urgent_work(void *arg) {
    DETACH(pool, succeed, arg, .priority = LP_PRIORITY_HIGH);
    return 0;
}

POOL_TEST(urgent_work_interrupts_members_without_stranding_blocks) {
    run_capped_loops(SCALED(120), submit_urgent_work);
}

static int resize_now_and_then(void *arg) {
    static counter calls;
    long call = calls++;
    return call % 8 ? succeed(arg) : lp_pool_resize(pool, 1 + call / 8 * 3 % 5);
}

WORKER_TEST(resizing_strands_no_blocks) {
    run_capped_loops(6, resize_now_and_then);
}

static int run_inner_loop(void *arg) {
    return lp_for(pool, 8, succeed_range, arg, OPTIONS(.grain = 1, .concurrency = 2));
}

POOL_TEST(capped_loops_nest) {
    run_capped_loops(SCALED(120), run_inner_loop);
}

/* ---- Reaching the cap ---- */

SHAPE_TEST(the_cap_is_reached_and_the_other_threads_stay_free, EIGHT_THREADS) {
    for (long cap = 1; cap < 7; cap++) {
        struct gate gate = {0};
        struct capped c = {.cap = cap, .each_call = pass_gate, .arg = &gate};
        struct meeting others = {.parties = 7 - cap};
        lp_task *loop = keep(submit_capped(&c, 100, cap % 2));
        await_count(&gate.entered, cap);
        await_finished(SUBMIT_FOR(pool, others.parties, meet_range, &others, .grain = 1));
        EXPECT_EQ(gate.entered, cap);
        gate.open = 1;
        await_finished(loop);
        EXPECT_EQ(c.units, 100);
    }
}

PARALLEL_TEST(a_huge_cap_is_no_cap) {
    static const size_t caps[] = {(size_t)1 << 32, ((size_t)1 << 32) + 1, SIZE_MAX};
    for (size_t i = 0; i < LENGTH(caps); i++) {
        struct meeting all = {.parties = shape_threads(variant)};
        EXPECT_OK(lp_for(pool, all.parties, meet_range, &all,
                         OPTIONS(.grain = 1, .concurrency = caps[i])));
        EXPECT_EQ(all.arrived, all.parties);
    }
}

/* A member that is called away for good must pass its place on. The only other thread is one that
 * waits inside a task, and has found the loop full. */
static struct gate first_block, urgent;

static int pass_first_block(void *units, size_t begin, size_t end) {
    return begin == 0 && pass_gate(&first_block) ? FAILURE : count_units(units, begin, end);
}

static int wait_in_a_join(void *task) {
    return lp_join(pool, wait_for_task, task, succeed, NULL);
}

SHAPE_TEST(a_waiter_takes_the_place_of_a_member_that_leaves, ONE_THREAD) {
    counter units = 0;
    lp_task *loop = SUBMIT_FOR(pool, 50, pass_first_block, &units, .grain = 1, .concurrency = 1);
    await_count(&first_block.entered, 1);
    pthread_t waiter = start_thread(wait_in_a_join, loop);
    await_others_asleep();
    EXPECT_EQ(units, 0);
    DETACH(pool, pass_gate, &urgent, .priority = LP_PRIORITY_HIGH);
    first_block.open = 1;
    EXPECT_OK(join_thread(waiter));
    EXPECT_EQ(units, 50);
    urgent.open = 1;
}

static int add_one(void *sum, size_t begin, size_t end) {
    *(size_t *)sum += end - begin;
    return submit_urgent_work(NULL);
}

PARALLEL_TEST(with_a_cap_of_one_each_call_sees_the_writes_of_the_last) {
    size_t sum = 0;
    await_finished(SUBMIT_FOR(pool, 1000, add_one, &sum, .grain = 1, .concurrency = 1));
    EXPECT_EQ(sum, 1000);
}
