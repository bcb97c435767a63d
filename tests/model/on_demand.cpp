/* The thread starts once, never sleeps while it is needed, and is joined by whoever bars it. The
 * steps follow src/pool/task/scavenger.c, with an allowance of 0. Thread 0 is the scavenger. */
#include "model/checker/event_counts.h"

#include "queue/on_demand.h"

namespace {

/* Stands for pthread_create or pthread_join. */
struct signal_once {
    signal_once() {
        lp__store(&is_given, 0, LP_RELAXED);
    }

    void give() {
        lp__fetch_add(&is_given, 1, LP_RELEASE);
        lp__futex_wake_all(&is_given);
    }

    void await() {
        while (!lp__load(&is_given, LP_ACQUIRE))
            lp__futex_wait(&is_given, 0, LP_FOREVER);
    }

    LP_ATOMIC(uint32_t) is_given;
};

struct process : scenario_with_events {
    process(int state, unsigned callers) : callers_left(callers) {
        lp__store(&scavenger.state, state, LP_RELAXED);
        lp__store(&scavenger.demand, 0, LP_RELAXED);
        lp__waiters_init(&scavenger.for_bar);
        lp__waiters_init(&scavenger.for_demand);
    }

    /* The period before a trim passes at once, or else never. */
    void scavenge() {
        started.await();
        for (;;) {
            uint32_t key = lp__event_key(0);
            if (lp__on_demand_is_barred(&scavenger, 0))
                return ended.give();
            if (lp__on_demand_is_needed(&scavenger, 0, 0) && period_passes)
                trim();
            else
                lp__event_wait(0, key, LP_FOREVER);
        }
    }

    void trim() {
        ptrdiff_t unmapped = blocks;
        blocks = 0;
        lp__demand_add(&scavenger, -unmapped);
    }

    void summon() {
        if (!lp__on_demand_summon(&scavenger, 0))
            return;
        if (can_start) {
            EXPECT(++starts == 1);
            started.give();
            has_handle = true;
        }
        EXPECT(lp__on_demand_move(&scavenger, LP_STARTING, can_start ? LP_RUNNING : LP_ALLOWED));
        model::wake_all(&scavenger.state);
    }

    void note_block() {
        blocks++;
        lp__demand_add(&scavenger, 1);
        summon();
    }

    /* The real caller yields where this one sleeps. */
    void stop() {
        int state;
        while ((state = lp__on_demand_bar(&scavenger)) == LP_STARTING)
            model::sleep_while(&scavenger.state, LP_STARTING);
        if (state != LP_RUNNING)
            return;
        EXPECT(has_handle);
        ended.await();
        joins++;
    }

    virtual void call(unsigned caller) = 0;

    void thread(unsigned index) override {
        if (index == 0)
            return scavenge();
        call(index - 1);
        callers_left--;
    }

    bool may_end_asleep() override {
        return callers_left == 0;
    }

    void check() override {
        EXPECT(blocks == 0);
    }

    lp__on_demand scavenger;
    signal_once started, ended;
    LP_PLAIN(bool) has_handle;
    unsigned callers_left;
    ptrdiff_t blocks = 0;
    int starts = 0, joins = 0;
    bool can_start = true, period_passes = true;
};

struct allow_or_demand : process {
    allow_or_demand() : process(LP_BARRED, 2) {}

    void call(unsigned caller) override {
        if (caller == 0)
            note_block();
        else if (lp__on_demand_move(&scavenger, LP_BARRED, LP_ALLOWED))
            summon();
    }
};
MODEL(allow_or_demand, 3, 2, 5);

struct two_callers : process {
    two_callers() : process(LP_ALLOWED, 2) {}

    void call(unsigned /*caller*/) override {
        note_block();
    }
};
MODEL(two_callers, 3, 1, 3);

/* The second block comes as the thread goes to sleep after the first. */
struct needed_again : process {
    needed_again() : process(LP_ALLOWED, 1) {}

    void call(unsigned /*caller*/) override {
        note_block();
        note_block();
    }
};
MODEL(needed_again, 2, 3, 6);

template <bool starts_well> struct stopped_process : process {
    stopped_process() : process(LP_ALLOWED, 2) {
        can_start = starts_well;
        period_passes = false;
    }

    void call(unsigned caller) override {
        if (caller == 0)
            note_block();
        else
            stop();
    }

    void check() override {
        EXPECT(joins == starts && lp__load(&scavenger.state, LP_RELAXED) == LP_BARRED);
    }
};
using start_or_bar = stopped_process<true>;
using failed_start = stopped_process<false>;
MODEL(start_or_bar, 3, 2, 4);
MODEL(failed_start, 3, 3, model::exhaustive);

} // namespace
