/* A thief's round of probes, while the threads that it goes through come and go. */
#include "pool/sched/steal.h"
#include "support/fixture.h"

SUITE("probing")

static _Thread_local bool is_thief;
static int lookups;

lp__thread_state *__real_lp__awake_from(lp_pool *of, uint32_t number);

/* The worker is the first to be probed, and then falls asleep. */
lp__thread_state *__wrap_lp__awake_from(lp_pool *of, uint32_t number) {
    lp__thread_state *found = __real_lp__awake_from(of, number);
    if (!is_thief)
        return found;
    EXPECT_LE(++lookups, 2 * LP_PROBES);
    free_workers();
    for (int rounds = 0; !lp__idle_is_asleep(&of->idle, 0);)
        back_off(&rounds);
    return found;
}

static int probe_everywhere(void *arg, size_t begin, size_t end) {
    lp__own_thread->victim = 0;
    is_thief = true;
    EXPECT(!lp__steal(lp__own_thread, true));
    is_thief = false;
    return succeed_range(arg, begin, end);
}

/* A thief counts as a searcher, so while its round lasts no new task wakes another worker. */
SHAPE_TEST(a_round_ends_though_its_first_thread_has_fallen_asleep, TWO_THREADS) {
    occupy_workers(pool, variant);
    EXPECT_OK(lp_for(pool, 1, probe_everywhere, NULL, NULL));
    EXPECT_GE(lookups, 2);
}
