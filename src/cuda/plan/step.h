/* What a plan keeps of its GPU steps.
 *
 *   record.c     Each step is a job that is never submitted, with its arguments copied.
 *   batch.c      When the plan is sealed, connected steps for one device become a batch.
 *   start.c      In each run, a batch is submitted as one job, and a lone step as a copy.
 *   replay.c     A batch's job goes out as a graph (graph.c), or step by step in one stream.
 *   plan.c       Ties the plan to its manager, and to the order of its buffers.
 *
 * Runs follow each other, so one thread at a time uses a step or a batch. */
#pragma once

#include "cuda/job.h"

typedef struct lp__gpu_plan lp__gpu_plan;

/* A plan's hold on one buffer. */
typedef struct lp__plan_buffer lp__plan_buffer;

typedef struct lp__gpu_step {
    lp__gpu_plan *recording;
    lp__job *job;         /* its manager, device, kernel and buffers may be gone: see plan.h */
    const void *original; /* what the job's copy of `arg` is reset to after each run */
    size_t arg_size;
    const void *source; /* of an upload from the plan's values, which the job's host memory gets */
    size_t source_size;
    const char *values; /* the plan's, as far as the kernel's arguments reach into them; or NULL */
    size_t values_size;
    bool roams;                 /* more than one device could run it */
    bool is_node;               /* it can be part of a graph */
    lp__plan_buffer *buffers[]; /* one for each of the job's claims */
} lp__gpu_step;

/* Bytes on which a node of the graph depends, and which may differ from run to run. */
typedef struct lp__graph_input {
    const void *bytes;
    uint32_t size, step;
} lp__graph_input;

/* A step's claim gets its address from one of the batch's. */
typedef struct lp__address_link {
    lp__claim *claim;
    uint32_t merged, step;
} lp__address_link;

/* Fixed, unless noted. */
struct lp__batch {
    lp__gpu_plan *recording;
    lp__gpu *gpu;                     /* one that can run it */
    lp__needs *needs;                 /* what each run's job gets a copy of; or NULL */
    lp__gpu_step **steps, **uploads;  /* all in order, and those that have a `source` */
    uint32_t *first_parent, *parents; /* step i has those from its first to step i + 1's */
    lp__graph_input *inputs;          /* in the order of their steps, as are the links */
    lp__address_link *links;
    size_t count, upload_count, input_count, input_bytes, link_count;
    bool all_nodes, copies_across;
    bool checked;               /* for conflicts; its first run */
    bool graph_refused;         /* by the driver; the enqueuing thread */
    struct lp__graph *graphs[]; /* for each device, or NULL; likewise */
};

static inline unsigned lp__step_claim_count(const lp__gpu_step *step) {
    return step->job->needs ? step->job->needs->claim_count : 0;
}

/* Before an upload is enqueued: the block of values is not pinned, and may change meanwhile. */
static inline void lp__step_stage(const lp__gpu_step *step) {
    if (step->source)
        __builtin_memcpy(step->job->transfer.host, step->source, step->source_size);
}
