// All that the drop-in uses of libpool beyond its public API.
#pragma once

extern "C" {
#include "base/alloc.h"
#include "base/log.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "base/process.h"
#include "pool/layer.h"
}

namespace dropin {

// Outside a task this helps with anything, and first with what workers have submitted: one that is
// blocked in OpenEXR may have nobody else to run that.
inline int wait(lp_task *task) {
    return lp__wait_picking(task, lp__steal_oldest);
}

} // namespace dropin
