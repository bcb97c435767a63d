/* Seats, and how a thread enters and leaves a pool. */
#include "pool/scheduler.h"

#include "pool/ready.h"
#include "pool/topology.h"

void lp__seat_reset(lp__seat *seat) {
    lp__deque_init(&seat->deque);
    for (int lane = 0; lane < LP_LANES; lane++)
        lp__stack_init(&seat->backlog[lane]);
    lp__store(&seat->taken, false, LP_RELAXED);
    lp__store(&seat->submitted, 0, LP_RELAXED);
    lp__store(&seat->finished, 0, LP_RELAXED);
    seat->unreported = 0;
    seat->helping_anything = 0;
    seat->slot = -1;
    seat->has_thread = false;
}

lp__seat *lp__seat_ensure(lp_pool *pool, uint32_t number) {
    lp__seat *seat = lp__seat_at(pool, number), *other = NULL;
    if (seat || !(seat = lp__alloc_zeroed(sizeof *seat)))
        return seat;
    lp__seat_reset(seat);
    seat->pool = pool;
    seat->number = seat->turn = seat->victim = number;
    /* acq_rel: releases to lp__seat_at, and on failure acquires the winner's seat. */
    if (lp__cas(&pool->seats[number], &other, seat, LP_ACQ_REL, LP_ACQUIRE))
        return seat;
    lp__free(seat);
    return other;
}

/* The guest seats before this one exist. */
bool lp__seat_ensure_guest(lp_pool *pool, uint32_t guest) {
    /* seq_cst, all: against scans of the seats, which must count one before anything is put on it.
     */
    if (guest < lp__load(&pool->guest_seats, LP_SEQ_CST))
        return true;
    if (!lp__seat_ensure(pool, LP_FIRST_GUEST + guest))
        return false;
    lp__cas(&pool->guest_seats, &guest, guest + 1, LP_SEQ_CST, LP_SEQ_CST);
    return true;
}

lp__seat *lp__seat_next(lp_pool *pool, const lp__seat *seat) {
    uint32_t number = seat ? seat->number + 1 : 0;
    /* seq_cst, both: against the stores that add a seat. */
    if (number < LP_FIRST_GUEST && number >= lp__load(&pool->worker_seats, LP_SEQ_CST))
        number = LP_FIRST_GUEST;
    if (number >= LP_FIRST_GUEST + lp__load(&pool->guest_seats, LP_SEQ_CST))
        return NULL;
    return lp__seat_at(pool, number);
}

void lp__seat_report(lp__seat *seat) {
    if (!seat->unreported)
        return;
    uint64_t finished = lp__load(&seat->finished, LP_RELAXED) + seat->unreported;
    seat->unreported = 0;
    LP_PAUSE("seat.report");
    /* seq_cst: against the sum in a wait for the pool, and before the look at its watchers. */
    lp__store(&seat->finished, finished, LP_SEQ_CST);
    lp__ring(&seat->pool->watchers);
}

/* ---- Guests ---- */

static void give_back(lp__seat *seat) {
    /* release: to the next borrower, and to whoever reuses the pool. */
    lp__store(&seat->taken, false, LP_RELEASE);
}

static int borrow(lp_pool *pool, lp__seat **out) {
    for (uint32_t guest = 0; guest < LP_MAX_GUESTS; guest++) {
        if (!lp__seat_ensure_guest(pool, guest))
            return LP_ERR_MEMORY;
        lp__seat *seat = lp__seat_at(pool, LP_FIRST_GUEST + guest);
        /* seq_cst, the exchange and the state: acquires from give_back. And either we see that the
         * pool is dead, or whoever wants to reuse it sees us. */
        if (lp__load(&seat->taken, LP_RELAXED) || lp__exchange(&seat->taken, true, LP_SEQ_CST))
            continue;
        LP_PAUSE("seat.borrow");
        if (lp__load(&pool->state, LP_SEQ_CST) == LP_POOL_DEAD) {
            give_back(seat);
            return LP_ERR_CLOSED;
        }
        *out = seat;
        return 0;
    }
    return LP_ERR_LIMIT;
}

int lp__visit_begin(lp_pool *pool, lp__visit *visit) {
    lp__seat *outer = lp__self.seat;
    *visit = (lp__visit){0};
    if (outer && outer->pool == pool) {
        visit->seat = outer;
        return 0;
    }
    int error = borrow(pool, &visit->seat);
    if (error)
        return error;
    visit->borrowed = true;
    visit->seat->outer = outer;
    lp__self.seat = visit->seat;
    uint32_t place = lp__cpu_place(lp__current_cpu());
    if (place != lp__load(&visit->seat->place, LP_RELAXED))
        lp__store(&visit->seat->place, place, LP_RELAXED);
    visit->changed_flush = pool->flush_to_zero || (outer && outer->pool->flush_to_zero);
    if (visit->changed_flush)
        visit->flush = lp__set_flush(pool->flush_to_zero);
    return 0;
}

/* Entries that the guest leaves behind stay where thieves look, and were announced when pushed. */
void lp__visit_end(lp__visit *visit) {
    if (!visit->borrowed)
        return;
    if (visit->changed_flush)
        lp__restore_flush(visit->flush);
    lp__self.seat = visit->seat->outer;
    if (lp__pool_is_stopping(visit->seat->pool))
        lp__ready_hand_over(visit->seat);
    lp__slot_release(visit->seat);
    lp__seat_report(visit->seat);
    give_back(visit->seat);
}

int lp__call_begin(lp_pool **pool, lp__call *call) {
    *call = (lp__call){.visit.seat = lp__working_seat(lp__pool_or_default(*pool))};
    if (call->visit.seat) {
        *pool = call->visit.seat->pool;
        return 0;
    }
    int error = lp__admit_from_outside(pool);
    if (error)
        return error;
    if ((error = lp__visit_begin(*pool, &call->visit))) {
        lp__finished_outside(*pool);
        return error;
    }
    lp__count_one(&call->visit.seat->calls);
    lp__frame_enter(&call->frame, call->visit.seat, NULL, lp__self.frame);
    return 0;
}

void lp__call_end(lp__call *call) {
    if (!call->frame.seat)
        return;
    lp__frame_leave(&call->frame);
    call->visit.seat->unreported++;
    lp__seat_report(call->visit.seat);
    lp__visit_end(&call->visit);
}

/* ---- Frames ---- */

bool lp__any_frame(bool (*test)(const lp__frame *, const void *), const void *arg) {
    for (const lp__frame *own = lp__self.frame; own; own = own->outer) {
        if (test(own, arg))
            return true;
        /* A caller on another thread is held up by its lp_for or lp_join, and so is its stack. */
        if (own->caller != own->outer)
            for (const lp__frame *caller = own->caller; caller;
                 caller = caller->caller ? caller->caller : caller->outer)
                if (test(caller, arg))
                    return true;
    }
    return false;
}

static bool is_in_pool(const lp__frame *frame, const void *pool) {
    return frame->seat->pool == pool;
}

bool lp__inside_pool(const lp_pool *pool) {
    for (const lp__seat *seat = lp__self.seat; seat; seat = seat->outer)
        if (seat->pool == pool)
            return true;
    return lp__self.hook_of == pool || lp__any_frame(is_in_pool, pool);
}
