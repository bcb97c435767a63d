/* In each run, one parent takes a step, sees what all of them wrote, and learns of any failure. The
 * counter is then as it was. The steps follow src/pool/plan/strand.c. */
#include "model/checker/futex.h"

#include "queue/step_count.h"

namespace {

/* Each thread is one parent of the step, and the first fails in the first run only. Whoever takes
 * the step lets the second run begin. */
template <unsigned parents> struct two_runs : model::scenario {
    two_runs() {
        lp__step_count_init(&count, parents);
        lp__store(&runs_over, 0, LP_RELAXED);
        for (auto &word : written)
            word = 0;
    }

    void arrive(unsigned index, uint32_t run) {
        written[index] = run;
        if (!lp__step_count_arrive(&count, index == 0 && run == 1 ? 7 : 0))
            return;
        EXPECT(++taken == run);
        EXPECT(lp__step_count_take_failure(&count) == (run == 1 ? 7 : 0));
        for (auto &word : written)
            EXPECT(word == run);
        lp__store(&runs_over, run, LP_RELEASE);
        lp__futex_wake_all(&runs_over);
    }

    void thread(unsigned index) override {
        arrive(index, 1);
        while (lp__load(&runs_over, LP_ACQUIRE) == 0)
            lp__futex_wait(&runs_over, 0, LP_FOREVER);
        arrive(index, 2);
    }

    void check() override {
        EXPECT(taken == 2);
    }

    lp__step_count count;
    LP_ATOMIC(uint32_t) runs_over; /* stands for the edge from one run to the next */
    LP_PLAIN(uint32_t) written[parents];
    uint32_t taken = 0;
};
using two_parents = two_runs<2>;
using three_parents = two_runs<3>;
MODEL(two_parents, 2, 3, model::exhaustive);
MODEL(three_parents, 3, 1, 2);

} // namespace
