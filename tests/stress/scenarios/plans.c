/* Several threads queue runs of a few random plans, with parents, dependants, groups and scopes,
 * and cancel or await them. Steps submit tasks and runs too. A plan's steps nest and wait for only
 * the plans before it, so nothing can deadlock. The plans are released with runs pending, and the
 * pool may be destroyed under those. */
#include "stress/plans.h"
#include "stress/oracle.h"
#include "stress/scenario.h"

#define PLANS 4
#define MAX_WRITES 2 /* in one plan, so that the round has enough files */
#define RECENT 4

typedef struct studio studio;

/* Steps may submit the plan for as long as they can add to `users`. */
typedef struct shared_plan {
    studio *studio;
    unsigned rank;
    test_plan *plan;
    atomic_int users;
    bool is_step; /* of another plan, so its own runs can have no parents */
} shared_plan;

struct studio {
    test_pool *pools[2];
    shared_plan plans[PLANS];
    atomic_int runs_left; /* for steps to submit */
};

/* The last user releases the plan, so the others' calls must come before that. */
static bool borrow(shared_plan *shared) {
    int users = peek(&shared->users);
    while (users &&
           !atomic_compare_exchange_weak_explicit(&shared->users, &users, users + 1,
                                                  memory_order_relaxed, memory_order_relaxed))
        ;
    return users != 0;
}

static void give_back(shared_plan *shared) {
    if (atomic_fetch_sub_explicit(&shared->users, 1, memory_order_acq_rel) == 1)
        plan_release(shared->plan);
}

static int rare_failure(rng *random, unsigned one_in) {
    return rng_one_in(random, one_in) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
}

static task_plan vary_run(rng *random) {
    task_plan run = {.number = rng_next(random), .detached = rng_one_in(random, 3)};
    plan_vary(&run, random);
    return run;
}

/* ---- What steps do ---- */

static probe *outermost_run(probe *step) {
    while (step->within)
        step = step->within;
    return step;
}

/* A later run of the step's own plan cannot be awaited. A run's bodies hold up the later runs of
 * every plan that it is part of, but those all have higher ranks. */
static void submit_run(const shared_plan *own, rng *random) {
    shared_plan *other = &own->studio->plans[rng_range(random, 0, own->rank)];
    if (bump(&own->studio->runs_left, -1) <= 0 || !borrow(other))
        return;
    task_plan options = vary_run(random);
    probe *run = plan_submit(other->plan, options, true);
    give_back(other);
    if (options.detached)
        return;
    if (other != own && !rng_one_in(random, 4))
        probe_wait(run);
    probe_release(run);
}

/* An unfinished run keeps its handle valid. */
static void use_own_run(probe *self, bool cancels) {
    probe *run = outermost_run(self);
    if (!run->task)
        return;
    if (cancels) {
        probe_cancel(run);
        EXPECT(lp_cancelled(), true);
        return;
    }
    thread_state before = oracle_begin_wait(run, HELP_RELATED);
    EXPECT(lp_wait(run->task), LP_ERR_DEADLOCK);
    oracle_end_wait(before);
}

static void do_step(probe *self, size_t begin, size_t end) {
    (void)end;
    rng random = {self->plan.number};
    unsigned choice = begin ? 0 : rng_range(&random, 0, 63);
    if (choice >= 62 && self->plan.kind != PROBE_FOREIGN) {
        use_own_run(self, choice == 62);
    } else if (choice >= 56) {
        submit_run(self->plan.data, &random);
    } else if (choice >= 48) {
        task_plan child = small_task(self->plan.pool, &random);
        child.detached = choice < 52;
        probe *task = probe_submit(&child);
        if (!child.detached)
            probe_wait(task);
    } else if (choice >= 44) {
        int slot = probe_blocking_begin();
        linger_ns(rng_spread(&random, 100000));
        probe_blocking_end(slot);
    }
}

/* ---- Random graphs ---- */

static task_plan vary_step(shared_plan *own, rng *random) {
    task_plan task = small_task(own->studio->pools[rng_one_in(random, 16)], random);
    if (rng_one_in(random, 2)) /* so that many steps are plain calls, which need no task */
        task = (task_plan){.pool = own->studio->pools[0], .number = task.number};
    task.body = do_step;
    task.data = own;
    task.status = rare_failure(random, 24);
    if (task.kind == PROBE_LOOP) {
        task.concurrency = rng_one_in(random, 4) ? rng_range(random, 1, 3) : 0;
        task.form = task.grain == 1 && rng_one_in(random, 2) ? LOOP_OF_TILES : LOOP_OF_RANGES;
    } else if (rng_one_in(random, 8)) {
        task.kind = rng_one_in(random, 2) ? PROBE_BARRIER : PROBE_MANUAL;
        task.completion = (completion)rng_range(random, 0, task.status ? 2 : 1);
    }
    return task;
}

/* `reach` 1 makes chains. With `hub`, one early step has most others as its children. */
static void vary_edges(step_design *step, unsigned index, unsigned reach, bool hub, rng *random) {
    task_plan *task = &step->task;
    if (!index || rng_one_in(random, 12))
        return;
    task->after_count = rng_one_in(random, 2) ? 1 : rng_range(random, 1, MAX_STEP_PARENTS);
    for (unsigned i = 0; i < task->after_count; i++)
        step->after[i] =
            hub && !i ? 0 : index - rng_range(random, 1, reach < index ? reach : index);
    task->order_only = rng_one_in(random, 6) ? rng_range(random, 1, task->after_count) : 0;
}

/* Only the last plan is no step of another, so only its submitters may take turns. */
static void record_plan(shared_plan *own, bool may_write, rng *random) {
    unsigned count = rng_spread(random, UNDER_TSAN ? 40 : 120), writes = 0;
    unsigned reach = 1 + rng_spread(random, 30), nested_at = rng_range(random, 0, 2 * count);
    bool hub = rng_one_in(random, 4);
    step_design *steps = round_alloc(count * sizeof *steps);
    for (unsigned i = 0; i < count; i++) {
        step_design *step = &steps[i];
        step->task = vary_step(own, random);
        if (own->rank && i == nested_at) {
            step->task.kind = PROBE_BARRIER;
            shared_plan *inner = &own->studio->plans[rng_range(random, 0, own->rank - 1)];
            inner->is_step = true;
            step->inner = inner->plan;
        } else if (may_write && step->task.kind == PROBE_CALL && rng_one_in(random, 4) &&
                   writes++ < MAX_WRITES) {
            step->task.kind = PROBE_FOREIGN;
            step->source = (write_source)rng_range(random, 0, WRITE_SOURCES - 1);
        }
        vary_edges(step, i, reach, hub, random);
    }
    bool in_turn = own->rank == PLANS - 1 && !rng_one_in(random, 4);
    own->plan = plan_record(own->studio->pools[0], steps, count, in_turn, random);
}

/* ---- Submitters ---- */

static probe *submit_parent(const studio *shared, rng *random) {
    task_plan plan = small_task(shared->pools[rng_one_in(random, 4)], random);
    if (rng_one_in(random, 2))
        plan.kind = PROBE_GATE;
    plan.status = rare_failure(random, 8);
    return probe_submit(&plan);
}

static probe *vary_group(const studio *shared, rng *random) {
    if (rng_one_in(random, 2))
        return rng_one_in(random, 2) ? probe_group() : NULL;
    test_pool *pool = rng_one_in(random, 2) ? shared->pools[rng_one_in(random, 2)] : NULL;
    return probe_scope(pool, (lp_priority)rng_range(random, 0, 2), false);
}

/* The gate is shut, so no step may ever be called. */
static void cancel_in_time(const studio *shared, test_plan *plan, rng *random) {
    task_plan shut = {.kind = PROBE_GATE, .pool = shared->pools[0], .completion = COMPLETE_NEVER};
    probe *gate = probe_submit(&shut);
    task_plan options = {.after = &gate, .after_count = 1, .number = rng_next(random)};
    probe *run = plan_submit(plan, options, true);
    probe_cancel(run);
    poke(&run->plan.after[run->plan.after_count - 1]->doomed, true);
    probe_complete(gate);
    EXPECT(probe_wait(run), LP_ERR_CANCELLED);
    REQUIRE(!peek(&run->has_begun), "plan", "run %zu was skipped, but called a step", id_of(run));
}

static void wait_inside(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe_wait(self->plan.data);
}

static void follow_up(const studio *shared, probe *run, rng *random) {
    task_plan other = {.pool = shared->pools[rng_one_in(random, 4)], .detached = true};
    switch (rng_range(random, 0, 9)) {
    case 0:
        linger_ns(rng_spread(random, 200000));
        probe_cancel(run);
        break;
    case 1:
        probe_wait(run);
        break;
    case 2:
        probe_wait_related(run);
        break;
    case 3:
        probe_wait_for(run, rng_spread(random, 200000));
        break;
    case 4:
    case 5:
        other.body = wait_inside;
        other.data = run;
        probe_submit(&other);
        break;
    case 6:
        other.after = &run;
        other.after_count = 1;
        other.order_only = rng_one_in(random, 4);
        probe_submit(&other);
        break;
    default:
        probe_poll(run);
    }
}

/* The round releases the handles, so the tasks that wait for them need none of their own. */
static void queue_runs(studio *shared, rng *random) {
    probe *group = vary_group(shared, random), *runs[RECENT];
    unsigned count = rng_range(random, 1, RECENT), rank = rng_range(random, 0, PLANS - 1);
    for (unsigned i = 0; i < count; i++) {
        /* A parent that is a run has no higher rank, since its steps may wait for this plan. */
        rank = rng_one_in(random, 2) ? rank : rng_range(random, rank, PLANS - 1);
        probe *after[] = {rng_one_in(random, 3) ? submit_parent(shared, random) : NULL,
                          i && runs[i - 1]->task && rng_one_in(random, 3) ? runs[i - 1] : NULL};
        task_plan options = vary_run(random);
        options.group = group;
        options.after = after;
        options.after_count = shared->plans[rank].is_step ? 0 : COUNT_OF(after);
        options.order_only = rng_one_in(random, 4) ? rng_range(random, 0, options.after_count) : 0;
        runs[i] = plan_submit(shared->plans[rank].plan, options, true);
        probe_release(after[0]);
        if (!options.detached)
            follow_up(shared, runs[i], random);
    }
    if (group && rng_one_in(random, 6))
        probe_cancel(group);
    if (group && rng_one_in(random, 2))
        (rng_one_in(random, 3) ? probe_wait_group_related : probe_wait_group)(group, runs, count);
}

static void submit_runs(void *arg, unsigned member, rng *random) {
    studio *shared = arg;
    (void)member;
    for (unsigned bursts = UNDER_TSAN ? 8 : 20; bursts; bursts--) {
        queue_runs(shared, random);
        const shared_plan *chosen = &shared->plans[rng_range(random, 0, PLANS - 1)];
        if (rng_one_in(random, 8) && !chosen->is_step)
            cancel_in_time(shared, chosen->plan, random);
        if (rng_one_in(random, 32))
            files_flush();
        if (rng_one_in(random, 16) && !shared->pools[0]->no_workers)
            pool_resize(shared->pools[0], rng_range(random, 1, shared->pools[0]->threads));
    }
}

void scenario_plans(unsigned threads, rng *random) {
    studio *shared = round_alloc(sizeof *shared);
    pool_plan first = pool_vary(threads, random);
    first.no_workers = rng_one_in(random, 8);
    shared->pools[0] = pool_open(&first);
    shared->pools[1] = rng_one_in(random, 2) ? shared->pools[0] : open_varied_pool(2, random);
    poke(&shared->runs_left, UNDER_TSAN ? 30 : 100);
    bool may_write = rng_one_in(random, 3);
    if (may_write)
        files_configure(random);
    for (unsigned rank = 0; rank < PLANS; rank++) {
        shared->plans[rank] = (shared_plan){shared, rank, .users = 1};
        record_plan(&shared->plans[rank], may_write, random);
    }
    run_team(rng_range(random, 1, 4), submit_runs, shared, random);
    for (unsigned rank = 0; rank < PLANS; rank++)
        give_back(&shared->plans[rank]);
    if (shared->pools[0] == shared->pools[1] && rng_one_in(random, 2))
        pool_destroy_busy(shared->pools[0]);
}
