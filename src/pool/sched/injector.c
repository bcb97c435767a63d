#include "pool/sched/injector.h"

#include "base/prefetch.h"
#include "pool/sched/ready.h"

static void prefetch_ahead(lp__link *link, unsigned lines) {
    lp__hint_prefetch(link, lp__load(&lp__entry_at(link)->hint, LP_RELAXED), lines);
}

/* Turns a list around, and its hints with it. */
static lp__link *reverse(lp__link *list) {
    if (!list || !list->next)
        return list;
    lp__hint_history history = {{0}, 0};
    lp__link *reversed = NULL;
    for (lp__link *next; list; reversed = list, list = next) {
        prefetch_ahead(list, 1);
        lp__store(&lp__entry_at(list)->hint, lp__hint_next(&history, list), LP_RELAXED);
        next = list->next;
        list->next = reversed;
    }
    for (unsigned i = 0; i < LP_HINT_DISTANCE; i++)
        lp__hint_prefetch(reversed, history.lines[i], 2);
    return reversed;
}

lp__entry *lp__injector_adopt(lp__thread_state *thread, lp__link *list, int batch) {
    if (!list)
        return NULL;
    lp__entry *taken[LP_ADOPTED_ENTRIES];
    int count = 1;
    taken[0] = lp__entry_at(list);
    for (list = list->next; list && count < batch; list = list->next) {
        prefetch_ahead(list, 2);
        taken[count++] = lp__entry_at(list);
    }
    lp__ready_count(thread->pool, taken[0]->priority, -1);
    if (list)
        lp__stack_place(&thread->overflow[taken[0]->priority], list);

    /* Backwards, so that the owner pops them in their order. */
    for (int i = count - 1; i > 0; i--)
        if (!lp__deque_push(&thread->deque, (uintptr_t)taken[i] | LP_UNRELATED))
            lp__ready_push_shared(thread->pool, taken[i]);
    if (list || count > 1)
        lp__ready_notify(thread->pool);
    return taken[0];
}

lp__entry *lp__injector_take_counted(lp__thread_state *thread, lp_priority priority) {
    if (!lp__load(priority == LP_PRIORITY_HIGH ? &thread->pool->urgent : &thread->pool->background,
                  LP_RELAXED))
        return NULL;
    lp__link *list = lp__stack_take(&thread->overflow[priority]);
    for (lp__thread_state *other = lp__awake_from(thread->pool, 0); other && !list;
         other = lp__awake_from(thread->pool, other->number + 1))
        list = lp__stack_take(&other->overflow[priority]);
    if (!list)
        list = lp__stack_take_in_order(&thread->pool->injector[priority]);
    return lp__injector_adopt(thread, list, 1);
}

static lp__link *take_injector(lp__thread_state *thread, bool backs_off) {
    lp__stack *injector = &thread->pool->injector[LP_PRIORITY_NORMAL];
    const char *newest = !backs_off || lp__backoff_allows_injector(
                                           &thread->backoff, &thread->pool->hold, thread->picks)
                             ? lp__stack_hint(injector)
                             : NULL;
    if (!newest)
        return NULL;
    /* All that lies between here and the start of a lone task. */
    lp__prefetch(newest);
    lp__prefetch(newest + LP_CACHE_LINE);
    lp__prefetch(injector);
    lp__prefetch(&thread->pool->idle);
    lp__link *list = lp__stack_take(injector);
    if (backs_off && list)
        lp__backoff_took_injector(&thread->backoff, &thread->pool->hold, thread->picks,
                                  !list->next);
    return reverse(list);
}

lp__entry *lp__injector_take(lp__thread_state *thread, int batch) {
    lp__link *list = lp__stack_take(&thread->overflow[LP_PRIORITY_NORMAL]);
    if (!list && thread->overdue) {
        list = lp__stack_take(&thread->overdue->overflow[LP_PRIORITY_NORMAL]);
        thread->overdue = NULL;
    }
    return lp__injector_adopt(
        thread,
        list ? list : take_injector(thread, batch > 1 && thread->number < LP_FIRST_EXTERNAL),
        batch);
}
