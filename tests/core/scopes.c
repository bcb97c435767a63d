/* A scope's pool, priority and cancellation reach all the work that is nested in it. */
#include "pool/task/frame.h"
#include "support/fixture.h"

#include <pool/io.h>

SUITE("scopes")

#define SCOPE(...) new_scope((lp_scope_options){__VA_ARGS__})

static lp_group *scopes[64];
static counter scope_count;

/* The scope stays reachable, so no test needs to release it. */
static lp_group *new_scope(lp_scope_options options) {
    lp_group **created = &scopes[scope_count++];
    EXPECT_OK(lp_scope_create(&options, created));
    return *created;
}

/* ---- Each way to start nested work, as a library would: with a NULL pool ---- */

enum { UNITS = 2 }; /* each way calls `run` so often */

struct work {
    lp_fn *run;
    void *arg;
};

static int run_work(void *work) {
    return ((struct work *)work)->run(((struct work *)work)->arg);
}

static int run_unit(void *work, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return run_work(work);
}

static int run_tile(void *work, const lp_tile *tile) {
    return run_unit(work, tile->x_begin, tile->x_end);
}

static int run_block(void *work, size_t begin, size_t end, void *value) {
    *(char *)value = 0;
    return run_unit(work, begin, end);
}

static int combine(void *work, void *left, void *right) {
    (void)work;
    *(char *)left = *(char *)right;
    return 0;
}

static int run_and_complete(void *work, lp_task *task) {
    return lp_complete(task, run_work(work));
}

static int by_loop(void *work) {
    return lp_for(NULL, UNITS, run_unit, work, OPTIONS(.grain = 1));
}

static int by_tiles(void *work) {
    return lp_for_tiles(NULL, &(lp_tiling){UNITS, 1, 1, 1}, run_tile, work, NULL);
}

static int by_reduction(void *work) {
    char result;
    return lp_reduce(NULL, UNITS, &(lp_reducer){1, run_block, combine, NULL}, work, &result, NULL);
}

static int by_join(void *work) {
    return lp_join(NULL, run_work, work, run_work, work);
}

static int by_submitted_loop(void *work) {
    return wait_and_release(submit_loop(NULL, UNITS, run_unit, work, OPTIONS(.grain = 1)));
}

static int wait_for_both(lp_task *first, lp_task *second) {
    int status = wait_and_release(first), other = wait_and_release(second);
    return status ? status : other;
}

static int by_tasks(void *work) {
    return wait_for_both(submit_task(NULL, run_work, work, NULL),
                         submit_task(NULL, run_work, work, OPTIONS(.name = "nested")));
}

static int by_manual_tasks(void *work) {
    return wait_for_both(submit_manual(NULL, run_and_complete, work, NULL),
                         submit_manual(NULL, run_and_complete, work, NULL));
}

static int by_members(lp_group *group, void *work) {
    for (int i = 0; i < UNITS; i++)
        DETACH(NULL, run_work, work, .group = group);
    int status = lp_group_wait(group);
    lp_group_release(group);
    return status;
}

static int by_group(void *work) {
    lp_group *group;
    EXPECT_OK(lp_group_create(&group));
    return by_members(group, work);
}

static int by_scope(void *work) {
    lp_group *scope;
    EXPECT_OK(lp_scope_create(NULL, &scope));
    return by_members(scope, work);
}

static lp_fn *const ways[] = {by_loop,  by_tiles,        by_reduction, by_join, by_submitted_loop,
                              by_tasks, by_manual_tasks, by_group,     by_scope};

enum { PAIRS = LENGTH(ways) * LENGTH(ways) };

/* Work that calls `run` beneath one way within another. */
struct nest {
    struct work outer, inner, leaf;
};

static struct work *nested(struct nest *nest, int pair, lp_fn *run, void *arg) {
    nest->leaf = (struct work){run, arg};
    nest->inner = (struct work){ways[pair % LENGTH(ways)], &nest->leaf};
    nest->outer = (struct work){ways[pair / LENGTH(ways)], &nest->inner};
    return &nest->outer;
}

static int run_in(lp_group *scope, lp_fn *run, void *arg) {
    DETACH(NULL, run, arg, .group = scope);
    return lp_group_wait(scope);
}

/* ---- Pool and priority ---- */

struct wanted {
    lp_pool *pool;
    lp_priority priority;
    counter calls;
};

/* No public call gives the priority. tests/core/background.c checks its effects. */
static int expect_wanted(void *arg) {
    struct wanted *wanted = arg;
    EXPECT(lp_current_pool() == wanted->pool);
    EXPECT_EQ(lp__task_frame(lp__own_frame)->task->entry.priority, wanted->priority);
    return count_call(&wanted->calls);
}

static int expect_wanted_unit(void *wanted, size_t begin, size_t end) {
    return run_unit(&(struct work){expect_wanted, wanted}, begin, end);
}

static int note_pool(void *out) {
    *(lp_pool **)out = lp_current_pool();
    return 0;
}

static lp_pool *default_pool(void) {
    lp_pool *found;
    EXPECT_OK(run_as_task(NULL, note_pool, &found));
    return found;
}

POOL_TEST(the_pool_and_the_priority_reach_every_kind_of_nested_work) {
    for (int priority = 0; priority <= LP_PRIORITY_BACKGROUND; priority++) {
        struct wanted wanted = {pool, (lp_priority)priority, 0};
        lp_group *scope = SCOPE(.pool = pool, .priority = wanted.priority);
        struct nest nest;
        for (int pair = 0; pair < PAIRS; pair++)
            EXPECT_OK(run_in(scope, run_work, nested(&nest, pair, expect_wanted, &wanted)));
        EXPECT_EQ(wanted.calls, PAIRS * UNITS * UNITS);
    }
}

POOL_TEST(a_call_that_names_the_scope_gets_its_pool_and_priority) {
    struct wanted wanted = {pool, LP_PRIORITY_HIGH, 0};
    struct work work = {expect_wanted, &wanted};
    const lp_task_options *options = OPTIONS(.group = SCOPE(pool, LP_PRIORITY_HIGH, 0));
    const lp_tiling tiling = {1, 1, 1, 1};
    char result;
    EXPECT_OK(lp_for(NULL, 1, run_unit, &work, options));
    EXPECT_OK(lp_for_tiles(NULL, &tiling, run_tile, &work, options));
    EXPECT_OK(
        lp_reduce(NULL, 1, &(lp_reducer){1, run_block, combine, NULL}, &work, &result, options));
    EXPECT_OK(lp_submit(NULL, run_work, &work, options, NULL));
    EXPECT_OK(lp_submit_for(NULL, 1, run_unit, &work, options, NULL));
    EXPECT_OK(lp_submit_tiles(NULL, &tiling, run_tile, &work, options, NULL));
    EXPECT_OK(lp_submit_manual(NULL, run_and_complete, &work, options, NULL));
    EXPECT_OK(lp_group_wait(options->group));
    EXPECT_EQ(wanted.calls, 7);
}

static void note_pool_in_cleanup(void *out, int status) {
    EXPECT_OK(status || note_pool(out));
}

static int write_in(lp_group *group, lp_pool **found) {
    lp_write_options options = {
        .group = group, .cleanup = note_pool_in_cleanup, .cleanup_arg = found};
    return lp_write_copy(NULL, "/dev/null", "x", 1, &options, NULL);
}

static int write_nested(void *found) {
    return write_in(NULL, found);
}

SHAPE_TEST(a_write_joins_the_scope_and_gets_its_pool, TWO_THREADS) {
    lp_pool *named = NULL, *inherited = NULL;
    lp_group *scope = SCOPE(.pool = pool);
    EXPECT_OK(write_in(scope, &named));
    EXPECT_OK(run_in(scope, write_nested, &inherited));
    EXPECT(named == pool && inherited == pool);
}

static int expect_the_scopes_pool(void *arg) {
    EXPECT_EQ(lp_pool_threads(NULL), 3);
    EXPECT_EQ(lp_pool_slots(NULL), 11);
    EXPECT_EQ(lp_pool_wait(NULL), LP_ERR_DEADLOCK);
    return lp_pool_resize(NULL, 4) || succeed(arg);
}

TEST(null_means_the_scopes_pool_in_the_pool_calls_too) {
    pool = new_pool((lp_pool_options){.threads = 3, .slots = 11});
    EXPECT_OK(run_in(SCOPE(.pool = pool), expect_the_scopes_pool, NULL));
    EXPECT_EQ(lp_pool_threads(pool), 4);
}

static int expect_here_and_nested(void *wanted) {
    EXPECT(lp_current_pool() != pool);
    return by_loop(&(struct work){expect_wanted, wanted});
}

static int visit_another_pool(void *wanted) {
    lp_pool *other = new_shaped_pool(TWO_THREADS);
    return run_as_task(other, expect_here_and_nested, wanted) ||
           lp_join(other, expect_here_and_nested, wanted, expect_here_and_nested, wanted);
}

POOL_TEST(a_named_pool_wins_but_null_beneath_it_is_the_scopes_again) {
    struct wanted wanted = {pool, LP_PRIORITY_BACKGROUND, 0};
    EXPECT_OK(run_in(SCOPE(pool, wanted.priority, 0), visit_another_pool, &wanted));
    EXPECT_EQ(wanted.calls, 3 * UNITS);
}

static int ask_for_high(void *wanted) {
    struct nest nest;
    lp_task *task = submit_task(NULL, run_work, nested(&nest, 3, expect_wanted, wanted),
                                OPTIONS(.priority = LP_PRIORITY_HIGH));
    return wait_and_release(task);
}

POOL_TEST(nested_work_may_ask_for_its_own_priority_and_passes_that_on) {
    struct wanted wanted = {pool, LP_PRIORITY_HIGH, 0};
    EXPECT_OK(run_in(SCOPE(pool, LP_PRIORITY_BACKGROUND, 0), ask_for_high, &wanted));
    EXPECT_EQ(wanted.calls, UNITS * UNITS);
}

TEST(background_priority_is_inherited_without_a_scope_but_high_is_not) {
    for (int priority = LP_PRIORITY_HIGH; priority <= LP_PRIORITY_BACKGROUND; priority++) {
        struct wanted wanted = {default_pool(), priority == LP_PRIORITY_HIGH ? 0 : priority, 0};
        struct nest nest;
        for (int pair = 0; pair < PAIRS; pair++) {
            struct work *work = nested(&nest, pair, expect_wanted, &wanted);
            if (work->run != by_join || nest.inner.run != by_join) /* which starts no task */
                EXPECT_OK(lp_wait(SUBMIT(NULL, run_work, work, .priority = priority)));
        }
        EXPECT_EQ(wanted.calls, (PAIRS - 1) * UNITS * UNITS);
    }
    EXPECT_OK(lp_pool_destroy(NULL));
}

SHAPE_TEST(a_plain_group_reaches_nothing_nested, TWO_THREADS) {
    struct wanted wanted = {default_pool(), LP_PRIORITY_NORMAL, 0};
    struct work work = {expect_wanted, &wanted};
    EXPECT_OK(lp_wait(SUBMIT(pool, by_loop, &work, .group = new_group())));
    EXPECT_EQ(wanted.calls, UNITS);
    EXPECT_OK(lp_pool_destroy(NULL));
}

static int expect_no_pool(void *arg) {
    return lp_current_pool() ? FAILURE : succeed(arg);
}

POOL_TEST(the_current_pool_is_that_of_the_innermost_work) {
    lp_pool *found[3] = {0};
    EXPECT_OK(expect_no_pool(NULL));
    EXPECT_OK(run_as_task(pool, note_pool, &found[0]));
    EXPECT_OK(lp_join(pool, note_pool, &found[1], note_pool, &found[2]));
    EXPECT(found[0] == pool && found[1] == pool && found[2] == pool);
    EXPECT_OK(expect_no_pool(NULL));
}

static int destroy_pool_in_task(void *doomed) {
    return lp_pool_destroy(doomed);
}

SHAPE_TEST(the_default_pool_comes_back_after_a_scopes_work_has_destroyed_it, TWO_THREADS) {
    EXPECT_OK(run_in(SCOPE(.pool = pool), destroy_pool_in_task, default_pool()));
    EXPECT(default_pool() != pool);
    EXPECT_OK(lp_pool_destroy(NULL));
}

/* ---- Cancellation ---- */

static lp_group *scope;

static int cancel_and_start(void *work) {
    EXPECT(!lp_cancelled());
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT(lp_cancelled());
    EXPECT_EQ(run_work(work), LP_ERR_CANCELLED);
    return 0;
}

VARIANT_TEST(nothing_nested_starts_after_a_cancel, 3) {
    pool = new_shaped_pool(TWO_THREADS);
    for (size_t way = 0; way < LENGTH(ways); way++) {
        struct work work = {ways[way], &(struct work){never_run, NULL}};
        scope = SCOPE(pool, (lp_priority)variant, 0);
        EXPECT_EQ(run_in(scope, cancel_and_start, &work), LP_ERR_CANCELLED);
    }
}

static int cancel_from_the_depths(void *calls) {
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT(lp_cancelled());
    return count_call(calls);
}

/* With one thread, the first call is then the only one. */
VARIANT_TEST(a_cancel_stops_every_kind_of_nested_work_that_is_under_way, 3) {
    pool = new_shaped_pool(NO_WORKERS);
    for (int pair = 0; pair < PAIRS; pair++) {
        counter calls = 0;
        struct nest nest;
        EXPECT_OK(lp_scope_create(&(lp_scope_options){pool, (lp_priority)variant, 0}, &scope));
        EXPECT_EQ(run_in(scope, run_work, nested(&nest, pair, cancel_from_the_depths, &calls)),
                  LP_ERR_CANCELLED);
        EXPECT_EQ(calls, 1);
        lp_group_release(scope);
    }
}

static int run_400_units(void *gate) {
    return lp_for(NULL, 400, pass_gate_range, gate, OPTIONS(.grain = 1));
}

PARALLEL_TEST(a_cancel_from_outside_stops_a_nested_loop_on_every_thread) {
    static struct gate gate;
    scope = SCOPE(.pool = pool);
    DETACH(NULL, run_400_units, &gate, .group = scope);
    await_count(&gate.entered, shape_workers(variant));
    EXPECT_OK(lp_group_cancel(scope));
    gate.open = 1;
    EXPECT_EQ(lp_group_wait(scope), LP_ERR_CANCELLED);
    EXPECT_EQ(gate.entered, shape_workers(variant));
}

static lp_task *latches[3];

static int leave_latches(void *plain_group) {
    latches[0] = LATCH(NULL);
    latches[1] = MANUAL(NULL, NULL, NULL, .group = plain_group);
    latches[2] = MANUAL(NULL, NULL, NULL, .group = SCOPE(0));
    return 0;
}

POOL_TEST(a_cancel_ends_nested_manual_tasks_that_have_no_start) {
    scope = SCOPE(.pool = pool);
    lp_task *unrelated = LATCH(pool);
    EXPECT_OK(lp_wait(SUBMIT(NULL, leave_latches, new_group(), .group = scope)));
    EXPECT_OK(lp_group_cancel(scope));
    for (size_t i = 0; i < LENGTH(latches); i++)
        EXPECT_EQ(lp_wait(latches[i]), LP_ERR_CANCELLED);
    EXPECT_OK(lp_complete(unrelated, 0));
}

static void start_work_in_cleanup(void *wanted, int status) {
    EXPECT_EQ(status, LP_ERR_CANCELLED);
    EXPECT_OK(by_tasks(&(struct work){expect_wanted, wanted}));
    EXPECT_OK(by_loop(&(struct work){expect_wanted, wanted}));
    EXPECT_OK(lp_join(NULL, count_call, &scope_count, count_call, &scope_count));
}

SHAPE_TEST(a_cleanup_runs_outside_the_scope, TWO_THREADS) {
    struct wanted wanted = {default_pool(), LP_PRIORITY_NORMAL, 0};
    scope = SCOPE(pool, LP_PRIORITY_BACKGROUND, 0);
    EXPECT_OK(lp_group_cancel(scope));
    DETACH(NULL, never_run, &wanted, .group = scope, .cleanup = start_work_in_cleanup);
    EXPECT_EQ(lp_group_wait(scope), LP_ERR_CANCELLED);
    EXPECT_EQ(wanted.calls, 2 * UNITS);
    EXPECT_OK(lp_pool_destroy(NULL));
}

static int cancel_and_wait(void *outside_task) {
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT_OK(lp_wait(outside_task));
    return 0;
}

SHAPE_TEST(work_that_a_member_only_waits_for_stays_outside, NO_WORKERS) {
    struct wanted wanted = {default_pool(), LP_PRIORITY_NORMAL, 0};
    struct work work = {expect_wanted, &wanted};
    lp_task *outside = SUBMIT(pool, by_loop, &work, AFTER(SUBMIT(pool, succeed, NULL)));
    scope = SCOPE(pool, LP_PRIORITY_HIGH, 0);
    EXPECT_EQ(run_in(scope, cancel_and_wait, outside), LP_ERR_CANCELLED);
    EXPECT_EQ(wanted.calls, UNITS);
    EXPECT_OK(lp_pool_destroy(NULL));
}

/* ---- Membership ---- */

static counter spawned;

static int spawn_tree(void *depth) {
    for (int i = 0; i < 2 && depth; i++)
        DETACH(NULL, spawn_tree, AS_ARG(AS_NUMBER(depth) - 1));
    return count_call(&spawned);
}

POOL_TEST(a_wait_covers_detached_tasks_at_any_depth) {
    EXPECT_OK(run_in(SCOPE(.pool = pool), spawn_tree, AS_ARG(9)));
    EXPECT_EQ(spawned, 1023);
}

static int detach_failure(void *arg) {
    DETACH(NULL, fail_plainly, arg, .name = "deep");
    return 0;
}

POOL_TEST(a_scope_reports_the_failure_of_a_nested_task) {
    lp_failure failure;
    scope = SCOPE(.pool = pool);
    EXPECT_EQ(run_in(scope, detach_failure, NULL), FAILURE);
    EXPECT_OK(lp_group_failure(scope, &failure));
    EXPECT_TEXT(failure.name, "deep");
}

static int handle_failures(void *arg) {
    struct work failing = {fail_plainly, arg};
    EXPECT_EQ(by_loop(&failing), FAILURE);
    EXPECT_EQ(by_join(&failing), FAILURE);
    EXPECT_EQ(by_group(&failing), FAILURE);
    EXPECT_EQ(by_scope(&failing), FAILURE);
    EXPECT_EQ(lp_group_wait(scope), LP_ERR_DEADLOCK);
    return 0;
}

VARIANT_TEST(a_failure_that_has_a_caller_or_a_group_of_its_own_stays_there, 3) {
    scope = SCOPE(new_shaped_pool(TWO_THREADS), (lp_priority)variant, 0);
    EXPECT_OK(run_in(scope, handle_failures, NULL));
}

static int fail_with_a_message(void *arg) {
    return lp_fail(FAILURE, 7, "from a half") + succeed(arg);
}

static int join_a_failing_half(void *calls) {
    EXPECT_EQ(lp_join(NULL, count_call, calls, fail_with_a_message, NULL), FAILURE);
    return 0;
}

static int join_after_a_failure(void *calls) {
    return lp_join(NULL, fail_plainly, NULL, count_call, calls);
}

VARIANT_TEST(a_join_keeps_its_promises_at_every_priority, 3) {
    counter calls = 0;
    lp_failure failure;
    pool = new_shaped_pool(TWO_THREADS);
    scope = SCOPE(pool, (lp_priority)variant, 0);
    EXPECT_EQ(run_in(scope, join_a_failing_half, &calls), FAILURE);
    EXPECT_OK(lp_group_failure(scope, &failure));
    EXPECT_TEXT(failure.message, "from a half");
    EXPECT_EQ(run_in(SCOPE(pool, (lp_priority)variant, 0), join_after_a_failure, &calls), FAILURE);
    EXPECT_EQ(calls, 2);
}

static int leave_held_work(void *latch) {
    DETACH(NULL, spawn_tree, AS_ARG(3), AFTER(latch), .group = new_group());
    DETACH(NULL, spawn_tree, AS_ARG(3), AFTER(latch), .group = SCOPE(0));
    return 0;
}

POOL_TEST(work_in_other_groups_is_not_waited_for_and_may_outlive_the_scope) {
    lp_task *latch = LATCH(pool);
    EXPECT_OK(lp_scope_create(&(lp_scope_options){.pool = pool}, &scope));
    EXPECT_OK(run_in(scope, leave_held_work, latch));
    lp_group_release(scope);
    EXPECT_EQ(spawned, 0);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(spawned, 2 * 15);
}

/* ---- Scopes within scopes ---- */

static int create_scope(void *options) {
    new_scope(*(lp_scope_options *)options);
    return 0;
}

static lp_group *scope_within(lp_group *outer, lp_scope_options options) {
    EXPECT_OK(lp_wait(SUBMIT(NULL, create_scope, &options, .group = outer)));
    return scopes[scope_count - 1];
}

SHAPE_TEST(a_nested_scope_overrides_only_what_it_sets, TWO_THREADS) {
    lp_pool *other = new_shaped_pool(TWO_THREADS);
    lp_group *outer = SCOPE(pool, LP_PRIORITY_BACKGROUND, 0);
    struct wanted moved = {other, LP_PRIORITY_BACKGROUND, 0}, urgent = {pool, LP_PRIORITY_HIGH, 0};
    EXPECT_OK(run_in(scope_within(outer, (lp_scope_options){.pool = other}), by_loop,
                     &(struct work){expect_wanted, &moved}));
    EXPECT_OK(run_in(scope_within(outer, (lp_scope_options){.priority = LP_PRIORITY_HIGH}), by_loop,
                     &(struct work){expect_wanted, &urgent}));
    EXPECT_EQ(moved.calls + urgent.calls, 2 * UNITS);
}

POOL_TEST(a_cancel_goes_inwards_only) {
    lp_group *outer = SCOPE(.pool = pool);
    lp_group *left = scope_within(outer, (lp_scope_options){0});
    lp_group *right = scope_within(outer, (lp_scope_options){0});
    lp_group *innermost = scope_within(right, (lp_scope_options){0});
    EXPECT_OK(lp_group_cancel(left));
    EXPECT_EQ(run_in(left, never_run, NULL), LP_ERR_CANCELLED);
    EXPECT_OK(run_in(outer, succeed, NULL));
    EXPECT_OK(run_in(innermost, succeed, NULL));
    EXPECT_OK(lp_group_cancel(outer));
    EXPECT_EQ(run_in(innermost, never_run, NULL), LP_ERR_CANCELLED);
}

static int work_independently(void *wanted) {
    lp_group *independent = SCOPE(.independent = 1);
    struct work work = {expect_wanted, wanted};
    char result;
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT_OK(run_in(independent, run_work, &work));
    EXPECT_OK(run_in(independent, by_loop, &work));
    EXPECT_OK(lp_for(NULL, 1, expect_wanted_unit, wanted, OPTIONS(.group = independent)));
    EXPECT_OK(lp_reduce(NULL, 1, &(lp_reducer){1, run_block, combine, NULL}, &work, &result,
                        OPTIONS(.group = independent)));
    return 0;
}

SHAPE_TEST(an_independent_scope_takes_nothing_from_the_enclosing_one, TWO_THREADS) {
    struct wanted wanted = {default_pool(), LP_PRIORITY_NORMAL, 0};
    scope = SCOPE(pool, LP_PRIORITY_BACKGROUND, 0);
    EXPECT_EQ(run_in(scope, work_independently, &wanted), LP_ERR_CANCELLED);
    EXPECT_EQ(wanted.calls, 3 + UNITS);
    EXPECT_OK(lp_pool_destroy(NULL));
}

static int note_pool_of_independent_work(void *out) {
    return run_in(SCOPE(.independent = 1), note_pool, out);
}

SHAPE_TEST(an_independent_scope_creates_the_default_pool_if_need_be, TWO_THREADS) {
    lp_pool *found;
    EXPECT_OK(run_in(SCOPE(.pool = pool), note_pool_of_independent_work, &found));
    EXPECT(found == default_pool());
    EXPECT_OK(lp_pool_destroy(NULL));
}

TEST(bad_options_are_refused) {
    lp_group *refused = new_group();
    EXPECT_EQ(lp_scope_create(NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_scope_create(&(lp_scope_options){.priority = (lp_priority)3}, &refused),
              LP_ERR_INVALID);
    EXPECT(!refused);
    EXPECT_EQ(lp_submit(NULL, never_run, NULL, OPTIONS(.priority = (lp_priority)3), NULL),
              LP_ERR_INVALID);
    EXPECT_EQ(lp_group_wait_related(NULL), LP_ERR_INVALID);
    EXPECT_OK(lp_wait_related(NULL));
}

/* ---- Edges that only order ---- */

POOL_TEST(a_pass_may_follow_a_cancelled_one) {
    struct outcome first = {0}, second = {0};
    lp_task *latch = LATCH(pool);
    scope = SCOPE(.pool = pool);
    lp_task *old =
        SUBMIT(NULL, note_run, &first, AFTER(latch), .group = scope, .cleanup = note_cleanup);
    lp_task *next = SUBMIT(NULL, note_run, &second, AFTER(old), .order_only = 1,
                           .group = SCOPE(.pool = pool), .cleanup = note_cleanup);
    EXPECT_OK(lp_group_cancel(scope));
    EXPECT_BLOCKED(next);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(next));
    EXPECT_OUTCOME(first, 0, LP_ERR_CANCELLED);
    EXPECT_OUTCOME(second, 1, 0);
}

/* Parents that are NULL or have succeeded get no edge, which must not shift the others. */
POOL_TEST(only_the_first_entries_of_after_lose_their_failure) {
    lp_task *good = SUBMIT(pool, succeed, NULL), *bad = SUBMIT(pool, fail_plainly, NULL);
    lp_task *worse = SUBMIT(pool, return_arg, AS_ARG(OTHER_FAILURE));
    static const int statuses[] = {FAILURE, FAILURE, FAILURE, OTHER_FAILURE, OTHER_FAILURE, 0};
    for (int finished = 0; finished < 2; finished++)
        for (size_t count = 0; count < LENGTH(statuses); count++) {
            lp_task_options options = {AFTER(NULL, good, bad, good, worse), .order_only = count};
            EXPECT_EQ(wait_and_release(submit_task(pool, succeed, NULL, &options)),
                      statuses[count]);
            EXPECT_EQ(wait_and_release(submit_loop(pool, 9, succeed_range, NULL, &options)),
                      statuses[count]);
            EXPECT_EQ(wait_and_release(submit_manual(pool, run_and_complete,
                                                     &(struct work){succeed, NULL}, &options)),
                      statuses[count]);
            EXPECT_EQ(lp_for(pool, 9, succeed_range, NULL, &options), statuses[count]);
        }
}

SHAPE_TEST(more_ordering_edges_than_parents_are_refused, TWO_THREADS) {
    EXPECT_EQ(lp_submit(pool, never_run, NULL, OPTIONS(.order_only = 1), NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_for(pool, 1, never_run_range, NULL, OPTIONS(AFTER(NULL), .order_only = 2)),
              LP_ERR_INVALID);
}

/* ---- Related waits ---- */

VARIANT_TEST(a_related_wait_runs_what_it_needs_and_nothing_else, 3) {
    pool = new_shaped_pool(NO_WORKERS);
    static counter unrelated, related;
    scope = SCOPE(pool, (lp_priority)variant, 0);
    for (int pair = 0; pair < PAIRS; pair++) {
        struct nest nest;
        DETACH(pool, count_call, &unrelated, .priority = (lp_priority)(pair % 3));
        lp_task *parent = SUBMIT(pool, count_call, &related);
        DETACH(pool, count_call, &unrelated, AFTER(parent));
        lp_task *task = SUBMIT(NULL, run_work, nested(&nest, pair, count_call, &related),
                               AFTER(parent), .group = scope);
        EXPECT_OK(pair % 2 ? lp_wait_related(task) : lp_group_wait_related(scope));
    }
    DETACH(NULL, spawn_tree, AS_ARG(5), .group = scope);
    EXPECT_OK(lp_group_wait_related(scope));
    EXPECT_EQ(spawned, 63);
    EXPECT_EQ(related, PAIRS * (1 + UNITS * UNITS));
    EXPECT_EQ(unrelated, 0);
}

static int wait_related(void *task) {
    return variant ? lp_group_wait_related(scope) : lp_wait_related(task);
}

VARIANT_TEST(a_related_wait_sleeps_beside_unrelated_work_and_gives_the_status, 2) {
    pool = new_shaped_pool(TWO_THREADS);
    occupy_workers(pool, TWO_THREADS);
    scope = new_group();
    lp_task *latch = MANUAL(pool, NULL, NULL, .group = scope);
    lp_task *unrelated = SUBMIT(pool, succeed, NULL, .priority = LP_PRIORITY_HIGH);
    pthread_t waiter = start_thread(wait_related, latch);
    EXPECT_BLOCKED(unrelated);
    EXPECT_OK(lp_complete(latch, FAILURE));
    EXPECT_EQ(join_thread(waiter), FAILURE);
    EXPECT_EQ(lp_task_state(unrelated), LP_STATE_READY);
}
