/* Ready work that is off the usual ways must be neither stranded, nor queued twice, nor run by a
 * waiter that has nothing to do with it. */
#include "pool/sched/background.h"
#include "support/fixture.h"

#include <limits.h>

SUITE("stranded_work")

/* ---- Background work ---- */

static counter searches_to_fail;

lp__entry *__real_lp__find_background(lp__thread_state *thread);

/* A search fails whenever other work is ready for a moment, or another thread is faster. */
lp__entry *__wrap_lp__find_background(lp__thread_state *thread) {
    EXPECT_LE(pool->background, 2);
    for (long left = searches_to_fail; left;)
        if (atomic_compare_exchange_weak(&searches_to_fail, &left, left - 1))
            return NULL;
    return __real_lp__find_background(thread);
}

static int fail_searches(void *count) {
    searches_to_fail = AS_NUMBER(count);
    return 0;
}

SHAPE_TEST(a_background_child_is_queued_once_though_its_waiter_finds_nothing, NO_WORKERS) {
    static counter calls;
    lp_task *parent = SUBMIT(pool, fail_searches, AS_ARG(3));
    DETACH(pool, count_call, &calls, AFTER(parent), .priority = LP_PRIORITY_BACKGROUND);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(searches_to_fail, 0);
    EXPECT_EQ(calls, 1);
}

SHAPE_TEST(a_worker_does_not_sleep_on_the_background_tasks_that_it_has_taken, TWO_THREADS) {
    occupy_workers(pool, variant);
    DETACH(pool, fail_searches, AS_ARG(LONG_MAX), .priority = LP_PRIORITY_BACKGROUND);
    lp_task *second = SUBMIT(pool, succeed, NULL, .priority = LP_PRIORITY_BACKGROUND);
    lp__thread_state *worker = lp__thread_at(pool, 0);
    uint64_t sleeps = worker->sleeps;
    free_workers();
    for (int rounds = 0; worker->sleeps == sleeps;)
        back_off(&rounds);
    searches_to_fail = 0;
    await_finished(second);
}

static struct gate first_unit;
static counter foreground_calls;

static int expect_foreground_after_first(void *arg, size_t begin, size_t end) {
    if (begin == 0)
        return pass_gate_range(arg, begin, end);
    EXPECT_EQ(foreground_calls, 1);
    return 0;
}

SHAPE_TEST(a_background_loop_that_is_capped_at_one_thread_gives_way, TWO_THREADS) {
    await_others_asleep(); /* or queueing the loop would itself raise the flag */
    lp_task *loop = SUBMIT_FOR(pool, 2, expect_foreground_after_first, &first_unit, .grain = 1,
                               .concurrency = 1, .priority = LP_PRIORITY_BACKGROUND);
    await_count(&first_unit.entered, 1);
    DETACH(pool, count_call, &foreground_calls);
    first_unit.open = 1;
    await_finished(loop);
}

/* ---- Following ---- */

static struct meeting pair = {.parties = 2};

/* The loop's entry lies in no deque, so a waiter finds it only by following. */
static int loop_for_two(void *arg) {
    return lp_for(pool, 2, meet_range, arg, OPTIONS(.grain = 1, .priority = LP_PRIORITY_HIGH));
}

static int submit_unlisted_member(void *group) {
    return lp_submit(pool, loop_for_two, &pair, OPTIONS(.group = group), NULL);
}

SHAPE_TEST(a_group_wait_follows_a_member_though_none_is_listed, TWO_THREADS) {
    lp_group *group = new_group();
    DETACH(pool, submit_unlisted_member, group, .group = group);
    await_count(&pair.arrived, 1);
    EXPECT_OK(lp_group_wait_related(group));
}

static _Thread_local bool is_follower;
static struct gate before_list, after_wait;
static counter lists_seen;

uint64_t __real_lp__task_list_for_newest(lp__task_list *list, uint64_t since, size_t most,
                                         lp__task_fn *call, void *arg);

uint64_t __wrap_lp__task_list_for_newest(lp__task_list *list, uint64_t since, size_t most,
                                         lp__task_fn *call, void *arg) {
    if (is_follower)
        pass_gate(&before_list);
    lists_seen += is_follower;
    return __real_lp__task_list_for_newest(list, since, most, call, arg);
}

static int follow_task(void *task) {
    is_follower = true;
    return lp_wait_related(task);
}

static int wait_and_stay(void *group) {
    EXPECT_OK(lp_group_wait(group));
    return pass_gate(&after_wait);
}

SHAPE_TEST(a_follower_leaves_out_members_that_join_after_the_wait, ONE_THREAD) {
    static counter calls;
    lp_group *group = new_group();
    lp_task *member = MANUAL(pool, NULL, NULL, .group = group);
    lp_task *waiter = SUBMIT(pool, wait_and_stay, group);
    for (int rounds = 0; !lp__thread_at(pool, 0)->activities.innermost;)
        back_off(&rounds);
    pthread_t follower = start_thread(follow_task, waiter);
    await_count(&before_list.entered, 1);
    EXPECT_OK(lp_complete(member, 0));
    await_count(&after_wait.entered, 1);
    DETACH(pool, count_call, &calls, .group = group);
    before_list.open = 1;
    await_count(&lists_seen, 1);
    await_others_asleep();
    EXPECT_EQ(calls, 0);
    after_wait.open = 1;
    EXPECT_OK(join_thread(follower));
    EXPECT_OK(lp_group_wait(group));
}

/* ---- Deferring ---- */

static struct gate lock;

static int wait_related(void *task) {
    return lp_wait_related(task);
}

static int wait_and_unlock(void *task) {
    int status = lp_wait(task);
    lock.open = 1;
    return status;
}

/* The holder of a lock leaves a long chain to another waiter and to a spare, and both of those then
 * block on the lock. */
SHAPE_TEST(a_waiter_takes_back_the_prerequisites_that_nobody_gets_on_with, TWO_THREADS) {
    lp_task *input = LATCH(pool), *other_input = LATCH(pool), *last = input;
    lp_retain(last);
    for (int i = 0; i < 2 * LP_SMALL_WALK; i++)
        last = extend_chain(pool, last, succeed, NULL);
    lp_task *locker = SUBMIT(pool, pass_gate, &lock, AFTER(other_input));
    pthread_t first_waiter =
        start_thread(wait_related, SUBMIT(pool, succeed, NULL, AFTER(locker, keep(last))));
    await_others_asleep();
    lp_task *holder = SUBMIT(pool, wait_and_unlock, last);
    for (int rounds = 0; !lp__vacancy_count(&pool->vacancies);)
        back_off(&rounds);

    DETACH(pool, pass_gate, &lock);
    await_count(&lock.entered, 1);
    EXPECT_OK(lp_complete(other_input, 0));
    await_count(&lock.entered, 2);
    EXPECT_OK(lp_complete(input, 0));
    await_finished(holder);
    EXPECT_OK(join_thread(first_waiter));
}
