/* The records of a manager and its devices. job.h tells how a task passes through them.
 *
 * A device in use has two threads. Its submit thread makes the calls that enqueue work, any of
 * which may block. Its poller queries events, so that tasks finish even then. The application's
 * threads do some of both where that is sure to be quick: see stream/direct.h.
 *
 * A device's jobs are guarded by the lock of its domain, which is never held across a driver call
 * or user code. Each device starts in a domain of its own. It is in the manager's shared domain
 * while an edge ties it to another device, and joins that for good once it takes part in placement.
 *
 * Throughout src/cuda, a function that returns an int gives a status, and sets the thread's error
 * if that is not 0. One marked "locked" needs the lock of the domain concerned, which for
 * buffers and placement is the shared one; the others are called without. */
#pragma once

#include "base/list.h"
#include "base/process.h"
#include "cuda/driver/error.h"
#include "cuda/module/cache.h"
#include "queue/stack.h"
#include "trace/recording.h"

#include <pthread.h>

#define LP_NS_PER_MS UINT64_C(1000000)

typedef struct lp__job lp__job;

typedef struct lp__jobs {
    lp__job *first, *last;
} lp__jobs;

/* Under its own lock. No other domain's lock is taken under it, except a device's own under
 * the shared one. */
typedef struct lp__domain {
    alignas(LP_CACHE_LINE) pthread_mutex_t lock;
    lp__list flight;  /* the jobs that have an event; parents come before children */
    lp__list watched; /* the jobs that need pool work before lp_cuda_destroy may go on */
    size_t unretired; /* jobs that have left an injector; only the sum over all domains is exact */
    unsigned cancels_seen;
} lp__domain;

/* As many as a context has hardware queues by default. stream/choose.h tells what each is for. */
enum {
    LP_COMPUTE_STREAMS = 4,
    LP_URGENT_STREAMS = 2,
    LP_STREAM_URGENT = LP_COMPUTE_STREAMS,
    LP_STREAM_UPLOAD = LP_STREAM_URGENT + LP_URGENT_STREAMS,
    LP_STREAM_DOWNLOAD,
    LP_STREAMS
};

/* A job may wait on the GPU for so many imports, beside one wait for each stream of the manager. */
enum { LP_IMPORT_WAITS = 16 };

/* A stream, and the jobs that are enqueued on it. */
typedef struct lp__stream {
    /* Of the thread that is enqueuing. */
    lp_cuda_stream handle;
    char *staging; /* pinned; reused in stream order */
    bool staging_refused;
    /* Under the lock. Only the enqueuing thread appends, and only the thread that is polling takes.
     */
    lp__jobs jobs;
    uint64_t appended, taken;
    lp__job *last_waiter; /* the last of its jobs that had a running parent, or NULL */
    uint64_t moved_at;    /* the device's `dispatches` when its first job became the first */
    /* Of the thread that is polling, about the first job. */
    uint64_t running_since; /* or 0 */
    bool overran;
    unsigned failed_queries;
    /* For the trace; under the lock. */
    uint64_t traced_until;
    lp__trace_track track;
} lp__stream;

/* An event is one of the window's, or ours but recorded in the application's stream, or theirs. */
typedef enum lp__event_kind { LP_EVENT_WINDOW, LP_EVENT_IMPORT, LP_EVENT_BORROWED } lp__event_kind;

/* Under the lock. An event is not reused while a thread is about to make a stream wait for it. */
typedef struct lp__event {
    lp__cu_event handle;
    struct lp__gpu *gpu;
    struct lp__event *next_free;
    unsigned users;
    lp__event_kind kind;
    lp__cu_event timers[2]; /* for a timed job, before and after its work; made when first needed */
} lp__event;

/* What the next job's stream must wait for in another stream. */
typedef struct lp__stream_wait {
    const lp__stream *stream;
    uint64_t serial;
    lp__event *event;
} lp__stream_wait;

/* What ends the poller's sleep early: nothing, new work, or the submit thread going to sleep. */
typedef enum lp__sleep_kind { LP_SLEEP_BRIEF, LP_SLEEP_LONG, LP_SLEEP_STANDBY } lp__sleep_kind;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by writer */
typedef struct lp__gpu {
    /* Fixed at creation. */
    lp_cuda *cuda;
    int index, handle;
    lp_cuda_info info;
    int max_grid[3], max_block[3], max_threads, max_shared; /* of a launch */
    bool can_register;
    unsigned max_in_flight, min_window;
    uint64_t overrun_ns;
    size_t max_pinned;
    char name[256];
    /* Set once, by whoever needs them first. */
    LP_ATOMIC(lp__cu_context) context;
    LP_ATOMIC(bool) started;
    LP_ATOMIC(bool) joined; /* it stays in the shared domain; stored under that lock */
    unsigned threads; /* that run: the submit thread, then the poller. Under the shared lock */
    pthread_t thread[2];
    LP_ATOMIC(lp__domain *) domain; /* `own` or the shared one; changed under both locks */

    /* Any thread writes these. */
    alignas(LP_CACHE_LINE) lp__stack injector;
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) submit_asleep;
    LP_ATOMIC(bool) submit_parked;  /* a hint that only that thread clears, once it runs again */
    LP_ATOMIC(bool) needs_trim;     /* it has spare memory or modules to unload */
    LP_ATOMIC(unsigned) slow_calls; /* threads in calls that may keep the driver from launching */

    /* Of the thread that is enqueuing. */
    alignas(LP_CACHE_LINE) bool open; /* it has all its streams and events */
    lp__event *events;                /* max_in_flight of them */
    lp__stream_wait *waits;           /* lp__gpu_max_waits of them */
    unsigned wait_count;
    bool *peers_tried; /* for each device, whether access to it was asked for */

    lp__domain own;
    size_t ties;       /* under the shared lock; it means nothing once the device is `joined` */
    unsigned visitors; /* under one of visit.c's locks */

    /* Under the lock. */
    lp__jobs immediate; /* they enqueue nothing, so they go first and need no room */
    lp__jobs urgent, ready;
    lp__list held[2]; /* normal and urgent jobs that may not wait for their parents on the GPU */
    lp__stream streams[LP_STREAMS];
    lp__list imports; /* unretired ones, as lp__import */
    lp__event *free_events, *free_import_events;
    unsigned in_flight; /* the sum of its jobs' weights */
    unsigned window;    /* the most that it may be now */
    uint64_t dispatches;
    bool enqueuing; /* a thread is taking jobs from the queues, and looks again before it stops */
    bool polling;   /* a thread is in lp__gpu_poll */
    bool hung;      /* its jobs were given up, so later ones are behind hung work */
    unsigned submit_polls, direct_polls; /* by the submit thread, and by submitters */
    uint64_t completed_at;               /* when a poll last found a job done */
    uint64_t busy_since;                 /* if the window varies: when `in_flight` last left 0 */
    const void *waiter; /* stands for the waiter that polled last, at `waiter_polled_at` */
    uint64_t waiter_polled_at;
    lp__sleep_kind poller_sleep;
    LP_ATOMIC(uint32_t) poller_asleep;

    /* Under the lock, for placement/. */
    lp__list offers[2]; /* normal and urgent jobs that it could take */
    size_t offer_count;
    size_t placed, pending; /* offers that it took: unretired ones, and undispatched ones */
    size_t placed_waiting,
        placed_urgent; /* of `placed`: those with a running parent; urgent ones */
    lp__list replicas; /* that have memory, the longest unused first */
    size_t refs;       /* the sum of the replicas' refs */
    uint64_t replicas_freed;
    lp__jobs awaiting_memory;

    /* Under the resource lock. */
    lp__list spares; /* freed blocks, oldest first */
    size_t spare_bytes, pinned;
    unsigned trimming; /* threads that are giving spares back */
    struct lp__loaded *to_unload;
} lp__gpu;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by writer */
struct lp_cuda {
    /* Fixed at creation. */
    lp__cu_driver driver;
    lp_pool *pool;
    lp__gpu *gpus;
    int gpu_count;
    int first_ordinal;       /* the driver's number for device 0 */
    struct lp__cache *cache; /* NULL unless it was asked for */
    unsigned fork_epoch;
    size_t max_pinned;
    bool peer_access, background_only;
    bool profiled; /* a profiler takes NVTX ranges */
    /* Set once. */
    LP_ATOMIC(bool) stopping;
    LP_ATOMIC(bool) faulted;   /* the release store publishes fault_code and fault_text */
    LP_ATOMIC(bool) abandoned; /* work may hang for good, so no call may wait for a device */
    LP_ATOMIC(bool) warned_of_pinning;
    lp__cu_result fault_code;
    char fault_text[160];

    /* Under the shared lock. Destroying and a fault both begin by joining every device. */
    lp__domain shared;
    pthread_cond_t changed; /* no job is left, one is watched, or the fault has been reported */
    lp__list buffers;
    uint64_t fault_reported;     /* when, or 0. From then on, no job is enqueued */
    uint32_t last_mark;          /* for placement/conflict.c */
    LP_ATOMIC(unsigned) exports; /* calls of lp_cuda_stream_wait_task; their threads, at any time */

    /* Guards the histories of ordered buffers. It is held across a submission, and so is taken
     * before any other lock. */
    pthread_mutex_t order_lock;

    /* Under plan/plan.c's lock. */
    lp__list recordings;
    size_t plan_visitors;

    /* No other lock is taken under this one. */
    alignas(LP_CACHE_LINE) pthread_mutex_t resource_lock;
    pthread_cond_t trimmed;
    void *blocks[2]; /* search trees of device and of host memory */
    size_t pinned;
    uint64_t frees; /* blocks that have become spare */
    lp__list modules, graphs;
};

/* Locked. The lock orders the load after any change. */
static inline lp__domain *lp__gpu_domain(lp__gpu *gpu) {
    return lp__load(&gpu->domain, LP_RELAXED);
}

/* The domain may change until its lock is held. */
static inline void lp__gpu_lock(lp__gpu *gpu) {
    for (;;) {
        lp__domain *domain = lp__gpu_domain(gpu);
        pthread_mutex_lock(&domain->lock);
        if (domain == lp__gpu_domain(gpu))
            return;
        pthread_mutex_unlock(&domain->lock);
    }
}

static inline void lp__gpu_unlock(lp__gpu *gpu) {
    pthread_mutex_unlock(&lp__gpu_domain(gpu)->lock);
}

/* A caller that sees this has yet to take the shared lock, which orders the rest. */
static inline bool lp__gpu_is_joined(lp__gpu *gpu) {
    return lp__load(&gpu->joined, LP_RELAXED);
}

/* With the shared lock. Moves the device to that domain, unless it is there. */
void lp__gpu_enter_shared(lp__gpu *gpu);
/* Moves the device, or all of them, to the shared domain for good. */
void lp__gpu_join(lp__gpu *gpu);
void lp__cuda_join_all(lp_cuda *cuda);

static inline unsigned lp__gpu_max_waits(const lp__gpu *gpu) {
    return (unsigned)gpu->cuda->gpu_count * LP_STREAMS + LP_IMPORT_WAITS;
}

/* Locked. Whether there is anything to poll for. */
static inline bool lp__gpu_is_busy(const lp__gpu *gpu) {
    return gpu->in_flight > 0 || gpu->imports.first;
}

/* Refuses a NULL manager, and one from before a fork. */
static inline int lp__cuda_check(const lp_cuda *cuda) {
    if (!cuda)
        return LP_INVALID("the manager is NULL");
    return cuda->fork_epoch == lp__fork_epoch ? 0 : lp__cu_forked();
}

/* Locked, but it unlocks to sleep until `asleep`, which the caller has set, is cleared. */
void lp__gpu_sleep(lp__gpu *gpu, LP_ATOMIC(uint32_t) *asleep, uint64_t deadline_ns);
void lp__cuda_wake(LP_ATOMIC(uint32_t) *asleep);
/* Locked. Has the submit thread look at its queues, unless an enqueuing thread will. */
static inline void lp__gpu_wake_submitter(lp__gpu *gpu) {
    if (!gpu->enqueuing)
        lp__cuda_wake(&gpu->submit_asleep);
}
/* Locked. Wakes the poller if it is in this kind of sleep. */
void lp__gpu_wake_poller(lp__gpu *gpu, lp__sleep_kind kind);
/* Asks the submit thread to trim once the device is idle. With or without either lock. */
void lp__gpu_request_trim(lp__gpu *gpu);
