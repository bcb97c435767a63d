/* A waiter steals back only what the awaited task pushed, or what was pushed for its group. */
#define LP_DEQUE_SIZE 4

#include "queue/runner.h"

namespace {

enum : uintptr_t { unrelated = 1, related = 2 };
constexpr uint32_t thread_number = 5;

struct steal_back : model::scenario {
    steal_back() {
        lp__deque_init(&deque);
        lp__runner_clear(&runner);
    }

    void push(uintptr_t item) {
        EXPECT(lp__deque_push(&deque, item));
    }

    void start_task() {
        thread = &deque;
        lp__runner_set(&runner, thread_number, &deque);
    }

    /* As lp__help_runner. The note is also how the waiter learns that the thread exists. */
    void help() {
        uint64_t note = lp__runner_read(&runner);
        if (!note)
            return;
        EXPECT(lp__runner_thread(note) == thread_number);
        lp__offer offer;
        if (lp__deque_peek(thread, &offer) && lp__runner_pushed(&runner, note, &offer) &&
            lp__deque_take(thread, &offer))
            EXPECT(offer.item == related);
    }

    lp__deque deque;
    lp__runner runner;
    LP_PLAIN(lp__deque *) thread;
};

/* The task's item is popped, and the next task's takes its position. */
struct pushed_after : steal_back {
    void thread(unsigned index) override {
        if (index == 1)
            return help();
        start_task();
        push(related);
        lp__runner_clear(&runner);
        lp__deque_pop(&deque);
        push(unrelated);
    }
};
MODEL(pushed_after, 2, model::exhaustive, model::exhaustive);

/* An older item lies on top until a thief takes it, and the position's low half wraps. */
struct pushed_before : steal_back {
    pushed_before() {
        lp__store(&deque.top, UINT32_MAX, LP_RELAXED);
        lp__store(&deque.bottom, UINT32_MAX, LP_RELAXED);
    }

    void thread(unsigned index) override {
        if (index == 1)
            return help();
        if (index == 2)
            return (void)lp__deque_steal(&deque);
        push(unrelated);
        push(unrelated);
        lp__deque_pop(&deque);
        start_task();
        push(related);
        lp__runner_clear(&runner);
        push(unrelated);
    }
};
MODEL(pushed_before, 3, 3, 5);

/* A thread's own runner serves each group that it adopts, as in src/pool/sched/credit.c. The note
 * comes back with the same value if nothing is left in the deque. */
struct group_runner : steal_back {
    enum : int { none, awaited, other };

    group_runner() {
        lp__store(&group, none, LP_RELAXED);
    }

    void adopt(int next) {
        lp__runner_set(&runner, thread_number, &deque);
        lp__store(&group, next, LP_SEQ_CST);
    }

    void settle() {
        lp__runner_clear(&runner);
        lp__store(&group, none, LP_RELAXED);
    }

    bool has_adopted() {
        return lp__load(&group, LP_SEQ_CST) == awaited;
    }

    /* As lp__help_group. */
    void help_group() {
        uint64_t note = has_adopted() ? lp__runner_read(&runner) : 0;
        lp__offer offer;
        if (note && lp__deque_peek(&deque, &offer) && has_adopted() &&
            lp__runner_pushed(&runner, note, &offer) && lp__deque_take(&deque, &offer))
            EXPECT(offer.item == related);
    }

    void thread(unsigned index) override {
        if (index == 1)
            return help_group();
        adopt(awaited);
        settle();
        adopt(other);
        push(unrelated);
        settle();
        adopt(awaited);
        push(related);
    }

    LP_ATOMIC(int) group;
};
MODEL(group_runner, 2, 4, 7);

} // namespace
