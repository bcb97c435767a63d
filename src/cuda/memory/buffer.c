#include "cuda/memory/buffer.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/process.h"
#include "base/sized.h"
#include "cuda/memory/blocks.h"

#include <string.h>

lp__replica *lp__replica_source(const lp__replica *replica) {
    lp_cuda_buffer *buffer = replica->buffer;
    lp__replica *host = lp__replica_on(buffer, NULL);
    if (host->valid && host != replica)
        return host;
    for (int i = buffer->cuda->gpu_count + 1; i >= 0; i--)
        if (buffer->on[i].valid && &buffer->on[i] != replica)
            return &buffer->on[i];
    return NULL;
}

void lp__buffer_tidy(lp_cuda_buffer *buffer) {
    lp__replica *spill = lp__replica_spilled(buffer);
    if (!spill->host || spill->refs || spill->arriving ||
        (spill->valid && !lp__replica_on(buffer, NULL)->valid))
        return;
    lp__free(spill->host);
    *spill = (lp__replica){.buffer = buffer};
}

/* A failed writer may have spoiled its replica, so any other is trusted instead. */
void lp__replica_written(lp__replica *replica, bool succeeded) {
    lp_cuda_buffer *buffer = replica->buffer;
    buffer->version++;
    if (!succeeded) {
        replica->valid &= !lp__replica_source(replica);
        return;
    }
    for (int i = 0; i <= buffer->cuda->gpu_count + 1; i++)
        buffer->on[i].valid = &buffer->on[i] == replica;
    lp__buffer_tidy(buffer);
}

void lp__replica_retain(lp__replica *replica) {
    replica->refs++;
    if (!replica->gpu)
        return;
    replica->gpu->refs++;
    if (replica->address) {
        lp__list_remove(&replica->gpu->replicas, &replica->link);
        lp__list_append(&replica->gpu->replicas, &replica->link);
    }
}

void lp__replica_release(lp__replica *replica) {
    replica->refs--;
    if (replica->gpu)
        replica->gpu->refs--;
}

/* Freeing calls no driver: the block becomes a spare one. */
static void free_replica(lp__replica *replica) {
    (void)lp_cuda_free(replica->buffer->cuda, replica->address);
    lp__list_remove(&replica->gpu->replicas, &replica->link);
    replica->address = 0;
    replica->valid = false;
    replica->gpu->replicas_freed++;
}

/* Frees about `size` bytes that nobody would miss: stale replicas, and then those that are valid
 * elsewhere too, each in the order of their last use. */
static void evict(lp__gpu *gpu, size_t size) {
    size_t freed = 0;
    for (int valid = 0; valid < 2; valid++)
        for (lp__list_link *link = gpu->replicas.first; link && freed < size;) {
            lp__replica *replica = LP_CONTAINER(link, lp__replica, link);
            link = link->next;
            if (replica->refs || replica->valid != valid || (valid && !lp__replica_source(replica)))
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
        uint64_t address;
        pthread_mutex_unlock(&gpu->cuda->shared.lock);
        int status = lp__blocks_alloc(gpu, LP_BLOCK_DEVICE, buffer->size, &address);
        pthread_mutex_lock(&gpu->cuda->shared.lock);
        if (status == 0) {
            replica->address = address;
            lp__list_append(&gpu->replicas, &replica->link);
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

static void free_buffer(lp_cuda_buffer *buffer) {
    for (int i = 0; i < buffer->cuda->gpu_count; i++)
        if (buffer->on[i].address)
            free_replica(&buffer->on[i]);
    lp__list_remove(&buffer->cuda->buffers, &buffer->link);
    lp__free(lp__replica_spilled(buffer)->host);
    lp__free(buffer);
}

void lp__buffer_drop(lp_cuda_buffer *buffer) {
    if (--buffer->users == 0)
        free_buffer(buffer);
}

void lp__buffer_retain(lp_cuda_buffer *buffer) {
    pthread_mutex_lock(&buffer->cuda->shared.lock);
    buffer->holders++;
    buffer->users++;
    pthread_mutex_unlock(&buffer->cuda->shared.lock);
}

void lp__buffers_release_all(lp_cuda *cuda) {
    while (cuda->buffers.first) {
        lp_cuda_buffer *buffer = LP_CONTAINER(cuda->buffers.first, lp_cuda_buffer, link);
        lp__history history = buffer->history;
        free_buffer(buffer);
        lp__history_clear(&history);
    }
}

/* One allocation: the buffer, its replicas, its name. */
static int new_buffer(lp_cuda *cuda, void *host, size_t size, const char *name, bool ordered,
                      lp_cuda_buffer **out) {
    size_t head = sizeof(lp_cuda_buffer) + ((size_t)cuda->gpu_count + 2) * sizeof(lp__replica);
    size_t name_size = strlen(name) + 1;
    lp_cuda_buffer *buffer = lp__alloc_zeroed(head + name_size);
    if (!buffer)
        return lp__cuda_pass(LP_ERR_MEMORY);
    buffer->cuda = cuda;
    buffer->host = host;
    buffer->size = size;
    buffer->name = memcpy((char *)buffer + head, name, name_size);
    buffer->ordered = ordered;
    buffer->holders = buffer->users = 1;
    for (int i = 0; i < cuda->gpu_count; i++)
        buffer->on[i] = (lp__replica){.buffer = buffer, .gpu = &cuda->gpus[i]};
    *lp__replica_on(buffer, NULL) =
        (lp__replica){.buffer = buffer, .host = host, .valid = host != NULL};
    *lp__replica_spilled(buffer) = (lp__replica){.buffer = buffer};
    pthread_mutex_lock(&cuda->shared.lock);
    lp__list_append(&cuda->buffers, &buffer->link);
    pthread_mutex_unlock(&cuda->shared.lock);
    *out = buffer;
    return 0;
}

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
        return LP_INVALID("`size` is 0 or `out` is NULL");
    const char *name = options.name ? options.name : "unnamed";
    if (strnlen(name, LP_MAX_NAME + 1) > LP_MAX_NAME)
        return LP_PAST_LIMIT("the buffer's name is longer than LP_MAX_NAME");
    bool pinned;
    status = host ? lp__blocks_check_host(cuda, host, size, &pinned) : 0;
    return status ? status : new_buffer(cuda, host, size, name, options.ordered != 0, out);
}

static bool is_usable(const lp_cuda_buffer *buffer) {
    return buffer && buffer->cuda->fork_epoch == lp__fork_epoch;
}

void lp_cuda_buffer_release(lp_cuda_buffer *buffer) {
    if (!is_usable(buffer))
        return;
    lp_cuda *cuda = buffer->cuda;
    lp__history history = {0};
    pthread_mutex_lock(&cuda->shared.lock);
    if (--buffer->holders == 0) {
        history = buffer->history;
        buffer->history = (lp__history){0};
    }
    lp__buffer_drop(buffer);
    pthread_mutex_unlock(&cuda->shared.lock);
    lp__history_clear(&history);
}

lp_cuda_ptr lp_cuda_buffer_address(lp_cuda_buffer *buffer, int device) {
    if (!is_usable(buffer) || device < 0 || device >= buffer->cuda->gpu_count)
        return 0;
    pthread_mutex_lock(&buffer->cuda->shared.lock);
    lp_cuda_ptr address = buffer->on[device].refs ? buffer->on[device].address : 0;
    pthread_mutex_unlock(&buffer->cuda->shared.lock);
    return address;
}
