/* Submitting the job that does a step or a batch in one run. */
#pragma once

#include "pool/layer.h"

/* For lp__step_type. */
int lp__step_submit(void *step, const lp__step_start *start, lp_task **out);
int lp__batch_submit(void *batch, const lp__step_start *start, lp_task **out);
