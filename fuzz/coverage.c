/* libFuzzer's usual counters are plain increments inside the instrumented code, and clang 14's
 * ThreadSanitizer reports them as races. So the code calls these hooks instead (the linker's --wrap
 * leads here), which keep the counters with relaxed atomics. */
#include "stress/base.h"

void __sanitizer_cov_8bit_counters_init(void *begin, void *end);

static atomic_uchar counters[1 << 16];

void __wrap___sanitizer_cov_trace_pc_guard_init(uint32_t *begin, uint32_t *end) {
    size_t count = (size_t)(end - begin);
    REQUIRE(count <= COUNT_OF(counters), "harness", "%zu edges are too many to count", count);
    for (size_t i = 0; i < count; i++)
        begin[i] = (uint32_t)i;
    __sanitizer_cov_8bit_counters_init(counters, counters + count);
}

/* It counts to 1 only: with threads, how often an edge was taken is mostly noise. */
void __wrap___sanitizer_cov_trace_pc_guard(const uint32_t *guard) {
    if (!peek(&counters[*guard]))
        poke(&counters[*guard], 1);
}
