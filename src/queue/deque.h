/* A Chase-Lev deque of fixed size. Its owner pushes and pops at the bottom; thieves take the top.
 *
 * An item is a nonzero word that the deque never looks into. Positions only grow at the top, so a
 * CAS on `top` has no ABA. The owner and a thief can both want only the last item: each writes or
 * reads `bottom` and `top` in opposite orders, so one of them notices, and the CAS decides. */
#pragma once

#include "base/atomic.h"

#ifndef LP_DEQUE_SIZE
#define LP_DEQUE_SIZE 1024
#endif

typedef struct lp__deque {
    alignas(LP_CACHE_LINE) LP_ATOMIC(int64_t) top;                    /* whoever takes the oldest */
    alignas(LP_CACHE_LINE) LP_ATOMIC(int64_t) bottom;                 /* the owner */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uintptr_t) cells[LP_DEQUE_SIZE]; /* the owner */
} lp__deque;

/* What a thief saw at the top. Until the thief has won it, the item may point to freed memory. */
typedef struct lp__offer {
    int64_t position;
    uintptr_t item;
} lp__offer;

static inline void lp__deque_init(lp__deque *deque) {
    lp__store(&deque->top, 0, LP_RELAXED);
    lp__store(&deque->bottom, 0, LP_RELAXED);
}

static inline LP_ATOMIC(uintptr_t) *lp__deque_cell(lp__deque *deque, int64_t position) {
    return &deque->cells[(uint64_t)position % LP_DEQUE_SIZE];
}

/* ---- For the owner ---- */

/* The position that the next push will fill. */
static inline int64_t lp__deque_bottom(lp__deque *deque) {
    return lp__load(&deque->bottom, LP_RELAXED);
}

/* Everything before this position is gone; thieves may already be further. */
static inline int64_t lp__deque_top(lp__deque *deque) {
    return lp__load(&deque->top, LP_RELAXED);
}

/* Writes the cell at `bottom`, unless the deque is full. */
static inline bool lp__deque_fill(lp__deque *deque, int64_t bottom, uintptr_t item) {
    /* acquire: from lp__deque_take, so that its thief has read a cell before we fill it again. */
    if (bottom - lp__load(&deque->top, LP_ACQUIRE) >= LP_DEQUE_SIZE)
        return false;
    lp__store(lp__deque_cell(deque, bottom), item, LP_RELAXED);
    LP_PAUSE("deque.push");
    return true;
}

static inline void lp__deque_publish(lp__deque *deque, int64_t bottom) {
    /* seq_cst: releases the item to lp__deque_peek, and precedes the look for sleepers (idle.h). */
    lp__store(&deque->bottom, bottom, LP_SEQ_CST);
}

/* False if the deque is full. */
static inline bool lp__deque_push(lp__deque *deque, uintptr_t item) {
    int64_t bottom = lp__deque_bottom(deque);
    if (!lp__deque_fill(deque, bottom, item))
        return false;
    lp__deque_publish(deque, bottom + 1);
    return true;
}

/* lp__deque_push without its fence, for an item that the owner will take back anyway. It returns
 * about how many items the deque then holds, or 0 if it was full. A thread that is going to sleep
 * may miss the new one, unless the owner goes on to lp__deque_publish. */
static inline int64_t lp__deque_offer(lp__deque *deque, uintptr_t item) {
    int64_t bottom = lp__deque_bottom(deque);
    if (!lp__deque_fill(deque, bottom, item))
        return 0;
    /* release: the item, to lp__deque_peek. */
    lp__store(&deque->bottom, bottom + 1, LP_RELEASE);
    int64_t size = bottom + 1 - lp__deque_top(deque);
    return size > 0 ? size : 1;
}

/* The newest item, or 0. */
static inline uintptr_t lp__deque_pop(lp__deque *deque) {
    int64_t last = lp__deque_bottom(deque) - 1;
    if (last < lp__deque_top(deque))
        return 0;
    /* seq_cst, both: against the two loads in lp__deque_peek. Either the thief sees the lower
     * bottom, or we see a top that is at least the thief's. */
    lp__store(&deque->bottom, last, LP_SEQ_CST);
    LP_PAUSE("deque.pop");
    int64_t top = lp__load(&deque->top, LP_SEQ_CST);
    uintptr_t item = lp__load(lp__deque_cell(deque, last), LP_RELAXED);
    if (top < last)
        return item;
    LP_PAUSE("deque.pop_last");
    /* seq_cst: every write of `top` must be in the one order that the loads above rely on.
     * Kept over acq_rel: a thief that misses this write only loses its own CAS, but the argument
     * above would no longer hold as it stands. */
    if (top > last || !lp__cas(&deque->top, &top, last + 1, LP_SEQ_CST, LP_RELAXED))
        item = 0;
    lp__store(&deque->bottom, last + 1, LP_RELAXED); /* empty again: this publishes nothing */
    return item;
}

/* The item at a position below the bottom, or 0 if it is known to be gone. A thief may still win
 * it, so the caller may compare it but not dereference it. */
static inline uintptr_t lp__deque_look(lp__deque *deque, int64_t position) {
    if (position < lp__deque_top(deque))
        return 0;
    return lp__load(lp__deque_cell(deque, position), LP_RELAXED);
}

/* Sets spare bits in an item that lp__deque_look gave. A thief may get it with or without them. */
static inline void lp__deque_mark(lp__deque *deque, int64_t position, uintptr_t bits) {
    LP_ATOMIC(uintptr_t) *cell = lp__deque_cell(deque, position);
    lp__store(cell, lp__load(cell, LP_RELAXED) | bits, LP_RELAXED);
}

/* ---- For thieves ---- */

/* A moment's estimate, which is 0 only if the deque was seen empty. */
static inline size_t lp__deque_size(lp__deque *deque) {
    int64_t top = lp__deque_top(deque);
    /* seq_cst: the last check of a thread that is going to sleep, against lp__deque_push. */
    int64_t size = lp__load(&deque->bottom, LP_SEQ_CST) - top;
    return size > 0 ? (size_t)size : 0;
}

/* False if the deque is empty. */
static inline bool lp__deque_peek(lp__deque *deque, lp__offer *offer) {
    /* seq_cst, both: against lp__deque_pop. The second also acquires from lp__deque_push.
     * Kept over acquire: for the first, that is enough only because each write of `top` is
     * seq_cst. */
    offer->position = lp__load(&deque->top, LP_SEQ_CST);
    LP_PAUSE("deque.peek");
    if (lp__load(&deque->bottom, LP_SEQ_CST) <= offer->position)
        return false;
    offer->item = lp__load(lp__deque_cell(deque, offer->position), LP_RELAXED);
    return true;
}

/* True if the offered item is now the caller's. */
static inline bool lp__deque_take(lp__deque *deque, const lp__offer *offer) {
    int64_t top = offer->position;
    LP_PAUSE("deque.take");
    /* seq_cst: against the load in lp__deque_pop; also releases the cell to lp__deque_push. */
    return lp__cas(&deque->top, &top, offer->position + 1, LP_SEQ_CST, LP_RELAXED);
}

/* The oldest item, or 0 if the deque was seen empty. */
static inline uintptr_t lp__deque_steal(lp__deque *deque) {
    lp__offer offer;
    while (lp__deque_peek(deque, &offer))
        if (lp__deque_take(deque, &offer))
            return offer.item;
    return 0;
}
