/* Choosing a device for a job that may run on any. All locked.
 *
 * Such a job waits in the offers of every device that could run it, so one that only a busy device
 * can run holds up no other. A device takes a few at a time, and so a faster one takes more. */
#pragma once

#include "cuda/job.h"

/* For a job with needs whose parents are far enough along. True if it is taken care of; otherwise
 * it belongs in its device's queue. */
bool lp__job_seek_place(lp__job *job);
/* Gives the device offered jobs, as long as it has room. */
void lp__gpu_take_offers(lp__gpu *gpu);
/* The job is being dispatched, so it counts as in flight instead. */
void lp__job_end_pending(lp__job *job);
/* The job no longer counts against its device at all. */
void lp__job_leave_place(lp__job *job);
/* Whether a device other than its own could still run the job. */
bool lp__job_has_other_device(const lp__job *job);
/* The job's device cannot run it after all. True if another is left: then admit it again. */
bool lp__job_rule_out_device(lp__job *job);
