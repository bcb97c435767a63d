#include "base/os/thread.h"

#include "base/atomic.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

/* ---- CPUs ---- */

/* Whether we have bound this thread. Threads that it starts must not inherit that. */
static LP_THREAD_LOCAL bool bound;

bool lp__process_cpus(lp__cpu_set *out) {
    return sched_getaffinity(getpid(), sizeof *out, (cpu_set_t *)out) == 0;
}

bool lp__thread_bind(const lp__cpu_set *cpus) {
    if (sched_setaffinity(0, sizeof *cpus, (const cpu_set_t *)cpus) != 0)
        return false;
    bound = true;
    return true;
}

int lp__current_cpu(void) {
    return sched_getcpu();
}

/* ---- Threads ---- */

/* A fault must reach its handler on the thread that made it, and profilers sample every thread. */
static void asynchronous_signals(sigset_t *set) {
    static const int others[] = {SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,   SIGTRAP,
                                 SIGSYS,  SIGABRT, SIGPROF, SIGVTALRM};
    sigfillset(set);
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        sigdelset(set, others[i]);
}

bool lp__thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    if (stack_size < (size_t)PTHREAD_STACK_MIN) /* 128 KiB on AArch64 */
        stack_size = (size_t)PTHREAD_STACK_MIN;
    lp__cpu_set cpus;
    if (bound && lp__process_cpus(&cpus))
        pthread_attr_setaffinity_np(&attributes, sizeof cpus, (cpu_set_t *)&cpus);

    /* The thread inherits the mask, so there is no moment at which it could take a signal. */
    sigset_t blocked, callers;
    asynchronous_signals(&blocked);
    pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    bool started = pthread_attr_setstacksize(&attributes, stack_size) == 0 &&
                   pthread_create(thread, &attributes, run, arg) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void lp__thread_begin(const char *name) {
    sigset_t blocked;
    asynchronous_signals(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    lp__thread_name(name);
}

void lp__thread_name(const char *name) {
    prctl(PR_SET_NAME, name);
}

void lp__thread_yield(void) {
    sched_yield();
}

void lp__stay_resident(void) {
    static const char anchor;
    Dl_info object;
    if (!dladdr(&anchor, &object) || !object.dli_fname)
        return;
    /* This finds nothing if we are part of the main program, which needs no help. */
    if (!dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}
