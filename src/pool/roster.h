/* A list of tasks that someone may have to find again: a group's members, or the tasks that a pool
 * must look at when it is waited for.
 *
 * Adding never blocks. Finished tasks stay listed until they are half of the list; then the thread
 * that finishes one prunes it, unless another thread is going through the list, which then does. */
#ifndef LP_POOL_ROSTER_H
#define LP_POOL_ROSTER_H

#include <pool/pool.h>

#include "queue/bell.h"
#include "queue/stack.h"

/* Lives in the task, and holds a reference to it while listed. */
typedef struct lp__listing {
    lp__link link;
    lp_task *task;
    uint64_t number; /* the holder of `busy`; rises with each listing that it files */
} lp__listing;

typedef struct lp__roster {
    lp__stack arrivals; /* submitters */
    lp__link *filed;    /* the holder of `busy`, as is the next; the newest first */
    uint64_t last_number;
    LP_ATOMIC(uint64_t) added;    /* submitters */
    LP_ATOMIC(uint64_t) finished; /* finishers */
    LP_ATOMIC(uint64_t) pruned;   /* the holder of `busy` */
    LP_ATOMIC(bool) busy;         /* a thread is going through the list */
    lp__watchers watchers;        /* rung when a task is added, and when the last one finishes */
    lp__watchers visitors;        /* rung when `busy` is cleared */
} lp__roster;

void lp__roster_init(lp__roster *roster);

/* While the task's submitter still keeps it from running. */
void lp__roster_add(lp__roster *roster, lp__listing *listing, lp_task *task);

/* After a listed task has finished. */
void lp__roster_finished(lp__roster *roster);

/* A visit that follows this call sees at least so many of the additions. */
uint64_t lp__roster_added(lp__roster *roster);
bool lp__roster_is_idle(lp__roster *roster);

/* Must not run a user's callback, or release a task. */
typedef void lp__visitor(lp_task *task, void *arg);

/* Calls `visit` for each unfinished task that is new since the visit that returned `since`, or for
 * all if that is 0. */
uint64_t lp__roster_visit(lp__roster *roster, uint64_t since, lp__visitor *visit, void *arg);

#endif
