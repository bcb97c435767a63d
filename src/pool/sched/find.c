#include "pool/sched/find.h"

#include "pool/sched/background.h"
#include "pool/sched/injector.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"

/* ---- Fairness ---- */

/* The oldest entry of a deque, if nobody has taken one from that end since the thread's last
 * turn. */
static lp__entry *take_own_oldest(lp__thread_state *thread) {
    int64_t top = lp__deque_top(&thread->deque);
    bool stuck = top == thread->top_at_last_turn;
    thread->top_at_last_turn = top;
    return stuck ? lp__entry_of(lp__deque_steal(&thread->deque)) : NULL;
}

/* Looks after one other thread, whose owner may be stuck in a long task. Each gets its turn. */
static lp__entry *take_others_oldest(lp__thread_state *thread) {
    lp__thread_state *other = lp__awake_around(thread->pool, thread->turn);
    if (!lp__stack_is_empty(&other->overflow[LP_PRIORITY_NORMAL]) && other != thread) {
        if (thread->overdue)
            return NULL; /* it keeps its turn until we can note it */
        thread->overdue = other;
    }
    thread->turn = other->number + 1;
    return other == thread ? NULL
                           : lp__count_steal(thread, lp__entry_of(lp__deque_steal(&other->deque)));
}

/* Turns are due by the count of picks, which costs nothing, but that count follows the clock. */
static LP_RARE lp__entry *take_old_work(lp__thread_state *thread) {
    uint64_t now = lp__rough_ns(), picks = thread->picks - thread->picks_at_last_turn;
    picks = picks * LP_TURN_NS / (now - thread->last_turn_at + 1);
    thread->picks_per_turn = picks < 2                   ? 2
                             : picks > LP_PICKS_PER_TURN ? LP_PICKS_PER_TURN
                                                         : (uint32_t)picks;
    thread->last_turn_at = now;
    thread->picks_at_last_turn = thread->picks;
    switch (thread->turns++ % 4) {
    case 1:
        return take_own_oldest(thread);
    case 3:
        return take_others_oldest(thread);
    default:
        return lp__injector_take(thread, 1);
    }
}

/* ---- Picking ---- */

static lp__entry *find_urgent(lp__thread_state *thread) {
    if (!lp__ready_has_urgent(thread->pool))
        return NULL;
    lp__entry *entry = lp__injector_take_counted(thread, LP_PRIORITY_HIGH);
    return entry ? entry : lp__find_dealt(thread, LP_URGENT_WORKSHARES, true);
}

static lp__entry *find_normal(lp__thread_state *thread, lp__look look) {
    lp__entry *entry = lp__find_dealt(thread, LP_NORMAL_WORKSHARES, false);
    if (!entry && look != LP_LOOK_AROUND)
        entry = lp__injector_take(thread, LP_ADOPTED_ENTRIES);
    if (entry || !(lp__backoff_allows_probes(&thread->backoff) || look == LP_LOOK_EVERYWHERE))
        return entry;
    if ((entry = lp__find_dealt(thread, LP_NORMAL_WORKSHARES, true)))
        return entry;
    uint32_t victim = thread->victim;
    if ((entry = lp__steal(thread, look == LP_LOOK_EVERYWHERE)))
        return entry;
    bool has_gone_round = thread->victim <= victim;
    return look == LP_LOOK_AROUND && has_gone_round ? lp__injector_take(thread, LP_ADOPTED_ENTRIES)
                                                    : NULL;
}

static lp__entry *find_lesser(lp__thread_state *thread, lp__look look) {
    lp__entry *entry = find_normal(thread, look);
    return entry || !lp__ready_has_background(thread->pool) ? entry : lp__find_background(thread);
}

static lp__entry *picked(lp__thread_state *thread, lp__entry *entry) {
    if (entry) {
        thread->picks++;
        lp__backoff_found_work(&thread->backoff);
    }
    return entry;
}

lp__entry *lp__find_elsewhere(lp__thread_state *thread, lp__look look) {
    lp__entry *entry = find_urgent(thread);
    return picked(thread, entry ? entry : find_lesser(thread, look));
}

lp__entry *lp__find_entry(lp__thread_state *thread, lp__entry *next) {
    if (next && next->priority == LP_PRIORITY_HIGH && !lp__load(&thread->pool->urgent, LP_RELAXED))
        return picked(thread, next);
    lp__entry *entry = find_urgent(thread);
    if (!entry && thread->picks - thread->picks_at_last_turn >= thread->picks_per_turn &&
        !(next && next->priority == LP_PRIORITY_HIGH))
        entry = take_old_work(thread);
    if (entry)
        lp__ready_push_child(thread, next);
    if (!entry)
        entry = next ? next : lp__entry_of(lp__deque_pop(&thread->deque));
    return picked(thread, entry ? entry : find_lesser(thread, LP_LOOK_AT_INJECTOR));
}
