#include "pool/sched/slot.h"

#include "pool/sched/state.h"

/* Prefers the thread's last slot, whose scratch memory is probably near. */
static int take_slot(const lp__thread_state *thread) {
    lp__slots *slots = &thread->pool->slot_indices;
    int count = (int)thread->pool->slots, slot = lp__slots_take(slots, count, thread->last_slot);
    if (slot >= 0)
        return slot;
    lp__slots_seek_begin(slots);
    for (unsigned event = lp__own_event();;) {
        uint32_t key = lp__event_key(event);
        if ((slot = lp__slots_seek(slots, count, thread->last_slot, event)) >= 0)
            return slot;
        lp__sleep(key, LP_FOREVER);
    }
}

int lp_slot(void) {
    if (!lp__own_frame)
        return LP_ERR_STATE;
    lp__thread_state *thread = lp__own_frame->thread;
    if (thread->slot < 0)
        thread->slot = thread->last_slot = take_slot(thread);
    return thread->slot;
}

void lp__slot_release(lp__thread_state *thread) {
    if (thread->slot >= 0)
        lp__slots_release(&thread->pool->slot_indices, thread->slot);
    thread->slot = -1;
}

void lp__slots_give_up_sought(void) {
    unsigned event = lp__own_event();
    for (lp__thread_state *thread = lp__own_thread; thread; thread = thread->outer)
        if (thread->slot >= 0 && thread->number >= LP_FIRST_EXTERNAL &&
            lp__slots_are_sought(&thread->pool->slot_indices, event))
            lp__slot_release(thread);
}

void lp__sleep(uint32_t key, uint64_t deadline_ns) {
    lp__slots_give_up_sought();
    lp__event_wait(lp__own_event(), key, deadline_ns);
}
