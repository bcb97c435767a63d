#include "base/os/cpuset.h"

#include <sched.h>
#include <string.h>

/* The kernel cuts a mask down to the cpuset, wherever cgroups are mounted. */
static void *ask_for_every_cpu(void *out) {
    memset(out, 0xff, sizeof(lp__cpu_set));
    bool known = sched_setaffinity(0, sizeof(lp__cpu_set), out) == 0;
    memset(out, 0, sizeof(lp__cpu_set));
    return known && sched_getaffinity(0, sizeof(lp__cpu_set), out) == 0 ? out : NULL;
}

/* On a thread of its own, so that the caller stays where it was put. */
bool lp__widest_cpus(lp__cpu_set *out) {
    pthread_t thread;
    void *known = NULL;
    if (lp__thread_start(&thread, LP_DEFAULT_STACK_SIZE, ask_for_every_cpu, out))
        pthread_join(thread, &known);
    return known != NULL;
}
