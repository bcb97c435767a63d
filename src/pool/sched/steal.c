#include "pool/sched/steal.h"

#include "base/os/place.h"
#include "pool/sched/injector.h"
#include "pool/sched/ready.h"

/* An entry that is on its way between two queues may be missed, but its mover notifies afterwards.
 * An overflow list may be of any length, so it counts as enough. */
static size_t count_work(lp_pool *pool, size_t enough, int priorities, uint64_t workshares) {
    size_t work = 0;
    for (int priority = 0; priority < priorities; priority++)
        work += !lp__stack_is_empty(&pool->injector[priority]);
    uint64_t dealt = lp__dealt_loops(pool) & workshares;
    for (; dealt && work < enough; dealt &= dealt - 1)
        work += lp__workshare_unclaimed(lp__workshare_at(pool, (unsigned)__builtin_ctzll(dealt)),
                                        enough);
    for (lp__thread_state *thread = lp__awake_from(pool, 0); thread && work < enough;
         thread = lp__awake_from(pool, thread->number + 1)) {
        work += lp__deque_size(&thread->deque);
        for (int priority = 0; priority < priorities; priority++)
            work += lp__stack_is_empty(&thread->overflow[priority]) ? 0 : enough;
    }
    return work < enough ? work : enough;
}

size_t lp__pool_work(lp_pool *pool, size_t enough) {
    return count_work(pool, enough, LP_PRIORITIES, ~LP_CAPPED_WORKSHARES);
}

size_t lp__foreground_work(lp_pool *pool, size_t enough) {
    return count_work(pool, enough, LP_PRIORITY_BACKGROUND,
                      LP_NORMAL_WORKSHARES | LP_URGENT_WORKSHARES);
}

lp__entry *lp__find_dealt(lp__thread_state *thread, uint64_t kinds, bool samples) {
    uint32_t own = lp__slot_number(thread);
    /* One search samples each kind. With one count, each would get only some of the rounds. */
    uint32_t *round =
        &thread->rounds[(kinds == LP_URGENT_WORKSHARES) + 2 * (kinds == LP_BACKGROUND_WORKSHARES)];
    for (uint64_t dealt = lp__dealt_loops(thread->pool) & kinds; dealt; dealt &= dealt - 1) {
        lp__workshare *share = lp__workshare_at(thread->pool, (unsigned)__builtin_ctzll(dealt));
        __builtin_prefetch(&share->width);
        lp__range_slot *slot = own < share->capacity ? &share->slots[own] : NULL;
        if (!slot || !lp__range_size(&slot->range))
            slot = samples ? lp__workshare_sample(share, *round) : NULL;
        if (slot) {
            thread->found.share = share;
            thread->found.slot = slot;
            return &thread->found.entry;
        }
    }
    *round += samples;
    return NULL;
}

static bool has_normal_work(lp__thread_state *thread) {
    return lp__deque_size(&thread->deque) ||
           !lp__stack_is_empty(&thread->overflow[LP_PRIORITY_NORMAL]);
}

/* Goes on from the last round's last probe, and returns the nearest of those that have work. The
 * further away a thread is, the more rounds must have failed before it is robbed. */
static lp__thread_state *find_victim(lp__thread_state *thief, uint32_t probes) {
    uint32_t here = lp__load(&thief->place, LP_RELAXED), probed = 0;
    uint32_t limit = probes > LP_PROBES ? UINT32_MAX : thief->backoff.empty_rounds + 1;
    uint32_t start = thief->victim, wraps = 0;
    lp__thread_state *nearest = NULL;
    for (; probed < probes && limit > 0; probed++) {
        lp__thread_state *other = lp__awake_around(thief->pool, thief->victim);
        /* The round ends by the numbers, since its first thread may have slept or left since. */
        wraps += other && other->number < thief->victim;
        if (!other || wraps > 1 || (wraps && other->number >= start))
            break;
        thief->victim = other->number + 1;
        if (other == thief || !has_normal_work(other))
            continue;
        unsigned distance = lp__place_distance(here, lp__load(&other->place, LP_RELAXED));
        if (distance < limit) {
            nearest = other;
            limit = distance;
        }
    }
    if (!nearest)
        lp__backoff_found_nothing(&thief->backoff, probed - (probed > 0));
    return nearest;
}

/* Leaves the owner time to take the entry back. False if the entry has gone meanwhile. */
static bool give_grace(lp__thread_state *thief, lp__deque *deque, const lp__offer *offer) {
    bool is_young = offer->item & LP_YOUNG;
    if (!is_young && !thief->backoff.patience_ns)
        return true;
    uint64_t start = lp__rough_ns(), grace = is_young ? lp__dealing_ns(thief->pool) : LP_GRACE_NS;
    for (uint64_t look = LP_GRACE_NS; look < 2 * grace; look *= 2) {
        while (lp__rough_ns() - start < (look < grace ? look : grace))
            lp__cpu_relax();
        if (lp__deque_top(deque) != offer->position)
            return false;
    }
    return true;
}

lp__entry *lp__steal(lp__thread_state *thief, bool everywhere) {
    lp__thread_state *victim = find_victim(thief, everywhere ? UINT32_MAX : LP_PROBES);
    if (!victim)
        return NULL;
    lp__link *list = lp__stack_take(&victim->overflow[LP_PRIORITY_NORMAL]);
    lp__entry *entry = lp__injector_adopt(thief, list, LP_ADOPTED_ENTRIES);
    lp__offer offer;
    if (!entry && lp__deque_peek(&victim->deque, &offer) &&
        give_grace(thief, &victim->deque, &offer)) {
        if (!lp__deque_take(&victim->deque, &offer))
            return NULL; /* another thief has won, which says nothing about the work */
        entry = lp__entry_of(offer.item);
    }
    if (entry)
        thief->victim = victim->number; /* it may have more */
    thief->backoff.stolen_at = lp__rough_ns();
    return lp__count_steal(thief, entry);
}

bool lp__steal_aside(lp__thread_state *victim, const lp__offer *offer, int64_t from) {
    int64_t newest = lp__deque_bottom(&victim->deque) - 1;
    if (offer->item & LP_HALF || newest <= offer->position || newest < from ||
        lp__deque_look(&victim->deque, newest) & LP_UNRELATED)
        return false;
    if (lp__deque_take(&victim->deque, offer))
        lp__ready_push_shared(victim->pool, lp__entry_of(offer->item));
    return true;
}

lp__entry *lp__steal_nested(lp__thread_state *thief) {
    for (lp__thread_state *victim = lp__awake_from(thief->pool, 0); victim;
         victim = lp__awake_from(thief->pool, victim->number + 1)) {
        for (lp__offer offer; victim != thief && lp__deque_peek(&victim->deque, &offer);) {
            if (!(offer.item & LP_UNRELATED) && lp__deque_take(&victim->deque, &offer))
                return lp__count_steal(thief, lp__entry_of(offer.item));
            if (offer.item & LP_UNRELATED && !lp__steal_aside(victim, &offer, 0))
                break;
        }
    }
    return NULL;
}
