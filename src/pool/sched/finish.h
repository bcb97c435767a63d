/* The steps before and after a task's own work.
 *
 * The calls that may finish a task, here and in the modules that run tasks, return a child that has
 * become ready in the thread's pool and is not queued, or NULL. The caller runs or queues it. The
 * caller holds a reference to the task. */
#pragma once

#include "pool/sched/state.h"
#include "pool/task/failure.h"

/* The first step after claiming: takes over the parents' failure, and lets the parents go. */
static inline void lp__task_begin(lp_task *task) {
    lp__edge *edges = lp__edges_of(task);
    for (uint32_t i = 0; i < task->edge_count; i++) {
        lp_task *parent = lp__task_of(edges[i].parent);
        if (lp__task_status(parent) != 0 &&
            !(task->flags & LP_IS_ORDERED && i < lp__extras_of(task)->order_only))
            lp__task_inherit_failure(task, parent);
        lp__task_release(parent);
    }
    if (task->flags & LP_IS_TIMED)
        lp__extras_of(task)->start_ns = lp__now_ns();
}

/* Around each of a task's own callbacks, other than a loop's. */
static inline void lp__task_enter(lp__frame *frame, lp__thread_state *thread, lp_task *task) {
    lp__frame_enter(frame, thread, task, NULL);
    lp__runner_set(&task->runner, thread->number, &thread->deque);
}

static inline void lp__task_leave(const lp__frame *frame) {
    lp__runner_clear(&frame->task->runner);
    lp__frame_leave(frame);
}

/* Fixes the status and the end time, once all of the task's work is over. */
static inline void lp__task_conclude(lp_task *task) {
    if (lp__task_is_cancelled(task))
        lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    if (task->flags & LP_IS_TIMED)
        lp__extras_of(task)->end_ns = lp__now_ns();
}

/* The parts of lp__task_finish that a plain task without children does not need. */
lp__entry *lp__finish_with_extras(lp__thread_state *thread, lp_task *task);
lp__entry *lp__satisfy_children(lp__thread_state *thread, lp__edge *edges);

/* Runs the cleanup, then tells the waiters and the children. Without a cleanup `thread` may be
 * NULL, and the caller then counts the task with lp__finished_outside. */
static inline lp__entry *lp__task_finish(lp__thread_state *thread, lp_task *task) {
    lp__entry *next = NULL;
    lp__edge *edges;
    if (task->flags & LP_HAS_EXTRAS)
        next = lp__finish_with_extras(thread, task);
    else if ((edges = lp__node_finish(&task->node)))
        next = lp__satisfy_children(thread, edges);
    if (thread)
        thread->unreported++;
    return next;
}
