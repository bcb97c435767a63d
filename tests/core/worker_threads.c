/* Workers in the host's process: their sleep, signals, stacks and floating-point mode. */
#include "support/fixture.h"
#include "support/process.h"

#include <float.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE("worker threads")

static counter calls;

/* Runs `check` once on each worker. It must end by calling meet_range. */
static void on_every_worker(lp_pool *on, int shape, lp_range_fn *check) {
    struct meeting workers = {.parties = shape_workers(shape)};
    lp_task *loop = SUBMIT_FOR(on, workers.parties, check, &workers, .grain = 1);
    await_finished(loop);
    EXPECT_OK(lp_wait(loop));
}

/* ---- Sleep ---- */

static long cpu_us(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec +
           usage->ru_stime.tv_usec;
}

/* Threads that spin or poll never leave a quiet tenth of a second, however loaded the machine. */
static void expect_everyone_to_fall_asleep(void) {
    for (int window = 0; window < 100; window++) {
        struct rusage before, after;
        EXPECT_OK(getrusage(RUSAGE_SELF, &before));
        sleep_ms(100);
        EXPECT_OK(getrusage(RUSAGE_SELF, &after));
        if (cpu_us(&after) - cpu_us(&before) < 1000 && after.ru_nvcsw - before.ru_nvcsw < 5)
            return;
    }
    FAIL("the process never came to rest");
}

WORKER_TEST(idle_workers_sleep) {
    on_every_worker(pool, variant, meet_range);
    expect_everyone_to_fall_asleep();
}

static int wait_inside_a_loop(void *arg, size_t begin, size_t end) {
    count_units(&calls, begin, end);
    return lp_wait(arg);
}

static int loop_and_wait(void *arg) {
    return lp_for(pool, 2, wait_inside_a_loop, arg, OPTIONS(.grain = 1));
}

POOL_TEST(waiters_with_nothing_to_do_sleep) {
    lp_group *group = new_group();
    lp_task *latch = LATCH(pool), *task = SUBMIT(pool, succeed, NULL, AFTER(latch), .group = group);
    pthread_t waiters[] = {start_thread(wait_for_task, task), start_thread(wait_for_group, group),
                           start_thread(wait_for_pool, pool), start_thread(loop_and_wait, task)};
    await_count(&calls, 1);
    expect_everyone_to_fall_asleep();
    EXPECT_OK(lp_complete(latch, 0));
    for (size_t i = 0; i < LENGTH(waiters); i++)
        EXPECT_OK(join_thread(waiters[i]));
}

/* ---- Signals ---- */

static bool is_blocked(int signal_number) {
    sigset_t mask;
    EXPECT_OK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
    return sigismember(&mask, signal_number);
}

static int check_signal_mask(void *arg, size_t begin, size_t end) {
    const int blocked[] = {SIGINT,  SIGTERM, SIGHUP,   SIGQUIT,  SIGALRM, SIGCHLD,
                           SIGUSR1, SIGUSR2, SIGWINCH, SIGRTMIN, SIGRTMAX};
    const int open[] = {SIGPROF, SIGVTALRM, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < LENGTH(blocked); i++)
        EXPECT(is_blocked(blocked[i]));
    for (size_t i = 0; i < LENGTH(open); i++)
        EXPECT(!is_blocked(open[i]));
    return meet_range(arg, begin, end);
}

TEST(workers_block_asynchronous_signals_and_the_caller_keeps_its_mask) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    EXPECT_OK(pthread_sigmask(SIG_SETMASK, &mask, NULL));
    pool = new_shaped_pool(TWO_THREADS);
    EXPECT_OK(lp_pool_resize(pool, 8));
    on_every_worker(pool, EIGHT_THREADS, check_signal_mask);
    EXPECT(is_blocked(SIGUSR2) && !is_blocked(SIGINT) && !is_blocked(SIGUSR1));
}

/* SIGTERM would end the process if any thread of the library, the scavenger too, left it open. */
SHAPE_TEST(a_signal_waits_for_the_thread_that_wants_it, EIGHT_THREADS) {
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 100000; i++)
        DETACH(pool, succeed, NULL, AFTER(latch));
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGTERM);
    EXPECT_OK(pthread_sigmask(SIG_BLOCK, &mask, NULL));
    EXPECT_OK(kill(getpid(), SIGTERM));
    await_others_asleep();
    EXPECT_EQ(sigwaitinfo(&mask, NULL), SIGTERM);
    EXPECT_OK(lp_complete(latch, 0));
}

static pthread_t main_thread;

static void ignore_signal(int signal_number) {
    (void)signal_number;
}

static int pester_then_complete(void *arg) {
    for (int i = 0; i < 30; i++) {
        EXPECT_OK(pthread_kill(main_thread, SIGUSR1));
        sleep_ms(1);
    }
    calls++;
    return lp_complete(arg, 0);
}

POOL_TEST(a_signal_does_not_end_a_wait) {
    EXPECT_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
    main_thread = pthread_self();
    lp_task *latch = LATCH(pool), *never = LATCH(pool);
    pthread_t pest = start_thread(pester_then_complete, latch);
    uint64_t before = now_ns();
    EXPECT_EQ(lp_wait_timeout(never, 15 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    EXPECT_GE(now_ns() - before, 15 * MILLISECOND);
    EXPECT_OK(lp_wait(latch));
    EXPECT_EQ(calls, 1);
    EXPECT_OK(join_thread(pest));
}

/* ---- Stacks ---- */

static int run_deep_stack_under_a_small_limit(void *arg) {
    EXPECT_OK(setrlimit(RLIMIT_STACK, &(struct rlimit){512 << 10, 512 << 10}));
    return execl(arg, arg, (char *)NULL);
}

/* The C library reads the limit at start-up, hence a program of its own. */
TEST(workers_have_8_mib_of_stack_whatever_the_rlimit) {
    EXPECT_OK(run_in_child(run_deep_stack_under_a_small_limit,
                           (void *)beside_program("guests/deep_stack")));
}

static size_t wanted_stack;

static int check_stack_size(void *arg, size_t begin, size_t end) {
    pthread_attr_t attributes;
    size_t size;
    EXPECT_OK(pthread_getattr_np(pthread_self(), &attributes));
    EXPECT_OK(pthread_attr_getstacksize(&attributes, &size));
    pthread_attr_destroy(&attributes);
    EXPECT_GE(size, wanted_stack / 4096 * 4096);
    EXPECT_LE(size, wanted_stack + (2 << 20));
    return meet_range(arg, begin, end);
}

VARIANT_TEST(the_stack_size_is_an_option, 3) {
    static const size_t sizes[] = {64 << 10, (1 << 20) + 1, 64 << 20};
    wanted_stack = sizes[variant];
    pool = new_pool((lp_pool_options){.threads = 2, .stack_size = wanted_stack});
    EXPECT_OK(lp_pool_resize(pool, 8));
    on_every_worker(pool, EIGHT_THREADS, check_stack_size);
    DETACH(pool, fail_plainly, NULL); /* logging fits on the smallest stack */
    while (log_lines_with("") == 0)
        sleep_ms(1);
}

/* ---- Flush-to-zero ---- */

static bool flushes(void) {
    volatile float smallest = FLT_MIN, half = smallest / 2;
    return half == 0;
}

static int expect_flushing(void *arg) {
    EXPECT(flushes());
    return count_call(arg);
}

static int expect_flushing_range(void *arg, size_t begin, size_t end) {
    EXPECT(flushes());
    return count_units(arg, begin, end);
}

static int expect_flushing_start(void *arg, lp_task *task) {
    return lp_complete(task, expect_flushing(arg));
}

static void expect_flushing_cleanup(void *arg, int status) {
    EXPECT_OK(status || expect_flushing(arg));
}

static int use_flushing_pool(void *arg) {
    bool before = flushes();
    counter done = 0;
    EXPECT_OK(lp_for(arg, 1000, expect_flushing_range, &done, OPTIONS(.grain = 1)));
    EXPECT_EQ(flushes(), before);
    EXPECT_OK(lp_join(arg, expect_flushing, &done, expect_flushing, &done));
    EXPECT_EQ(flushes(), before);
    lp_task *start = MANUAL(arg, expect_flushing_start, &done, .cleanup = expect_flushing_cleanup);
    EXPECT_OK(lp_wait(SUBMIT(arg, expect_flushing, &done, AFTER(start))));
    EXPECT_EQ(flushes(), before);
    EXPECT_EQ(done, 1005);
    return 0;
}

static lp_pool *new_flushing_pool(int shape) {
    lp_pool_options options = shape_options(shape);
    options.flush_to_zero = 1;
    return new_pool(options);
}

POOL_TEST(flushing_holds_on_any_thread_and_the_mode_of_the_caller_is_restored) {
    lp_pool *flushing = new_flushing_pool(variant);
    use_flushing_pool(flushing);
    EXPECT_OK(run_as_task(flushing, use_flushing_pool, flushing));
    occupy_workers(flushing, variant);
    use_flushing_pool(flushing);
    EXPECT_OK(run_as_task(pool, use_flushing_pool, flushing));
    DETACH(flushing, expect_flushing, &calls);
    free_workers();
    destroy_pool(flushing);
    EXPECT(!flushes());
}

static int expect_denormals(void *arg, size_t begin, size_t end) {
    EXPECT(!flushes());
    return arg ? meet_range(arg, begin, end) : 0;
}

static int use_an_ordinary_pool(void *arg) {
    pool = new_shaped_pool(TWO_THREADS);
    on_every_worker(pool, TWO_THREADS, expect_denormals);
    EXPECT_OK(lp_for(pool, 1, expect_denormals, NULL, NULL));
    return expect_flushing(arg);
}

TEST(flushing_does_not_spread_to_a_pool_that_did_not_ask) {
    EXPECT_OK(run_as_task(new_flushing_pool(NO_WORKERS), use_an_ordinary_pool, &calls));
}
