/* Enqueuing copies.
 *
 * Unpinned memory passes through the lane's pinned staging buffer, a piece at a time. A host
 * function in the stream moves each piece, so the transfer keeps its place among the GPU's work and
 * no thread of ours waits for it. Where nothing can be pinned, the driver gets pageable memory. */
#include "base/container.h"
#include "cuda/manager.h"
#include "cuda/memory.h"

#include <string.h>

/* A host function is reported to cost about 100 us, and moving this much takes several times that.
 * Below the least, the driver's own pageable copy is the better way. */
#define MAX_PIECE ((size_t)4 << 20)
#define MIN_PIECE ((size_t)64 << 10)

/* ---- Staging ---- */

/* The two lanes together take at most a quarter of the cap. */
static size_t piece_size(const lp__gpu *gpu) {
    size_t size = gpu->max_pinned / 8;
    return size > MAX_PIECE ? MAX_PIECE : size < MIN_PIECE ? MIN_PIECE : size;
}

static size_t next_piece(const lp__job *job, size_t offset) {
    size_t left = job->transfer.size - offset;
    return left < job->transfer.piece ? left : job->transfer.piece;
}

size_t lp__transfer_pieces(const lp__job *job) {
    size_t left = job->transfer.size - job->transfer.enqueued;
    return left ? (left - 1) / job->transfer.piece + 1 : 0;
}

static void find_staging(lp__gpu *gpu, lp__lane *lane) {
    void *staging;
    int status = lp__blocks_alloc_staging(gpu, piece_size(gpu), &staging);
    if (status == 0)
        lane->staging = staging;
    else
        lp__blocks_warn_unpinned(gpu, "the driver gets pageable memory");
    /* There may be room under the cap later, but the driver will not change its mind. */
    lane->staging_refused = status == LP_ERR_GPU;
}

lp__route lp__transfer_route(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    lp__lane *lane =
        &gpu->lanes[job->kind == LP_JOB_UPLOAD ? LP_GPU_LANE_UPLOAD : LP_GPU_LANE_DOWNLOAD];
    if (!lane->staging && !lane->staging_refused)
        find_staging(gpu, lane);
    job->transfer.staging = lane->staging;
    job->transfer.piece = piece_size(gpu);
    return lane->staging ? LP_ROUTE_STAGED : LP_ROUTE_PAGEABLE;
}

/* ---- Host functions ---- */

/* After a fault, nothing tells whether the driver is still going to call one, perhaps when even the
 * manager is gone. So it gets a ticket, which is good only while its transfer is in this list. No
 * other lock is taken under this one, and none is held while a piece moves. */
static pthread_mutex_t tickets_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t piece_moved = PTHREAD_COND_INITIALIZER;
static lp__circle ticketed = {&ticketed, &ticketed};
static unsigned last_ticket;

static void issue_ticket(lp__transfer *transfer) {
    pthread_mutex_lock(&tickets_lock);
    transfer->ticket = ++last_ticket;
    lp__circle_append(&ticketed, &transfer->link);
    pthread_mutex_unlock(&tickets_lock);
}

static lp__job *begin_move(uintptr_t ticket) {
    lp__job *found = NULL;
    pthread_mutex_lock(&tickets_lock);
    for (lp__circle *link = ticketed.next; link != &ticketed && !found; link = link->next) {
        lp__job *job = LP_CONTAINER(link, lp__job, transfer.link);
        found = job->transfer.ticket == ticket ? job : NULL;
    }
    if (found)
        found->transfer.moving = true;
    pthread_mutex_unlock(&tickets_lock);
    return found;
}

static void end_move(lp__transfer *transfer) {
    pthread_mutex_lock(&tickets_lock);
    transfer->moving = false;
    pthread_cond_broadcast(&piece_moved);
    pthread_mutex_unlock(&tickets_lock);
}

void lp__transfer_end(lp__job *job) {
    if (job->route != LP_ROUTE_STAGED || job->transfer.enqueued == 0)
        return;
    pthread_mutex_lock(&tickets_lock);
    lp__circle_remove(&job->transfer.link);
    while (job->transfer.moving)
        pthread_cond_wait(&piece_moved, &tickets_lock);
    pthread_mutex_unlock(&tickets_lock);
}

/* On the driver's callback thread. */
static void move_piece(void *ticket) {
    lp__job *job = begin_move((uintptr_t)ticket);
    if (!job)
        return;
    lp__transfer *transfer = &job->transfer;
    char *host = transfer->host + transfer->staged;
    size_t size = next_piece(job, transfer->staged);
    if (job->kind == LP_JOB_UPLOAD)
        memcpy(transfer->staging, host, size);
    else
        memcpy(host, transfer->staging, size);
    transfer->staged += size;
    end_move(transfer);
}

/* ---- To and from the host ---- */

static int transfer(const lp__job *job, char *host, size_t offset, size_t size) {
    lp_cuda_ptr device = job->transfer.device + offset;
    if (job->kind == LP_JOB_UPLOAD)
        return LP_GPU_CALL(job->gpu, cuMemcpyHtoDAsync, device, host, size, job->lane->stream);
    return LP_GPU_CALL(job->gpu, cuMemcpyDtoHAsync, host, device, size, job->lane->stream);
}

static int enqueue_piece(lp__job *job) {
    size_t offset = job->transfer.enqueued;
    size_t size = next_piece(job, offset);
    job->transfer.enqueued += size;
    if (offset == 0)
        issue_ticket(&job->transfer);
    void *ticket = (void *)(uintptr_t)job->transfer.ticket;
    int status = 0;
    if (job->kind == LP_JOB_UPLOAD)
        status = LP_GPU_CALL(job->gpu, cuLaunchHostFunc, job->lane->stream, move_piece, ticket);
    if (status == 0)
        status = transfer(job, job->transfer.staging, offset, size);
    if (status == 0 && job->kind == LP_JOB_DOWNLOAD)
        status = LP_GPU_CALL(job->gpu, cuLaunchHostFunc, job->lane->stream, move_piece, ticket);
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
        status = enqueue_piece(job);
    return status;
}

/* ---- Between device memory ---- */

/* Without access the driver goes through the host, so a refusal is no failure. If access was on
 * already, it is the application's, and stays on after us. */
static void try_peer_access(lp__gpu *gpu, const lp__gpu *peer, lp__cu_context context) {
    if (!gpu->cuda->peer_access || gpu->peers[peer->index] != LP_PEER_UNTRIED)
        return;
    bool enabled = gpu->cuda->driver.cuCtxEnablePeerAccess(context, 0) == 0;
    gpu->peers[peer->index] = enabled ? LP_PEER_ENABLED : LP_PEER_LEFT;
}

int lp__copy_enqueue(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    const lp__device_copy *copy = &job->copy;
    lp_cuda_stream stream = job->lane->stream;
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
