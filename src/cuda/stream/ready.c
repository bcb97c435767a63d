#include "cuda/stream/ready.h"

#include "base/container.h"
#include "cuda/placement/place.h"

/* The driver may touch pageable memory during the call, out of stream order, and only the streams
 * for ready copies have staging buffers. So such copies wait on the host for their parents. */
static lp__job *awaited_parent(lp__job *job) {
    unsigned needed = job->route > LP_ROUTE_UNPINNED ? LP_JOB_RETIRED : LP_JOB_ENQUEUED;
    for (; job->parents_met < job->parent_count && !job->will_fail; job->parents_met++) {
        lp__job *parent = job->parents[job->parents_met];
        if (parent->stage < needed)
            return parent;
        job->will_fail = lp__job_inherits_failure(job, job->parents_met);
    }
    return NULL;
}

void lp__job_hold(lp__job *job) {
    job->parents_met = (unsigned)(lp__job_running_parent(job) - job->parents);
    lp__jobs_append(&job->parents[job->parents_met]->waiters, job);
    lp__list_append(&job->gpu->held[job->urgent], &job->flight);
    job->held = true;
}

static void leave_held(lp__job *job) {
    lp__list_remove(&job->gpu->held[job->urgent], &job->flight);
    job->held = false;
}

/* Both lists are in the order of arrival, so the job is as a rule its parent's first waiter. */
void lp__job_end_hold(lp__job *job) {
    lp__jobs *waiters = &job->parents[job->parents_met]->waiters;
    lp__job **link = &waiters->first, *before = NULL;
    for (; *link != job; link = &before->next)
        before = *link;
    *link = job->next;
    if (waiters->last == job)
        waiters->last = before;
    leave_held(job);
    lp__jobs_prepend(lp__job_queue(job), job);
}

void lp__job_admit(lp__job *job) {
    if (job->held)
        leave_held(job);
    lp__job *parent = awaited_parent(job);
    if (parent)
        lp__jobs_append(&parent->waiters, job);
    else if (!job->needs || !lp__job_seek_place(job))
        lp__job_make_ready(job);
}

void lp__jobs_admit_all(lp__jobs *waiters) {
    lp__jobs taken = *waiters;
    waiters->first = NULL;
    for (lp__job *job; (job = lp__jobs_take(&taken));)
        lp__job_admit(job);
}

void lp__gpu_take_injector(lp__gpu *gpu) {
    lp__jobs arrived = {0};
    for (lp__link *link = lp__stack_take(&gpu->injector); link;) {
        lp__job *job = LP_CONTAINER(link, lp__job, injector_link);
        link = link->next;
        /* These lines are in the submitter's cache. Asking for all at once overlaps the misses. */
        for (size_t offset = 0; offset <= sizeof *job; offset += LP_CACHE_LINE)
            lp__prefetch((char *)job + offset);
        lp__jobs_prepend(&arrived, job);
        lp__gpu_domain(gpu)->unretired++;
    }
    lp__jobs_admit_all(&arrived);
}
