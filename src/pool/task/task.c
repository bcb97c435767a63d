#include "pool/task/task.h"

#include "pool/task/failure.h"
#include "pool/task/group.h"
#include "pool/task/memory.h"

_Static_assert(sizeof(lp_task) + sizeof(lp__edge) <= 128, "a task with a parent fits in two lines");

bool lp__entry_is_stale(lp__entry *entry) {
    lp__node *node = &lp__entry_task(entry)->node;
    return entry->kind == LP_ENTRY_TASK ? lp__node_pending(node) == LP_CLAIMED
                                        : lp__node_is_finished(node);
}

lp__workshare *lp__loop_hold_workshare(lp__loop *loop) {
    lp__workshare *share = lp__loop_workshare(loop);
    if (!share || !lp__workshare_hold(share))
        return NULL;
    if (!lp__node_is_finished(&loop->task.node))
        return share;
    lp__workshare_release(share);
    return NULL;
}

size_t lp__loop_units_done(lp__loop *loop) {
    size_t done =
        lp__load(&loop->starters_units, LP_RELAXED) + lp__load(&loop->other_units, LP_RELAXED);
    lp__workshare *share = lp__loop_hold_workshare(loop);
    if (share) {
        uint32_t width = lp__workshare_is_dealt(share) ? lp__workshare_width(share) : 0;
        for (uint32_t slot = 0; slot < width; slot++)
            done += lp__load(&share->slots[slot].units_done, LP_RELAXED);
        lp__workshare_release(share);
    }
    if (!lp__node_is_finished(&loop->task.node))
        return done;
    return lp__task_status(&loop->task) ? loop->final_units : loop->count;
}

static LP_RARE void free_with_parts(lp_task *task) {
    if (lp__load(&task->status, LP_RELAXED) != 0)
        lp__failure_free(task);
    if (task->kind == LP_TASK_MANUAL && lp__manual_of(task)->drop)
        lp__manual_of(task)->drop(lp__manual_of(task)->data);
    lp_group_release(lp__inner_of(task));
    if (lp__holds_scope(task))
        lp__group_drop(lp__scope_of(task));
    lp_group *group = lp__group_of(task);
    if (group && task->kind != LP_TASK_PLAIN)
        lp__group_drop(group);
    if (task->flags & LP_IS_LARGE)
        lp__large_free(task);
    else if (!(task->flags & LP_IS_ON_STACK))
        lp__record_free(task);
}

LP_RARE void lp__task_free(lp_task *task) {
    if (task->kind == LP_TASK_PLAIN && !task->flags && lp__load(&task->status, LP_RELAXED) == 0)
        lp__record_free(task);
    else
        free_with_parts(task);
}

bool lp__task_is_step(const lp_task *task) {
    return task && !task->pool;
}

void lp_retain(lp_task *task) {
    if (task)
        lp__node_retain(&task->node);
}

void lp_release(lp_task *task) {
    if (task)
        lp__task_release(task);
}
