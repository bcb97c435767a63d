/* Finds the unfinished prerequisites of what a thread waits for, without recursion.
 *
 * Each such task becomes one goal. A goal that still has an unfinished parent is put on that
 * parent's `blocked` list, and is not looked at again until the parent has finished. The others
 * form the frontier, which the waiter helps with and watches. So a wait follows each edge about
 * twice, however often it sleeps.
 *
 * Many waiters for one large graph do not each copy it. A walk that is past a small size defers a
 * task whose parents another waiter has as goals, and leaves those to that waiter and to the
 * spares. */
#pragma once

#include "base/hash.h"
#include "pool/wait/helper.h"

typedef struct lp__goal {
    lp_task *task;            /* a reference */
    struct lp__goal *next;    /* in `fresh`, in `frontier`, or in another goal's `blocked` */
    struct lp__goal *blocked; /* goals that cannot be ready before this one has finished */
    lp__hash_link in_table;
    uint64_t inner_added, inner_visited; /* of the list of its inner group, as last seen */
    uint32_t next_edge;                  /* the parents before this one have finished */
    bool is_followed; /* it is only what an awaited run waits for, or a prerequisite of that */
    bool is_deferred;
    bool has_marked; /* we have set its task's `is_walked` */
    bool expanded;   /* its parents have been added */
} lp__goal;

/* The unfinished tasks that one wait depends on. Starts zeroed; only the waiter touches it. */
typedef struct lp__walk {
    lp__goal *fresh;    /* to be looked at */
    lp__goal *frontier; /* not known to be blocked */
    lp__goal **resume;  /* the link in the frontier where the last attempt stopped, or NULL */
    lp__hash_table goals;
    size_t marks;               /* goals that have marked their tasks */
    lp_group *marked_group;     /* it counts among the marks */
    uint64_t walked, stalls_at; /* the pool's count as last seen, and until when it may stay so */
    bool dropped_one;           /* lp__walk_add had no memory */
    lp__goal first;             /* needs no memory, so that a walk can always go on */
} lp__walk;

/* These two run no callback and release nothing. */
void lp__walk_add(lp_task *task, void *walk);
void lp__walk_add_followed(lp_task *task, void *walk);

/* Before adding a group's members: whether they are many, and can be left to another waiter. The
 * caller has registered with the group's list. */
bool lp__walk_defers_group(lp__walk *walk, lp_group *group, lp__helper *helper);

bool lp__walk_help(lp__walk *walk, lp__helper *helper);
void lp__walk_end(lp__walk *walk);

/* Calls `call` for the unfinished ones among the `most` last parents; or for a queued run of a
 * plan, for the run that is at work, if one is. False unless the task is waiting. */
bool lp__for_last_parents(lp_task *task, uint32_t most, lp__task_fn *call, void *arg);
