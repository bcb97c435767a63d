/* The end of a job: completing its task, and letting go of what it held. */
#pragma once

#include "cuda/job.h"

/* Completes the tasks of retired jobs. Locked, but it unlocks meanwhile. */
void lp__jobs_finish(lp__gpu *gpu, lp__jobs *retired);

/* For a job whose submission was refused: releases its parents and its kernel. */
void lp__job_abandon(const lp__job *job);
