/* Nested loops count their units in plain memory, by lp_loop_slot and in an lp_local. A shared
 * index or value is a race for ThreadSanitizer, and otherwise a wrong holder or a wrong sum. */
#include "stress/scenario.h"

#include <pool/local.h>

#define MOST_CALLERS 6
#define MOST_CONCURRENCY 70 /* more than one word of indices */

typedef struct tally {
    atomic_bool is_held;
    size_t units; /* plain: written by the holder */
} tally;

typedef struct job {
    test_pool *pool;
    lp_local *units_by_thread;
    atomic_size_t units; /* in all the loops; their callers */
} job;

typedef struct tallied_loop {
    job *job;
    bool nests;
    tally tallies[MOST_CONCURRENCY];
} tallied_loop;

static void run_tallied_loop(job *shared, bool nests, rng *random);

static void count_units(probe *self, size_t begin, size_t end) {
    tallied_loop *loop = self->plan.data;
    int index = lp_loop_slot();
    REQUIRE(index >= 0 && (size_t)index < self->plan.concurrency, "slot",
            "a loop of concurrency %zu gave the index %d", self->plan.concurrency, index);
    tally *own = &loop->tallies[index];
    REQUIRE(!swap(&own->is_held, true), "slot", "two calls of a loop have the index %d", index);
    void *value, *value_after;
    EXPECT(lp_local_get(loop->job->units_by_thread, &value), 0);

    rng random = {self->plan.number + begin};
    if (loop->nests && rng_one_in(&random, 8))
        run_tallied_loop(loop->job, false, &random);
    else
        linger_ns(rng_spread(&random, 20000));

    EXPECT(lp_loop_slot(), index);
    EXPECT(lp_local_get(loop->job->units_by_thread, &value_after), 0);
    REQUIRE(value == value_after, "slot", "a thread's value has moved");
    *(size_t *)value += end - begin;
    own->units += end - begin;
    poke(&own->is_held, false);
}

static void run_tallied_loop(job *shared, bool nests, rng *random) {
    tallied_loop loop = {.job = shared, .nests = nests};
    const task_plan plan = {.pool = shared->pool,
                            .kind = PROBE_LOOP,
                            .body = count_units,
                            .data = &loop,
                            .number = rng_next(random),
                            .units = rng_range(random, 1, nests ? 100 : 16),
                            .grain = rng_range(random, 0, 2),
                            .concurrency = 1 + rng_spread(random, MOST_CONCURRENCY - 1)};
    EXPECT(probe_run(&plan), 0);
    size_t counted = 0;
    for (size_t i = 0; i < MOST_CONCURRENCY; i++)
        counted += loop.tallies[i].units;
    REQUIRE(counted == plan.units, "slot", "a loop counted %zu of %zu units", counted, plan.units);
    bump(&shared->units, plan.units);
}

static void run_loops(void *shared, unsigned member, rng *random) {
    (void)member;
    for (unsigned loops = UNDER_TSAN ? 3 : 20; loops; loops--)
        run_tallied_loop(shared, true, random);
}

void scenario_scratch(unsigned threads, rng *random) {
    job shared = {.pool = open_varied_pool(threads, random)};
    EXPECT(lp_local_create(&(lp_local_options){.size = sizeof(size_t)}, &shared.units_by_thread),
           0);
    /* The second team's threads take over the values of the first's. */
    for (int team = 0; team < 2; team++)
        run_team(rng_range(random, 1, MOST_CALLERS), run_loops, &shared, random);
    size_t counted = 0, cursor = 0;
    for (const size_t *value; (value = lp_local_next(shared.units_by_thread, &cursor));)
        counted += *value;
    REQUIRE(counted == peek(&shared.units), "slot", "the threads counted %zu of %zu units", counted,
            peek(&shared.units));
    lp_local_destroy(shared.units_by_thread);
}
