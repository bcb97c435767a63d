/* Each item is run once, by a thread that sees what its pusher wrote. */
#define LP_DEQUE_SIZE 2

#include "queue/deque.h"
#include "model/checker/job.h"

namespace {

constexpr uintptr_t mark = 0x100;

struct deque_scenario : model::scenario {
    deque_scenario() {
        lp__deque_init(&deque);
    }

    /* If the deque is full, the owner runs the job itself. */
    void push(bool is_half = false) {
        uintptr_t item = ++pushed;
        int64_t position = lp__deque_bottom(&deque);
        jobs[item].prepare();
        if (is_half ? !lp__deque_offer(&deque, item) : !lp__deque_push(&deque, item))
            return run(item);
        /* Relacy cannot show a thief that reads a later push, so we check what rules that out. */
        if (position >= LP_DEQUE_SIZE)
            EXPECT(model::happens_before_now(read_by_thief[position - LP_DEQUE_SIZE]));
    }

    void pop() {
        run(lp__deque_pop(&deque));
    }

    void steal() {
        run(lp__deque_steal(&deque));
    }

    void run(uintptr_t item) {
        EXPECT((item & ~mark) <= pushed);
        if (item)
            jobs[item & ~mark].run();
    }

    void check() override {
        for (int left = 0; left < LP_DEQUE_SIZE; left++)
            pop();
        for (const job &each : jobs)
            EXPECT(!each.is_waiting());
    }

    lp__deque deque;
    job jobs[6];
    uintptr_t pushed = 0;
    model::moment read_by_thief[6] = {};
};

struct last_item : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0)
            return steal();
        push();
        pop();
    }
};
MODEL(last_item, 2, model::exhaustive, model::exhaustive);

/* Halves of joins go in without a fence, and are popped with one. */
struct offered_halves : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0) {
            steal();
            return steal();
        }
        push(true);
        push(true);
        pop();
        pop();
    }
};
MODEL(offered_halves, 2, 3, 5);

/* The owner takes the second item with no CAS, unless it notices that the first is gone. */
struct both_ends : deque_scenario {
    both_ends() {
        push();
        push();
    }

    void thread(unsigned index) override {
        if (index == 0)
            return pop();
        steal();
        steal();
    }
};
MODEL(both_ends, 2, model::exhaustive, model::exhaustive);

/* A thief may be held while the deque is emptied and filled again. */
struct refill : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0)
            return steal();
        for (int round = 0; round < 2; round++) {
            push();
            pop();
        }
    }
};
MODEL(refill, 2, 4, 8);

struct two_thieves : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0)
            return steal();
        push();
        push();
        pop();
        pop();
    }
};
MODEL(two_thieves, 3, 3, 4);

struct wrap_around : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0) {
            steal_once();
            return steal_once();
        }
        for (int i = 0; i < 4; i++)
            push();
        pop();
    }

    void steal_once() {
        lp__offer offer;
        if (!lp__deque_peek(&deque, &offer))
            return;
        model::moment read = model::now();
        if (!lp__deque_take(&deque, &offer))
            return;
        read_by_thief[offer.position] = read;
        run(offer.item);
    }
};
MODEL(wrap_around, 2, 4, 7);

/* As lp__ready_retract. */
struct marked_item : deque_scenario {
    void thread(unsigned index) override {
        if (index > 0)
            return steal();
        push();
        uintptr_t item = lp__deque_look(&deque, 0);
        EXPECT(item <= 1);
        if (!item)
            return;
        lp__deque_mark(&deque, 0, mark);
        item = lp__deque_pop(&deque);
        EXPECT(!item || item & mark);
        run(item);
    }
};
MODEL(marked_item, 2, model::exhaustive, model::exhaustive);

} // namespace
