#include "cuda/stream/enqueue.h"

#include "cuda/driver/context.h"
#include "cuda/driver/fault.h"
#include "cuda/driver/nvtx.h"
#include "cuda/placement/provide.h"
#include "cuda/plan/replay.h"
#include "cuda/stream/dispatch.h"
#include "cuda/stream/work.h"

/* A timer that fails costs the job only its time. */
static void record_timer(lp__job *job, int which) {
    const lp__cu_driver *driver = &job->cuda->driver;
    lp__cu_event *timer = &job->event->timers[which], made = NULL;
    if (!job->time_lost && !*timer && driver->cuEventCreate(&made, 0) == 0)
        *timer = made;
    job->time_lost |= !*timer || driver->cuEventRecord(*timer, job->stream->handle) != 0;
    job->timers_unread = which == 1 && !job->time_lost;
}

static int enqueue_work(lp__job *job, lp__cuda_error **error) {
    lp__gpu *gpu = job->gpu;
    int status = 0;
    for (unsigned i = 0; i < gpu->wait_count && status == 0; i++)
        status = LP_GPU_CALL(gpu, cuStreamWaitEvent, job->stream->handle,
                             gpu->waits[i].event->handle, 0);
    if (status) {
        *error = lp__cuda_copy_error();
        return status;
    }
    if (job->timed)
        record_timer(job, 0);
    status = job->kind == LP_JOB_BATCH ? lp__batch_enqueue(job, error) : lp__job_work(job, error);
    if (job->timed && status == 0)
        record_timer(job, 1);
    return status;
}

/* With no event, only the stream can tell when the job's memory is out of use. */
static int record(lp__job *job, lp__gpu_guard *guard) {
    lp__gpu *gpu = job->gpu;
    const lp__cu_driver *driver = &gpu->cuda->driver;
    lp__cu_result result, drained = 0;
    LP_CU_RETRY(result = driver->cuEventRecord(job->event->handle, job->stream->handle));
    if (lp__cu_is_retryable(result)) {
        lp__gpu_relax(gpu, guard);
        LP_CU_RETRY(drained = driver->cuStreamSynchronize(job->stream->handle));
    }
    if (lp__cu_is_retryable(drained))
        lp__store(&gpu->cuda->abandoned, true, LP_RELAXED); /* its work may still run */
    if (drained == 0)
        return lp__gpu_result(gpu, result, "cuEventRecord");
    lp__gpu_fault(gpu, drained);
    return lp__cuda_healthy(gpu->cuda);
}

static LP_RARE void push_range(const lp__job *job) {
    char text[512];
    lp__job_describe(job, text, sizeof text);
    lp__nvtx_push(text);
}

/* A job that failed half way is recorded all the same, since some of its work may be running. */
void lp__job_enqueue(lp__job *job, lp__gpu_guard *guard, lp__jobs *retired) {
    lp_cuda *cuda = job->cuda;
    lp__job_dispatch(job);
    lp__gpu_unlock(job->gpu);
    lp__cuda_error *error = NULL;
    int status = 0;
    int unrecorded = lp__gpu_result(job->gpu, lp__gpu_push(job->gpu, guard), "cuCtxPushCurrent");
    if (!unrecorded) {
        if (cuda->profiled)
            push_range(job);
        status = enqueue_work(job, &error);
        if (cuda->profiled)
            lp__nvtx_pop();
        unrecorded = record(job, guard);
    }
    if (unrecorded && status == 0) {
        status = unrecorded;
        error = lp__cuda_copy_error();
    }
    lp__gpu_lock(job->gpu);
    if (status)
        lp__job_fail(job, status, error);
    if (job->needs)
        lp__needs_commit(job, status == 0);
    lp__job_enqueued(job, !unrecorded, retired);
}
