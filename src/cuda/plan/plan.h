/* Ties a plan to the manager of its GPU steps. Either may go first. The plan keeps its buffers
 * alive, and its runs take their place among the users of the ordered ones. */
#pragma once

#include "base/hash.h"
#include "cuda/memory/history.h"
#include "cuda/plan/step.h"

/* Under the manager's order lock, except for `merged`. */
struct lp__plan_buffer {
    lp__hash_link link;
    lp__plan_buffer *next;
    lp_cuda_buffer *buffer;
    lp__history history;      /* among the plan's steps */
    bool used, reads, writes; /* by a run as a whole: it reads if its first use does */
    uint32_t merged;          /* 0, or while a batch is built, 1 more than its claim's index */
};

struct lp__gpu_plan {
    lp_plan *plan;
    size_t gpu_count;

    /* Under plan.c's lock. */
    lp_cuda *cuda; /* NULL once it is being destroyed */
    lp__hash_link by_plan;
    lp__list_link in_manager;

    /* Under the manager's order lock. */
    lp__hash_table by_buffer;
    lp__plan_buffer *buffers;
    size_t buffer_count;
};

/* Gives the plan's recording, which the plan owns, and makes it for the first step. */
int lp__gpu_plan_of(lp_cuda *cuda, lp_plan *plan, lp__gpu_plan **out);
/* Has the plan's runs follow the earlier users of its ordered buffers. */
int lp__gpu_plan_order_runs(lp__gpu_plan *recording);
/* With the order lock. NULL if out of memory. */
lp__plan_buffer *lp__gpu_plan_buffer(lp__gpu_plan *recording, lp_cuda_buffer *buffer);

/* The manager, which then lasts until it is left; or NULL if it has gone with all that it had. */
lp_cuda *lp__gpu_plan_enter(lp__gpu_plan *recording);
void lp__gpu_plan_leave(lp_cuda *cuda);

/* For lp_cuda_destroy. Waits for one unfinished run of its plans, and sets `*found` if there was
 * one. */
int lp__gpu_plans_await_run(lp_cuda *cuda, bool *found);
/* After this, no plan submits a job to the manager or touches it. */
void lp__gpu_plans_close(lp_cuda *cuda);
