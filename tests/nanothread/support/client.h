/* What the suites share. They use the library as its clients do, through nanothread's ABI alone.
 * Counters are plain ints behind functions, so that C and C++ can both use them. */
#ifndef TESTS_NANOTHREAD_CLIENT_H
#define TESTS_NANOTHREAD_CLIENT_H

#include "nanothread/abi.h"
#include "support/sanitizers.h"
#include "support/suite.h"

#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a suite with one test case, to which the tests are added. */
TCase *new_suite(const char *name, Suite **suite);

/* Asynchronous tasks whose payload is not copied. `parent` may be NULL. */
lp_task *start_loop(lp_pool *pool, lp_task *parent, uint32_t units, lp__unit_fn *run, void *arg);
lp_task *start(lp_pool *pool, lp__unit_fn *run, void *arg);

int add(int *counter, int amount); /* returns the sum */
int peek(int *counter);

/* Blocks, without helping any pool, until the counter has reached the value. */
void await(int *counter, int value);

/* Blocks until every other thread of the process sleeps in the kernel. */
void await_others_asleep(void);

/* A unit and a deleter that add 1 to the counter that is their payload. */
void count_unit(uint32_t index, void *counter);
void count_deletion(void *counter);

/* A task that occupies one worker from hold() until let_go(). */
typedef struct blocker {
    lp_task *task;
    int entered, freed;
} blocker;

void hold(lp_pool *pool, blocker *b);
void let_go(blocker *b); /* also waits for the task and releases it */

/* Runs a loop whose units all wait for each other, so that each needs a thread of its own. Checks
 * that their thread ids are exactly 0 to pool_size() - 1, and that the workers exist. */
void assert_every_thread_joins(lp_pool *pool);

/* The number in a line of /proc/self/status, such as "Threads:". */
long process_status(const char *key);

/* Blocks until the process has exactly so many workers. Spares do not count. */
void await_workers(int count);

double seconds(clockid_t clock);
bool flushes_denormals(void);

/* Runs `body` in a forked child, and checks that it returns true. */
void assert_in_child(bool (*body)(void *), void *arg);

/* Collects standard error from begin_log() on. assert_logged() ends that. */
void begin_log(void);
void assert_logged(const char *text);

#ifdef __cplusplus
}
#endif

#endif
