// The calls that differ between ABI generations. This file alone is compiled once for each.
#include "nanothread/abi.h"
#include "nanothread/pools.h"
#include "nanothread/submit.h"
#include "nanothread/times.h"

const uint32_t dropin::callers_in_size = LP_GENERATION >= 14 ? 1 : 0;

namespace {

uint32_t workers_for(uint32_t size) {
    return size == 0 || size == LP_AUTOMATIC_SIZE ? size : size - dropin::callers_in_size;
}

} // namespace

lp_pool *pool_create(uint32_t size, int flush_to_zero) {
    return dropin::create_pool(workers_for(size), flush_to_zero != 0);
}

uint32_t pool_size(lp_pool *pool) {
    return dropin::count_workers(pool) + dropin::callers_in_size;
}

// An idle worker parks within microseconds, whatever `start_parked` says.
void pool_set_size(lp_pool *pool, uint32_t size LP_SINCE_1_4(, int /*start_parked*/)) {
    dropin::set_workers(pool, workers_for(size));
}

lp_task *task_submit_dep(lp_pool *pool, lp_task *const *parents, uint32_t parent_count,
                         uint32_t units, lp__unit_fn *run, void *payload, uint32_t payload_size,
                         lp__deleter_fn *deleter, int always_async LP_SINCE_1_2(, int profile)) {
    return dropin::submit({pool, parents, parents ? parent_count : 0, units, run, payload,
                           payload_size, deleter, always_async != 0, LP_SINCE_1_2(profile != 0)});
}

lp__milliseconds task_time(lp_task *task) {
    return static_cast<lp__milliseconds>(dropin::duration_ms(task));
}

double task_time_rel(lp_task *first, lp_task *second) {
    const double gap = dropin::start_to_start_ms(first, second);
    return LP_GENERATION >= 14 && gap < 0 ? 0 : gap;
}
