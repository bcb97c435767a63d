#include "cuda/interop.h"

#include "base/alloc.h"
#include "cuda/driver/context.h"
#include "cuda/manager.h"
#include "cuda/stream/dispatch.h"
#include "cuda/task.h"
#include "pool/layer.h"

/* A captured record or wait would not order anything now, and would break the capture. */
static int enter_for_stream(lp__gpu *gpu, lp_cuda_stream stream, lp__gpu_guard *guard) {
    lp__cu_capture_status capture = LP_CU_STREAM_CAPTURE_STATUS_NONE;
    int status = lp__gpu_enter(gpu, guard);
    if (status == 0)
        status = LP_GPU_CALL(gpu, cuStreamIsCapturing, stream, &capture);
    if (status == 0 && (int)capture != LP_CU_STREAM_CAPTURE_STATUS_NONE)
        return lp__cuda_fail(LP_ERR_STATE, 0, "the stream is capturing a graph");
    return status;
}

static void release_event(lp__event *event) {
    lp__gpu *gpu = event->gpu;
    lp__gpu_lock(gpu);
    lp__event_release(event);
    lp__gpu_unlock(gpu);
}

/* ---- A task follows the application ---- */

/* In the device's context. */
static int take_event(lp__gpu *gpu, lp__event **out) {
    lp__gpu_lock(gpu);
    lp__event *event = *out = gpu->free_import_events;
    if (event) {
        gpu->free_import_events = event->next_free;
        event->users = 1;
    }
    lp__gpu_unlock(gpu);
    if (event)
        return 0;
    if (!(event = lp__alloc(sizeof *event)))
        return lp__cuda_pass(LP_ERR_MEMORY);
    *event = (lp__event){.gpu = gpu, .users = 1, .kind = LP_EVENT_IMPORT};
    int status = LP_GPU_CALL(gpu, cuEventCreate, &event->handle, LP_CU_EVENT_DISABLE_TIMING);
    if (status)
        lp__free(event);
    else
        *out = event;
    return status;
}

static int create_import(lp__gpu *gpu, const lp_cuda_task_options *options, lp__job **out) {
    lp__payload payload = {sizeof(lp__import), NULL};
    int status = lp__job_create(gpu, LP_JOB_IMPORT, options, &payload, out);
    if (status)
        return status;
    (*out)->import = payload.bytes;
    *(*out)->import = (lp__import){0};
    return 0;
}

int lp__import_stream(lp__gpu *gpu, lp_cuda_stream stream, const lp_cuda_task_options *options,
                      lp_task **out) {
    lp__gpu_guard guard;
    lp__event *event = NULL;
    int status = enter_for_stream(gpu, stream, &guard);
    if (status == 0)
        status = take_event(gpu, &event);
    if (event)
        status = LP_GPU_CALL(gpu, cuEventRecord, event->handle, stream);
    lp__gpu_leave(&guard);
    lp__job *job;
    if (status == 0)
        status = create_import(gpu, options, &job);
    if (status == 0) {
        job->event = event;
        status = lp__job_submit(job, options, out);
    }
    if (status && event)
        release_event(event);
    return status;
}

/* The query refuses a bad handle now, which the poller could only take for a fault. */
int lp__import_event(lp__gpu *gpu, lp_cuda_event event, const lp_cuda_task_options *options,
                     lp_task **out) {
    if (!event)
        return LP_INVALID("the event is NULL");
    lp__gpu_guard guard;
    int status = lp__gpu_enter(gpu, &guard);
    if (status)
        return status;
    lp__cu_result result = gpu->cuda->driver.cuEventQuery(event);
    lp__gpu_leave(&guard);
    status = result == LP_CU_ERROR_NOT_READY ? 0 : lp__gpu_result(gpu, result, "cuEventQuery");
    lp__job *job;
    if (status || (status = create_import(gpu, options, &job)) != 0)
        return status;
    job->event = &job->import->borrowed;
    *job->event = (lp__event){.handle = event, .gpu = gpu, .users = 1, .kind = LP_EVENT_BORROWED};
    return lp__job_submit(job, options, out);
}

/* ---- The application follows a task ---- */

static bool has_left_the_host(void *arg) {
    lp__job *job = arg;
    lp__gpu *gpu = lp__job_lock(job);
    job->awaited = job->stage == LP_JOB_WAITING;
    bool left = !job->awaited;
    lp__gpu_unlock(gpu);
    return left;
}

static int await_enqueued(lp__job *job) {
    if (has_left_the_host(job))
        return 0;
    pthread_mutex_lock(&job->cuda->shared.lock);
    bool stuck = lp__cuda_on_own_thread(job->cuda);
    pthread_mutex_unlock(&job->cuda->shared.lock);
    return stuck ? LP_ERR_DEADLOCK : lp__wait_until(job->task, has_left_the_host, job);
}

/* False if the job is sure to fail. Otherwise `*out` gets its event to release, or NULL if its work
 * is over. */
static bool borrow_event(lp__job *job, lp__event **out) {
    lp__gpu *gpu = lp__job_lock(job);
    bool sound = !job->will_fail;
    *out = sound && job->stage == LP_JOB_ENQUEUED ? job->event : NULL;
    if (*out)
        (*out)->users++;
    lp__gpu_unlock(gpu);
    return sound;
}

static int wait_on_host(lp_task *task) {
    int status = lp_wait(task);
    if (status == 0)
        return 0;
    lp_failure why = {.message = lp_strerror(status)}; /* stays if the wait itself was refused */
    (void)lp_task_failure(task, &why);
    return lp__cuda_fail(status, status == LP_ERR_GPU ? (unsigned)why.code : 0,
                         "waiting for the task gave: %s", why.message);
}

int lp_cuda_stream_wait_task(lp_cuda *cuda, int device, lp_cuda_stream stream, lp_task *task) {
    lp__gpu *gpu;
    int status = lp__cuda_use(cuda, device, &gpu);
    if (status)
        return status;
    if (lp__task_is_step(task))
        return lp__cuda_fail(LP_ERR_STATE, 0, "a stream cannot follow a recorded step, only a run");
    lp__job *job = lp_task_state(task) == LP_STATE_FINISHED ? NULL : lp__job_of(task);
    if (!job || job->cuda != cuda)
        return wait_on_host(task);
    status = lp__cuda_pass(await_enqueued(job));
    lp__event *event;
    if (status || !borrow_event(job, &event))
        return status ? status : wait_on_host(task);
    /* Whatever follows the stream is ordered after this call by the application's own means. */
    lp__fetch_add(&cuda->exports, 1, LP_RELAXED);
    lp__gpu_guard guard;
    status = enter_for_stream(gpu, stream, &guard);
    if (status == 0 && event)
        status = LP_GPU_CALL(gpu, cuStreamWaitEvent, stream, event->handle, 0);
    lp__gpu_leave(&guard);
    if (event)
        release_event(event);
    return status;
}
