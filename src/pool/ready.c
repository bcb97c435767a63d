#include "pool/ready.h"

#include "pool/memory.h"
#include "pool/task.h"
#include "pool/topology.h"

/* Entries that move from a backlog to a deque at once, where thieves can take them one by one. */
#define BATCH 32

/* Every so many picks, a seat takes old work before its own newest, so that nothing starves. */
#define PICKS_PER_TURN 64

/* Stale entries that may be left in the inboxes before a seat clears them out. */
#define BURIED_ALLOWANCE 256

static lp__entry *entry_at(lp__link *link) {
    return LP_CONTAINER(link, lp__entry, link);
}

void lp__ready_wake(lp_pool *pool) {
    if (!lp__idle_wake_one(&pool->idle))
        lp__ring(&pool->helpers);
}

static void count_taken(lp_pool *pool, const lp__entry *entry) {
    if (entry->priority == LP_PRIORITY_HIGH)
        lp__fetch_sub(&pool->urgent, 1, LP_RELAXED);
}

static void drop_entry(lp_pool *pool, lp__entry *entry) {
    count_taken(pool, entry);
    lp__task_release(lp__entry_task(entry));
}

/* For a pool that was stopping a moment ago. It may have been reused since, so live entries stay.
 */
static void drop_stale(lp_pool *pool, lp__stack *inbox) {
    for (lp__link *link = lp__stack_take_in_order(inbox), *next; link; link = next) {
        next = link->next;
        if (lp__entry_is_stale(entry_at(link))) {
            drop_entry(pool, entry_at(link));
        } else {
            lp__stack_push(inbox, link);
            lp__ready_notify(pool);
        }
    }
}

static void push_on_inbox(lp_pool *pool, lp__entry *entry) {
    lp__stack *inbox = &pool->inbox[entry->priority];
    lp__prefetch(inbox); /* or the push would fetch it once to read and once to write */
    if (lp__self.heap)
        lp__store(&entry->hint, lp__trail_extend(&lp__self.heap->pushed, entry), LP_RELAXED);
    lp__stack_push(inbox, &entry->link);
    if (lp__pool_is_stopping(pool))
        drop_stale(pool, inbox);
    else
        lp__ready_notify(pool);
}

void lp__ready_push_shared(lp_pool *pool, lp__entry *entry) {
    if (entry->priority == LP_PRIORITY_HIGH)
        lp__fetch_add(&pool->urgent, 1, LP_RELAXED);
    push_on_inbox(pool, entry);
}

/* ---- Visiting the seats that may hold entries ---- */

/* Goes through the guests and the workers that are awake, since a sleeper's queues are empty. So a
 * search costs next to nothing more as sleepers are added. */
typedef struct scan {
    lp_pool *pool;
    uint32_t guests, workers;
    uint32_t words, word; /* how many are left to read, and the last one read */
    uint32_t rotation;
    uint64_t awake; /* of that word, rotated */
} scan;

/* Different values of `start` begin at different workers, which keeps thieves apart. */
static scan scan_seats(lp_pool *pool, uint32_t start) {
    /* seq_cst, both: against the stores that add a seat, which precede any push on it. */
    uint32_t workers = lp__load(&pool->worker_span, LP_SEQ_CST);
    uint32_t guests = lp__load(&pool->guest_seats, LP_SEQ_CST);
    uint32_t first = workers > 1 ? start % workers : 0;
    return (scan){pool, guests, workers, (workers + 63) / 64, first / 64 - 1, first % 64, 0};
}

static lp__seat *scan_next(scan *seats) {
    while (!seats->awake && seats->words) {
        seats->words--;
        if (++seats->word * 64 >= seats->workers)
            seats->word = 0;
        uint32_t in_word = seats->workers - seats->word * 64;
        uint64_t awake = ~lp__idle_sleepers(&seats->pool->idle, seats->word);
        if (in_word < 64)
            awake &= ((uint64_t)1 << in_word) - 1;
        seats->awake = awake >> seats->rotation | awake << (-seats->rotation & 63);
    }
    if (seats->awake) {
        uint32_t bit = ((uint32_t)__builtin_ctzll(seats->awake) + seats->rotation) % 64;
        seats->awake &= seats->awake - 1;
        return lp__seat_at(seats->pool, seats->word * 64 + bit);
    }
    return seats->guests ? lp__seat_at(seats->pool, LP_FIRST_GUEST + --seats->guests) : NULL;
}

static bool has_normal_work(lp__seat *seat) {
    lp__offer offer;
    return lp__deque_peek(&seat->deque, &offer) ||
           !lp__stack_is_empty(&seat->backlog[LP_PRIORITY_NORMAL]);
}

/* An entry that is on its way between two queues may be missed, but its mover notifies afterwards.
 */
bool lp__ready_has_work(lp_pool *pool) {
    for (int lane = 0; lane < LP_LANES; lane++)
        if (!lp__stack_is_empty(&pool->inbox[lane]))
            return true;
    scan seats = scan_seats(pool, 0);
    for (lp__seat *seat; (seat = scan_next(&seats));)
        if (has_normal_work(seat) || !lp__stack_is_empty(&seat->backlog[LP_PRIORITY_HIGH]))
            return true;
    return false;
}

/* ---- Taking from the inboxes and backlogs ---- */

static void prefetch_ahead(lp__link *link, unsigned lines) {
    lp__trail_prefetch(link, lp__load(&entry_at(link)->hint, LP_RELAXED), lines);
}

/* Turns a list around, and its hints with it. */
static lp__link *reverse(lp__link *list) {
    if (!list || !list->next)
        return list;
    lp__trail trail = {{0}, 0};
    lp__link *reversed = NULL;
    for (lp__link *next; list; reversed = list, list = next) {
        prefetch_ahead(list, 1);
        lp__store(&entry_at(list)->hint, lp__trail_extend(&trail, list), LP_RELAXED);
        next = list->next;
        list->next = reversed;
    }
    for (unsigned i = 0; i < LP_TRAIL_LENGTH; i++)
        lp__trail_prefetch(reversed, trail.lines[i], 2);
    return reversed;
}

/* Returns the list's first entry, moves up to `batch` - 1 more to the deque, which must be empty
 * for that, and leaves the rest as the seat's backlog, which must be empty too. */
static lp__entry *adopt_list(lp__seat *seat, lp__link *list, int batch) {
    if (!list)
        return NULL;
    lp__entry *taken[BATCH];
    int count = 1;
    taken[0] = entry_at(list);
    for (list = list->next; list && count < batch; list = list->next) {
        prefetch_ahead(list, 2);
        taken[count++] = entry_at(list);
    }
    count_taken(seat->pool, taken[0]);
    if (list)
        lp__stack_place(&seat->backlog[taken[0]->priority], list);

    /* Backwards, so that the owner pops them in their order. */
    for (int i = count - 1; i > 0; i--)
        if (!lp__deque_push(&seat->deque, (uintptr_t)taken[i] | LP_UNRELATED))
            lp__ready_push_shared(seat->pool, taken[i]);
    if (list || count > 1)
        lp__ready_notify(seat->pool);
    return taken[0];
}

static lp__entry *take_urgent(lp__seat *seat) {
    lp__link *list = lp__stack_take(&seat->backlog[LP_PRIORITY_HIGH]);
    scan seats = scan_seats(seat->pool, seat->number);
    for (lp__seat *other; !list && (other = scan_next(&seats));)
        list = lp__stack_take(&other->backlog[LP_PRIORITY_HIGH]);
    if (!list)
        list = lp__stack_take_in_order(&seat->pool->inbox[LP_PRIORITY_HIGH]);
    return adopt_list(seat, list, 1);
}

/* A guest is waiting for something, and a fairness turn is due, so neither holds back. */
static lp__link *take_inbox(lp__seat *seat, bool paced) {
    lp__stack *inbox = &seat->pool->inbox[LP_PRIORITY_NORMAL];
    const char *newest =
        !paced || lp__pace_allows_inbox(&seat->pace, seat->picks) ? lp__stack_hint(inbox) : NULL;
    if (!newest)
        return NULL;
    /* All that lies between here and the start of a lone task. */
    lp__prefetch(newest);
    lp__prefetch(newest + LP_CACHE_LINE);
    lp__prefetch(inbox);
    lp__prefetch(&seat->pool->idle);
    lp__link *list = lp__stack_take(inbox);
    if (paced && list)
        lp__pace_took_inbox(&seat->pace, seat->picks, !list->next);
    return reverse(list);
}

static lp__entry *take_shared(lp__seat *seat, int batch) {
    lp__link *list = lp__stack_take(&seat->backlog[LP_PRIORITY_NORMAL]);
    if (!list && seat->overdue) {
        list = lp__stack_take(&seat->overdue->backlog[LP_PRIORITY_NORMAL]);
        seat->overdue = NULL;
    }
    return adopt_list(
        seat, list ? list : take_inbox(seat, batch > 1 && seat->number < LP_FIRST_GUEST), batch);
}

/* ---- Stealing ---- */

static lp__entry *count_steal(lp__seat *thief, lp__entry *stolen) {
    if (stolen)
        lp__count_one(&thief->steals);
    return stolen;
}

static lp__seat *nearest_victim(lp__seat *thief) {
    uint32_t here = lp__load(&thief->place, LP_RELAXED);
    lp__seat *nearest = NULL;
    unsigned least = UINT32_MAX;
    thief->victim = thief->victim * 1664525u + 1013904223u;
    scan seats = scan_seats(thief->pool, thief->victim >> 16);
    for (lp__seat *seat; least > 0 && (seat = scan_next(&seats));) {
        if (seat == thief || !has_normal_work(seat))
            continue;
        unsigned distance = lp__place_distance(here, lp__load(&seat->place, LP_RELAXED));
        if (distance < least) {
            nearest = seat;
            least = distance;
        }
    }
    return nearest;
}

/* The thief's own queues are empty. It may come back with nothing while there is work. */
static lp__entry *steal(lp__seat *thief) {
    lp__seat *victim = lp__pace_allows_steal(&thief->pace) ? nearest_victim(thief) : NULL;
    if (!victim)
        return NULL;
    lp__link *list = lp__stack_take(&victim->backlog[LP_PRIORITY_NORMAL]);
    lp__entry *entry = adopt_list(thief, list, BATCH);
    lp__offer offer;
    if (!entry && lp__deque_peek(&victim->deque, &offer)) {
        lp__pace_give_grace(&thief->pace);
        if (lp__deque_top(&victim->deque) == offer.position &&
            lp__deque_take(&victim->deque, &offer))
            entry = lp__entry_of(offer.item);
    }
    lp__pace_stole(&thief->pace);
    return count_steal(thief, entry);
}

lp__entry *lp__ready_steal(lp__seat *thief) {
    uintptr_t item = 0;
    scan seats = scan_seats(thief->pool, thief->number);
    for (lp__seat *seat; !item && (seat = scan_next(&seats));)
        if (seat != thief)
            item = lp__deque_steal(&seat->deque);
    return count_steal(thief, lp__entry_of(item));
}

/* ---- Fairness ---- */

/* The oldest entry of a deque, if nobody has taken one from that end since the seat's last turn. */
static lp__entry *take_own_oldest(lp__seat *seat) {
    int64_t top = lp__deque_top(&seat->deque);
    bool stuck = top == seat->top_at_last_turn;
    seat->top_at_last_turn = top;
    return stuck ? lp__entry_of(lp__deque_steal(&seat->deque)) : NULL;
}

/* Looks after one other seat, whose owner may be stuck in a long task. Each gets its turn. */
static lp__entry *take_others_oldest(lp__seat *seat) {
    lp__seat *last = lp__seat_at(seat->pool, seat->turn);
    lp__seat *other = lp__seat_next(seat->pool, last);
    if (!other)
        other = lp__seat_next(seat->pool, NULL);
    if (!lp__stack_is_empty(&other->backlog[LP_PRIORITY_NORMAL]) && other != seat) {
        if (seat->overdue)
            return NULL; /* it keeps its turn until we can note it */
        seat->overdue = other;
    }
    seat->turn = other->number;
    return other == seat ? NULL : count_steal(seat, lp__entry_of(lp__deque_steal(&other->deque)));
}

static lp__entry *take_old_work(lp__seat *seat) {
    seat->picks_at_last_turn = seat->picks;
    switch (seat->turns++ % 4) {
    case 1:
        return take_own_oldest(seat);
    case 3:
        return take_others_oldest(seat);
    default:
        return take_shared(seat, 1);
    }
}

static lp__entry *find(lp__seat *seat, lp__entry *next) {
    lp__entry *entry = lp__ready_has_urgent(seat->pool) ? take_urgent(seat) : NULL;
    if (!entry && next && next->priority == LP_PRIORITY_HIGH)
        return next;
    if (!entry && seat->picks - seat->picks_at_last_turn >= PICKS_PER_TURN)
        entry = take_old_work(seat);
    if (entry)
        lp__ready_push_child(seat, next);
    if (!entry)
        entry = next ? next : lp__entry_of(lp__deque_pop(&seat->deque));
    if (!entry)
        entry = take_shared(seat, BATCH);
    return entry ? entry : steal(seat);
}

lp__entry *lp__ready_find(lp__seat *seat, lp__entry *next) {
    lp__entry *entry = find(seat, next);
    seat->picks += entry != NULL;
    return entry;
}

void lp__ready_hand_over(lp__seat *seat) {
    lp_pool *pool = seat->pool;
    for (uintptr_t item; (item = lp__deque_steal(&seat->deque));)
        lp__ready_push_shared(pool, lp__entry_of(item));
    for (int lane = 0; lane < LP_LANES; lane++) {
        for (lp__link *link = lp__stack_take(&seat->backlog[lane]), *next; link; link = next) {
            next = link->next;
            push_on_inbox(pool, entry_at(link));
        }
    }
}

/* ---- Stale entries ---- */

/* Moves a lane's live entries to the seat's backlog, in their order, and returns their number. */
static size_t clear_out(lp__seat *seat, int lane) {
    lp__link *lists[] = {lp__stack_take(&seat->backlog[lane]),
                         lp__stack_take_in_order(&seat->pool->inbox[lane])};
    lp__link live = {NULL}, *last = &live, *stale = NULL;
    size_t count = 0;
    for (int i = 0; i < 2; i++) {
        for (lp__link *link = lists[i], *next; link; link = next) {
            next = link->next;
            if (lp__entry_is_stale(entry_at(link))) {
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
        lp__stack_place(&seat->backlog[lane], live.next);
        lp__ready_notify(seat->pool);
    }
    for (lp__link *next; stale; stale = next) {
        next = stale->next;
        drop_entry(seat->pool, entry_at(stale));
    }
    return count;
}

/* While every thread is inside a wait, nobody drains the inboxes. Each clear-out is paid for by at
 * least as many buried entries as the previous one found alive. */
static void note_buried(lp__seat *seat) {
    if (++seat->buried < seat->buried_limit + BURIED_ALLOWANCE)
        return;
    seat->buried = 0;
    seat->buried_limit = clear_out(seat, LP_PRIORITY_HIGH);
    seat->buried_limit += clear_out(seat, LP_PRIORITY_NORMAL);
}

void lp__ready_retract(lp__seat *seat, lp__entry *entry) {
    lp__deque *deque = &seat->deque;
    int64_t last = lp__deque_bottom(deque) - 1;
    int64_t position = last - ((uint32_t)last - lp__load(&entry->hint, LP_RELAXED));
    if (lp__entry_of(lp__deque_look(deque, position)) != entry) {
        note_buried(seat);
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
    for (lp__seat *seat = NULL; (seat = lp__seat_next(pool, seat));)
        lp__ready_hand_over(seat);
    for (int lane = 0; lane < LP_LANES; lane++)
        drop_stale(pool, &pool->inbox[lane]);
}
