/* A thief's rounds of probes: each ends, and a few in a row leave nothing out. */
#include "pool/sched/find.h"
#include "pool/sched/steal.h"
#include "support/fixture.h"

SUITE("probing")

/* ---- Threads ---- */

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

/* ---- Range slots ---- */

enum { WIDTH = 64 };
static lp__range_slot slots[LP_PRIORITIES][WIDTH];
static lp__workshare shares[LP_PRIORITIES];

/* The pool seems to have a dealt loop of each priority, with one block left between them. */
static int find_each_last_block(void *priority, size_t begin, size_t end) {
    const int numbers[] = {0, __builtin_ctzll(LP_URGENT_WORKSHARES),
                           __builtin_ctzll(LP_BACKGROUND_WORKSHARES)};
    for (int i = 0; i < LP_PRIORITIES; i++) {
        shares[i] = (lp__workshare){.slots = slots[i], .capacity = WIDTH, .width = WIDTH};
        pool->workshares[numbers[i]] = &shares[i];
        pool->dealt |= (uint64_t)1 << numbers[i];
    }
    for (int i = 0; i < WIDTH; i++) {
        lp__range_slot *last = &slots[AS_NUMBER(priority)][i];
        lp__range_refill(&last->range, (lp__blocks){0, 1});
        for (int rounds = 1; !lp__find_elsewhere(lp__own_thread, LP_LOOK_EVERYWHERE); rounds++)
            EXPECT_LE(rounds, WIDTH / LP_CLUSTER_SLOTS);
        EXPECT(lp__own_thread->found.slot == last);
        last->range.bounds = 0;
    }
    pool->dealt = 0;
    return succeed_range(NULL, begin, end);
}

VARIANT_TEST(samples_reach_every_range_slot_beside_a_loop_of_the_other_priority, LP_PRIORITIES) {
    pool = new_shaped_pool(NO_WORKERS);
    EXPECT_OK(lp_for(pool, 1, find_each_last_block, AS_ARG(variant), NULL));
}
