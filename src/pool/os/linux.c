/* The scheduler's needs, met on Linux with x86-64 or AArch64. */
#include "pool/os.h"
#include "queue/host.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* ---- Memory ---- */

/* Linking jemalloc would replace the host's malloc, so we only use it where it already is. */
__attribute__((weak, visibility("default"))) void *mallocx(size_t size, int flags);
__attribute__((weak, visibility("default"))) void dallocx(void *memory, int flags);
#define MALLOCX_CACHE_LINE 6 /* the alignment's logarithm */

void *lp__alloc(size_t size) {
    if (size == 0)
        size = 1;
    if (mallocx && dallocx)
        return mallocx(size, MALLOCX_CACHE_LINE);
    void *memory;
    return posix_memalign(&memory, LP_CACHE_LINE, size) == 0 ? memory : NULL;
}

void *lp__alloc_zeroed(size_t size) {
    void *memory = lp__alloc(size);
    return memory ? memset(memory, 0, size) : NULL;
}

void lp__free(void *memory) {
    if (memory && mallocx && dallocx)
        dallocx(memory, 0);
    else
        free(memory);
}

void *lp__map(size_t size) {
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

/* A new mapping usually lies right below the last one, so after the first the exact size is aligned
 * too, and the kernel merges them all into one area. */
void *lp__pages_map(size_t size) {
    char *pages = lp__map(size);
    if ((uintptr_t)pages % size == 0)
        return pages;
    munmap(pages, size);
    if (!(pages = lp__map(2 * size)))
        return NULL;
    size_t before = size - (uintptr_t)pages % size;
    munmap(pages, before);
    if (before < size)
        munmap(pages + before + size, size - before);
    return pages + before;
}

void lp__pages_unmap(void *pages, size_t size) {
    /* Splitting an area fails at the limit on mappings; the memory can still go back. */
    if (munmap(pages, size) != 0)
        madvise(pages, size, MADV_DONTNEED);
}

/* ---- Sleeping ---- */

#define NS_PER_SECOND 1000000000u

uint64_t lp__now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

void lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns) {
    struct timespec deadline = {(time_t)(deadline_ns / NS_PER_SECOND),
                                (long)(deadline_ns % NS_PER_SECOND)};
    int callers_errno = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline_ns == LP_FOREVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    errno = callers_errno;
}

void lp__futex_wake_all(LP_ATOMIC(uint32_t) *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

/* ---- CPUs ---- */

/* Whether we have bound this thread. Threads that it starts must not inherit that. */
static _Thread_local bool bound __attribute__((tls_model("initial-exec")));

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

/* ---- Denormals ---- */

#if defined(__x86_64__)
#define FLUSH_BITS 0x8040u /* MXCSR: flush results, and treat operands as zero */

static uint64_t float_control(void) {
    return __builtin_ia32_stmxcsr();
}

static void set_float_control(uint64_t control) {
    __builtin_ia32_ldmxcsr((unsigned)control);
}
#elif defined(__aarch64__)
#define FLUSH_BITS 0x1000000u /* FPCR.FZ */

static uint64_t float_control(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void set_float_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control));
}
#else
#error "libpool supports x86-64 and AArch64"
#endif

void lp__restore_flush(uint64_t saved) {
    set_float_control((float_control() & ~(uint64_t)FLUSH_BITS) | saved);
}

uint64_t lp__set_flush(bool on) {
    uint64_t saved = float_control() & FLUSH_BITS;
    lp__restore_flush(on ? FLUSH_BITS : 0);
    return saved;
}
