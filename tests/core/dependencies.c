/* Tasks run once, after their parents, and see their writes. The data is plain, for TSan. */
#include "support/fixture.h"

#include <stdlib.h>

SUITE("dependencies")

static long position;

static int step(void *arg) {
    EXPECT_EQ(position, AS_NUMBER(arg));
    position++;
    return 0;
}

POOL_TEST(a_chain_runs_in_order_while_it_grows) {
    lp_task *last = NULL;
    for (long i = 0; i < SCALED(100000); i++)
        last = extend_chain(pool, last, step, AS_ARG(i));
    EXPECT_OK(wait_and_release(last));
    EXPECT_EQ(position, SCALED(100000));
}

POOL_TEST(a_task_waits_for_the_last_of_its_parents) {
    lp_task *first = LATCH(pool), *second = LATCH(pool), *done = SUBMIT(pool, succeed, NULL);
    EXPECT_OK(lp_wait(done));
    lp_task *child = SUBMIT(pool, step, AS_ARG(1), AFTER(NULL, first, done, first, NULL, second));
    EXPECT_OK(lp_complete(first, 0));
    EXPECT_BLOCKED(child);
    position = 1;
    EXPECT_OK(lp_complete(second, 0));
    EXPECT_OK(lp_wait(child));
    EXPECT_EQ(position, 2);
}

POOL_TEST(barriers_pass_order_on) {
    lp_task *latch = LATCH(pool);
    lp_task *last = SUBMIT(pool, step, AS_ARG(0), AFTER(latch));
    last = SUBMIT(pool, NULL, NULL, AFTER(last));
    last = SUBMIT_FOR(pool, 5, NULL, NULL, AFTER(last));
    last = SUBMIT_FOR(pool, 0, never_run_range, NULL, AFTER(last));
    EXPECT_EQ(lp_task_state(last), LP_STATE_WAITING);
    last = SUBMIT(pool, step, AS_ARG(1), AFTER(last));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(last));
    EXPECT_EQ(position, 2);
    EXPECT_OK(lp_wait(SUBMIT(pool, NULL, NULL)));
}

POOL_TEST(a_long_chain_of_barriers_needs_no_deep_stack) {
    lp_task *latch = LATCH(pool), *last = submit_task(pool, NULL, NULL, OPTIONS(AFTER(latch)));
    for (long i = 0; i < SCALED(300000); i++)
        last = extend_chain(pool, last, NULL, NULL);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(wait_and_release(last));
}

enum { FAN = SCALED(100000) };
static struct outcome fan[FAN];

static int check_fan(void *arg) {
    for (int i = 0; i < FAN; i++)
        EXPECT_EQ(fan[i].runs, 1);
    return step(arg);
}

POOL_TEST(a_wide_fan_opens_and_closes) {
    static lp_task *middle[FAN];
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < FAN; i++)
        middle[i] = submit_task(pool, note_run, &fan[i], OPTIONS(AFTER(latch)));
    lp_task *sink = SUBMIT(pool, check_fan, AS_ARG(0), .after = middle, .after_count = FAN);
    for (int i = 0; i < FAN; i++) {
        lp_release(middle[i]);
        middle[i] = NULL; /* the options are not kept */
    }
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(sink));
    EXPECT_EQ(position, 1);
}

static int submit_fan(void *arg) {
    for (int i = 0; i < FAN; i++)
        DETACH(pool, note_run, &fan[i]);
    return succeed(arg);
}

POOL_TEST(one_task_may_submit_more_than_any_queue_holds) {
    DETACH(pool, submit_fan, NULL);
    EXPECT_OK(lp_pool_wait(pool));
    check_fan(AS_ARG(0));
}

/* ---- Children that arrive while their parent finishes ---- */

enum { RACES = SCALED(10000), ADDERS = 3 };
static lp_task *racing[RACES];
static struct outcome parent_outcomes[RACES];
static counter children;

static int check_parent(void *arg) {
    EXPECT_OUTCOME(*(struct outcome *)arg, 1, 0);
    return count_call(&children);
}

static int add_children(void *arg) {
    for (int i = 0; i < RACES; i++) {
        DETACH(pool, check_parent, &parent_outcomes[i], AFTER(racing[i]));
        if (AS_NUMBER(arg) == 0 && i % 16 == 0)
            EXPECT_OK(lp_wait(racing[i]));
    }
    return 0;
}

POOL_TEST(many_threads_add_children_to_a_finishing_parent) {
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < RACES; i++)
        racing[i] = SUBMIT(pool, note_run, &parent_outcomes[i], AFTER(i ? racing[i - 1] : latch),
                           .cleanup = note_cleanup);
    EXPECT_OK(lp_complete(latch, 0));
    run_threads(ADDERS, add_children);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(children, RACES * ADDERS);
}

/* ---- Random graphs of every kind of task, over several pools ---- */

enum { NODES = SCALED(20000), UNITS = 6, MAX_PARENTS = 4, BUILDERS = 4 };

struct node {
    struct node *parents[MAX_PARENTS];
    int parent_count, units, runs[UNITS];
    lp_task *task;
};

static lp_pool *graph_pools[2];

static void check_ran(const struct node *node) {
    for (int i = 0; i < node->units; i++)
        EXPECT_EQ(node->runs[i], 1);
}

static int visit_range(void *arg, size_t begin, size_t end) {
    struct node *node = arg;
    for (int i = 0; i < node->parent_count; i++)
        check_ran(node->parents[i]);
    for (size_t i = begin; i < end; i++)
        node->runs[i]++;
    return 0;
}

static int visit(void *arg) {
    return visit_range(arg, 0, 1);
}

static int visit_manually(void *arg, lp_task *task) {
    return lp_complete(task, visit(arg));
}

static void submit_node(struct node *nodes, unsigned index, uint64_t *seed) {
    struct node *node = &nodes[index];
    lp_task *after[MAX_PARENTS];
    node->parent_count = index ? (int)random_below(seed, MAX_PARENTS + 1) : 0;
    for (int i = 0; i < node->parent_count; i++) {
        node->parents[i] = node - 1 - random_below(seed, index < 30 ? index : 30);
        after[i] = node->parents[i]->task;
    }
    lp_task_options options = {.after = after, .after_count = (size_t)node->parent_count};
    options.priority = random_below(seed, 8) ? LP_PRIORITY_NORMAL : LP_PRIORITY_HIGH;
    lp_pool *on = graph_pools[random_below(seed, 2)];
    unsigned kind = random_below(seed, 4);
    node->units = kind == 0 ? UNITS : 1;
    options.grain = kind == 0 ? random_below(seed, 3) : 0;
    node->task = kind == 0   ? submit_loop(on, UNITS, visit_range, node, &options)
                 : kind == 1 ? submit_manual(on, visit_manually, node, &options)
                             : submit_task(on, visit, node, &options);
}

static int build_and_check_graph(void *arg) {
    uint64_t seed = (uint64_t)AS_NUMBER(arg);
    struct node *nodes = calloc(NODES, sizeof *nodes);
    EXPECT(nodes);
    for (unsigned i = 0; i < NODES; i++)
        submit_node(nodes, i, &seed);
    for (int i = NODES - 1; i >= 0; i--) {
        EXPECT_OK(wait_and_release(nodes[i].task));
        check_ran(&nodes[i]);
    }
    free(nodes);
    return 0;
}

static int build_outside_or_inside(void *arg) {
    return AS_NUMBER(arg) % 2 ? run_as_task(graph_pools[0], build_and_check_graph, arg)
                              : build_and_check_graph(arg);
}

POOL_TEST(random_graphs_run_in_order) {
    graph_pools[0] = graph_pools[1] = pool;
    run_threads(BUILDERS, build_outside_or_inside);
}

POOL_TEST(random_graphs_run_in_order_across_pools) {
    graph_pools[0] = pool;
    graph_pools[1] = new_shaped_pool(variant < TWO_THREADS ? NO_WORKERS : TWO_THREADS);
    run_threads(BUILDERS, build_outside_or_inside);
}

static int record_thread(void *arg) {
    *(pthread_t *)arg = pthread_self();
    return 0;
}

SHAPE_TEST(an_unattended_child_runs_on_a_worker_of_its_own_pool, ONE_THREAD) {
    lp_pool *other = new_shaped_pool(ONE_THREAD);
    pthread_t parent_thread, child_thread;
    lp_task *latch = LATCH(pool);
    lp_task *parent = SUBMIT(pool, record_thread, &parent_thread, AFTER(latch));
    lp_task *child = SUBMIT(other, record_thread, &child_thread, AFTER(parent));
    EXPECT_OK(lp_complete(latch, 0));
    await_finished(child);
    EXPECT(!pthread_equal(parent_thread, child_thread));
}

/* ---- Handles ---- */

POOL_TEST(handles_outlive_their_pool) {
    lp_task *good = SUBMIT(pool, step, AS_ARG(0));
    lp_task *bad = SUBMIT(pool, fail_plainly, NULL, .name = "bad");
    destroy_pool(pool);

    lp_failure failure;
    lp_cancel(good);
    EXPECT_OK(lp_wait(good));
    EXPECT_OK(lp_wait_timeout(good, 0, NULL));
    EXPECT_OK(lp_task_failure(bad, &failure));
    EXPECT_TEXT(failure.name, "bad");

    lp_pool *next = new_shaped_pool(variant);
    EXPECT_OK(lp_wait(SUBMIT(next, step, AS_ARG(1), AFTER(good))));
    EXPECT_EQ(lp_wait(SUBMIT(next, never_run, NULL, AFTER(bad))), FAILURE);
}

static int retain_and_release(void *arg) {
    for (int i = 0; i < SCALED(100000); i++) {
        lp_retain(racing[0]);
        lp_release(racing[0]);
    }
    return succeed(arg);
}

POOL_TEST(a_retained_handle_lasts_until_its_last_release) {
    racing[0] = submit_task(pool, fail_plainly, NULL, NULL);
    lp_retain(racing[0]);
    run_threads(3, retain_and_release);
    EXPECT_EQ(wait_and_release(racing[0]), FAILURE);
    for (int i = 0; i < 1000; i++) /* these would reuse its record */
        EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL)));
    EXPECT_EQ(wait_and_release(racing[0]), FAILURE);
}

POOL_TEST(releasing_does_not_stop_a_task) {
    lp_task *latch = LATCH(pool);
    lp_release(submit_task(pool, step, AS_ARG(0), OPTIONS(AFTER(latch))));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(position, 1);
}
