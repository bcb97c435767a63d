/* A sticky fault. NVIDIA does not promise that other devices survive one, so it stops the whole
 * manager. Jobs in flight still end only when their own event says so, since a healthy device may
 * be using their memory. */
#include "base/container.h"
#include "base/log.h"
#include "base/os/processor.h"
#include "cuda/manager.h"

#include <stdio.h>
#include <string.h>

enum { MAX_NAMED = 8, MAX_DESCRIPTION = 160 };

/* How long a device may seem stranded before its jobs are given up; overrun_ns if that is less. */
#define MAX_GRACE_NS (2000 * LP_NS_PER_MS)

/* ---- Reporting ---- */

typedef struct roll_call {
    char names[MAX_NAMED * (MAX_DESCRIPTION + 32)];
    size_t count;
} roll_call;

static void name_job(roll_call *report, const lp__job *job) {
    if (report->count++ > MAX_NAMED)
        return;
    size_t used = strlen(report->names);
    char *end = report->names + used;
    if (report->count > MAX_NAMED) {
        (void)snprintf(end, sizeof report->names - used, ", ...");
        return;
    }
    char what[MAX_DESCRIPTION];
    lp__job_describe(job, what, sizeof what);
    (void)snprintf(end, sizeof report->names - used, "%s %s on GPU %d", used ? "," : ":", what,
                   job->gpu->index);
}

/* The oldest jobs of the device that saw the fault are the likeliest cause, so they come first. */
static void name_flight(roll_call *report, const lp__gpu *gpu) {
    const lp__circle *flight = &gpu->cuda->flight;
    for (int others = 0; others < 2; others++)
        for (lp__circle *link = flight->next; link != flight; link = link->next) {
            const lp__job *job = LP_CONTAINER(link, lp__job, flight);
            if ((job->gpu != gpu) == others)
                name_job(report, job);
        }
}

/* Locked, but it unlocks to log. */
static void report_fault(lp__gpu *gpu, lp__cu_result result) {
    lp_cuda *cuda = gpu->cuda;
    cuda->fault_code = result;
    (void)snprintf(cuda->fault_text, sizeof cuda->fault_text, "GPU %d (%.64s) faulted: %s (%u)",
                   gpu->index, gpu->name, lp__cu_error_name(result), result);
    lp__store(&cuda->faulted, true, LP_RELEASE);
    roll_call report = {"", 0};
    name_flight(&report, gpu);
    pthread_mutex_unlock(&cuda->lock);
    /* The driver shutting down at exit is no news. */
    if (result != LP_CU_ERROR_DEINITIALIZED)
        lp__log("%s. All GPU tasks fail from now on; only a new process is sure to recover. %zu in "
                "flight%s",
                cuda->fault_text, report.count, report.names);
    pthread_mutex_lock(&cuda->lock);
    cuda->fault_reported = lp__now_ns();
    pthread_cond_broadcast(&cuda->changed);
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__cuda_wake(&cuda->gpus[i].feeder_asleep);
}

/* The log callback cannot come back here: with `faulted` set, lp__gpu_enter refuses it. */
void lp__gpu_fault(lp__gpu *gpu, lp__cu_result result) {
    lp_cuda *cuda = gpu->cuda;
    pthread_mutex_lock(&cuda->lock);
    if (!lp__load(&cuda->faulted, LP_RELAXED))
        report_fault(gpu, result);
    while (!cuda->fault_reported)
        pthread_cond_wait(&cuda->changed, &cuda->lock);
    pthread_mutex_unlock(&cuda->lock);
}

int lp__cuda_healthy(lp_cuda *cuda) {
    if (!lp__load(&cuda->faulted, LP_ACQUIRE))
        return 0;
    return lp__cuda_fail(LP_ERR_GPU, cuda->fault_code, "%s", cuda->fault_text);
}

/* ---- Giving up on work that may never end ---- */

void lp__job_abandon(lp__job *job) {
    lp__store(&job->cuda->abandoned, true, LP_RELAXED);
}

static bool needs_dropped_work(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++) {
        const lp__job *parent = job->parents[i];
        if (parent->gpu != job->gpu && parent->stage == LP_JOB_RETIRED && parent->doomed)
            return true;
    }
    return job->kind == LP_JOB_COPY && job->copy.source != job->gpu;
}

/* Streams share hardware queues, so one stream that hangs may hold up all the others. */
static bool may_be_stranded(const lp__gpu *gpu) {
    for (int i = 0; i < LP_GPU_LANES; i++)
        if (gpu->lanes[i].jobs.first && needs_dropped_work(gpu->lanes[i].jobs.first))
            return true;
    return gpu->stranded;
}

void lp__gpu_abandon_if_stranded(lp__gpu *gpu, lp__jobs *retired) {
    uint64_t fault_at = gpu->cuda->fault_reported;
    uint64_t quiet = lp__now_ns() - (gpu->landed_at > fault_at ? gpu->landed_at : fault_at);
    if ((quiet < MAX_GRACE_NS && quiet < gpu->overrun_ns) || !may_be_stranded(gpu))
        return;
    gpu->stranded = true;
    for (lp__lane *lane = gpu->lanes; lane < gpu->lanes + LP_GPU_LANES; lane++)
        while (lane->jobs.first) {
            lp__job_abandon(lane->jobs.first);
            lp__job_fail_by_fault(lane->jobs.first);
            lp__lane_land(lane, retired);
        }
}
