#include "cuda/stream/finish.h"

#include "base/alloc.h"
#include "base/log.h"
#include "cuda/module/module.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/ties.h"
#include "pool/layer.h"

static void release_parents(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++)
        lp_release(job->parents[i]->task);
}

static lp_cuda_kernel *kernel_of(const lp__job *job) {
    return job->kind == LP_JOB_KERNEL ? job->launch.kernel : NULL;
}

void lp__job_abandon(const lp__job *job) {
    if (job->has_ties) {
        lp__gpu *gpu = lp__job_lock(job);
        lp__job_untie(job);
        lp__gpu_unlock(gpu);
    }
    release_parents(job);
    lp__kernel_release(kernel_of(job), 1);
}

static void complete_task(const lp__job *job) {
    const lp_cuda *cuda = job->cuda;
    const lp__cuda_error *error = job->error;
    if (job->kind == LP_JOB_BATCH && job->batch.culprit && job->status && !job->by_fault)
        lp__fail_step(job->task, job->batch.culprit, job->status, error ? (int)error->code : 0,
                      error ? error->text : NULL);
    if (job->by_fault)
        (void)lp__complete_reported(job->task, LP_ERR_GPU, (int)cuda->fault_code, cuda->fault_text);
    else
        (void)lp__complete_owned(job->task, job->status, error ? (int)error->code : 0,
                                 error ? error->text : NULL);
}

/* Once for each run of launches of a kernel, since submitters write the same counter. */
static void release_kernels(const lp__jobs *jobs) {
    size_t run = 1;
    for (const lp__job *job = jobs->first; job; job = job->next, run++) {
        if (job->next && kernel_of(job->next) == kernel_of(job))
            continue;
        lp__kernel_release(kernel_of(job), run);
        run = 0;
    }
}

void lp__jobs_finish(lp__gpu *gpu, lp__jobs *retired) {
    if (!retired->first)
        return;
    lp__gpu_unlock(gpu);
    release_kernels(retired);
    for (lp__job *job; (job = lp__jobs_take(retired));) {
        if (job->serves) {
            lp__job_free(job);
            continue;
        }
        if (job->needs && job->needs->conflict) /* it failed before its turn to report that */
            lp__log("%s", job->needs->conflict);
        lp__transfer_end(job);
        release_parents(job);
        complete_task(job);
        if (job->error)
            lp__free(job->error);
        lp_release(job->task);
    }
    lp__gpu_lock(gpu);
}
