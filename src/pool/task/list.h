/* A list of tasks that someone may have to find again: a group's members, or the tasks that a pool
 * must look at when it is waited for.
 *
 * Adding never blocks. Finished tasks stay listed until they are half of the list; then the thread
 * that finishes one prunes it, unless another thread is going through the list, which then does. */
#pragma once

#include <pool/pool.h>

#include "queue/event_count.h"
#include "queue/stack.h"

/* Lives in the task, and holds a reference to it while listed. */
typedef struct lp__task_list_node {
    lp__link link;
    lp_task *task;
    uint64_t number; /* the holder of `busy`; rises with each list node that it files */
} lp__task_list_node;

typedef struct lp__task_list {
    lp__stack arrivals;           /* submitters */
    lp__link *filed;              /* the newest first; the holder of `busy` */
    uint64_t last_number;         /* the holder of `busy` */
    LP_ATOMIC(uint64_t) added;    /* submitters */
    LP_ATOMIC(uint64_t) finished; /* finishers */
    LP_ATOMIC(uint64_t) pruned;   /* the holder of `busy` */
    LP_ATOMIC(bool) busy;         /* a thread is going through the list */
    lp__waiters waiters;          /* notified when a task is added */
    lp__waiters iterators;        /* notified when `busy` is cleared */
} lp__task_list;

void lp__task_list_init(lp__task_list *list);

/* While the task's submitter still keeps it from running. */
void lp__task_list_add(lp__task_list *list, lp__task_list_node *node, lp_task *task);

/* After so many listed tasks have finished. */
void lp__task_list_finished(lp__task_list *list, uint64_t tasks);

/* An lp__task_list_for_each that follows this call sees at least so many of the additions. */
uint64_t lp__task_list_added(lp__task_list *list);
uint64_t lp__task_list_unfinished(lp__task_list *list);
bool lp__task_list_is_idle(lp__task_list *list);

/* Must not run a user's callback, or release a task. */
typedef void lp__task_fn(lp_task *task, void *arg);

/* Calls `call` for each unfinished task that is new since the call that returned `since`, or for
 * all if that is 0. */
uint64_t lp__task_list_for_each(lp__task_list *list, uint64_t since, lp__task_fn *call, void *arg);

/* The same for only the `most` newest of those. */
uint64_t lp__task_list_for_newest(lp__task_list *list, uint64_t since, size_t most,
                                  lp__task_fn *call, void *arg);
