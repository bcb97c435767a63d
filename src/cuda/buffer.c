/* Buffers: which replicas are valid, and the memory that they take. Once a buffer has contents, at
 * least one replica is valid: lp__replica_written and evict are all that make one invalid. */
#include "base/alloc.h"
#include "base/container.h"
#include "base/process.h"
#include "base/sized.h"
#include "cuda/memory.h"
#include "cuda/plan.h"

#include <string.h>

/* ---- Validity ---- */

lp__replica *lp__replica_source(const lp__replica *replica) {
    lp_cuda_buffer *buffer = replica->buffer;
    for (int i = buffer->cuda->gpu_count; i >= 0; i--)
        if (buffer->on[i].valid && &buffer->on[i] != replica)
            return &buffer->on[i];
    return NULL;
}

/* A failed writer may have spoiled its replica, so any other is trusted instead. */
void lp__replica_written(lp__replica *replica, bool succeeded) {
    lp_cuda_buffer *buffer = replica->buffer;
    buffer->version++;
    if (!succeeded) {
        replica->valid &= !lp__replica_source(replica);
        return;
    }
    for (int i = 0; i <= buffer->cuda->gpu_count; i++)
        buffer->on[i].valid = &buffer->on[i] == replica;
}

/* ---- Device memory ---- */

void lp__replica_pin(lp__replica *replica) {
    replica->pins++;
    if (!replica->gpu)
        return;
    replica->gpu->pins++;
    if (replica->address) {
        lp__circle_remove(&replica->link);
        lp__circle_append(&replica->gpu->replicas, &replica->link);
    }
}

void lp__replica_unpin(lp__replica *replica) {
    replica->pins--;
    if (replica->gpu)
        replica->gpu->pins--;
}

/* This calls no driver: the block becomes a spare one. */
static void free_replica(lp__replica *replica) {
    (void)lp_cuda_free(replica->buffer->cuda, replica->address);
    lp__circle_remove(&replica->link);
    replica->address = 0;
    replica->valid = false;
    replica->gpu->replicas_freed++;
}

/* Frees about `size` bytes that nobody would miss: stale replicas, and then those that are valid
 * elsewhere too, each in the order of their last use. */
static void evict(lp__gpu *gpu, size_t size) {
    size_t freed = 0;
    for (int valid = 0; valid < 2; valid++)
        for (lp__circle *link = gpu->replicas.next; link != &gpu->replicas && freed < size;) {
            lp__replica *replica = LP_CONTAINER(link, lp__replica, link);
            link = link->next;
            if (replica->pins || replica->valid != valid || (valid && !lp__replica_source(replica)))
                continue;
            freed += replica->buffer->size;
            free_replica(replica);
        }
}

int lp__replica_allocate(lp__replica *replica) {
    lp__gpu *gpu = replica->gpu;
    const lp_cuda_buffer *buffer = replica->buffer;
    uint64_t freed;
    do {
        freed = gpu->replicas_freed;
        lp_cuda_ptr address;
        pthread_mutex_unlock(&gpu->cuda->lock);
        int status = lp_cuda_alloc(gpu->cuda, gpu->index, buffer->size, &address);
        pthread_mutex_lock(&gpu->cuda->lock);
        if (status == 0) {
            replica->address = address;
            lp__circle_append(&gpu->replicas, &replica->link);
        }
        if (status == 0 || !lp__cuda_failed_with(LP_CU_ERROR_OUT_OF_MEMORY))
            return status;
        if (buffer->size <= gpu->info.memory)
            evict(gpu, buffer->size);
    } while (freed != gpu->replicas_freed);
    return lp__cuda_fail(LP_ERR_GPU, LP_CU_ERROR_OUT_OF_MEMORY,
                         "buffer \"%s\" of %zu bytes does not fit on GPU %d, which has %zu in all",
                         buffer->name, buffer->size, gpu->index, gpu->info.memory);
}

/* ---- Lifetime ---- */

static void free_buffer(lp_cuda_buffer *buffer) {
    for (int i = 0; i < buffer->cuda->gpu_count; i++)
        if (buffer->on[i].address)
            free_replica(&buffer->on[i]);
    lp__circle_remove(&buffer->link);
    lp__free(buffer);
}

void lp__buffer_drop(lp_cuda_buffer *buffer) {
    if (--buffer->users == 0)
        free_buffer(buffer);
}

void lp__buffers_release_all(lp_cuda *cuda) {
    for (lp__circle *link = cuda->buffers.next, *next; link != &cuda->buffers; link = next) {
        next = link->next;
        free_buffer(LP_CONTAINER(link, lp_cuda_buffer, link));
    }
}

/* One allocation: the buffer, its replicas, its name. */
static int new_buffer(lp_cuda *cuda, void *host, size_t size, const char *name,
                      lp_cuda_buffer **out) {
    size_t head = sizeof(lp_cuda_buffer) + ((size_t)cuda->gpu_count + 1) * sizeof(lp__replica);
    size_t name_size = strlen(name) + 1;
    lp_cuda_buffer *buffer = lp__alloc_zeroed(head + name_size);
    if (!buffer)
        return lp__cuda_pass(LP_ERR_MEMORY);
    buffer->cuda = cuda;
    buffer->host = host;
    buffer->size = size;
    buffer->name = memcpy((char *)buffer + head, name, name_size);
    buffer->users = 1;
    for (int i = 0; i < cuda->gpu_count; i++)
        buffer->on[i] = (lp__replica){.buffer = buffer, .gpu = &cuda->gpus[i]};
    *lp__replica_on(buffer, NULL) = (lp__replica){.buffer = buffer, .valid = host != NULL};
    pthread_mutex_lock(&cuda->lock);
    lp__circle_append(&cuda->buffers, &buffer->link);
    pthread_mutex_unlock(&cuda->lock);
    *out = buffer;
    return 0;
}

/* ---- The caller's calls ---- */

int lp_cuda_buffer_create_sized(lp_cuda *cuda, void *host, size_t size,
                                const lp_cuda_buffer_options *theirs, size_t options_size,
                                lp_cuda_buffer **out) {
    if (out)
        *out = NULL;
    lp_cuda_buffer_options options;
    int status = lp__cuda_pass(lp__read_sized(&options, sizeof options, theirs, options_size));
    if (status == 0)
        status = lp__cuda_check(cuda);
    if (status)
        return status;
    if (size == 0 || !out)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "`size` is 0 or `out` is NULL");
    const char *name = options.name ? options.name : "unnamed";
    if (strnlen(name, LP_MAX_NAME + 1) > LP_MAX_NAME)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "the buffer's name is longer than LP_MAX_NAME");
    bool pinned;
    status = host ? lp__blocks_check_host(cuda, host, size, &pinned) : 0;
    return status ? status : new_buffer(cuda, host, size, name, out);
}

static bool is_usable(const lp_cuda_buffer *buffer) {
    return buffer && buffer->cuda->fork_epoch == lp__fork_epoch;
}

void lp_cuda_buffer_release(lp_cuda_buffer *buffer) {
    if (!is_usable(buffer))
        return;
    lp_cuda *cuda = buffer->cuda;
    pthread_mutex_lock(&cuda->lock);
    lp__buffer_drop(buffer);
    pthread_mutex_unlock(&cuda->lock);
}

lp_cuda_ptr lp_cuda_buffer_address(lp_cuda_buffer *buffer, int device) {
    if (!is_usable(buffer) || device < 0 || device >= buffer->cuda->gpu_count)
        return 0;
    pthread_mutex_lock(&buffer->cuda->lock);
    lp_cuda_ptr address = buffer->on[device].pins ? buffer->on[device].address : 0;
    pthread_mutex_unlock(&buffer->cuda->lock);
    return address;
}
