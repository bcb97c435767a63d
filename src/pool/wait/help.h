/* Helping with one task, without running anything that is unrelated to it. */
#pragma once

#include "pool/wait/helper.h"

/* Runs the task if it is ready, its unstarted blocks, or what it has submitted. Returns whether it
 * made progress, so that the caller should look again before sleeping. */
bool lp__help_task(lp__helper *helper, lp_task *task);
