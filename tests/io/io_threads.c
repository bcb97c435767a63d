/* The I/O threads are few, come and go with the work, and keep stalls to themselves. */
#include "io/support/files.h"

FILE_SUITE("I/O threads")

SHAPE_TEST(threads_start_on_first_use_and_leave_with_the_memory, NO_WORKERS) {
    const char *text = letters(8 * MIB, 0);
    int threads = baseline_threads();
    long resident = resident_kib();
    CONFIGURE(.threads = 2);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_LE(process_threads(), threads);

    stall_disk();
    for (int i = 0; i < 6; i++)
        DETACH_WRITE(COPY, numbered("slow", i), text);
    await_stalled(2);
    EXPECT_GE(resident_kib(), resident + 40L * 1024);
    resume_disk();
    EXPECT_OK(lp_io_flush(NULL, NULL));
    await_process_threads(threads);
    if (!SANITIZED)
        EXPECT_LE(resident_kib(), resident + 4L * 1024);
    EXPECT_OK(lp_wait(WRITE("again", "new")));
}

/* The fifth may start only once one of the first four has been stuck for a second. */
SHAPE_TEST(a_stalled_write_stops_counting_against_the_threads, TWO_THREADS) {
    stall_disk();
    uint64_t start = now_ns();
    for (int i = 0; i < 4; i++)
        DETACH_WRITE(COPY, numbered("slow", i), "new");
    EXPECT_OK(lp_wait(WRITE("fifth", "new")));
    EXPECT_GE(now_ns() - start, 1000 * MILLISECOND);
    resume_disk();
}

POOL_TEST(a_stalled_disk_stops_no_cpu_task) {
    stall_disk();
    for (int i = 0; i < 30; i++)
        DETACH_WRITE(i % SOURCES, numbered("slow", i), "new");
    await_stalled(4);
    struct meeting everybody = {.parties = shape_workers(variant) + 1};
    EXPECT_OK(lp_wait(SUBMIT_FOR(pool, everybody.parties, meet_range, &everybody, .grain = 1)));
    EXPECT_EQ(count_entries("."), 0);
    resume_disk();
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), 30);
}

SHAPE_TEST(stalled_fifos_hold_up_only_their_own_paths, TWO_THREADS) {
    enum { FIFOS = 16 };
    const char *text = letters(256 * KIB, 0);
    int readers[FIFOS];
    CONFIGURE(.threads = 1);
    for (int i = 0; i < FIFOS; i++) {
        const char *path = numbered("fifo", i);
        readers[i] = i % 2 ? open_new_fifo(path) : mkfifo(path, 0600);
        DETACH_WRITE(BUFFER, path, text);
    }
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    for (int i = FIFOS - 1; i >= 0; i--) {
        if (i % 2)
            expect_to_read(readers[i], text);
        else
            EXPECT(holds(numbered("fifo", i), text));
    }
    EXPECT_OK(lp_io_flush(NULL, NULL));
}

static counter polling_threads;

/* A thread that finds no reader asks for another thread before it first polls. */
static int count_polling_threads(struct call *call) {
    static _Thread_local bool counted;
    if (is_call(call, "poll") && !counted) {
        counted = true;
        polling_threads++;
    }
    return 0;
}

SHAPE_TEST(threads_stop_at_their_limit_and_the_rest_waits, NO_WORKERS) {
    enum { FIFOS = LP_MAX_IO_THREADS + 8 };
    int threads = baseline_threads();
    set_call_hook(count_polling_threads);
    for (int i = 0; i < FIFOS; i++) {
        EXPECT_OK(mkfifo(numbered("fifo", i), 0600));
        DETACH_WRITE(COPY, numbered("fifo", i), "new");
    }
    await_count(&polling_threads, LP_MAX_IO_THREADS);
    EXPECT_EQ(process_threads(), threads + LP_MAX_IO_THREADS);
    for (int i = 0; i < FIFOS; i++)
        EXPECT_GE(open(numbered("fifo", i), O_RDWR), 0);
    EXPECT_OK(lp_io_flush(NULL, NULL));
}
