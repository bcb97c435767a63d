#include "base/os/thread.h"

#include "base/atomic.h"
#include "base/os/descriptor.h"
#include "base/os/loader.h"
#include "base/os/priority.h"
#include "base/os/processor.h"
#include "base/process.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define NAP_NS 50000

/* Whether the library has started this thread, and whether it has bound it. */
static LP_THREAD_LOCAL bool is_ours, is_bound;

/* ---- CPUs ---- */

/* Bits are only ever set, by lp__process_cpus_add. They publish nothing. */
static LP_ATOMIC(uint64_t) added_cpus[LP_MAX_CPUS / 64];

void lp__process_cpus_add(unsigned cpu) {
    lp__fetch_or(&added_cpus[cpu / 64], (uint64_t)1 << cpu % 64, LP_RELAXED);
}

static bool read_mask(pid_t thread, lp__cpu_set *out) {
    return sched_getaffinity(thread, sizeof *out, (cpu_set_t *)out) == 0;
}

static bool read_process_cpus(pid_t process, lp__cpu_set *out) {
    if (!read_mask(process, out))
        return false;
    for (size_t i = 0; i < LP_MAX_CPUS / 64; i++)
        out->words[i] |= lp__load(&added_cpus[i], LP_RELAXED);
    return true;
}

bool lp__process_cpus(lp__cpu_set *out) {
    return read_process_cpus(getpid(), out);
}

bool lp__thread_bind(const lp__cpu_set *cpus) {
    if (sched_setaffinity(0, sizeof *cpus, (const cpu_set_t *)cpus) != 0)
        return false;
    is_bound = true;
    return true;
}

bool lp__thread_draw_here(pthread_t thread, lp__cpu_set *before) {
    int cpu = lp__current_cpu();
    if (cpu < 0 || cpu >= LP_MAX_CPUS ||
        pthread_getaffinity_np(thread, sizeof *before, (cpu_set_t *)before) != 0 ||
        !lp__cpu_set_has(before, (unsigned)cpu))
        return false;
    lp__cpu_set here = {0};
    here.words[cpu / 64] = (uint64_t)1 << cpu % 64;
    return pthread_setaffinity_np(thread, sizeof here, (const cpu_set_t *)&here) == 0;
}

void lp__thread_let_go(pthread_t thread, const lp__cpu_set *before) {
    pthread_setaffinity_np(thread, sizeof *before, (const cpu_set_t *)before);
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

/* A program that a task starts must not inherit what we did to its thread. */
static void undo_in_child(void) {
    if (!is_ours)
        return;
    sigset_t blocked;
    asynchronous_signals(&blocked);
    pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
    lp__cpu_set cpus;
    if (is_bound && read_process_cpus(getppid(), &cpus))
        lp__thread_bind(&cpus);
    is_ours = false;
}

/* The CPUs are set before the thread runs, since it might never get its creator's only CPU. */
static bool create(pthread_t *thread, size_t stack_size, const lp__cpu_set *cpus,
                   void *(*run)(void *), void *arg) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    if (cpus)
        pthread_attr_setaffinity_np(&attributes, sizeof *cpus, (const cpu_set_t *)cpus);
    bool started = pthread_attr_setstacksize(&attributes, stack_size) == 0 &&
                   pthread_create(thread, &attributes, run, arg) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static bool start(pthread_t *thread, size_t stack_size, int avoided_cpu, void *(*run)(void *),
                  void *arg) {
    lp__on_fork(LP_FORK_THREAD, undo_in_child);
    stack_size += lp__stack_overhead();
    if (stack_size < (size_t)PTHREAD_STACK_MIN) /* 128 KiB on AArch64 */
        stack_size = (size_t)PTHREAD_STACK_MIN;
    lp__cpu_set own, cpus;
    bool is_known = read_mask(0, &own) && read_process_cpus(getpid(), &cpus);
    if (is_known && avoided_cpu >= 0 && avoided_cpu < LP_MAX_CPUS && lp__cpu_set_size(&cpus) > 1)
        lp__cpu_set_remove(&cpus, (unsigned)avoided_cpu);
    bool moves = is_known && memcmp(&own, &cpus, sizeof cpus) != 0;

    /* The thread inherits the mask, so there is no moment at which it could take a signal. */
    sigset_t blocked, callers;
    asynchronous_signals(&blocked);
    pthread_sigmask(SIG_BLOCK, &blocked, &callers);
    /* The creator's cpuset may lack the process's CPUs. */
    bool started = (moves && create(thread, stack_size, &cpus, run, arg)) ||
                   create(thread, stack_size, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

bool lp__thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg) {
    return start(thread, stack_size, -1, run, arg);
}

bool lp__thread_start_elsewhere(pthread_t *thread, size_t stack_size, void *(*run)(void *),
                                void *arg) {
    return start(thread, stack_size, lp__current_cpu(), run, arg);
}

void lp__thread_use_all_cpus(void) {
    lp__cpu_set cpus;
    if (lp__process_cpus(&cpus))
        sched_setaffinity(0, sizeof cpus, (const cpu_set_t *)&cpus);
}

void lp__thread_begin_quietly(const char *name) {
    is_ours = true;
    sigset_t blocked;
    asynchronous_signals(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    prctl(PR_SET_NAME, name);
    lp__float_reset();
    lp__priority_adopt();
}

void lp__thread_begin(const char *name) {
    lp__thread_begin_quietly(name);
    lp__priority_report();
}

void lp__thread_nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

void lp__thread_give_way(void) {
    sched_yield();
}

bool lp__thread_is_blocked(uint32_t id) {
    char text[64];
    (void)snprintf(text, sizeof text, "/proc/self/task/%u/stat", id);
    int file = lp__open_at(AT_FDCWD, text, O_RDONLY, 0);
    ssize_t size = file < 0 ? 0 : read(file, text, sizeof text - 1);
    if (file >= 0)
        close(file);
    text[size > 0 ? size : 0] = '\0';
    const char *name_end = strrchr(text, ')'); /* the state follows the name */
    return name_end && name_end[1] && (name_end[2] == 'S' || name_end[2] == 'D');
}
