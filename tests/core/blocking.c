/* A task that blocks lends its place to a spare, within the pool's limits and its other promises.
 */
#include "pool/sched/tuning.h"
#include "support/fixture.h"
#include "support/process.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pool/trace.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

SUITE("blocking")

/* Like a gate, but its callers sleep without polling, so that there can be hundreds. */
struct door {
    counter entered;
    sem_t open;
};

static struct door door;

__attribute__((constructor)) static void close_door(void) {
    sem_init(&door.open, 0, 0);
}

static void open_door(void) {
    EXPECT_OK(sem_post(&door.open));
}

static int pass_door(void *arg) {
    door.entered++;
    while (sem_wait(&door.open) != 0)
        EXPECT_EQ(errno, EINTR);
    open_door();
    return succeed(arg);
}

static int in_region(lp_fn *run, void *arg) {
    EXPECT_OK(lp_blocking_begin());
    int status = run(arg);
    EXPECT_OK(lp_blocking_end());
    return status;
}

static int block_at_door(void *arg) {
    return in_region(pass_door, arg);
}

static int block_unit_at_door(void *arg, size_t begin, size_t end) {
    EXPECT_EQ(end - begin, 1);
    return block_at_door(arg);
}

static int block_at_gate(void *gate) {
    return in_region(pass_gate, gate);
}

static void block_tasks(long count) {
    long before = door.entered;
    for (long i = 0; i < count; i++)
        DETACH(pool, block_at_door, NULL);
    await_count(&door.entered, before + count);
}

static long spares_started(void) {
    lp_counters counters;
    EXPECT_OK(lp_pool_counters(pool, &counters));
    return (long)counters.spares;
}

/* Of many tasks that do not return, exactly so many start. */
static void expect_to_start(lp_fn *run, long count) {
    long before = door.entered;
    for (long i = 0; i < count + 5; i++)
        DETACH(pool, run, NULL);
    await_count(&door.entered, before + count);
    await_others_asleep();
    EXPECT_EQ(door.entered - before, count);
    open_door();
}

/* ---- Lending ---- */

PARALLEL_TEST(a_region_lends_its_place_to_work_that_comes_later) {
    block_tasks(shape_workers(variant));
    await_finished(SUBMIT(pool, succeed, NULL));
    EXPECT_GE(spares_started(), 1);
    open_door();
}

static int block_after_gate(void *gate) {
    return pass_gate(gate) || block_at_door(NULL);
}

static int expect_cpus(void *wanted) {
    cpu_set_t own;
    EXPECT_OK(sched_getaffinity(0, sizeof own, &own));
    EXPECT(CPU_EQUAL(&own, (cpu_set_t *)wanted));
    return 0;
}

static int block_on_check_of_cpus(void *wanted) {
    EXPECT_OK(lp_blocking_begin());
    await_finished(SUBMIT(pool, expect_cpus, wanted));
    return lp_blocking_end();
}

/* A parked spare is bound to its lender's CPU for the wake-up. */
TEST(a_spare_that_is_reused_has_all_its_cpus) {
    cpu_set_t cpus;
    EXPECT_OK(sched_getaffinity(0, sizeof cpus, &cpus));
    pool = new_shaped_pool(TWO_THREADS);
    for (int round = 0; round < 10; round++) {
        await_finished(SUBMIT(pool, block_on_check_of_cpus, &cpus));
        await_others_asleep();
    }
    EXPECT(spares_started() >= 1 && spares_started() < 10);
}

VARIANT_TEST(a_region_lends_its_place_to_work_that_was_waiting, 3) {
    static struct gate gate;
    pool = new_shaped_pool(TWO_THREADS);
    DETACH(pool, block_after_gate, &gate);
    await_count(&gate.entered, 1);
    lp_task *waiting = SUBMIT(pool, succeed, NULL, .priority = (lp_priority)variant);
    EXPECT_BLOCKED(waiting);
    gate.open = 1;
    await_finished(waiting);
    open_door();
}

static int block_on_own_task(void *arg) {
    lp_task *task = SUBMIT(pool, succeed, arg);
    EXPECT_OK(lp_blocking_begin());
    await_finished(task);
    return lp_blocking_end();
}

SHAPE_TEST(a_task_may_block_on_what_it_has_submitted, TWO_THREADS) {
    await_finished(SUBMIT(pool, block_on_own_task, NULL));
}

PARALLEL_TEST(every_unit_of_a_loop_may_block_at_once) {
    lp_task *loop = SUBMIT_FOR(pool, 40, block_unit_at_door, NULL, .grain = 1);
    await_count(&door.entered, 40);
    open_door();
    EXPECT_OK(lp_wait(loop));
}

static int join_two_blockers(void *arg) {
    return lp_join(pool, block_at_door, arg, block_at_door, arg);
}

static void block_in_cleanup(void *arg, int status) {
    EXPECT_OK(status || block_at_door(arg));
}

SHAPE_TEST(halves_and_cleanups_lend_too, TWO_THREADS) {
    DETACH(pool, join_two_blockers, NULL);
    DETACH(pool, succeed, NULL, .cleanup = block_in_cleanup);
    await_count(&door.entered, 3);
    await_finished(SUBMIT(pool, succeed, NULL));
    open_door();
}

SHAPE_TEST(a_sleeping_wait_lends_its_place, TWO_THREADS) {
    lp_task *latch = LATCH(pool), *waiter = SUBMIT(pool, wait_for_task, latch);
    for (int rounds = 0; lp_task_state(waiter) != LP_STATE_RUNNING;)
        back_off(&rounds);
    await_finished(SUBMIT(pool, succeed, NULL));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(waiter));
}

SHAPE_TEST(no_spare_comes_while_a_worker_is_free, EIGHT_THREADS) {
    for (int i = 0; i < 6; i++) {
        await_others_asleep();
        block_tasks(1);
    }
    await_others_asleep();
    EXPECT_EQ(spares_started(), 0);
    open_door();
}

PARALLEL_TEST(one_spare_works_for_each_blocked_task) {
    block_tasks(3);
    expect_to_start(pass_door, shape_workers(variant));
}

/* The spare is stuck, as it would be on a lock of the task's. */
SHAPE_TEST(the_end_of_a_region_does_not_wait_and_the_spare_then_leaves, TWO_THREADS) {
    static struct gate blocked, on_spare;
    lp_task *task = SUBMIT(pool, block_at_gate, &blocked);
    await_count(&blocked.entered, 1);
    lp_task *other = SUBMIT(pool, pass_gate, &on_spare);
    await_count(&on_spare.entered, 1);
    blocked.open = 1;
    await_finished(task);

    occupy_workers(pool, variant);
    lp_task *next = SUBMIT(pool, succeed, NULL);
    on_spare.open = 1;
    await_finished(other);
    EXPECT_BLOCKED(next);
}

SHAPE_TEST(a_spare_leaves_a_loop_after_its_call, TWO_THREADS) {
    static struct gate blocked, units;
    lp_task *task = SUBMIT(pool, block_at_gate, &blocked);
    await_count(&blocked.entered, 1);
    DETACH(pool, pass_door, NULL, AFTER(task), .priority = LP_PRIORITY_HIGH);
    lp_task *loop = SUBMIT_FOR(pool, 100, pass_gate_range, &units, .grain = 1);
    await_count(&units.entered, 1);
    blocked.open = 1;
    await_count(&door.entered, 1);
    units.open = 1;
    size_t done = 0;
    for (int rounds = 0; !done; lp_task_progress(loop, &done, NULL))
        back_off(&rounds);
    EXPECT_BLOCKED(loop);
    EXPECT_EQ(units.entered, 1);
    open_door();
    await_finished(loop);
    EXPECT_EQ(units.entered, 100);
}

/* ---- The number of spares ---- */

SHAPE_TEST(spares_are_reused, TWO_THREADS) {
    uint64_t start = now_ns();
    for (int round = 0; round < 20; round++) {
        struct gate gate = {0};
        lp_task *task = SUBMIT(pool, block_at_gate, &gate);
        await_count(&gate.entered, 1);
        await_finished(SUBMIT(pool, succeed, NULL));
        gate.open = 1;
        await_finished(task);
        await_others_asleep();
    }
    EXPECT_GE(spares_started(), 1);
    EXPECT_LE(spares_started(), 1 + (now_ns() - start) / LP_SPARE_IDLE_NS);
}

TEST(idle_spares_retire_and_others_come_later) {
    pool = new_shaped_pool(TWO_THREADS);
    await_finished(SUBMIT(pool, succeed, NULL));
    await_others_asleep();
    int threads = process_threads();
    block_tasks(5);
    EXPECT_GE(process_threads(), threads + 4);
    open_door();
    await_process_threads(threads);

    long before = spares_started();
    EXPECT_OK(sem_wait(&door.open));
    block_tasks(2);
    EXPECT_GE(spares_started(), before + 1);
    open_door();
}

static void do_nothing(void *arg, unsigned worker) {
    (void)arg;
    (void)worker;
}

static const struct {
    lp_pool_options options;
    long workers, spares;
} limits[] = {
    {{.threads = 2, .spares = 3}, 1, 3},
    {{.threads = 8, .spares = 1}, 7, 1},
    {{.threads = 2}, 1, 256},
    {{.threads = 2, .slots = 4}, 1, 2},
    {{.threads = 2, .slots = 4, .spares = 100}, 1, 2},
    {{.threads = 2, .slots = 2}, 1, 0},
    {{.threads = 2, .spares = LP_NO_SPARES}, 1, 0},
    {{.threads = 1}, 1, 0},
    {{.threads = 1, .spares = 2}, 1, 2},
    {{.threads = 2, .worker_start = do_nothing}, 1, 0},
    {{.threads = 2, .worker_stop = do_nothing}, 1, 0},
    {{.threads = 2, .worker_start = do_nothing, .spares = 2}, 1, 2},
};

VARIANT_TEST(past_the_limit_a_task_just_blocks, LENGTH(limits)) {
    pool = new_pool(limits[variant].options);
    expect_to_start(block_at_door, limits[variant].workers + limits[variant].spares);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(door.entered, limits[variant].workers + limits[variant].spares + 5);
    if (!limits[variant].spares)
        EXPECT_EQ(spares_started(), 0);
}

SHAPE_TEST(a_pool_without_workers_gets_no_spares, NO_WORKERS) {
    lp_task *other = SUBMIT(pool, succeed, NULL, AFTER(SUBMIT(pool, succeed, NULL)));
    DETACH(pool, succeed, NULL);
    open_door();
    EXPECT_OK(lp_for(pool, 3, block_unit_at_door, NULL, OPTIONS(.grain = 1)));
    EXPECT_EQ(spares_started(), 0);
    EXPECT_EQ(lp_task_state(other), LP_STATE_WAITING);
}

TEST(a_bad_number_of_spares_is_refused) {
    lp_pool *refused;
    EXPECT_EQ(lp_pool_create(&(lp_pool_options){.spares = -2}, &refused), LP_ERR_INVALID);
    EXPECT_EQ(lp_pool_create(&(lp_pool_options){.spares = LP_MAX_SPARES + 1}, &refused),
              LP_ERR_LIMIT);
    new_pool((lp_pool_options){.threads = 2, .spares = LP_MAX_SPARES});
}

/* ---- The cost ---- */

/* A sanitizer makes system calls of its own. */
#if !SANITIZED
/* From here on, any other system call of this thread kills the process with SIGSYS. */
static void allow_only_exit(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
    EXPECT_OK(prctl(PR_SET_DUMPABLE, 0));
    EXPECT_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EXPECT_OK(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(rules), rules}));
}

static int block_without_system_calls(void *with_ready_work) {
    if (with_ready_work)
        DETACH(pool, succeed, NULL);
    allow_only_exit();
    int status = 0;
    for (int i = 0; i < 1000; i++)
        status |= lp_blocking_begin() | lp_blocking_end();
    return (int)syscall(SYS_exit_group, status != 0);
}

static int run_filtered_task(void *with_ready_work) {
    pool = new_shaped_pool(with_ready_work ? TWO_THREADS : EIGHT_THREADS);
    await_finished(SUBMIT(pool, block_without_system_calls, with_ready_work));
    return FAILURE;
}

/* The second child shows that the filter works. */
TEST(a_region_with_nothing_ready_makes_no_system_call) {
    EXPECT_OK(run_in_child(run_filtered_task, NULL));
    EXPECT_EQ(run_in_child(run_filtered_task, AS_ARG(1)), 128 + SIGSYS);
}
#endif

/* ---- Nesting and misuse ---- */

TEST(outside_any_task_both_calls_do_nothing) {
    int threads = process_threads();
    EXPECT_OK(lp_blocking_end());
    EXPECT_OK(lp_blocking_begin());
    EXPECT_OK(lp_blocking_end());
    EXPECT_OK(lp_blocking_end());
    EXPECT_EQ(process_threads(), threads);
}

static int block_after_an_inner_region(void *arg) {
    EXPECT_OK(lp_blocking_begin());
    EXPECT_OK(in_region(succeed, arg));
    EXPECT_OK(block_at_door(arg));
    return lp_blocking_end();
}

SHAPE_TEST(nested_regions_lend_one_place, TWO_THREADS) {
    DETACH(pool, block_after_an_inner_region, NULL);
    await_count(&door.entered, 1);
    expect_to_start(pass_door, 1);
}

static int nest_to_the_limit(void *arg) {
    EXPECT_EQ(lp_blocking_end(), LP_ERR_STATE);
    for (int i = 0; i < 65535; i++)
        EXPECT_OK(lp_blocking_begin());
    EXPECT_EQ(lp_blocking_begin(), LP_ERR_LIMIT);
    for (int i = 0; i < 65535; i++)
        EXPECT_OK(lp_blocking_end());
    EXPECT_EQ(lp_blocking_end(), LP_ERR_STATE);
    return pass_door(arg);
}

SHAPE_TEST(refused_calls_lend_nothing, TWO_THREADS) {
    DETACH(pool, nest_to_the_limit, NULL);
    await_count(&door.entered, 1);
    EXPECT_BLOCKED(SUBMIT(pool, succeed, NULL));
    open_door();
}

static int end_without_begin(void *arg) {
    EXPECT_EQ(lp_blocking_end(), LP_ERR_STATE);
    return in_region(succeed, arg);
}

static int end_unit_without_begin(void *arg, size_t begin, size_t end) {
    return succeed_range(arg, begin, end) || end_without_begin(arg);
}

static int run_nested_work(void *arg) {
    return run_as_task(pool, end_without_begin, arg) ||
           lp_for(pool, 50, end_unit_without_begin, arg, NULL);
}

static int run_nested_work_in_region(void *arg) {
    return in_region(run_nested_work, arg);
}

POOL_TEST(nested_work_cannot_end_the_region_of_its_caller) {
    EXPECT_OK(run_as_task(pool, run_nested_work_in_region, NULL));
}

static int forget_the_end(void *arg) {
    return lp_blocking_begin() || succeed(arg);
}

PARALLEL_TEST(a_forgotten_end_is_logged_once_and_the_place_comes_back) {
    for (int i = 0; i < 3; i++)
        await_finished(SUBMIT(pool, forget_the_end, NULL));
    EXPECT_OK(lp_join(pool, forget_the_end, NULL, succeed, NULL));
    await_others_asleep();
    EXPECT_EQ(log_lines_with("lp_blocking_end"), 1);
    expect_to_start(pass_door, shape_workers(variant));
}

/* ---- What programs rely on ---- */

enum { SLOTS = 16, SPARES = 5 };
static _Thread_local int hook_number = -1;
static counter number_in_use[SLOTS + SPARES], hook_calls;

static void note_start(void *arg, unsigned number) {
    EXPECT(arg == &hook_calls);
    EXPECT(number == 0 || (number >= SLOTS && number < SLOTS + SPARES));
    EXPECT_EQ(number_in_use[number]++, 0);
    EXPECT(!lp_current_pool());
    hook_number = (int)number;
    hook_calls++;
}

static void note_stop(void *arg, unsigned number) {
    EXPECT_EQ(hook_number, number);
    EXPECT_EQ(number_in_use[number]--, 1);
    count_call(arg);
}

static int block_after_the_hook(void *arg) {
    EXPECT_GE(hook_number, 0);
    return block_at_door(arg);
}

TEST(spares_call_the_hooks_with_numbers_past_the_slots) {
    pool = new_pool((lp_pool_options){.threads = 2,
                                      .slots = SLOTS,
                                      .spares = SPARES,
                                      .worker_start = note_start,
                                      .worker_stop = note_stop,
                                      .worker_arg = &hook_calls});
    for (int i = 0; i <= SPARES; i++)
        DETACH(pool, block_after_the_hook, NULL);
    await_count(&door.entered, 1 + SPARES);
    EXPECT_EQ(hook_calls, 1 + SPARES);
    open_door();
    destroy_pool(pool);
    EXPECT_EQ(hook_calls, 2 * (1 + SPARES));
}

static size_t scratch[SLOTS]; /* plain, so that TSan checks that each has one user */

static int nap(void *arg) {
    sleep_ms(1);
    return succeed(arg);
}

static int keep_scratch(void *arg, size_t begin, size_t end) {
    int slot = lp_slot();
    EXPECT(slot >= 0 && slot < lp_pool_slots(pool));
    scratch[slot] = end;
    EXPECT_OK(in_region(begin < 8 ? meet : nap, arg));
    EXPECT_EQ(lp_slot(), slot);
    EXPECT_EQ(scratch[slot], end);
    return 0;
}

static int keep_scratch_in_task(void *unit) {
    static struct meeting all = {.parties = 8};
    return keep_scratch(&all, (size_t)AS_NUMBER(unit), (size_t)AS_NUMBER(unit) + 1);
}

TEST(a_slot_stays_below_the_bound_and_survives_a_region) {
    pool = new_pool((lp_pool_options){.threads = 3, .slots = 9});
    lp_group *group = new_group();
    for (int unit = 0; unit < 8; unit++)
        DETACH(pool, keep_scratch_in_task, AS_ARG(unit), .group = group);
    EXPECT_OK(lp_group_wait(group));
    static struct meeting alone = {.parties = 1};
    EXPECT_OK(lp_for(pool, 300, keep_scratch, &alone, OPTIONS(.grain = 1)));
}

PARALLEL_TEST(a_blocked_call_counts_against_the_cap_of_its_loop) {
    lp_task *loop = SUBMIT_FOR(pool, 20, block_unit_at_door, NULL, .grain = 1, .concurrency = 3);
    await_count(&door.entered, 3);
    await_finished(SUBMIT(pool, succeed, NULL));
    await_others_asleep();
    EXPECT_EQ(door.entered, 3);
    open_door();
    await_finished(loop);
    EXPECT_EQ(door.entered, 20);
}

static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

static int lock_mutex(void *arg) {
    return pthread_mutex_lock(&mutex) || succeed(arg);
}

static int nap_and_count(void *units, size_t begin, size_t end) {
    return (begin % 4 ? 0 : in_region(nap, NULL)) || count_units(units, begin, end);
}

/* The lock fails if its holder's thread starts another of these tasks inside the loop. */
static int loop_under_the_mutex(void *units) {
    EXPECT_OK(in_region(lock_mutex, NULL));
    EXPECT_OK(lp_for(pool, 8, nap_and_count, units, OPTIONS(.grain = 1)));
    return pthread_mutex_unlock(&mutex);
}

VARIANT_TEST(a_loop_under_a_mutex_stays_safe, 3) {
    pool = new_pool((lp_pool_options){.threads = 3, .spares = 12});
    counter units = 0;
    lp_group *group = new_group();
    for (int i = 0; i < 30; i++)
        DETACH(pool, loop_under_the_mutex, &units, .group = group,
               .priority = (lp_priority)(i % 2 ? variant : 0));
    EXPECT_OK(lp_group_wait(group));
    EXPECT_EQ(units, 30 * 8);
}

static int expect_the_pool_and_its_mode(void *arg) {
    volatile float tiny = 1e-38f;
    EXPECT(lp_current_pool() == pool);
    EXPECT(tiny / 16 == 0);
    return succeed(arg);
}

TEST(a_spare_works_in_the_floating_point_mode_of_its_pool) {
    pool = new_pool((lp_pool_options){.threads = 2, .flush_to_zero = 1});
    block_tasks(1);
    await_finished(SUBMIT(pool, expect_the_pool_and_its_mode, NULL));
    open_door();
}

/* ---- The pool's life ---- */

static int destroy(void *arg) {
    destroy_pool(arg);
    return 0;
}

TEST(destroying_waits_for_spares_and_leaves_nothing_to_the_next_pool) {
    int threads = baseline_threads();
    pool = new_shaped_pool(TWO_THREADS);
    block_tasks(6);
    pthread_t destroyer = start_thread(destroy, pool);
    await_others_asleep();
    open_door();
    EXPECT_OK(join_thread(destroyer));
    await_process_threads(threads);

    EXPECT_OK(sem_wait(&door.open));
    pool = new_shaped_pool(TWO_THREADS);
    EXPECT_EQ(spares_started(), 0);
    block_tasks(1);
    expect_to_start(pass_door, 1);
}

static int yield_in_region(void *units, size_t begin, size_t end) {
    EXPECT_OK(lp_blocking_begin());
    sched_yield();
    return lp_blocking_end() || count_units(units, begin, end);
}

TEST(a_pool_may_be_destroyed_while_spares_are_on_their_way) {
    for (int round = 0; round < SCALED(100); round++) {
        counter units = 0;
        EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 2}, &pool));
        EXPECT_OK(lp_submit_for(pool, 6, yield_in_region, &units, OPTIONS(.grain = 1), NULL));
        EXPECT_OK(lp_pool_destroy(pool));
        EXPECT_EQ(units, 6);
    }
}

VARIANT_TEST(a_resize_among_spares_leaves_the_new_number_at_work, 2) {
    static struct gate gate;
    unsigned threads = variant ? 6 : 2;
    pool = new_pool((lp_pool_options){.threads = 4});
    lp_group *blocked = new_group();
    for (int i = 0; i < 8; i++)
        DETACH(pool, block_at_gate, &gate, .group = blocked);
    await_count(&gate.entered, 8);
    EXPECT_OK(lp_pool_resize(pool, threads));
    await_finished(SUBMIT(pool, succeed, NULL));
    gate.open = 1;
    EXPECT_OK(lp_group_wait(blocked));
    await_others_asleep();
    expect_to_start(pass_door, threads - 1);
}

/* TSan cannot start threads in the child of a process that has several. */
#if !UNDER_TSAN
static int use_spares_in_the_child(void *arg) {
    close_door();
    block_tasks(3);
    expect_to_start(pass_door, 1);
    return lp_pool_destroy(pool) || succeed(arg);
}

SHAPE_TEST(a_forked_child_inherits_no_spares_and_no_vacancies, TWO_THREADS) {
    block_tasks(4);
    await_finished(SUBMIT(pool, succeed, NULL));
    await_others_asleep();
    EXPECT_OK(run_in_child(use_spares_in_the_child, NULL));
    open_door();
}
#endif
