/* How many tasks of an endless flood may run ahead of older ones, wherever those lie. Each task of
 * the flood lasts at least a turn, so a loaded machine only makes the turns come sooner. */
#include "pool/sched/tuning.h"
#include "support/fixture.h"

SUITE("fairness")

enum { OLD_TASKS = 8 };

static counter old_done, flooded;
static long most_flooded;
static struct gate flooder, blocker, stuck;

static int flood(void *arg) {
    if (old_done == OLD_TASKS)
        return 0;
    EXPECT_LE(++flooded, most_flooded);
    sleep_ms(LP_TURN_NS / MILLISECOND);
    return lp_submit(pool, flood, arg, NULL, NULL);
}

static int submit_old_tasks(void *arg) {
    for (int i = 0; i < OLD_TASKS; i++)
        DETACH(pool, count_call, &old_done);
    return succeed(arg);
}

/* `first` is NULL, or what to submit before the flood. */
static int pass_gate_and_flood(void *first) {
    pass_gate(&flooder);
    if (first)
        submit_old_tasks(NULL);
    return flood(NULL);
}

static void hold_flooder(unsigned workers, bool submits_first) {
    pool = new_pool((lp_pool_options){.threads = workers + 1});
    DETACH(pool, pass_gate_and_flood, AS_ARG(submits_first));
    await_count(&flooder.entered, 1);
}

/* The worker learns how long the tasks are only at its first turn among them. */
static void expect_ahead_of_each_at_most(long tasks) {
    most_flooded = LP_PICKS_PER_TURN + OLD_TASKS * tasks;
    flooder.open = 1;
    await_count(&old_done, OLD_TASKS);
    EXPECT_GE(flooded, 1);
    stuck.open = 1;
}

TEST(a_flood_lets_tasks_from_outside_in) {
    hold_flooder(1, false);
    submit_old_tasks(NULL);
    expect_ahead_of_each_at_most(4);
}

TEST(a_flood_lets_the_oldest_of_its_own_deque_in) {
    hold_flooder(1, true);
    expect_ahead_of_each_at_most(16);
}

static int submit_and_get_stuck(void *arg) {
    submit_old_tasks(NULL);
    return pass_gate(arg);
}

TEST(a_flood_lets_the_deque_of_a_stuck_worker_in) {
    hold_flooder(2, false);
    DETACH(pool, submit_and_get_stuck, &stuck);
    await_count(&stuck.entered, 1);
    expect_ahead_of_each_at_most(24);
}

/* The other worker takes the injector whole, and its deque has room only for what comes first. */
TEST(a_flood_lets_the_overflow_list_of_a_stuck_worker_in) {
    hold_flooder(2, false);
    DETACH(pool, pass_gate, &blocker);
    await_count(&blocker.entered, 1);
    DETACH(pool, pass_gate, &stuck);
    for (int i = 1; i < LP_ADOPTED_ENTRIES; i++)
        DETACH(pool, succeed, NULL);
    submit_old_tasks(NULL);
    blocker.open = 1;
    await_count(&stuck.entered, 1);
    expect_ahead_of_each_at_most(24);
}
