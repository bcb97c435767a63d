#include "cuda/driver/fault.h"

#include "base/container.h"
#include "base/log.h"
#include "base/os/processor.h"
#include "cuda/job.h"

#include <stdio.h>
#include <string.h>

enum { MAX_NAMED = 8, MAX_DESCRIPTION = 160 };

typedef struct job_names {
    char names[MAX_NAMED * (MAX_DESCRIPTION + 32)];
    size_t count;
} job_names;

static void name_job(job_names *report, const lp__job *job) {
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
static void name_flight(job_names *report, const lp__gpu *gpu) {
    for (int others = 0; others < 2; others++)
        for (lp__list_link *link = gpu->cuda->shared.flight.first; link; link = link->next) {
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
                   gpu->index, gpu->name, lp__cu_error_name(&gpu->cuda->driver, result), result);
    lp__store(&cuda->faulted, true, LP_RELEASE);
    job_names report = {"", 0};
    name_flight(&report, gpu);
    pthread_mutex_unlock(&cuda->shared.lock);
    /* The driver shutting down at exit is no news. */
    if (result != LP_CU_ERROR_DEINITIALIZED)
        lp__log("%s. All GPU tasks fail from now on; only a new process is sure to recover. %zu in "
                "flight%s",
                cuda->fault_text, report.count, report.names);
    pthread_mutex_lock(&cuda->shared.lock);
    cuda->fault_reported = lp__now_ns();
    pthread_cond_broadcast(&cuda->changed);
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__cuda_wake(&cuda->gpus[i].submit_asleep);
}

/* The log callback cannot come back here: with `faulted` set, lp__gpu_enter refuses it. */
void lp__gpu_fault(lp__gpu *gpu, lp__cu_result result) {
    lp_cuda *cuda = gpu->cuda;
    lp__cuda_join_all(cuda);
    pthread_mutex_lock(&cuda->shared.lock);
    if (!lp__load(&cuda->faulted, LP_RELAXED))
        report_fault(gpu, result);
    while (!cuda->fault_reported)
        pthread_cond_wait(&cuda->changed, &cuda->shared.lock);
    pthread_mutex_unlock(&cuda->shared.lock);
}

int lp__cuda_healthy(lp_cuda *cuda) {
    if (!lp__load(&cuda->faulted, LP_ACQUIRE))
        return 0;
    return lp__cuda_fail(LP_ERR_GPU, cuda->fault_code, "%s", cuda->fault_text);
}
