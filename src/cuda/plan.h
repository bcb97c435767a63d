/* A plan is what a job has beside its work if it may run on any device, or uses buffers.
 *
 *   plan.c     The submitter lists the devices that could run it, and its claims on buffers.
 *   place.c    Once its parents are far enough along, it is offered to all those devices, and gets
 *              one that has room.
 *   provide.c  That device's feeder finds memory for each buffer, and sends a fetch for each one
 *              that is to be read and is not there. A fetch is a job with no task of its own. Once
 *              they have all landed, the job is enqueued like any other.
 *   buffer.c   Which copies of a buffer are valid, and which may be dropped.
 *   host.c     The host as a reader or a writer.
 *
 * From the submission on, all of it is under the manager's lock. */
#pragma once

#include "cuda/manager.h"

/* A buffer in one place: on a device, or on the host. */
typedef struct lp__replica {
    lp_cuda_buffer *buffer;
    lp__gpu *gpu;        /* NULL on the host */
    lp_cuda_ptr address; /* on the device, or 0. Only its feeder allocates and evicts */
    lp__circle link;     /* with an address: in the device's `replicas` */
    size_t pins;         /* jobs that rely on the address */
    bool valid;          /* it has the contents, or will once the enqueued writers are done */
    bool arriving;       /* a fetch is filling it */
} lp__replica;

struct lp_cuda_buffer {
    /* Fixed at creation. */
    lp_cuda *cuda;
    char *host; /* or NULL */
    size_t size;
    const char *name;

    lp__circle link;
    size_t users;     /* the caller and the claims */
    size_t writers;   /* that have been let go, and are not over */
    size_t homing;    /* jobs that will bring it to the host, and wait for no parent */
    uint64_t version; /* counts the writes */
    lp__jobs waiters; /* for the end of a fetch or of the writers */
    lp__replica on[]; /* each device, then the host */
};

/* One job's use of one buffer. */
typedef struct lp__claim {
    lp__job *job;
    lp_cuda_buffer *buffer;
    lp_cuda_ptr address; /* what a kernel gets as its argument */
    lp__replica *source; /* during its fetch */
    uint64_t version;    /* that the fetch brings */
    bool reads, writes;
} lp__claim;

/* One job's standing with one device. */
typedef struct lp__candidacy {
    lp__circle link; /* in the device's `offers`, while the job has none */
    lp__job *job;
    bool eligible;
} lp__candidacy;

typedef struct lp__plan {
    lp__claim *claims;
    lp__candidacy *offers; /* one for each device; NULL if the job names its place */
    unsigned claim_count;
    unsigned fetches;     /* under way */
    unsigned passed_over; /* times that a later offer went first */
    size_t size;          /* for lp__scratch_free */
    bool on_host;
    bool held, parked; /* it may not go yet; and it would have gone */
    bool homing;       /* it counts in the `homing` of the buffers that it reads */
    bool placed;       /* it counts in its device's `placed` */
    bool grounded;     /* and in `grounded` */
    bool pinned;       /* its replicas have addresses, and keep them */
    bool provided;     /* they also have the contents, and it counts among the `writers` */
} lp__plan;

/* ---- plan.c: without the lock ---- */

/* Whether the options ask for more than a copy can have. */
static inline bool lp__options_need_plan(const lp_cuda_task_options *options) {
    return options->uses || options->use_count || options->min_memory || options->min_capability;
}

/* Refuses a device that cannot run `work`. */
typedef int lp__fit_fn(const lp__gpu *gpu, void *work);

/* For `device`, which may be LP_CUDA_ANY. `fits` may be NULL. `*gpu` gets a device that could run
 * the job, and `*out` the plan, or NULL if it needs none. */
int lp__plan_create(lp_cuda *cuda, int device, const lp_cuda_task_options *options,
                    lp__fit_fn *fits, void *work, lp__gpu **gpu, lp__plan **out);
/* `*gpu` gets a device whose feeder can look after the job. */
int lp__plan_create_on_host(lp_cuda *cuda, const lp_cuda_task_options *options, lp__gpu **gpu,
                            lp__plan **out);
/* NULL is ignored. */
void lp__plan_free(lp__plan *plan);
/* NULL if there is none, or no plan. */
lp__claim *lp__plan_claim(const lp__plan *plan, const void *buffer);

/* ---- place.c: all locked ---- */

/* For a job whose parents are far enough along. True if it is taken care of; otherwise it belongs
 * in its device's queue. */
bool lp__job_seek_place(lp__job *job);
/* Gives the device offered jobs, as long as it has room. */
void lp__gpu_take_offers(lp__gpu *gpu);
/* The job no longer waits on the host. */
void lp__job_leave_ground(lp__job *job);
/* It no longer counts against its device at all. */
void lp__job_leave_place(lp__job *job);
/* Its device cannot run it after all. False if no other is left to try. */
bool lp__job_place_elsewhere(lp__job *job);

/* ---- provide.c: all locked ---- */

/* The submission has been accepted. */
void lp__plan_begin(lp__job *job);
/* For a job on the host whose parents are far enough along. Only the first call counts. */
void lp__plan_announce(lp__plan *plan);
/* On the feeder, which has tried to open the device with this `status`. It unlocks meanwhile. The
 * job comes back to a queue: provided, doomed, or for another try. */
void lp__job_provide(lp__job *job, int status);
/* Its buffers are in place, and from now on it may write them. */
void lp__plan_let_go(lp__job *job);
/* Its work is enqueued, or on the host done; or that has failed, perhaps half way. */
void lp__plan_commit(lp__job *job, bool succeeded);
/* It is over. */
void lp__plan_end(lp__job *job);
void lp__fetch_end(lp__job *fetch);

/* ---- host.c: without the lock ---- */

/* As lp__job_submit, for a job that has `host` and a plan on the host. */
int lp__guest_submit(lp__job *guest, const lp_cuda_task_options *options, lp_task **out);

/* ---- buffer.c: all locked, but for the last ---- */

/* `gpu` is NULL for the host. */
static inline lp__replica *lp__replica_on(lp_cuda_buffer *buffer, const lp__gpu *gpu) {
    return &buffer->on[gpu ? gpu->index : buffer->cuda->gpu_count];
}

/* Another valid replica, the host's if possible; or NULL. */
lp__replica *lp__replica_source(const lp__replica *replica);
/* On the device's feeder, with the replica pinned. It unlocks meanwhile. */
int lp__replica_allocate(lp__replica *replica);
void lp__replica_pin(lp__replica *replica);
void lp__replica_unpin(lp__replica *replica);
void lp__replica_written(lp__replica *replica, bool succeeded);
void lp__buffer_drop(lp_cuda_buffer *buffer);
/* For lp_cuda_destroy, once no other thread is left. */
void lp__buffers_release_all(lp_cuda *cuda);
