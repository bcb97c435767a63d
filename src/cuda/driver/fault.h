/* A sticky fault. NVIDIA does not promise that other devices survive one, so it stops the whole
 * manager. Jobs in flight still end only when their own event says so, since a healthy device may
 * be using their memory. */
#pragma once

#include "cuda/state.h"

/* Reports the fault if it is the first. Either way it returns only once the report is in the log,
 * so that no wait ends before. */
void lp__gpu_fault(lp__gpu *gpu, lp__cu_result result);
/* LP_ERR_GPU once there has been a fault. */
int lp__cuda_healthy(lp_cuda *cuda);
