/* Cancelling tasks and groups. */
#include "pool/sched/manual.h"
#include "pool/task/group.h"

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
    lp__manual_abandon(task);
}

bool lp__cancel_requested(lp_task *task) {
    return task && lp__task_is_cancelled(task);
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
    return 0;
}
