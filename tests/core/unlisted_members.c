/* A member's detached members stay off their group's list while their thread works for the group.
 * A wait inside a task runs only what it can reach, and must get to them all the same. The only
 * worker is stuck or is the waiter, so a member that the wait misses is a hang. */
#include "pool/task/group.h"
#include "support/fixture.h"

SUITE("unlisted_members")

enum { MEMBERS = 20 };

static lp_group *group;
static counter calls;
static struct gate stuck;

static int submit_members(void *count) {
    uint64_t listed = lp__task_list_added(&group->members);
    for (long i = 0; i < AS_NUMBER(count); i++)
        DETACH(pool, count_call, &calls, .group = group);
    if (AS_NUMBER(count) < LP_DEQUE_SIZE)
        EXPECT_EQ(lp__task_list_added(&group->members), listed);
    return 0;
}

static int wait_in_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin < end);
    return lp_group_wait(arg);
}

static int wait_nested(void *arg) {
    return lp_for(pool, 1, wait_in_range, arg, NULL);
}

/* ---- Once their thread has moved on ---- */

/* The worker goes straight from a member to that member's child, which is in no group. */
static lp_task *submit_then_move_on(lp_fn *child, void *arg, long count) {
    pool = new_shaped_pool(ONE_THREAD);
    lp_task *latch = LATCH(pool);
    lp_task *member = SUBMIT(pool, submit_members, AS_ARG(count), AFTER(latch), .group = group);
    lp_task *next = SUBMIT(pool, child, arg, AFTER(member), .priority = LP_PRIORITY_HIGH);
    EXPECT_OK(lp_complete(latch, 0));
    return next;
}

static const long counts[] = {1, MEMBERS, 2 * LP_DEQUE_SIZE};

VARIANT_TEST(a_nested_wait_finds_what_its_own_thread_left, LENGTH(counts)) {
    group = new_group();
    lp_task *waiter = submit_then_move_on(wait_for_group, group, counts[variant]);
    await_finished(waiter);
    EXPECT_OK(lp_wait(waiter));
    EXPECT_EQ(calls, counts[variant]);
}

VARIANT_TEST(a_nested_wait_finds_what_another_thread_left, LENGTH(counts)) {
    group = new_group();
    submit_then_move_on(pass_gate, &stuck, counts[variant]);
    await_count(&stuck.entered, 1);
    EXPECT_OK(wait_nested(group));
    EXPECT_EQ(calls, counts[variant]);
    stuck.open = 1;
}

/* ---- While their thread still works for the group ---- */

static struct gate before_submitting;

static int submit_and_await_them(void *arg) {
    pass_gate(&before_submitting);
    submit_members(AS_ARG(MEMBERS));
    stuck.entered++;
    await_count(&calls, MEMBERS);
    return succeed(arg);
}

/* So that no listed member is running, from which the waiter could steal back. */
static int hand_on_to_an_unlisted_member(void *arg) {
    return lp_submit(pool, submit_and_await_them, arg, OPTIONS(.group = group), NULL);
}

/* In variant 1 the waiter is asleep by the time that the members come. */
VARIANT_TEST(a_nested_wait_steals_members_from_a_thread_that_runs_them, 2) {
    pool = new_shaped_pool(ONE_THREAD);
    group = new_group();
    DETACH(pool, hand_on_to_an_unlisted_member, NULL, .group = group);
    await_count(&before_submitting.entered, 1);
    before_submitting.open = !variant;
    await_count(&stuck.entered, !variant);
    pthread_t waiter = start_thread(wait_nested, group);
    await_others_asleep();
    before_submitting.open = 1;
    EXPECT_OK(join_thread(waiter));
    EXPECT_EQ(calls, MEMBERS);
}
