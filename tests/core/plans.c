/* A recorded plan runs as the same tasks would have, again and again. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE("plans")

#define STEP(run, arg, ...) SUBMIT(pool, run, arg, .plan = plan, __VA_ARGS__)
#define RUN(...) keep(submit_run(plan, OPTIONS(__VA_ARGS__)))

static lp_plan *plan;

static void create_plan(void) {
    EXPECT_OK(lp_plan_create(pool, &plan));
}

static lp_task *submit_run(lp_plan *of, const lp_task_options *options) {
    lp_task *run;
    EXPECT_OK(lp_plan_submit(of, options, &run));
    return run;
}

static int run_once(void) {
    return wait_and_release(submit_run(plan, NULL));
}

static void expect_failure(lp_task *task, int status, const char *name, const char *message) {
    lp_failure failure;
    EXPECT_EQ(lp_wait(task), status);
    EXPECT_OK(lp_task_failure(task, &failure));
    EXPECT_TEXT(failure.name, name);
    EXPECT_TEXT(failure.message, message);
}

/* ---- Order ---- */

enum { SIDE = 24, RUNS = 20 };

/* Plain, so TSan checks the order within a run and between runs. */
static struct cell {
    struct cell *left, *above;
    int runs;
} cells[SIDE][SIDE];

static int visit_cell(void *arg) {
    struct cell *cell = arg;
    cell->runs++;
    EXPECT(!cell->left || cell->left->runs == cell->runs);
    EXPECT(!cell->above || cell->above->runs == cell->runs);
    EXPECT_EQ(cells[SIDE - 1][SIDE - 1].runs, cell->runs - (cell != &cells[SIDE - 1][SIDE - 1]));
    return 0;
}

static void record_wavefront(void) {
    lp_task *row[SIDE + 1] = {0};
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) {
            cells[y][x] =
                (struct cell){x ? &cells[y][x - 1] : NULL, y ? &cells[y - 1][x] : NULL, 0};
            lp_task *above = row[x + 1];
            row[x + 1] = submit_task(pool, visit_cell, &cells[y][x],
                                     OPTIONS(AFTER(row[x], above), .plan = plan));
            lp_release(above);
        }
    for (int x = 0; x < SIDE; x++)
        lp_release(row[x + 1]);
}

POOL_TEST(queued_runs_keep_the_order_of_steps_and_of_runs) {
    create_plan();
    record_wavefront();
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(cells[0][0].runs, 0);
    for (int run = 1; run < RUNS; run++)
        EXPECT_OK(lp_plan_submit(plan, NULL, NULL));
    lp_task *last = RUN();
    lp_plan_release(plan);
    EXPECT_OK(lp_wait(last));
    EXPECT_EQ(cells[SIDE - 1][SIDE - 1].runs, RUNS);
}

POOL_TEST(an_empty_plan_is_a_barrier) {
    create_plan();
    lp_task *latch = LATCH(pool), *run = RUN(AFTER(latch));
    EXPECT_EQ(lp_task_state(run), LP_STATE_WAITING);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(run));
    EXPECT_OK(run_once());
    lp_plan_release(plan);
}

SHAPE_TEST(ready_steps_all_get_threads, EIGHT_THREADS) {
    static struct meeting meeting = {.parties = 8};
    create_plan();
    lp_task *root = STEP(succeed, NULL);
    for (int i = 0; i < 8; i++)
        STEP(meet, &meeting, AFTER(root));
    EXPECT_OK(run_once());
    lp_plan_release(plan);
}

SHAPE_TEST(a_million_steps_run_in_a_chain_and_in_a_fan, TWO_THREADS) {
    static counter calls;
    const long half = SCALED(500000);
    create_plan();
    lp_task *last = NULL;
    for (long i = 0; i < half; i++) {
        lp_task *parent = last;
        last = submit_task(pool, count_call, &calls, OPTIONS(AFTER(parent), .plan = plan));
        lp_release(parent);
    }
    for (long i = 0; i < half; i++)
        DETACH(pool, count_call, &calls, AFTER(last), .plan = plan);
    lp_release(last);
    EXPECT_OK(run_once());
    EXPECT_OK(run_once());
    EXPECT_EQ(calls, 4 * half);
    lp_plan_release(plan);
}

/* ---- Kinds of steps, and what they are given ---- */

static int count_tile(void *tiles, const lp_tile *tile) {
    return count_units(tiles, tile->x_begin, tile->x_end);
}

static int start_and_complete(void *calls, lp_task *task) {
    return lp_complete(task, count_call(calls));
}

static int expect_pool(void *wanted) {
    EXPECT(lp_current_pool() == wanted);
    return 0;
}

POOL_TEST(every_kind_of_task_can_be_a_step) {
    static counter units, tiles, starts, nested;
    lp_plan *inner;
    lp_pool *other = new_shaped_pool(ONE_THREAD);
    lp_task *tiled, *nested_run;
    EXPECT_OK(lp_plan_create(pool, &inner));
    DETACH(NULL, count_call, &nested, .plan = inner);
    create_plan();
    lp_task *loop = SUBMIT_FOR(pool, 100, count_units, &units, .plan = plan, .concurrency = 2);
    EXPECT_OK(lp_submit_tiles(pool, &(lp_tiling){10, 3, 4, 1}, count_tile, &tiles,
                              OPTIONS(AFTER(loop), .plan = plan), &tiled));
    lp_task *manual = MANUAL(pool, start_and_complete, &starts, AFTER(keep(tiled)), .plan = plan);
    EXPECT_OK(lp_plan_submit(inner, OPTIONS(AFTER(STEP(NULL, NULL, AFTER(manual))), .plan = plan),
                             &nested_run));
    lp_plan_release(inner);
    SUBMIT(other, expect_pool, other, AFTER(keep(nested_run)), .plan = plan);
    SUBMIT(NULL, expect_pool, pool, .plan = plan, .priority = LP_PRIORITY_HIGH);
    for (int run = 1; run <= 3; run++) {
        EXPECT_OK(run_once());
        EXPECT(units == 100 * run && tiles == 30 * run && starts == run && nested == run);
    }
    lp_plan_release(plan);
}

static int spoil_copy(void *copy) {
    EXPECT_EQ(*(int *)copy, 7);
    *(int *)copy = 8;
    return 0;
}

static int spoil_copy_in_loop(void *copy, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return spoil_copy(copy);
}

static counter cleanups;

static void expect_spoilt(void *copy, int status) {
    EXPECT_EQ(*(int *)copy + status, 8);
    cleanups++;
}

POOL_TEST(each_run_gets_a_fresh_copy_of_an_argument) {
    int value = 7;
    const lp_task_options copied = {.arg_size = sizeof value, .cleanup = expect_spoilt};
    create_plan();
    lp_task_options options = copied;
    options.plan = plan;
    EXPECT_OK(lp_submit(pool, spoil_copy, &value, &options, NULL));
    EXPECT_OK(lp_submit_for(pool, 1, spoil_copy_in_loop, &value, &options, NULL));
    value = 0;
    EXPECT_OK(run_once());
    EXPECT_OK(run_once());
    EXPECT_EQ(cleanups, 4);
    lp_plan_release(plan);
}

static int seen[16], seen_count;

static int note_value(void *value) {
    seen[seen_count++] = *(int *)value;
    return 0;
}

static int note_value_in_tile(void *value, const lp_tile *tile) {
    return note_value(value) + (int)tile->x_begin;
}

static void note_values_in_cleanup(void *values, int status) {
    note_value(values ? values : &status);
}

POOL_TEST(each_queued_run_keeps_its_values) {
    void *block;
    create_plan();
    EXPECT_OK(lp_plan_values(plan, sizeof(int), &block));
    EXPECT_EQ(*(int *)block + (uintptr_t)block % 64, 0);
    lp_task *first = STEP(note_value, block, .arg_size = sizeof(int)), *latch = LATCH(pool);
    EXPECT_OK(lp_submit_tiles(pool, &(lp_tiling){1, 1, 1, 1}, note_value_in_tile, block,
                              OPTIONS(AFTER(first), .arg_size = sizeof(int), .plan = plan), NULL));
    const lp_task_options *options = OPTIONS(AFTER(latch), .cleanup = note_values_in_cleanup);
    for (int value = 1; value <= 2; value++)
        EXPECT_OK(lp_plan_submit_values(plan, &value, sizeof value, options, NULL));
    lp_task *last = keep(submit_run(plan, options));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(last));
    const int wanted[] = {1, 1, 1, 2, 2, 2, 2, 2, 0};
    EXPECT_EQ(seen_count, LENGTH(wanted));
    EXPECT_OK(memcmp(seen, wanted, sizeof wanted));
    lp_plan_release(plan);
}

static void note_drop(void *value) {
    note_value(&(int){(int)(intptr_t)value});
}

POOL_TEST(a_released_plan_is_freed_before_its_last_run_finishes) {
    create_plan();
    EXPECT_OK(lp_plan_keep(plan, (void *)1, note_drop));
    EXPECT_OK(lp_plan_keep(plan, (void *)2, note_drop));
    STEP(succeed, NULL);
    lp_task *latch = LATCH(pool), *run = RUN(AFTER(latch));
    lp_plan_release(plan);
    EXPECT_EQ(seen_count, 0);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(run));
    EXPECT(seen_count == 2 && seen[0] == 2 && seen[1] == 1);
}

/* ---- Failure and cancellation ---- */

static bool should_fail = true;
static counter drops;

static void count_drop(void *unused) {
    drops += !unused;
}

static int fail_if_asked(void *unused) {
    return should_fail ? lp_fail_carrying(FAILURE, 5, "no film", "kind", unused, count_drop) : 0;
}

static int fail_in_loop(void *unused, size_t begin, size_t end) {
    return begin < end ? fail_if_asked(unused) : 0;
}

static int expect_not_cancelled(void *outcome) {
    EXPECT(!lp_cancelled());
    return note_run(outcome);
}

static void fail_then_succeed(lp_task *failing, const char *name) {
    static struct outcome child, ordered, unrelated;
    lp_task *skipped = STEP(note_run, &child, AFTER(failing), .cleanup = note_cleanup);
    STEP(expect_not_cancelled, &ordered, AFTER(skipped), .order_only = 1, .cleanup = note_cleanup);
    STEP(expect_not_cancelled, &unrelated, .cleanup = note_cleanup);
    lp_task *run = submit_run(plan, NULL);
    lp_task *dependant = submit_task(pool, never_run, NULL, OPTIONS(AFTER(run)));
    EXPECT_EQ(wait_and_release(run), FAILURE);
    EXPECT_OUTCOME(child, 0, FAILURE);
    EXPECT_OUTCOME(ordered, 1, 0);
    EXPECT_OUTCOME(unrelated, 1, 0);
    should_fail = false;
    EXPECT_OK(run_once());
    EXPECT(child.runs == 1 && child.status == 0);
    lp_plan_release(plan);
    expect_failure(dependant, FAILURE, name, "no film");
    EXPECT_EQ(drops, 0);
    lp_release(dependant);
    destroy_pool(pool);
    EXPECT_EQ(drops, 1);
    EXPECT_EQ(log_lines_with(""), 0);
}

POOL_TEST(a_failure_names_its_step_and_leaves_the_plan_usable) {
    create_plan();
    fail_then_succeed(STEP(fail_if_asked, NULL, .name = "develop"), "develop");
}

POOL_TEST(so_does_that_of_an_unnamed_loop) {
    create_plan();
    STEP(succeed, NULL);
    fail_then_succeed(SUBMIT_FOR(pool, 1, fail_in_loop, NULL, .plan = plan), "step 2");
}

POOL_TEST(the_log_gets_the_failures_after_the_first) {
    create_plan();
    STEP(fail_if_asked, NULL, AFTER(STEP(fail_plainly, NULL)), .order_only = 1, .name = "second");
    expect_failure(RUN(), FAILURE, "step 1", lp_strerror(FAILURE));
    EXPECT_EQ(log_lines_with("\"second\" failed unobserved"), 1);
    EXPECT_EQ(drops, 1);
    lp_plan_release(plan);
}

static lp_task *cancelled_run;
static lp_group *cancelled_group;
static counter units_started;

static int cancel_own_run(void *unused, size_t begin, size_t end) {
    units_started += (long)(end - begin) + !!unused;
    if (!should_fail)
        return 0;
    if (cancelled_group)
        EXPECT_OK(lp_group_cancel(cancelled_group));
    else
        lp_cancel(cancelled_run);
    EXPECT(lp_cancelled());
    return 0;
}

VARIANT_TEST(cancelling_a_run_its_group_or_its_scope_stops_loops_and_later_steps, 3) {
    static struct outcome later;
    pool = new_shaped_pool(TWO_THREADS);
    create_plan();
    lp_task *loop = SUBMIT_FOR(pool, 1000, cancel_own_run, NULL, .grain = 1, .plan = plan);
    STEP(note_run, &later, AFTER(loop), .order_only = 1, .cleanup = note_cleanup);
    if (variant == 1)
        EXPECT_OK(lp_group_create(&cancelled_group));
    if (variant == 2)
        EXPECT_OK(lp_scope_create(NULL, &cancelled_group));
    EXPECT_OK(lp_plan_submit(plan, OPTIONS(.group = cancelled_group), &cancelled_run));
    EXPECT_EQ(wait_and_release(cancelled_run), LP_ERR_CANCELLED);
    EXPECT_LE(units_started, 2);
    EXPECT_OUTCOME(later, 0, LP_ERR_CANCELLED);
    should_fail = false;
    EXPECT_OK(run_once());
    EXPECT_EQ(later.runs, 1);
    lp_group_release(cancelled_group);
    lp_plan_release(plan);
}

POOL_TEST(a_skipped_run_calls_nothing_and_the_next_one_runs) {
    static struct outcome step;
    create_plan();
    STEP(note_run, &step, .cleanup = note_cleanup);
    lp_task *skipped = RUN(AFTER(SUBMIT(pool, fail_plainly, NULL)));
    EXPECT_OK(run_once());
    EXPECT_EQ(lp_wait(skipped), FAILURE);
    EXPECT_OUTCOME(step, 1, 0);
    lp_plan_release(plan);
}

/* ---- Waiting ---- */

static int run_plan(void *unused) {
    return run_once() + !!unused;
}

/* No other thread can come, so the waiter must find every strand and every step's task. */
POOL_TEST(a_wait_inside_a_task_runs_the_whole_plan_and_nothing_else) {
    static counter calls, unrelated;
    pool = new_pool((lp_pool_options){.threads = 2, .spares = LP_NO_SPARES});
    occupy_workers(pool, TWO_THREADS);
    create_plan();
    record_wavefront();
    for (int i = 0; i < 40; i++)
        STEP(count_call, &calls, AFTER(SUBMIT_FOR(pool, 9, count_units, &calls, .plan = plan)));
    DETACH(pool, count_call, &unrelated);
    EXPECT_OK(lp_plan_submit(plan, OPTIONS(.priority = (lp_priority)(variant % 3)), NULL));
    EXPECT_OK(lp_join(pool, run_plan, NULL, succeed, NULL));
    EXPECT(calls == 800 && cells[SIDE - 1][SIDE - 1].runs == 2 && unrelated == 0);
    lp_plan_release(plan);
}

static lp_task *own_run, *next_run;
static lp_group *own_group;

static int wait_for_own_work(void *calls) {
    if (count_call(calls) == 0 && *(counter *)calls <= 2) {
        EXPECT_EQ(lp_wait(own_run), LP_ERR_DEADLOCK);
        EXPECT_EQ(lp_wait(next_run), LP_ERR_DEADLOCK);
        EXPECT_EQ(lp_group_wait(own_group), LP_ERR_DEADLOCK);
    }
    return 0;
}

static int wait_for_own_work_in_loop(void *calls, size_t begin, size_t end) {
    return begin < end ? wait_for_own_work(calls) : 0;
}

POOL_TEST(a_step_that_waits_for_its_own_run_is_told_so) {
    static counter calls;
    create_plan();
    SUBMIT_FOR(pool, 1, wait_for_own_work_in_loop, &calls, AFTER(STEP(wait_for_own_work, &calls)),
               .plan = plan);
    lp_task *latch = LATCH(pool);
    own_run = RUN(AFTER(latch), .group = own_group = new_group());
    next_run = RUN();
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(next_run));
    EXPECT_EQ(calls, 4);
    lp_plan_release(plan);
}

static int pass_once_others_sleep(void *gate) {
    pass_gate(gate);
    await_others_asleep();
    return 0;
}

/* Only the waiter can run the second step, and it is asleep when that is submitted. */
VARIANT_TEST(a_sleeping_waiter_wakes_for_a_step_in_a_pool_without_workers, 2) {
    static struct gate gate;
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    pool = new_shaped_pool(TWO_THREADS);
    create_plan();
    SUBMIT(other, expect_pool, other, AFTER(STEP(pass_once_others_sleep, &gate)), .plan = plan);
    lp_group *group = new_group();
    lp_task *run = RUN(.group = group);
    await_count(&gate.entered, 1);
    gate.open = 1;
    EXPECT_OK(variant ? lp_group_wait(group) : lp_wait(run));
    lp_plan_release(plan);
}

static int submit_urgent(void *value) {
    return lp_submit(pool, note_value, value, OPTIONS(.priority = LP_PRIORITY_HIGH), NULL);
}

SHAPE_TEST(urgent_work_comes_between_two_steps_of_a_chain, ONE_THREAD) {
    static int urgent = 1, ordinary = 2;
    create_plan();
    STEP(note_value, &ordinary, AFTER(STEP(submit_urgent, &urgent)));
    EXPECT_OK(lp_wait_timeout(RUN(), UINT64_MAX, NULL));
    EXPECT(seen_count == 2 && seen[0] == urgent);
    lp_plan_release(plan);
}

/* ---- Misuse ---- */

#define EXPECT_REFUSED(call, status, reason)                                                       \
    do {                                                                                           \
        int lines = log_lines_with(reason);                                                        \
        out = step;                                                                                \
        EXPECT_EQ(call, status);                                                                   \
        EXPECT_EQ(log_lines_with(reason), lines + 1);                                              \
    } while (0)

SHAPE_TEST(misuse_is_refused_with_its_reason_and_changes_nothing, TWO_THREADS) {
    static counter calls;
    lp_plan *other;
    void *block;
    create_plan();
    EXPECT_OK(lp_plan_create(pool, &other));
    EXPECT_OK(lp_plan_values(plan, 8, &block));
    lp_task *step = STEP(count_call, &calls), *out, *latch = LATCH(pool);
#define RECORD(arg, ...) lp_submit(pool, never_run, arg, OPTIONS(__VA_ARGS__), &out)
    EXPECT_REFUSED(lp_wait(step), LP_ERR_STATE, "no result of its own");
    EXPECT_REFUSED(lp_wait_timeout(step, 1, NULL), LP_ERR_STATE, "no result of its own");
    EXPECT_REFUSED(RECORD(NULL, AFTER(step)), LP_ERR_INVALID, "only within its plan");
    EXPECT(!out);
    EXPECT_REFUSED(lp_plan_submit(plan, OPTIONS(AFTER(step)), &out), LP_ERR_INVALID, "only within");
    EXPECT(!out);
    EXPECT_REFUSED(RECORD(NULL, AFTER(latch), .plan = plan), LP_ERR_INVALID, "steps of its plan");
    EXPECT(!out);
    EXPECT_REFUSED(RECORD(NULL, AFTER(step), .plan = other), LP_ERR_INVALID, "steps of its plan");
    EXPECT_REFUSED(RECORD(NULL, .group = new_group(), .plan = plan), LP_ERR_INVALID, "a group");
    EXPECT_REFUSED(RECORD(NULL, .timed = 1, .plan = plan), LP_ERR_INVALID, "timed");
    EXPECT_REFUSED(RECORD(block, .arg_size = 9, .plan = plan), LP_ERR_INVALID, "past the end");
    EXPECT_REFUSED(lp_submit_manual(pool, NULL, NULL, OPTIONS(.plan = plan), &out), LP_ERR_INVALID,
                   "needs a `start`");
    EXPECT_REFUSED(lp_for(pool, 1, never_run_range, NULL, OPTIONS(.plan = plan)), LP_ERR_INVALID,
                   "a call that waits");
    EXPECT_REFUSED(lp_plan_submit(plan, OPTIONS(.plan = plan), &out), LP_ERR_INVALID, "of itself");
    EXPECT_REFUSED(lp_plan_submit_values(plan, &out, 4, NULL, &out), LP_ERR_INVALID, "the size");
    EXPECT_EQ(lp_plan_values(plan, 8, &block), LP_ERR_STATE);
    EXPECT_EQ(lp_plan_values(other, LP_MAX_ARG_SIZE, &block), LP_ERR_LIMIT);
    EXPECT_EQ(lp_plan_submit(NULL, NULL, &out), LP_ERR_INVALID);
    EXPECT_EQ(lp_complete(step, 0), LP_ERR_INVALID);
    lp_cancel(step);
    STEP(count_call, &calls, AFTER(step));
    EXPECT_OK(run_once());
    EXPECT_REFUSED(RECORD(NULL, .plan = plan), LP_ERR_STATE, "once it is submitted");
    EXPECT_REFUSED(lp_plan_keep(plan, NULL, free), LP_ERR_STATE, "once it is submitted");
    EXPECT_OK(run_once());
    EXPECT_EQ(calls, 4);
    lp_plan_release(plan);
    lp_plan_release(other);
}
