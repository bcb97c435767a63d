/* The system's threads, and the CPUs that they may run on, by the system's numbers. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LP_DEFAULT_STACK_SIZE ((size_t)8 << 20)
#define LP_MAX_CPUS 16384

typedef struct lp__cpu_set {
    uint64_t words[LP_MAX_CPUS / 64];
} lp__cpu_set;

/* Starts a joinable thread that blocks asynchronous signals other than the profilers'. */
bool lp__thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg);

/* For a new worker: names it, and unblocks the other signals even if its creator blocked them. */
void lp__thread_begin(const char *name);

/* Names the calling thread for debuggers; only 15 bytes count. */
void lp__thread_name(const char *name);
void lp__thread_yield(void);

/* Keeps the shared object that holds this code mapped, even after dlclose. */
void lp__stay_resident(void);

/* The process's affinity mask, which is that of its main thread. False if it is unknown. */
bool lp__process_cpus(lp__cpu_set *out);

/* Sets the calling thread's affinity mask. */
bool lp__thread_bind(const lp__cpu_set *cpus);

/* The CPU on which the caller runs now, or -1 if it is unknown. */
int lp__current_cpu(void);
