#include "pool/sched/find.h"

#include "base/prefetch.h"
#include "base/topology.h"
#include "pool/sched/ready.h"

/* ---- Visiting the threads that may hold entries ---- */

/* Goes through the external threads and the workers that are awake, since a sleeper's queues are
 * empty. So a search costs next to nothing more as sleepers are added. */
typedef struct scan {
    lp_pool *pool;
    uint32_t externals, workers;
    uint32_t words, word; /* how many are left to read, and the last one read */
    uint32_t rotation;
    uint64_t awake; /* of that word, rotated */
} scan;

/* Different values of `start` begin at different workers, which keeps thieves apart. */
static scan scan_states(lp_pool *pool, uint32_t start) {
    /* seq_cst, both: against the stores that add a thread, which precede any push on it. */
    uint32_t workers = lp__load(&pool->worker_span, LP_SEQ_CST);
    uint32_t externals = lp__load(&pool->externals, LP_SEQ_CST);
    uint32_t first = workers > 1 ? start % workers : 0;
    return (scan){pool, externals, workers, (workers + 63) / 64, first / 64 - 1, first % 64, 0};
}

static lp__thread_state *scan_next(scan *states) {
    while (!states->awake && states->words) {
        states->words--;
        if (++states->word * 64 >= states->workers)
            states->word = 0;
        uint32_t in_word = states->workers - states->word * 64;
        uint64_t awake = ~lp__idle_sleepers(&states->pool->idle, states->word);
        if (in_word < 64)
            awake &= ((uint64_t)1 << in_word) - 1;
        states->awake = awake >> states->rotation | awake << (-states->rotation & 63);
    }
    if (states->awake) {
        uint32_t bit = ((uint32_t)__builtin_ctzll(states->awake) + states->rotation) % 64;
        states->awake &= states->awake - 1;
        return lp__thread_at(states->pool, states->word * 64 + bit);
    }
    return states->externals ? lp__thread_at(states->pool, LP_FIRST_EXTERNAL + --states->externals)
                             : NULL;
}

static bool has_normal_work(lp__thread_state *thread) {
    lp__offer offer;
    return lp__deque_peek(&thread->deque, &offer) ||
           !lp__stack_is_empty(&thread->overflow[LP_PRIORITY_NORMAL]);
}

/* An entry that is on its way between two queues may be missed, but its mover notifies
 * afterwards. */
bool lp__pool_has_work(lp_pool *pool) {
    for (int priority = 0; priority < LP_PRIORITIES; priority++)
        if (!lp__stack_is_empty(&pool->injector[priority]))
            return true;
    scan states = scan_states(pool, 0);
    for (lp__thread_state *thread; (thread = scan_next(&states));)
        if (has_normal_work(thread) || !lp__stack_is_empty(&thread->overflow[LP_PRIORITY_HIGH]))
            return true;
    return false;
}

/* ---- Taking from the injectors and overflow lists ---- */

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

/* Returns the list's first entry, moves up to `batch` - 1 more to the deque, which must be empty
 * for that, and leaves the rest as the thread's overflow list, which must be empty too. */
static lp__entry *adopt_list(lp__thread_state *thread, lp__link *list, int batch) {
    if (!list)
        return NULL;
    lp__entry *taken[LP_ADOPTED_ENTRIES];
    int count = 1;
    taken[0] = lp__entry_at(list);
    for (list = list->next; list && count < batch; list = list->next) {
        prefetch_ahead(list, 2);
        taken[count++] = lp__entry_at(list);
    }
    lp__ready_count_taken(thread->pool, taken[0]);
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

static lp__entry *take_urgent(lp__thread_state *thread) {
    lp__link *list = lp__stack_take(&thread->overflow[LP_PRIORITY_HIGH]);
    scan states = scan_states(thread->pool, thread->number);
    for (lp__thread_state *other; !list && (other = scan_next(&states));)
        list = lp__stack_take(&other->overflow[LP_PRIORITY_HIGH]);
    if (!list)
        list = lp__stack_take_in_order(&thread->pool->injector[LP_PRIORITY_HIGH]);
    return adopt_list(thread, list, 1);
}

/* Only a searching worker backs off: an external thread waits, and a fairness turn is overdue. */
static lp__link *take_injector(lp__thread_state *thread, bool backs_off) {
    lp__stack *injector = &thread->pool->injector[LP_PRIORITY_NORMAL];
    const char *newest = !backs_off || lp__backoff_allows_injector(&thread->backoff, thread->picks)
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
        lp__backoff_took_injector(&thread->backoff, thread->picks, !list->next);
    return reverse(list);
}

static lp__entry *take_shared(lp__thread_state *thread, int batch) {
    lp__link *list = lp__stack_take(&thread->overflow[LP_PRIORITY_NORMAL]);
    if (!list && thread->overdue) {
        list = lp__stack_take(&thread->overdue->overflow[LP_PRIORITY_NORMAL]);
        thread->overdue = NULL;
    }
    return adopt_list(thread,
                      list ? list
                           : take_injector(thread, batch > 1 && thread->number < LP_FIRST_EXTERNAL),
                      batch);
}

/* ---- Stealing ---- */

static lp__entry *count_steal(lp__thread_state *thief, lp__entry *stolen) {
    if (stolen)
        lp__count_one(&thief->steals);
    return stolen;
}

static lp__thread_state *nearest_victim(lp__thread_state *thief) {
    uint32_t here = lp__load(&thief->place, LP_RELAXED);
    lp__thread_state *nearest = NULL;
    unsigned least = UINT32_MAX;
    thief->victim = thief->victim * 1664525u + 1013904223u;
    scan states = scan_states(thief->pool, thief->victim >> 16);
    for (lp__thread_state *thread; least > 0 && (thread = scan_next(&states));) {
        if (thread == thief || !has_normal_work(thread))
            continue;
        unsigned distance = lp__place_distance(here, lp__load(&thread->place, LP_RELAXED));
        if (distance < least) {
            nearest = thread;
            least = distance;
        }
    }
    return nearest;
}

/* The thief's own queues are empty. It may come back with nothing while there is work. */
static lp__entry *steal(lp__thread_state *thief) {
    lp__thread_state *victim =
        lp__backoff_allows_steal(&thief->backoff) ? nearest_victim(thief) : NULL;
    if (!victim)
        return NULL;
    lp__link *list = lp__stack_take(&victim->overflow[LP_PRIORITY_NORMAL]);
    lp__entry *entry = adopt_list(thief, list, LP_ADOPTED_ENTRIES);
    lp__offer offer;
    if (!entry && lp__deque_peek(&victim->deque, &offer)) {
        lp__backoff_give_grace(&thief->backoff);
        if (lp__deque_top(&victim->deque) == offer.position &&
            lp__deque_take(&victim->deque, &offer))
            entry = lp__entry_of(offer.item);
    }
    lp__backoff_stole(&thief->backoff);
    return count_steal(thief, entry);
}

lp__entry *lp__steal_oldest(lp__thread_state *thief) {
    uintptr_t item = 0;
    scan states = scan_states(thief->pool, thief->number);
    for (lp__thread_state *thread; !item && (thread = scan_next(&states));)
        if (thread != thief)
            item = lp__deque_steal(&thread->deque);
    return count_steal(thief, lp__entry_of(item));
}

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
    lp__thread_state *last = lp__thread_at(thread->pool, thread->turn);
    lp__thread_state *other = lp__thread_next(thread->pool, last);
    if (!other)
        other = lp__thread_next(thread->pool, NULL);
    if (!lp__stack_is_empty(&other->overflow[LP_PRIORITY_NORMAL]) && other != thread) {
        if (thread->overdue)
            return NULL; /* it keeps its turn until we can note it */
        thread->overdue = other;
    }
    thread->turn = other->number;
    return other == thread ? NULL
                           : count_steal(thread, lp__entry_of(lp__deque_steal(&other->deque)));
}

static lp__entry *take_old_work(lp__thread_state *thread) {
    thread->picks_at_last_turn = thread->picks;
    switch (thread->turns++ % 4) {
    case 1:
        return take_own_oldest(thread);
    case 3:
        return take_others_oldest(thread);
    default:
        return take_shared(thread, 1);
    }
}

static lp__entry *find(lp__thread_state *thread, lp__entry *next) {
    lp__entry *entry = lp__ready_has_urgent(thread->pool) ? take_urgent(thread) : NULL;
    if (!entry && next && next->priority == LP_PRIORITY_HIGH)
        return next;
    if (!entry && thread->picks - thread->picks_at_last_turn >= LP_PICKS_PER_TURN)
        entry = take_old_work(thread);
    if (entry)
        lp__ready_push_child(thread, next);
    if (!entry)
        entry = next ? next : lp__entry_of(lp__deque_pop(&thread->deque));
    if (!entry)
        entry = take_shared(thread, LP_ADOPTED_ENTRIES);
    return entry ? entry : steal(thread);
}

lp__entry *lp__find_entry(lp__thread_state *thread, lp__entry *next) {
    lp__entry *entry = find(thread, next);
    thread->picks += entry != NULL;
    return entry;
}
