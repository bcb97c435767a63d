/* Creating and destroying a device's streams and events. */
#pragma once

#include "cuda/state.h"

/* Creates those that are still missing. On the submit thread, in the device's context. */
int lp__gpu_open(lp__gpu *gpu);
void lp__gpu_close(lp__gpu *gpu);
