/* Operations on pools, calls that must be refused, and doing nothing for a while. */
#include "stress/oracle.h"
#include "stress/program.h"

#define MAX_TEMPORARY_POOLS 2

static void run_pool_wait(const step *self) {
    pool_wait(self->object);
}

void op_pool_wait(parser *from, step *out) {
    if (from->depth == 0)
        *out = (step){.run = run_pool_wait, .object = parse_pool(from)};
}

static void run_resize(const step *self) {
    pool_resize(self->object, (unsigned)self->operand);
}

void op_resize(parser *from, step *out) {
    test_pool *pool = parse_pool(from);
    unsigned threads = 1 + read_below(from->in, from->max_threads);
    *out = (step){.run = run_resize, .object = pool, .operand = threads};
}

static void run_temporary_pool(const step *self) {
    rng random = {self->operand};
    pool_plan options = pool_vary(rng_range(&random, 1, 3), &random);
    options.no_workers = rng_one_in(&random, 3);
    task_plan plan = {.kind = PROBE_LOOP, .pool = pool_open(&options), .detached = true};
    for (unsigned i = rng_range(&random, 0, 8); i; i--) {
        plan.units = rng_range(&random, 1, 20);
        plan_vary(&plan, &random);
        probe_submit(&plan);
    }
    pool_destroy_busy(plan.pool);
}

void op_temporary_pool(parser *from, step *out) {
    if (from->temporary_pools++ < MAX_TEMPORARY_POOLS)
        *out = (step){.run = run_temporary_pool, .operand = read_byte(from->in)};
}

static int must_not_run(void *unused) {
    (void)unused;
    fail("result", "a refused submission ran");
}

static void must_not_clean(void *unused, int status) {
    (void)status;
    must_not_run(unused);
}

static void run_misuse(const step *self) {
    lp_pool *pool = ((test_pool *)self->object)->pool;
    thread_state before = oracle_begin_wait(NULL, HELP_NONE);
    lp_task_options options = {.after_count = 1, .cleanup = must_not_clean};
    EXPECT(lp_submit(pool, must_not_run, NULL, &options, NULL), LP_ERR_INVALID);
    EXPECT(lp_submit_manual(pool, NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT(lp_join(pool, must_not_run, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT(lp_pool_resize(pool, LP_MAX_SLOTS + 1) != 0, true);
    EXPECT(lp_wait(NULL), 0);

    probe *other = node_take(self->node);
    if (other && other->plan.kind != PROBE_MANUAL && other->plan.kind != PROBE_GATE)
        EXPECT(lp_complete(other->task, 0), LP_ERR_INVALID);
    probe_release(other);

    probe *running = oracle_running();
    if (running)
        EXPECT(lp_pool_wait(running->plan.pool->pool), LP_ERR_DEADLOCK);
    /* An encoder is only a prerequisite of its group's member, so that wait may help first. */
    if (running && running->member_of && running->plan.kind != PROBE_FOREIGN)
        EXPECT(lp_group_wait(running->member_of->group), LP_ERR_DEADLOCK);
    oracle_end_wait(before);
}

void op_misuse(parser *from, step *out) {
    out->run = run_misuse;
    out->object = parse_pool(from);
    out->node = parse_reference(from);
}

static void run_linger(const step *self) {
    linger_ns(self->operand);
}

void op_linger(parser *from, step *out) {
    *out = (step){.run = run_linger, .operand = (uint64_t)100 << read_below(from->in, 12)};
}
