/* CPU tasks that use buffers. Each is an ordinary task of the pool, with one parent: a job that has
 * the caller's parents, fetches to the host and enqueues nothing itself. So a wait finds all its
 * prerequisites by their edges, and no worker waits for a copy.
 *
 * The task's own state is a second job, the guest, which no device ever sees. */
#include "cuda/plan.h"

static int run_guest(void *arg) {
    lp__job *guest = arg;
    lp_cuda *cuda = guest->cuda;
    if (!guest->host.run)
        return 0;
    pthread_mutex_lock(&cuda->lock);
    lp__plan_let_go(guest);
    pthread_mutex_unlock(&cuda->lock);
    int status = guest->host.run(guest->host.arg);
    pthread_mutex_lock(&cuda->lock);
    lp__plan_commit(guest, status == 0);
    pthread_mutex_unlock(&cuda->lock);
    return status;
}

static void end_guest(void *arg, int status) {
    lp__job *guest = arg;
    lp_cuda *cuda = guest->cuda;
    pthread_mutex_lock(&cuda->lock);
    lp__plan_end(guest);
    pthread_mutex_unlock(&cuda->lock);
    if (guest->cleanup)
        guest->cleanup(guest->cleanup_arg, status);
    pthread_mutex_lock(&cuda->lock);
    lp__circle_remove(&guest->watch);
    pthread_mutex_unlock(&cuda->lock);
    lp_release(guest->task);
    lp__job_free(guest);
}

/* It is held, so that the guest cannot end before it is set up, and a refusal copies nothing. */
static int submit_fetcher(lp_cuda *cuda, const lp_cuda_task_options *theirs, lp__job **out) {
    lp_cuda_task_options options = *theirs;
    options.cleanup = NULL;
    options.group = NULL;
    lp__gpu *gpu;
    lp__plan *plan;
    int status = lp__plan_create_on_host(cuda, &options, &gpu, &plan);
    if (status)
        return status;
    status = lp__job_create(gpu, LP_JOB_CALLBACK, &options, NULL, out);
    if (status) {
        lp__plan_free(plan);
        return status;
    }
    plan->held = true;
    (*out)->plan = plan;
    return lp__job_submit(*out, &options, NULL);
}

/* Locked. */
static void release_fetcher(lp__job *fetcher, bool wanted) {
    fetcher->doomed |= !wanted;
    fetcher->plan->held = false;
    if (fetcher->plan->parked)
        lp__job_admit(fetcher);
}

int lp__guest_submit(lp__job *guest, const lp_cuda_task_options *options, lp_task **out) {
    lp_cuda *cuda = guest->cuda;
    lp__job *fetcher;
    int status = submit_fetcher(cuda, options, &fetcher);
    if (status) {
        lp__job_free(guest);
        return status;
    }
    lp_task_options task_options = {.after = &fetcher->task,
                                    .after_count = 1,
                                    .cleanup = end_guest,
                                    .group = options->group,
                                    .name = options->name,
                                    .priority = options->priority};
    status = lp_submit(cuda->pool, run_guest, guest, &task_options, &guest->task);
    if (status == 0 && out) {
        lp_retain(guest->task);
        *out = guest->task;
    }
    pthread_mutex_lock(&cuda->lock);
    if (status == 0) {
        lp__plan_begin(guest);
        lp__circle_append(&cuda->watched, &guest->watch);
        pthread_cond_broadcast(&cuda->changed);
    }
    release_fetcher(fetcher, status == 0);
    pthread_mutex_unlock(&cuda->lock);
    if (status)
        lp__job_free(guest);
    return lp__cuda_pass(status);
}
