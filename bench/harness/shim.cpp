#include "shim.h"

#include <benchmark/benchmark.h>

struct shim_state {
    benchmark::State &state;
};

namespace {

shim_fn *body;

void run_body(benchmark::State &state) {
    shim_state wrapped{state};
    body(&wrapped);
}

auto *const only_benchmark = benchmark::RegisterBenchmark("", run_body);

auto *configure(const char *name, shim_fn *fn) {
    body = fn;
    return only_benchmark->Name(name);
}

} // namespace

void shim_init(int *argc, char **argv) {
    benchmark::Initialize(argc, argv);
}

void shim_run_timed(const char *name, shim_fn *fn, double seconds) {
    configure(name, fn)->UseRealTime()->MinTime(seconds);
    benchmark::RunSpecifiedBenchmarks();
}

void shim_run_sampled(const char *name, shim_fn *fn, size_t iterations) {
    configure(name, fn)->UseManualTime()->Iterations(
        static_cast<benchmark::IterationCount>(iterations));
    benchmark::RunSpecifiedBenchmarks();
}

bool shim_keep_running(shim_state *state) {
    return state->state.KeepRunning();
}

void shim_set_time(shim_state *state, double nanoseconds) {
    state->state.SetIterationTime(nanoseconds * 1e-9);
}

void shim_set_counter(shim_state *state, const char *name, double value) {
    state->state.counters[name] = value;
}
