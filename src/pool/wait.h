/* Waiting, which is helping for as long as there is something that the waiter may run.
 *
 * wait.c is the loop, help.c helps with one task, and walk.c finds the tasks to help with. */
#ifndef LP_POOL_WAIT_H
#define LP_POOL_WAIT_H

#include "pool/task.h"

/* What to wait for, and what to help with meanwhile. Only `done` is required. */
typedef struct lp__wait {
    bool (*done)(void *arg); /* its loads are seq_cst if there are watchers */
    void *arg;
    bool is_costly;         /* ask `done` only when there is nothing to run */
    lp__watchers *watchers; /* rung when `done` may have changed; without them it is polled */
    uint64_t deadline_ns;   /* 0 for none */

    lp_task *task;      /* help with it and its prerequisites */
    lp__roster *roster; /* likewise for each of these */
    lp__runner *runner; /* help with what that run has submitted, in `runner_pool` */
    lp_pool *runner_pool;

    /* Run anything of this pool. The graph is then only walked if it reaches into other pools. */
    lp_pool *any_work_of;
    bool steals_first; /* even before `task` */
    LP_ATOMIC(bool) *spans_pools;
} lp__wait;

/* Returns 0, LP_ERR_TIMEOUT or LP_ERR_DEADLOCK. */
int lp__wait_run(const lp__wait *wait);

/* Whether the caller is inside a prerequisite of one of these tasks. Runs nothing. */
bool lp__roster_needs_caller(lp__roster *roster);

/* ---- help.c ---- */

/* One attempt to help. */
typedef struct lp__helper {
    const lp__interrupt *interrupt;
    bool only_looks; /* for a deadlock */
    bool watching;   /* the last attempt before sleeping: watch each object, then look at it */
    bool must_poll;  /* out: there was work that we could not take for lack of memory */
    bool deadlock;   /* out: we are inside something that we wait for */
} lp__helper;

static inline void lp__helper_watch(const lp__helper *helper, lp__watchers *watchers) {
    if (helper->watching)
        lp__watch(watchers, lp__own_bell());
}

/* Each returns whether it made progress, so that the caller should look again before sleeping. */

/* Runs the task if it is ready, its unstarted blocks, or what it has submitted. */
bool lp__help_task(lp__helper *helper, lp_task *task);
bool lp__help_runner(lp__helper *helper, lp_pool *pool, lp__runner *runner);

bool lp__inside_task(lp_task *task);

/* ---- walk.c ---- */

typedef struct lp__goal {
    lp_task *task;              /* a reference */
    struct lp__goal *next;      /* in `fresh`, in `frontier`, or in another goal's `blocked` */
    struct lp__goal *blocked;   /* goals that cannot be ready before this one has finished */
    struct lp__goal *same_hash; /* in its bucket */
    uint32_t next_edge;         /* the parents before this one have finished */
    bool expanded;              /* its parents have been added */
} lp__goal;

/* The unfinished tasks that one wait depends on. Starts zeroed; only the waiter touches it. */
typedef struct lp__walk {
    lp__goal *fresh;    /* to be looked at */
    lp__goal *frontier; /* not known to be blocked */
    lp__goal **resume;  /* the link in the frontier where the last attempt stopped, or NULL */
    lp__goal **buckets; /* NULL while `only_bucket` serves */
    lp__goal *only_bucket;
    size_t bucket_mask, count;
    bool dropped_one; /* lp__walk_add had no memory */
    lp__goal first;   /* needs no memory, so that a walk can always go on */
} lp__walk;

/* Runs no callback and releases nothing. */
void lp__walk_add(lp_task *task, void *walk);
bool lp__walk_help(lp__walk *walk, lp__helper *helper);
void lp__walk_end(lp__walk *walk);

#endif
