/* Choosing a job's stream and share of the window, so that ready work never queues behind a wait
 * that it does not depend on. All locked.
 *
 * A job is ready if its parents are retired. Ready copies have two streams to themselves. All other
 * jobs use the compute streams, or the urgent ones, and of each kind one is always kept free of
 * waits. A job that has to wait goes only where it depends on every wait before it. Likewise, such
 * jobs may not fill the window, and its last part is for ready jobs of high priority. */
#pragma once

#include "cuda/job.h"

/* For a prepared job whose parents are enqueued. Sets its `stream` and `waits`, and lists in its
 * device's `waits` what that stream must wait for. False if the job has to stay on the host. */
bool lp__job_choose_stream(lp__job *job);

/* How much more weight the window takes from a job like this one, whose `waits` is set. */
unsigned lp__job_room(const lp__job *job);
