/* Loops and joins run every unit once, and share their work out. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE("loops")

static int submit_and_wait(lp_pool *on, size_t count, lp_range_fn *run, void *arg,
                           const lp_task_options *options) {
    return wait_and_release(submit_loop(on, count, run, arg, options));
}

static int call_lp_for(lp_pool *on, size_t count, lp_range_fn *run, void *arg,
                       const lp_task_options *options) {
    return lp_for(on, count, run, arg, options);
}

static int (*const ways[])(lp_pool *, size_t, lp_range_fn *, void *,
                           const lp_task_options *) = {call_lp_for, submit_and_wait};

struct coverage {
    size_t count, grain;
    unsigned char *visits; /* one for each unit, or NULL if there are too many */
    atomic_size_t units, bounds;
};

static int cover(void *arg, size_t begin, size_t end) {
    struct coverage *c = arg;
    EXPECT(begin < end && end <= c->count);
    if (c->grain) {
        EXPECT_EQ(begin % c->grain, 0);
        EXPECT_EQ(end - begin, c->count - begin < c->grain ? c->count - begin : c->grain);
    }
    for (size_t i = begin; c->visits && i < end; i++)
        c->visits[i]++;
    atomic_fetch_add_explicit(&c->units, end - begin, memory_order_relaxed);
    /* Where ranges meet, their bounds cancel out, which leaves 0 and the count. */
    atomic_fetch_xor_explicit(&c->bounds, begin ^ end, memory_order_relaxed);
    return 0;
}

static void check_coverage(size_t count, size_t grain) {
    for (size_t way = 0; way < LENGTH(ways); way++) {
        struct coverage c = {.count = count, .grain = grain};
        c.visits = count < 1000000 ? calloc(count + 1, 1) : NULL;
        EXPECT_OK(ways[way](pool, count, cover, &c, OPTIONS(.grain = grain)));
        EXPECT_EQ(c.units, count);
        EXPECT_EQ(c.bounds, count);
        for (size_t i = 0; c.visits && i < count; i++)
            EXPECT_EQ(c.visits[i], 1);
        free(c.visits);
    }
}

POOL_TEST(ranges_cover_the_count_once_in_aligned_blocks) {
    static const size_t counts[] = {0, 1, 2, 3, 7, 8, 9, 63, 64, 65, 1000, SCALED(100000) + 3};
    static const size_t grains[] = {0, 1, 2, 7, 64, 1000, SIZE_MAX};
    for (size_t c = 0; c < LENGTH(counts); c++)
        for (size_t g = 0; g < LENGTH(grains); g++)
            check_coverage(counts[c], grains[g]);
}

POOL_TEST(any_count_works_with_grain_zero) {
    static const size_t counts[] = {UINT32_MAX,   (size_t)1 << 32, ((size_t)5 << 32) + 3,
                                    SIZE_MAX / 2, SIZE_MAX - 1,    SIZE_MAX};
    for (size_t c = 0; c < LENGTH(counts); c++)
        check_coverage(counts[c], 0);
}

POOL_TEST(huge_blocks_do_not_overflow) {
    check_coverage(((size_t)5 << 32) + 3, (size_t)1 << 32);
    check_coverage(SIZE_MAX, (size_t)1 << 62);
    check_coverage(SIZE_MAX, SIZE_MAX - 1);
}

static int run_small_loops(void *arg) {
    uint64_t seed = (uint64_t)AS_NUMBER(arg);
    for (int i = 0; i < SCALED(2000); i++)
        check_coverage(random_below(&seed, 100), random_below(&seed, 4));
    return 0;
}

POOL_TEST(many_callers_run_loops_at_once) {
    run_threads(4, run_small_loops);
}

static counter leaves;

static int nest(void *arg, size_t begin, size_t end) {
    long depth = AS_NUMBER(arg);
    if (depth == 0)
        return count_units(&leaves, begin, end);
    for (size_t i = begin; i < end; i++)
        EXPECT_OK(ways[i % 2](pool, 5, nest, AS_ARG(depth - 1), OPTIONS(.grain = i % 3)));
    return 0;
}

POOL_TEST(loops_nest) {
    EXPECT_OK(lp_for(pool, 5, nest, AS_ARG(5), NULL));
    EXPECT_EQ(leaves, 5 * 5 * 5 * 5 * 5 * 5);
}

static int run_meeting_loops(void *arg) {
    struct meeting everyone = {.parties = AS_NUMBER(arg)};
    for (int round = 0; round < 40; round++)
        EXPECT_OK(
            ways[round % 2](pool, everyone.parties, meet_range, &everyone, OPTIONS(.grain = 1)));
    EXPECT_EQ(everyone.arrived, 40 * everyone.parties);
    return 0;
}

PARALLEL_TEST(blocks_may_wait_for_each_other_up_to_the_thread_count) {
    run_meeting_loops(AS_ARG(shape_threads(variant)));
    await_finished(SUBMIT(pool, run_meeting_loops, AS_ARG(shape_workers(variant))));
}

enum { BLOCKS = 500 };

struct stall {
    size_t block;
    counter others;
};

static int stall_one_block(void *arg, size_t begin, size_t end) {
    struct stall *stall = arg;
    if (begin != stall->block)
        return count_units(&stall->others, begin, end);
    await_count(&stall->others, BLOCKS - 1);
    return 0;
}

PARALLEL_TEST(a_stuck_block_holds_no_other_block_back) {
    for (size_t block = 0; block < BLOCKS; block += 13) {
        struct stall stall = {.block = block};
        EXPECT_OK(ways[block % 2](pool, BLOCKS, stall_one_block, &stall, OPTIONS(.grain = 1)));
        EXPECT_EQ(stall.others, BLOCKS - 1);
    }
}

static _Thread_local bool is_caller;

static int insist_on_caller(void *arg) {
    EXPECT(is_caller);
    return count_call(arg);
}

static int insist_on_caller_range(void *arg, size_t begin, size_t end) {
    EXPECT(is_caller);
    if (begin == 0)
        await_others_asleep();
    return count_units(arg, begin, end);
}

static int insist_on_caller_slowly(void *arg) {
    return insist_on_caller_range(arg, 0, 1);
}

static int loop_and_join_here(void *arg) {
    (void)arg;
    counter units = 0;
    is_caller = true;
    EXPECT_OK(lp_for(pool, 1000, insist_on_caller_range, &units, NULL));
    EXPECT_OK(lp_for(pool, 1000, insist_on_caller_range, &units, OPTIONS(.grain = 1)));
    EXPECT_OK(lp_for(pool, 1000, insist_on_caller_range, &units,
                     OPTIONS(AFTER(SUBMIT(pool, succeed, NULL)), .group = new_group())));
    EXPECT_OK(lp_join(pool, insist_on_caller_slowly, &units, insist_on_caller, &units));
    EXPECT_EQ(units, 3002);
    is_caller = false;
    return 0;
}

SHAPES_TEST(with_one_thread_loops_and_joins_stay_on_the_caller, NO_WORKERS, ONE_THREAD) {
    loop_and_join_here(NULL);
    EXPECT_OK(run_as_task(pool, loop_and_join_here, NULL));
}

static lp_group *watched;
static counter quit;

static int watch_the_group(void *arg) {
    while (!quit)
        EXPECT_OK(lp_group_wait(watched));
    return succeed(arg);
}

static int insist_on_caller_quickly(void *arg, size_t begin, size_t end) {
    EXPECT(is_caller);
    return count_units(arg, begin, end);
}

static int watch_from_a_join(void *arg) {
    return lp_join(pool, watch_the_group, arg, succeed, NULL);
}

SHAPE_TEST(with_one_thread_a_waiter_for_its_group_does_not_take_a_loop, ONE_THREAD) {
    is_caller = true;
    watched = new_group();
    pthread_t watcher = start_thread(watch_from_a_join, NULL);
    for (int i = 0; i < SCALED(200000); i++)
        EXPECT_OK(lp_for(pool, 1, insist_on_caller_quickly, &leaves, OPTIONS(.group = watched)));
    quit = 1;
    EXPECT_OK(join_thread(watcher));
}

PARALLEL_TEST(loops_and_joins_need_no_free_worker) {
    occupy_workers(pool, variant);
    loop_and_join_here(NULL);
}

static int note_range(void *arg, size_t begin, size_t end) {
    EXPECT(begin == 0 && end == 1);
    return note_run(arg);
}

POOL_TEST(lp_for_honours_parents_cleanup_and_group) {
    struct outcome outcome = {0}, skipped = {0};
    lp_task *parent = SUBMIT(pool, note_run, &outcome);
    EXPECT_OK(
        lp_for(pool, 1, note_range, &outcome, OPTIONS(AFTER(parent), .cleanup = note_cleanup)));
    EXPECT_OUTCOME(outcome, 2, 0);

    lp_group *group = new_group();
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL);
    EXPECT_EQ(lp_for(pool, 9, never_run_range, &skipped,
                     OPTIONS(AFTER(failed), .cleanup = note_cleanup, .group = group)),
              FAILURE);
    EXPECT_OUTCOME(skipped, 0, FAILURE);
    EXPECT_EQ(lp_group_wait(group), FAILURE);
}

POOL_TEST(an_empty_lp_for_still_waits_and_cleans_up) {
    struct outcome outcome = {0};
    lp_task *parent = SUBMIT(pool, note_run, &outcome);
    EXPECT_OK(lp_for(pool, 0, never_run_range, &outcome,
                     OPTIONS(AFTER(parent), .cleanup = note_cleanup)));
    EXPECT_OUTCOME(outcome, 1, 0);
}

/* ---- lp_join ---- */

struct fib {
    int n;
    long value;
};

static int fib(void *arg) {
    struct fib *f = arg, a = {f->n - 1, 0}, b = {f->n - 2, 0};
    if (f->n >= 2)
        EXPECT_OK(lp_join(pool, fib, &a, fib, &b));
    f->value = f->n < 2 ? f->n : a.value + b.value;
    return 0;
}

POOL_TEST(joins_nest_and_publish_their_writes) {
    struct fib f = {.n = 22};
    fib(&f);
    EXPECT_EQ(f.value, 17711);
}

static int join_deeper(void *arg) {
    long depth = AS_NUMBER(arg);
    return depth == 0 ? 0 : lp_join(pool, join_deeper, AS_ARG(depth - 1), count_call, &leaves);
}

POOL_TEST(thousands_of_joins_may_be_open_on_one_thread) {
    EXPECT_OK(join_deeper(AS_ARG(3000)));
    EXPECT_EQ(leaves, 3000);
}

static int meet_on_caller(void *arg) {
    EXPECT(is_caller);
    return meet(arg);
}

PARALLEL_TEST(join_runs_a_on_the_caller_and_b_on_an_idle_thread) {
    struct meeting both = {.parties = 2};
    is_caller = true;
    for (int i = 0; i < 100; i++)
        EXPECT_OK(lp_join(pool, meet_on_caller, &both, meet, &both));
    EXPECT_EQ(both.arrived, 200);
}

static int expect_one_run(void *arg) {
    EXPECT_EQ(((struct outcome *)arg)->runs, 1);
    return 0;
}

POOL_TEST(with_no_idle_thread_b_runs_after_a) {
    struct outcome a = {0};
    occupy_workers(pool, variant);
    EXPECT_OK(lp_join(pool, note_run, &a, expect_one_run, &a));
}

POOL_TEST(join_runs_both_and_prefers_the_status_of_a) {
    counter calls = 0;
    EXPECT_EQ(lp_join(pool, fail_plainly, NULL, count_call, &calls), FAILURE);
    EXPECT_EQ(lp_join(pool, count_call, &calls, fail_plainly, NULL), FAILURE);
    EXPECT_EQ(calls, 2);
    EXPECT_EQ(lp_join(pool, fail_plainly, NULL, return_arg, AS_ARG(OTHER_FAILURE)), FAILURE);
}
