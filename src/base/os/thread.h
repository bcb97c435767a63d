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

static inline bool lp__cpu_set_has(const lp__cpu_set *set, unsigned cpu) {
    return (set->words[cpu / 64] >> cpu % 64 & 1) != 0;
}

static inline void lp__cpu_set_remove(lp__cpu_set *set, unsigned cpu) {
    set->words[cpu / 64] &= ~((uint64_t)1 << cpu % 64);
}

static inline unsigned lp__cpu_set_size(const lp__cpu_set *set) {
    unsigned size = 0;
    for (size_t i = 0; i < LP_MAX_CPUS / 64; i++)
        size += set->words[i] ? (unsigned)__builtin_popcountll(set->words[i]) : 0;
    return size;
}

/* Starts a joinable thread on the process's CPUs, with `stack_size` bytes for its own frames. It
 * blocks asynchronous signals other than the profilers'. Call lp__process_prepare first. */
bool lp__thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *arg);

/* The same, away from the caller's CPU: the kernel often queues a new thread behind its creator,
 * where it waits for a whole time slice. The thread must call lp__thread_use_all_cpus. */
bool lp__thread_start_elsewhere(pthread_t *thread, size_t stack_size, void *(*run)(void *),
                                void *arg);
void lp__thread_use_all_cpus(void);

/* A new thread's first call. It replaces what the thread has from its creator: the name, of which
 * 15 bytes count, the signal mask, the floating-point environment and the priority. It may log. */
void lp__thread_begin(const char *name);

/* The same for a thread that must run no callback. Another has to call lp__priority_report. */
void lp__thread_begin_quietly(const char *name);

/* One step of a wait for another thread that nothing signals. Unlike a yield, it gives the CPU to a
 * thread of lower priority too. */
void lp__thread_nap(void);

/* Lets a thread that is ready on this CPU go first. It is no way to wait for one. */
void lp__thread_give_way(void);

/* Whether the thread of this process with that system number is asleep in the kernel. */
bool lp__thread_is_blocked(uint32_t id);

/* The process's CPUs: its main thread's affinity mask, and any that were added. False if
 * unknown. */
bool lp__process_cpus(lp__cpu_set *out);
void lp__process_cpus_add(unsigned cpu);

/* Sets the calling thread's affinity mask. */
bool lp__thread_bind(const lp__cpu_set *cpus);

/* Has a sleeping thread wake on the caller's CPU, until lp__thread_let_go gives it the CPUs that it
 * had `before`. False, with nothing changed, if it may not run there. */
bool lp__thread_draw_here(pthread_t thread, lp__cpu_set *before);
void lp__thread_let_go(pthread_t thread, const lp__cpu_set *before);

/* The CPU on which the caller runs now, or -1 if it is unknown. */
int lp__current_cpu(void);
