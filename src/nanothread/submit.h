// Turns a nanothread submission into a libpool task.
#pragma once

#include "nanothread/abi.h"

#include <atomic>

namespace dropin {

struct Submission {
    lp_pool *pool;
    lp_task *const *parents;
    uint32_t parent_count;
    uint32_t units;
    lp__unit_fn *run;
    void *payload;
    uint32_t payload_size;
    lp__deleter_fn *deleter;
    bool always_async;
    bool profile = false;
};

// Returns NULL, or throws what a unit threw, if the work was done on the spot.
lp_task *submit(const Submission &job);

// Whether any task has been submitted that may run on release, which few processes ever do. The
// submitter sets it, and whatever hands the task to another thread carries it along.
inline std::atomic<bool> any_unattended{false};

// Whether nobody else would run this task if its handle were released now.
bool runs_on_release(lp_task *task);

} // namespace dropin
