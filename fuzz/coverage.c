/* libFuzzer's usual counters are plain increments inside the instrumented code, and clang 14's
 * ThreadSanitizer reports them as races. So the code calls these hooks instead (the linker's --wrap
 * leads here), which note each edge with relaxed atomics. Only libFuzzer's own thread touches the
 * counters. They count to 1: with threads, how often an edge was taken is mostly noise. */
#include "coverage.h"

#include "stress/base.h"

#define MAX_EDGES (1 << 16)

void __sanitizer_cov_8bit_counters_init(void *begin, void *end);

static atomic_bool taken[MAX_EDGES];
static uint8_t counters[MAX_EDGES];
static size_t edge_count;

void __wrap___sanitizer_cov_trace_pc_guard_init(uint32_t *begin, uint32_t *end) {
    edge_count = (size_t)(end - begin);
    REQUIRE(edge_count <= MAX_EDGES, "harness", "%zu edges are too many to count", edge_count);
    for (size_t i = 0; i < edge_count; i++)
        begin[i] = (uint32_t)i;
    __sanitizer_cov_8bit_counters_init(counters, counters + edge_count);
}

void __wrap___sanitizer_cov_trace_pc_guard(const uint32_t *guard) {
    if (!peek(&taken[*guard]))
        poke(&taken[*guard], true);
}

void coverage_report(void) {
    for (size_t i = 0; i < edge_count; i++)
        if (peek(&taken[i]))
            counters[i] = swap(&taken[i], false);
}

/* Stands in for libFuzzer's hooks on strcmp and its like, which fill a table with no regard for
 * threads. No string that the program compares comes from the input. */
void coverage_ignore_strings(void) {}
