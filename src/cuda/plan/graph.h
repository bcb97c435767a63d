/* A batch as a CUDA graph on one device. Except for destroying, these are for the enqueuing thread,
 * in that device's context, and `job` is the batch's job in this run. */
#pragma once

#include "cuda/plan/step.h"

typedef struct lp__graph lp__graph;

/* Why a call here has failed. */
typedef struct lp__graph_failure {
    const lp__gpu_step *step; /* the one to blame, or NULL if the driver has refused the graph */
    lp__cuda_error *error;    /* for lp__free; may be NULL */
} lp__graph_failure;

/* Makes and instantiates the graph for the inputs as they are now. It calls the batch's callbacks,
 * and enqueues nothing. */
int lp__graph_create(const lp__job *job, lp__graph **out, lp__graph_failure *failure);

/* Gives each kernel whose inputs have changed its new arguments. `*stale` is set if the graph has
 * to be made again instead, or this has failed. */
int lp__graph_update(lp__graph *graph, const lp__batch *batch, bool *stale,
                     lp__graph_failure *failure);

int lp__graph_launch(const lp__graph *graph, lp_cuda_stream stream);

/* On any thread, without any lock. */
void lp__graph_destroy(lp__graph *graph);
/* For lp_cuda_destroy, once no other thread is left. */
void lp__graphs_destroy_all(lp_cuda *cuda);
