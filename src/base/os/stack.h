/* How much of the calling thread's stack is left. */
#pragma once

#include "base/atomic.h"

/* The frame address below which lp__stack_is_low has to look closer. */
extern LP_THREAD_LOCAL uintptr_t lp__stack_mark;

bool lp__stack_check(uintptr_t here);

/* Whether less than a quarter is left. False on a stack that is not the thread's own. */
static inline bool lp__stack_is_low(void) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    return here < lp__stack_mark && lp__stack_check(here);
}
