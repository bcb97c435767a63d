// Turns a nanothread submission into a libpool task.
#pragma once

#include "nanothread/abi.h"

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

} // namespace dropin
