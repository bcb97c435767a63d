/* Counts a group's unfinished members, and the references to the group.
 *
 * A thread that runs members keeps the counts of those that it finishes as credit, and spends it on
 * those that it submits. So it seldom writes here. The count is too high by the credit, and reaches
 * 0 only when every thread has given its credit back.
 *
 * A count above 0 holds one reference. Whoever brings it to 0 drops that reference only after
 * notifying, so a waiter may release the group the moment that it sees the 0. */
#pragma once

#include "queue/event_count.h"

typedef struct lp__wait_group {
    LP_ATOMIC(size_t) pending;    /* submitters and finishers */
    LP_ATOMIC(size_t) references; /* anyone who holds one */
    lp__waiters waiters;          /* notified when `pending` reaches 0 */
} lp__wait_group;

static inline void lp__wait_group_init(lp__wait_group *group) {
    lp__store(&group->pending, 0, LP_RELAXED);
    lp__store(&group->references, 1, LP_RELAXED);
    lp__waiters_init(&group->waiters);
}

static inline void lp__wait_group_retain(lp__wait_group *group) {
    lp__fetch_add(&group->references, 1, LP_RELAXED);
}

/* True if that was the last reference, so that the caller must free the group. */
static inline bool lp__wait_group_release(lp__wait_group *group) {
    LP_PAUSE("wait_group.release");
    /* acq_rel: every holder's accesses come before the last holder's free. */
    return lp__fetch_sub(&group->references, 1, LP_ACQ_REL) == 1;
}

/* The caller holds a reference or a count. Queueing a member publishes this to its finisher. */
static inline void lp__wait_group_add(lp__wait_group *group, size_t count) {
    if (lp__fetch_add(&group->pending, count, LP_RELAXED) != 0)
        return;
    LP_PAUSE("wait_group.add");
    lp__wait_group_retain(group);
}

/* True if the caller must free the group. */
static inline bool lp__wait_group_done(lp__wait_group *group, size_t count) {
    LP_PAUSE("wait_group.done");
    /* seq_cst: releases the members' writes to lp__wait_group_is_idle and to the last caller, and
     * precedes the check for waiters. */
    if (lp__fetch_sub(&group->pending, count, LP_SEQ_CST) != count)
        return false;
    LP_PAUSE("wait_group.idle");
    lp__notify(&group->waiters);
    return lp__wait_group_release(group);
}

static inline bool lp__wait_group_is_idle(lp__wait_group *group) {
    /* seq_cst: acquires from lp__wait_group_done, and is a waiter's check against it. */
    return lp__load(&group->pending, LP_SEQ_CST) == 0;
}
