#include "stress/workloads.h"

#include "pool/sched/state.h"
#include "stress/oracle.h"
#include "stress/scopes.h"

/* ---- Long loops ---- */

#define LONG_LOOP_NS (2 * LP_WAKING_NS)

static void run_loop(const task_plan *loop) {
    int status = probe_run(loop);
    if (status != LP_ERR_CANCELLED || !scope_of_caller())
        expect_result(status, loop->status, "a long loop");
}

static void vary_loop(task_plan *loop, rng *random) {
    plan_vary(loop, random);
    loop->high = rng_one_in(random, 4);
    loop->concurrency = rng_one_in(random, 4) ? 2 + rng_spread(random, loop->pool->threads) : 0;
}

/* One unit in each loop is slow, so that its range slot is split, and it leaves a task behind. */
static void work_unevenly(probe *self, size_t begin, size_t end) {
    rng random = {self->plan.number};
    size_t slow = rng_range(&random, 0, (unsigned)self->plan.units - 1);
    spin_ns(LONG_LOOP_NS * (end - begin) / self->plan.units);
    if (slow < begin || slow >= end)
        return;
    task_plan extra = {.pool = self->plan.pool, .detached = true, .high = rng_one_in(&random, 2)};
    probe_submit(&extra);
    linger_ns(rng_spread(&random, 200000));
}

/* Reading a loop's progress holds its workshare, just when another loop may want that. */
static void follow_progress(probe *loop, rng *random) {
    for (unsigned looks = rng_spread(random, 15); looks; looks--) {
        size_t done;
        lp_task_progress(loop->task, &done, NULL);
        REQUIRE(done <= loop->plan.units, "result", "loop %zu shows a progress of %zu of %zu",
                id_of(loop), done, loop->plan.units);
        linger_ns(rng_spread(random, 20000));
    }
}

void repeat_long_loop(test_pool *pool, rng *random) {
    task_plan loop = {.kind = PROBE_LOOP, .pool = pool, .body = work_unevenly};
    loop.units = 2 + rng_spread(random, 8 * pool->threads + 64);
    loop.grain = rng_range(random, 0, 2);
    vary_loop(&loop, random);
    bool blocking = rng_one_in(random, 2);
    for (unsigned runs = rng_range(random, 2, 8); runs; runs--) {
        loop.number = rng_next(random);
        loop.status = rng_one_in(random, 8) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
        loop.failing_unit = rng_range(random, 0, (unsigned)loop.units - 1);
        if (blocking) {
            run_loop(&loop);
            continue;
        }
        probe *task = probe_submit(&loop);
        follow_progress(task, random);
        if (rng_one_in(random, 16))
            probe_cancel(task);
        probe_wait(task);
        probe_release(task);
    }
}

/* A probe's number is how many loops are still to come inside it. The first unit is there to make
 * the starter deal the loop out. */
static void run_inner_loop(probe *self, size_t begin, size_t end) {
    (void)end;
    task_plan inner = self->plan;
    if (begin == 0)
        spin_ns(LONG_LOOP_NS);
    if (begin == 1 && inner.number--)
        run_loop(&inner);
}

void nest_long_loops(test_pool *pool, rng *random) {
    task_plan loop = {.kind = PROBE_LOOP, .pool = pool, .body = run_inner_loop, .grain = 1};
    loop.units = rng_range(random, 3, 12);
    loop.number = LP_WORKSHARES;
    vary_loop(&loop, random);
    run_loop(&loop);
}

/* ---- Groups that grow ---- */

typedef struct family {
    test_pool *pool;
    probe *group;
    struct family *outer; /* one of whose members waits for this group */
    atomic_int budget;    /* members that may still be submitted */
    atomic_uint count;
    probe **members; /* each is written by its submitter, and read after the wait */
} family;

static body_fn multiply;

static probe *add_member(family *all, bool with_handle, rng *random) {
    if (bump(&all->budget, -1) <= 0)
        return NULL;
    task_plan member = {.pool = all->pool, .group = all->group, .body = multiply, .data = all};
    member.number = rng_next(random);
    member.detached = !with_handle;
    if (rng_one_in(random, 8))
        plan_vary(&member, random);
    if (rng_one_in(random, 32)) {
        member.kind = PROBE_LOOP;
        member.units = rng_range(random, 2, 6);
    }
    member.status = rng_one_in(random, 512) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
    return all->members[bump(&all->count, 1)] = probe_submit(&member);
}

static void add_members(family *all, unsigned count, rng *random) {
    while (count-- && add_member(all, false, random)) {
    }
}

static void add_in_half(probe *self, size_t begin, size_t end) {
    (void)end;
    add_members(self->plan.data, 2, &(rng){self->plan.number + begin});
}

static void wait_in_task(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe_wait_group(((family *)self->plan.data)->group, NULL, 0);
}

static void raise_family(test_pool *pool, unsigned size, family *outer, rng *random) {
    family *all = round_alloc(sizeof *all);
    *all = (family){.pool = pool, .group = probe_group(), .outer = outer, .budget = (int)size};
    all->members = round_alloc(size * sizeof *all->members);
    add_members(all, rng_range(random, 1, 3), random);
    task_plan waiter = {.pool = pool, .body = wait_in_task, .data = all, .detached = true};
    for (unsigned waiters = rng_spread(random, 3); waiters; waiters--) {
        plan_vary(&waiter, random);
        probe_submit(&waiter);
    }
    linger_ns(rng_spread(random, 100000));
    if (rng_one_in(random, 16))
        probe_cancel(all->group);
    int status = probe_wait_group(all->group, NULL, 0);
    for (unsigned i = 0; i < peek(&all->count); i++) {
        REQUIRE(all->members[i], "order", "group %zu counts as idle while a member submits",
                id_of(all->group));
        if (status)
            oracle_finished(all->members[i]);
        else
            oracle_reported(all->members[i], 0);
    }
}

/* The thread runs this task, which is no member, while members are still in its deque. */
static void add_member_with_outside_child(family *all, rng *random) {
    probe *member = add_member(all, true, random);
    probe_submit(
        &(task_plan){.pool = all->pool, .after = &member, .after_count = 1, .detached = true});
    probe_release(member);
}

static void multiply(probe *self, size_t begin, size_t end) {
    (void)end;
    family *all = self->plan.data;
    rng random = {self->plan.number + begin};
    add_members(all, rng_range(&random, 1, 3), &random);
    unsigned roll = rng_range(&random, 0, 127);
    if (roll < 8)
        probe_run(&(task_plan){.kind = PROBE_JOIN,
                               .pool = all->pool,
                               .body = add_in_half,
                               .data = all,
                               .number = rng_next(&random)});
    else if (roll < 16)
        add_member_with_outside_child(all, &random);
    else if (roll < 20)
        linger_ns(rng_spread(&random, 100000));
    else if (roll < 22)
        add_members(all, 2 * LP_DEQUE_SIZE, &random);
    else if (roll < 23 && !all->outer)
        raise_family(all->pool, 12, all, &random);
    else if (roll < 48 && all->outer)
        add_members(all->outer, 2, &random);
}

void grow_group(test_pool *pool, unsigned size, rng *random) {
    raise_family(pool, size, NULL, random);
}
