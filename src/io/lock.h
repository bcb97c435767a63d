/* The one mutex of src/io. It guards all state there, and callers hold it, unless a comment says
 * otherwise. It is never held across a file system call, a callback, the log or lp_release. */
#pragma once

#include "base/os/futex.h"

#include <pool/io.h>

#define LP_MILLISECOND UINT64_C(1000000)

extern lp_io_options lp__io_options; /* as given: 0 stands for the default */

void lp__io_lock(void);
void lp__io_unlock(void);

/* A condition variable that starts zeroed, so that it needs no set-up, even after a fork. */
typedef struct lp__condition {
    LP_ATOMIC(uint32_t) count;
    unsigned sleepers;
} lp__condition;

/* Drops the lock meanwhile, and may return for no reason. */
void lp__condition_wait(lp__condition *condition, uint64_t deadline_ns);
void lp__condition_wake(lp__condition *condition);
