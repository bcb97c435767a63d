/* Learning when a device's jobs are done. We poll events, because the driver calls no host function
 * after a fault, and a blocking wait covers only one stream.
 *
 * A busy submit thread polls between its jobs, which saves two thread switches for every batch. The
 * poller stands by meanwhile, and takes over when that thread sleeps or is stuck in a call. */
#pragma once

#include "cuda/state.h"

void *lp__poller_main(void *gpu);

/* Locked, but it unlocks for the queries. In the device's context. Looks at every stream once,
 * unless another thread is polling. */
void lp__gpu_poll(lp__gpu *gpu, lp__jobs *retired);
