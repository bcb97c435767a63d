/* The flag is up while foreground work is queued, as in ready.c and background.c in
 * src/pool/sched/. One waiter marks a task, and none sleeps on a mark that has gone, as in
 * src/pool/wait/walk.c. */
#include "model/checker/event_counts.h"

#include "queue/flag.h"

namespace {

/* Thread 0 pushes a job that finds no free worker. The others are between two calls of a background
 * loop, and the flag is still up for a job that has been taken. */
struct background_loop : model::scenario {
    background_loop() {
        lp__flag_init(&may_wait);
        lp__flag_raise(&may_wait);
        lp__store(&jobs, 0, LP_RELAXED);
    }

    void push() {
        lp__fetch_add(&jobs, 1, LP_SEQ_CST);
        lp__flag_raise(&may_wait);
    }

    void check_whether_to_yield() {
        if (!lp__flag_seems_up(&may_wait))
            return;
        lp__flag_lower(&may_wait);
        if (lp__load(&jobs, LP_SEQ_CST))
            lp__flag_raise(&may_wait);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else
            check_whether_to_yield();
    }

    void check() override {
        EXPECT(lp__flag_is_up(&may_wait));
    }

    lp__flag may_wait;
    LP_ATOMIC(uint32_t) jobs; /* stands for the queues */
};
using one_participant = background_loop;
using two_participants = background_loop;
MODEL(one_participant, 2, model::exhaustive, model::exhaustive);
MODEL(two_participants, 3, 3, model::exhaustive);

/* Each thread is a walk that comes to the same task, and then ends. */
struct two_walks : scenario_with_events {
    two_walks() {
        lp__flag_init(&is_walked);
        lp__waiters_init(&waiters);
    }

    void thread(unsigned index) override {
        wait_until(&waiters, index, [this] { return !lp__flag_is_up(&is_walked); });
        if (!lp__flag_raise(&is_walked))
            return;
        EXPECT(++markers == 1);
        lp__flag_lower(&is_walked);
        markers--;
        lp__notify(&waiters);
    }

    void check() override {
        EXPECT(!lp__flag_is_up(&is_walked));
    }

    lp__flag is_walked;
    lp__waiters waiters;
    int markers = 0;
};
MODEL(two_walks, 2, 3, model::exhaustive);

} // namespace
