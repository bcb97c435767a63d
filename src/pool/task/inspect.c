/* Looking at a task from outside: its state, progress and times. */
#include "pool/task/task.h"

lp_state lp_task_state(lp_task *task) {
    if (!task || lp__task_is_over(task))
        return LP_STATE_FINISHED;
    uint32_t pending = lp__node_pending(&task->node);
    return pending == LP_CLAIMED ? LP_STATE_RUNNING : pending ? LP_STATE_WAITING : LP_STATE_READY;
}

void lp_task_progress(lp_task *task, size_t *done, size_t *total) {
    bool is_loop = task && task->kind == LP_TASK_LOOP;
    size_t units = is_loop ? lp__loop_of(task)->count : 1;
    if (total)
        *total = units;
    if (!done)
        return;
    if (!task || (lp__task_is_over(task) && lp__task_status(task) == 0))
        *done = units;
    else
        *done = is_loop ? lp__loop_units_done(lp__loop_of(task)) : 0;
}

int lp_task_times(lp_task *task, uint64_t *start_ns, uint64_t *end_ns) {
    if (!task || !(task->flags & LP_IS_TIMED) || !lp__node_is_finished(&task->node))
        return LP_ERR_STATE;
    if (start_ns)
        *start_ns = lp__extras_of(task)->start_ns;
    if (end_ns)
        *end_ns = lp__extras_of(task)->end_ns;
    return 0;
}
