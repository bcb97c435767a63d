/* A slot has one holder at a time, each ordered after the last, and no seeker sleeps for ever. The
 * steps follow src/pool/sched/slot.c. */
#define LP_SLOT_WORDS 1

#include "model/checker/event_counts.h"

#include "queue/slots.h"

namespace {

template <int count> struct pool : scenario_with_events {
    pool() {
        lp__slots_init(&slots);
    }

    int find_slot(unsigned event) {
        int slot = lp__slots_take(&slots, count, count - 1);
        if (slot < 0)
            lp__slots_seek_begin(&slots);
        while (slot < 0) {
            uint32_t key = lp__event_key(event);
            if ((slot = lp__slots_seek(&slots, count, count - 1, event)) < 0)
                lp__event_wait(event, key, LP_FOREVER);
        }
        return slot;
    }

    int take(unsigned event) {
        int slot = find_slot(event);
        EXPECT(slot < count && !is_held[slot]);
        is_held[slot] = true;
        scratch[slot] = scratch[slot] + 1;
        return slot;
    }

    void release(int slot) {
        is_held[slot] = false;
        lp__slots_release(&slots, slot);
    }

    void thread(unsigned index) override {
        release(take(index % LP_EVENT_COUNTS));
    }

    void check() override {
        EXPECT(lp__load(&slots.seekers, LP_RELAXED) == 0);
    }

    lp__slots slots;
    LP_PLAIN(int) scratch[count];
    bool is_held[count] = {};
};

using one_slot = pool<1>;
using two_slots = pool<2>;
MODEL(one_slot, 2, model::exhaustive, model::exhaustive);
MODEL(two_slots, 3, 2, 4);

/* Thread 0 holds the only slot and sleeps in a wait that never ends, so it must give the slot up.
 */
template <int seekers> struct blocked_pool : pool<1> {
    blocked_pool() : held(take(0)) {}

    /* As lp__sleep. */
    void sleep_in_wait() {
        for (;;) {
            uint32_t key = lp__event_key(0);
            if (lp__slots_are_sought(&slots, 0))
                return release(held);
            lp__event_wait(0, key, LP_FOREVER);
        }
    }

    void thread(unsigned index) override {
        if (index == 0)
            return sleep_in_wait();
        int slot = take(1);
        if (++served < seekers)
            release(slot);
    }

    int held, served = 0;
};

using sleeping_holder = blocked_pool<1>;
using two_seekers = blocked_pool<2>;
MODEL(sleeping_holder, 2, 4, model::exhaustive);
MODEL(two_seekers, 3, 1, 3);

} // namespace
