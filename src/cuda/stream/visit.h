/* Keeping a manager alive for a thread that nothing else makes lp_cuda_destroy wait for: one that
 * waits for a task, or runs a barrier's cleanup. */
#pragma once

#include "cuda/job.h"

/* Without any lock. False if the job is retired, and so its manager may be gone. */
bool lp__visit_manager(const lp__job *job);
void lp__leave_manager(lp_cuda *cuda);

/* For lp_cuda_destroy, once every job is retired. */
void lp__cuda_await_visitors(lp_cuda *cuda);
