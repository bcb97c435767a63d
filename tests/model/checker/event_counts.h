/* The table of event counts, and the waiter's side of their protocol. */
#ifndef MODEL_EVENT_COUNTS_H
#define MODEL_EVENT_COUNTS_H

#define LP_EVENT_COUNTS 2

#include "model/checker/futex.h"
#include "queue/event_count.h"

inline lp__event_count *lp__event_at(unsigned event) {
    static lp__event_count events[LP_EVENT_COUNTS];
    return &events[event];
}

struct scenario_with_events : model::scenario {
    scenario_with_events() {
        for (unsigned event = 0; event < LP_EVENT_COUNTS; event++)
            lp__store(&lp__event_at(event)->count, UINT32_MAX, LP_RELAXED); /* about to wrap */
    }
};

/* As help_or_sleep in src/pool/wait/wait.c. */
template <typename test> void wait_until(lp__waiters *waiters, unsigned event, test done) {
    do {
        uint32_t key = lp__event_key(event);
        lp__waiters_add(waiters, event);
        if (done())
            return;
        lp__event_wait(event, key, LP_FOREVER);
    } while (!done());
}

#endif
