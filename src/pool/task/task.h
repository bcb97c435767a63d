/* A task's record, from its first use to its last reference.
 *
 * One allocation holds, in this order: the task (or the loop or manual task that begins with it),
 * its extras if it has any, its notes if it is tracked, its edges, the copy of its argument, and
 * its name. A plain task with one parent takes 128 bytes.
 *
 * References are held by each handle, each queued entry, each child that has not been claimed, each
 * task list, each dependant that inherited its failure, and by a manual task until it ends. */
#pragma once

#include "base/process.h"
#include "pool/layer.h"
#include "pool/task/entry.h"
#include "pool/task/list.h"
#include "queue/bitmap.h"
#include "queue/completion.h"
#include "queue/flag.h"
#include "queue/node.h"
#include "queue/workshare.h"

typedef enum lp__task_kind { LP_TASK_PLAIN, LP_TASK_LOOP, LP_TASK_MANUAL } lp__task_kind;

/* Flags, fixed at submission. */
enum {
    LP_HAS_EXTRAS = 1,
    LP_IS_LARGE = 2, /* from lp__large_new */
    LP_IS_TIMED = 4,
    LP_IS_LISTED = 8,    /* in its pool's task list */
    LP_IS_ORDERED = 16,  /* its first edges carry no failure; see `order_only` */
    LP_IS_ON_STACK = 32, /* an lp_for that got no record; no other thread sees it */
    LP_IS_TRACKED = 64,  /* see track.h */
    LP_IS_STRAND = 128   /* it runs steps of a plan, and is called even if it is cancelled */
};

/* The first cache line has all that a child needs of its parent. */
struct lp_task {
    lp__entry entry;
    lp__node node;
    lp_pool *pool;       /* fixed; NULL in the handle of a recorded step */
    uint16_t epoch;      /* the low bits of lp__fork_epoch at submission; fixed */
    uint8_t kind, flags; /* fixed */

    /* The thread that changes `status` from 0 goes on to write `cause` and `inherited`. The task
     * cannot finish while any thread that may fail it is running, so they are final by then. */
    LP_ATOMIC(int) status;
    union {
        struct lp__detail *detail; /* of its own failure, or NULL */
        lp_task *origin;           /* if inherited: the task that failed first */
    } cause;
    bool inherited;

    LP_ATOMIC(bool) cancelled; /* anyone; a request, which the task turns into a status */
    LP_ATOMIC(bool) observed;  /* anyone who has been told of its failure */
    lp__flag is_walked;        /* a waiter has its parents as goals; that waiter */
    uint32_t edge_count;       /* fixed */
    union {
        lp_fn *plain;
        lp_range_fn *range;
        lp_start_fn *start;
    } run;     /* fixed */
    void *arg; /* fixed */
    lp__runner runner;
};

typedef struct lp__extras {
    lp_cleanup_fn *cleanup; /* fixed */
    struct lp_group
        *group; /* fixed; a plain task holds no reference, so for it only until it ends */
    struct lp_group *scope;    /* fixed; see lp__holds_scope */
    uint32_t order_only;       /* edges; fixed */
    const char *name;          /* fixed */
    uint64_t start_ns, end_ns; /* the threads that start and conclude the task */
    lp__task_list_node in_group, in_pool;
} lp__extras;

/* What traces and dumps know of a tracked task. */
typedef struct lp__notes {
    lp__task_list_node node;
    uint64_t number;             /* fixed; from 1 */
    LP_ATOMIC(uint64_t) awaited; /* 0, or set and cleared by a thread that waits inside the task */
    LP_ATOMIC(uint32_t) thread;  /* the last to begin one of its spans, or 0 */
    LP_ATOMIC(bool) has_span;    /* whoever begins one that stands for the task's work */
    char label[83];              /* fixed: what kind of task it is */
} lp__notes;

typedef struct lp__loop {
    lp_task task;

    /* Fixed. */
    size_t count, block_size;
    struct lp__frame *caller; /* of an lp_for */
    uint32_t blocks;
    uint32_t concurrency; /* 0 for no cap */
    bool has_grain, stays_on_caller;
    bool starter_has_mode; /* it has just switched to the pool's floating-point mode */

    uint8_t workshare_number;             /* in its pool; the dealer */
    uint32_t starter;                     /* the number of that thread, which writes it */
    LP_ATOMIC(lp__workshare *) workshare; /* the dealer sets it once */
    size_t final_units;                   /* of a loop that has failed; its finisher */

    /* See loop/loop_slot.h. The second is NULL until the first thread that needs it sets it. */
    lp__bitmap first_slots;
    LP_ATOMIC(lp__bitmap *) more_slots;

    alignas(LP_CACHE_LINE) lp__entry entry;
    lp__advert advert;
    lp__range range;             /* its blocks, until they are dealt out */
    LP_ATOMIC(uint32_t) members; /* with a cap: the threads that take part; each of them */
    lp__countdown countdown;
    /* Units done outside any range slot: by the starter, and by any other thread. */
    LP_ATOMIC(size_t) starters_units, other_units;
} lp__loop;

typedef struct lp__manual {
    lp_task task;
    lp__entry continuation;
    lp__completion completion;

    /* Fixed; see lp__ownership. */
    const void *tag;
    void *data;
    void (*drop)(void *);
    bool (*poll)(void *, uint64_t *);
    lp_group *inner;
} lp__manual;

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

static inline lp_group *lp__scope_of(lp_task *task) {
    lp__extras *extras = lp__extras_of(task);
    return extras ? extras->scope : NULL;
}

/* Whether the record has a reference to its scope. A member is covered by its membership, and an
 * lp_for by its caller. */
static inline bool lp__holds_scope(lp_task *task) {
    lp_group *scope = lp__scope_of(task);
    return scope && scope != &lp__no_scope && scope != lp__group_of(task) &&
           !(task->kind == LP_TASK_LOOP && lp__loop_of(task)->caller);
}

static inline bool lp__task_is_owned(lp_task *task) {
    return task->kind == LP_TASK_MANUAL && lp__manual_of(task)->tag;
}

/* The group of the tasks that do this one's work, or NULL. */
static inline lp_group *lp__inner_of(lp_task *task) {
    return task->kind == LP_TASK_MANUAL ? lp__manual_of(task)->inner : NULL;
}

static inline bool lp__task_has_no_start(const lp_task *task) {
    return task->kind == LP_TASK_MANUAL && !task->run.start;
}

/* Whether it was submitted before a fork, in an ancestor of this process. */
static inline bool lp__task_is_inherited(const lp_task *task) {
    return task->epoch != (uint16_t)lp__fork_epoch;
}

/* Whether a wait for it is over. */
static inline bool lp__task_is_over(lp_task *task) {
    return lp__node_is_finished(&task->node) || lp__task_is_inherited(task);
}

/* Of a task that is over. */
static inline int lp__task_status(lp_task *task) {
    return lp__node_is_finished(&task->node) ? lp__load(&task->status, LP_RELAXED) : LP_ERR_FORKED;
}

/* NULL until the loop is dealt out. Once the loop has finished, it may be another loop's. */
static inline lp__workshare *lp__loop_workshare(lp__loop *loop) {
    /* seq_cst: acquires from lp__loop_deal, and is a waiter's check against it. */
    return lp__load(&loop->workshare, LP_SEQ_CST);
}

/* The workshare of an unfinished loop, for lp__workshare_release; or NULL. */
lp__workshare *lp__loop_hold_workshare(lp__loop *loop);

size_t lp__loop_units_done(lp__loop *loop);

static inline lp_task *lp__entry_task(lp__entry *entry) {
    switch (entry->kind) {
    case LP_ENTRY_LOOP:
        return &LP_CONTAINER(entry, lp__loop, entry)->task;
    case LP_ENTRY_CONTINUATION:
        return &LP_CONTAINER(entry, lp__manual, continuation)->task;
    default:
        return LP_CONTAINER(entry, lp_task, entry);
    }
}

/* Whether an entry has nothing left to run, so that its taker only drops its reference. */
bool lp__entry_is_stale(lp__entry *entry);

void lp__task_free(lp_task *task);

static inline void lp__task_release(lp_task *task) {
    if (lp__node_release(&task->node))
        lp__task_free(task);
}
