#include "pool/sched/manual.h"

#include "pool/sched/credit.h"
#include "pool/sched/finish.h"
#include "pool/sched/ready.h"
#include "pool/task/track.h"

LP_ATOMIC(bool) lp__any_task_polls;
LP_THREAD_LOCAL const lp__heir *lp__own_heir;

void lp__manual_init(lp__manual *manual, const lp__ownership *ownership) {
    lp__entry_init(&manual->continuation, LP_ENTRY_CONTINUATION, manual->task.entry.priority);
    manual->tag = ownership ? ownership->tag : NULL;
    manual->data = ownership ? ownership->data : NULL;
    manual->drop = ownership ? ownership->drop : NULL;
    manual->poll = ownership ? ownership->poll : NULL;
    if (manual->poll && !lp__load(&lp__any_task_polls, LP_RELAXED))
        lp__store(&lp__any_task_polls, true, LP_RELAXED);
    manual->inner = ownership ? ownership->inner : NULL;
    lp__completion_init(&manual->completion, manual->task.run.start ? 0 : LP_STEP_OPEN);
}

void *lp__owner_data(lp_task *task, const void *tag) {
    bool matches = task && lp__task_is_owned(task) && lp__manual_of(task)->tag == tag;
    return matches ? lp__manual_of(task)->data : NULL;
}

/* True for the caller that ends the last part, which gets the task's own reference. */
static bool end_parts(lp__manual *manual, uint32_t parts) {
    if (!lp__completion_end_parts(&manual->completion, parts))
        return false;
    lp__task_conclude(&manual->task);
    return true;
}

static void ask_for_continuation(lp__manual *manual, uint8_t due) {
    lp_task *task = &manual->task;
    lp__node_retain(&task->node); /* first, since a waiter may run the continuation at once */
    lp__completion_request(&manual->completion, due);
    lp__notify(&task->node.waiters);
    if (!lp__completion_needs_entry(&manual->completion))
        lp__task_release(task);
    else
        lp__ready_push(task->pool, lp__working_thread(task->pool), &manual->continuation,
                       LP_UNRELATED);
}

static void finish_later(lp__manual *manual) {
    ask_for_continuation(manual, LP_FINISH_DUE);
    lp__task_release(&manual->task);
}

/* ---- The pool's part ---- */

/* False if nothing was started, so that no lp_complete will come. */
static bool call_start(lp__thread_state *thread, lp__manual *manual) {
    lp_task *task = &manual->task;
    lp__completion_step(&manual->completion, LP_STEP_OPEN);
    lp__frame frame;
    lp__task_enter(&frame, thread, task);
    lp__span span;
    lp__task_span_begin(&span, task, LP_SPAN_START);
    int status = task->run.start(task->arg, task);
    lp__task_span_end(&span, task);
    lp__task_leave(&frame);
    lp__task_fail(task, status, 0, NULL);
    return status == 0;
}

/* If nothing is under way outside, this ends the outside's part too. */
static lp__entry *end_pools_part(lp__thread_state *thread, lp__manual *manual, bool under_way) {
    bool ends_both =
        !under_way && !(lp__completion_step(&manual->completion, LP_STEP_ENDED) & LP_STEP_ENDED);
    if (!end_parts(manual, ends_both ? 2 : 1))
        return NULL;
    if (!thread) {
        finish_later(manual);
        return NULL;
    }
    lp__entry *next = lp__task_finish(thread, &manual->task);
    lp__task_release(&manual->task);
    return next;
}

static lp__entry *pass(lp__thread_state *thread, lp__manual *manual) {
    return end_pools_part(thread, manual, manual->tag || !lp__task_is_stopped(&manual->task));
}

lp__entry *lp__manual_start(lp__thread_state *thread, lp__manual *manual) {
    lp_task *task = &manual->task;
    if (!task->run.start)
        return pass(thread, manual);
    if (!manual->tag && lp__load(&task->pool->state, LP_RELAXED) != LP_POOL_OPEN)
        lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    return end_pools_part(thread, manual, !lp__task_is_stopped(task) && call_start(thread, manual));
}

void lp__manual_pass(lp_task *task) {
    if (lp__node_claim(&task->node)) {
        lp__task_begin(task);
        pass(NULL, lp__manual_of(task));
    }
    lp__task_release(task);
}

void lp__restart_owned(lp_task *task) {
    lp__manual *manual = lp__manual_of(task);
    lp__completion_add_part(&manual->completion);
    ask_for_continuation(manual, LP_START_DUE);
}

lp__entry *lp__manual_run_continuation(lp__thread_state *thread, lp__manual *manual,
                                       bool from_queue) {
    lp__credit_switch(thread, lp__group_of(&manual->task));
    if (from_queue)
        lp__completion_entry_taken(&manual->completion);
    switch (lp__completion_take_due(&manual->completion)) {
    case LP_FINISH_DUE:
        return lp__task_finish(thread, &manual->task);
    case LP_START_DUE:
        return end_pools_part(thread, manual, call_start(thread, manual));
    default:
        return NULL;
    }
}

/* ---- The outside's part ---- */

void lp__manual_abandon(lp_task *task) {
    if (!lp__task_has_no_start(task) || lp__task_is_owned(task))
        return;
    lp__manual *manual = lp__manual_of(task);
    if (lp__completion_step(&manual->completion, LP_STEP_ENDED) & LP_STEP_ENDED)
        return;
    lp__task_fail(task, LP_ERR_CANCELLED, 0, NULL);
    if (end_parts(manual, 1))
        finish_later(manual);
}

void lp__manual_abandon_listed(lp_task *task, void *unused) {
    (void)unused;
    lp__manual_abandon(task);
}

static void finish_here(lp_task *task) {
    lp_pool *pool = task->pool;
    lp__thread_state *thread = lp__working_thread(pool);
    const lp__heir *heir = lp__own_heir;
    if (heir && !*heir->next && !lp__own_frame && heir->thread->pool == pool) {
        thread = heir->thread;
        *heir->next = lp__task_finish(thread, task);
    } else {
        lp__ready_push_child(thread, lp__task_finish(thread, task));
    }
    lp__task_release(task);
    if (!thread)
        lp__finished_outside(pool);
}

int lp__complete_owned(lp_task *task, int status, int code, const char *message) {
    if (!task || task->kind != LP_TASK_MANUAL)
        return LP_ERR_INVALID;
    if (lp__task_is_inherited(task))
        return LP_ERR_FORKED;
    lp__manual *manual = lp__manual_of(task);
    if (!lp__completion_is_open(&manual->completion))
        return LP_ERR_STATE;
    unsigned before = lp__completion_step(&manual->completion, LP_STEP_ENDED | LP_STEP_COMPLETED);
    if (before & LP_STEP_ENDED)
        return before & LP_STEP_COMPLETED || task->run.start ? LP_ERR_STATE : LP_ERR_CANCELLED;

    lp__task_fail(task, status, code, message);
    if (!end_parts(manual, 1))
        return 0;
    const lp__extras *extras = lp__extras_of(task);
    if (extras && extras->cleanup)
        finish_later(manual);
    else
        finish_here(task);
    return 0;
}

int lp__complete_reported(lp_task *task, int status, int code, const char *message) {
    if (task && status)
        lp__store(&task->observed, true, LP_RELAXED);
    return lp__complete_owned(task, status, code, message);
}

int lp_complete_with(lp_task *task, int status, int code, const char *message) {
    if (task && lp__task_is_owned(task))
        return LP_ERR_INVALID;
    return lp__complete_owned(task, status, code, message);
}

int lp_complete(lp_task *task, int status) {
    return lp_complete_with(task, status, 0, NULL);
}
