#include "pool/sched/ready.h"

#include "pool/task/memory.h"

void lp__ready_tell_waiters(lp__thread_state *thread) {
    lp__notify(&thread->waiters);
}

LP_RARE void lp__ready_wake(lp_pool *pool) {
    if (lp__idle_wake_one(&pool->idle))
        return;
    if (lp__ready_has_background(pool) || lp__load(&pool->dealt, LP_RELAXED) & LP_CAPPED_WORKSHARES)
        lp__flag_raise(&pool->foreground_may_wait);
    if (!lp__spares_summon(pool))
        lp__notify(&pool->helpers);
}

static void drop_entry(lp_pool *pool, lp__entry *entry) {
    lp__ready_count(pool, entry->priority, -1);
    lp__task_release(lp__entry_task(entry));
}

/* For a pool that was stopping a moment ago. It may have been reused since, so live entries
 * stay. */
static LP_RARE void drop_stale(lp_pool *pool, lp__stack *injector) {
    for (lp__link *link = lp__stack_take_in_order(injector), *next; link; link = next) {
        next = link->next;
        if (lp__entry_is_stale(lp__entry_at(link))) {
            drop_entry(pool, lp__entry_at(link));
        } else {
            lp__stack_push(injector, link);
            lp__ready_notify(pool);
        }
    }
}

static inline void push_on_injector(lp_pool *pool, lp__entry *entry) {
    lp__stack *injector = &pool->injector[entry->priority];
    lp__prefetch(injector); /* or the push would fetch it once to read and once to write */
    if (lp__own_heap)
        lp__store(&entry->hint, lp__hint_next(&lp__own_heap->pushed, entry), LP_RELAXED);
    lp__stack_push(injector, &entry->link);
    if (lp__pool_is_stopping(pool))
        drop_stale(pool, injector);
    else
        lp__ready_notify(pool);
}

LP_RARE void lp__ready_list_member(lp__entry *entry) {
    entry->is_unlisted = false;
    lp__group_list(lp__entry_task(entry));
}

void lp__ready_push_shared(lp_pool *pool, lp__entry *entry) {
    if (entry->is_unlisted)
        lp__ready_list_member(entry);
    lp__ready_count(pool, entry->priority, 1);
    push_on_injector(pool, entry);
}

void lp__ready_hand_over(lp__thread_state *thread) {
    lp_pool *pool = thread->pool;
    for (uintptr_t item; (item = lp__deque_steal(&thread->deque));)
        lp__ready_push_shared(pool, lp__entry_of(item));
    for (int priority = 0; priority < LP_PRIORITIES; priority++) {
        for (lp__link *link = lp__stack_take(&thread->overflow[priority]), *next; link;
             link = next) {
            next = link->next;
            push_on_injector(pool, lp__entry_at(link));
        }
    }
}

/* ---- Stale entries ---- */

/* Moves a priority's live entries to the thread's overflow list, in their order, and returns their
 * number. */
static size_t clear_out(lp__thread_state *thread, int priority) {
    lp__link *lists[] = {lp__stack_take(&thread->overflow[priority]),
                         lp__stack_take_in_order(&thread->pool->injector[priority])};
    lp__link live = {NULL}, *last = &live, *stale = NULL;
    size_t count = 0;
    for (int i = 0; i < 2; i++) {
        for (lp__link *link = lists[i], *next; link; link = next) {
            next = link->next;
            if (lp__entry_is_stale(lp__entry_at(link))) {
                link->next = stale;
                stale = link;
            } else {
                last = last->next = link;
                count++;
            }
        }
    }
    last->next = NULL;
    if (count) {
        lp__stack_place(&thread->overflow[priority], live.next);
        lp__ready_notify(thread->pool);
    }
    for (lp__link *next; stale; stale = next) {
        next = stale->next;
        drop_entry(thread->pool, lp__entry_at(stale));
    }
    return count;
}

/* While every thread is inside a wait, nobody drains the injectors. Each clear-out is paid for by
 * at least as many stale entries as the previous one found alive. */
static void note_stale(lp__thread_state *thread) {
    if (++thread->stale < thread->stale_limit + LP_STALE_ALLOWANCE)
        return;
    thread->stale = 0;
    thread->stale_limit = 0;
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        thread->stale_limit += clear_out(thread, priority);
}

void lp__ready_retract(lp__thread_state *thread, lp__entry *entry) {
    lp__deque *deque = &thread->deque;
    int64_t last = lp__deque_bottom(deque) - 1;
    int64_t position = last - ((uint32_t)last - lp__load(&entry->hint, LP_RELAXED));
    if (lp__entry_of(lp__deque_look(deque, position)) != entry) {
        note_stale(thread);
        return;
    }
    lp__deque_mark(deque, position, LP_STALE);
    while (lp__deque_look(deque, lp__deque_bottom(deque) - 1) & LP_STALE) {
        lp__entry *stale = lp__entry_of(lp__deque_pop(deque));
        if (stale)
            lp__task_release(lp__entry_task(stale));
    }
}

void lp__ready_sweep(lp_pool *pool) {
    for (lp__thread_state *thread = NULL; (thread = lp__thread_next(pool, thread));)
        lp__ready_hand_over(thread);
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        drop_stale(pool, &pool->injector[priority]);
}
