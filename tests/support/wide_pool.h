/* Pools that believe in a CPU for each of their threads, whatever the machine has. A suite that
 * uses them is linked with WIDE_POOLS of mk/check.mk. */
#ifndef TESTS_SUPPORT_WIDE_POOL_H
#define TESTS_SUPPORT_WIDE_POOL_H

#include "support/tasks.h"

lp_pool *new_wide_pool(unsigned threads);

/* Returns once every worker of the pool is stuck at the gate. */
void hold_workers(lp_pool *wide, struct gate *gate);

#endif
