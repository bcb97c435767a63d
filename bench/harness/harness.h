/* Shared by the files of the harness. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include "bench.h"

#include <time.h>

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void) {
    return clock_ns(CLOCK_MONOTONIC);
}

/* work.c */

/* Runs a JOB_PROBE step and spins until its task starts. Returns how long that took, in ns.
 * A new thread often starts on its creator's CPU, so the first probe should `yield` to it. */
uint64_t probe(bench_fn *step, bool yield);

/* How many units, forks or tasks one step of `job` is divided by in the report. */
size_t job_items(bench_job job);

/* Checks what `steps` steps of `job` have left behind; for a sort or a scan, the last. */
void job_check(bench_job job, uint64_t steps);

/* keys.c */

/* Makes the input of one step of JOB_SORT or JOB_SCAN, whose result one of the others checks. */
void keys_prepare(bench_job job, size_t count);
void keys_check_sorted(void);
void keys_check_sums(void);

/* workloads.c */

typedef struct bench_trial {
    const char *name;
    const bench_form *form;
    double seconds;  /* roughly how long to measure */
    uint64_t origin; /* when the host was called */
} bench_trial;

typedef struct workload {
    const char *name;
    bench_job job;
    void (*measure)(const bench_trial *trial);
} workload;

/* Ends with a NULL name. */
extern const workload workloads[];

#endif
