/* NVTX ranges, for a profiler that has asked for them through NVTX_INJECTION64_PATH. */
#pragma once

#include <stdbool.h>

/* Attaches the profiler, once for the process. True if it takes ranges; only then call the rest. */
bool lp__nvtx_attach(void);

void lp__nvtx_push(const char *text);
void lp__nvtx_pop(void);
