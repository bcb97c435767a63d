/* The scheduler's shared state, and the calls between its files. docs/architecture.md is the map.
 *
 * A *seat* is a thread's place in a pool: its ready queues and its counters. A *worker* has one for
 * life; any other thread borrows one as a *guest* while it helps. A *frame* is one piece of the
 * pool's work on a thread's stack. An *entry* is what a ready queue holds.
 *
 * Pools and seats are never freed, only reused. So a thread that comes late, to wake a worker or to
 * help with a task that has just finished, does no harm to a pool that is being destroyed. */
#ifndef LP_POOL_SCHEDULER_H
#define LP_POOL_SCHEDULER_H

#include <pool/trace.h>

#include "pool/extend.h"
#include "pool/os.h"
#include "pool/pace.h"
#include "pool/roster.h"
#include "queue/idle.h"
#include "queue/runner.h"

/* Threads that can be inside one pool's calls at once, workers aside. */
#define LP_MAX_GUESTS 4096
#define LP_FIRST_GUEST LP_MAX_THREADS
#define LP_LANES 2 /* one for each lp_priority */

#define LP_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

typedef enum lp__entry_kind {
    LP_ENTRY_TASK,   /* a ready task */
    LP_ENTRY_TICKET, /* a share of a running loop */
    LP_ENTRY_SEQUEL, /* more pool work for a manual task that has been claimed */
    LP_ENTRY_JOIN    /* the second half of an lp_join; only ever in its caller's deque */
} lp__entry_kind;

/* Each entry but a join holds a reference to its task. */
typedef struct lp__entry {
    lp__link link;
    LP_ATOMIC(uint32_t) hint; /* its place in a deque, or see trail.h; whoever queues it */
    uint8_t kind;             /* fixed, as is the next */
    uint8_t priority;
} lp__entry;

/* Marks on an entry in a deque. */
enum {
    LP_UNRELATED = 1, /* not submitted by the work on its pusher's stack, so not for its waiters */
    LP_STALE = 2      /* claimed in place; the owner drops it when it reaches the bottom */
};

typedef struct lp__seat {
    lp__deque deque;

    /* What is left of an inbox that this seat took, oldest first. The owner places; anyone takes.
     */
    alignas(LP_CACHE_LINE) lp__stack backlog[LP_LANES];
    lp__watchers watchers;     /* waiters that would steal back; rung by a related push */
    LP_ATOMIC(uint32_t) place; /* where the owner last ran; the owner */
    lp_pool *pool;             /* fixed, as is the next */
    uint32_t number;           /* in pool->seats */

    alignas(LP_CACHE_LINE) LP_ATOMIC(bool) taken; /* a guest seat's owner */
    LP_ATOMIC(uint64_t) submitted, finished;      /* the owner */

    /* The owner only. */
    uint64_t unreported;      /* tasks finished here that `finished` does not count yet */
    struct lp__seat *outer;   /* the seat that this thread had before, in another pool */
    struct lp__seat *overdue; /* whose backlog to take next, for fairness */
    lp__pace pace;
    int64_t top_at_last_turn;
    uint32_t picks, picks_at_last_turn, turns;
    uint32_t turn;               /* the seat that was last looked after */
    uint32_t victim;             /* a random state */
    size_t buried, buried_limit; /* stale entries that may be lying in the inboxes */
    unsigned helping_anything;   /* depth of waits in a task that run unrelated work */
    int slot;                    /* or -1 */
    int last_slot;

    /* For lp_pool_counters; the owner. `calls` are the pool's `submitted` that are no tasks. */
    LP_ATOMIC(uint64_t) calls, steals, sleeps;

    /* A worker's seat only; under the control lock. */
    pthread_t thread;
    bool has_thread;
} lp__seat;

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
    LP_ATOMIC(unsigned) workers;      /* a worker with this number or a higher one is surplus */
    LP_ATOMIC(unsigned) worker_span;  /* no worker is left from this number on */
    LP_ATOMIC(unsigned) worker_seats; /* that exist */

    LP_ATOMIC(unsigned) guest_seats;  /* that exist; whoever adds one */
    LP_ATOMIC(bool) has_foreign_edge; /* some task had a parent in another pool; its submitter */
    lp__watchers helpers;             /* sleeping waiters that would run anything */
    lp__watchers watchers; /* rung when tasks are reported finished, or a worker leaves */

    /* High-priority entries in the inbox and the backlogs; whoever pushes or takes one. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(size_t) urgent;

    alignas(LP_CACHE_LINE) lp__stack inbox[LP_LANES];

    /* The counts of threads that have no seat here. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) submitted;
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) finished;

    /* Manual tasks without `start`, and tasks with a parent in another pool. */
    alignas(LP_CACHE_LINE) lp__roster roster;

    /* See slot.c. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(unsigned) slot_seekers;
    lp__watchers slot_seekers_asleep, slot_holders_asleep;
    LP_ATOMIC(uint64_t) slots_taken[LP_MAX_SLOTS / 64];

    alignas(LP_CACHE_LINE) lp__idle idle;
    LP_ATOMIC(lp__seat *) seats[LP_FIRST_GUEST + LP_MAX_GUESTS]; /* each is set once */

    lp_counters counted_before; /* by the pools that were here earlier; under the control lock */
};

typedef struct lp__frame {
    struct lp__frame *outer;  /* below it on this thread's stack */
    struct lp__frame *caller; /* that called this lp_for or lp_join, perhaps on another thread */
    lp__seat *seat;
    lp_task *task; /* NULL in lp_join */
    bool is_cleanup;
} lp__frame;

typedef struct lp__thread {
    lp__frame *frame; /* NULL outside any task */
    lp__seat *seat;
    struct lp__heap *heap;
    lp__errand *errand;
    lp_pool *hook_of;     /* set during a worker_start or worker_stop */
    unsigned stolen_back; /* entries on this stack that a wait has stolen back */
    unsigned bell;        /* plus one; 0 until it is needed */
} lp__thread;

/* A few words of static TLS: no call to reach them, and no allocation that could fail. */
extern _Thread_local lp__thread lp__self __attribute__((tls_model("initial-exec")));

/* Lets a thread leave a loop between two calls. */
typedef struct lp__interrupt {
    bool (*wanted)(void *arg);
    void *arg;
    bool for_urgent; /* also leave when high-priority work is waiting */
} lp__interrupt;

/* ---- process.c ---- */

/* Serialises creating, resizing and destroying pools with each other and with fork(). */
void lp__control_lock(void);
void lp__control_unlock(void);

extern unsigned lp__epoch; /* written only in a forked child, while it has one thread */
unsigned lp__own_bell(void);

/* ---- pool.c ---- */

extern LP_ATOMIC(lp_pool *) lp__default_pool;
void lp__pools_forked(void);

/* ---- worker.c; all but the last under the control lock ---- */

/* Returns the first error; the pool then has the workers that did start. */
int lp__workers_set(lp_pool *pool, unsigned count);
void lp__workers_dismiss(lp_pool *pool);
void lp__workers_join(lp_pool *pool);

/* ---- seat.c ---- */

/* A thread's stay in a pool. It borrows a seat only if it has none there. */
typedef struct lp__visit {
    lp__seat *seat;
    bool borrowed, changed_flush;
    uint64_t flush;
} lp__visit;

/* Creates that seat if need be. NULL if out of memory. */
lp__seat *lp__seat_ensure(lp_pool *pool, uint32_t number);
bool lp__seat_ensure_guest(lp_pool *pool, uint32_t guest);
void lp__seat_reset(lp__seat *seat);
int lp__visit_begin(lp_pool *pool, lp__visit *visit);
void lp__visit_end(lp__visit *visit);

/* A visit for lp_for or lp_join, which resolves NULL. If it comes from outside the pool's work, it
 * has a frame, and counts as one of the pool's unfinished tasks. */
typedef struct lp__call {
    lp__visit visit;
    lp__frame frame; /* its `seat` is NULL if the call needed none */
} lp__call;

int lp__call_begin(lp_pool **pool, lp__call *call);
void lp__call_end(lp__call *call);

/* Publishes the seat's finished tasks. Call it whenever the seat may have run its last work. */
void lp__seat_report(lp__seat *seat);

/* Iterates over the seats in use, from `seat` NULL on. */
lp__seat *lp__seat_next(lp_pool *pool, const lp__seat *seat);

/* Whether `test` holds for a frame that cannot return before the calling thread does. */
bool lp__any_frame(bool (*test)(const lp__frame *, const void *), const void *arg);
bool lp__inside_pool(const lp_pool *pool);

/* ---- slot.c ---- */

void lp__slot_release(lp__seat *seat);

/* lp__bell_sleep for waits. A guest first gives up any slot that another thread needs. */
void lp__sleep(uint32_t ticket, uint64_t deadline_ns);

/* ---- Small things that every hot path needs ---- */

static inline lp__seat *lp__seat_at(lp_pool *pool, uint32_t number) {
    /* acquire: from lp__seat_ensure. */
    return lp__load(&pool->seats[number], LP_ACQUIRE);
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

/* The caller's seat if it is directly inside this pool's work, or else NULL. */
static inline lp__seat *lp__working_seat(const lp_pool *pool) {
    const lp__frame *frame = lp__self.frame;
    return frame && frame->seat->pool == pool ? frame->seat : NULL;
}

/* For a counter with one writer. */
static inline void lp__count_one(LP_ATOMIC(uint64_t) *counter) {
    lp__store(counter, lp__load(counter, LP_RELAXED) + 1, LP_RELAXED);
}

static inline void lp__frame_enter(lp__frame *frame, lp__seat *seat, lp_task *task,
                                   lp__frame *caller) {
    *frame = (lp__frame){.outer = lp__self.frame, .caller = caller, .seat = seat, .task = task};
    lp__self.frame = frame;
}

static inline void lp__frame_leave(const lp__frame *frame) {
    lp__self.frame = frame->outer;
}

static inline void lp__entry_init(lp__entry *entry, lp__entry_kind kind, unsigned priority) {
    lp__store(&entry->hint, 0, LP_RELAXED);
    entry->kind = (uint8_t)kind;
    entry->priority = (uint8_t)priority;
}

#endif
