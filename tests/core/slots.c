/* A slot index belongs to one running thread at a time. */
#include "base/cpus.h"
#include "pool/layer.h"
#include "support/fixture.h"

#include <sched.h>

SUITE("slots")

static counter calls;

struct scratch {
    lp_pool *pool;
    counter users[LP_MAX_SLOTS];
    long uses[LP_MAX_SLOTS]; /* plain, so TSan checks that a slot's owners are ordered */
};
static struct scratch scratch[2];

static int use_scratch(void *arg) {
    struct scratch *s = arg;
    int slot = lp_slot();
    EXPECT(slot >= 0 && slot < lp_pool_slots(s->pool));
    EXPECT_EQ(atomic_fetch_add_explicit(&s->users[slot], 1, memory_order_relaxed), 0);
    if (++s->uses[slot] % 64 == 0)
        sched_yield();
    EXPECT_EQ(lp_slot(), slot);
    atomic_fetch_sub_explicit(&s->users[slot], 1, memory_order_relaxed);
    return 0;
}

static int use_scratch_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return use_scratch(arg);
}

static int use_scratch_in_start(void *arg, lp_task *task) {
    return lp_complete(task, use_scratch(arg));
}

static void use_scratch_in_cleanup(void *arg, int status) {
    EXPECT_OK(status || use_scratch(arg));
}

enum { USES_PER_ROUND = 10, ROUNDS = SANITIZED ? 5 : 30, UNITS = 3 };

static int use_scratch_everywhere(void *arg, size_t begin, size_t end) {
    struct scratch *outer = arg, *inner = &scratch[begin % 2 && scratch[1].pool];
    use_scratch_range(outer, begin, end);
    EXPECT_OK(lp_for(inner->pool, 4, use_scratch_range, inner, OPTIONS(.grain = 1)));
    EXPECT_OK(lp_join(inner->pool, use_scratch, inner, use_scratch, inner));
    EXPECT_OK(wait_and_release(submit_manual(inner->pool, use_scratch_in_start, inner,
                                             OPTIONS(.cleanup = use_scratch_in_cleanup))));
    return use_scratch(outer);
}

static int call_in(void *arg) {
    struct scratch *s = &scratch[AS_NUMBER(arg) % 2 && scratch[1].pool];
    for (int i = 0; i < ROUNDS; i++) {
        lp_task_options options = {.grain = 1};
        EXPECT_OK(i % 2 ? lp_for(s->pool, UNITS, use_scratch_everywhere, s, &options)
                        : wait_and_release(
                              submit_loop(s->pool, UNITS, use_scratch_everywhere, s, &options)));
    }
    return 0;
}

static void check_callers(int callers) {
    run_threads(callers, call_in);
    long uses = 0;
    for (int i = 0; i < LP_MAX_SLOTS; i++)
        uses += scratch[0].uses[i] + scratch[1].uses[i];
    EXPECT_EQ(uses, callers * ROUNDS * UNITS * USES_PER_ROUND);
}

static lp_pool *new_tight_pool(int shape) {
    lp_pool_options options = shape_options(shape);
    options.slots = options.threads < 2 ? 2 : options.threads;
    return new_pool(options);
}

POOL_TEST(slots_are_unique_among_workers_and_callers) {
    scratch[0].pool = pool;
    check_callers(12);
}

VARIANT_TEST(slots_are_unique_with_more_callers_than_slots, SHAPES) {
    scratch[0].pool = new_tight_pool(variant);
    check_callers(12);
}

VARIANT_TEST(callers_that_cross_between_two_tight_pools_do_not_deadlock, SHAPES) {
    scratch[0].pool = new_tight_pool(variant);
    scratch[1].pool = new_tight_pool(variant);
    check_callers(12);
}

static int resize_until_told(void *arg) {
    for (uint64_t seed = 5; !calls; sched_yield())
        EXPECT_OK(lp_pool_resize(arg, 1 + random_below(&seed, 6)));
    return 0;
}

TEST(slots_are_unique_and_their_bound_is_fixed_while_resizing) {
    scratch[0].pool = new_pool((lp_pool_options){.threads = 2, .slots = 6});
    pthread_t resizer = start_thread(resize_until_told, scratch[0].pool);
    check_callers(8);
    calls = 1;
    EXPECT_OK(join_thread(resizer));
    EXPECT_EQ(lp_pool_slots(scratch[0].pool), 6);
}

static struct gate holding;

static int hold_a_slot(void *arg, size_t begin, size_t end) {
    EXPECT_GE(lp_slot(), 0);
    return pass_gate_range(arg, begin, end);
}

static int enter_and_hold(void *arg) {
    return lp_for(pool, 1, hold_a_slot, arg, NULL);
}

TEST(an_excess_caller_waits_for_a_slot) {
    pool = new_tight_pool(NO_WORKERS);
    pthread_t callers[4];
    for (size_t i = 0; i < LENGTH(callers); i++)
        callers[i] = start_thread(enter_and_hold, &holding);
    await_count(&holding.entered, 2);
    await_others_asleep();
    EXPECT_EQ(holding.entered, 2);
    holding.open = 1;
    for (size_t i = 0; i < LENGTH(callers); i++)
        EXPECT_OK(join_thread(callers[i]));
    EXPECT_EQ(holding.entered, 4);
}

static int hold_a_slot_then_wait(void *arg, size_t begin, size_t end) {
    use_scratch_range(&scratch[0], begin, end);
    calls++;
    EXPECT_OK(lp_wait(arg));
    return use_scratch(&scratch[0]);
}

static int enter_and_wait(void *arg) {
    return lp_for(pool, 1, hold_a_slot_then_wait, arg, NULL);
}

/* These waits form no cycle, so callers that sleep in them must not keep the others out. */
VARIANT_TEST(callers_that_wait_do_not_use_up_the_slots, SHAPES) {
    pool = scratch[0].pool = new_tight_pool(variant);
    lp_task *latch = LATCH(pool), *task = SUBMIT(pool, use_scratch, &scratch[0], AFTER(latch));
    pthread_t callers[12];
    for (size_t i = 0; i < LENGTH(callers); i++)
        callers[i] = start_thread(enter_and_wait, task);
    await_count(&calls, LENGTH(callers));
    EXPECT_OK(lp_complete(latch, 0));
    for (size_t i = 0; i < LENGTH(callers); i++)
        EXPECT_OK(join_thread(callers[i]));
}

POOL_TEST(the_default_bound_is_generous) {
    int cpus = (int)lp__cpu_share_read().own, threads = shape_threads(variant);
    EXPECT_EQ(lp_pool_slots(pool), 256 + 2 * (cpus > threads ? cpus : threads));
    pthread_t callers[SANITIZED ? 40 : 256];
    for (size_t i = 0; i < LENGTH(callers); i++)
        callers[i] = start_thread(enter_and_hold, &holding);
    await_count(&holding.entered, LENGTH(callers));
    holding.open = 1;
    for (size_t i = 0; i < LENGTH(callers); i++)
        EXPECT_OK(join_thread(callers[i]));
}

TEST(resizing_past_the_bound_is_refused) {
    pool = new_pool((lp_pool_options){.threads = 2, .slots = 4});
    EXPECT_EQ(lp_pool_resize(pool, 5), LP_ERR_LIMIT);
    EXPECT_EQ(lp_pool_threads(pool), 2);
    EXPECT_OK(lp_pool_resize(pool, 4));
    struct meeting all = {.parties = 4};
    EXPECT_OK(lp_for(pool, 4, meet_range, &all, OPTIONS(.grain = 1)));
}

POOL_TEST(there_is_no_slot_outside_the_work_of_a_pool) {
    scratch[0].pool = pool;
    EXPECT_EQ(lp_slot(), LP_ERR_STATE);
    call_in(NULL);
    EXPECT_EQ(lp_slot(), LP_ERR_STATE);
}
