/* The thread that enqueues a device's jobs. */
#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "cuda/manager.h"
#include "cuda/memory.h"
#include "cuda/module.h"
#include "cuda/plan.h"
#include "pool/layer.h"

/* Spare memory and dead modules go back once the device has been idle this long, since the calls
 * may stall it. */
#define TIDY_AFTER_NS (1000 * LP_NS_PER_MS)

/* Out of work, it stays awake this long, which is about what a sleep and a wake would cost. Looking
 * only now and then lets a submitter keep the inbox's cache line for a batch of jobs. */
#define LINGER_NS UINT64_C(20000)
#define LOOK_EVERY_NS UINT64_C(3000)

/* After this many jobs it polls, and then looks into its inbox. */
enum { POLL_EVERY = 32 };

typedef struct feeder {
    lp__gpu *gpu;
    lp_cuda *cuda;
    lp__gpu_visit visit; /* lasts from the first job on */
    lp__jobs retired;
    uint64_t tidy_at, linger_until; /* or 0 */
    unsigned unpolled;              /* jobs that it has enqueued since it last polled */
} feeder;

/* ---- Sleeping ---- */

void lp__cuda_sleep(lp_cuda *cuda, LP_ATOMIC(uint32_t) *asleep, uint64_t deadline_ns) {
    pthread_mutex_unlock(&cuda->lock);
    if (deadline_ns == LP_FOREVER)
        lp__heap_flush();
    lp__futex_wait(asleep, 1, deadline_ns);
    lp__store(asleep, 0, LP_RELAXED);
    pthread_mutex_lock(&cuda->lock);
}

/* A waker that does not hold the lock has stored its news with SEQ_CST, and rest() stores `asleep`
 * with SEQ_CST before it looks for such news. So at least one of them sees the other. */
void lp__cuda_wake(LP_ATOMIC(uint32_t) *asleep) {
    if (lp__load(asleep, LP_SEQ_CST) && lp__exchange(asleep, 0, LP_RELAXED))
        lp__futex_wake_all(asleep);
}

void lp__gpu_mark_untidy(lp__gpu *gpu) {
    if (!lp__exchange(&gpu->untidy, true, LP_SEQ_CST))
        lp__cuda_wake(&gpu->feeder_asleep);
}

/* ---- Enqueuing: without the lock ---- */

/* What a stream callback has given to lp_fail. */
typedef struct verdict {
    lp__callback_context errand;
    int status;
    lp__cuda_error *error;
} verdict;

static void keep_first_failure(lp__callback_context *errand, int status, int code,
                               const char *message) {
    verdict *kept = (verdict *)errand;
    if (kept->status)
        return;
    kept->status = status;
    kept->error = lp__cuda_users_error(code, message ? message : lp_strerror(status));
}

static int call_back(lp__job *job, lp__cuda_error **error) {
    lp__gpu *gpu = job->gpu;
    if (!job->callback.enqueue)
        return 0;
    verdict kept = {.errand = {job->task, keep_first_failure}};
    lp__callback_context_set(&kept.errand);
    int status = job->callback.enqueue(job->callback.arg, gpu->index, job->lane->stream);
    lp__callback_context_set(NULL);
    /* It may have called cudaSetDevice. */
    LP_CU_INSIST(gpu->cuda->driver.cuCtxSetCurrent(lp__load(&gpu->context, LP_RELAXED)));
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
                       l->block[0], l->block[1], l->block[2], l->shared, job->lane->stream,
                       l->count ? l->values : NULL, NULL);
}

static int enqueue_work(lp__job *job, lp__cuda_error **error) {
    lp__gpu *gpu = job->gpu;
    int status = 0;
    for (unsigned i = 0; i < gpu->wait_count && status == 0; i++)
        status =
            LP_GPU_CALL(gpu, cuStreamWaitEvent, job->lane->stream, gpu->waits[i].event->handle, 0);
    if (status == 0 && job->kind == LP_JOB_CALLBACK)
        return call_back(job, error);
    if (status == 0)
        status = job->kind == LP_JOB_KERNEL ? launch(job)
                 : job->kind == LP_JOB_COPY ? lp__copy_enqueue(job)
                                            : lp__transfer_enqueue(job);
    if (status)
        *error = lp__cuda_copy_error();
    return status;
}

/* With no event, only the stream can tell when the job's memory is out of use. */
static int record(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    const lp__cu_driver *driver = &gpu->cuda->driver;
    lp__cu_result result, drained = 0;
    LP_CU_INSIST(result = driver->cuEventRecord(job->event->handle, job->lane->stream));
    if (lp__cu_may_pass(result))
        LP_CU_INSIST(drained = driver->cuStreamSynchronize(job->lane->stream));
    if (lp__cu_may_pass(drained))
        lp__job_abandon(job);
    if (drained == 0)
        return lp__gpu_result(gpu, result, "cuEventRecord");
    lp__gpu_fault(gpu, drained);
    return lp__cuda_healthy(gpu->cuda);
}

/* ---- The steps of the loop: each starts and ends with the lock ---- */

/* A job that failed half way is recorded all the same, since some of its work may be running. */
static void enqueue(feeder *self, lp__job *job) {
    lp__job_take_off(job);
    pthread_mutex_unlock(&self->cuda->lock);
    lp__cuda_error *error = NULL;
    int status = enqueue_work(job, &error);
    int unrecorded = record(job);
    if (unrecorded && status == 0) {
        status = unrecorded;
        error = lp__cuda_copy_error();
    }
    pthread_mutex_lock(&self->cuda->lock);
    if (status)
        lp__job_fail(job, status, error);
    if (job->plan)
        lp__plan_commit(job, status == 0);
    lp__job_enqueued(job, !unrecorded, &self->retired);
    self->tidy_at = self->linger_until = 0;
    self->unpolled++;
}

static int open_device(feeder *self) {
    int status = self->visit.gpu ? 0 : lp__gpu_enter(self->gpu, &self->visit);
    return status || self->gpu->open ? status : lp__gpu_open(self->gpu);
}

/* If this fails, so does the job, and the next one tries again. */
static void prepare(feeder *self, lp__job *job) {
    lp__route route = job->route;
    pthread_mutex_unlock(&self->cuda->lock);
    int status = open_device(self);
    lp__cuda_error *error = status ? lp__cuda_copy_error() : NULL;
    /* The job may have met a fault that another thread is still reporting. */
    if (status && lp__load(&self->cuda->faulted, LP_ACQUIRE))
        lp__gpu_fault(self->gpu, self->cuda->fault_code);
    if (status == 0 && route == LP_ROUTE_UNPINNED)
        route = lp__transfer_route(job);
    pthread_mutex_lock(&self->cuda->lock);
    if (status)
        lp__job_fail(job, status, error);
    job->route = (uint8_t)route;
    if (route == LP_ROUTE_PAGEABLE && job->parent_count > 0) {
        job->parents_met = 0;
        lp__job_admit(job);
    } else {
        lp__jobs_prepend(lp__job_queue(job), job);
    }
}

/* The kernel is loaded now, while a job that may run anywhere can still go to another device. */
static void provide(feeder *self, lp__job *job) {
    int status = 0;
    if (!job->plan->on_host && !job->plan->pinned) {
        pthread_mutex_unlock(&self->cuda->lock);
        lp__cu_function function;
        status = open_device(self);
        if (status == 0 && job->kind == LP_JOB_KERNEL)
            status = lp__launch_function(&job->launch, self->gpu, &function);
        pthread_mutex_lock(&self->cuda->lock);
    }
    lp__job_provide(job, status);
}

static void poll_lanes(feeder *self) {
    self->unpolled = 0;
    self->gpu->feeder_polls++;
    if (self->gpu->in_flight > 0)
        lp__gpu_poll(self->gpu, &self->retired);
}

static void tidy(feeder *self) {
    /* The resource lock orders what is to be tidied. */
    lp__store(&self->gpu->untidy, false, LP_RELAXED);
    pthread_mutex_unlock(&self->cuda->lock);
    lp__modules_tidy(self->gpu);
    lp__blocks_tidy(self->gpu);
    pthread_mutex_lock(&self->cuda->lock);
}

/* When to tidy, or LP_FOREVER. After a fault, the calls might never return. */
static uint64_t tidy_time(feeder *self) {
    if (!lp__load(&self->gpu->untidy, LP_SEQ_CST) || self->cuda->fault_reported)
        return LP_FOREVER;
    if (self->tidy_at == 0 || self->gpu->in_flight > 0)
        self->tidy_at = lp__now_ns() + TIDY_AFTER_NS;
    return self->tidy_at;
}

static void rest(feeder *self) {
    lp__gpu *gpu = self->gpu;
    /* See lp__cuda_wake. */
    lp__store(&gpu->feeder_asleep, 1, LP_SEQ_CST);
    uint64_t tidy_at = tidy_time(self);
    bool due = tidy_at != LP_FOREVER && lp__now_ns() >= tidy_at;
    if (!due && !lp__load(&gpu->inbox, LP_SEQ_CST)) {
        if (gpu->in_flight > 0)
            lp__gpu_rouse_poller(gpu, LP_NAP_STANDBY);
        lp__cuda_sleep(self->cuda, &gpu->feeder_asleep, tidy_at);
        return;
    }
    lp__store(&gpu->feeder_asleep, 0, LP_RELAXED);
    if (due) {
        self->tidy_at = 0;
        tidy(self);
    }
}

/* False once it is time to sleep. It does not yield: where every CPU is busy, that would cost a
 * whole time slice, while a sleeper is woken at once. */
static bool linger(feeder *self) {
    uint64_t now = lp__now_ns();
    if (self->linger_until == 0)
        self->linger_until = now + LINGER_NS;
    if (now >= self->linger_until || lp__gpu_has_backlog(self->gpu))
        return false;
    pthread_mutex_unlock(&self->cuda->lock);
    while (lp__now_ns() < now + LOOK_EVERY_NS)
        lp__cpu_relax();
    pthread_mutex_lock(&self->cuda->lock);
    return true;
}

/* It rests only if it has held the lock ever since it found nothing to do. */
static void step(feeder *self) {
    if (self->unpolled == 0)
        lp__gpu_take_inbox(self->gpu);
    lp__job *job = lp__gpu_next_job(self->gpu, &self->retired);
    if (job && job->plan && lp__job_unprepared(job))
        provide(self, job);
    else if (job && lp__job_unprepared(job))
        prepare(self, job);
    else if (job)
        enqueue(self, job);
    else if (self->retired.first)
        return;
    else if (linger(self) || self->unpolled > 0)
        poll_lanes(self);
    else
        rest(self);
}

void *lp__feeder_main(void *gpu) {
    feeder self = {.gpu = gpu, .cuda = ((lp__gpu *)gpu)->cuda};
    lp__thread_name("lp-gpu-feeder");
    lp__heap_attach(); /* so that the records it frees go home in batches */
    pthread_mutex_lock(&self.cuda->lock);
    while (!lp__load(&self.cuda->stopping, LP_RELAXED)) {
        step(&self);
        if (self.unpolled >= POLL_EVERY)
            poll_lanes(&self);
        lp__jobs_finish(self.cuda, &self.retired);
    }
    pthread_mutex_unlock(&self.cuda->lock);
    lp__gpu_leave(&self.visit);
    return NULL;
}
