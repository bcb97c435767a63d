/* A job is the manager's side of a GPU task.
 *
 * The task is a manual one whose parents are the caller's, so the scheduler keeps its promises
 * about order, failure and helping. The job decides only when the work is enqueued:
 *
 *   task.c           Unfinished parents of this manager go into `parents`; a barrier awaits others.
 *   ready.c          The job waits until `parents` are enqueued, and then in its device's queue.
 *   placement/       If it has needs, it gets a device, and its buffers are brought there.
 *   dispatch.c       Once choose.c finds room and a stream, it gets an event and its stream waits.
 *   enqueue.c        It is enqueued, and its event is recorded. Now its children may follow.
 *   poller.c         Its event has passed, so it is retired, and finish.c completes its task.
 *
 * The job is freed with its task's last handle. The manager holds one until it has completed the
 * task, and so does each job that has it in `parents`. */
#pragma once

#include "cuda/state.h"

typedef enum lp__job_kind {
    LP_JOB_CALLBACK, /* with no function, a barrier */
    LP_JOB_KERNEL,
    LP_JOB_UPLOAD,
    LP_JOB_DOWNLOAD,
    LP_JOB_COPY,
    LP_JOB_MEMSET,
    LP_JOB_IMPORT, /* work in the application's stream; it is born enqueued */
    LP_JOB_BATCH   /* steps of a plan, in one run; see plan/step.h */
} lp__job_kind;

typedef enum lp__job_stage { LP_JOB_WAITING, LP_JOB_ENQUEUED, LP_JOB_RETIRED } lp__job_stage;

/* How a copy reaches host memory. */
typedef enum lp__route {
    LP_ROUTE_DIRECT,   /* the memory is pinned, or the job has none */
    LP_ROUTE_UNPINNED, /* the submit thread has yet to choose one of the next two */
    LP_ROUTE_STAGED,
    LP_ROUTE_PAGEABLE
} lp__route;

typedef struct lp__launch {
    lp_cuda_kernel *kernel;
    const char *name; /* the kernel's */
    void **values;    /* `count` pointers into the job */
    uint16_t *sizes;  /* of those values */
    unsigned grid[3], block[3], shared, count;
} lp__launch;

typedef struct lp__transfer {
    char *host;
    lp_cuda_ptr device;
    size_t width, host_pitch, device_pitch; /* a plain copy is one row */
    size_t size;                            /* of all rows; offsets count as if they had no gaps */
    size_t enqueued;                        /* bytes; the submit thread writes it */
    size_t staged; /* bytes; the driver's callback thread writes it, in stream order */
    char *staging;
    size_t chunk; /* the size of `staging` */
    /* Written under copy.c's lock, once host functions may ask for it. */
    lp__list_link link;
    unsigned id;
    bool moving;
} lp__transfer;

typedef struct lp__device_copy {
    lp_cuda_ptr to, from;
    lp_cuda_rows rows; /* with both pitches filled in */
    lp__gpu *source;
} lp__device_copy;

typedef struct lp__fill {
    lp_cuda_ptr to;
    size_t count;
    uint32_t value, element_size;
} lp__fill;

/* An import's payload. To the rest of the manager, it is alone in a stream of its own. */
typedef struct lp__import {
    lp__list_link link;
    lp__stream stream;
    lp__event borrowed;
} lp__import;

typedef struct lp__batch lp__batch;

/* One job's use of one buffer. */
typedef struct lp__claim {
    lp__job *job;
    lp_cuda_buffer *buffer;
    lp_cuda_ptr address;        /* what a kernel gets as its argument */
    struct lp__replica *source; /* during its fetch */
    uint64_t version;           /* that the fetch brings */
    lp__list_link live;         /* in the buffer's `live_readers`, if `is_live_reader` */
    bool reads, writes, is_live_reader;
    bool recovers; /* it reads, but does not take on the last writer's failure */
    bool spills;   /* it is no use, but moves another buffer out of the way */
} lp__claim;

/* Whether one device could run one job. */
typedef struct lp__candidate {
    lp__list_link link; /* in the device's `offers`, while the job has none */
    lp__job *job;
    bool eligible;
} lp__candidate;

/* What a job has if it may run on any device, or uses buffers. Locked from the submission on. */
typedef struct lp__needs {
    lp__claim *claims;
    lp__claim spill;
    lp__candidate *offers; /* one for each device; NULL if the job names its place */
    unsigned claim_count;
    unsigned fetches;     /* under way */
    unsigned passed_over; /* times that a later offer went first */
    /* So many of the submission's first parents pass no failure on; so many of the job's `parents`.
     */
    unsigned order_only, order_only_parents;
    unsigned exports;                    /* the manager's, when the job became a live user */
    const struct lp__sequence *sequence; /* during the submission, if it is `ordered` */
    lp__job
        *payload_owner; /* a job that lasts only for its payload, which is this one's; or NULL */
    char *conflict;     /* a line for the log, or NULL */
    size_t size;        /* for lp__scratch_free */
    bool on_host;
    bool ordered;          /* it has a place among the users of an ordered buffer */
    bool is_live;          /* see placement/conflict.h */
    bool held;             /* host.c keeps it from its device */
    bool deferred;         /* it was admitted while held, and must be admitted again */
    bool pending_readback; /* it counts in the `pending_readback` of the buffers that it reads */
    bool placed;           /* it counts in its device's `placed` */
    bool placed_waiting;   /* and in `placed_waiting` */
    bool pending;          /* it counts in its device's `pending` */
    bool resident;         /* its replicas have addresses, and keep them */
    bool provided;         /* they also have the contents, and it counts among the `writers` */
} lp__needs;

struct lp__job {
    union {
        lp__link injector_link;
        lp__job *next; /* in one lp__jobs, under the lock */
    };

    /* Fixed by the submitter. */
    lp_cuda *cuda;     /* may dangle once the task has finished */
    lp__gpu *gpu;      /* placing changes it, under the lock */
    lp__needs *needs;  /* or NULL */
    lp__claim *serves; /* NULL unless it is a fetch */
    lp_task *task;
    const char *name; /* or NULL */
    lp_cleanup_fn *cleanup;
    void *cleanup_arg;
    unsigned parent_count;
    int first_device; /* the index that `gpu` had at first */
    uint8_t kind;     /* lp__job_kind */
    bool urgent, timed;
    bool has_ties;                   /* see stream/ties.h */
    size_t size;                     /* for lp__scratch_free */
    bool has_barrier;                /* for the parents that are not in `parents` */
    bool barrier_failed;             /* written by that barrier's cleanup */
    LP_ATOMIC(uint8_t) barrier_refs; /* see drop_barrier_ref in task.c */
    union {
        lp__launch launch;
        lp__transfer transfer;
        lp__device_copy copy;
        lp__fill fill;
        lp__import *import;
        struct {
            lp__batch *steps;
            size_t count;
            const char *culprit; /* the name of the step that failed; the enqueuing thread */
            bool copies_across;  /* some step copies from another device */
        } batch;
        struct {
            union {
                lp_cuda_fn *enqueue;
                lp_fn *run; /* on the host */
            };
            void *arg;
        } callback;
    };

    /* From the injector on, under the lock. */
    lp__jobs waiters;     /* children that wait for its next stage */
    lp__jobs early;       /* retired children that must be finished after it */
    lp__list_link flight; /* while it has an event, or is in its device's `held` */
    lp__list_link watch;  /* if it has a barrier or a cleanup */
    lp__stream *stream;
    lp__event *event;
    uint64_t serial;       /* its place in its stream */
    uint64_t traced_ns;    /* in a trace: when it was enqueued, and then when it was seen done */
    lp__cuda_error *error; /* why it failed, if that is known and is not the fault */
    int status;            /* its own; a parent's failure reaches the task through the scheduler */
    unsigned parents_met;  /* so many of `parents` are far enough along */
    uint32_t mark;         /* for placement/conflict.c */
    uint8_t weight;        /* what it counts against max_in_flight */
    uint8_t stage;         /* lp__job_stage */
    uint8_t route;         /* lp__route */
    bool will_fail;        /* its task is sure to fail, so its children are skipped */
    bool by_fault;
    bool finishing; /* it is queued for lp__jobs_finish */
    bool no_op;     /* it has nothing to enqueue, and is only left to retire */
    bool followed;  /* a child was placed behind it */
    bool waits;     /* it had a running parent when its stream was chosen */
    bool held; /* it is in its device's `held`, and among the waiters of parents[parents_met] */

    bool awaited; /* a thread waits for its next stage in lp__wait_until */

    LP_ATOMIC(bool) over; /* stored when it is retired; visit.c tells who reads it */

    /* Of a timed job. The enqueuing thread writes them, and then the polling one. */
    bool timers_unread, has_time, time_lost;
    uint64_t gpu_ns;

    lp__job *parents[]; /* fixed by the submitter */
};

static inline void lp__jobs_append(lp__jobs *jobs, lp__job *job) {
    job->next = NULL;
    *(jobs->first ? &jobs->last->next : &jobs->first) = job;
    jobs->last = job;
}

static inline void lp__jobs_prepend(lp__jobs *jobs, lp__job *job) {
    job->next = jobs->first;
    if (!jobs->first)
        jobs->last = job;
    jobs->first = job;
}

static inline lp__job *lp__jobs_take(lp__jobs *jobs) {
    lp__job *job = jobs->first;
    if (job)
        jobs->first = job->next;
    return job;
}

/* Takes the lock of the job's domain, and gives its device. Only a job with needs may change
 * devices, and all of those are in the shared domain. */
static inline lp__gpu *lp__job_lock(const lp__job *job) {
    if (job->needs)
        pthread_mutex_lock(&job->cuda->shared.lock);
    else
        lp__gpu_lock(job->gpu);
    return job->gpu;
}

static inline bool lp__job_is_copy(const lp__job *job) {
    return job->kind == LP_JOB_UPLOAD || job->kind == LP_JOB_DOWNLOAD || job->kind == LP_JOB_COPY;
}

static inline bool lp__job_copies_across(const lp__job *job) {
    return job->kind == LP_JOB_BATCH ? job->batch.copies_across
                                     : job->kind == LP_JOB_COPY && job->copy.source != job->gpu;
}

/* Locked. One of its parents that has not been retired, or NULL. */
static inline lp__job *const *lp__job_running_parent(const lp__job *job) {
    for (unsigned i = job->parent_count; i-- > 0;)
        if (job->parents[i]->stage != LP_JOB_RETIRED)
            return &job->parents[i];
    return NULL;
}

/* Locked. Whether parents[i] is sure to fail, and to fail the job too. */
static inline bool lp__job_inherits_failure(const lp__job *job, unsigned i) {
    return job->parents[i]->will_fail && !(job->needs && i < job->needs->order_only_parents);
}

/* Locked. A job that fails may not have waited for its parents on the GPU. The later users of an
 * ordered buffer run all the same, and rely on it for their order. So it keeps them waiting on the
 * host, and is retired only after its parents. */
static inline bool lp__job_must_outlast_parents(const lp__job *job) {
    return job->will_fail && job->needs && job->needs->ordered;
}

/* A fault is reported late, and so is not the failure of any one job. `error` may be NULL. */
static inline bool lp__cuda_error_is_fault(const lp__cuda_error *error) {
    return error && !error->is_users && lp__cu_error_kind(error->code) == LP_CU_STICKY;
}

/* The bytes to add to a job for its own use, and where they are. They are aligned for any type of
 * that size, up to 64 bytes. */
typedef struct lp__payload {
    size_t size;
    void *bytes;
} lp__payload;

/* Makes a zeroed job for the caller to fill in. It must be submitted with the same `options`. */
int lp__job_create(lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                   lp__payload *payload, lp__job **out);

/* Frees a job that has no task of its own. */
void lp__job_free(void *job);

/* Locked. Takes over `error`, which may be NULL. The first failure wins. */
void lp__job_fail(lp__job *job, int status, lp__cuda_error *error);
void lp__job_fail_by_fault(lp__job *job);

/* Locked. The queue in which the job waits for its device's submit thread. */
lp__jobs *lp__job_queue(const lp__job *job);
/* Locked. Appends the job to that queue, and wakes the thread. */
void lp__job_make_ready(lp__job *job);

/* NULL is ignored. */
void lp__needs_free(lp__needs *needs);

/* Writes what a log line calls it, such as `kernel shade of task "frame 7"`. */
void lp__job_describe(const lp__job *job, char *text, size_t size);
