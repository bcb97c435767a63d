#include "cuda/stream/ties.h"

/* A job with needs may be changing devices, but all that it can have are joined for good. */
static bool may_cross(const lp__job *job, const lp__job *parent) {
    return job->needs || parent->needs || parent->gpu != job->gpu;
}

static bool needs_tie(const lp__job *job) {
    return !job->needs && !lp__gpu_is_joined(job->gpu);
}

static void tie(const lp__job *job) {
    if (!needs_tie(job))
        return;
    pthread_mutex_lock(&job->cuda->shared.lock);
    if (job->gpu->ties++ == 0)
        lp__gpu_enter_shared(job->gpu);
    pthread_mutex_unlock(&job->cuda->shared.lock);
}

void lp__job_tie(lp__job *job, const lp__job *parent) {
    if (!may_cross(job, parent))
        return;
    job->has_ties = true;
    tie(job);
    tie(parent);
}

static void untie(const lp__job *job) {
    if (needs_tie(job))
        job->gpu->ties--;
}

void lp__job_untie(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++)
        if (may_cross(job, job->parents[i])) {
            untie(job);
            untie(job->parents[i]);
        }
}

/* `offset` is that of the list's links in a job. */
static void move_jobs(const lp__gpu *gpu, lp__list *to, lp__list *from, size_t offset) {
    for (lp__list_link *link = from->first, *next; link; link = next) {
        next = link->next;
        if (((lp__job *)((char *)link - offset))->gpu != gpu)
            continue;
        lp__list_remove(from, link);
        lp__list_append(to, link);
    }
}

void lp__gpu_leave_shared_if_untied(lp__gpu *gpu) {
    lp__domain *shared = &gpu->cuda->shared, *own = &gpu->own;
    if (lp__gpu_domain(gpu) == own || gpu->ties > 0 || lp__gpu_is_joined(gpu))
        return;
    pthread_mutex_lock(&own->lock);
    move_jobs(gpu, &own->flight, &shared->flight, offsetof(lp__job, flight));
    move_jobs(gpu, &own->watched, &shared->watched, offsetof(lp__job, watch));
    own->cancels_seen = shared->cancels_seen;
    lp__store(&gpu->domain, own, LP_RELAXED);
    pthread_mutex_unlock(&shared->lock);
}
