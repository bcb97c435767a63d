/* A job's dealings with the scheduler: its task, its parents, and its cleanup. */
#pragma once

#include "cuda/job.h"

/* Makes the job's task and hands the job to its device. If that is refused, the job is freed. */
int lp__job_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out);

/* Refuses a recorded step as the parent of a task that is not being recorded. */
int lp__job_check_parents(const lp_cuda_task_options *options);

/* The job of a GPU task, or NULL. */
lp__job *lp__job_of(lp_task *task);

/* Runs a watched job's cleanup, which may free GPU memory, and then lets lp_cuda_destroy go on. */
void lp__job_clean_up(void *job, int status);
