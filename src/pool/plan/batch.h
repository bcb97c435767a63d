/* Fuses the connected steps of a layer into batches, when a plan is sealed. */
#pragma once

#include "pool/plan/record.h"

/* Under the plan's lock. Sets `first[n]` to the step that stands for step n: the first of its
 * batch, or else itself. After an error the plan has no batch. */
int lp__plan_fuse(lp_plan *plan, uint32_t *first);
