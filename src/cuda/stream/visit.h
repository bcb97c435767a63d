/* Keeping a manager alive for a thread that nothing else makes lp_cuda_destroy wait for: one that
 * waits for a task, or runs a barrier's cleanup. */
#pragma once

#include "cuda/job.h"

/* Without any lock. Gives the device that counts the visit, or NULL if the job is retired, and so
 * its manager may be gone. */
lp__gpu *lp__visit_manager(const lp__job *job);
void lp__leave_manager(lp__gpu *visited);

/* For lp_cuda_destroy, once every job is retired. */
void lp__cuda_await_visitors(lp_cuda *cuda);
