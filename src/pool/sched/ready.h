/* The ready queues of a pool: putting entries in, and disposing of stale ones.
 *
 * A thread that is in the pool pushes on its own deque. Other threads, a full deque and high
 * priority use the pool's injectors. A thread takes an injector whole, moves a few entries to its
 * deque, and leaves the rest as its overflow list, which any other thread may take over. */
#pragma once

#include "pool/sched/state.h"

static inline bool lp__ready_has_sleeper(lp_pool *pool) {
    return lp__idle_may_have_sleeper(&pool->idle) || lp__has_waiters(&pool->helpers) ||
           lp__vacancy_is_watched(&pool->vacancies);
}

/* The rare parts of a push. */
void lp__ready_wake(lp_pool *pool);
void lp__ready_tell_waiters(lp__thread_state *thread);

/* Follows every push: makes sure that some thread will look, if any is free. */
static inline void lp__ready_notify(lp_pool *pool) {
    if (lp__ready_has_sleeper(pool) && lp__idle_searchers(&pool->idle) == 0)
        lp__ready_wake(pool);
}

static inline void lp__ready_notify_local(lp__thread_state *thread, uintptr_t marks) {
    if (lp__has_waiters(&thread->waiters) && !(marks & LP_UNRELATED))
        lp__ready_tell_waiters(thread);
    lp__ready_notify(thread->pool);
}

/* False if the deque is full. */
static inline bool lp__ready_push_local(lp__thread_state *thread, lp__entry *entry,
                                        uintptr_t marks) {
    marks |= thread->marks;
    if (!lp__deque_push(&thread->deque, (uintptr_t)entry | marks))
        return false;
    lp__ready_notify_local(thread, marks);
    return true;
}

/* The same for half of a join, which needs no other thread in order to run. Behind older entries it
 * skips the fence and the look for sleepers: whoever takes those passes the wake-up on. */
static inline bool lp__ready_offer_half(lp__thread_state *thread, lp__entry *half) {
    lp__deque *deque = &thread->deque;
    int64_t size = lp__deque_offer(deque, (uintptr_t)half | LP_HALF | thread->marks);
    if (size && (size <= LP_ANNOUNCED_HALVES || lp__has_waiters(&thread->waiters))) {
        lp__deque_publish(deque, lp__deque_bottom(deque));
        lp__ready_notify_local(thread, thread->marks);
    }
    return size != 0;
}

/* Puts a member that is leaving its submitter's deque on its group's list (see credit.h). */
void lp__ready_list_member(lp__entry *entry);

void lp__ready_push_shared(lp_pool *pool, lp__entry *entry);

/* `thread` is the caller's state in any pool, or NULL. The entry may be run and freed at once. */
static inline void lp__ready_push(lp_pool *pool, lp__thread_state *thread, lp__entry *entry,
                                  uintptr_t marks) {
    if (thread && thread->pool == pool && entry->priority == LP_PRIORITY_NORMAL) {
        lp__store(&entry->hint, (uint32_t)lp__deque_bottom(&thread->deque), LP_RELAXED);
        if (lp__ready_push_local(thread, entry, marks))
            return;
    }
    lp__ready_push_shared(pool, entry);
}

/* Queues what a finish returned, if anything. It was not submitted by the work on our stack. */
static inline void lp__ready_push_child(lp__thread_state *thread, lp__entry *child) {
    if (child)
        lp__ready_push(thread->pool, thread, child, LP_UNRELATED);
}

/* The usual case of lp__ready_retract: true if the entry was the newest, and is now the
 * caller's. */
static inline bool lp__ready_take_back(lp__thread_state *thread, const lp__entry *entry) {
    lp__deque *deque = &thread->deque;
    int64_t last = lp__deque_bottom(deque) - 1;
    return lp__entry_of(lp__deque_look(deque, last)) == entry &&
           !(lp__deque_look(deque, last - 1) & LP_STALE) && lp__deque_pop(deque);
}

/* Whether there is a high-priority entry, or a high-priority loop that may have blocks left. */
static inline bool lp__ready_has_urgent(lp_pool *pool) {
    return (lp__load(&pool->urgent, LP_RELAXED) |
            (lp__load(&pool->dealt, LP_RELAXED) & LP_URGENT_WORKSHARES)) != 0;
}

/* The same for background work. */
static inline bool lp__ready_has_background(lp_pool *pool) {
    return (lp__load(&pool->background, LP_RELAXED) |
            (lp__load(&pool->dealt, LP_RELAXED) & LP_BACKGROUND_WORKSHARES)) != 0;
}

/* Before putting an entry in an injector, and with -1 after taking one from there or from an
 * overflow list. The counts are hints, which publish nothing. */
static inline void lp__ready_count(lp_pool *pool, unsigned priority, int change) {
    if (priority == LP_PRIORITY_NORMAL)
        return;
    lp__fetch_add(priority == LP_PRIORITY_HIGH ? &pool->urgent : &pool->background, (size_t)change,
                  LP_RELAXED);
    if (priority == LP_PRIORITY_BACKGROUND)
        lp__vacancy_watch(&pool->vacancies, change);
}

/* Moves what is in a thread's queues to the injectors. The thread is in no lp_join. */
void lp__ready_hand_over(lp__thread_state *thread);

/* Disposes of a stale entry that is still queued: at once if it is at the bottom of the thread's
 * own deque, and otherwise soon enough that stale entries cannot pile up. */
void lp__ready_retract(lp__thread_state *thread, lp__entry *entry);

/* lp__ready_retract, with the usual case inline. */
static inline void lp__task_retract(lp__thread_state *thread, lp_task *task, lp__entry *entry) {
    if (lp__ready_take_back(thread, entry))
        lp__task_release(task);
    else
        lp__ready_retract(thread, entry);
}

/* Drops what is left in the queues of a pool that is stopping. */
void lp__ready_sweep(lp_pool *pool);
