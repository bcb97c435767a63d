#include "cuda/stream/submit_thread.h"

#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "cuda/driver/context.h"
#include "cuda/driver/fault.h"
#include "cuda/memory/blocks.h"
#include "cuda/module/module.h"
#include "cuda/placement/conflict.h"
#include "cuda/placement/provide.h"
#include "cuda/plan/replay.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/dispatch.h"
#include "cuda/stream/enqueue.h"
#include "cuda/stream/finish.h"
#include "cuda/stream/poller.h"
#include "cuda/stream/ready.h"
#include "cuda/stream/stream.h"
#include "pool/layer.h"

/* Spare memory and modules to unload go back once the device has been idle this long, since the
 * calls may stall it. */
#define TRIM_AFTER_NS (1000 * LP_NS_PER_MS)

/* Out of work, the thread spins this long, which is about what a sleep and a wake would cost.
 * Looking only now and then lets a submitter keep the injector's cache line for a batch of jobs. */
#define SPIN_NS UINT64_C(20000)
#define LOOK_EVERY_NS UINT64_C(3000)

/* After this many jobs the thread polls, and then looks into its injector. */
enum { POLL_EVERY = 32 };

typedef struct submit_thread {
    lp__gpu *gpu;
    lp_cuda *cuda;
    lp__gpu_guard guard; /* lasts from the first job on */
    lp__jobs retired;
    uint64_t trim_at, spin_until; /* or 0 */
    unsigned unpolled;            /* jobs that it has enqueued since it last polled */
} submit_thread;

/* ---- The steps of the loop: each starts and ends with the lock ---- */

static void enqueue(submit_thread *self, lp__job *job) {
    lp__job_enqueue(job, &self->guard, &self->retired);
    self->trim_at = self->spin_until = 0;
    self->unpolled++;
}

static int open_device(submit_thread *self) {
    int status = self->guard.gpu ? 0 : lp__gpu_enter(self->gpu, &self->guard);
    return status || self->gpu->open ? status : lp__gpu_open(self->gpu);
}

/* If this fails, so does the job, and the next one tries again. */
static void prepare(submit_thread *self, lp__job *job) {
    lp__route route = job->route;
    lp__gpu_unlock(self->gpu);
    int status = open_device(self);
    lp__cuda_error *error = status ? lp__cuda_copy_error() : NULL;
    /* The job may have met a fault that another thread is still reporting. */
    if (status && lp__load(&self->cuda->faulted, LP_ACQUIRE))
        lp__gpu_fault(self->gpu, self->cuda->fault_code);
    if (status == 0 && route == LP_ROUTE_UNPINNED)
        route = lp__transfer_route(job);
    lp__gpu_lock(self->gpu);
    if (status)
        lp__job_fail(job, status, error);
    job->route = (uint8_t)route;
    if (route > LP_ROUTE_UNPINNED && job->parent_count > 0) {
        job->parents_met = 0;
        lp__job_admit(job);
    } else {
        lp__jobs_prepend(lp__job_queue(job), job);
    }
}

/* The kernel is loaded now, while a job that may run anywhere can still go to another device. */
static void provide(submit_thread *self, lp__job *job) {
    int status = 0;
    lp__conflicts_report(job);
    if (!job->needs->on_host && !job->needs->resident) {
        lp__gpu_unlock(self->gpu);
        lp__cu_function function;
        status = open_device(self);
        if (status == 0 && job->kind == LP_JOB_KERNEL)
            status = lp__launch_function(&job->launch, self->gpu, &function);
        if (status == 0 && job->kind == LP_JOB_BATCH)
            status = lp__batch_load(job);
        lp__gpu_lock(self->gpu);
    }
    lp__job_provide(job, status);
}

static void poll_streams(submit_thread *self) {
    self->unpolled = 0;
    self->gpu->submit_polls++;
    if (self->gpu->in_flight > 0 && self->guard.gpu)
        lp__gpu_poll(self->gpu, &self->retired);
}

static void trim(submit_thread *self) {
    /* The resource lock orders what is to be trimmed. */
    lp__store(&self->gpu->needs_trim, false, LP_RELAXED);
    lp__gpu_unlock(self->gpu);
    lp__modules_trim(self->gpu);
    lp__blocks_trim(self->gpu);
    lp__gpu_lock(self->gpu);
}

/* When to trim, or LP_FOREVER. After a fault, the calls might never return. */
static uint64_t trim_time(submit_thread *self) {
    if (!lp__load(&self->gpu->needs_trim, LP_SEQ_CST) || self->cuda->fault_reported)
        return LP_FOREVER;
    if (self->trim_at == 0 || lp__gpu_is_busy(self->gpu))
        self->trim_at = lp__now_ns() + TRIM_AFTER_NS;
    return self->trim_at;
}

static void park(submit_thread *self) {
    lp__gpu *gpu = self->gpu;
    lp__store(&gpu->submit_parked, true, LP_RELAXED);
    lp__store(&gpu->submit_asleep, 1, LP_SEQ_CST); /* against lp__cuda_wake */
    uint64_t trim_at = trim_time(self);
    bool due = trim_at != LP_FOREVER && lp__now_ns() >= trim_at;
    if (!due && lp__stack_is_empty(&gpu->injector)) {
        if (lp__gpu_is_busy(gpu))
            lp__gpu_wake_poller(gpu, LP_SLEEP_STANDBY);
        lp__gpu_sleep(gpu, &gpu->submit_asleep, trim_at);
        lp__store(&gpu->submit_parked, false, LP_RELAXED);
        return;
    }
    lp__store(&gpu->submit_asleep, 0, LP_RELAXED);
    lp__store(&gpu->submit_parked, false, LP_RELAXED);
    if (due) {
        self->trim_at = 0;
        trim(self);
    }
}

/* False once it is time to sleep. It does not yield: where every CPU is busy, that would cost a
 * whole time slice, while a sleeper is woken at once. */
static bool spin(submit_thread *self) {
    uint64_t now = lp__now_ns();
    if (self->spin_until == 0)
        self->spin_until = now + SPIN_NS;
    if (now >= self->spin_until || lp__gpu_has_queued(self->gpu))
        return false;
    lp__gpu_unlock(self->gpu);
    while (lp__now_ns() < now + LOOK_EVERY_NS)
        lp__cpu_relax();
    lp__gpu_lock(self->gpu);
    return true;
}

static void work_on(submit_thread *self, lp__job *job) {
    self->gpu->enqueuing = true;
    if (!lp__job_unprepared(job))
        enqueue(self, job);
    else if (job->needs)
        provide(self, job);
    else
        prepare(self, job);
    self->gpu->enqueuing = false;
}

/* The thread parks only if it has held the lock ever since it found nothing to do. */
static void step(submit_thread *self) {
    if (self->unpolled == 0)
        lp__gpu_take_injector(self->gpu);
    lp__job *job = self->gpu->enqueuing ? NULL : lp__gpu_next_job(self->gpu, &self->retired);
    if (job)
        work_on(self, job);
    else if (self->retired.first)
        return;
    else if (spin(self) || self->unpolled > 0)
        poll_streams(self);
    else
        park(self);
}

void *lp__submit_thread_main(void *gpu) {
    submit_thread self = {.gpu = gpu, .cuda = ((lp__gpu *)gpu)->cuda};
    lp__thread_begin("lp-gpu-submit");
    lp__heap_attach(); /* so that the records it frees go home in batches */
    lp__gpu_lock(self.gpu);
    while (!lp__load(&self.cuda->stopping, LP_RELAXED)) {
        step(&self);
        if (self.unpolled >= POLL_EVERY)
            poll_streams(&self);
        lp__jobs_finish(self.gpu, &self.retired);
    }
    lp__gpu_unlock(self.gpu);
    lp__gpu_leave(&self.guard);
    return NULL;
}
