/* CPU tasks that use buffers. Each is an ordinary task of the pool, with one parent: the readback,
 * a job that has the caller's parents, fetches to the host and enqueues nothing itself. So a wait
 * finds all its prerequisites by their edges, and no worker waits for a copy.
 *
 * The task's own state is a second job, the host job, which no device ever sees. */
#pragma once

#include "cuda/job.h"

/* As lp__job_submit, for a job that has `callback.run` and its needs on the host. */
int lp__host_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out);
