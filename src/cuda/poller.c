/* Learning when a device's jobs are done. We poll events, because the driver calls no host function
 * after a fault, and a blocking wait covers only one stream.
 *
 * A busy feeder polls between its jobs, which saves two thread switches for every batch. The poller
 * stands by meanwhile, and takes over when the feeder sleeps or is stuck in a call. */
#include "base/log.h"
#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "cuda/manager.h"
#include "pool/layer.h"

/* Each nap is an eighth of the time since the last news, so that a result is seen at most an eighth
 * late, plus the system's timer slack. */
#define MIN_NAP_NS UINT64_C(10000)
#define MAX_NAP_NS LP_NS_PER_MS
/* New work cuts a longer nap short. */
#define DOZE_NS UINT64_C(100000)
/* It takes two of these to see that the feeder has stopped polling. */
#define STANDBY_NS (MAX_NAP_NS / 2)

/* A query that fails this often in a row will never tell us anything: that counts as a fault. */
enum { MAX_FAILED_QUERIES = 8 };

typedef struct poller {
    lp__gpu *gpu;
    lp_cuda *cuda;
    lp__gpu_visit visit; /* lasts from the first job on */
    lp__jobs retired;
    uint64_t roused_at;
    unsigned feeder_polls; /* at its last look */
} poller;

/* ---- One lane ---- */

static lp__cu_result query(const lp__job *job) {
    return job->cuda->driver.cuEventQuery(job->event->handle);
}

/* How many of the jobs from `first`, which is done, to `last` are done. The feeder only appends, so
 * their links hold still without the lock. Errors are left for when their job comes first. */
static uint64_t count_done(const lp__job *first, const lp__job *last) {
    if (first == last || query(last) == 0)
        return last->serial - first->serial + 1;
    uint64_t done = 1;
    for (const lp__job *job = first->next; job != last && query(job) == 0; job = job->next)
        done++;
    return done;
}

static bool parents_retired(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++)
        if (job->parents[i]->stage != LP_JOB_RETIRED)
            return false;
    return true;
}

static void watch_for_overrun(lp__gpu *gpu, lp__lane *lane) {
    uint64_t now = lp__now_ns();
    if (lane->running_since == 0 && parents_retired(lane->jobs.first))
        lane->running_since = now;
    if (lane->running_since == 0 || lane->overran || now - lane->running_since < gpu->overrun_ns ||
        gpu->cuda->fault_reported)
        return;
    lane->overran = true;
    char what[512];
    lp__job_describe(lane->jobs.first, what, sizeof what);
    pthread_mutex_unlock(&gpu->cuda->lock);
    lp__log("GPU %d (%s): %s has been running for over %g ms%s", gpu->index, gpu->name, what,
            (double)gpu->overrun_ns / LP_NS_PER_MS,
            gpu->info.watchdog ? "; the device's watchdog may end it" : "");
    pthread_mutex_lock(&gpu->cuda->lock);
}

/* A job can be seen done before a parent in another lane is. A traced one then lands after that
 * parent, so that their spans are in order. That parent is done too, unless the job failed to
 * wait for it. */
static bool would_outrun_parent(const lp__job *job) {
    for (unsigned i = 0; job->traced_ns && !job->status && i < job->parent_count; i++)
        if (job->parents[i]->stage == LP_JOB_ENQUEUED)
            return true;
    return false;
}

static bool poll_lane(lp__gpu *gpu, lp__lane *lane, lp__jobs *retired) {
    lp__job *first = lane->jobs.first, *last = lane->jobs.last;
    pthread_mutex_unlock(&gpu->cuda->lock);
    lp__cu_result result = query(first);
    uint64_t done = result == 0 ? count_done(first, last) : 0;
    bool failed = result != 0 && result != LP_CU_ERROR_NOT_READY;
    lane->failed_queries = failed ? lane->failed_queries + 1 : 0;
    bool dead = failed && lp__cu_error_kind(result) == LP_CU_STICKY;
    bool unknowable = !dead && lane->failed_queries >= MAX_FAILED_QUERIES;
    if (dead || unknowable)
        lp__gpu_fault(gpu, result);
    pthread_mutex_lock(&gpu->cuda->lock);

    lp__cuda_notice_cancels(gpu->cuda);
    if (dead || unknowable) {
        if (unknowable)
            lp__job_abandon(first);
        lp__job_fail_by_fault(first);
        lp__lane_land(lane, retired);
        return true;
    }
    uint64_t landed = 0;
    for (; landed < done && !would_outrun_parent(lane->jobs.first); landed++)
        lp__lane_land(lane, retired);
    if (done == 0)
        watch_for_overrun(gpu, lane);
    return landed > 0;
}

void lp__gpu_poll(lp__gpu *gpu, lp__jobs *retired) {
    if (gpu->polling)
        return;
    gpu->polling = true;
    bool landed = false;
    for (int i = 0; i < LP_GPU_LANES; i++)
        if (gpu->lanes[i].jobs.first)
            landed |= poll_lane(gpu, &gpu->lanes[i], retired);
    if (landed)
        gpu->landed_at = lp__now_ns();
    else if (gpu->cuda->fault_reported)
        lp__gpu_abandon_if_stranded(gpu, retired);
    gpu->polling = false;
}

/* ---- The loop: each step starts and ends with the lock ---- */

static bool any_enqueued(const lp__gpu *gpu) {
    for (int i = 0; i < LP_GPU_LANES; i++)
        if (gpu->lanes[i].jobs.first)
            return true;
    return false;
}

static void enter(poller *self) {
    pthread_mutex_unlock(&self->cuda->lock);
    lp__gpu_enter_quietly(self->gpu, &self->visit);
    pthread_mutex_lock(&self->cuda->lock);
}

static void nap(poller *self, uint64_t deadline_ns, lp__nap kind) {
    lp__gpu *gpu = self->gpu;
    gpu->poller_nap = kind;
    lp__store(&gpu->poller_asleep, 1, LP_RELAXED);
    lp__cuda_sleep(self->cuda, &gpu->poller_asleep, deadline_ns);
    if (gpu->poller_nap != kind)
        self->roused_at = lp__now_ns();
    gpu->poller_nap = LP_NAP_BRIEF;
}

void lp__gpu_rouse_poller(lp__gpu *gpu, lp__nap kind) {
    if (gpu->poller_nap != kind)
        return;
    gpu->poller_nap = LP_NAP_BRIEF;
    lp__cuda_wake(&gpu->poller_asleep);
}

static void back_off(poller *self) {
    uint64_t now = lp__now_ns(), landed_at = self->gpu->landed_at;
    uint64_t length = (now - (landed_at > self->roused_at ? landed_at : self->roused_at)) / 8;
    length = length < MIN_NAP_NS ? MIN_NAP_NS : length > MAX_NAP_NS ? MAX_NAP_NS : length;
    nap(self, now + length, length > DOZE_NS ? LP_NAP_LONG : LP_NAP_BRIEF);
}

static bool feeder_is_polling(poller *self) {
    unsigned before = self->feeder_polls;
    self->feeder_polls = self->gpu->feeder_polls;
    return self->feeder_polls != before && !lp__load(&self->gpu->feeder_asleep, LP_RELAXED);
}

static void step(poller *self) {
    if (feeder_is_polling(self)) {
        nap(self, lp__now_ns() + STANDBY_NS, LP_NAP_STANDBY);
        return;
    }
    if (!any_enqueued(self->gpu)) {
        nap(self, LP_FOREVER, LP_NAP_LONG);
        return;
    }
    if (!self->visit.gpu)
        enter(self);
    lp__gpu_poll(self->gpu, &self->retired);
    lp__jobs_finish(self->cuda, &self->retired);
    if (any_enqueued(self->gpu))
        back_off(self);
}

void *lp__poller_main(void *gpu) {
    poller self = {.gpu = gpu, .cuda = ((lp__gpu *)gpu)->cuda, .roused_at = lp__now_ns()};
    lp__thread_name("lp-gpu-poller");
    lp__heap_attach(); /* so that the records it frees go home in batches */
    pthread_mutex_lock(&self.cuda->lock);
    while (!lp__load(&self.cuda->stopping, LP_RELAXED))
        step(&self);
    pthread_mutex_unlock(&self.cuda->lock);
    lp__gpu_leave(&self.visit);
    return NULL;
}
