#include "cuda/plan/replay.h"

#include "base/alloc.h"
#include "base/log.h"
#include "cuda/module/module.h"
#include "cuda/plan/graph.h"
#include "cuda/stream/work.h"

/* A launch queue is said to hold about 1024 entries, a driver may take one for each node, and a
 * submitter enqueues about 16 jobs. */
enum { MAX_QUICK_STEPS = 64 };

/* Since the last run. That is known only once the job has its buffers. */
static bool has_moved_buffer(const lp__job *job) {
    const lp__batch *batch = job->batch.steps;
    if (!job->needs || !job->needs->provided)
        return false;
    for (size_t i = 0; i < batch->link_count; i++)
        if (batch->links[i].claim->address != job->needs->claims[batch->links[i].merged].address)
            return true;
    return false;
}

/* A buffer that has moved may have a callback captured again. */
bool lp__batch_is_quick(const lp__job *job) {
    const lp__batch *batch = job->batch.steps;
    return batch->graphs[job->gpu->index] && batch->count <= MAX_QUICK_STEPS &&
           !has_moved_buffer(job);
}

int lp__batch_load(lp__job *job) {
    const lp__batch *batch = job->batch.steps;
    job->batch.culprit = NULL;
    if (!job->needs->offers || batch->graphs[job->gpu->index])
        return 0;
    for (size_t i = 0; i < batch->count; i++) {
        const lp__job *step = batch->steps[i]->job;
        lp__cu_function function;
        int status = step->kind == LP_JOB_KERNEL
                         ? lp__launch_function(&step->launch, job->gpu, &function)
                         : 0;
        if (status) {
            job->batch.culprit = step->name;
            return status;
        }
    }
    return 0;
}

static int enqueue_steps(const lp__job *job, lp__graph_failure *failure) {
    const lp__batch *batch = job->batch.steps;
    for (size_t i = 0; i < batch->count; i++) {
        lp__step_stage(batch->steps[i]);
        int status = lp__job_work_as(batch->steps[i]->job, job, job->stream, &failure->error);
        if (status) {
            failure->step = batch->steps[i];
            return status;
        }
    }
    return 0;
}

/* The steps show whether it was one of them that the driver would not take, or only the graph. */
static int do_without_graph(const lp__job *job, lp__graph_failure *failure) {
    lp__cuda_error *reason = failure->error;
    failure->error = NULL;
    int status = enqueue_steps(job, failure);
    if (status == 0) {
        char what[512];
        lp__job_describe(job, what, sizeof what);
        lp__log("the %s goes without a graph from now on: %s", what,
                reason ? reason->text : lp_strerror(LP_ERR_MEMORY));
        job->batch.steps->graph_refused = true;
    }
    lp__free(reason);
    return status;
}

static int enqueue_graph(const lp__job *job, lp__graph_failure *failure) {
    lp__batch *batch = job->batch.steps;
    lp__graph **graph = &batch->graphs[job->gpu->index];
    bool stale = false;
    int status = *graph ? lp__graph_update(*graph, batch, &stale, failure) : 0;
    if (stale) {
        lp__graph_destroy(*graph);
        *graph = NULL;
    }
    if (status == 0 && !*graph)
        status = lp__graph_create(job, graph, failure);
    if (status && !failure->step && !lp__load(&job->cuda->faulted, LP_RELAXED))
        return do_without_graph(job, failure);
    if (status)
        return status;
    for (size_t i = 0; i < batch->upload_count; i++)
        lp__step_stage(batch->uploads[i]);
    status = lp__graph_launch(*graph, job->stream->handle);
    failure->error = status ? lp__cuda_copy_error() : NULL;
    return status;
}

int lp__batch_enqueue(lp__job *job, lp__cuda_error **error) {
    const lp__batch *batch = job->batch.steps;
    for (size_t i = 0; i < batch->link_count; i++)
        batch->links[i].claim->address = job->needs->claims[batch->links[i].merged].address;
    bool as_graph = batch->all_nodes && job->cuda->driver.has_graphs &&
                    (!batch->graph_refused || batch->graphs[job->gpu->index]);
    lp__graph_failure failure = {0};
    int status = as_graph ? enqueue_graph(job, &failure) : enqueue_steps(job, &failure);
    job->batch.culprit = failure.step ? failure.step->job->name : NULL;
    *error = failure.error;
    return status;
}
