/* For provoke.py: pauses threads at arbitrary instructions, as a busy machine's scheduler does, and
 * gives the process's nanothread many small tasks. */
#include "nanothread/abi.h"

#include <errno.h>
#include <signal.h>
#include <time.h>

enum { PAUSE_NS = 20000, PERIOD_NS = 150000, BATCH = 64 };

LP_API int pause_often(int thread);
LP_API int submit_batch(__typeof__(task_submit_dep) *submit, void (*wait_and_release)(lp_task *));

static void on_sigprof(int signal_number) {
    (void)signal_number;
    int saved = errno;
    nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
    errno = saved;
}

/* From now on, the thread with this id sleeps for a moment in each period. Returns 0 or -1. */
int pause_often(int thread) {
    struct sigaction action = {.sa_handler = on_sigprof, .sa_flags = SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = thread;
    struct itimerspec often = {{0, PERIOD_NS}, {0, PERIOD_NS}};
    timer_t timer;
    if (sigaction(SIGPROF, &action, NULL) != 0 ||
        timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
        return -1;
    return timer_settime(timer, 0, &often, NULL);
}

static void count(uint32_t index, void *runs) {
    ((int *)runs)[index]++;
}

/* Runs independent tasks of two units each. Returns how many, or 0 unless each unit ran once. */
int submit_batch(__typeof__(task_submit_dep) *submit, void (*wait_and_release)(lp_task *)) {
    lp_task *tasks[BATCH];
    int runs[BATCH][2] = {0};
    bool right = true;
    for (int i = 0; i < BATCH; i++)
        tasks[i] = submit(NULL, NULL, 0, 2, count, runs[i], 0, NULL, 1, 0);
    for (int i = 0; i < BATCH; i++) {
        wait_and_release(tasks[i]);
        right = right && runs[i][0] == 1 && runs[i][1] == 1;
    }
    return right ? BATCH : 0;
}
