#include "cuda/placement/provide.h"

#include "base/alloc.h"
#include "base/container.h"
#include "cuda/memory/buffer.h"
#include "cuda/placement/conflict.h"
#include "cuda/placement/place.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/ready.h"

#include <string.h>

static lp__replica *target(const lp__claim *claim) {
    if (claim->spills)
        return lp__replica_spilled(claim->buffer);
    return lp__replica_on(claim->buffer, claim->job->needs->on_host ? NULL : claim->job->gpu);
}

/* One at a time: unless that job has to wait again, it wakes the next. */
static void retry_for_memory(lp__gpu *gpu) {
    lp__job *job = lp__jobs_take(&gpu->awaiting_memory);
    if (job)
        lp__job_admit(job);
}

static void release_all(lp__needs *needs) {
    for (unsigned i = 0; needs->resident && i < needs->claim_count; i++)
        lp__replica_release(target(&needs->claims[i]));
    needs->resident = false;
}

/* All or none, so that two jobs never wait for each other's memory. */
static int retain_all(lp__needs *needs) {
    for (unsigned i = 0; i < needs->claim_count; i++)
        lp__replica_retain(target(&needs->claims[i]));
    needs->resident = true;
    int status = 0;
    for (unsigned i = 0; i < needs->claim_count && status == 0; i++) {
        lp__replica *replica = target(&needs->claims[i]);
        if (replica->gpu && !replica->address)
            status = lp__replica_allocate(replica);
        needs->claims[i].address = replica->address;
    }
    if (status)
        release_all(needs);
    return status;
}

/* A copy to the host needs no device memory, so waiting for one cannot deadlock. */
static bool any_pending_readback(const lp__gpu *gpu) {
    for (lp__list_link *link = gpu->replicas.first; link; link = link->next)
        if (LP_CONTAINER(link, lp__replica, link)->buffer->pending_readback > 0)
            return true;
    return false;
}

/* A queued job with needs may be a buffer's last user. The last of them to find no room fails, and
 * wakes the next, so they do not wait for each other for good. */
static bool any_with_needs(const lp__jobs *queue) {
    const lp__job *job = queue->first;
    while (job && !job->needs)
        job = job->next;
    return job != NULL;
}

/* Whether the job has just failed for lack of memory, and would fit on an empty device. */
static bool lacks_room(const lp__job *job) {
    size_t left = job->gpu->info.memory;
    for (unsigned i = 0; i < job->needs->claim_count; i++) {
        size_t size = job->needs->claims[i].buffer->size;
        if (size > left)
            return false;
        left -= size;
    }
    return lp__cuda_failed_with(LP_CU_ERROR_OUT_OF_MEMORY);
}

/* Whether other jobs may yet release memory, or make it fit to be dropped. */
static bool may_fit_later(const lp__gpu *gpu) {
    return gpu->refs > 0 || any_pending_readback(gpu) || any_with_needs(&gpu->immediate) ||
           any_with_needs(&gpu->urgent) || any_with_needs(&gpu->ready);
}

/* The thread's error tells why the device will not do. */
static void give_up_device(lp__job *job, int status) {
    lp_cuda *cuda = job->cuda;
    retry_for_memory(job->gpu);
    bool faulted = lp__load(&cuda->faulted, LP_ACQUIRE);
    if (status != LP_ERR_GPU || faulted || !lp__job_rule_out_device(job))
        lp__job_fail(job, status, lp__cuda_copy_error());
    /* Another thread may still be reporting the fault. */
    while (faulted && !cuda->fault_reported)
        pthread_cond_wait(&cuda->changed, &cuda->shared.lock);
    lp__job_admit(job);
}

static int new_fetch(const lp__replica *to, const lp__replica *from, lp__job **out) {
    static const lp_cuda_task_options options = {.priority = LP_PRIORITY_HIGH};
    const lp_cuda_buffer *buffer = to->buffer;
    if (to->gpu && from->gpu)
        return lp__copy_create(
            to->gpu, &options,
            (lp__device_copy){to->address, from->address, lp__one_row(buffer->size), from->gpu},
            out);
    const lp__replica *device = to->gpu ? to : from;
    return lp__transfer_create(device->gpu, to->gpu ? LP_JOB_UPLOAD : LP_JOB_DOWNLOAD, &options,
                               (to->gpu ? from : to)->host, device->address,
                               lp__one_row(buffer->size), out);
}

/* A fetch borrows the job's task, so a cancel reaches it, and a trace shows whom it served. */
static bool send_fetch(lp__claim *claim, lp__replica *source) {
    lp__job *job = claim->job, *fetch;
    int status = new_fetch(target(claim), source, &fetch);
    if (status) {
        lp__job_fail(job, status, lp__cuda_copy_error());
        return false;
    }
    fetch->serves = claim;
    fetch->task = job->task;
    fetch->name = job->name;
    claim->source = source;
    claim->version = claim->buffer->version;
    lp__replica_retain(source);
    target(claim)->arriving = true;
    job->needs->fetches++;
    job->cuda->shared.unretired++;
    lp__job_admit(fetch);
    return true;
}

/* Only the job that sent a fetch shares its failure. Those that waited for it send their own. */
void lp__fetch_end(lp__job *fetch) {
    lp__claim *claim = fetch->serves;
    lp__job *job = claim->job;
    lp__replica *replica = target(claim);
    lp__transfer_end(fetch); /* now, since another thread may finish the job */
    replica->arriving = false;
    replica->valid |= !fetch->will_fail && claim->version == claim->buffer->version;
    lp__replica_release(claim->source);
    if (claim->source->gpu)
        retry_for_memory(claim->source->gpu);
    if (fetch->by_fault)
        lp__job_fail_by_fault(job);
    if (fetch->will_fail)
        lp__job_fail(job, fetch->status, fetch->error);
    if (--job->needs->fetches == 0)
        lp__job_admit(job);
    lp__jobs_admit_all(&claim->buffer->waiters);
    lp__buffer_tidy(claim->buffer);
    if (claim->spills)
        lp__buffer_drop(claim->buffer);
}

/* ---- Spilling ---- */

static bool may_spill(const lp__job *job, const lp__replica *replica) {
    lp_cuda_buffer *buffer = replica->buffer;
    for (unsigned i = 0; i < job->needs->claim_count; i++)
        if (job->needs->claims[i].buffer == buffer)
            return false;
    return buffer->host && replica->valid && !replica->refs && !buffer->writers &&
           !lp__replica_source(replica) && !lp__replica_spilled(buffer)->host;
}

/* Copies off the longest unused of the only copies on the job's device, so that it can be dropped.
 * Then the job comes back for another try. False if there is none, or no host memory for it. */
static bool spill_for(lp__job *job) {
    lp__list_link *link = job->gpu->replicas.first;
    while (link && !may_spill(job, LP_CONTAINER(link, lp__replica, link)))
        link = link->next;
    if (!link)
        return false;
    lp__replica *replica = LP_CONTAINER(link, lp__replica, link);
    lp_cuda_buffer *buffer = replica->buffer;
    if (!(lp__replica_spilled(buffer)->host = lp__alloc(buffer->size)))
        return false;
    job->needs->spill = (lp__claim){.job = job, .buffer = buffer, .spills = true};
    bool sent = send_fetch(&job->needs->spill, replica);
    buffer->users += sent;
    lp__buffer_tidy(buffer);
    return sent;
}

/* A claim of a job on the host that can be met from the spill now, or NULL. */
static const lp__claim *spilled_claim(const lp__needs *needs) {
    for (unsigned i = 0; needs->on_host && i < needs->claim_count; i++) {
        const lp__claim *claim = &needs->claims[i];
        const lp__replica *replica = target(claim);
        if (claim->reads && !replica->valid && !replica->arriving && !claim->buffer->writers &&
            lp__replica_spilled(claim->buffer)->valid)
            return claim;
    }
    return NULL;
}

/* A fetch from host to host, which needs no job. It unlocks meanwhile. */
static void unspill(const lp__claim *claim) {
    lp_cuda_buffer *buffer = claim->buffer;
    lp__replica *to = target(claim), *from = lp__replica_spilled(buffer);
    uint64_t version = buffer->version;
    to->arriving = true;
    lp__replica_retain(from);
    pthread_mutex_unlock(&buffer->cuda->shared.lock);
    memcpy(to->host, from->host, buffer->size);
    pthread_mutex_lock(&buffer->cuda->shared.lock);
    lp__replica_release(from);
    to->arriving = false;
    to->valid |= version == buffer->version;
    lp__jobs_admit_all(&buffer->waiters);
    lp__buffer_tidy(buffer);
}

/* ---- Providing ---- */

/* Sends what fetches it can. Returns a buffer that is missing and cannot be sent for, or NULL. */
static lp_cuda_buffer *send_fetches(lp__job *job) {
    lp_cuda_buffer *awaited = NULL;
    for (unsigned i = 0; i < job->needs->claim_count && !job->will_fail; i++) {
        lp__claim *claim = &job->needs->claims[i];
        lp__replica *replica = target(claim);
        lp__replica *source = claim->reads && !replica->valid ? lp__replica_source(replica) : NULL;
        bool spilling = (source || claim->writes) && lp__replica_spilled(claim->buffer)->arriving;
        if (replica->arriving || spilling || (source && claim->buffer->writers > 0))
            awaited = claim->buffer;
        else if (source)
            (void)send_fetch(claim, source);
    }
    return awaited;
}

void lp__needs_begin(lp__job *job) {
    if (job->needs->sequence)
        lp__sequence_commit(job->needs->sequence, job->task);
    for (unsigned i = 0; i < job->needs->claim_count; i++) {
        job->needs->claims[i].job = job;
        job->needs->claims[i].buffer->users++;
    }
}

void lp__needs_grant(lp__job *job) {
    job->needs->provided = true;
    for (unsigned i = 0; i < job->needs->claim_count; i++)
        job->needs->claims[i].buffer->writers += job->needs->claims[i].writes;
}

bool lp__needs_are_in_place(const lp__job *job) {
    const lp__needs *needs = job->needs;
    for (unsigned i = 0; i < needs->claim_count; i++) {
        const lp__claim *claim = &needs->claims[i];
        const lp__replica *replica = lp__replica_on(claim->buffer, job->gpu);
        if (!replica->address || replica->arriving || (claim->reads && !replica->valid) ||
            lp__replica_spilled(claim->buffer)->arriving)
            return false;
    }
    return !needs->offers && !needs->conflict;
}

/* False if the job has gone to wait, or to fail. */
static bool find_memory(lp__job *job) {
    int status = retain_all(job->needs);
    if (status == 0)
        retry_for_memory(job->gpu);
    else if (lacks_room(job) && may_fit_later(job->gpu))
        lp__jobs_append(&job->gpu->awaiting_memory, job);
    else if (!lacks_room(job) || lp__job_has_other_device(job) || !spill_for(job))
        give_up_device(job, status);
    return status == 0;
}

void lp__job_provide(lp__job *job, int status) {
    lp__needs *needs = job->needs;
    if (status) {
        give_up_device(job, status);
        return;
    }
    if (!needs->resident && !find_memory(job))
        return;
    for (const lp__claim *claim; (claim = spilled_claim(needs));)
        unspill(claim);
    lp_cuda_buffer *awaited = send_fetches(job);
    if (needs->fetches > 0)
        return;
    if (awaited && !job->will_fail) {
        lp__jobs_append(&awaited->waiters, job);
        return;
    }
    lp__needs_grant(job);
    job->no_op = needs->on_host;
    lp__jobs_prepend(lp__job_queue(job), job);
}

void lp__needs_commit(lp__job *job, bool succeeded) {
    for (unsigned i = 0; i < job->needs->claim_count; i++)
        if (job->needs->claims[i].writes)
            lp__replica_written(target(&job->needs->claims[i]), succeeded);
}

void lp__needs_end(lp__job *job) {
    lp__needs *needs = job->needs;
    release_all(needs);
    lp__conflicts_end(job);
    for (unsigned i = 0; i < needs->claim_count; i++) {
        lp_cuda_buffer *buffer = needs->claims[i].buffer;
        if (needs->provided && needs->claims[i].writes && --buffer->writers == 0)
            lp__jobs_admit_all(&buffer->waiters);
        buffer->pending_readback -= needs->pending_readback && needs->claims[i].reads;
        lp__buffer_drop(buffer);
    }
    for (int i = 0; needs->pending_readback && i < job->cuda->gpu_count; i++)
        retry_for_memory(&job->cuda->gpus[i]);
    retry_for_memory(job->gpu);
    lp__job_leave_place(job);
}
