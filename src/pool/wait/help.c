#include "pool/wait/help.h"

#include "pool/loop/deal.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/wait/follow.h"

/* Each attempt looks at one participant, and the last before sleeping at all. */
static bool help_participants(lp__helper *helper, lp__loop *loop) {
    lp__workshare *share = lp__loop_hold_workshare(loop);
    if (!share)
        return false;
    uint32_t width = lp__workshare_width(share);
    uint32_t turn = helper->turn;
    bool helped = false;
    for (uint32_t left = helper->registers ? width : 1; left && !helped; left--) {
        helped = lp__follow(helper, (lp__run){loop->task.pool, &share->slots[turn % width].runner,
                                              .task = &loop->task});
        turn += !helped;
    }
    helper->turn = turn;
    lp__workshare_release(share);
    return helped;
}

/* The caller of an lp_for ends it without help. So of many waiters that have lent their places,
 * only as many join as there are places vacant. */
static bool may_join(lp__helper *helper, lp__loop *loop) {
    if (!helper->lender || !loop->caller)
        return true;
    if (loop->caller == lp__own_frame || loop->caller == lp__own_frame->caller)
        return true; /* we are that caller, or wait for it on a new stack */
    lp__helper_register(helper, &helper->lender->pool->helpers);
    if (!lp__lend_try_end(helper->lender))
        return false;
    helper->lender = NULL;
    return true;
}

static bool help_loop(lp__helper *helper, lp__loop *loop) {
    lp__visit visit;
    if (!lp__loop_has_room(loop,
                           helper->registers ? LP_EVERY_SLOT : helper->round++ % LP_EVERY_SLOT) ||
        !may_join(helper, loop) || !lp__helper_enter(helper, loop->task.pool, &visit))
        return help_participants(helper, loop);
    lp__ready_push_child(visit.thread, lp__loop_join(visit.thread, loop, false, helper->interrupt));
    lp__visit_end(&visit);
    return true;
}

static bool help_continuation(lp__helper *helper, lp__manual *manual) {
    lp__visit visit;
    if (!lp__completion_is_due(&manual->completion) ||
        !lp__helper_enter(helper, manual->task.pool, &visit))
        return false;
    lp__ready_push_child(visit.thread, lp__manual_run_continuation(visit.thread, manual, false));
    if (lp__entry_is_stale(&manual->continuation))
        lp__ready_retract(visit.thread, &manual->continuation);
    lp__visit_end(&visit);
    return true;
}

/* Between a task's claim and its call there is no runner to register with, and nothing tells its
 * waiters when there is one, since that would cost every task a fence. So they poll meanwhile. */
static bool may_be_starting(lp_task *task) {
    if (lp__runner_read(&task->runner))
        return false;
    if (task->kind != LP_TASK_LOOP)
        return task->kind == LP_TASK_PLAIN;
    lp__loop *loop = lp__loop_of(task);
    return !lp__loop_workshare(loop) && lp__load(&loop->countdown.left, LP_RELAXED) == loop->blocks;
}

bool lp__help_task(lp__helper *helper, lp_task *task) {
    if (helper->only_looks)
        return helper->deadlock = lp__inside_task(task);
    uint32_t pending = lp__node_pending(&task->node);
    lp__visit visit;
    if (pending == 0 && lp__helper_enter(helper, task->pool, &visit)) {
        lp__claim_and_run(visit.thread, task, helper->interrupt);
        lp__visit_end(&visit);
        return true;
    }
    if (pending != LP_CLAIMED)
        return false;
    if (lp__inside_task(task)) {
        helper->deadlock = true;
        return true;
    }
    helper->must_poll |= helper->registers && may_be_starting(task);
    return (task->kind == LP_TASK_LOOP && help_loop(helper, lp__loop_of(task))) ||
           (task->kind == LP_TASK_MANUAL && help_continuation(helper, lp__manual_of(task))) ||
           lp__follow(helper, (lp__run){task->pool, &task->runner, .task = task});
}
