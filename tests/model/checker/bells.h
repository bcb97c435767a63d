/* The table of bells, and the waiter's side of their protocol. */
#ifndef MODEL_BELLS_H
#define MODEL_BELLS_H

#define LP_BELLS 2

#include "model/checker/futex.h"
#include "queue/bell.h"

inline lp__bell *lp__bell_at(unsigned bell) {
    static lp__bell bells[LP_BELLS];
    return &bells[bell];
}

struct scenario_with_bells : model::scenario {
    scenario_with_bells() {
        for (unsigned bell = 0; bell < LP_BELLS; bell++)
            lp__store(&lp__bell_at(bell)->rings, UINT32_MAX, LP_RELAXED); /* about to wrap */
    }
};

/* As help_or_sleep in src/pool/wait.c. */
template <typename test> void wait_until(lp__watchers *watchers, unsigned bell, test done) {
    do {
        uint32_t ticket = lp__bell_ticket(bell);
        lp__watch(watchers, bell);
        if (done())
            return;
        lp__bell_sleep(bell, ticket, LP_FOREVER);
    } while (!done());
}

#endif
