#include "cuda/stream/work.h"

#include "cuda/driver/context.h"
#include "cuda/module/module.h"
#include "cuda/stream/copy.h"
#include "pool/layer.h"

/* What a stream callback has given to lp_fail. */
typedef struct callback_result {
    lp__callback_context context;
    int status;
    lp__cuda_error *error;
} callback_result;

static void keep_first_failure(lp__callback_context *context, int status, int code,
                               const char *message) {
    callback_result *kept = (callback_result *)context;
    if (kept->status)
        return;
    kept->status = status;
    kept->error = lp__cuda_users_error(code, message ? message : lp_strerror(status));
}

static int call_back(lp__job *job, lp__cuda_error **error) {
    lp__gpu *gpu = job->gpu;
    if (!job->callback.enqueue)
        return 0;
    callback_result kept = {.context = {job->task, keep_first_failure}};
    lp__callback_context_set(&kept.context);
    int status = job->callback.enqueue(job->callback.arg, gpu->index, job->stream->handle);
    lp__callback_context_set(NULL);
    /* It may have called cudaSetDevice. */
    LP_CU_RETRY(gpu->cuda->driver.cuCtxSetCurrent(lp__load(&gpu->context, LP_RELAXED)));
    *error = kept.error;
    return kept.status ? kept.status : status;
}

static int launch(lp__job *job) {
    const lp__launch *l = &job->launch;
    lp__cu_function function;
    int status = lp__launch_function(l, job->gpu, &function);
    if (status)
        return status;
    return LP_GPU_CALL(job->gpu, cuLaunchKernel, function, l->grid[0], l->grid[1], l->grid[2],
                       l->block[0], l->block[1], l->block[2], l->shared, job->stream->handle,
                       l->count ? l->values : NULL, NULL);
}

static int fill(const lp__job *job) {
    const lp__fill *f = &job->fill;
    lp_cuda_stream stream = job->stream->handle;
    if (f->element_size == 1)
        return LP_GPU_CALL(job->gpu, cuMemsetD8Async, f->to, (uint8_t)f->value, f->count, stream);
    if (f->element_size == 2)
        return LP_GPU_CALL(job->gpu, cuMemsetD16Async, f->to, (uint16_t)f->value, f->count, stream);
    return LP_GPU_CALL(job->gpu, cuMemsetD32Async, f->to, f->value, f->count, stream);
}

static int enqueue_by_kind(lp__job *job, lp__cuda_error **error) {
    switch (job->kind) {
    case LP_JOB_CALLBACK:
        return call_back(job, error);
    case LP_JOB_KERNEL:
        return launch(job);
    case LP_JOB_COPY:
        return lp__copy_enqueue(job);
    case LP_JOB_MEMSET:
        return fill(job);
    default:
        return lp__transfer_enqueue(job);
    }
}

int lp__job_work(lp__job *job, lp__cuda_error **error) {
    int status = enqueue_by_kind(job, error);
    if (status && job->kind != LP_JOB_CALLBACK)
        *error = lp__cuda_copy_error();
    return status;
}
