/* Finds steps of one batch that use a buffer in no order. To placement/conflict.c, which finds all
 * other such pairs, the batch is one job. */
#pragma once

#include "cuda/plan/step.h"

/* Logs each buffer that has such a pair. Without any lock, and with the manager entered. */
void lp__batch_check(const lp__batch *batch);
