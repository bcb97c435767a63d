/* Helping with one task, without running anything that is unrelated to it. */
#include "pool/ready.h"
#include "pool/wait.h"

/* What is stolen back may be detached, wait, and steal back its own successor, without end. No wait
 * needs stealing back to finish, so a cap bounds the stack and costs only some help. */
#define MOST_STOLEN_BACK 16

static bool is_running(const lp__frame *frame, const void *task) {
    return frame->task == task;
}

bool lp__inside_task(lp_task *task) {
    return lp__any_frame(is_running, task);
}

static bool enter(lp__helper *helper, lp_pool *pool, lp__visit *visit) {
    bool entered = lp__visit_begin(pool, visit) == 0;
    helper->must_poll |= !entered;
    return entered;
}

bool lp__help_runner(lp__helper *helper, lp_pool *pool, lp__runner *runner) {
    uint64_t note = lp__runner_read(runner);
    if (!note || lp__self.stolen_back == MOST_STOLEN_BACK)
        return false;
    lp__seat *victim = lp__seat_at(pool, lp__runner_seat(note));
    lp__offer offer;
    if (!lp__deque_peek(&victim->deque, &offer)) {
        /* Only an empty deque is watched: behind an unrelated entry, a push would be no use. */
        lp__helper_watch(helper, &victim->watchers);
        if (!helper->watching || !lp__deque_peek(&victim->deque, &offer))
            return false;
    }
    lp__visit visit;
    if (offer.item & LP_UNRELATED || !lp__runner_pushed(runner, note, &offer) ||
        !enter(helper, pool, &visit))
        return false;
    lp__self.stolen_back++;
    if (lp__deque_take(&victim->deque, &offer)) {
        if (victim != visit.seat)
            lp__count_one(&visit.seat->steals);
        lp__ready_push_child(
            visit.seat, lp__entry_run(visit.seat, lp__entry_of(offer.item), helper->interrupt));
    }
    lp__self.stolen_back--;
    lp__visit_end(&visit);
    return true;
}

static bool help_loop(lp__helper *helper, lp__loop *loop) {
    lp__piece *piece =
        loop->stays_on_caller || lp__loop_is_full(loop) ? NULL : lp__loop_richest(loop);
    lp__visit visit;
    if (piece && enter(helper, loop->task.pool, &visit)) {
        lp__ready_push_child(visit.seat, lp__loop_work(visit.seat, piece, helper->interrupt));
        lp__visit_end(&visit);
        return true;
    }
    for (piece = &loop->first; piece; piece = lp__piece_next(piece))
        if (lp__help_runner(helper, loop->task.pool, &piece->runner))
            return true;
    return false;
}

static bool help_sequel(lp__helper *helper, lp__manual *manual) {
    lp__visit visit;
    if (!lp__manual_sequel_is_due(manual) || !enter(helper, manual->task.pool, &visit))
        return false;
    lp__ready_push_child(visit.seat, lp__manual_run_sequel(visit.seat, manual, false));
    if (lp__entry_is_stale(&manual->sequel))
        lp__ready_retract(visit.seat, &manual->sequel);
    lp__visit_end(&visit);
    return true;
}

bool lp__help_task(lp__helper *helper, lp_task *task) {
    if (helper->only_looks)
        return helper->deadlock = lp__inside_task(task);
    uint32_t pending = lp__node_pending(&task->node);
    lp__visit visit;
    if (pending == 0 && enter(helper, task->pool, &visit)) {
        lp__claim_and_run(visit.seat, task, helper->interrupt);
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
           (task->kind == LP_TASK_MANUAL && help_sequel(helper, lp__manual_of(task))) ||
           lp__help_runner(helper, task->pool, &task->runner);
}
