/* Noticing that two tasks use a buffer in no order, and that one of them writes it.
 *
 * A job is a live user from when only GPU parents hold it back until it is retired. Whatever orders
 * two jobs on the host, be it a task or a wait, keeps them from being live together. So two that
 * are can only be ordered by edges on the GPU, which the manager's flight list shows, or through
 * the application's streams, for which any lp_cuda_stream_wait_task in between is taken as proof.
 */
#pragma once

#include "cuda/job.h"

/* Locked. The job becomes a live user of its buffers, unless it is one or is sure to fail. */
void lp__conflicts_begin(lp__job *job);
/* Locked. */
void lp__conflicts_end(lp__job *job);
/* Locked, but it unlocks to log what lp__conflicts_begin has found. */
void lp__conflicts_report(lp__job *job);

/* Locked. The log line for two unordered users, for lp__free. NULL if the buffer has had one. */
char *lp__conflict_text(lp_cuda_buffer *buffer, const lp__job *first, const lp__job *second);
