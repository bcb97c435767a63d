/* Groups: a count and a list of members, a cancel flag that they all read, and the first that
 * failed. */
#pragma once

#include "pool/task/task.h"
#include "queue/wait_group.h"

#include <pthread.h>

/* Tasks with inner groups that run one after the other: the runs of a plan. It lasts while any of
 * them is unfinished. Through it, a waiter finds the one at work however many are queued. */
typedef struct lp__series {
    pthread_mutex_t lock;
    lp_task *at_work; /* or NULL; under the lock, by that task's work */
} lp__series;

struct lp_group {
    LP_ATOMIC(lp_task *) first_failed; /* a reference; set by that member, taken by the release */
    LP_ATOMIC(lp_pool *) pool;         /* of the first member; its submitter */
    LP_ATOMIC(bool) spans_pools;       /* submitters */
    LP_ATOMIC(bool) cancelled;         /* anyone */
    LP_ATOMIC(lp_task *) owner; /* whose inner group it is, while steps may run; that task's work */
    lp__flag is_walked;         /* by the waiter that has all of its many members as goals */

    /* Fixed. */
    bool is_scope;
    uint8_t priority;    /* of a scope's work */
    lp_pool *scope_pool; /* or NULL */
    lp_group *enclosing; /* a reference to the group whose cancellation reaches this one, or NULL */
    lp__series *series;  /* of the task whose inner group it is, or NULL */
    unsigned epoch;

    alignas(LP_CACHE_LINE) lp__wait_group count; /* loops and manual members also hold references */
    alignas(LP_CACHE_LINE) lp__task_list members; /* but see sched/credit.h */
};

void lp__series_set(lp__series *series, lp_task *at_work);
/* Calls `call` under the lock for the task that is at work. False if none is. */
bool lp__series_visit(lp__series *series, lp__task_fn *call, void *arg);

/* For each member, while its submitter still keeps it from running. Counting it is up to that. */
void lp__group_add(lp_group *group, lp_task *task);

static inline void lp__group_list(lp_task *task) {
    lp__task_list_add(&lp__group_of(task)->members, &lp__extras_of(task)->in_group, task);
}

/* Takes finished members or unused credit off the count. The group may be gone afterwards. */
void lp__group_count_off(lp_group *group, size_t members);

/* Just before a failed member finishes. The caller holds a reference to it. */
void lp__group_note_failure(lp_group *group, lp_task *task);

/* The first member that failed, or NULL. It has finished, and lasts as long as the group. */
lp_task *lp__group_first_failed(lp_group *group);
void lp__group_drop(lp_group *group);

/* `group` may be NULL. */
static inline bool lp__group_is_cancelled(lp_group *group) {
    /* seq_cst: a submitter's look after listing the task, against a cancel that then goes through
     * the list. It also acquires what the canceller wrote before. */
    while (group && !lp__load(&group->cancelled, LP_SEQ_CST))
        group = group->enclosing;
    return group != NULL;
}

static inline bool lp__task_is_cancelled(lp_task *task) {
    lp__extras *extras = lp__extras_of(task);
    /* seq_cst: against lp_cancel, in the same way. */
    return lp__load(&task->cancelled, LP_SEQ_CST) ||
           (extras &&
            (lp__group_is_cancelled(extras->group) || lp__group_is_cancelled(extras->scope)));
}

/* Whether its remaining work is to be skipped. */
static inline bool lp__task_is_stopped(lp_task *task) {
    return lp__load(&task->status, LP_RELAXED) != 0 || lp__task_is_cancelled(task);
}
