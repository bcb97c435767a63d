/* Enqueuing a batch's job: as a graph where that can be, and otherwise step by step in the job's
 * stream. All of these are for the enqueuing thread. */
#pragma once

#include "cuda/job.h"

/* In the device's context. A failure that is one step's makes that the job's `culprit`. */
int lp__batch_enqueue(lp__job *job, lp__cuda_error **error);
/* Likewise. Loads the kernels, which shows whether the device can run them. */
int lp__batch_load(lp__job *job);
/* Whether enqueuing would take only a few quick calls, and run no callback. */
bool lp__batch_is_quick(const lp__job *job);
