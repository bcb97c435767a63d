// Taskflow 4. Built twice, because its optional pool of tasks helps some forms and slows others.
#include "harness/bench.h"

#include <taskflow/algorithm/for_each.hpp>
#include <taskflow/algorithm/scan.hpp>
#include <taskflow/algorithm/sort.hpp>
#include <taskflow/taskflow.hpp>

namespace {

tf::Executor *executor;

// Only workers run Taskflow's tasks, so most forms are fastest with one of them as the caller.
void in_worker(bench_fn *measure) {
    executor = new tf::Executor(bench_threads);
    executor->async(measure).get();
    delete executor;
}

void with_workers(bench_fn *measure, unsigned workers) {
    executor = new tf::Executor(workers);
    measure();
    delete executor;
}

// The caller submits while the workers run.
void beside(bench_fn *measure) {
    with_workers(measure, std::max(bench_threads - 1, 1U));
}

// The caller sleeps while the workers run.
void outside(bench_fn *measure) {
    with_workers(measure, bench_threads);
}

void run(tf::Taskflow &graph) {
    if (executor->this_worker())
        executor->corun(graph);
    else
        executor->run(graph).wait();
}

void probe() {
    executor->silent_async([] { probe_unit(); });
}

// Whether a loop's count is that of the whole loop, or of each thread's part.
enum Scale { FIXED, PER_THREAD };

// The loop's one task is built once and run again and again.
template <size_t count, void unit(size_t), class Partitioner, Scale scale = FIXED> void loop() {
    static tf::Taskflow graph;
    auto body = [](const tf::IndexRange<size_t> &range) {
        for (size_t i = range.begin(), end = range.end(); i < end; i++)
            unit(i);
    };
    size_t units = scale == PER_THREAD ? count * bench_threads : count;
    if (graph.empty())
        graph.for_each_by_index(tf::IndexRange<size_t>(0, units, 1), body, Partitioner());
    run(graph);
}

uint64_t fib_of(uint64_t n) {
    if (n < 2)
        return n;
    uint64_t a = 0;
    tf::TaskGroup group = executor->task_group();
    group.silent_async([n, &a] { a = fib_of(n - 1); });
    uint64_t b = fib_of(n - 2);
    group.corun();
    return a + b;
}

void fib() {
    fib_done(fib_of(FIB_N));
}

template <size_t count, void unit(size_t)> void flood_async() {
    for (size_t i = 0; i < count; i++)
        executor->silent_async([i] { unit(i); });
    executor->wait_for_all();
}

void flood_graph() {
    tf::Taskflow graph;
    for (size_t i = 0; i < TASK_COUNT; i++)
        graph.emplace([i] { trivial_unit(i); });
    run(graph);
}

void group_inside() {
    tf::TaskGroup group = executor->task_group();
    for (size_t i = 0; i < GROUP_COUNT; i++)
        group.silent_async([i] { five_us_unit(i); });
    group.corun();
}

template <size_t count, void unit(size_t), class Owner> void add_branch(Owner *owner, size_t i) {
    owner->silent_async([owner, i] {
        for (size_t child = first_child(i); child < children_end(i, count); child++)
            add_branch<count, unit>(owner, child);
        unit(i);
    });
}

template <size_t count, void unit(size_t)> void spawn_async() {
    add_branch<count, unit>(executor, 0);
    executor->wait_for_all();
}

template <size_t count, void unit(size_t)> void spawn_group() {
    tf::TaskGroup group = executor->task_group();
    add_branch<count, unit>(&group, 0);
    group.corun();
}

void chain_async() {
    tf::TaskGroup group = executor->task_group();
    tf::AsyncTask last;
    for (size_t i = 0; i < TASK_COUNT; i++)
        last = group.silent_dependent_async([i] { chain_unit(i); }, &last, &last + 1);
    group.corun();
}

void add_chain(tf::Taskflow &graph) {
    tf::Task last;
    for (size_t i = 0; i < TASK_COUNT; i++) {
        tf::Task task = graph.emplace([i] { chain_unit(i); });
        if (i > 0)
            last.precede(task);
        last = task;
    }
}

void wavefront_async() {
    tf::TaskGroup group = executor->task_group();
    tf::AsyncTask row[1 + WAVE_SIDE]; // the first stays empty, as the parent of the left edge
    for (size_t i = 0; i < WAVE_COUNT; i++) {
        tf::AsyncTask *parents = &row[i % WAVE_SIDE];
        parents[1] = group.silent_dependent_async([i] { wave_unit(i); }, parents, parents + 2);
    }
    group.corun();
}

void add_wavefront(tf::Taskflow &graph) {
    tf::Task row[WAVE_SIDE];
    for (size_t i = 0; i < WAVE_COUNT; i++) {
        size_t x = i % WAVE_SIDE;
        tf::Task task = graph.emplace([i] { wave_unit(i); });
        if (has_left(i))
            row[x - 1].precede(task);
        if (has_above(i))
            row[x].precede(task);
        row[x] = task;
    }
}

template <void add(tf::Taskflow &)> void anew() {
    tf::Taskflow graph;
    add(graph);
    run(graph);
}

template <void add(tf::Taskflow &)> void again() {
    static tf::Taskflow graph;
    if (graph.empty())
        add(graph);
    run(graph);
}

void sort() {
    tf::Taskflow graph;
    graph.sort(bench_keys, bench_keys + bench_key_count);
    run(graph);
}

void scan() {
    tf::Taskflow graph;
    graph.inclusive_scan(bench_keys, bench_keys + bench_key_count, bench_sums, std::plus<>());
    run(graph);
}

using Dynamic = tf::DynamicPartitioner<>;
using Guided = tf::GuidedPartitioner<>;
using Static = tf::StaticPartitioner<>;

#ifdef TF_ENABLE_TASK_POOL
#define BUILD "+pool"
#else
#define BUILD ""
#endif

const bench_form forms[] = {
    {JOB_PROBE, "async", beside, probe},
    {JOB_PROBE, "async-inside", in_worker, probe},
    {JOB_TINY, "static", in_worker, loop<SMALL_COUNT, trivial_unit, Static>},
    {JOB_TINY, "guided", in_worker, loop<SMALL_COUNT, trivial_unit, Guided>},
    {JOB_BUSY, "static", in_worker, loop<SMALL_COUNT, busy_unit, Static>},
    {JOB_BUSY, "guided", in_worker, loop<SMALL_COUNT, busy_unit, Guided>},
    {JOB_TILES, "dynamic", in_worker, loop<TILE_COUNT, tile_unit, Dynamic>},
    {JOB_LARGE, "static", in_worker, loop<LARGE_COUNT, trivial_unit, Static>},
    {JOB_LARGE, "guided", in_worker, loop<LARGE_COUNT, trivial_unit, Guided>},
    {JOB_WIDE, "static", in_worker, loop<WIDE_COUNT, wide_unit, Static>},
    {JOB_WIDE, "guided", in_worker, loop<WIDE_COUNT, wide_unit, Guided>},
    {JOB_EVEN, "static", in_worker, loop<EVEN_PER_THREAD, five_us_unit, Static, PER_THREAD>},
    {JOB_EVEN, "guided", in_worker, loop<EVEN_PER_THREAD, five_us_unit, Guided, PER_THREAD>},
    {JOB_LOPSIDED, "dynamic", in_worker,
     loop<LOPSIDED_PER_THREAD, lopsided_unit, Dynamic, PER_THREAD>},
    {JOB_FIB, "group" BUILD, in_worker, fib},
    {JOB_FLOOD, "async" BUILD, beside, flood_async<TASK_COUNT, trivial_unit>},
    {JOB_FLOOD, "graph" BUILD, outside, flood_graph},
    {JOB_GROUP, "async" BUILD, outside, flood_async<GROUP_COUNT, five_us_unit>},
    {JOB_GROUP, "group" BUILD, in_worker, group_inside},
    {JOB_SPAWN, "async" BUILD, outside, spawn_async<TASK_COUNT, trivial_unit>},
    {JOB_SPAWN, "group" BUILD, in_worker, spawn_group<TASK_COUNT, trivial_unit>},
    {JOB_SPAWN_1US, "async" BUILD, outside, spawn_async<GROUP_COUNT, one_us_unit>},
    {JOB_SPAWN_1US, "group" BUILD, in_worker, spawn_group<GROUP_COUNT, one_us_unit>},
    {JOB_CHAIN, "async" BUILD, in_worker, chain_async},
    {JOB_CHAIN, "graph" BUILD, in_worker, anew<add_chain>},
    {JOB_WAVEFRONT, "async" BUILD, in_worker, wavefront_async},
    {JOB_WAVEFRONT, "graph" BUILD, in_worker, anew<add_wavefront>},
    {JOB_CHAIN_AGAIN, "graph" BUILD, in_worker, again<add_chain>},
    {JOB_WAVE_AGAIN, "graph" BUILD, in_worker, again<add_wavefront>},
    {JOB_SORT, "sort", in_worker, sort},
    {JOB_SCAN, "scan", in_worker, scan},
};

} // namespace

int main(int argc, char **argv) {
    return bench_main(argc, argv, forms, std::size(forms));
}
