/* The application's threads enqueue and poll for themselves, since a hand-over to one of ours takes
 * longer than a short kernel does.
 *
 * A submitter must not block. So it enqueues only a job that needs nothing loaded, created or
 * staged, and only while the device holds too little to fill a launch queue. With more in flight,
 * the device has enough to do until the submit thread runs, or the next submitter comes. */
#pragma once

#include "cuda/job.h"

/* In place of the injector. False if the job is still the caller's to push there. */
bool lp__direct_submit(lp__job *job);

/* Locked, before the job is admitted. If true, the caller has become the enqueuing thread, and must
 * then call lp__direct_end, which unlocks. */
bool lp__direct_begin(const lp__job *job);
void lp__direct_end(lp__gpu *gpu);

/* Whether the calling thread is in here for this manager, as in the log's callback. */
bool lp__direct_is_running(const lp_cuda *cuda);

/* The `poll` of a job's task; see lp__ownership. */
bool lp__direct_poll(void *job, uint64_t *since);
