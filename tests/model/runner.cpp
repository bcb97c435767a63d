/* A waiter steals back only what the awaited task pushed. */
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

} // namespace
