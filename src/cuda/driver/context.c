#include "cuda/driver/context.h"

#include "cuda/driver/fault.h"

int lp__gpu_failure(lp__gpu *gpu, lp__cu_result result, const char *call) {
    if (lp__cu_error_kind(result) == LP_CU_STICKY) {
        lp__gpu_fault(gpu, result);
        return lp__cuda_healthy(gpu->cuda);
    }
    return lp__cuda_fail(LP_ERR_GPU, result, "%s failed on GPU %d: %s (%u)", call, gpu->index,
                         lp__cu_error_name(&gpu->cuda->driver, result), result);
}

/* Retaining takes long, so racing threads each do it rather than wait behind a lock. The context
 * is the driver's to guard; acquire and release only pass on the order of our calls. */
int lp__gpu_context(lp__gpu *gpu, lp__cu_context *out) {
    *out = lp__load(&gpu->context, LP_ACQUIRE);
    if (*out)
        return 0;
    int status = LP_GPU_CALL(gpu, cuDevicePrimaryCtxRetain, out, gpu->handle);
    lp__cu_context none = NULL;
    if (status == 0 && !lp__cas(&gpu->context, &none, *out, LP_ACQ_REL, LP_ACQUIRE))
        LP_CU_RETRY(gpu->cuda->driver.cuDevicePrimaryCtxRelease(gpu->handle));
    return status;
}

int lp__gpu_enter(lp__gpu *gpu, lp__gpu_guard *guard) {
    *guard = (lp__gpu_guard){.mode = LP_CU_STREAM_CAPTURE_MODE_RELAXED};
    int status = lp__cuda_healthy(gpu->cuda);
    if (status == 0)
        status = LP_GPU_CALL(gpu, cuThreadExchangeStreamCaptureMode, &guard->mode);
    if (status)
        return status;
    guard->gpu = gpu;
    guard->relaxed = true;
    lp__cu_context context;
    status = lp__gpu_context(gpu, &context);
    if (status == 0)
        status = LP_GPU_CALL(gpu, cuCtxPushCurrent, context);
    guard->pushed = status == 0;
    if (status)
        lp__gpu_leave(guard);
    return status;
}

lp__cu_result lp__gpu_push(lp__gpu *gpu, lp__gpu_guard *guard) {
    lp__cu_context context = lp__load(&gpu->context, LP_ACQUIRE);
    lp__cu_result result = 0;
    if (!guard->pushed)
        LP_CU_RETRY(result = gpu->cuda->driver.cuCtxPushCurrent(context));
    guard->gpu = gpu;
    guard->pushed = result == 0;
    return result;
}

void lp__gpu_relax(lp__gpu *gpu, lp__gpu_guard *guard) {
    if (guard->relaxed)
        return;
    guard->gpu = gpu;
    guard->relaxed = true;
    guard->mode = LP_CU_STREAM_CAPTURE_MODE_RELAXED;
    LP_CU_RETRY(gpu->cuda->driver.cuThreadExchangeStreamCaptureMode(&guard->mode));
}

void lp__gpu_enter_quietly(lp__gpu *gpu, lp__gpu_guard *guard) {
    *guard = (lp__gpu_guard){0};
    lp__gpu_relax(gpu, guard);
    (void)lp__gpu_push(gpu, guard);
}

/* The count is only a hint, so it is relaxed. */
void lp__gpu_expect_slow_calls(lp__gpu_guard *guard) {
    if (guard->gpu && !guard->slow)
        lp__fetch_add(&guard->gpu->slow_calls, 1, LP_RELAXED);
    guard->slow = guard->gpu != NULL;
}

void lp__gpu_leave(lp__gpu_guard *guard) {
    if (!guard->gpu)
        return;
    const lp__cu_driver *driver = &guard->gpu->cuda->driver;
    lp__cu_context popped;
    if (guard->pushed)
        LP_CU_RETRY(driver->cuCtxPopCurrent(&popped));
    if (guard->relaxed)
        LP_CU_RETRY(driver->cuThreadExchangeStreamCaptureMode(&guard->mode));
    if (guard->slow)
        lp__fetch_sub(&guard->gpu->slow_calls, 1, LP_RELAXED);
    *guard = (lp__gpu_guard){0};
}
