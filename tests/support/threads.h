/* Outside threads, and ways to wait that do not help any pool. */
#ifndef TESTS_SUPPORT_THREADS_H
#define TESTS_SUPPORT_THREADS_H

#include <pool/pool.h>
#include <pthread.h>
#include <stdatomic.h>

typedef atomic_long counter;

#define MILLISECOND UINT64_C(1000000)

/* Small numbers as callback arguments. */
#define AS_ARG(number) ((void *)(intptr_t)(number))
#define AS_NUMBER(arg) ((long)(intptr_t)(arg))

uint64_t now_ns(void);
void sleep_ms(int ms);

/* Gives something that must not happen the time to. A test never needs it in order to pass. */
void allow_for_mistakes(void);

/* One step of a polling loop, whose `rounds` start at 0. */
void back_off(int *rounds);

void await_count(counter *count, long at_least);
void await_finished(lp_task *task);

/* Returns once every other thread of the process sleeps in the kernel, having done all that it can.
 * A thread in back_off counts as asleep, so first make sure that it is past any await that ends. */
void await_others_asleep(void);

/* A thread that runs a task's kind of callback, and its result. */
pthread_t start_thread(lp_fn *run, void *arg);
int join_thread(pthread_t thread);

/* Runs `run` on that many threads at once, with their numbers as arguments. All must return 0. */
void run_threads(int count, lp_fn *run);

/* The next of a repeatable series of numbers below `bound`. */
unsigned random_below(uint64_t *state, unsigned bound);

#endif
