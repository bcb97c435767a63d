/* Cancelling tasks and groups. */
#include "pool/sched/manual.h"
#include "pool/sched/state.h"

static LP_ATOMIC(unsigned) cancel_count; /* cancellers */

static void count_cancel(void) {
    /* release: to lp__cancel_count, so that the layer then sees the flag. */
    lp__fetch_add(&cancel_count, 1, LP_RELEASE);
}

unsigned lp__cancel_count(void) {
    /* acquire: from count_cancel. */
    return lp__load(&cancel_count, LP_ACQUIRE);
}

void lp_cancel(lp_task *task) {
    if (!task || lp__task_is_over(task))
        return;
    /* seq_cst: against lp__task_is_cancelled. */
    lp__store(&task->cancelled, true, LP_SEQ_CST);
    if (lp__task_is_owned(task))
        count_cancel();
    if (lp__inner_of(task))
        lp_group_cancel(lp__inner_of(task));
    lp__manual_abandon(task);
}

bool lp__cancel_requested(lp_task *task) {
    return task && lp__task_is_cancelled(task);
}

static void abandon_if_cancelled(lp_task *task, void *unused) {
    if (lp__task_has_no_start(task) && lp__task_is_cancelled(task))
        lp__manual_abandon_listed(task, unused);
}

/* Those that are in the scope without being its members can be found only through their pools. */
static void abandon_in_all_pools(void) {
    lp__process_prepare();
    lp__control_lock();
    lp_pool *pool = lp__all_pools;
    lp__control_unlock();
    for (; pool; pool = pool->next)
        if (!lp__task_list_is_idle(&pool->listed))
            lp__task_list_for_each(&pool->listed, 0, abandon_if_cancelled, NULL);
}

int lp_group_cancel(lp_group *group) {
    if (!group)
        return LP_ERR_INVALID;
    if (group->epoch != lp__fork_epoch)
        return 0; /* its members are over in this process, and it takes no more */
    /* seq_cst: against lp__task_is_cancelled. */
    if (lp__exchange(&group->cancelled, true, LP_SEQ_CST))
        return 0;
    count_cancel();
    lp__task_list_for_each(&group->members, 0, lp__manual_abandon_listed, NULL);
    if (group->is_scope)
        abandon_in_all_pools();
    return 0;
}
