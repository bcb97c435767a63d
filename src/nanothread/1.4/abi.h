/* The ABI of Dr.Jit 1.4 and 1.5, in which a pool's size counts the caller. Valid as C and as C++.
 */
#ifndef LP_NANOTHREAD_1_4_ABI_H
#define LP_NANOTHREAD_1_4_ABI_H

#include "nanothread/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

LP_API lp_pool *pool_create(uint32_t size, int flush_to_zero);
LP_API uint32_t pool_size(lp_pool *pool);
LP_API void pool_set_size(lp_pool *pool, uint32_t size, int start_parked);

LP_API lp_task *task_submit_dep(lp_pool *pool, lp_task *const *parents, uint32_t parent_count,
                                uint32_t units, lp__unit_fn *run, void *payload,
                                uint32_t payload_size, lp__deleter_fn *deleter, int always_async,
                                int profile);

/* Milliseconds from the task's start to its end. */
LP_API double task_time(lp_task *task);

#ifdef __cplusplus
}
#endif

#endif
