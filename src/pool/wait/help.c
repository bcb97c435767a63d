#include "pool/wait/help.h"

#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/sched/visit.h"

/* What is stolen back may be detached, wait, and steal back its own successor, without end. No wait
 * needs stealing back to finish, so a cap bounds the stack and costs only some help. */
#define MOST_STOLEN_BACK 16
static LP_THREAD_LOCAL unsigned stolen_back; /* entries on this thread's stack */

static bool enter(lp__helper *helper, lp_pool *pool, lp__visit *visit) {
    bool entered = lp__visit_begin(pool, visit) == 0;
    helper->must_poll |= !entered;
    return entered;
}

bool lp__help_runner(lp__helper *helper, lp_pool *pool, lp__runner *runner) {
    uint64_t note = lp__runner_read(runner);
    if (!note || stolen_back == MOST_STOLEN_BACK)
        return false;
    lp__thread_state *victim = lp__thread_at(pool, lp__runner_thread(note));
    lp__offer offer;
    if (!lp__deque_peek(&victim->deque, &offer)) {
        /* We register only with an empty deque: behind an unrelated entry, a push would be no
         * use. */
        lp__helper_register(helper, &victim->waiters);
        if (!helper->registers || !lp__deque_peek(&victim->deque, &offer))
            return false;
    }
    lp__visit visit;
    if (offer.item & LP_UNRELATED || !lp__runner_pushed(runner, note, &offer) ||
        !enter(helper, pool, &visit))
        return false;
    stolen_back++;
    if (lp__deque_take(&victim->deque, &offer)) {
        if (victim != visit.thread)
            lp__count_one(&visit.thread->steals);
        lp__ready_push_child(
            visit.thread, lp__entry_run(visit.thread, lp__entry_of(offer.item), helper->interrupt));
    }
    stolen_back--;
    lp__visit_end(&visit);
    return true;
}

static bool help_loop(lp__helper *helper, lp__loop *loop) {
    lp__range_slot *slot =
        loop->stays_on_caller || lp__loop_is_full(loop) ? NULL : lp__loop_fullest_slot(loop);
    lp__visit visit;
    if (slot && enter(helper, loop->task.pool, &visit)) {
        lp__ready_push_child(visit.thread, lp__loop_work(visit.thread, slot, helper->interrupt));
        lp__visit_end(&visit);
        return true;
    }
    for (slot = &loop->first; slot; slot = lp__range_slot_next(slot))
        if (lp__help_runner(helper, loop->task.pool, &slot->runner))
            return true;
    return false;
}

static bool help_continuation(lp__helper *helper, lp__manual *manual) {
    lp__visit visit;
    if (!lp__completion_is_due(&manual->completion) || !enter(helper, manual->task.pool, &visit))
        return false;
    lp__ready_push_child(visit.thread, lp__manual_run_continuation(visit.thread, manual, false));
    if (lp__entry_is_stale(&manual->continuation))
        lp__ready_retract(visit.thread, &manual->continuation);
    lp__visit_end(&visit);
    return true;
}

bool lp__help_task(lp__helper *helper, lp_task *task) {
    if (helper->only_looks)
        return helper->deadlock = lp__inside_task(task);
    uint32_t pending = lp__node_pending(&task->node);
    lp__visit visit;
    if (pending == 0 && enter(helper, task->pool, &visit)) {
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
    return (task->kind == LP_TASK_LOOP && help_loop(helper, lp__loop_of(task))) ||
           (task->kind == LP_TASK_MANUAL && help_continuation(helper, lp__manual_of(task))) ||
           lp__help_runner(helper, task->pool, &task->runner);
}
