/* nanothread's ABI, in the generation LP_GENERATION. exports.map says which calls each one has.
 * Valid as C and as C++.
 *
 * A nanothread pool is an lp_pool and a nanothread task is an lp_task, with nothing in between. */
#pragma once

#include <pool/pool.h>

/* The first Dr.Jit version with this ABI, without its dot: 04, 10, 12 or 14. */
#ifndef LP_GENERATION
#define LP_GENERATION 14
#endif

#if LP_GENERATION >= 10
typedef double lp__milliseconds;
#else
typedef float lp__milliseconds;
#endif

#if LP_GENERATION >= 12
#define LP_SINCE_1_2(...) __VA_ARGS__
#else
#define LP_SINCE_1_2(...)
#endif

#if LP_GENERATION >= 14
#define LP_SINCE_1_4(...) __VA_ARGS__
#else
#define LP_SINCE_1_4(...)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef void lp__unit_fn(uint32_t index, void *payload);
typedef void lp__deleter_fn(void *payload);

/* As a pool's size: choose one. */
#define LP_AUTOMATIC_SIZE UINT32_MAX

LP_API uint32_t core_count(void);
LP_API uint32_t performance_core_count(void);

/* A size counts the workers, and since 1.4 the caller too. */
LP_API lp_pool *pool_create(uint32_t size, int flush_to_zero);
LP_API uint32_t pool_size(lp_pool *pool);
LP_API void pool_set_size(lp_pool *pool, uint32_t size LP_SINCE_1_4(, int start_parked));

LP_API void pool_destroy(lp_pool *pool);
LP_API uint32_t pool_thread_id(void);
LP_API void pool_work_until(lp_pool *pool, bool (*done)(void *), void *arg);
LP_API void pool_set_profile(int on);
LP_API int pool_profile(void);

LP_API lp_task *task_submit_dep(lp_pool *pool, lp_task *const *parents, uint32_t parent_count,
                                uint32_t units, lp__unit_fn *run, void *payload,
                                uint32_t payload_size, lp__deleter_fn *deleter,
                                int always_async LP_SINCE_1_2(, int profile));

LP_API void task_retain(lp_task *task);
LP_API void task_release(lp_task *task);
LP_API void task_wait(lp_task *task);
LP_API void task_wait_and_release(lp_task *task);
LP_API bool task_query(lp_task *task);

/* From the task's start to its end. */
LP_API lp__milliseconds task_time(lp_task *task);

/* Milliseconds from the start of `first` to the start of `second`. Since 1.4, at least 0. */
LP_API double task_time_rel(lp_task *first, lp_task *second);

#ifdef __cplusplus
}
#endif
