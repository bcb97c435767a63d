/* A job is the manager's side of a GPU task.
 *
 * The task is a manual one whose parents are the caller's, so the scheduler keeps its promises
 * about order, failure and helping. The job decides only when the work is enqueued:
 *
 *   job.c      An unfinished parent of this manager goes into `parents`. If there are others, a
 *              barrier waits for them, and its cleanup hands the job on. Then: the device's inbox.
 *   order.c    The job waits on each of `parents` until that one is enqueued, then in the device's
 *              ready queue until there is room. There it gets a lane, an event and its stream
 * waits. feeder.c   It is enqueued, and its event is recorded. Now its children may follow.
 *   poller.c   Its event has passed: it is retired, and its task is completed.
 *
 * The job is freed with its task's last handle. The manager holds one until it has completed the
 * task, and so does each job that has it in `parents`. */
#pragma once

#include "base/atomic.h"
#include "cuda/circle.h"
#include "cuda/driver.h"
#include "cuda/error.h"

typedef struct lp__job lp__job;

typedef struct lp__jobs {
    lp__job *first, *last;
} lp__jobs;

typedef enum lp__job_kind {
    LP_JOB_CALLBACK, /* with no function, a barrier */
    LP_JOB_KERNEL,
    LP_JOB_UPLOAD,
    LP_JOB_DOWNLOAD,
    LP_JOB_COPY
} lp__job_kind;

typedef enum lp__job_stage { LP_JOB_WAITING, LP_JOB_ENQUEUED, LP_JOB_RETIRED } lp__job_stage;

/* How a copy reaches host memory. */
typedef enum lp__route {
    LP_ROUTE_DIRECT,   /* the memory is pinned, or the job has none */
    LP_ROUTE_UNPINNED, /* the feeder has yet to choose one of the next two */
    LP_ROUTE_STAGED,
    LP_ROUTE_PAGEABLE
} lp__route;

typedef struct lp__launch {
    lp_cuda_kernel *kernel;
    void **values;   /* `count` pointers into the job */
    uint16_t *sizes; /* of those values */
    unsigned grid[3], block[3], shared, count;
} lp__launch;

typedef struct lp__transfer {
    char *host;
    lp_cuda_ptr device;
    size_t size;
    size_t enqueued; /* bytes; the feeder writes it */
    size_t staged;   /* bytes; the driver's callback thread writes it, in stream order */
    char *staging;
    size_t piece; /* the size of `staging` */
    /* Written under copy.c's lock, once host functions may ask for it. */
    lp__circle link;
    unsigned ticket;
    bool moving;
} lp__transfer;

typedef struct lp__device_copy {
    lp_cuda_ptr to, from;
    size_t size;
    struct lp__gpu *source;
} lp__device_copy;

typedef struct lp__callback {
    lp_cuda_fn *enqueue;
    void *arg;
} lp__callback;

typedef struct lp__host_call {
    lp_fn *run;
    void *arg;
} lp__host_call;

struct lp__job {
    lp__job *next; /* in the inbox, or under the manager's lock in one lp__jobs */

    /* Fixed by the submitter. */
    lp_cuda *cuda;            /* may dangle once the task has finished */
    struct lp__gpu *gpu;      /* placing changes it, under the lock */
    struct lp__plan *plan;    /* or NULL; see plan.h */
    struct lp__claim *serves; /* NULL unless it is a fetch */
    lp_task *task;
    const char *name; /* or NULL */
    lp_cleanup_fn *cleanup;
    void *cleanup_arg;
    unsigned parent_count;
    uint8_t kind; /* lp__job_kind */
    bool urgent;
    size_t size;             /* for lp__scratch_free */
    bool gated;              /* a barrier waits for its other parents */
    bool gate_failed;        /* written by that barrier's cleanup */
    LP_ATOMIC(uint8_t) keys; /* of a gated job: whoever turns the last one hands it on */
    union {
        lp__launch launch;
        lp__transfer transfer;
        lp__device_copy copy;
        lp__callback callback;
        lp__host_call host;
    };

    /* From the inbox on, under the manager's lock. */
    lp__jobs waiters;  /* children that wait for its next stage */
    lp__jobs early;    /* children that were seen done before it was handed over */
    lp__circle flight; /* while it has an event */
    lp__circle watch;  /* if it is gated or has a cleanup */
    struct lp__lane *lane;
    struct lp__event *event;
    uint64_t serial;       /* its place in its lane */
    uint64_t traced_ns;    /* in a trace: when it was enqueued, and then when it was seen done */
    lp__cuda_error *error; /* why it failed, if that is known and is not the fault */
    int status;            /* its own; a parent's failure reaches the task through the scheduler */
    unsigned parents_met;  /* so many of `parents` are far enough along */
    uint8_t weight;        /* what it counts against max_in_flight */
    uint8_t stage;         /* lp__job_stage */
    uint8_t route;         /* lp__route */
    bool doomed;           /* its task is sure to fail, so its children are skipped */
    bool by_fault;
    bool handed_over; /* to lp__jobs_finish */
    bool hollow;      /* it has nothing to enqueue, and is only left to retire */
    bool followed;    /* a child was placed behind it */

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

/* ---- job.c ---- */

/* The bytes to add to a job for its own use, and where they are. They are aligned for any type of
 * that size, up to 64 bytes. */
typedef struct lp__payload {
    size_t size;
    void *bytes;
} lp__payload;

/* Makes a zeroed job for the caller to fill in. `options` are the ones it will be submitted
 * with. */
int lp__job_create(struct lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                   lp__payload *payload, lp__job **out);

/* Frees one that has no task of its own, with its plan. */
void lp__job_free(void *job);

/* Makes its task and hands it to its device. If that is refused, the job is gone. */
int lp__job_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out);

/* Completes the tasks of retired jobs. It needs the manager's lock, and unlocks meanwhile. */
void lp__jobs_finish(lp_cuda *cuda, lp__jobs *retired);

/* Writes what a log line calls it, such as `kernel shade of task "frame 7"`. */
void lp__job_describe(const lp__job *job, char *text, size_t size);
