/* Ordered buffers outside plans: the order of submission gives a task more parents. */
#pragma once

#include "cuda/job.h"

typedef int lp__job_submit_fn(lp__job *job, const lp_cuda_task_options *options, lp_task **out);

/* Calls `submit` for a job that uses ordered buffers, with the parents that those add. Like
 * `submit`, it frees the job if that is refused. */
int lp__order_submit(lp__job *job, const lp_cuda_task_options *options, lp__job_submit_fn *submit,
                     lp_task **out);
