#include "cuda/stream/direct.h"

#include "base/os/processor.h"
#include "base/os/thread.h"
#include "cuda/driver/context.h"
#include "cuda/module/module.h"
#include "cuda/placement/provide.h"
#include "cuda/plan/replay.h"
#include "cuda/stream/dispatch.h"
#include "cuda/stream/enqueue.h"
#include "cuda/stream/finish.h"
#include "cuda/stream/poller.h"
#include "cuda/stream/ready.h"
#include "cuda/stream/visit.h"

/* With ENOUGH jobs in flight a submitter polls, and leaves its job to the submit thread if as many
 * remain. It goes on to MAX_DEPTH only while another thread is polling. A launch queue is said to
 * hold about 1024 entries, and a job takes two and its waits. */
enum { ENOUGH = 16, MAX_DEPTH = 48, MAX_PARENTS = 8 };

/* A waiter polls until nothing has finished for this long, by when the poller's naps cost a GPU at
 * most 2%. For an idle device it polls only in case the next job is about to come. */
#define BUSY_POLL_NS (50 * LP_NS_PER_MS)
#define IDLE_POLL_NS LP_NS_PER_MS
/* From then on, it lets other threads have its CPU after each poll that is in vain. */
#define GIVE_WAY_NS UINT64_C(50000)
/* One waiter polls for a device. Another takes over if it has not done so for this long. */
#define HAND_OVER_NS UINT64_C(20000)

/* A submitter whose poll made no room leaves the driver alone for this long, which ENOUGH of the
 * shortest kernels outlast. */
#define SUBMITTER_REST_NS UINT64_C(20000)

static _Thread_local const lp_cuda *running_for;
static _Thread_local uint64_t rests_until; /* or 0 */

bool lp__direct_is_running(const lp_cuda *cuda) {
    return running_for == cuda;
}

typedef struct turn {
    lp__gpu_guard guard;
    lp__jobs retired;
    const lp_cuda *outer;
} turn;

static turn begin_turn(const lp__gpu *gpu) {
    turn own = {.outer = running_for};
    running_for = gpu->cuda;
    return own;
}

/* Locked, but it unlocks meanwhile. */
static void poll_streams(lp__gpu *gpu, turn *own) {
    lp__gpu_unlock(gpu);
    lp__gpu_relax(gpu, &own->guard);
    bool entered = lp__gpu_push(gpu, &own->guard) == 0;
    lp__gpu_lock(gpu);
    if (entered)
        lp__gpu_poll(gpu, &own->retired);
}

/* Locked, and it unlocks. */
static void end_turn(lp__gpu *gpu, turn *own) {
    if (own->retired.first)
        lp__jobs_finish(gpu, &own->retired);
    lp__gpu_unlock(gpu);
    lp__gpu_leave(&own->guard);
    running_for = own->outer;
}

/* ---- Enqueuing ---- */

/* Locked, if the job has needs. */
static bool is_quick(const lp__job *job) {
    if (job->kind == LP_JOB_BATCH)
        return lp__batch_is_quick(job) && (!job->needs || lp__needs_are_in_place(job));
    if (job->needs || job->timed || job->parent_count > MAX_PARENTS)
        return false;
    switch (job->kind) {
    case LP_JOB_KERNEL:
        return lp__launch_is_prepared(&job->launch, job->gpu);
    case LP_JOB_CALLBACK:
        return !job->callback.enqueue;
    case LP_JOB_UPLOAD:
    case LP_JOB_DOWNLOAD:
        return job->route == LP_ROUTE_DIRECT && job->transfer.size == job->transfer.width;
    case LP_JOB_COPY:
        return job->copy.source == job->gpu && job->copy.rows.height == 1;
    default:
        return true;
    }
}

/* Jobs in the injector were submitted earlier, and must not be overtaken. A submit thread that is
 * running will see the job within microseconds, and would only be held up by a fight for the lock.
 */
static bool may_try(const lp__job *job) {
    lp__gpu *gpu = job->gpu;
    return lp__load(&gpu->submit_parked, LP_RELAXED) && lp__stack_is_empty(&gpu->injector) &&
           !lp__load(&gpu->slow_calls, LP_RELAXED) && !job->cuda->background_only && is_quick(job);
}

/* Locked. Jobs that are queued while the submit thread sleeps have no room. Once it has been woken
 * for them, the system may keep it waiting for the submitter's own CPU, which so stands in for it.
 */
static bool start_enqueuing(lp__gpu *gpu) {
    bool is_full = lp__gpu_has_queued(gpu) && lp__load(&gpu->submit_asleep, LP_RELAXED);
    if (gpu->enqueuing || !gpu->free_events || gpu->in_flight >= MAX_DEPTH || is_full ||
        lp__load(&gpu->cuda->faulted, LP_RELAXED))
        return false;
    gpu->enqueuing = true;
    return true;
}

bool lp__direct_begin(const lp__job *job) {
    return may_try(job) && start_enqueuing(job->gpu);
}

/* Children that were waiting for the job go too, as far as they may. One poll may make room. */
static void enqueue_quick_jobs(lp__gpu *gpu, turn *own) {
    bool polled = false;
    unsigned depth = ENOUGH;
    for (int turns = 0; turns < ENOUGH && lp__gpu_has_queued(gpu); turns++) {
        lp__job *job = gpu->in_flight < depth ? lp__gpu_next_job(gpu, &own->retired) : NULL;
        if (job && job->needs && !job->needs->provided && is_quick(job)) {
            lp__job_provide(job, 0);
        } else if (job && is_quick(job)) {
            lp__job_enqueue(job, &own->guard, &own->retired);
        } else if (job) {
            lp__jobs_prepend(lp__job_queue(job), job);
            return;
        } else if (!polled && (!rests_until || lp__now_ns() >= rests_until)) {
            polled = true;
            depth = gpu->polling ? MAX_DEPTH : ENOUGH;
            gpu->direct_polls++;
            poll_streams(gpu, own);
            rests_until = own->retired.first ? 0 : lp__now_ns() + SUBMITTER_REST_NS;
        } else {
            return;
        }
    }
}

void lp__direct_end(lp__gpu *gpu) {
    turn own = begin_turn(gpu);
    enqueue_quick_jobs(gpu, &own);
    gpu->enqueuing = false;
    if (lp__gpu_has_queued(gpu))
        lp__gpu_wake_submitter(gpu);
    end_turn(gpu, &own);
}

LP_FLAT bool lp__direct_submit(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    if (!may_try(job))
        return false;
    lp__gpu_lock(gpu);
    if (!start_enqueuing(gpu)) {
        lp__gpu_unlock(gpu);
        return false;
    }
    lp__gpu_domain(gpu)->unretired++;
    lp__job_admit(job);
    lp__direct_end(gpu);
    return true;
}

/* ---- Polling ---- */

/* Locked, and it unlocks. True if a task was completed. */
static bool poll_once(lp__gpu *gpu) {
    turn own = begin_turn(gpu);
    poll_streams(gpu, &own);
    bool completed = own.retired.first != NULL;
    end_turn(gpu, &own);
    return completed;
}

/* A submit thread that is awake polls too, and a waiter would only fight it for the lock. */
static void stand_aside(const lp__job *job) {
    if (job->needs || lp__load(&job->gpu->submit_asleep, LP_RELAXED))
        return;
    uint64_t until = lp__now_ns() + HAND_OVER_NS / 2;
    while (!lp__load(&job->over, LP_RELAXED) && lp__now_ns() < until)
        lp__cpu_relax();
}

/* `since` is when this wait began to poll. */
static bool poll_for(const lp__job *job, uint64_t *since) {
    stand_aside(job);
    lp__gpu *gpu = lp__job_lock(job);
    uint64_t now = lp__now_ns();
    *since = *since ? *since : now;
    uint64_t quiet = now - (gpu->completed_at > *since ? gpu->completed_at : *since);
    bool busy = lp__gpu_is_busy(gpu);
    bool ours = gpu->waiter == &running_for || now - gpu->waiter_polled_at > HAND_OVER_NS;
    if (!ours || quiet > (busy ? BUSY_POLL_NS : IDLE_POLL_NS)) {
        lp__gpu_unlock(gpu);
        return false;
    }
    gpu->waiter = &running_for; /* each thread has its own */
    gpu->waiter_polled_at = now;
    bool completed = false;
    if (busy && lp__load(&gpu->submit_asleep, LP_RELAXED) &&
        !lp__load(&gpu->slow_calls, LP_RELAXED))
        completed = poll_once(gpu);
    else
        lp__gpu_unlock(gpu);
    if (quiet > GIVE_WAY_NS && !completed)
        lp__thread_give_way();
    return true;
}

bool lp__direct_poll(void *arg, uint64_t *since) {
    const lp__job *job = arg;
    lp__gpu *visited = lp__visit_manager(job);
    if (!visited)
        return false;
    bool again = poll_for(job, since);
    lp__leave_manager(visited);
    return again;
}
