#include "pool/sched/run.h"

#include "pool/sched/background.h"
#include "pool/sched/credit.h"
#include "pool/sched/finish.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"
#include "pool/task/track.h"
#include "trace/switch.h"

static LP_RARE void run_stolen_half(lp__thread_state *thread, lp__entry *entry) {
    lp__join_half *stolen = LP_CONTAINER(entry, lp__join_half, entry);
    lp__credit_switch(thread, NULL);
    lp__frame frame;
    lp__frame_enter(&frame, thread, NULL, stolen->caller);
    frame.half = stolen;
    lp__runner_set(&stolen->runner, thread->number, &thread->deque);
    lp__activity_note_theft(stolen->caller->thread, stolen);
    lp__span span;
    bool tracked = lp__is_tracking();
    if (tracked)
        lp__span_begin(&span, NULL, LP_SPAN_JOIN);
    stolen->status = stolen->run(stolen->arg);
    if (tracked)
        lp__span_end(&span, 0);
    lp__runner_clear(&stolen->runner);
    lp__frame_leave(&frame);
    lp__latch_open(&stolen->done); /* the half may be gone from here on */
}

lp__entry *lp__task_run(lp__thread_state *thread, lp_task *task, const lp__interrupt *interrupt) {
    lp__credit_switch(thread, lp__group_of(task));
    lp__task_begin(task);
    if (task->kind == LP_TASK_LOOP)
        return lp__loop_start(thread, lp__loop_of(task), interrupt, NULL);
    if (task->kind == LP_TASK_MANUAL)
        return lp__manual_start(thread, lp__manual_of(task));

    if (task->run.plain && (!lp__task_is_stopped(task) || task->flags & LP_IS_STRAND)) {
        lp__frame frame;
        lp__task_enter(&frame, thread, task);
        int status =
            task->flags & LP_IS_TRACKED ? lp__track_call(task) : task->run.plain(task->arg);
        lp__task_leave(&frame);
        if (status)
            lp__task_fail(task, status, 0, NULL);
    }
    lp__task_conclude(task);
    return lp__task_finish(thread, task);
}

/* Background work that runs its own tasks as it waits for them never returns to the scheduler, so
 * it gives way here. With nothing left in the queue, a push would raise no flag for it. */
static LP_RARE void run_awaited_background(lp__thread_state *thread, lp_task *task,
                                           const lp__interrupt *interrupt) {
    lp__ready_retract(thread, &task->entry);
    lp__ready_push_child(thread, lp__task_run(thread, task, interrupt));
    if (lp__frame_is_background(lp__own_frame) && lp__foreground_work(thread->pool, 1))
        lp__background_pause(thread);
}

LP_FLAT bool lp__claim_and_run(lp__thread_state *thread, lp_task *task,
                               const lp__interrupt *interrupt) {
    if (!lp__node_claim(&task->node))
        return false;
    if (lp__ready_take_back(thread, &task->entry)) {
        lp__task_release(task);
    } else if (task->entry.priority != LP_PRIORITY_BACKGROUND) {
        lp__ready_retract(thread, &task->entry);
    } else { /* such an entry is never in a deque */
        run_awaited_background(thread, task, interrupt);
        return true;
    }
    lp__ready_push_child(thread, lp__task_run(thread, task, interrupt));
    return true;
}

LP_FLAT lp__entry *lp__entry_run(lp__thread_state *thread, lp__entry *entry,
                                 const lp__interrupt *interrupt) {
    if (entry->kind == LP_ENTRY_JOIN) {
        run_stolen_half(thread, entry);
        return NULL;
    }
    if (entry->kind == LP_ENTRY_WORKSHARE)
        return lp__loop_join_found(thread, interrupt);
    lp_task *task = lp__entry_task(entry);
    lp__entry *next = NULL;
    if (entry->kind == LP_ENTRY_TASK) {
        if (lp__node_claim(&task->node))
            next = lp__task_run(thread, task, interrupt);
    } else if (entry->kind == LP_ENTRY_LOOP) {
        next = lp__loop_join(thread, lp__loop_of(task), true, interrupt);
    } else {
        next = lp__manual_run_continuation(thread, lp__manual_of(task), true);
    }
    lp__task_release(task);
    return next;
}
