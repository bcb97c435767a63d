/* pthreadpool, which has loops and no tasks. */
#include "harness/bench.h"

#include <pthreadpool.h>

static pthreadpool_t pool;

static void in_pool(bench_fn *measure) {
    pool = pthreadpool_create(bench_threads);
    bench_check(pool != NULL, "pthreadpool creates its pool");
    measure();
    pthreadpool_destroy(pool);
}

static size_t block_size(size_t count, size_t blocks_per_thread) {
    return (count - 1) / (bench_threads * blocks_per_thread) + 1;
}

/* pthreadpool has no automatic grain. Each loop comes with a call per unit, and in blocks. */
#define LOOP(name, count, unit, blocks_per_thread)                                                 \
    static void name##_call(void *context, size_t i) {                                             \
        (void)context;                                                                             \
        unit(i);                                                                                   \
    }                                                                                              \
    static void name##_units(void) {                                                               \
        pthreadpool_parallelize_1d(pool, name##_call, NULL, count, 0);                             \
    }                                                                                              \
    static void name##_block(void *context, size_t begin, size_t size) {                           \
        (void)context;                                                                             \
        for (size_t i = begin; i < begin + size; i++)                                              \
            unit(i);                                                                               \
    }                                                                                              \
    static void name##_blocks(void) {                                                              \
        pthreadpool_parallelize_1d_tile_1d(pool, name##_block, NULL, count,                        \
                                           block_size(count, blocks_per_thread), 0);               \
    }

LOOP(tiny, SMALL_COUNT, trivial_unit, 1)
LOOP(busy, SMALL_COUNT, busy_unit, 1)
LOOP(tiles, TILE_COUNT, tile_unit, 128)
LOOP(large, LARGE_COUNT, trivial_unit, 8)
LOOP(wide, WIDE_COUNT, wide_unit, 1)
LOOP(even, (EVEN_PER_THREAD * bench_threads), five_us_unit, 1)
LOOP(lopsided, (LOPSIDED_PER_THREAD * bench_threads), lopsided_unit, 32)

/* For the last loop of a frame: the flag sends the workers to sleep without spinning first. */
static void tiny_yield(void) {
    pthreadpool_parallelize_1d_tile_1d(pool, tiny_block, NULL, SMALL_COUNT,
                                       block_size(SMALL_COUNT, 1), PTHREADPOOL_FLAG_YIELD_WORKERS);
}

static const bench_form forms[] = {
    {JOB_TINY, "units", in_pool, tiny_units},
    {JOB_TINY, "blocks", in_pool, tiny_blocks},
    {JOB_TINY, "yield", in_pool, tiny_yield},
    {JOB_BUSY, "units", in_pool, busy_units},
    {JOB_BUSY, "blocks", in_pool, busy_blocks},
    {JOB_TILES, "units", in_pool, tiles_units},
    {JOB_TILES, "blocks", in_pool, tiles_blocks},
    {JOB_LARGE, "units", in_pool, large_units},
    {JOB_LARGE, "blocks", in_pool, large_blocks},
    {JOB_WIDE, "units", in_pool, wide_units},
    {JOB_WIDE, "blocks", in_pool, wide_blocks},
    {JOB_EVEN, "units", in_pool, even_units},
    {JOB_EVEN, "blocks", in_pool, even_blocks},
    {JOB_LOPSIDED, "units", in_pool, lopsided_units},
    {JOB_LOPSIDED, "blocks", in_pool, lopsided_blocks},
};

int main(int argc, char **argv) {
    return bench_main(argc, argv, forms, sizeof forms / sizeof *forms);
}
