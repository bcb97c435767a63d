/* No waiter sleeps through the change that it waits for, and a latch may be freed once it is
 * open. */
#include "model/checker/event_counts.h"

namespace {

struct object {
    LP_ATOMIC(uint32_t) stage;
    lp__waiters waiters;
};

struct awaited_objects : scenario_with_events {
    awaited_objects() {
        for (object &each : objects) {
            lp__store(&each.stage, 0, LP_RELAXED);
            lp__waiters_init(&each.waiters);
        }
    }

    static void advance(object *changed) {
        lp__fetch_add(&changed->stage, 1, LP_SEQ_CST);
        lp__notify(&changed->waiters);
    }

    static void await(object *awaited, unsigned event, uint32_t stage) {
        wait_until(&awaited->waiters, event,
                   [&] { return lp__load(&awaited->stage, LP_SEQ_CST) >= stage; });
    }

    object objects[2];
};

struct one_change : awaited_objects {
    void thread(unsigned index) override {
        if (index == 0)
            advance(&objects[0]);
        else
            await(&objects[0], 0, 1);
    }
};
MODEL(one_change, 2, model::exhaustive, model::exhaustive);

/* The first notification clears the waiter's bit, and comes too early. */
struct two_changes : awaited_objects {
    void thread(unsigned index) override {
        if (index == 1)
            return await(&objects[0], 0, 2);
        advance(&objects[0]);
        advance(&objects[0]);
    }
};
MODEL(two_changes, 2, model::exhaustive, model::exhaustive);

struct two_notifiers : awaited_objects {
    void thread(unsigned index) override {
        if (index < 2)
            advance(&objects[0]);
        else
            await(&objects[0], 0, 2);
    }
};
MODEL(two_notifiers, 3, 3, model::exhaustive);

struct two_events : awaited_objects {
    void thread(unsigned index) override {
        if (index < 2)
            await(&objects[0], index, 1);
        else
            advance(&objects[0]);
    }
};
MODEL(two_events, 3, 3, model::exhaustive);

struct shared_event : awaited_objects {
    void thread(unsigned index) override {
        if (index < 2)
            return await(&objects[index], 0, 1);
        advance(&objects[0]);
        advance(&objects[1]);
    }
};
MODEL(shared_event, 3, 2, 4);

/* As the stolen half in src/pool/loop/join.c. */
struct freed_latch : scenario_with_events {
    freed_latch() {
        lp__waiters_init(&half.done.waiters);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            half.status = 1;
            return lp__latch_open(&half.done);
        }
        if (!lp__latch_is_open(&half.done))
            wait_until(&half.done.waiters, 0, [&] { return lp__latch_is_open(&half.done); });
        EXPECT(half.status == 1);
        model::destroy(&half, sizeof half);
    }

    struct {
        lp__latch done;
        LP_PLAIN(int) status;
    } half;
};
MODEL(freed_latch, 2, model::exhaustive, model::exhaustive);

} // namespace
