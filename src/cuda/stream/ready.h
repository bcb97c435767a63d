/* When a job is ready for its device's queue. All locked. */
#pragma once

#include "cuda/job.h"

/* Queues the job, or has it wait for a parent or for a device, which will then do so. */
void lp__job_admit(lp__job *job);
void lp__jobs_admit_all(lp__jobs *waiters);
void lp__gpu_take_injector(lp__gpu *gpu);
