/* All that the scheduler needs from the operating system and the processor, beside queue/host.h.
 * A port provides these two headers' functions in src/pool/os/. Valid as C and as C++. */
#ifndef LP_POOL_OS_H
#define LP_POOL_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Memory ---- */

/* Cache-line aligned, from jemalloc if the host has it. NULL if out. */
void *lp__alloc(size_t size);
void *lp__alloc_zeroed(size_t size);
void lp__free(void *memory);

/* Pages straight from the system, to be given back with lp__pages_unmap. NULL if out. */
void *lp__map(size_t size);

/* ---- Threads ---- */

#define LP_DEFAULT_STACK_SIZE ((size_t)8 << 20)

/* Starts a joinable thread that blocks asynchronous signals other than the profilers'. */
bool lp__thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg);

/* For a new worker: names it, and unblocks the other signals even if its creator blocked them. */
void lp__thread_begin(const char *name);

/* Names the calling thread for debuggers; only 15 bytes count. */
void lp__thread_name(const char *name);
void lp__thread_yield(void);

/* Keeps the shared object that holds this code mapped, even after dlclose. */
void lp__stay_resident(void);

/* ---- Time ---- */

uint64_t lp__now_ns(void); /* CLOCK_MONOTONIC */

/* ---- CPUs, by the system's numbers ---- */

#define LP_MAX_CPUS 16384

typedef struct lp__cpu_set {
    uint64_t words[LP_MAX_CPUS / 64];
} lp__cpu_set;

/* The process's affinity mask, which is that of its main thread. False if it is unknown. */
bool lp__process_cpus(lp__cpu_set *out);

/* The mask that the process would have if nobody had bound it: all that its cpuset allows. Starts a
 * thread for a moment. False if it is unknown. */
bool lp__widest_cpus(lp__cpu_set *out);

/* Sets the calling thread's affinity mask. */
bool lp__thread_bind(const lp__cpu_set *cpus);

/* Where the caller runs now, or -1. */
int lp__current_cpu(void);

/* The tightest CPU quota on this process, rounded up to whole CPUs, or 0 for none. `root` is put
 * before every path, and is "" except in tests. */
unsigned lp__cpu_quota(const char *root);

/* ---- The processor ---- */

/* Sets whether the calling thread flushes denormals, and returns what lp__restore_flush needs. */
uint64_t lp__set_flush(bool on);
void lp__restore_flush(uint64_t saved);

/* One step of a spin loop. */
static inline void lp__cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* A cheap clock for sizing chunks: roughly nanoseconds, within a factor of two. */
static inline uint64_t lp__rough_ns(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc() / 3;
#else
    return lp__now_ns();
#endif
}

#ifdef __cplusplus
}
#endif

#endif
