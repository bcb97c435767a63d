/* Jobs that copy: a transfer to or from the host, or a copy between device addresses.
 *
 * Unpinned memory passes through the stream's pinned staging buffer, a chunk at a time. A host
 * function in the stream moves each chunk, so the transfer keeps its place among the GPU's work and
 * no thread of ours waits for it. Where nothing can be pinned, the driver gets pageable memory. */
#pragma once

#include "cuda/job.h"

/* The bytes from the start of the first row to the end of the last. */
static inline size_t lp__rows_span(const lp_cuda_rows *rows, size_t pitch) {
    return (rows->height - 1) * pitch + rows->width;
}

static inline lp_cuda_rows lp__one_row(size_t size) {
    return (lp_cuda_rows){size, 1, size, size};
}

/* There is at least one row, and both pitches are filled in. */
int lp__transfer_create(lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                        char *host, lp_cuda_ptr device, lp_cuda_rows rows, lp__job **out);
int lp__copy_create(lp__gpu *gpu, const lp_cuda_task_options *options, lp__device_copy copy,
                    lp__job **out);

/* In the device's context. The context in which the application has pinned all of the transfer's
 * host memory, or NULL. */
lp__cu_context lp__transfer_pinned_in(const lp__job *job);
/* On the submit thread. Chooses the route of an unpinned transfer. */
lp__route lp__transfer_route(lp__job *job);
/* What a staged transfer has left, in the chunks that count against max_in_flight. */
size_t lp__transfer_chunks(const lp__job *job);
int lp__transfer_enqueue(lp__job *job);
/* For the enqueuing thread. Gives the source's context, and asks for access to it if that is
 * wanted. */
int lp__copy_reach_source(const lp__job *job, lp__cu_context *out);
int lp__copy_enqueue(lp__job *job);
/* For any retired job, on either thread. Afterwards no host function touches it or its memory. */
void lp__transfer_end(lp__job *job);
