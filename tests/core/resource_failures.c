/* Out of memory or threads gives an error or a smaller pool. The linker sends the library's
 * posix_memalign, mmap and pthread_create through the wrappers here, which refuse each call in
 * turn, each in a fresh process. */
#include "support/fixture.h"
#include "support/process.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

SUITE("resource failures")

enum { MEMORY = 1, THREADS = 2 };
static counter failing_kinds, requests, first_refused, last_refused;

static bool refuse(int kind) {
    if (!(failing_kinds & kind))
        return false;
    long request = atomic_fetch_add_explicit(&requests, 1, memory_order_relaxed);
    return first_refused <= request && request <= last_refused;
}

static void arm(int kinds, long first, bool and_all_later) {
    requests = 0;
    first_refused = first;
    last_refused = and_all_later ? INT32_MAX : first;
    failing_kinds = kinds;
}

int __real_posix_memalign(void **out, size_t alignment, size_t size);
void *__real_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);
int __real_pthread_create(pthread_t *out, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg);

int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return refuse(MEMORY) ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    if (!refuse(MEMORY))
        return __real_mmap(at, size, protection, flags, fd, offset);
    errno = ENOMEM;
    return MAP_FAILED;
}

int __wrap_pthread_create(pthread_t *out, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg) {
    return refuse(THREADS) ? EAGAIN : __real_pthread_create(out, attributes, run, arg);
}

/* ---- Scenarios, which accept a refusal anywhere but hold the library to what it accepted ---- */

static counter promised, delivered;
static lp_group *group;

static bool accepted(int result) {
    if (result != 0 && result != LP_ERR_MEMORY && result != LP_ERR_THREAD)
        FAIL("refusing request %ld gave: %s", (long)first_refused, lp_strerror(result));
    return result == 0;
}

static int deliver(void *arg) {
    delivered++;
    return succeed(arg);
}

static int deliver_range(void *arg, size_t begin, size_t end) {
    (void)arg;
    return count_units(&delivered, begin, end);
}

static int deliver_manually(void *arg, lp_task *task) {
    return lp_complete(task, deliver(arg));
}

static void deliver_cleanup(void *arg, int status) {
    (void)status;
    deliver(arg);
}

static void promise(int result, long callbacks) {
    if (accepted(result))
        promised += callbacks;
}

static int run_loops_and_joins(void *arg) {
    static char big[3000];
    promise(lp_for(pool, 100, deliver_range, NULL, NULL), 100);
    promise(lp_for(pool, 100, deliver_range, big,
                   OPTIONS(.grain = 3, .arg_size = sizeof big, .cleanup = deliver_cleanup)),
            101);
    promise(lp_join(pool, deliver, arg, deliver, arg), 2);
    return 0;
}

static int submit_every_kind_and_wait(void *arg) {
    static char big[40000];
    lp_task *tasks[24] = {0};
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        lp_task_options options = {.after = tasks, .after_count = i, .cleanup = deliver_cleanup};
        options.arg_size = i % 11 == 10 ? sizeof big : i % 5 == 4 ? 3000 : 0;
        options.name = i % 7 == 6 ? "named" : NULL;
        options.group = i % 2 ? group : NULL;
        lp_task *task;
        int result = i % 3 == 0   ? lp_submit(pool, deliver, big, &options, &task)
                     : i % 3 == 1 ? lp_submit_for(pool, 9, deliver_range, big, &options, &task)
                                  : lp_submit_manual(pool, deliver_manually, big, &options, &task);
        promise(result, i % 3 == 1 ? 10 : 2);
        EXPECT_EQ(task != NULL, result == 0);
        tasks[i] = task;
    }
    EXPECT_OK(group ? lp_group_wait(group) : 0);
    for (size_t i = LENGTH(tasks); i-- > 0;)
        EXPECT_OK(wait_and_release(tasks[i]));
    return succeed(arg);
}

/* Enough to outgrow a deque, a block of records, and whatever a waiter needs for its walk. */
static int submit_burst_and_wait(void *arg) {
    lp_task *last = NULL, *next;
    for (int i = 0; i < (UNDER_TSAN ? 300 : 1500); i++) {
        promise(lp_submit(pool, deliver, arg, NULL, NULL), 1);
        if (!accepted(lp_submit(pool, deliver, arg, OPTIONS(AFTER(last)), &next)))
            continue;
        promised++;
        lp_release(last);
        last = next;
    }
    EXPECT_OK(wait_and_release(last));
    return 0;
}

static void drop(void *data) {
    deliver(data);
}

static int throw_object(void *arg) {
    promised++;
    return lp_fail_carrying(FAILURE, 0, "a message that may be lost", "counter", arg, drop);
}

static int fail_and_ask_why(void *arg) {
    lp_task *tasks[3] = {0};
    accepted(lp_submit(pool, throw_object, arg, NULL, &tasks[0]));
    if (tasks[0])
        accepted(lp_submit(pool, never_run, NULL, OPTIONS(AFTER(tasks[0])), &tasks[1]));
    if (accepted(lp_submit_manual(pool, NULL, NULL, NULL, &tasks[2])))
        EXPECT_OK(lp_complete_with(tasks[2], FAILURE, 5, "so may this one"));
    accepted(lp_submit(pool, throw_object, arg, NULL, NULL));
    for (size_t i = 0; i < LENGTH(tasks); i++) {
        lp_failure failure;
        if (!tasks[i])
            continue;
        EXPECT_EQ(lp_wait(tasks[i]), FAILURE);
        EXPECT_OK(lp_task_failure(tasks[i], &failure));
        EXPECT(failure.status == FAILURE && failure.name && *failure.message);
        lp_release(tasks[i]);
    }
    return 0;
}

static int resize_up_and_down(void *arg) {
    accepted(lp_pool_resize(pool, 4));
    run_loops_and_joins(arg);
    accepted(lp_pool_resize(pool, 2));
    return 0;
}

static void count_cleanup(void *cleanups, int status) {
    accepted(status);
    count_call(cleanups);
}

/* The fan outgrows a block of records. A run that starts passes through every step. */
static int record_and_replay(void *arg) {
    counter cleanups = 0;
    long steps = 0;
    lp_plan *plan;
    lp_task *run;
    if (!accepted(lp_plan_create(pool, &plan)))
        return 0;
    const lp_task_options options = {.cleanup = count_cleanup, .name = "step", .plan = plan};
    for (int i = 0; i < (UNDER_TSAN ? 30 : 300); i++)
        steps += accepted(i % 3 ? lp_submit_for(pool, 2, succeed_range, &cleanups, &options, NULL)
                                : lp_submit(pool, succeed, &cleanups, &options, NULL));
    for (int i = 0; i < 2; i++) {
        cleanups = 0;
        bool ran = accepted(lp_plan_submit(plan, NULL, &run)) && accepted(wait_and_release(run));
        EXPECT(cleanups == steps || (!ran && cleanups == 0));
    }
    lp_plan_release(plan);
    return succeed(arg);
}

static lp_fn *const scenarios[] = {run_loops_and_joins,   submit_every_kind_and_wait,
                                   submit_burst_and_wait, fail_and_ask_why,
                                   resize_up_and_down,    record_and_replay};

/* ---- Refusing each request in turn ---- */

enum { DEFAULT_POOL = EIGHT_THREADS, NEVER_REFUSED = 77 };

struct turn {
    lp_fn *scenario;
    int shape;
    long request;
    bool and_all_later;
};

static int take_turn(void *arg) {
    const struct turn *turn = arg;
    arm(MEMORY | THREADS, turn->request, turn->and_all_later);
    lp_pool_options options = shape_options(turn->shape);
    if (turn->shape != DEFAULT_POOL && !accepted(lp_pool_create(&options, &pool)))
        return 0;
    accepted(lp_group_create(&group));
    lp_task *inside;
    if (accepted(lp_submit(pool, turn->scenario, NULL, NULL, &inside)))
        EXPECT_OK(wait_and_release(inside));
    turn->scenario(NULL);
    accepted(lp_pool_wait(pool));
    bool refused = requests > turn->request;

    /* Whatever was refused, the pool works once there is memory again. Destroy needs none. */
    failing_kinds = 0;
    EXPECT_OK(run_as_task(pool, succeed, NULL));
    arm(MEMORY | THREADS, 0, true);
    EXPECT_OK(lp_pool_destroy(pool));
    lp_group_release(group);
    EXPECT_EQ(delivered, promised);
    return refused ? 0 : NEVER_REFUSED;
}

static void take_every_turn(bool and_all_later) {
    setenv("LP_THREADS", "3", 1);
    struct turn turn = {scenarios[variant / SHAPES], variant % SHAPES, 0, and_all_later};
    for (int code; (code = run_in_child(take_turn, &turn)) != NEVER_REFUSED; turn.request++)
        if (code != 0)
            FAIL("refusing request %ld ended the process with %d", turn.request, code);
    EXPECT_GE(turn.request, 2);
}

VARIANT_TEST(each_request_fails_alone, LENGTH(scenarios) * SHAPES) {
    take_every_turn(false);
}

VARIANT_TEST(each_request_fails_with_all_later_ones, LENGTH(scenarios) * SHAPES) {
    take_every_turn(true);
}

/* ---- What exactly a refusal does ---- */

static void expect_threads_at_work(int threads) {
    struct meeting all = {.parties = threads};
    EXPECT_EQ(lp_pool_threads(pool), threads);
    EXPECT_OK(lp_for(pool, threads, meet_range, &all, OPTIONS(.grain = 1)));
}

TEST(refusing_some_threads_gives_a_smaller_pool_and_a_warning) {
    arm(THREADS, 3, true);
    pool = new_shaped_pool(EIGHT_THREADS);
    expect_threads_at_work(4);
    EXPECT_EQ(log_lines_with("thread"), 1);
}

TEST(refusing_all_threads_gives_an_error_until_they_are_back) {
    arm(THREADS, 0, true);
    EXPECT_EQ(lp_pool_create(&(lp_pool_options){.threads = 4}, &pool), LP_ERR_THREAD);
    EXPECT_EQ(lp_pool_create(&(lp_pool_options){.threads = 1}, &pool), LP_ERR_THREAD);
    EXPECT_EQ(lp_submit(NULL, never_run, NULL, NULL, NULL), LP_ERR_THREAD);
    EXPECT_EQ(lp_pool_threads(NULL), LP_ERR_THREAD);
    EXPECT_EQ(lp_pool_slots(NULL), LP_ERR_THREAD);
    EXPECT_OK(run_as_task(new_shaped_pool(NO_WORKERS), succeed, NULL));
    failing_kinds = 0;
    EXPECT_OK(run_as_task(NULL, succeed, NULL));
    EXPECT_OK(lp_pool_destroy(NULL));
}

SHAPE_TEST(a_failed_resize_keeps_the_workers_that_started, TWO_THREADS) {
    arm(THREADS, 2, true);
    EXPECT_EQ(lp_pool_resize(pool, 8), LP_ERR_THREAD);
    expect_threads_at_work(4);
    failing_kinds = 0;
    EXPECT_OK(lp_pool_resize(pool, 6));
    expect_threads_at_work(6);
}

static void create_a_pool_while_logging(void *arg, const char *message) {
    EXPECT(*message);
    new_shaped_pool(NO_WORKERS);
    count_call(arg);
}

TEST(the_warning_is_logged_under_no_lock) {
    lp_set_log(create_a_pool_while_logging, &delivered);
    arm(THREADS, 1, true);
    EXPECT_OK(lp_pool_create(&(lp_pool_options){.threads = 4}, &pool));
    EXPECT_EQ(delivered, 1);
    EXPECT_OK(lp_pool_destroy(pool));
}

/* A sanitizer aborts when it runs out of address space itself. */
#if !SANITIZED
POOL_TEST(really_running_out_of_memory_loses_nothing) {
    /* A worker that is still starting could map its malloc arena after we have taken the size. */
    occupy_workers(pool, variant);
    free_workers();
    lp_task *latch = LATCH(pool), *last = submit_task(pool, NULL, NULL, OPTIONS(AFTER(latch)));
    rlim_t bytes = (rlim_t)(mapped_kib() + (16 << 10)) << 10;
    EXPECT_OK(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}));
    for (lp_task *next; accepted(lp_submit(pool, deliver, NULL, OPTIONS(AFTER(last)), &next));) {
        promised++;
        lp_release(last);
        last = next;
    }
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(wait_and_release(last));
    EXPECT_GE(promised, 10000);
    EXPECT_EQ(delivered, promised);
}
#endif
