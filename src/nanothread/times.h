// The times of profiled tasks.
#pragma once

#include "nanothread/abi.h"

#include <atomic>

namespace dropin {

// What pool_set_profile was last given. Any thread writes it; it guards no other data.
inline std::atomic<bool> profile_all{false};

// Makes a finished task that stands for work which the caller did between two readings of
// lp__now_ns(). NULL, which also counts as finished, if memory has run out.
lp_task *record_times(lp_pool *pool, uint64_t start_ns, uint64_t end_ns);

// 0 unless the task was profiled and has finished.
double duration_ms(lp_task *task);

// Negative if `second` started first, and 0 unless both were profiled.
double start_to_start_ms(lp_task *first, lp_task *second);

} // namespace dropin
