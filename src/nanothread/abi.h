/* The calls of nanothread that mean the same in every ABI generation that has them. A generation is
 * a folder with the remaining calls and a list of its exports. Valid as C and as C++.
 *
 * A nanothread pool is an lp_pool and a nanothread task is an lp_task, with nothing in between. */
#ifndef LP_NANOTHREAD_ABI_H
#define LP_NANOTHREAD_ABI_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void lp__unit_fn(uint32_t index, void *payload);
typedef void lp__deleter_fn(void *payload);

/* As a pool's size: choose one. */
#define LP_AUTOMATIC_SIZE UINT32_MAX

LP_API uint32_t core_count(void);
LP_API uint32_t performance_core_count(void);

LP_API void pool_destroy(lp_pool *pool);
LP_API uint32_t pool_thread_id(void);
LP_API void pool_work_until(lp_pool *pool, bool (*done)(void *), void *arg);
LP_API void pool_set_profile(int on);
LP_API int pool_profile(void);

LP_API void task_retain(lp_task *task);
LP_API void task_release(lp_task *task);
LP_API void task_wait(lp_task *task);
LP_API void task_wait_and_release(lp_task *task);
LP_API bool task_query(lp_task *task);

/* Milliseconds from the start of `first` to the start of `second`. */
LP_API double task_time_rel(lp_task *first, lp_task *second);

#ifdef __cplusplus
}
#endif

#endif
