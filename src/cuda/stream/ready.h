/* When a job is ready for its device's queue. All locked. */
#pragma once

#include "cuda/job.h"

/* Queues the job, or has it wait for a parent or for a device, which will then do so. */
void lp__job_admit(lp__job *job);
void lp__jobs_admit_all(lp__jobs *waiters);
void lp__gpu_take_injector(lp__gpu *gpu);

/* The job may not wait on the GPU, so it waits on the host for one of its running parents. */
void lp__job_hold(lp__job *job);
/* Puts a held job at the front of its queue, although that parent still runs. */
void lp__job_end_hold(lp__job *job);
