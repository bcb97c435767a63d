/* What a file in bench/libraries/ sees: the work to schedule, and how to offer ways of doing so.
 *
 * Each library is one program, and each run of it measures one form. The harness repeats the form's
 * step, times it and checks the result. The driver tries all forms and keeps the fastest. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What one step must do. Apart from JOB_PROBE, the work has finished when the step returns. */
typedef enum bench_job {
    JOB_PROBE,      /* submit one probe_unit(), and neither run it nor wait for it */
    JOB_TINY,       /* trivial_unit() for SMALL_COUNT indices */
    JOB_BUSY,       /* busy_unit() for SMALL_COUNT indices */
    JOB_TILES,      /* tile_unit() for TILE_COUNT indices */
    JOB_LARGE,      /* trivial_unit() for LARGE_COUNT indices */
    JOB_WIDE,       /* wide_unit() for WIDE_COUNT indices */
    JOB_EVEN,       /* five_us_unit() for EVEN_PER_THREAD indices for each thread */
    JOB_LOPSIDED,   /* lopsided_unit() for LOPSIDED_PER_THREAD indices for each thread */
    JOB_FIB,        /* fib_done(fib(FIB_N)), forking at every call */
    JOB_FIB_SUBMIT, /* the same; only for a library that has both a join and task handles */
    JOB_FLOOD,      /* TASK_COUNT tasks of one trivial_unit() */
    JOB_HANDLES,    /* the same, awaiting each handle; only for a library whose flood keeps none */
    JOB_GROUP,      /* GROUP_COUNT tasks of one five_us_unit(), awaited together */
    JOB_SPAWN,      /* a tree of TASK_COUNT tasks of one trivial_unit(), awaited together */
    JOB_SPAWN_1US,  /* a tree of GROUP_COUNT tasks of one one_us_unit(), awaited together */
    JOB_CHAIN,      /* TASK_COUNT tasks of one chain_unit(), each after the one before */
    JOB_WAVEFRONT,  /* WAVE_COUNT tasks of one wave_unit(), each after those left of and above it */
    JOB_CHAIN_AGAIN, /* those two, from a graph that the first step, which is not timed, builds */
    JOB_WAVE_AGAIN,
    JOB_SORT, /* the library's sort of bench_keys */
    JOB_SCAN  /* its inclusive scan of bench_keys into bench_sums */
} bench_job;

typedef void bench_fn(void);

/* Sets up a pool in which bench_threads threads work, the caller of the steps included, and calls
 * `measure` from wherever those steps must run. */
typedef void bench_host(bench_fn *measure);

/* A form must offer its work to the other threads, leave the dependencies to the library, and
 * build any graph of tasks anew in each step, unless its job says otherwise. No library's run-time
 * settings are changed. */
typedef struct bench_form {
    bench_job job;
    const char *idiom;
    bench_host *host;
    bench_fn *step;
} bench_form;

extern unsigned bench_threads;

int bench_main(int argc, char **argv, const bench_form *forms, size_t count);

/* Ends the program with the exit status that means a wrong result. */
__attribute__((noreturn)) void bench_fail(const char *expectation);

static inline void bench_check(bool ok, const char *expectation) {
    if (!ok)
        bench_fail(expectation);
}

enum {
    SMALL_COUNT = 64,
    LARGE_COUNT = 1000000,
    TASK_COUNT = 100000,
    WAVE_SIDE = 256,
    WAVE_COUNT = WAVE_SIDE * WAVE_SIDE,
    FIB_N = 25,
    TILE_COUNT = 512,
    WIDE_COUNT = 1024,
    EVEN_PER_THREAD = 20,
    LOPSIDED_PER_THREAD = 64,
    GROUP_COUNT = 10000,
    KEY_COUNT = 10000000,
    MAX_THREADS = 4096,
    CACHE_LINE = 64,
    CELLS_PER_LINE = CACHE_LINE / sizeof(uint32_t),
    CELL_COUNT = MAX_THREADS * LOPSIDED_PER_THREAD * CELLS_PER_LINE
};

/* Each unit adds to its own cell how often it ran. Volatile, so that no compiler vectorizes the
 * loop of one library and not that of another. */
extern volatile uint32_t bench_cells[CELL_COUNT];

/* A sort or a scan takes the first bench_key_count of these, which are new in each step. */
extern uint32_t bench_keys[KEY_COUNT], bench_sums[KEY_COUNT];
extern size_t bench_key_count;

void probe_unit(void);
void busy_unit(size_t i);
void tile_unit(size_t i);
void one_us_unit(size_t i);
void five_us_unit(size_t i);
void lopsided_unit(size_t i);
void fib_done(uint64_t result);

static inline void trivial_unit(size_t i) {
    bench_cells[i] = bench_cells[i] + 1;
}

/* Has a cache line to itself, which many threads with a few units each would otherwise share. */
static inline void wide_unit(size_t i) {
    trivial_unit(i * CELLS_PER_LINE);
}

/* In a tree of `count` tasks, the caller submits task 0. Task i submits those from first_child() up
 * to children_end(), runs its unit, and returns without waiting for them. */
static inline size_t first_child(size_t i) {
    return 2 * i + 1;
}

static inline size_t children_end(size_t i, size_t count) {
    return first_child(i) + 2 < count ? first_child(i) + 2 : count;
}

static inline bool ran_before(size_t parent, size_t i) {
    return bench_cells[parent] > bench_cells[i];
}

/* A task that runs before a parent counts twice, which spoils its cell for good. */
static inline void chain_unit(size_t i) {
    bool in_order = i == 0 || ran_before(i - 1, i);
    bench_cells[i] = bench_cells[i] + (in_order ? 1 : 2);
}

static inline bool has_left(size_t i) {
    return i % WAVE_SIDE != 0;
}

static inline bool has_above(size_t i) {
    return i >= WAVE_SIDE;
}

static inline void wave_unit(size_t i) {
    bool in_order =
        (!has_left(i) || ran_before(i - 1, i)) && (!has_above(i) || ran_before(i - WAVE_SIDE, i));
    bench_cells[i] = bench_cells[i] + (in_order ? 1 : 2);
}

#ifdef __cplusplus
}
#endif

#endif
