/* The driver calls that put one job in its stream. One thread at a time does this for a device. */
#pragma once

#include "cuda/driver/context.h"
#include "cuda/job.h"

/* Locked, but it unlocks for the calls. The lock has been held since the job's stream was chosen.
 * If need be it enters the device's context through `guard`, for the caller to leave. */
void lp__job_enqueue(lp__job *job, lp__gpu_guard *guard, lp__jobs *retired);
