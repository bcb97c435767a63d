/* A real-time thread must never spin for one that it has preempted on the same CPU. RLIMIT_RTTIME
 * ends the test if it does. Without the right to use SCHED_FIFO, the same calls are only raced. */
#include "support/fixture.h"

#include <pool/trace.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE("real time")

static counter rounds;
static _Atomic(lp_group *) group;
static pthread_mutex_t group_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- What the ordinary thread is in the middle of, and what the real-time one then calls ---- */

static void fail_in_a_new_group(void) {
    DETACH(pool, fail_plainly, NULL, .group = group);
    EXPECT_EQ(lp_group_wait(group), FAILURE);
    lp_group *fresh;
    EXPECT_OK(lp_group_create(&fresh));
    pthread_mutex_lock(&group_lock);
    lp_group_release(atomic_exchange(&group, fresh));
    pthread_mutex_unlock(&group_lock);
}

static void ask_why_the_group_failed(void) {
    lp_failure why;
    pthread_mutex_lock(&group_lock);
    int status = lp_group_failure(group, &why);
    pthread_mutex_unlock(&group_lock);
    EXPECT(status == LP_ERR_STATE || why.status == FAILURE);
}

static void run_all_kinds_of_work(void) {
    DETACH(pool, succeed, NULL, .group = group, .priority = LP_PRIORITY_HIGH);
    EXPECT_OK(lp_for(pool, 64, succeed_range, NULL, OPTIONS(.grain = 1)));
    EXPECT_OK(lp_join(pool, succeed, NULL, succeed, NULL));
    EXPECT_OK(wait_and_release(
        extend_chain(pool, submit_task(pool, succeed, NULL, NULL), succeed, NULL)));
    EXPECT_OK(lp_group_wait(group));
}

static void work_and_wait_for_the_pool(void) {
    run_all_kinds_of_work();
    EXPECT_OK(lp_pool_wait(pool));
}

static void restart_the_trace(void) {
    lp_trace_stop();
    EXPECT_OK(lp_trace_start("/dev/null", 4096));
}

static void use_the_default_pool(void) {
    EXPECT_OK(lp_for(NULL, 8, succeed_range, NULL, NULL));
}

static void destroy_the_default_pool(void) {
    int status = lp_pool_destroy(NULL);
    EXPECT(status == 0 || status == LP_ERR_CLOSED);
}

static void use_and_destroy_the_default_pool(void) {
    use_the_default_pool();
    destroy_the_default_pool();
}

static const struct {
    void (*ordinary)(void), (*urgent)(void);
} races[] = {
    {fail_in_a_new_group, ask_why_the_group_failed},
    {run_all_kinds_of_work, work_and_wait_for_the_pool},
    {run_all_kinds_of_work, restart_the_trace},
    {use_and_destroy_the_default_pool, use_and_destroy_the_default_pool},
};

enum { ROUNDS = SCALED(1500) };
static size_t race;

/* A sanitizer's own locks spin. */
static int interrupt_again_and_again(void *arg) {
    if (!SANITIZED)
        pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1});
    for (; rounds < ROUNDS; rounds++) {
        usleep(150);
        races[race].urgent();
    }
    return succeed(arg);
}

VARIANT_TEST(no_call_spins_for_a_preempted_thread, 2 * LENGTH(races)) {
    race = (size_t)variant / 2;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    EXPECT_OK(sched_setaffinity(0, sizeof one, &one));
    EXPECT_OK(setrlimit(RLIMIT_RTTIME, &(struct rlimit){300000, 300000}));
    pool = new_shaped_pool(variant % 2 ? EIGHT_THREADS : NO_WORKERS);
    lp_group *first;
    EXPECT_OK(lp_group_create(&first));
    group = first;

    pthread_t urgent = start_thread(interrupt_again_and_again, NULL);
    while (rounds < ROUNDS)
        races[race].ordinary();
    EXPECT_OK(join_thread(urgent));
    lp_group_release(group);
}
