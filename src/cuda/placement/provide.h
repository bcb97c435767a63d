/* Getting a job's buffers to where it runs. All locked. A fetch is a job that copies one buffer,
 * and has no task of its own.
 *
 * A fetch starts only when no writer of its buffer is running, its replica is valid only once it
 * has completed, and its job stays until then. So a fetch needs no edges, one that fails changes
 * nothing, and none outlives the task that the caller orders the next writer after.
 *
 * A spill is a fetch of another task's buffer, off a full device. No edge keeps that buffer's
 * writers away from it, so they wait for its end here. */
#pragma once

#include "cuda/job.h"

/* The job's submission has been accepted. */
void lp__needs_begin(lp__job *job);
/* Whether the job names its device, and nothing has to be allocated, copied or logged for it. */
bool lp__needs_are_in_place(const lp__job *job);
/* On the submit thread, which has tried to open the device with this `status`; or if the needs are
 * in place, on any enqueuing thread. Only the former unlocks meanwhile.
 * The job comes back to a queue: provided, failed, or for another try. */
void lp__job_provide(lp__job *job, int status);
/* The job's buffers are in place, and from now on it may write them. */
void lp__needs_grant(lp__job *job);
/* The job's work is enqueued, or on the host done; or that has failed, perhaps half way. */
void lp__needs_commit(lp__job *job, bool succeeded);
void lp__needs_end(lp__job *job);
void lp__fetch_end(lp__job *fetch);
