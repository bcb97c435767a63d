/* Shows that each check can fail. These scenarios play a faulty library: they call the oracle as
 * such a library would, or hide from it something that they told the real one. */
#include "pool/layer.h"
#include "stress/oracle.h"
#include "stress/plans.h"
#include "stress/scenario.h"
#include "stress/scopes.h"

#include <signal.h>
#include <time.h>

#define FAULT(name)                                                                                \
    static void commit_##name(test_pool *pool);                                                    \
    void scenario_##name(unsigned threads, rng *random) {                                          \
        (void)threads, (void)random;                                                               \
        commit_##name(pool_open(&(pool_plan){.threads = 3}));                                      \
    }                                                                                              \
    static void commit_##name(test_pool *pool)

#define IMAGINE(...) record_new(&(task_plan){.pool = pool, __VA_ARGS__})

/* Runs units as a worker would. */
static void run(probe *task, size_t begin, size_t end) {
    thread_state before = oracle_begin_wait(NULL, HELP_ANY);
    oracle_run(task, begin, end);
    oracle_end_wait(before);
}

static probe *ran(probe *task) {
    run(task, 0, 1);
    return task;
}

static int run_probe(void *task) {
    return oracle_run(task, 0, 1);
}

FAULT(twice) {
    ran(ran(IMAGINE()));
}

FAULT(overlap) {
    probe *loop = IMAGINE(.kind = PROBE_LOOP, .units = 4);
    run(loop, 0, 2);
    run(loop, 1, 3);
}

FAULT(huge_overlap) {
    probe *loop = IMAGINE(.kind = PROBE_LOOP, .units = 2000000);
    run(loop, 0, 1000000);
    run(loop, 999999, 1999999);
}

FAULT(never) {
    IMAGINE();
}

FAULT(ragged) {
    run(IMAGINE(.kind = PROBE_LOOP, .units = 8, .grain = 4), 1, 5);
}

FAULT(before_parent) {
    probe *parent = IMAGINE();
    probe_wait(probe_submit(&(task_plan){.pool = pool, .after = &parent, .after_count = 1}));
}

static void report_self(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    oracle_finished(self);
}

FAULT(early_return) {
    ran(IMAGINE(.body = report_self));
}

FAULT(late) {
    probe *task = IMAGINE();
    oracle_reported(task, LP_ERR_CANCELLED);
    ran(task);
}

FAULT(uncompleted) {
    oracle_reported(ran(IMAGINE(.kind = PROBE_MANUAL)), 0);
}

FAULT(stale) {
    probe *task = ran(IMAGINE());
    task->cells[0] = 0;
    oracle_reported(task, 0);
}

FAULT(lost_failure) {
    oracle_reported(ran(IMAGINE(.status = 3)), 0);
}

FAULT(wrong_status) {
    oracle_reported(ran(IMAGINE(.status = 3)), LP_ERR_CANCELLED);
}

FAULT(two_statuses) {
    probe *task = ran(IMAGINE(.status = 3));
    oracle_reported(task, 3);
    oracle_reported(task, 4);
}

FAULT(not_skipped) {
    poke(&ran(IMAGINE())->doomed, true);
}

FAULT(group_status) {
    probe *group = probe_group();
    probe_submit(&(task_plan){.pool = pool, .group = group, .status = 3});
    poke(&group->seen, status_bit(4));
}

FAULT(cleanup_twice) {
    probe *task = probe_submit(&(task_plan){.pool = pool, .cleanup = true});
    oracle_cleanup(task, probe_wait(task));
}

FAULT(cleanup_late) {
    oracle_reported(ran(IMAGINE(.cleanup = true)), 0);
}

FAULT(cleanup_never) {
    ran(IMAGINE(.cleanup = true));
}

FAULT(uncopied) {
    lp_task_options options;
    probe *task = probe_prepare(&(task_plan){.pool = pool, .cleanup = true, .copy = 16}, &options);
    options.cleanup(task, 0);
}

/* Runs a second task without the wait that would give up the first one's slot. */
static void share_slot(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    test_pool *pool = self->plan.pool;
    thread_state before = oracle_begin_wait(NULL, HELP_ANY);
    poke(&pool->cells[lp_slot()].holder, self);
    ran(IMAGINE());
    oracle_end_wait(before);
}

FAULT(shared_slot) {
    pool = pool_open(&(pool_plan){.threads = pool->threads, .check_slots = true});
    probe_watch(probe_submit(&(task_plan){.pool = pool, .body = share_slot}));
}

FAULT(unrelated) {
    probe *awaited = ran(IMAGINE()), *stranger = IMAGINE();
    thread_state before = oracle_begin_wait(awaited, HELP_RELATED);
    oracle_run(stranger, 0, 1);
    oracle_end_wait(before);
}

FAULT(run_in_submit) {
    oracle_run(IMAGINE(), 0, 1);
}

static void change_slot(probe *self, size_t begin, size_t end) {
    (void)self, (void)begin, (void)end;
    probe_blocking_end(probe_blocking_begin() + 1);
}

FAULT(region_slot) {
    pool = pool_open(&(pool_plan){.threads = pool->threads, .check_slots = true});
    probe_watch(probe_submit(&(task_plan){.pool = pool, .body = change_slot}));
}

static void block_on_child(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe_blocking_begin();
    probe_watch(probe_submit(&(task_plan){.pool = self->plan.pool}));
    probe_blocking_end(-1);
}

FAULT(many_spares) {
    pool = pool_open(&(pool_plan){.threads = pool->threads - 1});
    pool->most_spares = 0;
    probe_watch(probe_submit(&(task_plan){.pool = pool, .body = block_on_child}));
}

FAULT(wrong_pool) {
    probe *scope = probe_scope(pool, LP_PRIORITY_NORMAL, false);
    scope->plan.pool = pool_open(&(pool_plan){.threads = 2});
    probe_wait(probe_submit(&(task_plan){.pool = scope->plan.pool, .group = scope}));
}

FAULT(wrong_priority) {
    probe *scope = probe_scope(pool, LP_PRIORITY_BACKGROUND, false);
    scope->group = probe_scope(pool, LP_PRIORITY_NORMAL, false)->group;
    probe_wait(probe_submit(&(task_plan){.pool = pool, .group = scope}));
}

static void pretend_to_cancel(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    scope_note_cancel(self->scope);
}

FAULT(deaf_scope) {
    probe *scope = probe_scope(pool, LP_PRIORITY_NORMAL, false);
    task_plan loop = {.kind = PROBE_LOOP, .pool = pool, .group = scope, .units = 9, .grain = 1};
    loop.body = pretend_to_cancel;
    probe_run(&loop);
}

FAULT(cancelled_outsider) {
    probe *cancelled = probe_scope(pool, LP_PRIORITY_NORMAL, false);
    probe *independent = probe_scope(pool, LP_PRIORITY_NORMAL, true);
    probe *task = ran(IMAGINE());
    task->scope = independent;
    probe_cancel(cancelled);
    oracle_reported(task, LP_ERR_CANCELLED);
}

FAULT(skipped_half) {
    ran(IMAGINE(.kind = PROBE_JOIN, .status = 3));
}

FAULT(ordered_failure) {
    probe *parent = ran(IMAGINE(.status = 3));
    oracle_reported(IMAGINE(.after = &parent, .after_count = 1, .order_only = 1), 3);
}

FAULT(unordered_pass) {
    probe *parent = IMAGINE();
    bump(&parent->started, 1);
    ran(IMAGINE(.after = &parent, .after_count = 1, .order_only = 1));
}

/* An endless loop of normal priority stands for a background loop that does not give way. */
FAULT(unyielding) {
    task_plan endless = {.kind = PROBE_LOOP, .pool = pool, .units = LP_MAX_BLOCKS, .grain = 1};
    endless.endless = true;
    probe_submit(&endless);
    probe_watch(probe_submit(&(task_plan){.pool = pool, .background = true}));
}

/* ---- Faults in the real plans, put between src/pool/plan/run.c and the rest of the library ----
 */

static enum { RUNS_ARE_SOUND, RUNS_ARE_UNORDERED, RUNS_LOSE_VALUES } fault_in_runs;

int __real_lp__submit_owned(lp_pool *pool, lp_start_fn *start, void *arg,
                            const lp_task_options *options, const lp__ownership *ownership,
                            lp_task **out);
int __real_lp_plan_submit_values_sized(lp_plan *plan, const void *values, size_t values_size,
                                       const lp_task_options *options, size_t size, lp_task **out);

int __wrap_lp__submit_owned(lp_pool *pool, lp_start_fn *start, void *arg,
                            const lp_task_options *options, const lp__ownership *ownership,
                            lp_task **out) {
    lp__ownership changed = *ownership;
    if (fault_in_runs == RUNS_ARE_UNORDERED)
        changed.ordered_after = NULL;
    return __real_lp__submit_owned(pool, start, arg, options, &changed, out);
}

int __wrap_lp_plan_submit_values_sized(lp_plan *plan, const void *values, size_t values_size,
                                       const lp_task_options *options, size_t size, lp_task **out) {
    if (fault_in_runs == RUNS_LOSE_VALUES && options)
        return lp_plan_submit_sized(plan, options, size, out);
    return __real_lp_plan_submit_values_sized(plan, values, values_size, options, size, out);
}

static test_plan *record_one_step(test_pool *pool) {
    step_design *step = round_alloc(sizeof *step);
    step->task.pool = pool;
    return plan_record(pool, step, 1, false, &(rng){1});
}

FAULT(overtaking_run) {
    test_plan *plan = record_one_step(pool);
    probe *gate =
        probe_submit(&(task_plan){.kind = PROBE_GATE, .pool = pool, .completion = COMPLETE_NEVER});
    fault_in_runs = RUNS_ARE_UNORDERED;
    probe *first = plan_submit(plan, (task_plan){.after = &gate, .after_count = 1}, false);
    probe_wait(plan_submit(plan, (task_plan){0}, false));
    probe_complete(gate);
    probe_wait(first);
    plan_release(plan);
}

FAULT(stale_values) {
    test_plan *plan = record_one_step(pool);
    probe_wait(plan_submit(plan, (task_plan){0}, false));
    fault_in_runs = RUNS_LOSE_VALUES;
    probe_wait(plan_submit(plan, (task_plan){0}, false));
    plan_release(plan);
}

FAULT(kept_plan) {
    record_one_step(pool);
}

/* ---- Leaks, hangs, crashes and races ---- */

FAULT(leak) {
    lp_retain(probe_submit(&(task_plan){.pool = pool})->task);
}

FAULT(asleep) {
    task_plan shut = {.kind = PROBE_GATE, .pool = pool, .completion = COMPLETE_NEVER};
    probe *gate = probe_submit(&shut);
    probe_watch(probe_submit(&(task_plan){.pool = pool, .after = &gate, .after_count = 1}));
}

FAULT(spinning) {
    (void)pool;
    spin_ns(UINT64_MAX / 2);
}

/* No fault: the process gets no CPU for longer than the patience, and must pass. */
FAULT(starved) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec period = {{1, 500000000}, {1, 500000000}};
    EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    EXPECT(timer_settime(timer, 0, &period, NULL), 0);
    raise(SIGSTOP);
    sleep_ns(200000000); /* the watchdog gets a look before there is progress */
    probe_wait(probe_submit(&(task_plan){.pool = pool}));
    timer_delete(timer);
}

FAULT(crash) {
    (void)pool;
    raise(SIGSEGV);
}

/* A child runs after its parent, as every atomic check can see, but with nothing to order the two.
 * The report shows that the oracle has not supplied the ordering itself. */
FAULT(unordered) {
    probe *parent = IMAGINE(), *child = IMAGINE(.after = &parent, .after_count = 1);
    EXPECT(lp_submit(pool->pool, run_probe, parent, NULL, NULL), 0);
    for (unsigned polls = 0; !peek(&parent->done);)
        back_off(&polls);
    ran(child);
}
