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

/* A chunk is whole rows, or a part of one row. */
static size_t next_chunk(const lp__job *job, size_t offset) {
    const lp__transfer *t = &job->transfer;
    bool whole_rows = t->width <= t->chunk;
    size_t left = whole_rows ? t->size - offset : t->width - offset % t->width;
    size_t most = whole_rows ? t->chunk - t->chunk % t->width : t->chunk;
    return left < most ? left : most;
}

size_t lp__transfer_chunks(const lp__job *job) {
    const lp__transfer *t = &job->transfer;
    size_t rows = t->size / t->width - t->enqueued / t->width;
    if (t->width <= t->chunk)
        return rows ? (rows - 1) / (t->chunk / t->width) + 1 : 0;
    return rows * ((t->width - 1) / t->chunk + 1) - t->enqueued % t->width / t->chunk;
}

static size_t pitched(const lp__transfer *transfer, size_t offset, size_t pitch) {
    return offset / transfer->width * pitch + offset % transfer->width;
}

lp__cu_context lp__transfer_pinned_in(const lp__job *job) {
    const lp__transfer *t = &job->transfer;
    lp__cu_pointer_attribute wanted[] = {
        LP_CU_POINTER_ATTRIBUTE_CONTEXT, LP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        LP_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, LP_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    lp__cu_context context = NULL;
    unsigned type = 0;
    lp_cuda_ptr base = 0, first = (uintptr_t)t->host;
    size_t size = 0;
    void *values[] = {&context, &type, &base, &size};
    if (job->cuda->driver.cuPointerGetAttributes(4, wanted, values, first) != 0)
        return NULL;
    lp_cuda_ptr last = first + pitched(t, t->size - 1, t->host_pitch);
    return type == LP_CU_MEMORYTYPE_HOST && base <= first && last - base < size ? context : NULL;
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

/* Memory that is pinned in another context may or may not count as pinned in this one. The route
 * for pageable memory is right either way, and is one copy too. */
lp__route lp__transfer_route(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    lp__cu_context owner = lp__transfer_pinned_in(job);
    if (owner)
        return owner == lp__load(&gpu->context, LP_RELAXED) ? LP_ROUTE_DIRECT : LP_ROUTE_PAGEABLE;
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
    size_t size = next_chunk(job, transfer->staged);
    size_t width = size < transfer->width ? size : transfer->width;
    for (size_t done = 0; done < size; done += width) {
        char *host =
            transfer->host + pitched(transfer, transfer->staged + done, transfer->host_pitch);
        if (job->kind == LP_JOB_UPLOAD)
            memcpy(transfer->staging + done, host, width);
        else
            memcpy(host, transfer->staging + done, width);
    }
    transfer->staged += size;
    end_move(transfer);
}

int lp__transfer_create(lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                        char *host, lp_cuda_ptr device, lp_cuda_rows rows, lp__job **out) {
    bool pinned = false, up = kind == LP_JOB_UPLOAD;
    size_t host_pitch = up ? rows.from_pitch : rows.to_pitch;
    size_t device_pitch = up ? rows.to_pitch : rows.from_pitch;
    int status = lp__blocks_check_transfer(gpu, device, lp__rows_span(&rows, device_pitch), host,
                                           lp__rows_span(&rows, host_pitch), &pinned);
    if (status == 0)
        status = lp__job_create(gpu, kind, options, NULL, out);
    if (status)
        return status;
    lp__transfer *transfer = &(*out)->transfer;
    transfer->host = host;
    transfer->device = device;
    transfer->width = rows.width;
    transfer->host_pitch = host_pitch;
    transfer->device_pitch = device_pitch;
    transfer->size = rows.width * rows.height;
    (*out)->route = pinned ? LP_ROUTE_DIRECT : LP_ROUTE_UNPINNED;
    return 0;
}

/* A driver may refuse a pitch. Then `*refused` is set, and the caller copies row by row. */
static int copy_2d(const lp__job *job, const lp__cu_copy_2d *copy, bool *refused) {
    lp__cu_result result = job->cuda->driver.cuMemcpy2DAsync((const struct CUDA_MEMCPY2D_st *)copy,
                                                             job->stream->handle);
    *refused = result == LP_CU_ERROR_INVALID_VALUE;
    return *refused ? 0 : lp__gpu_result(job->gpu, result, "cuMemcpy2DAsync");
}

static int transfer_bytes(const lp__job *job, char *host, lp_cuda_ptr device, size_t size) {
    if (job->kind == LP_JOB_UPLOAD)
        return LP_GPU_CALL(job->gpu, cuMemcpyHtoDAsync, device, host, size, job->stream->handle);
    return LP_GPU_CALL(job->gpu, cuMemcpyDtoHAsync, host, device, size, job->stream->handle);
}

/* A driver may refuse pageable memory that is partly pinned, perhaps by someone else. Halving finds
 * the borders, and a range that is plainly wrong fails within a few dozen calls. */
static int transfer_row(const lp__job *job, char *host, lp_cuda_ptr device, size_t total) {
    for (size_t offset = 0, size = total; offset < total;) {
        int status = transfer_bytes(job, host + offset, device + offset, size);
        if (status && (job->route != LP_ROUTE_PAGEABLE || size == 1 ||
                       !lp__cuda_failed_with(LP_CU_ERROR_INVALID_VALUE)))
            return status;
        offset += status ? 0 : size;
        size = status ? size / 2 : total - offset;
    }
    return 0;
}

/* Moves whole rows, or a part of one, from `offset` on. */
static int transfer(const lp__job *job, char *host, size_t host_pitch, size_t offset, size_t size) {
    const lp__transfer *t = &job->transfer;
    lp_cuda_ptr device = t->device + (offset ? pitched(t, offset, t->device_pitch) : 0);
    if (size <= t->width)
        return transfer_row(job, host, device, size);
    lp__cu_copy_end near = {
        .memory_type = LP_CU_MEMORYTYPE_HOST, .host = host, .pitch = host_pitch};
    lp__cu_copy_end far = {
        .memory_type = LP_CU_MEMORYTYPE_DEVICE, .device = device, .pitch = t->device_pitch};
    bool up = job->kind == LP_JOB_UPLOAD, refused;
    lp__cu_copy_2d copy = {up ? near : far, up ? far : near, t->width, size / t->width};
    int status = copy_2d(job, &copy, &refused);
    for (size_t row = 0; refused && row < copy.height && status == 0; row++)
        status = transfer_row(job, host + row * host_pitch, device + row * far.pitch, t->width);
    return status;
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
        status = transfer(job, job->transfer.staging, job->transfer.width, offset, size);
    if (status == 0 && job->kind == LP_JOB_DOWNLOAD)
        status = LP_GPU_CALL(job->gpu, cuLaunchHostFunc, job->stream->handle, move_chunk, id);
    return status;
}

int lp__transfer_enqueue(lp__job *job) {
    const lp__transfer *t = &job->transfer;
    if (job->route != LP_ROUTE_STAGED)
        return transfer(job, t->host, t->host_pitch, 0, t->size);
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

static int copy_row(const lp__job *job, lp__cu_context source, size_t row) {
    lp__gpu *gpu = job->gpu;
    const lp_cuda_rows *rows = &job->copy.rows;
    lp_cuda_ptr to = job->copy.to + row * rows->to_pitch;
    lp_cuda_ptr from = job->copy.from + row * rows->from_pitch;
    lp_cuda_stream stream = job->stream->handle;
    if (job->copy.source == gpu)
        return LP_GPU_CALL(gpu, cuMemcpyDtoDAsync, to, from, rows->width, stream);
    return LP_GPU_CALL(gpu, cuMemcpyPeerAsync, to, lp__load(&gpu->context, LP_RELAXED), from,
                       source, rows->width, stream);
}

int lp__copy_reach_source(const lp__job *job, lp__cu_context *out) {
    int status = lp__gpu_context(job->copy.source, out);
    if (status == 0 && job->copy.source != job->gpu)
        try_peer_access(job->gpu, job->copy.source, *out);
    return status;
}

int lp__copy_enqueue(lp__job *job) {
    const lp__device_copy *copy = &job->copy;
    const lp_cuda_rows *rows = &copy->rows;
    lp__cu_context source;
    int status = lp__copy_reach_source(job, &source);
    if (status)
        return status;
    bool by_row = rows->height == 1;
    if (!by_row) {
        const unsigned type = LP_CU_MEMORYTYPE_UNIFIED; /* the address tells the device */
        lp__cu_copy_2d whole = {
            {.memory_type = type, .device = copy->from, .pitch = rows->from_pitch},
            {.memory_type = type, .device = copy->to, .pitch = rows->to_pitch},
            rows->width,
            rows->height};
        status = copy_2d(job, &whole, &by_row);
    }
    for (size_t row = 0; by_row && row < rows->height && status == 0; row++)
        status = copy_row(job, source, row);
    return status;
}
