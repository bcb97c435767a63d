/* The state of a pool, and of each thread in it. A worker has its thread state for life; an
 * external thread borrows one while it helps.
 *
 * Pools and thread states are never freed, only reused. So a thread that comes late, to wake a
 * worker or to help with a task that has just finished, does no harm to a pool that is being
 * destroyed. */
#pragma once

#include "base/cpus.h"
#include "pool/sched/backoff.h"
#include "pool/sched/spares.h"
#include "pool/task/scope.h"
#include "queue/activities.h"
#include "queue/idle.h"
#include "queue/slots.h"
#include "queue/task_count.h"
#include "queue/vacancy.h"

#include <pool/trace.h>
#include <pthread.h>

/* Threads that can be inside one pool's calls at once, workers aside. */
#define LP_MAX_EXTERNALS 4096
#define LP_FIRST_EXTERNAL LP_MAX_THREADS
#define LP_PRIORITIES 3

/* The states of so many external threads are always scanned, so entering costs them nothing more.
 * Later ones are transient: they are scanned only while they are borrowed. */
#define LP_RESIDENT_EXTERNALS 4

/* The loops that a pool can have dealt out at once, as bits for each kind. */
#define LP_WORKSHARES 64
#define LP_NORMAL_WORKSHARES UINT64_C(0x00000000ffffffff)
#define LP_URGENT_WORKSHARES UINT64_C(0x000000ff00000000)
#define LP_BACKGROUND_WORKSHARES UINT64_C(0x000fff0000000000)
#define LP_CAPPED_WORKSHARES UINT64_C(0xfff0000000000000)

_Static_assert(LP_SLOT_WORDS * 64 == LP_MAX_SLOTS, "each slot has a bit");

/* How long a loop was, which its starter believes for a number of further runs. */
typedef struct lp__loop_memory {
    uintptr_t signature;
    uint64_t work_ns;
    uint32_t trust, uses_left;
} lp__loop_memory;

/* See credit.h. */
typedef struct lp__credit {
    size_t members;           /* counts that the thread has on its group */
    uint64_t listed_finished; /* finishes that the group's list has not been told of */
    int64_t base;             /* unlisted members lie at this position of the deque or past it */
    bool has_unlisted;
} lp__credit;

struct lp__thread_state {
    lp__deque deque;

    /* What is left of an injector that this thread took, oldest first. The owner places; anyone
     * takes. */
    alignas(LP_CACHE_LINE) lp__stack overflow[LP_PRIORITIES];
    lp__waiters waiters;       /* waiters that would steal back; notified by a related push */
    LP_ATOMIC(uint32_t) place; /* where the owner last ran; the owner */
    lp_pool *pool;             /* fixed */
    uint32_t number;           /* in pool->states; fixed */

    /* The group that the owner has adopted, and what it has pushed since; the owner. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(lp_group *) group;
    lp__runner group_runner;

    alignas(LP_CACHE_LINE) lp__activities activities;

    /* For a rescuer; the owner. They publish nothing. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint32_t) regions; /* while not 0, its place is lent */
    LP_ATOMIC(uint32_t) id; /* the system's number; only in a pool that rescues */
    LP_ATOMIC(bool) is_spare;

    alignas(LP_CACHE_LINE)
        LP_ATOMIC(bool) taken; /* an external thread, while it borrows the state */
    lp__own_count tasks;

    /* The owner only. */
    uint64_t unreported;              /* tasks finished here that `tasks` does not count yet */
    struct lp__thread_state *outer;   /* the state that this thread had before, in another pool */
    struct lp__thread_state *overdue; /* whose overflow list to take next, for fairness */
    lp__float_mode float_mode;        /* of its loops: the pool's, or what `worker_start` has set */
    lp__backoff backoff;
    int64_t top_at_last_turn;
    uint32_t picks, picks_at_last_turn, picks_per_turn, turns;
    uint64_t last_turn_at;
    uint64_t next_pause_at; /* see lp__background_pause */
    uint32_t turn, victim;  /* the numbers from which to look after a thread, and to probe, next */
    uint32_t visits;
    uint32_t rounds[LP_PRIORITIES]; /* of samples in workshares */
    struct {
        lp__entry entry;
        lp__workshare *share;
        lp__range_slot *slot;
    } found; /* the dealt loop that it is about to join */
    lp__loop_memory past_loops[LP_REMEMBERED_LOOPS];
    lp__credit credit;
    size_t stale, stale_limit; /* stale entries that may be lying in the injectors */
    uintptr_t marks; /* LP_UNRELATED while a wait inside a task runs unrelated work, else 0 */
    int slot;        /* for lp_slot; -1 while it has none */
    int last_slot;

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
    lp__cpu_share share;
    int node; /* to which the workers are confined, or LP_ANY_NODE */
    bool pin;
    lp__float_mode float_mode; /* of its work */
    lp_worker_fn *worker_start, *worker_stop;
    void *worker_arg;

    /* Written under the control lock. */
    lp_pool *next;              /* among all pools, dead ones too */
    lp_pool *next_dead;         /* among those that can be reused */
    lp_counters counted_before; /* by the pools that were here earlier */
    bool is_default;
    LP_ATOMIC(bool) stopping; /* its last task has finished, and it is being destroyed or is dead */
    LP_ATOMIC(int) state;
    LP_ATOMIC(unsigned) threads;
    LP_ATOMIC(unsigned) workers;       /* a worker with this number or a higher one is surplus */
    LP_ATOMIC(unsigned) worker_span;   /* no worker is left from this number on */
    LP_ATOMIC(unsigned) worker_states; /* that exist for workers */

    /* A pool whose size was given does not wait for the cgroup quota. The first worker that goes to
     * sleep reads it, and lowers `cpus`. They publish nothing. */
    LP_ATOMIC(unsigned) cpus;
    LP_ATOMIC(bool) quota_is_unread;

    LP_ATOMIC(unsigned) externals;    /* states that exist for external threads; whoever adds one */
    LP_ATOMIC(bool) has_foreign_edge; /* some task had a parent in another pool; its submitter */
    lp__waiters stop_waiters;         /* notified when `stopping` is set */
    lp__vacancies vacancies;
    lp__waiters helpers; /* sleeping waiters that would run anything */

    /* High-priority and background entries in the injectors and overflow lists; whoever pushes or
     * takes one. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(size_t) urgent;
    LP_ATOMIC(size_t) background;
    lp__flag foreground_may_wait; /* see background.h */
    LP_ATOMIC(uint64_t) dealt;    /* the workshares in use; each loop's dealer and its finisher */

    alignas(LP_CACHE_LINE) lp__injector_hold hold;

    alignas(LP_CACHE_LINE) lp__stack injector[LP_PRIORITIES];

    lp__task_count tasks; /* its waiters are also notified when a worker leaves */

    /* Manual tasks without `start`, and tasks with a parent in another pool. */
    alignas(LP_CACHE_LINE) lp__task_list listed;
    LP_ATOMIC(uint64_t)
    walked; /* marked goals that large walks are done with; it publishes nothing */

    alignas(LP_CACHE_LINE) lp__slots slot_indices;

    alignas(LP_CACHE_LINE) lp__idle idle;
    LP_ATOMIC(lp__workshare *) workshares[LP_WORKSHARES];  /* each is set once */
    LP_ATOMIC(uint64_t) transients[LP_MAX_EXTERNALS / 64]; /* each sets its bit while it is here */
    LP_ATOMIC(lp__thread_state *)
    states[LP_FIRST_EXTERNAL + LP_MAX_EXTERNALS]; /* each is set once */

    lp__spares spares;
};

/* Every pool that has existed, linked by `next`. Under the control lock. */
extern lp_pool *lp__all_pools;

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

/* The first state from `number` on that may hold counts, or NULL. Threads that have left hold
 * none. */
lp__thread_state *lp__present_from(lp_pool *pool, uint32_t number);

/* The same for entries, which a sleeping worker has none of either. */
lp__thread_state *lp__awake_from(lp_pool *pool, uint32_t number);

/* lp__awake_from, starting again after the last. A pool always has one external thread's state. */
static inline lp__thread_state *lp__awake_around(lp_pool *pool, uint32_t number) {
    lp__thread_state *thread = lp__awake_from(pool, number);
    return thread ? thread : lp__awake_from(pool, 0);
}

/* For a worker with nothing to do: reads the cgroup quota, if that is still due. */
void lp__note_quota(lp_pool *pool);

/* Tells a rescuer which thread has the state. */
void lp__note_id(lp__thread_state *thread);

/* Tells thieves where the calling thread runs now. */
void lp__note_place(lp__thread_state *thread);

/* Iterates over every thread state that the pool has ever had, from `thread` NULL on. */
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

/* The pool of the scope that the caller is in, or NULL. */
static inline lp_pool *lp__scope_pool(void) {
    return lp__own_scope() ? lp__own_scope()->scope_pool : NULL;
}

/* The pool as given, or else the scope's, or else the default pool if there is one yet. */
static inline lp_pool *lp__pool_or_default(lp_pool *pool) {
    /* acquire: from the store that publishes a new default pool. */
    return pool || (pool = lp__scope_pool()) ? pool : lp__load(&lp__default_pool, LP_ACQUIRE);
}

/* The caller's state if it is directly inside this pool's work, or else NULL. */
static inline lp__thread_state *lp__working_thread(const lp_pool *pool) {
    const lp__frame *frame = lp__own_frame;
    return frame && frame->thread->pool == pool ? frame->thread : NULL;
}

static inline bool lp__has_workers(lp_pool *pool) {
    return lp__load(&pool->workers, LP_RELAXED) != 0;
}

static inline uint32_t lp__pool_cpus(lp_pool *pool) {
    return lp__load(&pool->cpus, LP_RELAXED);
}

/* How many of the pool's threads can run at once. */
static inline uint32_t lp__working_cpus(lp_pool *pool) {
    uint32_t threads = lp__load(&pool->threads, LP_RELAXED);
    return threads < lp__pool_cpus(pool) ? threads : lp__pool_cpus(pool);
}

/* About what it costs to deal a loop out to spinning workers, and to see it finish. */
static inline uint64_t lp__dealing_ns(lp_pool *pool) {
    return LP_DEALING_NS + lp__working_cpus(pool) * LP_DEALING_SLOT_NS;
}

static inline uint64_t lp__dealt_loops(lp_pool *pool) {
    /* seq_cst: the last check of a thread that is going to sleep, against lp__loop_deal. */
    return lp__load(&pool->dealt, LP_SEQ_CST);
}

/* NULL if it has never been needed. */
static inline lp__workshare *lp__workshare_at(lp_pool *pool, unsigned number) {
    /* acquire: from the CAS that publishes a new workshare. */
    return lp__load(&pool->workshares[number], LP_ACQUIRE);
}

/* The thread's range slot, which is the same in every loop so that its cache stays warm. */
static inline uint32_t lp__slot_number(const lp__thread_state *thread) {
    return thread->number < LP_FIRST_EXTERNAL ? thread->number + 1 : 0;
}

/* For the state's owner. */
static inline lp_group *lp__adopted_group(lp__thread_state *thread) {
    return lp__load(&thread->group, LP_RELAXED);
}

/* For a counter with one writer. */
static inline void lp__count_one(LP_ATOMIC(uint64_t) *counter) {
    lp__store(counter, lp__load(counter, LP_RELAXED) + 1, LP_RELAXED);
}
