/* The manager and its devices. job.h tells how a task passes through them.
 *
 * A device in use has two threads. Its feeder makes the calls that enqueue work, any of which may
 * block. Its poller queries events, so that tasks finish even then. One lock guards the jobs of all
 * devices, because edges cross between them. It is never held across a driver call or user code,
 * and a plain submission does not take it. */
#pragma once

#include "cuda/job.h"
#include "trace/recording.h"

#include <pthread.h>

#define LP_NS_PER_MS UINT64_C(1000000)

/* A context has 8 hardware queues by default, and the application may want one. */
enum {
    LP_COMPUTE_LANES = 3,
    LP_GPU_LANE_URGENT = LP_COMPUTE_LANES,
    LP_GPU_LANE_UPLOAD,
    LP_GPU_LANE_DOWNLOAD,
    LP_GPU_LANE_COPY,
    LP_GPU_LANES
};

/* A stream, and the jobs that are enqueued on it. */
typedef struct lp__lane {
    /* The feeder's own. */
    lp_cuda_stream stream;
    char *staging; /* pinned; reused in stream order */
    bool staging_refused;
    /* Under the lock. Only the feeder appends, and only the thread that is polling takes. */
    lp__jobs jobs;
    uint64_t appended, taken;
    /* Of the thread that is polling, about the first job. */
    uint64_t running_since; /* or 0 */
    bool overran;
    unsigned failed_queries;
    /* For the trace; under the lock. */
    uint64_t traced_until;
    lp__trace_track track;
} lp__lane;

/* It is not recorded again while a feeder is about to wait for it. Under the lock. */
typedef struct lp__event {
    lp__cu_event handle;
    struct lp__gpu *gpu;
    struct lp__event *next_free;
    unsigned users;
} lp__event;

/* What the next job's stream must wait for in another lane. */
typedef struct lp__stream_wait {
    const lp__lane *lane;
    uint64_t serial;
    lp__event *event;
} lp__stream_wait;

typedef enum lp__peer_state { LP_PEER_UNTRIED, LP_PEER_ENABLED, LP_PEER_LEFT } lp__peer_state;

/* What ends the poller's nap early. */
typedef enum lp__nap {
    LP_NAP_BRIEF,  /* nothing; or it is awake */
    LP_NAP_LONG,   /* new work */
    LP_NAP_STANDBY /* the feeder going to sleep */
} lp__nap;

/* What a launch may ask for. */
typedef struct lp__limits {
    int grid[3], block[3], threads, shared;
} lp__limits;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by writer */
typedef struct lp__gpu {
    /* Fixed at creation. */
    lp_cuda *cuda;
    int index, handle;
    lp_cuda_info info;
    lp__limits limits;
    bool can_register;
    unsigned max_in_flight;
    uint64_t overrun_ns;
    size_t max_pinned;
    char name[256];
    /* Set once, by whoever needs them first. */
    LP_ATOMIC(lp__cu_context) context;
    LP_ATOMIC(bool) started;
    unsigned threads; /* that run: the feeder, then the poller. Under the lock */
    pthread_t thread[2];

    /* Any thread writes these. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(lp__job *) inbox; /* newest first */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) feeder_asleep;
    LP_ATOMIC(bool) untidy; /* it has spare memory or dead modules */

    /* The feeder's own. */
    alignas(LP_CACHE_LINE) bool open; /* it has all its streams and events */
    lp__event *events;                /* max_in_flight of them */
    lp__stream_wait *waits;           /* at most one for each lane of the manager */
    unsigned wait_count;
    uint8_t *peers; /* lp__peer_state of each device */

    /* Under the lock. */
    lp__jobs roomless; /* doomed, or for the host: served first, even if the device is full */
    lp__jobs urgent, ready;
    lp__lane lanes[LP_GPU_LANES];
    lp__event *free_events;
    unsigned in_flight; /* the sum of the weights */
    bool polling;       /* one of its threads is */
    bool stranded;      /* its jobs were given up, so later ones are behind hung work */
    unsigned feeder_polls;
    uint64_t landed_at; /* when a poll last found a job done */
    lp__nap poller_nap;
    LP_ATOMIC(uint32_t) poller_asleep;

    /* Under the lock, for jobs with a plan. */
    lp__circle offers[2]; /* normal and urgent jobs that it could take */
    size_t offer_count;
    size_t placed, grounded; /* those that it took and are not over; not yet in flight */
    lp__circle replicas;     /* that have memory, the longest unused first */
    size_t pins;             /* the sum of theirs */
    uint64_t replicas_freed;
    lp__jobs cramped; /* they wait for other jobs to make room */

    /* Under the resource lock. */
    lp__circle spares; /* freed blocks, oldest first */
    size_t spare_count, spare_bytes, pinned;
    unsigned tidying; /* threads that are giving spares back */
    struct lp__loaded *dead_modules;
} lp__gpu;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by writer */
struct lp_cuda {
    /* Fixed at creation. */
    lp__cu_driver driver;
    lp_pool *pool;
    lp__gpu *gpus;
    int gpu_count;
    int first_ordinal; /* the driver's number for device 0 */
    struct lp__cache *cache;
    unsigned fork_epoch;
    size_t max_pinned;
    bool peer_access;
    /* Set once. */
    LP_ATOMIC(bool) stopping;
    LP_ATOMIC(bool) faulted;   /* the release store publishes fault_code and fault_text */
    LP_ATOMIC(bool) abandoned; /* work may hang for good, so no call may wait for a device */
    LP_ATOMIC(bool) warned_of_pinning;
    lp__cu_result fault_code;
    char fault_text[160];

    alignas(LP_CACHE_LINE) pthread_mutex_t lock;
    pthread_cond_t changed; /* no job is left, one is watched, or the fault has been reported */
    lp__circle flight;      /* the jobs that have an event; parents come before children */
    lp__circle watched;     /* the jobs that need pool work before lp_cuda_destroy may go on */
    size_t unretired;       /* jobs that have left an inbox */
    lp__circle buffers;
    unsigned cancels_seen;
    uint64_t fault_reported; /* when, or 0. From then on, no job is enqueued */

    /* No other lock is taken under this one. */
    alignas(LP_CACHE_LINE) pthread_mutex_t resource_lock;
    pthread_cond_t tidied;
    void *blocks[2]; /* search trees of device and of host memory */
    size_t pinned;
    uint64_t frees; /* blocks that have become spare */
    lp__circle modules;
};

/* Functions that return an int give a status, and set the thread's error if it is not 0. Those
 * marked "locked" need the manager's lock; the others must be called without it. */

/* ---- manager.c ---- */

/* Checks a caller's manager, or that and a device that it wants to use. */
int lp__cuda_check(const lp_cuda *cuda);
int lp__cuda_use(lp_cuda *cuda, int device, lp__gpu **out);

/* ---- device.c ---- */

int lp__gpu_describe(lp__gpu *gpu, const lp_cuda_options *options);
int lp__gpu_start_threads(lp__gpu *gpu);

/* Turns a driver call's result into a status, and reports a fault if it is one. */
int lp__gpu_result(lp__gpu *gpu, lp__cu_result result, const char *call);
#define LP_GPU_CALL(gpu, call, ...)                                                                \
    lp__gpu_result(gpu, (gpu)->cuda->driver.call(__VA_ARGS__), #call)

/* The primary context, retained on first use. */
int lp__gpu_context(lp__gpu *gpu, lp__cu_context *out);

/* Between these, the device's context is current and no graph capture minds our calls. */
typedef struct lp__gpu_visit {
    lp__gpu *gpu; /* NULL unless the visit has begun; leaving is then a no-op */
    lp__cu_capture_mode mode;
    bool pushed;
} lp__gpu_visit;
int lp__gpu_enter(lp__gpu *gpu, lp__gpu_visit *visit);
/* For giving resources back: it goes ahead after a fault, and never reports one. */
void lp__gpu_enter_quietly(lp__gpu *gpu, lp__gpu_visit *visit);
void lp__gpu_leave(lp__gpu_visit *visit);

/* Creates the streams and events that are still missing. On the feeder, inside a visit. */
int lp__gpu_open(lp__gpu *gpu);
/* Undoes that and peer access. */
void lp__gpu_close(lp__gpu *gpu);

/* ---- order.c: all locked ---- */

void lp__gpu_take_inbox(lp__gpu *gpu);
void lp__job_admit(lp__job *job);
/* Gives the next job that has room, or that first needs lp__job_unprepared dealt with. Jobs that
 * must not run go to `retired` meanwhile. */
lp__job *lp__gpu_next_job(lp__gpu *gpu, lp__jobs *retired);
/* Gives it a lane and an event, and fills the device's `waits`. */
void lp__job_take_off(lp__job *job);
/* The feeder is done with it. If its event was recorded, its children may follow. */
void lp__job_enqueued(lp__job *job, bool recorded, lp__jobs *retired);
/* The lane's first job is no longer running. */
void lp__lane_land(lp__lane *lane, lp__jobs *retired);
/* Fails it with `status`, and takes over `error`, which may be NULL. The first failure wins. */
void lp__job_fail(lp__job *job, int status, lp__cuda_error *error);
void lp__job_fail_by_fault(lp__job *job);
void lp__cuda_notice_cancels(lp_cuda *cuda);

bool lp__job_unprepared(const lp__job *job);

/* Where a job waits for its device's feeder. */
lp__jobs *lp__job_queue(const lp__job *job);

static inline bool lp__gpu_has_backlog(const lp__gpu *gpu) {
    return gpu->roomless.first || gpu->urgent.first || gpu->ready.first;
}

/* ---- feeder.c and poller.c ---- */

void *lp__feeder_main(void *gpu);
void *lp__poller_main(void *gpu);

/* Locked, but it unlocks for the queries. Inside a visit. Looks at every lane once, unless the
 * other thread is at it. */
void lp__gpu_poll(lp__gpu *gpu, lp__jobs *retired);
/* Locked. Wakes the poller if it is in this kind of nap. */
void lp__gpu_rouse_poller(lp__gpu *gpu, lp__nap kind);

/* A thread sets its `asleep` word under the lock, then unlocks and sleeps until that is cleared. */
void lp__cuda_sleep(lp_cuda *cuda, LP_ATOMIC(uint32_t) *asleep, uint64_t deadline_ns);
void lp__cuda_wake(LP_ATOMIC(uint32_t) *asleep);

/* Asks the feeder to tidy once the device is idle. With or without either lock. */
void lp__gpu_mark_untidy(lp__gpu *gpu);

/* ---- copy.c: on the feeder ---- */

/* The route of an unpinned transfer. */
lp__route lp__transfer_route(lp__job *job);
/* What a staged transfer has left, in the pieces that count against max_in_flight. */
size_t lp__transfer_pieces(const lp__job *job);
int lp__transfer_enqueue(lp__job *job);
int lp__copy_enqueue(lp__job *job);
/* For any retired job, on either thread. Afterwards no host function touches it or its memory. */
void lp__transfer_end(lp__job *job);

/* ---- fault.c ---- */

/* Reports the fault if it is the first, and stops the manager. Either way it returns only once the
 * report is in the log, so that no wait ends before. */
void lp__gpu_fault(lp__gpu *gpu, lp__cu_result result);
/* LP_ERR_GPU once there has been a fault. */
int lp__cuda_healthy(lp_cuda *cuda);
/* Locked. Gives up the jobs of a device that seems to wait for work that the fault has dropped. */
void lp__gpu_abandon_if_stranded(lp__gpu *gpu, lp__jobs *retired);
/* Its task is about to be ended although its work may still run. With or without the lock. */
void lp__job_abandon(lp__job *job);
