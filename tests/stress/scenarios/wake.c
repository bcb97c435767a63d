/* Work arrives just as the workers give up searching. After each submission nobody helps and nobody
 * submits more, so that nothing can make up for a lost wake-up. */
#include "stress/oracle.h"
#include "stress/scenario.h"

typedef struct meeting {
    atomic_uint arrived;
    unsigned expected;
} meeting;

static void attend(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    meeting *all = self->plan.data;
    bump(&all->arrived, 1);
    for (unsigned polls = 0; peek(&all->arrived) < all->expected;)
        back_off(&polls);
}

/* Leaves the other attendees in this worker's own queue, and then blocks. */
static void invite_and_attend(probe *self, size_t begin, size_t end) {
    task_plan attendee = {.pool = self->plan.pool, .body = attend, .data = self->plan.data};
    attendee.detached = true;
    for (unsigned i = 1; i < ((meeting *)attendee.data)->expected; i++)
        probe_submit(&attendee);
    attend(self, begin, end);
}

void meet_every_worker(test_pool *pool, unsigned threads, rng *random) {
    meeting *all = round_alloc(sizeof *all);
    all->expected = threads > 1 ? threads - 1 : 1;
    task_plan attendee = {.pool = pool, .body = attend, .data = all};
    plan_vary(&attendee, random);
    probe *attendees[MAX_THREADS], *parent = NULL;
    unsigned count = 1, style = rng_range(random, 0, 3);
    if (style == 0) {
        attendee.kind = PROBE_LOOP;
        attendee.units = all->expected;
        attendee.grain = 1;
    } else if (style == 1) {
        attendee.body = invite_and_attend;
    } else {
        count = all->expected;
    }
    if (rng_one_in(random, 2)) {
        probe_kind kind = rng_one_in(random, 2) ? PROBE_CALL : PROBE_MANUAL;
        parent = probe_submit(&(task_plan){.kind = kind, .pool = pool});
        attendee.after = &parent;
        attendee.after_count = 1;
    }
    for (unsigned i = 0; i < count; i++)
        attendees[i] = probe_submit(&attendee);
    probe_release(parent);
    for (unsigned i = 0; i < count; i++) {
        probe_watch(attendees[i]);
        probe_release(attendees[i]);
    }
}

static void linger_in_task(probe *self, size_t begin, size_t end) {
    (void)end;
    if (begin == 0)
        linger_ns(rng_spread(&(rng){self->plan.number}, 100000));
}

static void wait_in_task(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    probe_wait(self->plan.data);
}

/* Leaves a task behind in the queue of whichever thread runs it, perhaps a caller's. */
static void leave_behind(probe *self, size_t begin, size_t end) {
    (void)end;
    if (begin == 0)
        *(probe **)self->plan.data = probe_submit(&(task_plan){.pool = self->plan.pool});
}

static probe *submit_something(test_pool *pool, rng *random) {
    task_plan task = small_task(pool, random);
    probe *other = NULL;
    switch (rng_range(random, 0, 6)) {
    case 0: /* readied by a thread outside the pool */
        other = probe_submit(&(task_plan){.kind = PROBE_GATE, .pool = pool});
        task.after = &other;
        task.after_count = 1;
        break;
    case 1: /* a waiter that falls asleep inside a task */
        task.body = wait_in_task;
        task.data = probe_submit(&(task_plan){.kind = PROBE_MANUAL, .pool = pool});
        break;
    case 2:
        task.body = linger_in_task;
        break;
    case 3:
        probe_run(&(task_plan){.kind = rng_one_in(random, 2) ? PROBE_JOIN : PROBE_LOOP,
                               .pool = pool,
                               .units = 3,
                               .body = leave_behind,
                               .data = &other});
        return other;
    default:
        break;
    }
    probe *submitted = probe_submit(&task);
    probe_release(other);
    return submitted;
}

/* The submitter itself goes to sleep. A timed wait does not help, and this one never runs out. */
static void await(probe *task, rng *random) {
    unsigned style = rng_range(random, 0, 7);
    if (style == 0)
        probe_wait(task);
    else if (style <= 2)
        EXPECT(probe_wait_for(task, (uint64_t)1 << 60), true);
    else
        probe_watch(task);
}

void scenario_wake(unsigned threads, rng *random) {
    test_pool *pool = open_varied_pool(threads, random);
    unsigned longest_gap = 1000u << rng_range(random, 0, 8);
    for (unsigned i = 0; i < 150; i++) {
        linger_ns(rng_range(random, 0, longest_gap));
        if (rng_one_in(random, 4 + threads)) {
            meet_every_worker(pool, pool->threads, random);
            continue;
        }
        probe *task = submit_something(pool, random);
        await(task, random);
        probe_release(task);
    }
}
