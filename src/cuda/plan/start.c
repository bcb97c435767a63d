#include "cuda/plan/start.h"

#include "cuda/module/module.h"
#include "cuda/placement/host.h"
#include "cuda/placement/needs.h"
#include "cuda/plan/check.h"
#include "cuda/plan/plan.h"
#include "cuda/task.h"

typedef int submit_fn(void *data, const lp_cuda_task_options *options, lp_task **out);

static int create_job(lp__gpu *gpu, lp__job_kind kind, const lp__needs *needs,
                      const lp_cuda_task_options *options, lp__payload *payload, lp__job **out) {
    lp__needs *copy = needs ? lp__needs_copy(needs) : NULL;
    int status = needs && !copy ? lp__cuda_pass(LP_ERR_MEMORY)
                                : lp__job_create(gpu, kind, options, payload, out);
    if (status == 0)
        (*out)->needs = copy;
    else
        lp__needs_free(copy);
    return status;
}

/* The job shares the step's arguments, except for the addresses of its buffers. */
static void copy_launch(lp__job *job, const lp__job *recorded, void **values) {
    job->launch = recorded->launch;
    lp__kernel_retain(job->launch.kernel);
    if (!job->needs)
        return;
    job->launch.values = values;
    for (unsigned i = 0; i < job->launch.count; i++) {
        size_t offset = (uintptr_t)recorded->launch.values[i] - (uintptr_t)recorded->needs;
        values[i] =
            offset < job->needs->size ? (char *)job->needs + offset : recorded->launch.values[i];
    }
}

static void copy_work(lp__job *job, const lp__job *recorded, void *payload) {
    job->route = recorded->route;
    if (job->kind == LP_JOB_KERNEL)
        copy_launch(job, recorded, payload);
    else if (job->kind == LP_JOB_CALLBACK)
        job->callback = recorded->callback;
    else if (job->kind == LP_JOB_COPY)
        job->copy = recorded->copy;
    else if (job->kind == LP_JOB_MEMSET)
        job->fill = recorded->fill;
    else
        job->transfer = recorded->transfer;
}

static int submit_step(void *data, const lp_cuda_task_options *options, lp_task **out) {
    const lp__gpu_step *step = data;
    const lp__job *recorded = step->job;
    bool has_own_values = recorded->kind == LP_JOB_KERNEL && recorded->needs;
    lp__payload payload = {has_own_values ? recorded->launch.count * sizeof(void *) : 0, NULL};
    lp__job *job;
    int status =
        create_job(recorded->gpu, recorded->kind, recorded->needs, options, &payload, &job);
    if (status)
        return status;
    copy_work(job, recorded, payload.bytes);
    lp__step_stage(step);
    bool on_host = job->needs && job->needs->on_host;
    return on_host ? lp__host_submit(job, options, out) : lp__job_submit(job, options, out);
}

static int submit_batch(void *data, const lp_cuda_task_options *options, lp_task **out) {
    lp__batch *batch = data;
    if (!batch->checked)
        lp__batch_check(batch);
    batch->checked = true;
    lp__job *job;
    int status = create_job(batch->gpu, LP_JOB_BATCH, batch->needs, options, NULL, &job);
    if (status)
        return status;
    job->batch.steps = batch;
    job->batch.count = batch->count;
    job->batch.copies_across = batch->copies_across;
    return lp__job_submit(job, options, out);
}

static int submit_to_manager(lp__gpu_plan *recording, submit_fn *submit, void *data,
                             const lp__step_start *start, lp_task **out) {
    lp_cuda *cuda = lp__gpu_plan_enter(recording);
    if (!cuda)
        return lp_fail(LP_ERR_CLOSED, 0, "the GPU manager of this step has been destroyed");
    const lp_cuda_task_options options = {
        .group = start->group, .name = start->name, .priority = start->priority};
    int status = submit(data, &options, out);
    lp__gpu_plan_leave(cuda);
    return status ? lp_fail(status, 0, lp_cuda_error(NULL)) : 0;
}

int lp__step_submit(void *step, const lp__step_start *start, lp_task **out) {
    return submit_to_manager(((lp__gpu_step *)step)->recording, submit_step, step, start, out);
}

/* A graph of one node would only cost more than the step's own call. */
int lp__batch_submit(void *data, const lp__step_start *start, lp_task **out) {
    lp__batch *batch = data;
    if (batch->count == 1)
        return lp__step_submit(batch->steps[0], start, out);
    return submit_to_manager(batch->recording, submit_batch, batch, start, out);
}
