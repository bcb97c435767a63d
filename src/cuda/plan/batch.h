/* Making a batch of steps when their plan is sealed, and freeing it. Neither needs the manager. */
#pragma once

#include "cuda/plan/step.h"
#include "pool/layer.h"

/* For lp__step_type. */
int lp__batch_build(const lp__batch_step *steps, size_t count, void **out);
void lp__batch_free(void *batch);
