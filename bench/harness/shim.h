/* Google Benchmark, for C. A process runs one benchmark. */
#ifndef BENCH_SHIM_H
#define BENCH_SHIM_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shim_state shim_state;
typedef void shim_fn(shim_state *state);

/* Takes the --benchmark_ flags out of the command line. */
void shim_init(int *argc, char **argv);

/* Runs and reports `fn` by the wall clock, with enough iterations to last `seconds`. */
void shim_run_timed(const char *name, shim_fn *fn, double seconds);

/* Runs and reports `fn` with this many iterations, each of which calls shim_set_time. */
void shim_run_sampled(const char *name, shim_fn *fn, size_t iterations);

/* The condition of a benchmark's loop. */
bool shim_keep_running(shim_state *state);

void shim_set_time(shim_state *state, double nanoseconds);
void shim_set_counter(shim_state *state, const char *name, double value);

#ifdef __cplusplus
}
#endif

#endif
