/* Getting a job's buffers to where it runs.
 *
 * A fetch starts only when no writer of its buffer is running, its replica is valid only once it
 * has landed, and its job stays until then. So a fetch needs no edges, one that fails changes
 * nothing, and none outlives the task that the caller orders the next writer after. */
#include "base/container.h"
#include "cuda/memory.h"
#include "cuda/plan.h"

static lp__replica *target(const lp__claim *claim) {
    return lp__replica_on(claim->buffer, claim->job->plan->on_host ? NULL : claim->job->gpu);
}

static void wake_waiters(lp_cuda_buffer *buffer) {
    lp__jobs waiters = buffer->waiters;
    buffer->waiters.first = NULL;
    for (lp__job *job; (job = lp__jobs_take(&waiters));)
        lp__job_admit(job);
}

/* One at a time: unless that job has to wait again, it wakes the next. */
static void wake_cramped(lp__gpu *gpu) {
    lp__job *job = lp__jobs_take(&gpu->cramped);
    if (job)
        lp__job_admit(job);
}

/* ---- Memory ---- */

static void unpin_all(lp__plan *plan) {
    for (unsigned i = 0; plan->pinned && i < plan->claim_count; i++)
        lp__replica_unpin(target(&plan->claims[i]));
    plan->pinned = false;
}

/* All or none, so that two jobs never wait for each other's memory. */
static int pin_all(lp__plan *plan) {
    for (unsigned i = 0; i < plan->claim_count; i++)
        lp__replica_pin(target(&plan->claims[i]));
    plan->pinned = true;
    int status = 0;
    for (unsigned i = 0; i < plan->claim_count && status == 0; i++) {
        lp__replica *replica = target(&plan->claims[i]);
        if (replica->gpu && !replica->address)
            status = lp__replica_allocate(replica);
        plan->claims[i].address = replica->address;
    }
    if (status)
        unpin_all(plan);
    return status;
}

/* A copy to the host needs no device memory, so waiting for one closes no circle. */
static bool any_homing(const lp__gpu *gpu) {
    for (lp__circle *link = gpu->replicas.next; link != &gpu->replicas; link = link->next)
        if (LP_CONTAINER(link, lp__replica, link)->buffer->homing > 0)
            return true;
    return false;
}

/* Such a job may be a buffer's last user. The last of them to find no room fails, and wakes the
 * next, so they do not wait for each other for good. */
static bool any_planned(const lp__jobs *queue) {
    const lp__job *job = queue->first;
    while (job && !job->plan)
        job = job->next;
    return job != NULL;
}

/* Whether other jobs may yet release memory, or make it fit to be dropped. */
static bool may_fit_later(const lp__job *job) {
    size_t left = job->gpu->info.memory;
    for (unsigned i = 0; i < job->plan->claim_count; i++) {
        size_t size = job->plan->claims[i].buffer->size;
        if (size > left)
            return false;
        left -= size;
    }
    const lp__gpu *gpu = job->gpu;
    return lp__cuda_failed_with(LP_CU_ERROR_OUT_OF_MEMORY) &&
           (gpu->pins > 0 || any_homing(gpu) || any_planned(&gpu->roomless) ||
            any_planned(&gpu->urgent) || any_planned(&gpu->ready));
}

/* The thread's error tells why the device will not do. */
static void give_up_device(lp__job *job, int status) {
    lp_cuda *cuda = job->cuda;
    wake_cramped(job->gpu);
    bool faulted = lp__load(&cuda->faulted, LP_ACQUIRE);
    if (status == LP_ERR_GPU && !faulted && lp__job_place_elsewhere(job))
        return;
    lp__job_fail(job, status, lp__cuda_copy_error());
    /* Another thread may still be reporting it. */
    while (faulted && !cuda->fault_reported)
        pthread_cond_wait(&cuda->changed, &cuda->lock);
    lp__job_admit(job);
}

/* ---- Fetches ---- */

static int new_fetch(const lp__replica *to, const lp__replica *from, lp__job **out) {
    static const lp_cuda_task_options options = {.priority = LP_PRIORITY_HIGH};
    const lp_cuda_buffer *buffer = to->buffer;
    if (to->gpu && from->gpu) {
        int status = lp__job_create(to->gpu, LP_JOB_COPY, &options, NULL, out);
        if (status == 0)
            (*out)->copy = (lp__device_copy){to->address, from->address, buffer->size, from->gpu};
        return status;
    }
    const lp__replica *device = to->gpu ? to : from;
    bool pinned;
    int status = lp__blocks_check_host(buffer->cuda, buffer->host, buffer->size, &pinned);
    if (status == 0)
        status = lp__job_create(device->gpu, to->gpu ? LP_JOB_UPLOAD : LP_JOB_DOWNLOAD, &options,
                                NULL, out);
    if (status)
        return status;
    (*out)->transfer =
        (lp__transfer){.host = buffer->host, .device = device->address, .size = buffer->size};
    (*out)->route = pinned ? LP_ROUTE_DIRECT : LP_ROUTE_UNPINNED;
    return 0;
}

/* It borrows the job's task, so a cancel reaches it, and a trace shows whom it served. */
static void send_fetch(lp__claim *claim, lp__replica *source) {
    lp__job *job = claim->job, *fetch;
    int status = new_fetch(target(claim), source, &fetch);
    if (status) {
        lp__job_fail(job, status, lp__cuda_copy_error());
        return;
    }
    fetch->serves = claim;
    fetch->task = job->task;
    fetch->name = job->name;
    claim->source = source;
    claim->version = claim->buffer->version;
    lp__replica_pin(source);
    target(claim)->arriving = true;
    job->plan->fetches++;
    job->cuda->unretired++;
    lp__job_admit(fetch);
}

/* Only the job that sent it shares its failure. Those that waited for it send their own. */
void lp__fetch_end(lp__job *fetch) {
    lp__claim *claim = fetch->serves;
    lp__job *job = claim->job;
    lp__replica *replica = target(claim);
    lp__transfer_end(fetch); /* now, since another thread may finish the job */
    replica->arriving = false;
    replica->valid |= !fetch->doomed && claim->version == claim->buffer->version;
    lp__replica_unpin(claim->source);
    if (claim->source->gpu)
        wake_cramped(claim->source->gpu);
    if (fetch->by_fault)
        lp__job_fail_by_fault(job);
    if (fetch->doomed)
        lp__job_fail(job, fetch->status, fetch->error);
    if (--job->plan->fetches == 0)
        lp__job_admit(job);
    wake_waiters(claim->buffer);
}

/* Sends what fetches it can. Returns a buffer that is missing and cannot be sent for, or NULL. */
static lp_cuda_buffer *send_fetches(lp__job *job) {
    lp_cuda_buffer *awaited = NULL;
    for (unsigned i = 0; i < job->plan->claim_count && !job->doomed; i++) {
        lp__claim *claim = &job->plan->claims[i];
        lp__replica *replica = target(claim);
        lp__replica *source = claim->reads && !replica->valid ? lp__replica_source(replica) : NULL;
        if (replica->arriving || (source && claim->buffer->writers > 0))
            awaited = claim->buffer;
        else if (source)
            send_fetch(claim, source);
    }
    return awaited;
}

/* ---- A plan's steps ---- */

void lp__plan_begin(lp__job *job) {
    for (unsigned i = 0; i < job->plan->claim_count; i++) {
        job->plan->claims[i].job = job;
        job->plan->claims[i].buffer->users++;
    }
}

void lp__plan_announce(lp__plan *plan) {
    for (unsigned i = 0; !plan->homing && i < plan->claim_count; i++)
        plan->claims[i].buffer->homing += plan->claims[i].reads;
    plan->homing = true;
}

void lp__plan_let_go(lp__job *job) {
    job->plan->provided = true;
    for (unsigned i = 0; i < job->plan->claim_count; i++)
        job->plan->claims[i].buffer->writers += job->plan->claims[i].writes;
}

/* False if the job has gone to wait, or to fail. */
static bool find_memory(lp__job *job) {
    int status = pin_all(job->plan);
    if (status == 0)
        wake_cramped(job->gpu);
    else if (may_fit_later(job))
        lp__jobs_append(&job->gpu->cramped, job);
    else
        give_up_device(job, status);
    return status == 0;
}

void lp__job_provide(lp__job *job, int status) {
    lp__plan *plan = job->plan;
    if (status) {
        give_up_device(job, status);
        return;
    }
    if (!plan->pinned && !find_memory(job))
        return;
    lp_cuda_buffer *awaited = send_fetches(job);
    if (plan->fetches > 0)
        return;
    if (awaited && !job->doomed) {
        lp__jobs_append(&awaited->waiters, job);
        return;
    }
    lp__plan_let_go(job);
    job->hollow = plan->on_host;
    lp__jobs_prepend(lp__job_queue(job), job);
}

void lp__plan_commit(lp__job *job, bool succeeded) {
    for (unsigned i = 0; i < job->plan->claim_count; i++)
        if (job->plan->claims[i].writes)
            lp__replica_written(target(&job->plan->claims[i]), succeeded);
}

void lp__plan_end(lp__job *job) {
    lp__plan *plan = job->plan;
    unpin_all(plan);
    for (unsigned i = 0; i < plan->claim_count; i++) {
        lp_cuda_buffer *buffer = plan->claims[i].buffer;
        if (plan->provided && plan->claims[i].writes && --buffer->writers == 0)
            wake_waiters(buffer);
        buffer->homing -= plan->homing && plan->claims[i].reads;
        lp__buffer_drop(buffer);
    }
    for (int i = 0; plan->homing && i < job->cuda->gpu_count; i++)
        wake_cramped(&job->cuda->gpus[i]);
    wake_cramped(job->gpu);
    lp__job_leave_place(job);
}
