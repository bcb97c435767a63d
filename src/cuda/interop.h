/* Edges to and from the application's own streams.
 *
 * An import is a job for work that the application has enqueued. It has only an event, and takes
 * none of our streams and no room, so it holds up nothing but its children. */
#pragma once

#include "cuda/job.h"

/* Each submits an import, as lp__job_submit does. */
int lp__import_stream(lp__gpu *gpu, lp_cuda_stream stream, const lp_cuda_task_options *options,
                      lp_task **out);
int lp__import_event(lp__gpu *gpu, lp_cuda_event event, const lp_cuda_task_options *options,
                     lp_task **out);
