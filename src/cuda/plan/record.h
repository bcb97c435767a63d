/* Recording a GPU task as a step of a plan. */
#pragma once

#include "cuda/job.h"

/* As lp__job_submit, for options that have a `plan`. `given` is the caller's `args` for a kernel,
 * and its `arg` for a callback. */
int lp__job_record(lp__job *job, const lp_cuda_task_options *options, const void *given,
                   lp_task **out);
