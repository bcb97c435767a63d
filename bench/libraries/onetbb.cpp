// oneTBB.
#include "harness/bench.h"

#include <deque>
#include <functional>
#include <iterator>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_invoke.h>
#include <oneapi/tbb/parallel_scan.h>
#include <oneapi/tbb/parallel_sort.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

namespace {

tbb::task_group *group;

void in_arena(bench_fn *measure) {
    tbb::global_control limit(tbb::global_control::max_allowed_parallelism, bench_threads);
    tbb::task_arena arena(static_cast<int>(bench_threads));
    arena.execute([measure] {
        tbb::task_group tasks;
        group = &tasks;
        measure();
        tasks.wait();
        group = nullptr;
    });
}

void probe_run() {
    group->run([] { probe_unit(); });
}

void probe_enqueue() {
    tbb::this_task_arena::enqueue([] { probe_unit(); });
}

// Whether a loop's count is that of the whole loop, or of each thread's part.
enum Scale { FIXED, PER_THREAD };

// A context that is kept spares each loop the setting up of its own.
template <size_t count, void unit(size_t), class Partitioner, Scale scale = FIXED> void loop() {
    static Partitioner partitioner;
    static tbb::task_group_context context;
    auto body = [](const tbb::blocked_range<size_t> &range) {
        for (size_t i = range.begin(), end = range.end(); i < end; i++)
            unit(i);
    };
    size_t units = scale == PER_THREAD ? count * bench_threads : count;
    tbb::parallel_for(tbb::blocked_range<size_t>(0, units), body, partitioner, context);
}

// parallel_invoke keeps its tasks on the stack. A task_group for each call is slower.
uint64_t fib_of(uint64_t n, tbb::task_group_context &context) {
    if (n < 2)
        return n;
    uint64_t a = 0, b = 0;
    tbb::parallel_invoke([&] { a = fib_of(n - 1, context); }, [&] { b = fib_of(n - 2, context); },
                         context);
    return a + b;
}

void fib() {
    tbb::task_group_context context;
    fib_done(fib_of(FIB_N, context));
}

template <size_t count, void unit(size_t)> void flood() {
    for (size_t i = 0; i < count; i++)
        group->run([i] { unit(i); });
    group->wait();
}

template <size_t count, void unit(size_t)> void branch(size_t i) {
    for (size_t child = first_child(i); child < children_end(i, count); child++)
        group->run([child] { branch<count, unit>(child); });
    unit(i);
}

template <size_t count, void unit(size_t)> void spawn() {
    group->run([] { branch<count, unit>(0); });
    group->wait();
}

using Message = tbb::flow::continue_msg;
using Node = tbb::flow::continue_node<Message>;
// Runs inside its parent's call, so a long chain of these would overflow the stack.
using LightNode = tbb::flow::continue_node<Message, tbb::flow::lightweight>;

// A chain is a wavefront of one row.
template <class NodeType, size_t count, size_t width, void unit(size_t)> struct Flow {
    Flow() {
        for (size_t i = 0; i < count; i++) {
            NodeType &node = nodes.emplace_back(graph, [i](const Message &) noexcept { unit(i); });
            if (i % width != 0)
                make_edge(nodes[i - 1], node);
            if (i >= width)
                make_edge(nodes[i - width], node);
        }
    }

    void run() {
        nodes.front().try_put(Message());
        graph.wait_for_all();
    }

    tbb::flow::graph graph;
    std::deque<NodeType> nodes;
};

using Chain = Flow<Node, TASK_COUNT, TASK_COUNT, chain_unit>;
using Wave = Flow<Node, WAVE_COUNT, WAVE_SIDE, wave_unit>;
using LightWave = Flow<LightNode, WAVE_COUNT, WAVE_SIDE, wave_unit>;

template <class Graph> void anew() {
    Graph().run();
}

// It is never destroyed, since its arena ends before the statics do.
template <class Graph> void again() {
    static auto *const graph = new Graph;
    graph->run();
}

void sort() {
    tbb::parallel_sort(bench_keys, bench_keys + bench_key_count);
}

// Each pass has a loop of its own, so that the first is vectorized.
template <class Partitioner, size_t grain> void scan() {
    auto body = [](const tbb::blocked_range<size_t> &range, uint32_t sum, bool is_final) {
        if (is_final)
            for (size_t i = range.begin(), end = range.end(); i < end; i++)
                bench_sums[i] = sum += bench_keys[i];
        else
            for (size_t i = range.begin(), end = range.end(); i < end; i++)
                sum += bench_keys[i];
        return sum;
    };
    tbb::parallel_scan(tbb::blocked_range<size_t>(0, bench_key_count, grain), uint32_t{0}, body,
                       std::plus<>(), Partitioner());
}

using Affinity = tbb::affinity_partitioner;
using Auto = tbb::auto_partitioner;
using Simple = tbb::simple_partitioner;
using Static = tbb::static_partitioner;

const bench_form forms[] = {
    {JOB_PROBE, "run", in_arena, probe_run},
    {JOB_PROBE, "enqueue", in_arena, probe_enqueue},
    {JOB_TINY, "static", in_arena, loop<SMALL_COUNT, trivial_unit, Static>},
    {JOB_TINY, "auto", in_arena, loop<SMALL_COUNT, trivial_unit, Auto>},
    {JOB_BUSY, "static", in_arena, loop<SMALL_COUNT, busy_unit, Static>},
    {JOB_BUSY, "auto", in_arena, loop<SMALL_COUNT, busy_unit, Auto>},
    {JOB_TILES, "auto", in_arena, loop<TILE_COUNT, tile_unit, Auto>},
    {JOB_TILES, "simple", in_arena, loop<TILE_COUNT, tile_unit, Simple>},
    {JOB_LARGE, "static", in_arena, loop<LARGE_COUNT, trivial_unit, Static>},
    {JOB_LARGE, "auto", in_arena, loop<LARGE_COUNT, trivial_unit, Auto>},
    {JOB_LARGE, "affinity", in_arena, loop<LARGE_COUNT, trivial_unit, Affinity>},
    {JOB_WIDE, "static", in_arena, loop<WIDE_COUNT, wide_unit, Static>},
    {JOB_WIDE, "auto", in_arena, loop<WIDE_COUNT, wide_unit, Auto>},
    {JOB_WIDE, "affinity", in_arena, loop<WIDE_COUNT, wide_unit, Affinity>},
    {JOB_EVEN, "static", in_arena, loop<EVEN_PER_THREAD, five_us_unit, Static, PER_THREAD>},
    {JOB_EVEN, "auto", in_arena, loop<EVEN_PER_THREAD, five_us_unit, Auto, PER_THREAD>},
    {JOB_EVEN, "affinity", in_arena, loop<EVEN_PER_THREAD, five_us_unit, Affinity, PER_THREAD>},
    {JOB_LOPSIDED, "auto", in_arena, loop<LOPSIDED_PER_THREAD, lopsided_unit, Auto, PER_THREAD>},
    {JOB_LOPSIDED, "simple", in_arena,
     loop<LOPSIDED_PER_THREAD, lopsided_unit, Simple, PER_THREAD>},
    {JOB_LOPSIDED, "affinity", in_arena,
     loop<LOPSIDED_PER_THREAD, lopsided_unit, Affinity, PER_THREAD>},
    {JOB_FIB, "invoke", in_arena, fib},
    {JOB_FLOOD, "run", in_arena, flood<TASK_COUNT, trivial_unit>},
    {JOB_GROUP, "run", in_arena, flood<GROUP_COUNT, five_us_unit>},
    {JOB_SPAWN, "run", in_arena, spawn<TASK_COUNT, trivial_unit>},
    {JOB_SPAWN_1US, "run", in_arena, spawn<GROUP_COUNT, one_us_unit>},
    {JOB_CHAIN, "flow", in_arena, anew<Chain>},
    {JOB_WAVEFRONT, "flow", in_arena, anew<Wave>},
    {JOB_WAVEFRONT, "light", in_arena, anew<LightWave>},
    {JOB_CHAIN_AGAIN, "flow", in_arena, again<Chain>},
    {JOB_WAVE_AGAIN, "flow", in_arena, again<Wave>},
    {JOB_WAVE_AGAIN, "light", in_arena, again<LightWave>},
    {JOB_SORT, "sort", in_arena, sort},
    {JOB_SCAN, "auto", in_arena, scan<Auto, 1>},
    {JOB_SCAN, "simple", in_arena, scan<Simple, 32768>},
};

} // namespace

int main(int argc, char **argv) {
    return bench_main(argc, argv, forms, std::size(forms));
}
