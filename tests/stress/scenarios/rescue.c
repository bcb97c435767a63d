/* Tasks block on a semaphore, in no region, until a task that they have queued posts it. Nobody
 * helps, so once every worker is blocked, a rescuer that does not come is a hang. */
#include "stress/scenario.h"

#include <semaphore.h>

#define MOST_CALLERS 4

static void post(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    sem_post(self->plan.data);
}

static void block_on_job(probe *self, size_t begin, size_t end) {
    (void)begin, (void)end;
    sem_t done;
    sem_init(&done, 0, 0);
    probe *job = probe_submit(&(task_plan){.pool = self->plan.pool, .body = post, .data = &done});
    while (sem_wait(&done) != 0) {
    }                 /* the round's signals interrupt it */
    probe_watch(job); /* until sem_post has returned */
    probe_release(job);
    sem_destroy(&done);
}

static void run_blockers(void *pool, unsigned member, rng *random) {
    (void)member;
    for (unsigned blockers = 4; blockers; blockers--) {
        probe *blocker = probe_submit(&(task_plan){.pool = pool, .body = block_on_job});
        probe_watch(blocker);
        probe_release(blocker);
        linger_ns(rng_spread(random, 8000000)); /* at times the rescuer leaves meanwhile */
    }
}

void scenario_rescue(unsigned threads, rng *random) {
    pool_plan plan = {.threads = rng_one_in(random, 4) ? threads : rng_range(random, 1, 3),
                      .rescue = true};
    run_team(rng_range(random, 1, MOST_CALLERS), run_blockers, pool_open(&plan), random);
}
