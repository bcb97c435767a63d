#include "cuda/stream/copy.h"

#include "base/container.h"
#include "cuda/driver/context.h"
#include "cuda/memory/blocks.h"

#include <string.h>

/* A host function is reported to cost about 100 us, and moving this much takes several times that.
 * Below MIN_CHUNK, the driver's own pageable copy is the better way. */
#define MAX_CHUNK ((size_t)4 << 20)
#define MIN_CHUNK ((size_t)64 << 10)

/* The upload and download buffers together take at most a quarter of the cap on pinning. */
static size_t chunk_size(const lp__gpu *gpu) {
    size_t size = gpu->max_pinned / 8;
    return size > MAX_CHUNK ? MAX_CHUNK : size < MIN_CHUNK ? MIN_CHUNK : size;
}

static size_t next_chunk(const lp__job *job, size_t offset) {
    size_t left = job->transfer.size - offset;
    return left < job->transfer.chunk ? left : job->transfer.chunk;
}

size_t lp__transfer_chunks(const lp__job *job) {
    size_t left = job->transfer.size - job->transfer.enqueued;
    return left ? (left - 1) / job->transfer.chunk + 1 : 0;
}

static void find_staging(lp__gpu *gpu, lp__stream *stream) {
    uint64_t staging = 0;
    int status = lp__blocks_alloc(gpu, LP_BLOCK_HOST, chunk_size(gpu), &staging);
    stream->staging = (char *)(uintptr_t)staging;
    if (status)
        lp__blocks_warn_unpinned(gpu, "the driver gets pageable memory");
    /* There may be room under the cap later, but the driver will not change its mind. */
    stream->staging_refused = status == LP_ERR_GPU;
}

lp__route lp__transfer_route(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    lp__stream *stream =
        &gpu->streams[job->kind == LP_JOB_UPLOAD ? LP_STREAM_UPLOAD : LP_STREAM_DOWNLOAD];
    if (!stream->staging && !stream->staging_refused)
        find_staging(gpu, stream);
    job->transfer.staging = stream->staging;
    job->transfer.chunk = chunk_size(gpu);
    return stream->staging ? LP_ROUTE_STAGED : LP_ROUTE_PAGEABLE;
}

/* After a fault, nothing tells whether the driver is still going to call a host function, perhaps
 * when even the manager is gone. So the function gets an id, which is good only while its transfer
 * is in this list. No other lock is taken under this one, and none is held while a chunk moves. */
static pthread_mutex_t transfers_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t chunk_moved = PTHREAD_COND_INITIALIZER;
static lp__list transfers;
static unsigned last_id;

static void issue_id(lp__transfer *transfer) {
    pthread_mutex_lock(&transfers_lock);
    transfer->id = ++last_id;
    lp__list_append(&transfers, &transfer->link);
    pthread_mutex_unlock(&transfers_lock);
}

static lp__job *begin_move(uintptr_t id) {
    lp__job *found = NULL;
    pthread_mutex_lock(&transfers_lock);
    for (lp__list_link *link = transfers.first; link && !found; link = link->next) {
        lp__job *job = LP_CONTAINER(link, lp__job, transfer.link);
        found = job->transfer.id == id ? job : NULL;
    }
    if (found)
        found->transfer.moving = true;
    pthread_mutex_unlock(&transfers_lock);
    return found;
}

static void end_move(lp__transfer *transfer) {
    pthread_mutex_lock(&transfers_lock);
    transfer->moving = false;
    pthread_cond_broadcast(&chunk_moved);
    pthread_mutex_unlock(&transfers_lock);
}

void lp__transfer_end(lp__job *job) {
    if (job->route != LP_ROUTE_STAGED || job->transfer.enqueued == 0)
        return;
    pthread_mutex_lock(&transfers_lock);
    lp__list_remove(&transfers, &job->transfer.link);
    while (job->transfer.moving)
        pthread_cond_wait(&chunk_moved, &transfers_lock);
    pthread_mutex_unlock(&transfers_lock);
}

/* On the driver's callback thread. */
static void move_chunk(void *id) {
    lp__job *job = begin_move((uintptr_t)id);
    if (!job)
        return;
    lp__transfer *transfer = &job->transfer;
    char *host = transfer->host + transfer->staged;
    size_t size = next_chunk(job, transfer->staged);
    if (job->kind == LP_JOB_UPLOAD)
        memcpy(transfer->staging, host, size);
    else
        memcpy(host, transfer->staging, size);
    transfer->staged += size;
    end_move(transfer);
}

int lp__transfer_create(lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                        char *host, lp_cuda_ptr device, size_t size, lp__job **out) {
    bool pinned = false;
    int status = lp__blocks_check_host(gpu->cuda, host, size, &pinned);
    if (status == 0)
        status = lp__job_create(gpu, kind, options, NULL, out);
    if (status)
        return status;
    (*out)->transfer = (lp__transfer){.host = host, .device = device, .size = size};
    (*out)->route = pinned ? LP_ROUTE_DIRECT : LP_ROUTE_UNPINNED;
    return 0;
}

static int transfer(const lp__job *job, char *host, size_t offset, size_t size) {
    lp_cuda_ptr device = job->transfer.device + offset;
    if (job->kind == LP_JOB_UPLOAD)
        return LP_GPU_CALL(job->gpu, cuMemcpyHtoDAsync, device, host, size, job->stream->handle);
    return LP_GPU_CALL(job->gpu, cuMemcpyDtoHAsync, host, device, size, job->stream->handle);
}

static int enqueue_chunk(lp__job *job) {
    size_t offset = job->transfer.enqueued;
    size_t size = next_chunk(job, offset);
    job->transfer.enqueued += size;
    if (offset == 0)
        issue_id(&job->transfer);
    void *id = (void *)(uintptr_t)job->transfer.id;
    int status = 0;
    if (job->kind == LP_JOB_UPLOAD)
        status = LP_GPU_CALL(job->gpu, cuLaunchHostFunc, job->stream->handle, move_chunk, id);
    if (status == 0)
        status = transfer(job, job->transfer.staging, offset, size);
    if (status == 0 && job->kind == LP_JOB_DOWNLOAD)
        status = LP_GPU_CALL(job->gpu, cuLaunchHostFunc, job->stream->handle, move_chunk, id);
    return status;
}

/* A driver may refuse a range that is partly pinned, perhaps by someone else. Halving finds the
 * borders, and a range that is plainly wrong fails within a few dozen calls. */
static int enqueue_pageable(const lp__job *job) {
    size_t total = job->transfer.size;
    for (size_t offset = 0, size = total; offset < total;) {
        int status = transfer(job, job->transfer.host + offset, offset, size);
        if (status && (size == 1 || !lp__cuda_failed_with(LP_CU_ERROR_INVALID_VALUE)))
            return status;
        offset += status ? 0 : size;
        size = status ? size / 2 : total - offset;
    }
    return 0;
}

int lp__transfer_enqueue(lp__job *job) {
    if (job->route == LP_ROUTE_DIRECT)
        return transfer(job, job->transfer.host, 0, job->transfer.size);
    if (job->route == LP_ROUTE_PAGEABLE)
        return enqueue_pageable(job);
    int status = 0;
    for (unsigned i = 0; i < job->weight && status == 0; i++)
        status = enqueue_chunk(job);
    return status;
}

int lp__copy_create(lp__gpu *gpu, const lp_cuda_task_options *options, lp__device_copy copy,
                    lp__job **out) {
    int status = lp__job_create(gpu, LP_JOB_COPY, options, NULL, out);
    if (status == 0)
        (*out)->copy = copy;
    return status;
}

/* Without access the driver goes through the host, so a refusal is no failure. Access is never
 * turned off: the driver does not count its users, and other code may have come to rely on it. */
static void try_peer_access(lp__gpu *gpu, const lp__gpu *peer, lp__cu_context context) {
    if (gpu->cuda->peer_access && !gpu->peers_tried[peer->index])
        (void)gpu->cuda->driver.cuCtxEnablePeerAccess(context, 0);
    gpu->peers_tried[peer->index] = true;
}

int lp__copy_enqueue(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    const lp__device_copy *copy = &job->copy;
    lp_cuda_stream stream = job->stream->handle;
    if (copy->source == gpu)
        return LP_GPU_CALL(gpu, cuMemcpyDtoDAsync, copy->to, copy->from, copy->size, stream);
    lp__cu_context source;
    int status = lp__gpu_context(copy->source, &source);
    if (status)
        return status;
    try_peer_access(gpu, copy->source, source);
    return LP_GPU_CALL(gpu, cuMemcpyPeerAsync, copy->to, lp__load(&gpu->context, LP_RELAXED),
                       copy->from, source, copy->size, stream);
}
