/* Running a loop.
 *
 * A loop starts alone: its blocks are in one range, and its entry in the starter's deque. A short
 * loop ends like that, having cost no other thread anything. A longer one is dealt out (deal.h) by
 * whoever first sees that it is long: its starter, by the clock or because it was long the last
 * time, or a thief that has watched the entry stay. Each thread then runs its own slot from the
 * front, and after that splits another. The last to count its blocks off finishes the loop. */
#pragma once

#include "pool/sched/activity.h"

/* Lets a thread leave a loop between two calls. */
typedef struct lp__interrupt {
    bool (*wanted)(void *arg);
    void *arg;
    bool for_urgent; /* also leave for high-priority work that no other thread has taken */
} lp__interrupt;

int lp__loop_check(size_t count, size_t grain);
void lp__loop_init(lp__loop *loop, size_t count, const lp_task_options *options);

/* These three take part for as long as they find blocks nearby. What they return may also be a
 * high-priority entry for which the thread has left. The first is for whoever has claimed the task;
 * if it gives an activity, that is begun for the loop's caller. */
lp__entry *lp__loop_start(lp__thread_state *thread, lp__loop *loop, const lp__interrupt *interrupt,
                          lp__activity *activity);

/* For a holder of a reference: a waiter, or with `has_entry` the taker of the loop's entry. */
lp__entry *lp__loop_join(lp__thread_state *thread, lp__loop *loop, bool has_entry,
                         const lp__interrupt *interrupt);

/* For a thread that may run anything: joins whichever loop has the workshare that it has found. */
lp__entry *lp__loop_join_found(lp__thread_state *thread, const lp__interrupt *interrupt);
