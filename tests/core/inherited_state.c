/* Promise 9: a thread of the library takes nothing from the one that happens to start it, and
 * leaves nothing to a child. */
#include "support/fixture.h"
#include "support/process.h"

#include <dirent.h>
#include <fenv.h>
#include <float.h>
#include <pool/io.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

SUITE("inherited state")

/* Static TLS comes out of every thread's stack, and this is more than an I/O thread asks for. */
_Thread_local char hosts_block[3 << 20];

static void on_worker(lp_pool *on, lp_fn *run, void *arg) {
    lp_task *task = SUBMIT(on, run, arg);
    await_finished(task);
    EXPECT_OK(lp_wait(task));
}

/* ---- CPUs and priority ---- */

enum { IO_OF_THREAD = 1, IO_IDLE = 3 << 13 };

struct standing {
    cpu_set_t cpus;
    long policy, nice, io;
};

static struct standing standing_of(pid_t thread) {
    struct standing found = {.policy = sched_getscheduler(thread),
                             .nice = getpriority(PRIO_PROCESS, (id_t)thread),
                             .io = syscall(SYS_ioprio_get, IO_OF_THREAD, thread)};
    EXPECT_OK(sched_getaffinity(thread, sizeof found.cpus, &found.cpus));
    return found;
}

/* Starts workers, the stall thread, the scavenger and an I/O thread, which all stay. */
static void start_every_kind_of_thread(void) {
    setenv("LP_STALL_SECONDS", "1000", 1);
    pool = new_shaped_pool(EIGHT_THREADS);
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 50000; i++)
        DETACH(pool, succeed, NULL, AFTER(latch));
    lp_write_options later = {AFTER(latch)};
    EXPECT_OK(lp_write_copy(pool, "/dev/null", "x", 1, &later, NULL));
}

static int start_from_the_background(void *arg) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    EXPECT_OK(sched_setaffinity(0, sizeof one, &one));
    EXPECT_OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    syscall(SYS_ioprio_set, IO_OF_THREAD, 0, IO_IDLE); /* not every sandbox has it */
    start_every_kind_of_thread();
    return succeed(arg);
}

TEST(every_thread_gets_the_cpus_and_the_policy_of_the_main_thread) {
    int others = baseline_threads();
    struct standing wanted = standing_of(0);
    EXPECT_OK(join_thread(start_thread(start_from_the_background, NULL)));
    await_others_asleep();
    int threads = 0;
    DIR *list = opendir("/proc/self/task");
    for (const struct dirent *entry; (entry = readdir(list));) {
        if (entry->d_name[0] == '.')
            continue;
        struct standing found = standing_of((pid_t)strtol(entry->d_name, NULL, 10));
        EXPECT_OK(memcmp(&found, &wanted, sizeof found));
        threads++;
    }
    closedir(list);
    EXPECT_EQ(threads - others, 7 + 3);
    EXPECT_EQ(log_lines_with(""), 0);
}

static int note_nice(void *out) {
    *(int *)out = getpriority(PRIO_PROCESS, 0);
    return 0;
}

static int start_at_nice_19(void *only_io) {
    EXPECT_OK(setpriority(PRIO_PROCESS, 0, 19));
    pool = new_shaped_pool(only_io ? NO_WORKERS : EIGHT_THREADS);
    return lp_write_copy(pool, "/dev/null", "x", 1, NULL, NULL);
}

/* Only a privileged thread may become less nice. The later variants give that right up. */
VARIANT_TEST(a_nice_value_is_undone_or_logged_once, 3) {
    if (variant) {
        EXPECT_OK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}));
        EXPECT(geteuid() != 0 || setuid(65534) == 0);
    }
    int ours, workers = 19;
    note_nice(&ours);
    EXPECT_OK(join_thread(start_thread(start_at_nice_19, AS_ARG(variant == 2))));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    if (variant < 2)
        on_worker(pool, note_nice, &workers);
    await_others_asleep();
    EXPECT(workers == ours || workers == 19);
    EXPECT_EQ(log_lines_with("keeps the priority"), workers != ours);
}

/* ---- Children ---- */

static cpu_set_t process_cpus;

static int expect_a_clean_slate(void *arg) {
    sigset_t blocked;
    EXPECT_OK(pthread_sigmask(SIG_BLOCK, NULL, &blocked));
    for (int number = 1; number <= SIGRTMAX; number++)
        EXPECT(sigismember(&blocked, number) != 1);
    struct standing own = standing_of(0);
    EXPECT(CPU_EQUAL(&own.cpus, &process_cpus));
    return succeed(arg);
}

static int fork_a_child(void *arg) {
    return run_in_child(expect_a_clean_slate, arg);
}

static int expect_blocked(void *number) {
    sigset_t blocked;
    return pthread_sigmask(SIG_BLOCK, NULL, &blocked) ||
           !sigismember(&blocked, (int)AS_NUMBER(number));
}

TEST(a_child_of_a_worker_is_neither_deaf_nor_pinned) {
    process_cpus = standing_of(0).cpus;
    pool = new_pool((lp_pool_options){.threads = 2, .pin = 1});
    on_worker(pool, fork_a_child, NULL);
    on_worker(pool, expect_blocked, AS_ARG(SIGTERM));
}

SHAPE_TEST(a_child_of_another_thread_keeps_its_signal_mask, TWO_THREADS) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    EXPECT_OK(pthread_sigmask(SIG_BLOCK, &one, NULL));
    EXPECT_OK(run_in_child(expect_blocked, AS_ARG(SIGUSR1)));
}

/* ---- The floating-point environment ---- */

static volatile double tiny = DBL_MIN, zero;
static volatile long double three = 3;

static void choose_odd_mode(void) {
    EXPECT_OK(fesetround(FE_UPWARD));
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_DIVBYZERO); /* most AArch64 cores have no traps */
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr\n orr %0, %0, #0x1000000\n msr fpcr, %0" : "=r"(control));
#endif
}

static void expect_odd_mode(void) {
    volatile double half = tiny / 2;
    EXPECT(fegetround() == FE_UPWARD && half == 0);
}

static int expect_default_mode(void *arg) {
    volatile double half = tiny / 2, infinite = 1 / zero, sum = 1 + tiny;
    volatile long double long_infinite = three / zero, long_sum = three + tiny;
    EXPECT(half > 0 && infinite > DBL_MAX && sum == 1);
    EXPECT(long_infinite > LDBL_MAX && long_sum == three);
    return succeed(arg);
}

static int expect_default_mode_and_meet(void *arg, size_t begin, size_t end) {
    return expect_default_mode(NULL) || meet_range(arg, begin, end);
}

static void loop_on_every_thread(void) {
    struct meeting all = {.parties = shape_threads(variant)};
    EXPECT_OK(lp_for(pool, all.parties, expect_default_mode_and_meet, &all, OPTIONS(.grain = 1)));
}

VARIANT_TEST(work_runs_in_the_default_mode_and_the_caller_keeps_its_own, SHAPES) {
    choose_odd_mode();
    pool = new_shaped_pool(variant);
    loop_on_every_thread();
    expect_odd_mode();
    EXPECT_OK(lp_join(pool, expect_default_mode, NULL, expect_default_mode, NULL));
    occupy_workers(pool, variant);
    EXPECT_OK(run_as_task(pool, expect_default_mode, NULL));
    expect_odd_mode();
    EXPECT(three * three == 9); /* no trap was left pending */
}

static int loop_in_odd_mode(void *arg) {
    choose_odd_mode();
    loop_on_every_thread();
    expect_odd_mode();
    return succeed(arg);
}

static int leave_odd_mode(void *arg) {
    choose_odd_mode();
    return meet(arg);
}

POOL_TEST(a_loop_has_one_mode_whatever_other_tasks_have_done) {
    struct meeting workers = {.parties = shape_workers(variant)};
    for (int i = 0; i < workers.parties; i++)
        DETACH(pool, leave_odd_mode, &workers);
    await_count(&workers.arrived, workers.parties);
    loop_on_every_thread();
    EXPECT_OK(lp_join(pool, loop_in_odd_mode, NULL, succeed, NULL));
    expect_default_mode(NULL);
}

static void start_in_odd_mode(void *arg, unsigned worker) {
    (void)arg;
    (void)worker;
    choose_odd_mode();
}

static int expect_odd_mode_in_unit(void *arg, size_t begin, size_t end) {
    expect_odd_mode();
    return succeed_range(arg, begin, end);
}

static int block_until_finished(void *arg) {
    EXPECT_OK(lp_blocking_begin());
    await_finished(SUBMIT_FOR(pool, 4, expect_odd_mode_in_unit, NULL));
    EXPECT_OK(lp_blocking_end());
    return succeed(arg);
}

TEST(workers_and_spares_keep_the_mode_that_their_hook_sets) {
    pool =
        new_pool((lp_pool_options){.threads = 1, .spares = 1, .worker_start = start_in_odd_mode});
    await_finished(SUBMIT_FOR(pool, 4, expect_odd_mode_in_unit, NULL));
    await_finished(SUBMIT(pool, block_until_finished, NULL));
}

/* ---- Stacks ---- */

static int fill_the_stack(void *arg) {
    volatile char frame[250 << 10];
    for (size_t at = sizeof frame; at > 0; at -= 1024)
        frame[at - 1] = hosts_block[at];
    return succeed(arg);
}

TEST(static_tls_takes_nothing_from_a_promised_stack) {
    on_worker(new_pool((lp_pool_options){.threads = 2, .stack_size = 256 << 10}), fill_the_stack,
              NULL);
    EXPECT_OK(lp_write_copy(NULL, "/dev/null", "x", 1, NULL, NULL));
    EXPECT_OK(lp_io_flush(NULL, NULL));
}
