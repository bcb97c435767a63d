/* Enqueuing a batch's job: as a graph where that can be, and otherwise step by step in the job's
 * stream. All of these are for the enqueuing thread. */
#pragma once

#include "cuda/job.h"

/* In the device's context. A failure that is one step's is given to the task in that step's name.
 */
int lp__batch_enqueue(lp__job *job, lp__cuda_error **error);
/* Whether that would take only a few quick calls, and run no callback. */
bool lp__batch_is_quick(const lp__job *job);
/* In the device's context. Loads the kernels, which shows whether the device can run them. */
int lp__batch_load(const lp__job *job);
