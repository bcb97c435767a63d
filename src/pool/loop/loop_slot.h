/* The indices that lp_loop_slot gives. A participant takes one when it is first asked for it, and
 * keeps it in its frame until it leaves the loop. The first 64 are in the loop's record. These are
 * the parts that every loop runs; taking one is in loop_slot.c. */
#pragma once

#include "base/alloc.h"
#include "pool/task/frame.h"

#define LP_FIRST_LOOP_SLOTS 64

static inline void lp__loop_slots_init(lp__loop *loop) {
    lp__store(&loop->first_slots.taken, 0, LP_RELAXED);
    lp__store(&loop->more_slots, NULL, LP_RELAXED);
}

/* By the loop's finisher. */
static inline void lp__loop_slots_free(lp__loop *loop) {
    lp__bitmap *more = lp__load(&loop->more_slots, LP_RELAXED);
    if (more)
        lp__free(more);
}

static inline void lp__loop_slot_give_back(lp__loop *loop, int slot) {
    if (slot < LP_FIRST_LOOP_SLOTS)
        lp__bitmap_release(&loop->first_slots, slot);
    else
        lp__bitmap_release(lp__load(&loop->more_slots, LP_RELAXED), slot - LP_FIRST_LOOP_SLOTS);
}

/* Before the participant stops counting against the cap, so that the next one finds an index. */
static inline void lp__loop_slot_release(lp__loop *loop, lp__frame *frame) {
    int slot_plus_1 = lp__load(&frame->loop_slot, LP_RELAXED);
    if (slot_plus_1)
        lp__loop_slot_give_back(loop, slot_plus_1 - 1);
}
