#include "pool/task/group.h"

#include "pool/task/memory.h"

/* In `first_failed`, once the user can no longer ask. A member holds the group, so the group must
 * let go of that member when the user does. */
#define RELEASED ((lp_task *)1)

lp_group lp__no_scope;

int lp_group_create(lp_group **out) {
    if (!out)
        return LP_ERR_INVALID;
    lp_group *group = *out = lp__record_new(sizeof *group);
    if (!group)
        return LP_ERR_MEMORY;
    lp__task_list_init(&group->members);
    lp__wait_group_init(&group->count);
    lp__store(&group->first_failed, NULL, LP_RELAXED);
    lp__store(&group->pool, NULL, LP_RELAXED);
    lp__store(&group->spans_pools, false, LP_RELAXED);
    lp__store(&group->cancelled, false, LP_RELAXED);
    lp__store(&group->owner, NULL, LP_RELAXED);
    lp__flag_init(&group->is_walked);
    group->is_scope = false;
    group->enclosing = NULL;
    group->series = NULL;
    group->epoch = lp__fork_epoch;
    return 0;
}

void lp__series_set(lp__series *series, lp_task *at_work) {
    pthread_mutex_lock(&series->lock);
    series->at_work = at_work;
    pthread_mutex_unlock(&series->lock);
}

bool lp__series_visit(lp__series *series, lp__task_fn *call, void *arg) {
    pthread_mutex_lock(&series->lock);
    bool found = series->at_work != NULL;
    if (found)
        call(series->at_work, arg);
    pthread_mutex_unlock(&series->lock);
    return found;
}

static void free_group(lp_group *group) {
    while (group) {
        lp_group *enclosing = group->enclosing;
        lp__record_free(group);
        group = enclosing && lp__wait_group_release(&enclosing->count) ? enclosing : NULL;
    }
}

void lp__group_drop(lp_group *group) {
    if (lp__wait_group_release(&group->count))
        free_group(group);
}

void lp__group_count_off(lp_group *group, size_t members) {
    if (lp__wait_group_done(&group->count, members))
        free_group(group);
}

void lp_group_release(lp_group *group) {
    if (!group)
        return;
    /* acquire: from lp__group_note_failure. */
    lp_release(lp__exchange(&group->first_failed, RELEASED, LP_ACQUIRE));
    lp__group_drop(group);
}

/* ---- Members ---- */

/* seq_cst, both fields: a waiter reads them after registering with the task list that we then add
 * to. */
void lp__group_add(lp_group *group, lp_task *task) {
    if (task->kind != LP_TASK_PLAIN)
        lp__wait_group_retain(&group->count);
    lp_pool *pool = lp__load(&group->pool, LP_SEQ_CST);
    if (!pool && lp__cas(&group->pool, &pool, task->pool, LP_SEQ_CST, LP_SEQ_CST))
        pool = task->pool;
    if (pool != task->pool)
        lp__store(&group->spans_pools, true, LP_SEQ_CST);
}

void lp__group_note_failure(lp_group *group, lp_task *task) {
    lp_task *none = NULL;
    lp__node_retain(&task->node);
    /* release: to lp__group_first_failed and lp_group_release. */
    if (!lp__cas(&group->first_failed, &none, task, LP_RELEASE, LP_RELAXED))
        lp__task_release(task);
}

lp_task *lp__group_first_failed(lp_group *group) {
    /* acquire: from lp__group_note_failure. */
    lp_task *task = lp__load(&group->first_failed, LP_ACQUIRE);
    /* Another member's waiter may ask in the few steps between the note and the finish. */
    while (task && !lp__task_is_over(task)) {
        unsigned event = lp__own_event();
        uint32_t key = lp__event_key(event);
        lp__waiters_add(&task->node.waiters, event);
        if (!lp__task_is_over(task))
            lp__event_wait(event, key, LP_FOREVER);
    }
    return task;
}

int lp_group_failure_sized(lp_group *group, lp_failure *out, size_t size) {
    return group ? lp_task_failure_sized(lp__group_first_failed(group), out, size) : LP_ERR_INVALID;
}
