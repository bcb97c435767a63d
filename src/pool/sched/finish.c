#include "pool/sched/finish.h"

#include "pool/sched/credit.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/task/track.h"

static LP_RARE void run_cleanup(lp__thread_state *thread, lp_task *task, lp_cleanup_fn *cleanup) {
    lp__frame frame;
    lp__task_enter(&frame, thread, task);
    frame.is_cleanup = true;
    frame.scope = NULL;
    lp__span span;
    lp__task_span_begin(&span, task, LP_SPAN_CLEANUP);
    cleanup(task->arg, lp__load(&task->status, LP_RELAXED));
    lp__task_span_end(&span, task);
    lp__task_leave(&frame);
}

/* Queues the children that get ready, but for the oldest that this thread can run next. */
lp__entry *lp__satisfy_children(lp__thread_state *thread, lp__edge *edges) {
    lp__entry *kept = NULL;
    lp__prefetch((char *)edges - sizeof(lp_task)); /* a plain child's counter, with its edge */
    for (lp__node *ready; (ready = lp__node_next_ready(&edges));) {
        lp_task *child = lp__task_of(ready);
        if (lp__task_has_no_start(child)) {
            lp__manual_pass(child);
        } else if (!thread || child->pool != thread->pool ||
                   child->entry.priority == LP_PRIORITY_BACKGROUND) {
            lp__ready_push_shared(child->pool, &child->entry);
        } else {
            lp__ready_push_child(thread, kept);
            kept = &child->entry;
        }
    }
    return kept;
}

lp__entry *lp__finish_with_extras(lp__thread_state *thread, lp_task *task) {
    lp__extras *extras = lp__extras_of(task);
    if (extras->cleanup)
        run_cleanup(thread, task, extras->cleanup);
    if (task->flags & LP_IS_TRACKED)
        lp__track_finishing(task);
    if (extras->group && lp__load(&task->status, LP_RELAXED) != 0)
        lp__group_note_failure(extras->group, task);

    lp__edge *edges = lp__node_finish(&task->node);
    lp__entry *next = edges ? lp__satisfy_children(thread, edges) : NULL;
    if (extras->group)
        lp__credit_finish(thread, task);
    if (task->flags & LP_IS_LISTED)
        lp__task_list_finished(&task->pool->listed, 1);
    if (task->flags & LP_IS_TRACKED)
        lp__task_list_finished(&lp__tracked, 1);
    return next;
}
