/* An edge between two devices ties both to the shared domain, from the child's submission until it
 * no longer looks at its parents. A device with no ties goes back to its own lock. */
#pragma once

#include "cuda/job.h"

/* Without any lock, as `parent` is added to the job's `parents`. */
void lp__job_tie(lp__job *job, const lp__job *parent);
/* Locked. Undoes all of those calls. */
void lp__job_untie(const lp__job *job);

/* Locked, and afterwards too, but perhaps with another lock. */
void lp__gpu_leave_shared_if_untied(lp__gpu *gpu);
