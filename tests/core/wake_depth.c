/* Work reaches many sleeping workers through a tree of wake-ups. A woken worker is held until all
 * the others have done what they can, so each wave of them is one level, however long it takes. */
#include "base/os/futex.h"
#include "pool/layer.h"
#include "support/fixture.h"
#include "support/wide_pool.h"

#include <semaphore.h>

SUITE("wake_depth")

/* A tree has 4 or 5 levels, and a few more after races within a wave. Waking one worker after
 * another takes a level for each. */
enum { THREADS = 64, WORKERS = THREADS - 1, MOST_LEVELS = 12 };

static counter holding, held, arrived;
static sem_t next_wave, dismissal;

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

static void give(sem_t *semaphore, long count) {
    while (count-- > 0)
        sem_post(semaphore);
}

void __real_lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns);

void __wrap_lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns) {
    __real_lp__futex_wait(word, expected, deadline_ns);
    if (!holding || !lp__worker_number())
        return;
    held++;
    take(&next_wave);
}

static int attend(void *arg) {
    arrived++;
    take(&dismissal);
    return succeed(arg);
}

static int attend_range(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return attend(arg);
}

static void submit_attendees(lp_task *parent, int count, lp_priority priority) {
    for (int i = 0; i < count; i++)
        DETACH(pool, attend, NULL, AFTER(parent), .priority = priority);
}

static int invite_and_attend(void *arg) {
    submit_attendees(NULL, WORKERS - 1, LP_PRIORITY_NORMAL);
    return attend(arg);
}

static int split(void *arg) {
    long leaves = AS_NUMBER(arg);
    if (leaves == 1)
        return attend(NULL);
    return lp_join(pool, split, AS_ARG(leaves / 2), split, AS_ARG(leaves - leaves / 2));
}

static void begin(void) {
    sem_init(&next_wave, 0, 0);
    sem_init(&dismissal, 0, 0);
    pool = new_wide_pool(THREADS);
    await_others_asleep();
    holding = 1;
}

static void expect_few_levels(void) {
    int levels = 0;
    while (arrived < WORKERS) {
        await_others_asleep();
        long wave = atomic_exchange(&held, 0);
        levels += wave > 0;
        EXPECT_LE(levels, MOST_LEVELS);
        give(&next_wave, wave);
    }
    EXPECT_GE(levels, 1);
    holding = 0;
    give(&next_wave, WORKERS);
    give(&dismissal, WORKERS);
}

VARIANT_TEST(a_loop_wakes_the_workers_as_a_tree, 2) {
    begin();
    SUBMIT_FOR(pool, WORKERS, attend_range, NULL, .grain = 1,
               .priority = variant ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL);
    expect_few_levels();
}

VARIANT_TEST(a_burst_from_outside_wakes_the_workers_as_a_tree, 2) {
    begin();
    submit_attendees(NULL, WORKERS, variant ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL);
    expect_few_levels();
}

TEST(a_burst_from_a_task_wakes_the_workers_as_a_tree) {
    begin();
    DETACH(pool, invite_and_attend, NULL);
    expect_few_levels();
}

TEST(the_children_of_one_task_wake_the_workers_as_a_tree) {
    begin();
    lp_task *latch = LATCH(pool);
    submit_attendees(SUBMIT(pool, succeed, NULL, AFTER(latch)), WORKERS, LP_PRIORITY_NORMAL);
    EXPECT_OK(lp_complete(latch, 0));
    expect_few_levels();
}

TEST(a_tree_of_joins_wakes_the_workers_as_a_tree) {
    begin();
    DETACH(pool, split, AS_ARG(WORKERS));
    expect_few_levels();
}

TEST(a_lone_task_wakes_one_worker) {
    begin();
    DETACH(pool, attend, NULL);
    await_others_asleep();
    EXPECT_EQ(held, 1);
    give(&next_wave, 1);
    await_count(&arrived, 1);
    await_others_asleep();
    EXPECT_EQ(held, 1);
    holding = 0;
    give(&next_wave, WORKERS);
    give(&dismissal, 1);
}
