/* libpool, through its public API and with default options. */
#include "harness/bench.h"
#include "libpool_algorithms.h"

#include <pool/pool.h>

static lp_pool *pool;

static void require(int status) {
    bench_check(status == 0, "every call of libpool returns 0");
}

static void in_pool(bench_fn *measure) {
    require(lp_pool_create(&(lp_pool_options){.threads = bench_threads}, &pool));
    measure();
    require(lp_pool_destroy(pool));
}

static int probe_task(void *arg) {
    (void)arg;
    probe_unit();
    return 0;
}

static void probe(void) {
    require(lp_submit(pool, probe_task, NULL, NULL, NULL));
}

#define LOOP(name, count, unit)                                                                    \
    static int name##_range(void *arg, size_t begin, size_t end) {                                 \
        (void)arg;                                                                                 \
        for (size_t i = begin; i < end; i++)                                                       \
            unit(i);                                                                               \
        return 0;                                                                                  \
    }                                                                                              \
    static void name(void) {                                                                       \
        require(lp_for(pool, count, name##_range, NULL, NULL));                                    \
    }

LOOP(tiny, SMALL_COUNT, trivial_unit)
LOOP(busy, SMALL_COUNT, busy_unit)
LOOP(tiles, TILE_COUNT, tile_unit)
LOOP(large, LARGE_COUNT, trivial_unit)
LOOP(wide, WIDE_COUNT, wide_unit)
LOOP(even, (EVEN_PER_THREAD * bench_threads), five_us_unit)
LOOP(lopsided, (LOPSIDED_PER_THREAD * bench_threads), lopsided_unit)

/* Both replace the n that `arg` points to with fib(n). */

static int fib_by_join(void *arg) {
    uint64_t *n = arg;
    if (*n < 2)
        return 0;
    uint64_t a = *n - 1, b = *n - 2;
    int status = lp_join(pool, fib_by_join, &a, fib_by_join, &b);
    *n = a + b;
    return status;
}

static int fib_by_submit(void *arg) {
    uint64_t *n = arg;
    if (*n < 2)
        return 0;
    uint64_t a = *n - 1, b = *n - 2;
    lp_task *task;
    require(lp_submit(pool, fib_by_submit, &a, NULL, &task));
    require(fib_by_submit(&b));
    require(lp_wait(task));
    lp_release(task);
    *n = a + b;
    return 0;
}

static void fib_join(void) {
    uint64_t n = FIB_N;
    require(fib_by_join(&n));
    fib_done(n);
}

static void fib_submit(void) {
    uint64_t n = FIB_N;
    require(fib_by_submit(&n));
    fib_done(n);
}

#define TASK(name, unit)                                                                           \
    static int name(void *index) {                                                                 \
        unit((size_t)index);                                                                       \
        return 0;                                                                                  \
    }

TASK(flood_task, trivial_unit)
TASK(group_task, five_us_unit)
TASK(chain_task, chain_unit)
TASK(wave_task, wave_unit)

static void flood(void) {
    for (size_t i = 0; i < TASK_COUNT; i++)
        require(lp_submit(pool, flood_task, (void *)i, NULL, NULL));
    require(lp_pool_wait(pool));
}

static void handles(void) {
    static lp_task *tasks[TASK_COUNT];
    for (size_t i = 0; i < TASK_COUNT; i++)
        require(lp_submit(pool, flood_task, (void *)i, NULL, &tasks[i]));
    for (size_t i = 0; i < TASK_COUNT; i++) {
        require(lp_wait(tasks[i]));
        lp_release(tasks[i]);
    }
}

/* The caller of the steps writes this, while no member of the group is unfinished. */
static lp_task_options in_group;

static void run_group(lp_fn *task, size_t count) {
    require(lp_group_create(&in_group.group));
    for (size_t i = 0; i < count; i++)
        require(lp_submit(pool, task, (void *)i, &in_group, NULL));
    require(lp_group_wait(in_group.group));
    lp_group_release(in_group.group);
}

static void group(void) {
    run_group(group_task, GROUP_COUNT);
}

#define SPAWN(name, count, unit)                                                                   \
    static int name##_task(void *index) {                                                          \
        size_t i = (size_t)index;                                                                  \
        for (size_t child = first_child(i); child < children_end(i, count); child++)               \
            require(lp_submit(pool, name##_task, (void *)child, &in_group, NULL));                 \
        unit(i);                                                                                   \
        return 0;                                                                                  \
    }                                                                                              \
    static void name(void) {                                                                       \
        run_group(name##_task, 1);                                                                 \
    }

SPAWN(spawn, TASK_COUNT, trivial_unit)
SPAWN(spawn_1us, GROUP_COUNT, one_us_unit)

/* Both submit their tasks, or record them if `plan` is set, and return the last one. */

static lp_task *add_chain(lp_plan *plan) {
    lp_task *last = NULL, *parent;
    const lp_task_options options = {.after = &parent, .after_count = 1, .plan = plan};
    for (size_t i = 0; i < TASK_COUNT; i++) {
        parent = last;
        require(lp_submit(pool, chain_task, (void *)i, &options, &last));
        lp_release(parent);
    }
    return last;
}

static lp_task *add_wavefront(lp_plan *plan) {
    lp_task *row[WAVE_SIDE] = {NULL}, *parents[2];
    const lp_task_options options = {.after = parents, .after_count = 2, .plan = plan};
    for (size_t i = 0; i < WAVE_COUNT; i++) {
        size_t x = i % WAVE_SIDE;
        parents[0] = row[x];
        parents[1] = has_left(i) ? row[x - 1] : NULL;
        require(lp_submit(pool, wave_task, (void *)i, &options, &row[x]));
        lp_release(parents[0]);
    }
    for (size_t x = 0; x < WAVE_SIDE - 1; x++)
        lp_release(row[x]);
    return row[WAVE_SIDE - 1];
}

static void await(lp_task *task) {
    require(lp_wait(task));
    lp_release(task);
}

static void replay(lp_task *add(lp_plan *)) {
    static lp_plan *plan;
    if (!plan) {
        require(lp_plan_create(pool, &plan));
        lp_release(add(plan));
    }
    lp_task *run;
    require(lp_plan_submit(plan, NULL, &run));
    await(run);
}

#define GRAPH(name)                                                                                \
    static void name(void) {                                                                       \
        await(add_##name(NULL));                                                                   \
    }                                                                                              \
    static void name##_again(void) {                                                               \
        replay(add_##name);                                                                        \
    }

GRAPH(chain)
GRAPH(wavefront)

static void sort(void) {
    sort_keys(pool);
}

static void scan(void) {
    scan_keys(pool);
}

static const bench_form forms[] = {
    {JOB_PROBE, "submit", in_pool, probe},
    {JOB_TINY, "for", in_pool, tiny},
    {JOB_BUSY, "for", in_pool, busy},
    {JOB_TILES, "for", in_pool, tiles},
    {JOB_LARGE, "for", in_pool, large},
    {JOB_WIDE, "for", in_pool, wide},
    {JOB_EVEN, "for", in_pool, even},
    {JOB_LOPSIDED, "for", in_pool, lopsided},
    {JOB_FIB, "join", in_pool, fib_join},
    {JOB_FIB_SUBMIT, "submit", in_pool, fib_submit},
    {JOB_FLOOD, "submit", in_pool, flood},
    {JOB_HANDLES, "submit", in_pool, handles},
    {JOB_GROUP, "group", in_pool, group},
    {JOB_SPAWN, "group", in_pool, spawn},
    {JOB_SPAWN_1US, "group", in_pool, spawn_1us},
    {JOB_CHAIN, "submit", in_pool, chain},
    {JOB_WAVEFRONT, "submit", in_pool, wavefront},
    {JOB_CHAIN_AGAIN, "plan", in_pool, chain_again},
    {JOB_WAVE_AGAIN, "plan", in_pool, wavefront_again},
    {JOB_SORT, "sort", in_pool, sort},
    {JOB_SCAN, "scan", in_pool, scan},
};

int main(int argc, char **argv) {
    return bench_main(argc, argv, forms, sizeof forms / sizeof *forms);
}
