/* The units of work that every library runs, and the checks of their results. */
#include "harness.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

enum {
    BUSY_ROUNDS = 80, /* about 150 ns on a Zen 3 core */
    ROUNDS_PER_US = BUSY_ROUNDS * 1000 / 150,
    LIGHT_ROUNDS = 16 * BUSY_ROUNDS,
    CLUSTER_BEGIN = 96,
    CLUSTER_SIZE = 64,
    /* The cluster holds nine times the work of all the other tiles. */
    HEAVY_ROUNDS = 9 * (TILE_COUNT - CLUSTER_SIZE) / CLUSTER_SIZE * LIGHT_ROUNDS
};

static_assert(CELL_COUNT >= LARGE_COUNT, "the largest job has a cell for each unit");

alignas(CACHE_LINE) volatile uint32_t bench_cells[CELL_COUNT];

static uint64_t fib_total; /* written by the caller of the steps */

/* Written by the probe's task, and cleared by its submitter. */
static struct {
    alignas(CACHE_LINE) _Atomic(uint64_t) time;
    pthread_t thread;
} started;

void probe_unit(void) {
    uint64_t now = now_ns();
    started.thread = pthread_self();
    atomic_store_explicit(&started.time, now, memory_order_release); /* pairs with probe() */
}

uint64_t probe(bench_fn *step, bool yield) {
    atomic_store(&started.time, 0);
    uint64_t submitted = now_ns();
    step();
    uint64_t time;
    /* Pairs with the store in probe_unit(). */
    while ((time = atomic_load_explicit(&started.time, memory_order_acquire)) == 0)
        if (yield)
            sched_yield();
    bench_check(!pthread_equal(started.thread, pthread_self()), "another thread starts the task");
    return time - submitted;
}

/* Xorshift: each round needs the one before. The result is odd, so that its multiples differ. */
static uint32_t churn(size_t i, unsigned rounds) {
    uint32_t x = (uint32_t)i + 1;
    for (unsigned round = 0; round < rounds; round++) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
    }
    return x | 1;
}

static uint32_t busy_value(size_t i) {
    return churn(i, BUSY_ROUNDS);
}

static uint32_t tile_value(size_t i) {
    bool heavy = i >= CLUSTER_BEGIN && i < CLUSTER_BEGIN + CLUSTER_SIZE;
    return churn(i, heavy ? HEAVY_ROUNDS : LIGHT_ROUNDS);
}

static uint32_t wide_value(size_t i) {
    (void)i;
    return 1;
}

static uint32_t one_us_value(size_t i) {
    return churn(i, ROUNDS_PER_US);
}

static uint32_t five_us_value(size_t i) {
    return churn(i, 5 * ROUNDS_PER_US);
}

/* The second sixteenth of the units holds 80% of the work. */
static uint32_t lopsided_value(size_t i) {
    size_t sixteenth = bench_threads * LOPSIDED_PER_THREAD / 16;
    bool heavy = i >= sixteenth && i < 2 * sixteenth;
    return churn(i, (heavy ? 60 : 1) * ROUNDS_PER_US);
}

void busy_unit(size_t i) {
    bench_cells[i * CELLS_PER_LINE] += busy_value(i);
}

void tile_unit(size_t i) {
    bench_cells[i * CELLS_PER_LINE] += tile_value(i);
}

void one_us_unit(size_t i) {
    bench_cells[i * CELLS_PER_LINE] += one_us_value(i);
}

void five_us_unit(size_t i) {
    bench_cells[i * CELLS_PER_LINE] += five_us_value(i);
}

void lopsided_unit(size_t i) {
    bench_cells[i * CELLS_PER_LINE] += lopsided_value(i);
}

void fib_done(uint64_t result) {
    fib_total += result;
}

static uint64_t fibonacci(unsigned n) {
    uint64_t current = 0, next = 1;
    while (n--) {
        next += current;
        current = next - current;
    }
    return current;
}

size_t job_items(bench_job job) {
    switch (job) {
    case JOB_LARGE:
        return LARGE_COUNT;
    case JOB_FIB:
    case JOB_FIB_SUBMIT:
        return fibonacci(FIB_N + 1) - 1;
    case JOB_FLOOD:
    case JOB_HANDLES:
    case JOB_SPAWN:
    case JOB_CHAIN:
    case JOB_CHAIN_AGAIN:
        return TASK_COUNT;
    case JOB_WAVEFRONT:
    case JOB_WAVE_AGAIN:
        return WAVE_COUNT;
    default:
        return 1;
    }
}

static void check_counts(size_t count, uint32_t steps) {
    for (size_t i = 0; i < LARGE_COUNT; i++)
        bench_check(bench_cells[i] == (i < count ? steps : 0), "each unit runs once, in order");
}

static void check_values(size_t count, uint32_t (*value)(size_t), uint32_t steps) {
    for (size_t i = 0; i < count; i++)
        bench_check(bench_cells[i * CELLS_PER_LINE] == steps * value(i), "each unit runs once");
}

void job_check(bench_job job, uint64_t steps) {
    switch (job) {
    case JOB_PROBE: /* probe() checks every step */
        break;
    case JOB_TINY:
        check_counts(SMALL_COUNT, (uint32_t)steps);
        break;
    case JOB_BUSY:
        check_values(SMALL_COUNT, busy_value, (uint32_t)steps);
        break;
    case JOB_TILES:
        check_values(TILE_COUNT, tile_value, (uint32_t)steps);
        break;
    case JOB_WIDE:
        check_values(WIDE_COUNT, wide_value, (uint32_t)steps);
        break;
    case JOB_EVEN:
        check_values(bench_threads * EVEN_PER_THREAD, five_us_value, (uint32_t)steps);
        break;
    case JOB_LOPSIDED:
        check_values(bench_threads * LOPSIDED_PER_THREAD, lopsided_value, (uint32_t)steps);
        break;
    case JOB_GROUP:
        check_values(GROUP_COUNT, five_us_value, (uint32_t)steps);
        break;
    case JOB_SPAWN_1US:
        check_values(GROUP_COUNT, one_us_value, (uint32_t)steps);
        break;
    case JOB_SORT:
        keys_check_sorted();
        break;
    case JOB_SCAN:
        keys_check_sums();
        break;
    case JOB_FIB:
    case JOB_FIB_SUBMIT:
        bench_check(fib_total == steps * fibonacci(FIB_N), "fib gives the Fibonacci number");
        break;
    case JOB_LARGE:
    case JOB_FLOOD:
    case JOB_HANDLES:
    case JOB_SPAWN:
    case JOB_CHAIN:
    case JOB_CHAIN_AGAIN:
    case JOB_WAVEFRONT:
    case JOB_WAVE_AGAIN:
        check_counts(job_items(job), (uint32_t)steps);
        break;
    }
}
