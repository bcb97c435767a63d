#include "nanothread/times.h"

#include "nanothread/library.h"
#include "nanothread/pools.h"

#include <new>

namespace dropin {
namespace {

struct Times {
    uint64_t start_ns, end_ns;
};

// Tags the tasks of record_times, whose data is a Times.
const char recorded = 0;

bool read_times(lp_task *task, Times &out) {
    if (const void *times = lp__owner_data(task, &recorded)) {
        out = *static_cast<const Times *>(times);
        return true;
    }
    return task && lp_task_times(task, &out.start_ns, &out.end_ns) == 0;
}

double ms_between(uint64_t from_ns, uint64_t to_ns) {
    return static_cast<double>(static_cast<int64_t>(to_ns - from_ns)) / 1e6;
}

} // namespace

lp_task *record_times(lp_pool *pool, uint64_t start_ns, uint64_t end_ns) {
    lp_pool *target = resolve(pool);
    void *times = target ? lp__alloc(sizeof(Times)) : nullptr;
    if (!times)
        return nullptr;
    lp__ownership ownership{};
    ownership.tag = &recorded;
    ownership.data = new (times) Times{start_ns, end_ns};
    ownership.drop = lp__free;
    lp_task *task = nullptr;
    if (lp__submit_owned(target, nullptr, nullptr, nullptr, &ownership, &task) == 0)
        lp__complete_owned(task, 0, 0, nullptr);
    else
        lp__free(times);
    return task;
}

double duration_ms(lp_task *task) {
    Times times{};
    return read_times(task, times) ? ms_between(times.start_ns, times.end_ns) : 0;
}

double start_to_start_ms(lp_task *first, lp_task *second) {
    Times from{}, to{};
    if (!read_times(first, from) || !read_times(second, to))
        return 0;
    return ms_between(from.start_ns, to.start_ns);
}

} // namespace dropin

void pool_set_profile(int on) {
    dropin::profile_all.store(on != 0, std::memory_order_relaxed);
}

int pool_profile() {
    return dropin::profile_all.load(std::memory_order_relaxed);
}
