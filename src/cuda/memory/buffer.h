/* Buffers: which replicas are valid, and the memory that they take. All locked. Once a buffer has
 * contents, at least one replica is valid: lp__replica_written and evict are all that make one
 * invalid. */
#pragma once

#include "cuda/memory/history.h"
#include "cuda/state.h"

/* A buffer in one place: on a device, in the caller's host memory, or spilled to memory of ours.
 * The caller's will not do for that, since it need not last once the buffer's tasks are over. */
typedef struct lp__replica {
    lp_cuda_buffer *buffer;
    lp__gpu *gpu;        /* NULL on the host */
    char *host;          /* on the host, or NULL */
    lp_cuda_ptr address; /* on the device, or 0. Only its submit thread allocates and evicts */
    lp__list_link link;  /* with an address: in the device's `replicas` */
    size_t refs;         /* jobs that rely on the address */
    bool valid;          /* it has the contents, or will once the enqueued writers are done */
    bool arriving;       /* a fetch is filling it */
} lp__replica;

struct lp_cuda_buffer {
    /* Fixed at creation. */
    lp_cuda *cuda;
    char *host; /* or NULL */
    size_t size;
    const char *name;
    bool ordered;

    lp__history history; /* if it is ordered; under the order lock, and empty with no `holders` */

    /* For placement/conflict.c. */
    struct lp__claim *live_writer;
    lp__list live_readers;
    bool conflict_reported;

    lp__list_link link;
    size_t holders;          /* the caller and the plans, who may submit more users */
    size_t users;            /* the holders and the claims */
    size_t writers;          /* jobs that may be writing it now */
    size_t pending_readback; /* jobs that will bring it to the host, and wait for no parent */
    uint64_t version;        /* counts the writes */
    lp__jobs waiters;        /* for the end of a fetch or of the writers */
    lp__replica on[];        /* each device, then the host, then the spill */
};

/* `gpu` is NULL for the host. */
static inline lp__replica *lp__replica_on(lp_cuda_buffer *buffer, const lp__gpu *gpu) {
    return &buffer->on[gpu ? gpu->index : buffer->cuda->gpu_count];
}

static inline lp__replica *lp__replica_spilled(lp_cuda_buffer *buffer) {
    return &buffer->on[buffer->cuda->gpu_count + 1];
}

/* Another valid replica, one on the host if possible; or NULL. */
lp__replica *lp__replica_source(const lp__replica *replica);
/* On the device's submit thread, with the replica retained. It unlocks meanwhile. */
int lp__replica_allocate(lp__replica *replica);
void lp__replica_retain(lp__replica *replica);
void lp__replica_release(lp__replica *replica);
void lp__replica_written(lp__replica *replica, bool succeeded);
/* Frees the spill once nothing needs it. */
void lp__buffer_tidy(lp_cuda_buffer *buffer);
/* Without the lock. Adds a holder, for lp_cuda_buffer_release. */
void lp__buffer_retain(lp_cuda_buffer *buffer);
void lp__buffer_drop(lp_cuda_buffer *buffer);
/* For lp_cuda_destroy, once no other thread is left. */
void lp__buffers_release_all(lp_cuda *cuda);
