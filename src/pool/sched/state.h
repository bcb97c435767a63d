/* The state of a pool, and of each thread in it. A worker has its thread state for life; an
 * external thread borrows one while it helps.
 *
 * Pools and thread states are never freed, only reused. So a thread that comes late, to wake a
 * worker or to help with a task that has just finished, does no harm to a pool that is being
 * destroyed. */
#pragma once

#include "pool/sched/backoff.h"
#include "pool/task/frame.h"
#include "pool/task/list.h"
#include "queue/deque.h"
#include "queue/idle.h"
#include "queue/slots.h"
#include "queue/task_count.h"

#include <pool/trace.h>
#include <pthread.h>

/* Threads that can be inside one pool's calls at once, workers aside. */
#define LP_MAX_EXTERNALS 4096
#define LP_FIRST_EXTERNAL LP_MAX_THREADS
#define LP_PRIORITIES 2

_Static_assert(LP_SLOT_WORDS * 64 == LP_MAX_SLOTS, "each slot has a bit");

struct lp__thread_state {
    lp__deque deque;

    /* What is left of an injector that this thread took, oldest first. The owner places; anyone
     * takes. */
    alignas(LP_CACHE_LINE) lp__stack overflow[LP_PRIORITIES];
    lp__waiters waiters;       /* waiters that would steal back; notified by a related push */
    LP_ATOMIC(uint32_t) place; /* where the owner last ran; the owner */
    lp_pool *pool;             /* fixed */
    uint32_t number;           /* in pool->states; fixed */

    alignas(LP_CACHE_LINE) LP_ATOMIC(bool) taken; /* a external thread state's owner */
    lp__own_count tasks;

    /* The owner only. */
    uint64_t unreported;              /* tasks finished here that `tasks` does not count yet */
    struct lp__thread_state *outer;   /* the state that this thread had before, in another pool */
    struct lp__thread_state *overdue; /* whose overflow list to take next, for fairness */
    lp__backoff backoff;
    int64_t top_at_last_turn;
    uint32_t picks, picks_at_last_turn, turns;
    uint32_t turn;             /* the thread that was last looked after */
    uint32_t victim;           /* a random state */
    size_t stale, stale_limit; /* stale entries that may be lying in the injectors */
    unsigned helping_anything; /* depth of waits in a task that run unrelated work */
    int slot;                  /* for lp_slot; -1 while it has none */
    int last_slot;
    bool is_counted; /* `tasks` has joined the pool's count */

    /* For lp_pool_counters; the owner. `calls` are the pool's outside submissions that are no
     * tasks. */
    LP_ATOMIC(uint64_t) calls, steals, sleeps;

    /* For a worker only; under the control lock. */
    pthread_t handle;
    bool has_thread;
};

typedef enum lp__pool_state {
    LP_POOL_OPEN,
    LP_POOL_DRAINING, /* being destroyed, but still taking tasks */
    LP_POOL_SEALED,   /* taking tasks only from its own work */
    LP_POOL_DEAD,     /* free for reuse */
    LP_POOL_FORKED    /* open, but this process has not started its workers yet */
} lp__pool_state;

struct lp_pool {
    /* Fixed from creation to destruction. */
    size_t slots, stack_size;
    unsigned cpus;
    bool pin, flush_to_zero;
    lp_worker_fn *worker_start, *worker_stop;
    void *worker_arg;

    /* Written under the control lock. */
    lp_pool *next; /* among all pools, dead ones too */
    bool is_default;
    LP_ATOMIC(bool) stopping; /* its last task has finished, and it is being destroyed or is dead */
    LP_ATOMIC(int) state;
    LP_ATOMIC(unsigned) threads;
    LP_ATOMIC(unsigned) workers;       /* a worker with this number or a higher one is surplus */
    LP_ATOMIC(unsigned) worker_span;   /* no worker is left from this number on */
    LP_ATOMIC(unsigned) worker_states; /* that exist for workers */

    LP_ATOMIC(unsigned) externals;    /* states that exist for external threads; whoever adds one */
    LP_ATOMIC(bool) has_foreign_edge; /* some task had a parent in another pool; its submitter */
    lp__waiters helpers;              /* sleeping waiters that would run anything */

    /* High-priority entries in the injector and the overflow lists; whoever pushes or takes one. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(size_t) urgent;

    alignas(LP_CACHE_LINE) lp__stack injector[LP_PRIORITIES];

    lp__task_count tasks; /* its waiters are also notified when a worker leaves */

    /* Manual tasks without `start`, and tasks with a parent in another pool. */
    alignas(LP_CACHE_LINE) lp__task_list listed;

    alignas(LP_CACHE_LINE) lp__slots slot_indices;

    alignas(LP_CACHE_LINE) lp__idle idle;
    LP_ATOMIC(lp__thread_state *)
    states[LP_FIRST_EXTERNAL + LP_MAX_EXTERNALS]; /* each is set once */

    lp_counters counted_before; /* by the pools that were here earlier; under the control lock */
};

/* The default pool, or NULL. Written under the control lock. */
extern LP_ATOMIC(lp_pool *) lp__default_pool;

/* The calling thread's state in the pool that it entered last, or NULL. */
extern LP_THREAD_LOCAL lp__thread_state *lp__own_thread;

/* Each creates that state if need be, and gives NULL or false if out of memory. The states of the
 * external threads before `external` must exist. */
lp__thread_state *lp__thread_ensure(lp_pool *pool, uint32_t number);
bool lp__thread_ensure_external(lp_pool *pool, uint32_t external);

/* Empties the state's queues and counts, while nobody uses it. */
void lp__thread_reset(lp__thread_state *thread);

/* Makes the state the calling thread's own. */
void lp__thread_occupy(lp__thread_state *thread);

/* Tells thieves where the calling thread runs now. */
void lp__note_place(lp__thread_state *thread);

/* Iterates over the pool's thread states, from `thread` NULL on. */
lp__thread_state *lp__thread_next(lp_pool *pool, const lp__thread_state *thread);

/* Publishes the thread's finished tasks. Call it whenever the thread may have run its last work. */
static inline void lp__report_finished(lp__thread_state *thread) {
    uint64_t tasks = thread->unreported;
    thread->unreported = 0;
    if (tasks)
        lp__count_finish(&thread->pool->tasks, &thread->tasks, tasks);
}

/* seq_cst, every access of `state`: submitters and external threads each write something and then
 * read it, while lp_pool_destroy writes it and then reads what they wrote. */
static inline int lp__state_of(lp_pool *pool) {
    return lp__load(&pool->state, LP_SEQ_CST);
}

static inline void lp__set_state(lp_pool *pool, lp__pool_state state) {
    lp__store(&pool->state, (int)state, LP_SEQ_CST);
}

static inline bool lp__is_closed(int state) {
    return state == LP_POOL_SEALED || state == LP_POOL_DEAD;
}

static inline lp__thread_state *lp__thread_at(lp_pool *pool, uint32_t number) {
    /* acquire: from lp__thread_ensure. */
    return lp__load(&pool->states[number], LP_ACQUIRE);
}

/* A thread that has readied a task may queue it only after a waiter has run it and destroyed the
 * pool. seq_cst: either it sees this after its push, or the destroyer's sweep sees the entry. */
static inline bool lp__pool_is_stopping(lp_pool *pool) {
    return lp__load(&pool->stopping, LP_SEQ_CST);
}

/* The pool as given, or the default pool if there is one yet. */
static inline lp_pool *lp__pool_or_default(lp_pool *pool) {
    /* acquire: from the store that publishes a new default pool. */
    return pool ? pool : lp__load(&lp__default_pool, LP_ACQUIRE);
}

/* The caller's state if it is directly inside this pool's work, or else NULL. */
static inline lp__thread_state *lp__working_thread(const lp_pool *pool) {
    const lp__frame *frame = lp__own_frame;
    return frame && frame->thread->pool == pool ? frame->thread : NULL;
}

static inline bool lp__has_workers(lp_pool *pool) {
    return lp__load(&pool->workers, LP_RELAXED) != 0;
}

/* For a counter with one writer. */
static inline void lp__count_one(LP_ATOMIC(uint64_t) *counter) {
    lp__store(counter, lp__load(counter, LP_RELAXED) + 1, LP_RELAXED);
}
