/* Threads and tasks write to a few shared files, on a small budget and a disk that misbehaves.
 * Parents finish out of order or fail, and writes are cancelled, awaited and flushed. */
#include "stress/files.h"
#include "stress/oracle.h"
#include "stress/scenario.h"

#define FILES 6

typedef struct studio {
    test_pool *pools[2];
    test_file *files[FILES];
} studio;

static int rare_failure(rng *random) {
    return rng_one_in(random, 16) ? (int)rng_range(random, 1, MAX_PLANNED_STATUS) : 0;
}

static probe *submit_parent(test_pool *pool, rng *random) {
    task_plan plan = small_task(pool, random);
    if (rng_one_in(random, 2))
        plan.kind = PROBE_GATE;
    plan.status = rare_failure(random);
    return probe_submit(&plan);
}

static void write_frame(const studio *shared, rng *random) {
    test_pool *pool = shared->pools[rng_one_in(random, 4)];
    probe *parent = rng_one_in(random, 2) ? submit_parent(pool, random) : NULL;
    task_plan plan = {.pool = pool, .after = &parent, .after_count = 1, .number = rng_next(random)};
    plan_vary(&plan, random);
    plan.status = rare_failure(random);
    plan.detached = rng_one_in(random, 2);
    probe *write = file_write(shared->files[rng_range(random, 0, FILES - 1)],
                              (write_source)rng_range(random, 0, WRITE_SOURCES - 1), plan);
    probe_release(parent);
    if (write->plan.detached)
        return;
    if (rng_one_in(random, 8)) {
        linger_ns(rng_spread(random, 200000));
        probe_cancel(write);
    }
    if (rng_one_in(random, 4))
        probe_wait(write);
    probe_release(write);
}

static void write_from_task(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    rng random = {self->plan.number};
    for (unsigned frames = rng_range(&random, 1, 8); frames; frames--)
        write_frame(self->plan.data, &random);
}

static void produce(void *shared, unsigned member, rng *random) {
    (void)member;
    for (unsigned steps = UNDER_TSAN ? 30 : 100; steps; steps--) {
        task_plan writer = {.pool = ((studio *)shared)->pools[0],
                            .body = write_from_task,
                            .data = shared,
                            .number = rng_next(random),
                            .detached = true};
        if (rng_one_in(random, 4))
            probe_submit(&writer);
        else
            write_frame(shared, random);
        if (rng_one_in(random, 40))
            files_flush();
        if (rng_one_in(random, 40))
            files_configure(random);
    }
}

void scenario_writes(unsigned threads, rng *random) {
    studio *shared = round_alloc(sizeof *shared);
    pool_plan unattended = {.no_workers = true};
    shared->pools[0] =
        rng_one_in(random, 6) ? pool_open(&unattended) : open_varied_pool(threads, random);
    shared->pools[1] = rng_one_in(random, 2) ? shared->pools[0] : open_varied_pool(2, random);
    for (unsigned i = 0; i < FILES; i++)
        shared->files[i] = file_open(i % 2);
    files_configure(random);
    run_team(rng_range(random, 1, 4), produce, shared, random);
}
