/* The driver calls that put one job in its stream. One thread at a time does this for a device. */
#pragma once

#include "cuda/job.h"

/* Locked, but it unlocks for the calls. In the device's context. The lock has been held since the
 * job's stream was chosen. */
void lp__job_enqueue(lp__job *job, lp__jobs *retired);
