/* Without memory or threads, a write is refused or fails, and nothing else is harmed. */
#include "io/support/files.h"

#include <sys/mman.h>

FILE_SUITE("write resources")

/* The allocation that fails is the one that finds this at 1. */
static counter countdown;
static counter thread_allowance = 1000;

int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    return countdown-- == 1 ? ENOMEM : __real_posix_memalign(out, alignment, size);
}

void *__real_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset);
void *__wrap_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    if (countdown-- != 1)
        return __real_mmap(at, size, protection, flags, file, offset);
    errno = ENOMEM;
    return MAP_FAILED;
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *arg) {
    return thread_allowance-- > 0 ? __real_pthread_create(thread, attributes, run, arg) : EAGAIN;
}

static counter cleanups;

static void count_cleanup(void *arg, int status) {
    (void)arg, (void)status;
    cleanups++;
}

enum { ALL_DONE = 10, REFUSED, OVERCOME };

/* In a process of its own, so that every turn meets the same first-time allocations. */
static int write_with_one_failure(void *turn) {
    const char *text = letters(MIB + 1, 0);
    int source = variant % SOURCES;
    put_file("file", "old");
    pool = new_shaped_pool(NO_WORKERS);
    CONFIGURE(.budget = 64 * KIB);
    lp_task *latch = submit_manual(pool, NULL, NULL, NULL), *write;
    lp_task *parents[] = {latch, latch, latch, latch};
    lp_write_options options = {.after = parents,
                                .after_count = variant < SOURCES ? 0 : LENGTH(parents),
                                .arg_size = source == ENCODER ? MIB + 2 : 0,
                                .cleanup = count_cleanup};

    countdown = AS_NUMBER(turn);
    int refusal = try_write(pool, source, "file", text, &options, &write);
    EXPECT_OK(lp_complete(latch, 0));
    int status = refusal ? refusal : wait_and_release(write);
    bool injected = atomic_exchange(&countdown, 0) <= 0;
    EXPECT(status == 0 || (injected && status == LP_ERR_MEMORY));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(cleanups, !refusal);
    EXPECT(holds("file", status ? "old" : text) && count_entries(".") == 1);

    /* Neither the path nor the budget is left taken, and a refusal is no failure to report. */
    stall_disk();
    WRITE("slow", "new");
    EXPECT_OK(lp_wait(WRITE("file", "next", .no_block = 1)));
    resume_disk();
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT(unlink("slow") == 0 && log_lines_with("") == 0);
    lp_release(latch);
    destroy_pool(pool);
    /* Not a return, which would skip LeakSanitizer. */
    exit(!injected ? ALL_DONE : status ? REFUSED : OVERCOME);
}

VARIANT_TEST(each_allocation_fails_in_turn, 2 * SOURCES) {
    int refusals = 0;
    for (long turn = 1, result = 0; result != ALL_DONE; turn++) {
        result = run_in_child(write_with_one_failure, AS_ARG(turn));
        EXPECT(result >= ALL_DONE && result <= OVERCOME);
        refusals += result == REFUSED;
    }
    EXPECT_GE(refusals, 3);
}

SHAPE_TEST(with_no_thread_to_be_had_a_write_is_refused, NO_WORKERS) {
    thread_allowance = 0;
    for (int source = 0; source < SOURCES; source++)
        EXPECT_EQ(
            try_write(pool, source, "file", "new", WRITE_OPTIONS(.cleanup = never_clean), NULL),
            LP_ERR_THREAD);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    thread_allowance = 1000;
    EXPECT_OK(lp_wait(WRITE("file", "new")));
}

VARIANT_TEST(any_number_of_threads_above_none_does_all_the_work, 3) {
    const char *text = letters(64 * KIB, 0);
    pool = new_shaped_pool(NO_WORKERS);
    CONFIGURE(.budget = 128 * KIB);
    thread_allowance = 1 + variant;
    lp_task *latch = LATCH(pool);
    DETACH_WRITE(COPY, "last", "keeps a thread alive", AFTER(latch));
    for (int i = 0; i < 30; i++)
        WRITE_AS(i % SOURCES, numbered("file", i), text);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), 31);
}

SHAPE_TEST(the_last_thread_stays_for_a_write_that_is_not_ready, NO_WORKERS) {
    lp_task *latch = LATCH(pool), *write = WRITE("file", "new", AFTER(latch));
    thread_allowance = 0;
    EXPECT_EQ(lp_wait_timeout(write, 1200 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(write));
}

/* A child's first write restarts the workers, which ThreadSanitizer does not allow. And the fork
 * may catch a starting worker with a lock of AddressSanitizer's, which the child would need. */
#if !SANITIZED
static void log_by_writing(void *arg, const char *message) {
    (void)arg;
    thread_allowance = 1000;
    DETACH_WRITE(COPY, "log", message);
}

/* The log's write must not wait for the room that the write which logs would take. */
static int write_with_few_threads(void *arg) {
    CONFIGURE(.budget = 1);
    lp_set_log(log_by_writing, NULL);
    thread_allowance = 3;
    EXPECT_OK(lp_wait(WRITE("file", arg)));
    return lp_io_flush(NULL, NULL);
}

SHAPE_TEST(a_pool_that_shrinks_in_a_forked_child_logs_under_no_lock, EIGHT_THREADS) {
    EXPECT_OK(run_in_child(write_with_few_threads, "new"));
    EXPECT(holds("file", "new") && exists("log"));
}
#endif

/* ---- Plans ---- */

static int record_and_run(int source, const char *path, int runs) {
    lp_plan *plan = NULL;
    int status = lp_plan_create(pool, &plan);
    if (!status)
        status = try_write(pool, source, path, "new", WRITE_OPTIONS(.plan = plan), NULL);
    for (lp_task *run; !status && runs--;)
        if (!(status = lp_plan_submit(plan, NULL, &run)))
            status = wait_and_release(run);
    lp_plan_release(plan);
    return status;
}

static int run_with_one_failure(void *turn) {
    put_file("file", "old");
    pool = new_shaped_pool(NO_WORKERS);
    countdown = AS_NUMBER(turn);
    int status = record_and_run(variant, "file", 1);
    bool injected = atomic_exchange(&countdown, 0) <= 0;
    EXPECT(status == 0 || (injected && status == LP_ERR_MEMORY));
    EXPECT(holds("file", status ? "old" : "new") && open_files() == 0);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    destroy_pool(pool);
    exit(!injected ? ALL_DONE : status ? REFUSED : OVERCOME);
}

VARIANT_TEST(each_allocation_of_a_plan_with_a_write_fails_in_turn, SOURCES) {
    int refusals = 0;
    for (long turn = 1, result = 0; result != ALL_DONE; turn++) {
        result = run_in_child(run_with_one_failure, AS_ARG(turn));
        EXPECT(result >= ALL_DONE && result <= OVERCOME);
        refusals += result == REFUSED;
    }
    EXPECT_GE(refusals, 6);
}

/* The run's record, the write's, two keys of its path, and a segment for what is encoded. */
VARIANT_TEST(a_run_with_a_write_allocates_a_few_times, SOURCES) {
    enum { RUNS = 200, FOR_THE_PLAN = 20 };
    pool = new_shaped_pool(NO_WORKERS);
    EXPECT_OK(record_and_run(variant, "file", 10));
    countdown = 0;
    EXPECT_OK(record_and_run(variant, "file", RUNS));
    EXPECT_GE(countdown + RUNS * (variant == ENCODER ? 5 : 4) + FOR_THE_PLAN, 0);
}
