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

size_t lp__loop_units_done(lp__loop *loop) {
    size_t done = lp__load(&loop->stray_units, LP_RELAXED);
    for (lp__range_slot *slot = &loop->first; slot; slot = lp__range_slot_next(slot))
        done += lp__load(&slot->units_done, LP_RELAXED);
    return done;
}

static void free_range_slots(lp__loop *loop) {
    for (lp__range_slot *slot = lp__range_slot_next(&loop->first), *next; slot; slot = next) {
        next = lp__range_slot_next(slot);
        lp__record_free(slot);
    }
}

static LP_RARE void free_with_parts(lp_task *task) {
    if (lp__load(&task->status, LP_RELAXED) != 0)
        lp__failure_free(task);
    if (task->kind == LP_TASK_LOOP)
        free_range_slots(lp__loop_of(task));
    if (task->kind == LP_TASK_MANUAL && lp__manual_of(task)->drop)
        lp__manual_of(task)->drop(lp__manual_of(task)->data);
    lp_group *group = lp__group_of(task);
    if (group)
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

void lp_retain(lp_task *task) {
    if (task)
        lp__node_retain(&task->node);
}

void lp_release(lp_task *task) {
    if (task)
        lp__task_release(task);
}
