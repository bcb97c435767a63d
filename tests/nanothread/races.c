/* Threads that submit at the same moment, or are paused at any instruction of a submission. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { ADDERS = 4, CHILDREN = SANITIZED ? 2000 : 30000 };

static blocker parent;
static int ready, ran;

static void *add_children(void *open_halfway) {
    add(&ready, 1);
    await(&ready, ADDERS);
    for (int i = 0; i < CHILDREN; i++) {
        if (open_halfway && i == CHILDREN / 2)
            add(&parent.freed, 1);
        task_release(start_loop(NULL, parent.task, 1, count_unit, &ran));
    }
    return NULL;
}

/* With _i set, the parent finishes in the middle of it. */
START_TEST(threads_add_children_to_one_parent_at_once) {
    pool_set_size(NULL, 3, 1);
    hold(NULL, &parent);
    pthread_t adders[ADDERS];
    for (int i = 0; i < ADDERS; i++)
        ck_assert_int_eq(pthread_create(&adders[i], NULL, add_children, _i ? &parent : NULL), 0);
    for (int i = 0; i < ADDERS; i++)
        pthread_join(adders[i], NULL);
    ck_assert(_i || peek(&ran) == 0);
    let_go(&parent);
    await(&ran, ADDERS * CHILDREN);
    pool_destroy(NULL);
    ck_assert_int_eq(ran, ADDERS * CHILDREN);
}
END_TEST

/* ---- Pauses ---- */

static int pauses, stop;

static void on_sigprof(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    ck_assert_int_eq(sigaction(SIGPROF, &action, NULL), 0);
}

static void pause_briefly(int signal) {
    (void)signal;
    if (add(&pauses, 1) % 8 == 0)
        sched_yield();
    for (volatile int spin = 0; spin < 2000; spin++) {
    }
}

static void *keep_pausing(void *victims) {
    for (int i = 0; !peek(&stop); i++) {
        pthread_kill(((pthread_t *)victims)[i % 3], SIGPROF);
        usleep(10);
    }
    return NULL;
}

/* Goes on for a second, and until there have been enough pauses to mean something. */
static bool more_rounds(double begin) {
    return seconds(CLOCK_MONOTONIC) < begin + 1 || peek(&pauses) < 200;
}

static void enlist(uint32_t index, void *victims) {
    ((pthread_t *)victims)[index] = pthread_self();
    add(&ready, 1);
    await(&ready, 2);
}

static void add_power_of_ten(uint32_t index, void *sum) {
    const int powers[] = {1, 10, 100, 1000};
    add(sum, powers[index]);
}

START_TEST(units_run_once_when_any_thread_is_paused_anywhere) {
    const int sums[] = {1, 11, 111, 1111};
    pthread_t victims[3] = {[2] = pthread_self()}, pauser;
    pool_set_size(NULL, 3, 1);
    lp_task *enlisting = start_loop(NULL, NULL, 2, enlist, victims);
    await(&ready, 2);
    task_wait_and_release(enlisting);
    on_sigprof(pause_briefly);
    ck_assert_int_eq(pthread_create(&pauser, NULL, keep_pausing, victims), 0);
    int wrong = 0;
    double begin = seconds(CLOCK_MONOTONIC);
    for (uint32_t round = 0; more_rounds(begin); round++) {
        int sum = 0;
        task_wait_and_release(start_loop(NULL, NULL, 1 + round % 4, add_power_of_ten, &sum));
        wrong += peek(&sum) != sums[round % 4];
    }
    add(&stop, 1);
    pthread_join(pauser, NULL);
    ck_assert_int_eq(wrong, 0);
}
END_TEST

/* ---- A submitter that sleeps while every record that it may have seen is reused ---- */

enum { RING = 4096 };

static lp_task *ring[RING];
static int produced, consumed, paused, resumed;

static void pause_until_resumed(int signal) {
    (void)signal;
    int turn = add(&paused, 1);
    /* Bounded, because the pause may be inside malloc, which the other thread needs. */
    for (int i = 0; i < 20 && peek(&resumed) < turn; i++)
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    add(&pauses, 1);
}

static void *produce(void *arg) {
    while (!peek(&stop)) {
        int next = peek(&produced);
        if (next - peek(&consumed) < RING) {
            ring[next % RING] = start(NULL, count_unit, &ran);
            add(&produced, 1);
        } else {
            sched_yield();
        }
    }
    return arg;
}

static void consume(void) {
    for (int end = peek(&produced), next = peek(&consumed); next < end; next = add(&consumed, 1))
        task_wait_and_release(ring[next % RING]);
}

/* Until `gate` is let go, the reused records belong to tasks that cannot run. A task that got
 * linked behind one of them would make consume() hang. */
static void pause_and_reuse_records(pthread_t producer, lp_pool *other_pool, int turn) {
    pthread_kill(producer, SIGPROF);
    await(&paused, turn);
    consume();
    int children = 0;
    blocker gate;
    lp_task *blocked[8];
    hold(other_pool, &gate);
    for (int i = 0; i < 8; i++)
        blocked[i] = start_loop(NULL, gate.task, 1, count_unit, &children);
    add(&resumed, 1);
    await(&pauses, turn);
    consume();
    let_go(&gate);
    for (int i = 0; i < 8; i++)
        task_wait_and_release(blocked[i]);
    ck_assert_int_eq(children, 8);
}

START_TEST(a_paused_submitter_loses_no_task_to_a_reused_record) {
    lp_pool *other_pool = pool_create(2, 0);
    pthread_t producer;
    pool_set_size(NULL, _i, 1);
    on_sigprof(pause_until_resumed);
    ck_assert_int_eq(pthread_create(&producer, NULL, produce, NULL), 0);
    double begin = seconds(CLOCK_MONOTONIC);
    for (int turn = 1; more_rounds(begin); turn++)
        pause_and_reuse_records(producer, other_pool, turn);
    add(&stop, 1);
    pthread_join(producer, NULL);
    consume();
    ck_assert_int_eq(ran, produced);
    pool_destroy(other_pool);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: races", &suite);
    tcase_add_loop_test(tests, threads_add_children_to_one_parent_at_once, 0, 2);
    tcase_add_test(tests, units_run_once_when_any_thread_is_paused_anywhere);
    tcase_add_loop_test(tests, a_paused_submitter_loses_no_task_to_a_reused_record, 1, 3);
    return suite;
}
