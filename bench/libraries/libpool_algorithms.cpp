#include "libpool_algorithms.h"

#include "harness/bench.h"

#include <pool/algorithm.hpp>

void sort_keys(lp_pool *pool) {
    lp::sort(pool, bench_keys, bench_keys + bench_key_count);
}

void scan_keys(lp_pool *pool) {
    lp::inclusive_scan(pool, bench_keys, bench_keys + bench_key_count, bench_sums);
}
