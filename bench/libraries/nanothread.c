/* nanothread. With libpool's drop-in in LD_PRELOAD, the same program measures that. */
#include "harness/bench.h"

#include <dlfcn.h>
#include <nanothread/nanothread.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef void callback(uint32_t index, void *payload);

static Pool *pool;

static void in_pool(bench_fn *measure) {
    pool = pool_create(bench_threads, 1);
    measure();
    pool_destroy(pool);
}

static void *host_thread(void *measure) {
    in_pool(*(bench_fn **)measure);
    return NULL;
}

/* A wait runs the oldest task of the pool, so fib nests its waits far deeper than 8 MiB allow. */
static void on_deep_stacks(bench_fn *measure) {
    pthread_attr_t deep;
    pthread_t thread;
    bool ready = pthread_attr_init(&deep) == 0 &&
                 pthread_attr_setstacksize(&deep, (size_t)128 << 20) == 0 &&
                 pthread_setattr_default_np(&deep) == 0;
    if (!ready || pthread_create(&thread, NULL, host_thread, &measure) != 0)
        bench_fail("a thread with a deep stack starts");
    pthread_join(thread, NULL);
    pthread_attr_destroy(&deep);
}

static Task *submit(callback *run, void *payload, Task *const *parents, uint32_t parent_count) {
    return task_submit_dep(pool, (const Task *const *)parents, parent_count, 1, run, payload, 0,
                           NULL, 1, 0);
}

static void probe_task(uint32_t index, void *payload) {
    (void)index;
    (void)payload;
    probe_unit();
}

static void probe(void) {
    task_release(submit(probe_task, NULL, NULL, 0));
}

/* nanothread has no automatic grain. Each loop comes with a call per unit, and in blocks. */
#define LOOP(name, count, unit, blocks_per_thread)                                                 \
    static void name##_call(uint32_t index, void *payload) {                                       \
        (void)payload;                                                                             \
        unit(index);                                                                               \
    }                                                                                              \
    static void name##_units(void) {                                                               \
        task_submit_and_wait(pool, count, name##_call, NULL);                                      \
    }                                                                                              \
    static void name##_block(uint32_t index, void *payload) {                                      \
        size_t size = (size_t)payload, begin = index * size;                                       \
        size_t end = begin + size < (count) ? begin + size : (count);                              \
        for (size_t i = begin; i < end; i++)                                                       \
            unit(i);                                                                               \
    }                                                                                              \
    static void name##_blocks(void) {                                                              \
        uint32_t size = ((count)-1) / (bench_threads * (blocks_per_thread)) + 1;                   \
        task_submit_and_wait(pool, ((count)-1) / size + 1, name##_block, (void *)(size_t)size);    \
    }

LOOP(tiny, SMALL_COUNT, trivial_unit, 1)
LOOP(busy, SMALL_COUNT, busy_unit, 1)
LOOP(tiles, TILE_COUNT, tile_unit, 128)
LOOP(large, LARGE_COUNT, trivial_unit, 8)
LOOP(wide, WIDE_COUNT, wide_unit, 1)
LOOP(even, (EVEN_PER_THREAD * bench_threads), five_us_unit, 1)
LOOP(lopsided, (LOPSIDED_PER_THREAD * bench_threads), lopsided_unit, 32)

/* Replaces the n that `payload` points to with fib(n). */
static void fib_task(uint32_t index, void *payload) {
    uint64_t *n = payload;
    if (*n < 2)
        return;
    uint64_t a = *n - 1, b = *n - 2;
    Task *task = submit(fib_task, &a, NULL, 0);
    fib_task(index, &b);
    task_wait_and_release(task);
    *n = a + b;
}

static void fib(void) {
    uint64_t n = FIB_N;
    fib_task(0, &n);
    fib_done(n);
}

#define TASK(name, unit)                                                                           \
    static void name(uint32_t index, void *payload) {                                              \
        (void)index;                                                                               \
        unit((size_t)payload);                                                                     \
    }

TASK(flood_task, trivial_unit)
TASK(group_task, five_us_unit)
TASK(chain_task, chain_unit)
TASK(wave_task, wave_unit)

/* There is no wait for a group or a whole pool, so every handle is kept. Whoever submits a task
 * writes its entry. */
static Task *tasks[TASK_COUNT];

static void submit_range(callback *run, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        tasks[i] = submit(run, (void *)i, NULL, 0);
}

/* In a tree, a task's handle is there by its turn, because its submitter was awaited earlier. */
static void await_in_order(size_t count) {
    for (size_t i = 0; i < count; i++)
        task_wait_and_release(tasks[i]);
}

static void flood(void) {
    submit_range(flood_task, 0, TASK_COUNT);
    await_in_order(TASK_COUNT);
}

static void group(void) {
    submit_range(group_task, 0, GROUP_COUNT);
    await_in_order(GROUP_COUNT);
}

#define SPAWN(name, count, unit)                                                                   \
    static void name##_task(uint32_t index, void *payload) {                                       \
        (void)index;                                                                               \
        size_t i = (size_t)payload;                                                                \
        submit_range(name##_task, first_child(i), children_end(i, count));                         \
        unit(i);                                                                                   \
    }                                                                                              \
    static void name(void) {                                                                       \
        submit_range(name##_task, 0, 1);                                                           \
        await_in_order(count);                                                                     \
    }

SPAWN(spawn, TASK_COUNT, trivial_unit)
SPAWN(spawn_1us, GROUP_COUNT, one_us_unit)

static void chain(void) {
    Task *last = NULL;
    for (size_t i = 0; i < TASK_COUNT; i++) {
        Task *parent = last;
        last = submit(chain_task, (void *)i, &parent, 1);
        task_release(parent);
    }
    task_wait_and_release(last);
}

static void wavefront(void) {
    Task *row[WAVE_SIDE] = {NULL};
    for (size_t i = 0; i < WAVE_COUNT; i++) {
        size_t x = i % WAVE_SIDE;
        Task *parents[2] = {row[x], has_left(i) ? row[x - 1] : NULL};
        row[x] = submit(wave_task, (void *)i, parents, 2);
        task_release(parents[0]);
    }
    for (size_t x = WAVE_SIDE; x-- > 0;)
        task_wait_and_release(row[x]);
}

static const bench_form forms[] = {
    {JOB_PROBE, "submit", in_pool, probe},
    {JOB_TINY, "units", in_pool, tiny_units},
    {JOB_TINY, "blocks", in_pool, tiny_blocks},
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
    {JOB_FIB, "submit", on_deep_stacks, fib},
    {JOB_FLOOD, "submit", in_pool, flood},
    {JOB_GROUP, "submit", in_pool, group},
    {JOB_SPAWN, "submit", in_pool, spawn},
    {JOB_SPAWN_1US, "submit", in_pool, spawn_1us},
    {JOB_CHAIN, "submit", in_pool, chain},
    {JOB_WAVEFRONT, "submit", in_pool, wavefront},
};

/* The loader only warns about a library that it cannot preload. */
static void check_preload(void) {
    const char *preload = getenv("LD_PRELOAD");
    Dl_info found;
    if (preload && strstr(preload, "libnanothread"))
        bench_check(dladdr(dlsym(RTLD_DEFAULT, "task_submit_dep"), &found) &&
                        strstr(preload, found.dli_fname),
                    "the preloaded nanothread is the one in use");
}

int main(int argc, char **argv) {
    check_preload();
    return bench_main(argc, argv, forms, sizeof forms / sizeof *forms);
}
