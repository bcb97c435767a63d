/* Making a job's needs from a submission's options: the devices that could run it, and its claims
 * on buffers. */
#pragma once

#include "cuda/job.h"

/* Refuses a device that cannot run `work`. */
typedef int lp__fit_fn(const lp__gpu *gpu, void *work);

/* For `device`, which may be LP_CUDA_ANY. `fits` may be NULL. `*gpu` gets a device that could run
 * the job, and `*out` the needs, or NULL if there are none. */
int lp__needs_create(lp_cuda *cuda, int device, const lp_cuda_task_options *options,
                     lp__fit_fn *fits, void *work, lp__gpu **gpu, lp__needs **out);
/* `*gpu` gets a device whose submit thread can look after the job. */
int lp__needs_create_on_host(lp_cuda *cuda, const lp_cuda_task_options *options, lp__gpu **gpu,
                             lp__needs **out);
/* Zeroed, with room for so many claims and offers. NULL if out of memory. */
lp__needs *lp__needs_allocate(size_t claims, size_t offers);
/* Of needs that have not been submitted. The copy is not `ordered`. NULL if out of memory. */
lp__needs *lp__needs_copy(const lp__needs *recorded);
/* NULL if the buffer is not claimed, or `needs` is NULL. */
lp__claim *lp__needs_claim(const lp__needs *needs, const void *buffer);
