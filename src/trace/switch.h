/* Turning tracking and the trace on and off: by a call, by the environment, at exit and at fork. */
#pragma once

#include "base/atomic.h"

/* Bits of lp__tracking. */
enum {
    LP_TRACK_UNDECIDED = 1, /* the environment has not been read */
    LP_TRACK_FOR_TRACE = 2,
    LP_TRACK_FOR_DUMPS = 4,
    LP_TRACK_FOR_STALLS = 8
};

/* Written under the control lock. It publishes nothing, so every access is relaxed. */
extern LP_ATOMIC(unsigned) lp__tracking;

static inline bool lp__may_be_tracking(void) {
    return lp__load(&lp__tracking, LP_RELAXED) != 0;
}

static inline bool lp__is_tracking(void) {
    return lp__load(&lp__tracking, LP_RELAXED) > LP_TRACK_UNDECIDED;
}

/* LP_STALL_SECONDS, or 0. Set once, under the control lock; it publishes nothing. */
extern LP_ATOMIC(uint64_t) lp__stall_seconds;

/* Reads the environment if that is still due. Call lp__process_prepare first, and hold no lock. */
void lp__tracking_prepare(void);
