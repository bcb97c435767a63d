/* A follower reads only activities and halves that are whole and still on their owner's stack, and
 * sleeps through neither. The steps follow sched/activity.h, sched/run.c, loop/join.c and
 * wait/follow.c in src/pool/. Thread 0 is the owner. */
#include "model/checker/event_counts.h"

#include "queue/activities.h"

struct lp__activity {
    LP_PLAIN(const lp__activity *) outer;
    LP_PLAIN(int) depth;
};

struct lp__join_half {
    LP_PLAIN(int) depth; /* of the activities beneath its join */
    LP_ATOMIC(uint32_t) step;
};

namespace {

struct followed_thread : scenario_with_events {
    followed_thread() {
        lp__activities_init(&activities);
        lp__waiters_init(&waiters);
        lp__store(&half.step, 0, LP_RELAXED);
    }

    void begin() {
        lp__activity *activity = &stack[depth];
        activity->outer = lp__activities_innermost(&activities);
        activity->depth = ++depth;
        lp__activities_begin(&activities, activity);
        if (has_sleeper)
            lp__notify(&waiters);
    }

    /* The real owner spins and naps where this one sleeps. */
    void end(lp__join_half *awaited = nullptr) {
        lp__activity *activity = &stack[--depth];
        while (!lp__activities_try_end(&activities, activity->outer, awaited))
            if (uint64_t word = lp__load(&activities.followers.word, LP_RELAXED))
                model::sleep_while(&activities.followers.word, word);
        activity->outer = nullptr; /* the stack is used again */
        activity->depth = 0;
    }

    /* The deque and the latch each pass the half on with one release. */
    void pass_half() {
        lp__fetch_add(&half.step, 1, LP_RELEASE);
        lp__futex_wake_all(&half.step);
    }

    void await_half(uint32_t step) {
        for (uint32_t seen; (seen = lp__load(&half.step, LP_ACQUIRE)) < step;)
            lp__futex_wait(&half.step, seen, LP_FOREVER);
    }

    void offer_half() {
        half.depth = depth;
        pass_half();
    }

    void steal_half() {
        await_half(1);
        lp__activities_note_theft(&activities, &half);
        if (has_sleeper)
            lp__notify(&waiters);
    }

    /* True if it has found something, or must poll. */
    bool follow() {
        if (has_sleeper) {
            lp__activity_view hint = lp__activities_view(&activities);
            if (!hint.innermost && !hint.last_stolen)
                return false;
        }
        if (!lp__rundown_enter(&activities.followers))
            return true;
        lp__activity_view view = lp__activities_view(&activities);
        int seen = view.innermost ? (int)view.innermost->depth : 0, next = seen;
        for (const lp__activity *activity = view.innermost; activity; activity = activity->outer)
            EXPECT(next > 0 && activity->depth == next--);
        EXPECT(next == 0);
        EXPECT(!view.last_stolen || view.last_stolen->depth <= seen);
        lp__rundown_leave(&activities.followers);
        model::wake_all(&activities.followers.word);
        return view.innermost || view.last_stolen;
    }

    lp__activities activities;
    lp__waiters waiters;
    lp__activity stack[2];
    lp__join_half half;
    int depth = 0;
    bool has_sleeper = false;
};

struct nested : followed_thread {
    void thread(unsigned index) override {
        if (index > 0)
            return (void)follow();
        begin();
        begin();
        end();
        end();
    }
};
MODEL(nested, 2, model::exhaustive, model::exhaustive);

/* The second activity has the address of the first. */
struct stack_is_reused : followed_thread {
    void thread(unsigned index) override {
        if (index > 0)
            return (void)follow();
        begin();
        end();
        begin();
    }
};
MODEL(stack_is_reused, 3, 2, 4);

/* The outer activity may be the one that says that the join is unrelated work. */
struct stolen_half : followed_thread {
    void thread(unsigned index) override {
        if (index == 0) {
            begin();
            offer_half();
            begin();
            await_half(2);
            end(&half);
            model::destroy(&half.depth, sizeof half.depth);
        } else if (index == 1) {
            steal_half();
            pass_half();
        } else {
            follow();
        }
    }
};
MODEL(stolen_half, 3, 2, 4);

struct sleeping_follower : followed_thread {
    sleeping_follower() {
        has_sleeper = true;
    }

    void sleep_until_found() {
        wait_until(&waiters, 0, [this] { return follow(); });
    }
};

struct woken_by_activity : sleeping_follower {
    void thread(unsigned index) override {
        if (index == 0)
            begin();
        else
            sleep_until_found();
    }
};
MODEL(woken_by_activity, 2, model::exhaustive, model::exhaustive);

/* The owner stays in its first half. */
struct woken_by_theft : sleeping_follower {
    void thread(unsigned index) override {
        if (index == 0)
            offer_half();
        else if (index == 1)
            steal_half();
        else
            sleep_until_found();
    }
};
MODEL(woken_by_theft, 3, 2, model::exhaustive);

} // namespace
