/* Slot indices, handed out on the first lp_slot() so that other work pays nothing for them.
 *
 * A worker keeps its slot. A guest keeps it until it leaves the pool, or until it sleeps in a wait
 * while another thread is seeking one. There are fewer workers than slots, so some slot always
 * comes free. Every access is seq_cst: each side writes one of the bits, the count or the watchers
 * and then reads another. The bits also pass the scratch memory from one holder to the next. */
#include "pool/scheduler.h"

static bool try_slot(lp_pool *pool, int slot) {
    uint64_t bit = (uint64_t)1 << slot % 64;
    LP_ATOMIC(uint64_t) *word = &pool->slots_taken[slot / 64];
    return !(lp__load(word, LP_SEQ_CST) & bit) && !(lp__fetch_or(word, bit, LP_SEQ_CST) & bit);
}

/* Prefers the seat's last slot, whose scratch memory is probably near. */
static bool take_slot(lp__seat *seat) {
    int slots = (int)seat->pool->slots, slot = seat->last_slot;
    if (slot >= slots || !try_slot(seat->pool, slot)) {
        for (slot = 0; slot < slots && !try_slot(seat->pool, slot); slot++) {
        }
        if (slot == slots)
            return false;
    }
    seat->slot = seat->last_slot = slot;
    return true;
}

static void seek_slot(lp__seat *seat) {
    lp_pool *pool = seat->pool;
    unsigned bell = lp__own_bell();
    lp__fetch_add(&pool->slot_seekers, 1, LP_SEQ_CST);
    lp__ring(&pool->slot_holders_asleep);
    for (;;) {
        uint32_t ticket = lp__bell_ticket(bell);
        lp__watch(&pool->slot_seekers_asleep, bell);
        if (take_slot(seat))
            break;
        lp__sleep(ticket, LP_FOREVER);
    }
    lp__fetch_sub(&pool->slot_seekers, 1, LP_SEQ_CST);
}

int lp_slot(void) {
    if (!lp__self.frame)
        return LP_ERR_STATE;
    lp__seat *seat = lp__self.frame->seat;
    if (seat->slot < 0 && !take_slot(seat))
        seek_slot(seat);
    return seat->slot;
}

void lp__slot_release(lp__seat *seat) {
    if (seat->slot < 0)
        return;
    lp_pool *pool = seat->pool;
    LP_PAUSE("slot.release");
    lp__fetch_and(&pool->slots_taken[seat->slot / 64], ~((uint64_t)1 << seat->slot % 64),
                  LP_SEQ_CST);
    seat->slot = -1;
    lp__ring(&pool->slot_seekers_asleep);
}

void lp__sleep(uint32_t ticket, uint64_t deadline_ns) {
    unsigned bell = lp__own_bell();
    for (lp__seat *seat = lp__self.seat; seat; seat = seat->outer) {
        if (seat->slot < 0 || seat->number < LP_FIRST_GUEST)
            continue;
        lp__watch(&seat->pool->slot_holders_asleep, bell);
        if (lp__load(&seat->pool->slot_seekers, LP_SEQ_CST))
            lp__slot_release(seat);
    }
    lp__bell_sleep(bell, ticket, deadline_ns);
}
