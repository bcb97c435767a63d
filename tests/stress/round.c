#include "stress/round.h"

#include "base/cpus.h"
#include "pool/sched/tuning.h"
#include "pool/task/testing.h"
#include "stress/files.h"
#include "stress/gpus.h"
#include "stress/oracle.h"
#include "stress/plans.h"
#include "stress/watchdog.h"

#include <stdlib.h>
#include <string.h>

#define MAX_POOLS 64

static test_pool pools[MAX_POOLS];
static atomic_uint pool_count;
static atomic_size_t crossings;

/* ---- Threads ---- */

pthread_t start_thread(void *(*run)(void *), void *arg) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, arg);
    REQUIRE(!error, "harness", "cannot start a thread: %s", strerror(error));
    watchdog_feed();
    return thread;
}

typedef struct member {
    pthread_t thread;
    team_fn *work;
    void *shared;
    atomic_uint *absent;
    unsigned index;
    rng random;
} member;

static void *take_part(void *arg) {
    member *self = arg;
    oracle_claim_thread();
    bump(self->absent, -1u);
    for (unsigned polls = 0; peek(self->absent);)
        back_off(&polls);
    self->work(self->shared, self->index, &self->random);
    return NULL;
}

void run_team(unsigned count, team_fn *work, void *shared, rng *random) {
    member *team = round_alloc((count + 1) * sizeof *team);
    atomic_uint absent = count;
    for (unsigned i = 0; i < count; i++) {
        team[i] = (member){.work = work, .shared = shared, .absent = &absent, .index = i};
        team[i].random.state = rng_next(random);
        if (i)
            team[i].thread = start_thread(take_part, &team[i]);
    }
    take_part(&team[0]);
    for (unsigned i = 1; i < count; i++)
        pthread_join(team[i].thread, NULL);
}

static struct {
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    rng random;
} trimmer;

static void *keep_trimming(void *unused) {
    while (!peek(&trimmer.stopping)) {
        lp__test_trim();
        sleep_ns(rng_range(&trimmer.random, 1, 600000));
    }
    return unused;
}

/* ---- Pools ---- */

/* The number of CPUs decides how many range slots a loop has, and whether idle workers spin. */
static atomic_uint pretended_cpus;

lp__cpu_share __real_lp__cpu_share_read(void);
lp__cpu_share __wrap_lp__cpu_share_read(void);

lp__cpu_share __wrap_lp__cpu_share_read(void) {
    unsigned cpus = peek(&pretended_cpus);
    return cpus ? (lp__cpu_share){cpus, cpus, {0, 1}} : __real_lp__cpu_share_read();
}

unsigned __real_lp__cpus_within_quota(lp__cpu_share share);
unsigned __wrap_lp__cpus_within_quota(lp__cpu_share share);

unsigned __wrap_lp__cpus_within_quota(lp__cpu_share share) {
    return peek(&pretended_cpus) ? share.own : __real_lp__cpus_within_quota(share);
}

pool_plan pool_vary(unsigned threads, rng *random) {
    pool_plan plan = {.threads = threads};
    plan.slots = rng_one_in(random, 4) ? threads + rng_range(random, 1, 3) : 0;
    plan.check_slots = !rng_one_in(random, 3);
    plan.pin = rng_one_in(random, 16);
    plan.flush_to_zero = rng_one_in(random, 8);
    plan.spares = rng_one_in(random, 3) ? (int)rng_range(random, 0, 4) - 1 : 0;
    return plan;
}

test_pool *pool_open(const pool_plan *plan) {
    bool listed = !oracle_running();
    unsigned id = listed ? bump(&pool_count, 1) : MAX_POOLS;
    REQUIRE(!listed || id < MAX_POOLS, "harness", "the round has too many pools");
    test_pool *pool = listed ? &pools[id] : round_alloc(sizeof *pool);
    *pool = (test_pool){.id = id, .no_workers = plan->no_workers && !plan->use_default};
    lp_pool_options options = {
        .threads = plan->no_workers ? 0 : plan->threads,
        .no_workers = plan->no_workers,
        .pin = plan->pin,
        .flush_to_zero = plan->flush_to_zero,
        .rescue = plan->rescue,
        .slots = plan->slots,
        .spares = plan->no_workers || plan->use_default ? 0 : plan->spares,
    };
    pool->most_spares = options.spares < 0 ? 0
                        : options.spares   ? options.spares
                                           : LP_DEFAULT_SPARES;
    if (plan->use_default)
        EXPECT(lp_pool_resize(NULL, plan->threads), 0);
    else
        EXPECT(lp_pool_create(&options, &pool->pool), 0);
    int threads = lp_pool_threads(pool->pool);
    pool->slots = lp_pool_slots(pool->pool);
    REQUIRE(threads >= 0 && pool->slots >= 2 && pool->slots >= threads, "result",
            "a new pool has %d threads and %d slots", threads, pool->slots);
    pool->threads = (unsigned)threads;
    if (plan->check_slots) {
        size_t size = (size_t)pool->slots * sizeof(slot_cell);
        slot_cell *cells = aligned_alloc(_Alignof(slot_cell), size);
        REQUIRE(cells, "harness", "out of memory");
        pool->cells = memset(cells, 0, size);
    }
    watchdog_feed();
    return pool;
}

static void wait_with(int (*call)(lp_pool *), test_pool *pool, const char *name) {
    thread_state before = oracle_begin_wait(NULL, HELP_ANY);
    expect_result(call(pool->pool), 0, name);
    oracle_end_wait(before);
    watchdog_feed();
}

void pool_wait(test_pool *pool) {
    wait_with(lp_pool_wait, pool, "lp_pool_wait");
}

static void destroy(test_pool *pool) {
    wait_with(lp_pool_destroy, pool, "lp_pool_destroy");
    pool->destroyed = true;
    free(pool->cells);
}

void pool_destroy_busy(test_pool *pool) {
    pool->destroyed_busy = true;
    destroy(pool);
}

void pool_resize(test_pool *pool, unsigned threads) {
    int result = lp_pool_resize(pool->pool, threads);
    /* A task cannot know that its pool is being destroyed. */
    if (result != LP_ERR_CLOSED || !oracle_running())
        expect_result(result, threads > (unsigned)pool->slots ? LP_ERR_LIMIT : 0, "lp_pool_resize");
    watchdog_feed();
}

/* ---- The round ---- */

static void check_log_line(void *unused, const char *message) {
    (void)unused;
    for (const char *c = message; *c; c++)
        REQUIRE((unsigned char)*c >= ' ', "result", "a log line holds a control character");
}

void round_begin(const pause_schedule *pauses, bool trim, unsigned cpus) {
    poke(&pretended_cpus, cpus);
    oracle_claim_thread();
    lp_set_log(check_log_line, NULL);
    pause_apply(pauses);
    completer_start(pauses->seed);
    trimmer.started = trim;
    trimmer.random.state = pauses->seed;
    poke(&trimmer.stopping, false);
    if (trim)
        trimmer.thread = start_thread(keep_trimming, NULL);
}

void round_note_crossing(void) {
    bump(&crossings, 1);
}

/* An idle pool can get more work from a task of another. So all are idle only after a pass over
 * them in which no task submitted across. */
static void settle(void) {
    size_t before;
    do {
        before = peek(&crossings);
        for (unsigned i = 0; i < peek(&pool_count); i++)
            if (!pools[i].destroyed)
                pool_wait(&pools[i]);
    } while (peek(&crossings) != before);
}

size_t round_end(void) {
    settle();
    for (unsigned i = 0; i < peek(&pool_count); i++)
        if (!pools[i].destroyed)
            destroy(&pools[i]);
    gpus_audit();
    completer_stop();
    poke(&trimmer.stopping, true);
    if (trimmer.started)
        pthread_join(trimmer.thread, NULL);
    files_audit();
    plans_audit();
    size_t tasks = audit();
    records_reset();
    poke(&pool_count, 0);
    return tasks;
}

/* As in the dump of the tasks, nothing orders these reads. */
__attribute__((no_sanitize("thread"))) void round_describe(FILE *out) {
    if (peek(&pretended_cpus))
        fprintf(out, "the pools believe in %u CPUs\n", peek(&pretended_cpus));
    for (unsigned i = 0; i < peek(&pool_count); i++)
        fprintf(out, "pool %u: created with %u threads and %d slots%s%s\n", i, pools[i].threads,
                pools[i].slots, pools[i].no_workers ? ", no workers" : "",
                pools[i].destroyed        ? ", destroyed"
                : pools[i].destroyed_busy ? ", being destroyed"
                                          : "");
}
