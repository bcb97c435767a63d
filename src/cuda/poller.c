/* The thread that learns when a device's jobs are done. It polls events, because the driver calls
 * no host function after a fault, and a blocking wait covers only one stream. */
#include "cuda/manager.h"

#include "pool/extend.h"
#include "pool/memory.h"
#include "pool/os.h"
#include "queue/host.h"

/* After news it spins this long. Then each nap is an eighth of the time since, so that a result is
 * seen at most an eighth late, plus the system's timer slack, and never more than MAX_NAP_NS. */
#define SPIN_NS UINT64_C(20000)
#define MAX_NAP_NS LP_NS_PER_MS
/* New work cuts a longer nap short. */
#define DOZE_NS UINT64_C(100000)

/* A query that fails this often in a row will never tell us anything: that counts as a fault. */
enum { MAX_FAILED_QUERIES = 8 };

typedef struct poller {
    lp__gpu *gpu;
    lp_cuda *cuda;
    lp__gpu_visit visit; /* lasts from the first job on */
    lp__jobs retired;
    uint64_t news_at; /* when a job last landed, or new work woke it */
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
    lp__log("GPU %d (%s): %s has been running for over %llu ms%s", gpu->index, gpu->name, what,
            (unsigned long long)(gpu->overrun_ns / LP_NS_PER_MS),
            gpu->info.watchdog ? "; the device's watchdog may end it" : "");
    pthread_mutex_lock(&gpu->cuda->lock);
}

static bool poll_lane(poller *self, lp__lane *lane) {
    lp__job *first = lane->jobs.first, *last = lane->jobs.last;
    pthread_mutex_unlock(&self->cuda->lock);
    lp__cu_result result = query(first);
    uint64_t done = result == 0 ? count_done(first, last) : 0;
    bool failed = result != 0 && result != LP_CU_ERROR_NOT_READY;
    lane->failed_queries = failed ? lane->failed_queries + 1 : 0;
    bool dead = failed && lp__cu_error_kind(result) == LP_CU_STICKY;
    bool unknowable = !dead && lane->failed_queries >= MAX_FAILED_QUERIES;
    if (dead || unknowable)
        lp__gpu_fault(self->gpu, result);
    pthread_mutex_lock(&self->cuda->lock);

    lp__cuda_notice_cancels(self->cuda);
    if (dead || unknowable) {
        if (unknowable)
            lp__job_abandon(first);
        lp__job_fail_by_fault(first);
        done = 1;
    }
    for (uint64_t i = 0; i < done; i++)
        lp__lane_land(lane, &self->retired);
    if (done == 0)
        watch_for_overrun(self->gpu, lane);
    return done > 0;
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

static bool poll_lanes(poller *self) {
    lp__gpu *gpu = self->gpu;
    bool landed = false;
    for (int i = 0; i < LP_GPU_LANES; i++)
        if (gpu->lanes[i].jobs.first)
            landed |= poll_lane(self, &gpu->lanes[i]);
    if (!landed && self->cuda->fault_reported)
        lp__gpu_abandon_if_stranded(gpu, self->news_at, &self->retired);
    if (self->retired.first) {
        pthread_mutex_unlock(&self->cuda->lock);
        lp__jobs_finish(&self->retired);
        pthread_mutex_lock(&self->cuda->lock);
    }
    return landed;
}

static void nap(poller *self, uint64_t deadline_ns, bool dozing) {
    lp__gpu *gpu = self->gpu;
    gpu->poller_dozing = dozing;
    lp__store(&gpu->poller_asleep, 1, LP_RELAXED);
    lp__cuda_sleep(self->cuda, &gpu->poller_asleep, deadline_ns);
    if (dozing && !gpu->poller_dozing)
        self->news_at = lp__now_ns();
    gpu->poller_dozing = false;
}

static void back_off(poller *self, uint64_t now) {
    uint64_t quiet = now - self->news_at;
    if (quiet < SPIN_NS) {
        pthread_mutex_unlock(&self->cuda->lock);
        lp__thread_yield();
        pthread_mutex_lock(&self->cuda->lock);
        return;
    }
    uint64_t length = quiet / 8 < MAX_NAP_NS ? quiet / 8 : MAX_NAP_NS;
    nap(self, now + length, length > DOZE_NS);
}

static void step(poller *self) {
    if (!any_enqueued(self->gpu)) {
        nap(self, LP_FOREVER, true);
        return;
    }
    if (!self->visit.gpu)
        enter(self);
    bool landed = poll_lanes(self);
    uint64_t now = lp__now_ns();
    if (landed || self->news_at == 0)
        self->news_at = now;
    if (any_enqueued(self->gpu))
        back_off(self, now);
}

void *lp__poller_main(void *gpu) {
    poller self = {.gpu = gpu, .cuda = ((lp__gpu *)gpu)->cuda};
    lp__thread_name("lp-gpu-poller");
    (void)lp__own_heap(); /* so that the records it frees go home in batches */
    pthread_mutex_lock(&self.cuda->lock);
    while (!lp__load(&self.cuda->stopping, LP_RELAXED))
        step(&self);
    pthread_mutex_unlock(&self.cuda->lock);
    lp__gpu_leave(&self.visit);
    return NULL;
}
