/* The driver calls that do one job's own work, or its callback that makes them. */
#pragma once

#include "cuda/job.h"

/* For the enqueuing thread, in the device's context. Puts the work in the job's stream. If that
 * fails, `*error` may get the reason, for lp__free. Not for a batch or an import. */
int lp__job_work(lp__job *job, lp__cuda_error **error);

/* The same for a recorded step, as part of its batch's job and in `stream`. */
static inline int lp__job_work_as(lp__job *step, const lp__job *batch, lp__stream *stream,
                                  lp__cuda_error **error) {
    step->gpu = batch->gpu;
    step->task = batch->task;
    step->stream = stream;
    return lp__job_work(step, error);
}
