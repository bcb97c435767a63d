/* The ready queues of a pool: putting entries in, and choosing which to take out.
 *
 * A thread with a seat pushes on its own deque. Other threads, a full deque and high priority use
 * the pool's inboxes. A seat takes an inbox whole, moves a few entries to its deque, and leaves the
 * rest as its backlog, which any other seat may take over. */
#ifndef LP_POOL_READY_H
#define LP_POOL_READY_H

#include "pool/scheduler.h"

static inline lp__entry *lp__entry_of(uintptr_t item) {
    return (lp__entry *)(item & ~(uintptr_t)(LP_UNRELATED | LP_STALE));
}

static inline bool lp__ready_has_sleeper(lp_pool *pool) {
    return lp__idle_first_asleep(&pool->idle) >= 0 || lp__is_watched(&pool->helpers);
}

void lp__ready_wake(lp_pool *pool);

/* Follows every push: makes sure that some thread will look, if any is free. */
static inline void lp__ready_notify(lp_pool *pool) {
    if (lp__idle_searchers(&pool->idle) == 0 && lp__ready_has_sleeper(pool))
        lp__ready_wake(pool);
}

/* False if the deque is full. */
static inline bool lp__ready_push_local(lp__seat *seat, lp__entry *entry, uintptr_t marks) {
    if (seat->helping_anything)
        marks = LP_UNRELATED;
    lp__store(&entry->hint, (uint32_t)lp__deque_bottom(&seat->deque), LP_RELAXED);
    if (!lp__deque_push(&seat->deque, (uintptr_t)entry | marks))
        return false;
    if (!marks)
        lp__ring(&seat->watchers);
    lp__ready_notify(seat->pool);
    return true;
}

void lp__ready_push_shared(lp_pool *pool, lp__entry *entry);

/* `seat` is the caller's seat in any pool, or NULL. The entry may be run and freed at once. */
static inline void lp__ready_push(lp_pool *pool, lp__seat *seat, lp__entry *entry,
                                  uintptr_t marks) {
    if (!seat || seat->pool != pool || entry->priority != LP_PRIORITY_NORMAL ||
        !lp__ready_push_local(seat, entry, marks))
        lp__ready_push_shared(pool, entry);
}

/* Queues what a finish returned, if anything. It was not submitted by the work on our stack. */
static inline void lp__ready_push_child(lp__seat *seat, lp__entry *child) {
    if (child)
        lp__ready_push(seat->pool, seat, child, LP_UNRELATED);
}

/* The usual case of lp__ready_retract: true if the entry was the newest, and is now the caller's.
 */
static inline bool lp__ready_take_back(lp__seat *seat, const lp__entry *entry) {
    lp__deque *deque = &seat->deque;
    int64_t last = lp__deque_bottom(deque) - 1;
    return lp__entry_of(lp__deque_look(deque, last)) == entry &&
           !(lp__deque_look(deque, last - 1) & LP_STALE) && lp__deque_pop(deque);
}

static inline bool lp__ready_has_urgent(lp_pool *pool) {
    return lp__load(&pool->urgent, LP_RELAXED) != 0;
}

/* Picks the next entry for a thread that may run anything, or NULL. `next` is a child that the seat
 * has just readied, or NULL; it is either returned or queued. */
lp__entry *lp__ready_find(lp__seat *seat, lp__entry *next);

/* The oldest entry of some other seat's deque, or NULL if they are all empty. */
lp__entry *lp__ready_steal(lp__seat *thief);

/* The pause between two finds of a search. It ends early if a task comes in from outside. */
static inline void lp__ready_linger(lp__seat *seat) {
    lp__stack *inbox = &seat->pool->inbox[LP_PRIORITY_NORMAL];
    for (int i = 0; i < LP_LINGER_PAUSES && (seat->pace.inbox_held_until || !lp__stack_hint(inbox));
         i++)
        lp__cpu_relax();
}

/* The last look before sleeping: true if any queue of the pool has an entry. */
bool lp__ready_has_work(lp_pool *pool);

/* Moves what is in a seat's queues to the inboxes. The seat's owner is in no lp_join. */
void lp__ready_hand_over(lp__seat *seat);

/* Disposes of a stale entry that is still queued: at once if it is at the bottom of the seat's own
 * deque, and otherwise soon enough that stale entries cannot pile up. */
void lp__ready_retract(lp__seat *seat, lp__entry *entry);

/* Drops what is left in the queues of a pool that is stopping. */
void lp__ready_sweep(lp_pool *pool);

#endif
