/* A pool's counters: sums over its thread states, which outlive the pool and are never set back. */
#pragma once

#include <pool/pool.h>

/* Makes the counters read 0. Call it under the control lock, or in a forked child. */
void lp__counters_restart(lp_pool *pool);
