/* OpenMP: built by GCC for libgomp, and by Clang for LLVM's runtime. */
#include "harness/bench.h"

#include <omp.h>

/* For loops, which each open a parallel region. */
static void outside(bench_fn *measure) {
    omp_set_num_threads((int)bench_threads);
    measure();
}

/* For tasks: the team stays, and waits for them at the region's barrier. */
static void in_team(bench_fn *measure) {
#pragma omp parallel num_threads((int)bench_threads)
#pragma omp master
    measure();
}

static void probe(void) {
#pragma omp task
    probe_unit();
}

#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define LOOP(name, count, unit, ...)                                                               \
    static void name(void) {                                                                       \
        PRAGMA(omp parallel for schedule(__VA_ARGS__))                                             \
        for (size_t i = 0; i < (count); i++)                                                       \
            unit(i);                                                                               \
    }

LOOP(tiny_static, SMALL_COUNT, trivial_unit, static)
LOOP(busy_static, SMALL_COUNT, busy_unit, static)
LOOP(tiles_cyclic, TILE_COUNT, tile_unit, static, 1)
LOOP(tiles_dynamic, TILE_COUNT, tile_unit, monotonic : dynamic)
LOOP(large_static, LARGE_COUNT, trivial_unit, static)
LOOP(large_guided, LARGE_COUNT, trivial_unit, guided, 4096)
LOOP(wide_static, WIDE_COUNT, wide_unit, static)
LOOP(even_static, (EVEN_PER_THREAD * bench_threads), five_us_unit, static)
LOOP(even_guided, (EVEN_PER_THREAD * bench_threads), five_us_unit, guided)
LOOP(lopsided_cyclic, (LOPSIDED_PER_THREAD * bench_threads), lopsided_unit, static, 1)
LOOP(lopsided_dynamic, (LOPSIDED_PER_THREAD * bench_threads), lopsided_unit, monotonic : dynamic)

static uint64_t fib_of(uint64_t n) {
    if (n < 2)
        return n;
    uint64_t a = 0;
#pragma omp task shared(a)
    a = fib_of(n - 1);
    uint64_t b = fib_of(n - 2);
#pragma omp taskwait
    return a + b;
}

static void fib(void) {
    fib_done(fib_of(FIB_N));
}

static void flood(void) {
    for (size_t i = 0; i < TASK_COUNT; i++) {
#pragma omp task
        trivial_unit(i);
    }
#pragma omp taskwait
}

static void group(void) {
    for (size_t i = 0; i < GROUP_COUNT; i++) {
#pragma omp task
        five_us_unit(i);
    }
#pragma omp taskwait
}

/* A taskgroup awaits all descendants, where a taskwait awaits only the children. */
#define SPAWN(name, count, unit)                                                                   \
    static void name##_branch(size_t i) {                                                          \
        for (size_t child = first_child(i); child < children_end(i, count); child++) {             \
            PRAGMA(omp task)                                                                       \
            name##_branch(child);                                                                  \
        }                                                                                          \
        unit(i);                                                                                   \
    }                                                                                              \
    static void name(void) {                                                                       \
        PRAGMA(omp taskgroup)                                                                      \
        PRAGMA(omp task)                                                                           \
        name##_branch(0);                                                                          \
    }

SPAWN(spawn, TASK_COUNT, trivial_unit)
SPAWN(spawn_1us, GROUP_COUNT, one_us_unit)

static void chain(void) {
    for (size_t i = 0; i < TASK_COUNT; i++) {
#pragma omp task depend(inout : bench_cells[0])
        chain_unit(i);
    }
#pragma omp taskwait
}

/* A task on an edge names its own cell in place of the missing parent. */
#define LEFT(i) bench_cells[has_left(i) ? (i)-1 : (i)]
#define ABOVE(i) bench_cells[has_above(i) ? (i)-WAVE_SIDE : (i)]

static void wavefront_cells(void) {
    for (size_t i = 0; i < WAVE_COUNT; i++) {
#pragma omp task depend(in : LEFT(i), ABOVE(i)) depend(out : bench_cells[i])
        wave_unit(i);
    }
#pragma omp taskwait
}

/* One address stands for each row and each column, which keeps the runtime's table small. */
static void wavefront_lines(void) {
    for (size_t i = 0; i < WAVE_COUNT; i++) {
#pragma omp task depend(inout : bench_cells[i % WAVE_SIDE], bench_cells[WAVE_SIDE + i / WAVE_SIDE])
        wave_unit(i);
    }
#pragma omp taskwait
}

static const bench_form forms[] = {
    {JOB_PROBE, "task", in_team, probe},
    {JOB_TINY, "static", outside, tiny_static},
    {JOB_BUSY, "static", outside, busy_static},
    {JOB_TILES, "cyclic", outside, tiles_cyclic},
    {JOB_TILES, "dynamic", outside, tiles_dynamic},
    {JOB_LARGE, "static", outside, large_static},
    {JOB_LARGE, "guided", outside, large_guided},
    {JOB_WIDE, "static", outside, wide_static},
    {JOB_EVEN, "static", outside, even_static},
    {JOB_EVEN, "guided", outside, even_guided},
    {JOB_LOPSIDED, "cyclic", outside, lopsided_cyclic},
    {JOB_LOPSIDED, "dynamic", outside, lopsided_dynamic},
    {JOB_FIB, "task", in_team, fib},
    {JOB_FLOOD, "task", in_team, flood},
    {JOB_GROUP, "task", in_team, group},
    {JOB_SPAWN, "taskgroup", in_team, spawn},
    {JOB_SPAWN_1US, "taskgroup", in_team, spawn_1us},
    {JOB_CHAIN, "depend", in_team, chain},
    {JOB_WAVEFRONT, "cells", in_team, wavefront_cells},
    {JOB_WAVEFRONT, "lines", in_team, wavefront_lines},
};

int main(int argc, char **argv) {
    return bench_main(argc, argv, forms, sizeof forms / sizeof *forms);
}
