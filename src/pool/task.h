/* A task's record, and the calls that take it from ready to freed.
 *
 * One allocation holds, in this order: the task (or the loop or manual task that begins with it),
 * its extras if it has any, its notes if it is tracked, its edges, the copy of its argument, and
 * its name. A plain task with one parent takes 128 bytes.
 *
 * References are held by each handle, each queued entry, each child that has not been claimed, each
 * roster, each dependant that inherited its failure, and by a manual task itself until it ends. */
#ifndef LP_POOL_TASK_H
#define LP_POOL_TASK_H

#include "pool/scheduler.h"
#include "pool/trace/track.h"
#include "queue/node.h"
#include "queue/share.h"

typedef enum lp__task_kind { LP_TASK_PLAIN, LP_TASK_LOOP, LP_TASK_MANUAL } lp__task_kind;

/* Flags, fixed at submission. */
enum {
    LP_HAS_EXTRAS = 1,
    LP_IS_LARGE = 2, /* from lp__large_new */
    LP_IS_TIMED = 4,
    LP_IS_LISTED = 8,    /* in its pool's roster */
    LP_IS_ORDERED = 16,  /* its first edge carries no failure */
    LP_IS_ON_STACK = 32, /* an lp_for that got no record; no other thread sees it */
    LP_IS_TRACKED = 64   /* see trace/track.h */
};

/* The first cache line has all that a child needs of its parent. */
struct lp_task {
    lp__entry entry;
    lp__node node;
    lp_pool *pool; /* fixed, as are the next three */
    uint16_t epoch;
    uint8_t kind;
    uint8_t flags;

    /* Whoever changes `status` from 0 then writes `cause` and `inherited`. Only threads that the
     * task's end waits for may try, so all three are final when it finishes. */
    LP_ATOMIC(int) status;
    union {
        struct lp__detail *detail; /* of its own failure, or NULL */
        lp_task *origin;           /* if inherited: the task that failed first */
    } cause;
    bool inherited;

    LP_ATOMIC(bool) cancelled; /* anyone; a request, which the task turns into a status */
    LP_ATOMIC(bool) observed;  /* anyone who has been told of its failure */
    uint32_t edge_count;       /* fixed, as are the next two */
    union {
        lp_fn *plain;
        lp_range_fn *range;
        lp_start_fn *start;
    } run;
    void *arg;
    lp__runner runner;
};

typedef struct lp__extras {
    lp_cleanup_fn *cleanup; /* fixed, as are the next two */
    lp_group *group;        /* a reference */
    const char *name;
    uint64_t start_ns, end_ns; /* the threads that start and conclude the task */
    lp__listing in_group, in_pool;
} lp__extras;

/* One thread's part in a loop. Pieces stay until their loop is freed. */
typedef struct lp__piece {
    alignas(LP_CACHE_LINE) lp__entry ticket;
    lp__share share;
    LP_ATOMIC(struct lp__piece *) next; /* the first piece's link is where others are inserted */
    struct lp__loop *loop;              /* fixed */
    lp__runner runner;
    LP_ATOMIC(size_t) units_done; /* its owner */
    LP_ATOMIC(bool) owned;        /* its owner */
} lp__piece;

typedef struct lp__loop {
    lp_task task;
    size_t count, block_size; /* fixed, as are the next five */
    lp__frame *caller;        /* of an lp_for */
    uint32_t blocks;
    uint32_t concurrency; /* 0 for no cap */
    bool has_grain;
    bool stays_on_caller;
    LP_ATOMIC(uint32_t) members; /* with a cap: the threads that take part; each of them */
    lp__countdown countdown;
    LP_ATOMIC(size_t) stray_units; /* done by threads that could not allocate a piece */
    lp__piece first;
} lp__loop;

typedef struct lp__manual {
    lp_task task;
    lp__entry sequel;
    const void *tag; /* fixed, as are the next two; see lp__ownership */
    void *data;
    void (*drop)(void *);
    LP_ATOMIC(uint8_t) steps; /* see manual.c for the writers of these four */
    LP_ATOMIC(uint32_t) holds;
    LP_ATOMIC(uint8_t) due;
    LP_ATOMIC(bool) sequel_queued;
} lp__manual;

struct lp_group {
    lp__roster members;
    LP_ATOMIC(size_t) references;      /* the user's, and one for each member's record */
    LP_ATOMIC(lp_task *) first_failed; /* a reference; set by that member, taken by the release */
    LP_ATOMIC(lp_pool *) pool;         /* of the first member; its submitter */
    LP_ATOMIC(bool) spans_pools;       /* submitters */
    LP_ATOMIC(bool) cancelled;         /* anyone */
    unsigned epoch;                    /* fixed */
};

static inline lp_task *lp__task_of(lp__node *node) {
    return LP_CONTAINER(node, lp_task, node);
}

static inline lp__loop *lp__loop_of(lp_task *task) {
    return LP_CONTAINER(task, lp__loop, task);
}

static inline lp__manual *lp__manual_of(lp_task *task) {
    return LP_CONTAINER(task, lp__manual, task);
}

static inline size_t lp__head_size(unsigned kind) {
    return kind == LP_TASK_PLAIN  ? sizeof(lp_task)
           : kind == LP_TASK_LOOP ? sizeof(lp__loop)
                                  : sizeof(lp__manual);
}

/* NULL if it has none. */
static inline lp__extras *lp__extras_of(lp_task *task) {
    return task->flags & LP_HAS_EXTRAS ? (void *)((char *)task + lp__head_size(task->kind)) : NULL;
}

/* Of a tracked task. */
static inline lp__notes *lp__notes_of(lp_task *task) {
    return (void *)((char *)task + lp__head_size(task->kind) + sizeof(lp__extras));
}

/* The bytes between a task's head and its edges. */
static inline size_t lp__extras_size(unsigned flags) {
    if (!(flags & LP_HAS_EXTRAS))
        return 0;
    return sizeof(lp__extras) + (flags & LP_IS_TRACKED ? sizeof(lp__notes) : 0);
}

static inline lp__edge *lp__edges_of(lp_task *task) {
    return (void *)((char *)task + lp__head_size(task->kind) + lp__extras_size(task->flags));
}

static inline lp_group *lp__group_of(lp_task *task) {
    lp__extras *extras = lp__extras_of(task);
    return extras ? extras->group : NULL;
}

static inline bool lp__task_is_owned(lp_task *task) {
    return task->kind == LP_TASK_MANUAL && lp__manual_of(task)->tag;
}

static inline bool lp__task_has_no_start(const lp_task *task) {
    return task->kind == LP_TASK_MANUAL && !task->run.start;
}

/* Whether it was submitted before a fork, in an ancestor of this process. */
static inline bool lp__task_is_inherited(const lp_task *task) {
    return task->epoch != (uint16_t)lp__epoch;
}

/* Whether a wait for it is over. */
static inline bool lp__task_is_over(lp_task *task) {
    return lp__node_is_finished(&task->node) || lp__task_is_inherited(task);
}

/* Of a task that is over. */
static inline int lp__task_status(lp_task *task) {
    return lp__node_is_finished(&task->node) ? lp__load(&task->status, LP_RELAXED) : LP_ERR_FORKED;
}

static inline bool lp__task_is_cancelled(lp_task *task) {
    lp_group *group = lp__group_of(task);
    /* seq_cst, both: a submitter's look after listing the task, against a cancel and its visit.
     * They also acquire what the canceller wrote before. */
    return lp__load(&task->cancelled, LP_SEQ_CST) ||
           (group && lp__load(&group->cancelled, LP_SEQ_CST));
}

/* Whether its remaining work is to be skipped. */
static inline bool lp__task_is_stopped(lp_task *task) {
    return lp__load(&task->status, LP_RELAXED) != 0 || lp__task_is_cancelled(task);
}

/* Around each of a task's own callbacks, other than a loop's. */
static inline void lp__task_enter(lp__frame *frame, lp__seat *seat, lp_task *task) {
    lp__frame_enter(frame, seat, task, NULL);
    lp__runner_set(&task->runner, seat->number, &seat->deque);
}

static inline void lp__task_leave(const lp__frame *frame) {
    lp__runner_clear(&frame->task->runner);
    lp__frame_leave(frame);
}

/* Inside such a frame. */
static inline void lp__task_span_begin(lp__span *span, lp_task *task, lp__span_kind kind) {
    if (task->flags & LP_IS_TRACKED)
        lp__span_begin(span, task, kind);
}

static inline void lp__task_span_end(const lp__span *span, const lp_task *task) {
    if (task->flags & LP_IS_TRACKED)
        lp__span_end(span, 0);
}

/* ---- submit.c ---- */

/* Creates a loop for lp_for, whose parents have finished. It is born claimed. If there is no memory
 * for it but it fits in `spare`, it lives there and stays on the caller. */
int lp__submit_in_place(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                        const lp_task_options *options, lp__loop *spare, lp_task **out);

/* Checks a caller's options, and points `*options` at a struct of our size, or leaves it NULL. */
int lp__task_options_read(const lp_task_options **options, size_t size, lp_task_options *scratch);

/* ---- task.c ----
 *
 * The calls that may finish a task return a child that has become ready in the seat's pool and is
 * not queued, or NULL. The caller runs or queues it. The caller holds a reference to the task. */

/* Runs an entry that came out of a queue, and drops its reference. */
lp__entry *lp__entry_run(lp__seat *seat, lp__entry *entry, const lp__interrupt *interrupt);
lp_task *lp__entry_task(lp__entry *entry);
bool lp__entry_is_stale(lp__entry *entry);

/* Runs a task that the caller has claimed. */
lp__entry *lp__task_run(lp__seat *seat, lp_task *task, const lp__interrupt *interrupt);

/* Runs a ready task that is still queued, unless another thread claims it first. */
bool lp__claim_and_run(lp__seat *seat, lp_task *task, const lp__interrupt *interrupt);

/* Disposes of one of the task's entries that is still queued, and of no more use. */
void lp__task_retract(lp__seat *seat, lp_task *task, lp__entry *entry);

/* The first step after claiming: takes over the parents' failure, and lets the parents go. */
void lp__task_begin(lp_task *task);

/* Fixes the status and the end time, once all of the task's work is over. */
void lp__task_conclude(lp_task *task);

/* Runs the cleanup, then tells the waiters and the children. Without a cleanup `seat` may be NULL,
 * and the caller then counts the task with lp__finished_outside. */
lp__entry *lp__task_finish(lp__seat *seat, lp_task *task);

void lp__task_free(lp_task *task);

static inline void lp__task_release(lp_task *task) {
    if (lp__node_release(&task->node))
        lp__task_free(task);
}

/* ---- failure.c ---- */

/* Does nothing for a status of 0, or if the task has failed before. */
void lp__task_fail(lp_task *task, int status, int code, const char *message);
void lp__task_inherit_failure(lp_task *task, lp_task *parent);
void lp__count_cancel(void);

/* Returns the status of a task that is over, and notes that somebody has seen it. */
int lp__task_observe(lp_task *task);

/* When a failed task is freed: logs the failure if nobody saw it, and lets go of its cause. */
void lp__failure_free(lp_task *task);

/* ---- loop.c ---- */

int lp__loop_check(size_t count, size_t grain);
void lp__loop_init(lp__loop *loop, size_t count, const lp_task_options *options);
lp__entry *lp__loop_start(lp__seat *seat, lp__loop *loop, const lp__interrupt *interrupt);

/* Takes part in a running loop, beginning with blocks of that piece. */
lp__entry *lp__loop_work(lp__seat *seat, lp__piece *from, const lp__interrupt *interrupt);

/* Whether its cap keeps out one more thread. Its watchers are rung if that ends while it has
 * blocks. */
bool lp__loop_is_full(lp__loop *loop);

/* The piece with the most unstarted blocks, or NULL if there are none. */
lp__piece *lp__loop_richest(lp__loop *loop);
size_t lp__loop_units_done(lp__loop *loop);
void lp__loop_free_pieces(lp__loop *loop);

static inline lp__piece *lp__piece_next(lp__piece *piece) {
    /* seq_cst: acquires from the insertion, and is a watcher's look against it. */
    return lp__load(&piece->next, LP_SEQ_CST);
}

/* ---- manual.c ---- */

void lp__manual_init(lp__manual *manual, const lp__ownership *ownership);

/* Does the pool's part of a claimed task. */
lp__entry *lp__manual_start(lp__seat *seat, lp__manual *manual);

/* Takes the place of queueing a ready task without `start`, which gives the pool nothing to run. */
void lp__manual_pass(lp_task *task);

/* Cancels the task if it is a user's manual task without `start`. The caller holds a reference, so
 * this runs no callback. The second form is for lp__roster_visit. */
void lp__manual_abandon(lp_task *task);
void lp__manual_abandon_listed(lp_task *task, void *unused);

/* The sequel is pool work after the first: the finish of a task that was completed elsewhere, or a
 * restart. `from_queue` says that the caller has taken the sequel's entry. */
bool lp__manual_sequel_is_due(lp__manual *manual);
lp__entry *lp__manual_run_sequel(lp__seat *seat, lp__manual *manual, bool from_queue);

/* ---- join.c ---- */

void lp__join_run_stolen(lp__seat *seat, lp__entry *entry);

/* ---- group.c ---- */

void lp__group_add(lp_group *group, lp_task *task);
void lp__group_note_failure(lp_group *group, lp_task *task);
void lp__group_drop(lp_group *group);

#endif
