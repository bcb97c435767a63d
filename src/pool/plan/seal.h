/* Turns a plan's recorded steps into the arrays that its runs go through. */
#pragma once

#include "pool/plan/record.h"

/* Under the plan's lock. After an error the plan is as it was. */
int lp__plan_seal(lp_plan *plan);
