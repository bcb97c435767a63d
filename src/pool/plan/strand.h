/* Runs the steps of a sealed plan.
 *
 * A strand is a task that counts a step's children down, goes on with one that got ready, and
 * submits further strands for the others. So a chain of steps costs one task, and no step that is
 * ready stays hidden while another runs. Each run passes through every step, even if only to skip
 * it, so it leaves every counter ready for the next. */
#pragma once

#include "pool/plan/record.h"

/* For the `start` of a run, whose inner group gets the strands. The last of them completes it. */
int lp__strands_start(lp_plan *plan, lp_task *run, void *watched);
