#include "cuda/placement/host.h"

#include "cuda/placement/conflict.h"
#include "cuda/placement/needs.h"
#include "cuda/placement/provide.h"
#include "cuda/stream/ready.h"
#include "cuda/task.h"
#include "pool/layer.h"

static int run_host_job(void *arg) {
    lp__job *job = arg;
    lp_cuda *cuda = job->cuda;
    if (!job->callback.run)
        return 0;
    pthread_mutex_lock(&cuda->shared.lock);
    lp__conflicts_begin(job);
    lp__needs_grant(job);
    lp__conflicts_report(job);
    pthread_mutex_unlock(&cuda->shared.lock);
    int status = job->callback.run(job->callback.arg);
    pthread_mutex_lock(&cuda->shared.lock);
    lp__needs_commit(job, status == 0);
    pthread_mutex_unlock(&cuda->shared.lock);
    return status;
}

static void end_host_job(void *arg, int status) {
    lp__job *job = arg;
    lp_cuda *cuda = job->cuda;
    pthread_mutex_lock(&cuda->shared.lock);
    lp__needs_end(job);
    pthread_mutex_unlock(&cuda->shared.lock);
    lp__job_clean_up(job, status);
    lp_release(job->task);
    lp__job_free(job);
}

/* The readback is held, so that the host job cannot end before it is set up, and a refusal copies
 * nothing. */
static int submit_readback(const lp__job *job, const lp_cuda_task_options *theirs, lp__job **out) {
    lp_cuda_task_options options = *theirs;
    options.cleanup = NULL;
    options.group = &lp__no_scope;
    options.timed = 0;
    lp__needs *needs = lp__needs_copy(job->needs);
    if (!needs)
        return lp__cuda_pass(LP_ERR_MEMORY);
    int status = lp__job_create(job->gpu, LP_JOB_CALLBACK, &options, NULL, out);
    if (status) {
        lp__needs_free(needs);
        return status;
    }
    needs->held = true;
    (*out)->needs = needs;
    return lp__job_submit(*out, &options, NULL);
}

/* Locked. */
static void release_readback(lp__job *readback, bool wanted) {
    readback->will_fail |= !wanted;
    readback->needs->held = false;
    if (readback->needs->deferred)
        lp__job_admit(readback);
}

int lp__host_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out) {
    lp_cuda *cuda = job->cuda;
    lp__job *readback;
    int status = submit_readback(job, options, &readback);
    if (status) {
        lp__job_free(job);
        return status;
    }
    lp_task_options task_options = {.after = &readback->task,
                                    .after_count = 1,
                                    .cleanup = end_host_job,
                                    .group = options->group,
                                    .name = options->name,
                                    .priority = options->priority,
                                    .timed = job->timed};
    status = lp_submit(cuda->pool, run_host_job, job, &task_options, &job->task);
    if (status == 0 && out) {
        lp_retain(job->task);
        *out = job->task;
    }
    pthread_mutex_lock(&cuda->shared.lock);
    if (status == 0) {
        lp__needs_begin(job);
        lp__list_append(&cuda->shared.watched, &job->watch);
        pthread_cond_broadcast(&cuda->changed);
    }
    release_readback(readback, status == 0);
    pthread_mutex_unlock(&cuda->shared.lock);
    if (status)
        lp__job_free(job);
    return lp__cuda_pass(status);
}
