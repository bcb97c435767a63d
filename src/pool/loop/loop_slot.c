#include "pool/loop/loop_slot.h"

#include "base/os/thread.h"
#include "pool/sched/state.h"

#include <pool/local.h>

/* NULL if out of memory. */
static lp__bitmap *ensure_more_slots(lp__loop *loop) {
    /* acquire: from the exchange below. */
    lp__bitmap *other = lp__load(&loop->more_slots, LP_ACQUIRE);
    lp__bitmap *more = other ? NULL : lp__alloc_zeroed(LP_MAX_SLOTS / 8);
    /* acq_rel: releases to the load above, and on failure acquires the winner's words. */
    if (more && lp__cas(&loop->more_slots, &other, more, LP_ACQ_REL, LP_ACQUIRE))
        return more;
    lp__free(more);
    return other;
}

/* -1 if there is none to be had now. */
static int take(lp__loop *loop) {
    size_t bound = loop->concurrency ? loop->concurrency : loop->task.pool->slots;
    int count = bound < LP_MAX_SLOTS ? (int)bound : LP_MAX_SLOTS;
    if (count <= LP_FIRST_LOOP_SLOTS)
        return lp__bitmap_take(&loop->first_slots, count);
    int slot = lp__bitmap_take(&loop->first_slots, LP_FIRST_LOOP_SLOTS);
    lp__bitmap *more = slot < 0 ? ensure_more_slots(loop) : NULL;
    if (more && (slot = lp__bitmap_take(more, count - LP_FIRST_LOOP_SLOTS)) >= 0)
        slot += LP_FIRST_LOOP_SLOTS;
    return slot;
}

/* Two halves of a join may ask for the same frame at once, and the loser gives its index back. It
 * is then, and when memory or the pool's slots have run out, that a thread may find none. */
static LP_RARE void try_to_take(lp__frame *frame) {
    lp__loop *loop = lp__loop_of(frame->task);
    int slot = take(loop);
    uint16_t unset = 0;
    if (slot < 0)
        lp__thread_nap();
    /* release: to lp_loop_slot, passing on what the index's last holder wrote. */
    else if (!lp__cas(&frame->loop_slot, &unset, (uint16_t)(slot + 1), LP_RELEASE, LP_RELAXED))
        lp__loop_slot_give_back(loop, slot);
}

int lp_loop_slot(void) {
    lp__frame *frame = (lp__frame *)lp__task_frame(lp__own_frame);
    if (!frame || frame->is_cleanup || frame->task->kind != LP_TASK_LOOP)
        return LP_ERR_STATE;
    int slot_plus_1;
    /* acquire: from try_to_take. */
    while (!(slot_plus_1 = lp__load(&frame->loop_slot, LP_ACQUIRE)))
        try_to_take(frame);
    return slot_plus_1 - 1;
}
