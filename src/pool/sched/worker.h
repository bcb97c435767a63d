/* The workers' threads: starting them, their main loop, and leaving when the pool shrinks. */
#pragma once

#include <pool/pool.h>

/* Under the control lock. Returns the first error; the pool then has the workers that did start. */
int lp__workers_set(lp_pool *pool, unsigned count);

/* Under the control lock: tells every worker of a pool that is being destroyed to leave. */
void lp__workers_dismiss(lp_pool *pool);

/* After the dismissal, without the lock. */
void lp__workers_join(lp_pool *pool);

/* Calls worker_start or worker_stop, which may be NULL, on a worker or a spare. */
void lp__call_hook(lp_pool *pool, lp_worker_fn *hook, unsigned number);
