#include "support/threads.h"

#include "support/asleep.h"
#include "support/expect.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MILLISECOND + (uint64_t)now.tv_nsec;
}

void sleep_ms(int ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void allow_for_mistakes(void) {
    sleep_ms(10);
}

void back_off(int *rounds) {
    enum { SPINS = 200, LONGEST_US = 5000 };
    if (*rounds < SPINS + LONGEST_US)
        *rounds += *rounds < SPINS ? 1 : 1 + (*rounds - SPINS) / 4;
    if (*rounds > SPINS)
        nanosleep(&(struct timespec){0, (*rounds - SPINS) * 1000L}, NULL);
}

void await_count(counter *count, long at_least) {
    for (int rounds = 0; *count < at_least;)
        back_off(&rounds);
}

void await_finished(lp_task *task) {
    for (int rounds = 0; lp_task_state(task) != LP_STATE_FINISHED;)
        back_off(&rounds);
}

/* Callers take turns, or each could keep seeing the other awake. The flag is relaxed, so that it
 * adds no ordering that could hide a race. */
void await_others_asleep(void) {
    static atomic_bool taken;
    for (int rounds = 0; atomic_exchange_explicit(&taken, true, memory_order_relaxed);)
        back_off(&rounds);
    while (!others_are_asleep())
        nanosleep(&(struct timespec){0, 100000}, NULL);
    atomic_store_explicit(&taken, false, memory_order_relaxed);
}

struct call {
    lp_fn *run;
    void *arg;
};

static void *thread_main(void *arg) {
    struct call call = *(struct call *)arg;
    free(arg);
    return AS_ARG(call.run(call.arg));
}

pthread_t start_thread(lp_fn *run, void *arg) {
    struct call *call = malloc(sizeof *call);
    EXPECT(call);
    *call = (struct call){run, arg};
    pthread_t thread;
    EXPECT_OK(pthread_create(&thread, NULL, thread_main, call));
    return thread;
}

int join_thread(pthread_t thread) {
    void *result;
    EXPECT_OK(pthread_join(thread, &result));
    return (int)AS_NUMBER(result);
}

void run_threads(int count, lp_fn *run) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++)
        threads[i] = start_thread(run, AS_ARG(i));
    for (int i = 0; i < count; i++)
        EXPECT_OK(join_thread(threads[i]));
}

unsigned random_below(uint64_t *state, unsigned bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(*state >> 33) % bound;
}
