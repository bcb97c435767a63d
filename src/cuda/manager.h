/* A manager's life: creating it, each device's first use, and destroying it. */
#pragma once

#include "cuda/state.h"

/* Checks a caller's manager and device, and starts the device's threads if need be. */
int lp__cuda_use(lp_cuda *cuda, int device, lp__gpu **out);

/* With the shared lock. Whether the caller is one of the manager's threads, or acts as one. */
bool lp__cuda_on_own_thread(const lp_cuda *cuda);
