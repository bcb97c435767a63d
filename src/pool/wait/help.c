#include "pool/wait/help.h"

#include "pool/loop/deal.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/sched/run.h"
#include "pool/sched/visit.h"
#include "pool/task/group.h"

static LP_THREAD_LOCAL unsigned stolen_back; /* entries on this thread's stack */

static bool enter(lp__helper *helper, lp_pool *pool, lp__visit *visit) {
    bool entered = lp__visit_begin(pool, visit) == 0;
    helper->must_poll |= !entered;
    return entered;
}

static bool has_adopted(lp__thread_state *thread, const lp_group *group) {
    /* seq_cst: acquires from lp__credit_adopt, and is a waiter's check against it. */
    return lp__load(&thread->group, LP_SEQ_CST) == group;
}

/* With a group, `runner` is a thread's own, and counts only while that thread works for the
 * group. */
static bool steal_back(lp__helper *helper, lp_pool *pool, lp__runner *runner, lp_group *group) {
    uint64_t note = lp__runner_read(runner);
    if (!note || stolen_back == LP_MOST_STOLEN_BACK)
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
    if (offer.item & LP_UNRELATED || (group && !has_adopted(victim, group)) ||
        !lp__runner_pushed(runner, note, &offer) || !enter(helper, pool, &visit))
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

bool lp__help_runner(lp__helper *helper, lp_pool *pool, lp__runner *runner) {
    return steal_back(helper, pool, runner, NULL);
}

/* Each attempt looks at one thread, and the last before sleeping at all. */
bool lp__help_group(lp__helper *helper, lp_group *group) {
    lp_pool *pool = lp__load(&group->pool, LP_SEQ_CST);
    if (!pool)
        return false;
    if (!helper->registers) {
        lp__thread_state *other = lp__awake_around(pool, helper->turn);
        bool helped =
            has_adopted(other, group) && steal_back(helper, pool, &other->group_runner, group);
        helper->turn = other->number + !helped;
        return helped;
    }
    for (lp__thread_state *other = lp__awake_from(pool, 0); other;
         other = lp__awake_from(pool, other->number + 1))
        if (has_adopted(other, group) && steal_back(helper, pool, &other->group_runner, group))
            return true;
    return false;
}

/* Each attempt looks at one participant, and the last before sleeping at all. */
static bool help_participants(lp__helper *helper, lp__loop *loop) {
    lp__workshare *share = lp__loop_hold_workshare(loop);
    if (!share)
        return false;
    uint32_t width = lp__workshare_width(share);
    bool helped = false;
    for (uint32_t left = helper->registers ? width : 1; left && !helped; left--) {
        helped =
            lp__help_runner(helper, loop->task.pool, &share->slots[helper->turn % width].runner);
        helper->turn += !helped;
    }
    lp__workshare_release(share);
    return helped;
}

static bool help_loop(lp__helper *helper, lp__loop *loop) {
    lp__visit visit;
    if (!lp__loop_has_room(loop,
                           helper->registers ? LP_EVERY_SLOT : helper->round++ % LP_EVERY_SLOT) ||
        !enter(helper, loop->task.pool, &visit))
        return help_participants(helper, loop);
    lp__ready_push_child(visit.thread, lp__loop_join(visit.thread, loop, false, helper->interrupt));
    lp__visit_end(&visit);
    return true;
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
