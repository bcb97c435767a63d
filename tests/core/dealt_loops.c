/* When a loop is dealt out, and who then runs what. This suite's copy of loop.c has a scripted
 * clock, so a unit takes exactly as long as the test says. */
#include "pool/loop/loop.h"
#include "pool/sched/state.h"
#include "support/fixture.h"
#include "support/scripted_clock.h"
#include "support/wide_pool.h"

SUITE("dealt_loops")

enum { SLOW_NS = 100000, MOST_UNITS = 4096 };

_Thread_local uint64_t scripted_ns;

static struct gate busy;

static void spend(size_t units, uint64_t each_ns) {
    scripted_ns += units * each_ns;
}

static bool is_dealt(void) {
    return lp__dealt_loops(pool) != 0;
}

/* ---- Chunks ---- */

static counter largest_call;

static int note_size(void *arg, size_t begin, size_t end) {
    for (long most = largest_call; most < (long)(end - begin);)
        atomic_compare_exchange_weak(&largest_call, &most, (long)(end - begin));
    return count_units(arg, begin, end);
}

/* A call cannot be shared, so it is all that a thread can lose if its units turn out slow. */
VARIANT_TEST(free_units_never_make_a_call_more_than_a_small_part_of_the_loop, 2) {
    long threads = variant ? 16 : 2;
    pool = new_wide_pool((unsigned)threads);
    for (long count = 1; count < 1000000; count += 1 + count / 4) {
        counter units = 0;
        largest_call = 0;
        EXPECT_OK(lp_for(pool, (size_t)count, note_size, &units, NULL));
        EXPECT_EQ(units, count);
        EXPECT_LE(largest_call, count < 8 ? 1 : count / 8);
        if (count >= 1000) {
            EXPECT_LE(largest_call, count / (4 * threads));
            EXPECT_GE(largest_call, 8);
        }
    }
}

typedef struct costs {
    uint64_t call_ns, unit_ns;
    counter units, calls;
} costs;

static int spend_on_call_and_units(void *arg, size_t begin, size_t end) {
    costs *loop = arg;
    spend(1, loop->call_ns);
    spend(end - begin, loop->unit_ns);
    loop->calls++;
    return note_size(&loop->units, begin, end);
}

/* One unit for each call would make a million calls. */
VARIANT_TEST(a_dear_call_gets_many_cheap_units, 3) {
    enum { UNITS = 1000000 };
    static const uint64_t call_ns[] = {LP_CHUNK_NS, 5 * LP_CHUNK_NS, LP_DEAREST_CALL_NS - 10};
    pool = new_wide_pool(2);
    costs loop = {.call_ns = call_ns[variant], .unit_ns = 1};
    EXPECT_OK(lp_for(pool, UNITS, spend_on_call_and_units, &loop, NULL));
    EXPECT_EQ(loop.units, UNITS);
    EXPECT_LE(loop.calls, 4 * LP_CHUNKS_PER_TRIAL);
}

/* On one thread, so that no theft cuts a trial short. */
VARIANT_TEST(trials_leave_dear_units_in_small_calls, 3) {
    static const uint64_t each_ns[] = {LP_CHUNK_NS, 5 * LP_CHUNK_NS, LP_DEAREST_CALL_NS};
    static const long most_units[] = {8, 2, 1};
    pool = new_wide_pool(1);
    costs loop = {.unit_ns = each_ns[variant]};
    EXPECT_OK(lp_for(pool, 20 * LP_CHUNKS_PER_TRIAL, spend_on_call_and_units, &loop, NULL));
    EXPECT_LE(largest_call, most_units[variant]);
}

enum { LOPSIDED_UNITS = 65, SLOW_UNITS = 16 };
static counter slow_calls;

/* The first call with a slow unit lasts until another thread has found one. */
static int run_slow_tail(void *arg, size_t begin, size_t end) {
    if (end > LOPSIDED_UNITS - SLOW_UNITS) {
        EXPECT_LE(end - begin, SLOW_UNITS / 2);
        slow_calls++;
        await_count(&slow_calls, 2);
    }
    return count_units(arg, begin, end);
}

TEST(slow_units_that_follow_free_ones_are_shared) {
    pool = new_wide_pool(2);
    for (int run = 0; run < 10; run++) {
        counter units = 0;
        slow_calls = 0;
        EXPECT_OK(lp_for(pool, LOPSIDED_UNITS, run_slow_tail, &units, NULL));
        EXPECT_EQ(units, LOPSIDED_UNITS);
    }
}

/* ---- The starter's decision, with no thief about ---- */

static uint64_t unit_ns;
static size_t undealt_units;

static int count_undealt(void *arg, size_t begin, size_t end) {
    undealt_units += is_dealt() ? 0 : end - begin;
    spend(end - begin, unit_ns);
    return succeed(arg);
}

static size_t units_run_undealt(size_t count, uint64_t each_ns) {
    unit_ns = each_ns;
    undealt_units = 0;
    EXPECT_OK(lp_for(pool, count, count_undealt, NULL, NULL));
    EXPECT(!is_dealt());
    return undealt_units;
}

TEST(a_short_loop_is_not_dealt) {
    pool = new_wide_pool(16);
    hold_workers(pool, &busy);
    for (int run = 0; run < 5; run++) {
        EXPECT_EQ(units_run_undealt(64, 1), 64);
        EXPECT_EQ(units_run_undealt(1024, 1), 1024);
        EXPECT_EQ(units_run_undealt(3, 500), 3);
    }
    busy.open = 1;
}

TEST(a_long_loop_is_dealt_after_one_unit_and_the_next_time_at_once) {
    pool = new_wide_pool(16);
    hold_workers(pool, &busy);
    EXPECT_EQ(units_run_undealt(64, SLOW_NS), 1);
    for (int run = 0; run < 2 * LP_MOST_TRUST; run++)
        EXPECT_EQ(units_run_undealt(64, SLOW_NS), 0);
    busy.open = 1;
}

TEST(a_loop_that_has_become_short_is_soon_left_alone_again) {
    pool = new_wide_pool(16);
    hold_workers(pool, &busy);
    for (int run = 0; run < 10; run++)
        units_run_undealt(64, SLOW_NS);
    for (int run = 0; units_run_undealt(64, 1) < 64; run++)
        EXPECT_LE(run, LP_MOST_TRUST);
    EXPECT_EQ(units_run_undealt(64, 1), 64);
    busy.open = 1;
}

/* ---- Range slots ---- */

enum { TEAM = 12, SHARE = 10 };
static struct meeting team;
static long first_unit[TEAM]; /* by worker number; each by that thread */

/* Nobody gets to steal before every thread has begun. */
static int note_first_unit(void *arg, size_t begin, size_t end) {
    long *first = &first_unit[lp__worker_number()];
    spend(end - begin, SLOW_NS);
    if (!team.parties || *first >= 0)
        return succeed(arg);
    *first = (long)begin;
    return meet(&team);
}

TEST(a_repeated_long_loop_gives_each_thread_the_same_range) {
    pool = new_wide_pool(TEAM);
    for (int run = 0; run < 5; run++) {
        team.parties = run ? TEAM : 0;
        memset(first_unit, -1, sizeof first_unit);
        await_others_asleep();
        EXPECT_OK(lp_for(pool, (size_t)TEAM * SHARE, note_first_unit, NULL, OPTIONS(.grain = 1)));
        for (int thread = 0; run && thread < TEAM; thread++)
            EXPECT_EQ(first_unit[thread], thread * SHARE);
    }
}

static unsigned char visits[MOST_UNITS]; /* plain, so TSan checks the count of each cluster */
static counter dealt_calls;

static int visit(void *arg, size_t begin, size_t end) {
    for (size_t unit = begin; unit < end; unit++)
        visits[unit]++;
    if (is_dealt())
        atomic_fetch_add_explicit(&dealt_calls, 1, memory_order_relaxed);
    spend(end - begin, (uint64_t)AS_NUMBER(arg));
    return 0;
}

static void expect_each_unit_once(size_t count, size_t grain, long each_ns) {
    memset(visits, 0, count + 1);
    EXPECT_OK(lp_for(pool, count, visit, AS_ARG(each_ns), OPTIONS(.grain = grain)));
    for (size_t unit = 0; unit <= count; unit++)
        EXPECT_EQ(visits[unit], unit < count);
}

static const unsigned widths[] = {2, LP_CLUSTER_SLOTS, LP_CLUSTER_SLOTS + 1, 23, 64};

/* In the odd variants the caller has to empty every slot itself. */
VARIANT_TEST(a_loop_on_many_slots_covers_every_count_once, 2 * LENGTH(widths)) {
    unsigned width = widths[variant / 2];
    pool = new_wide_pool(width);
    if (variant % 2)
        hold_workers(pool, &busy);
    for (size_t count = 1; count <= 3 * width + 2; count++) {
        expect_each_unit_once(count, 0, SLOW_NS);
        expect_each_unit_once(3 * count + count % 3, 3, SLOW_NS);
        expect_each_unit_once(MOST_UNITS - count, 0, 100);
    }
    EXPECT_GE(dealt_calls, width);
    busy.open = 1;
}

/* ---- Workshares ---- */

static lp_task_options nested_options;
static uint64_t dealt_at_the_bottom;
static counter nested_units;

static int nest(void *depth, size_t begin, size_t end) {
    spend(end - begin, SLOW_NS);
    nested_units++;
    if (begin != 1)
        return 0;
    if (AS_NUMBER(depth) > 1)
        return lp_for(pool, 4, nest, AS_ARG(AS_NUMBER(depth) - 1), &nested_options);
    dealt_at_the_bottom = lp__dealt_loops(pool);
    return 0;
}

VARIANT_TEST(more_long_loops_than_workshares_run_at_once_and_give_them_back, 3) {
    const uint64_t kinds[] = {LP_NORMAL_WORKSHARES, LP_URGENT_WORKSHARES, LP_CAPPED_WORKSHARES};
    nested_options = (lp_task_options){.grain = 1, .concurrency = variant == 2 ? 3 : 0};
    nested_options.priority = variant == 1 ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL;
    pool = new_wide_pool(4);
    hold_workers(pool, &busy);
    for (int run = 1; run <= 3; run++) {
        EXPECT_OK(lp_for(pool, 4, nest, AS_ARG(LP_WORKSHARES), &nested_options));
        EXPECT_EQ(dealt_at_the_bottom, kinds[variant]);
        EXPECT_EQ(nested_units, run * 4 * LP_WORKSHARES);
        EXPECT(!is_dealt());
    }
    busy.open = 1;
}

static counter succeeded;

static int fail_halfway(void *arg, size_t begin, size_t end) {
    spend(end - begin, SLOW_NS);
    for (int rounds = 0; !is_dealt();)
        back_off(&rounds);
    return succeeded >= AS_NUMBER(arg) / 2 ? FAILURE : count_units(&succeeded, begin, end);
}

TEST(the_progress_of_a_dealt_loop_is_exact_after_a_failure) {
    pool = new_wide_pool(TEAM);
    for (long count = 50; count < 3000; count += count / 3) {
        succeeded = 0;
        lp_task *loop = SUBMIT_FOR(pool, (size_t)count, fail_halfway, AS_ARG(count));
        EXPECT_EQ(lp_wait(loop), FAILURE);
        for (int look = 0; look < 2; look++) {
            size_t done;
            lp_task_progress(loop, &done, NULL);
            EXPECT_EQ(done, succeeded);
            expect_each_unit_once(100, 0, SLOW_NS); /* which reuses the workshare */
        }
    }
}

/* ---- Urgent work ---- */

enum { WORKERS = 7 };
static counter arrivals, is_racing;
static struct meeting racers = {.parties = WORKERS};
static struct gate first_call, second_call, urgent_call;

lp__entry *__real_lp__injector_take_counted(lp__thread_state *thread, lp_priority priority);
lp__entry *__real_lp__loop_join_found(lp__thread_state *thread, const lp__interrupt *interrupt);

/* Every worker hears of the urgent task before any of them can take it. */
lp__entry *__wrap_lp__injector_take_counted(lp__thread_state *thread, lp_priority priority) {
    if (is_racing && racers.arrived < WORKERS)
        meet(&racers);
    return __real_lp__injector_take_counted(thread, priority);
}

lp__entry *__wrap_lp__loop_join_found(lp__thread_state *thread, const lp__interrupt *interrupt) {
    arrivals++;
    return __real_lp__loop_join_found(thread, interrupt);
}

static int pass_two_gates(void *arg, size_t begin, size_t end) {
    pass_gate(first_call.open ? &second_call : &first_call);
    return succeed_range(arg, begin, end);
}

TEST(one_urgent_task_takes_one_worker_out_of_a_loop) {
    pool = new_wide_pool(WORKERS + 1);
    SUBMIT_FOR(pool, 1000, pass_two_gates, NULL, .grain = 1);
    await_count(&first_call.entered, WORKERS);
    long before = arrivals;
    is_racing = 1;
    DETACH(pool, pass_gate, &urgent_call, .priority = LP_PRIORITY_HIGH);
    first_call.open = 1;
    await_count(&urgent_call.entered, 1);
    await_count(&second_call.entered, WORKERS - 1);
    EXPECT_EQ(arrivals, before);
    urgent_call.open = second_call.open = 1;
}
