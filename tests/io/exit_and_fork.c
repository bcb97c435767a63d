/* What becomes of writes when their pool or their process ends, or forks. */
#include "io/support/files.h"

#include <signal.h>
#include <sys/wait.h>

FILE_SUITE("exit and fork")

/* ---- Destroying the pool ---- */

POOL_TEST(destroying_the_pool_finishes_every_write) {
    const char *text = letters(64 * KIB, 0);
    CONFIGURE(.budget = 128 * KIB);
    for (int i = 0; i < 30; i++) {
        lp_task *parent = i % 2 ? SUBMIT(pool, succeed, NULL) : NULL;
        DETACH_WRITE(i < 6 ? i % SOURCES : ENCODER, numbered("file", i % 20), text, AFTER(parent));
    }
    destroy_pool(pool);
    for (int i = 0; i < 20; i++)
        EXPECT(holds(numbered("file", i), text));
    EXPECT_OK(lp_io_flush(NULL, NULL));
}

POOL_TEST(a_write_whose_parent_the_destroy_cancels_lets_the_next_through) {
    lp_task *first = WRITE("file", "first", AFTER(LATCH(pool))), *second = WRITE("file", "second");
    destroy_pool(pool);
    EXPECT_EQ(lp_wait(first), LP_ERR_CANCELLED);
    EXPECT_OK(lp_wait(second));
    EXPECT(holds("file", "second"));
}

static counter writers_done;

static int write_to_default_pool(void *arg) {
    for (int i = 0; i < SCALED(2000); i++)
        EXPECT_OK(try_write(NULL, i % SOURCES, "/dev/fd/99", "x", NULL, NULL));
    writers_done++;
    return (int)AS_NUMBER(arg);
}

TEST(writes_outlive_the_default_pool_being_destroyed_again_and_again) {
    EXPECT_EQ(dup2(creat("file", 0600), 99), 99);
    pthread_t writer = start_thread(write_to_default_pool, NULL);
    while (!writers_done)
        EXPECT_OK(lp_pool_destroy(NULL));
    EXPECT_OK(join_thread(writer));
    EXPECT_OK(lp_pool_destroy(NULL));
    EXPECT_EQ(status_of("file").st_size, SCALED(2000));
}

/* ---- Exit ---- */

static void log_to_file(void *arg, const char *message) {
    (void)arg;
    FILE *log = fopen("log", "a");
    EXPECT(log && fprintf(log, "%s\n", message) > 0 && fclose(log) == 0);
}

static int logged(const char *text) {
    char *log = read_all(open("log", O_RDONLY));
    int count = 0;
    for (const char *at = log; (at = strstr(at, text)); at++)
        count++;
    free(log);
    return count;
}

/* Slow enough that the process would be gone, if exit did not wait. */
static int slow_down(struct call *call) {
    if (is_call(call, "write"))
        sleep_ms(10);
    return 0;
}

/* Runs `body` in a new process, with a pool of the shape `variant`, and then exits normally. */
static pid_t start_program(void (*body)(void)) {
    put_file("log", "");
    pid_t child = fork();
    if (child)
        return child;
    lp_set_log(log_to_file, NULL);
    set_call_hook(slow_down);
    pool = new_shaped_pool(variant);
    body();
    exit(0);
}

#define EXIT_TEST(name) VARIANT_TEST(name, SHAPES)

static void run_program(void (*body)(void)) {
    EXPECT_OK(exit_code(start_program(body)));
}

static void submit_ready_writes(void) {
    occupy_workers(pool, variant);
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 6; i++)
        DETACH_WRITE(i % 2 ? COPY : BUFFER, "chain", i == 5 ? "last" : "early");
    DETACH_WRITE(BUFFER, "after", "new", AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
}

EXIT_TEST(exit_finishes_the_ready_writes_with_no_worker_free) {
    run_program(submit_ready_writes);
    EXPECT(holds("chain", "last") && holds("after", "new") && holds("log", ""));
    EXPECT_EQ(count_entries("."), 3);
}

static void submit_writes_after_writes(void) {
    occupy_workers(pool, variant);
    lp_task *frame = WRITE_AS(BUFFER, "frame", "new", .cleanup = never_clean);
    lp_task *index = WRITE("index", "new", AFTER(frame));
    DETACH_WRITE(BUFFER, "done", "new", AFTER(index));
    DETACH_WRITE(BUFFER, "filled by a cleanup", "new", AFTER(frame));
    DETACH_WRITE(COPY, "after a failure", "new", AFTER(WRITE("missing/file", "new")));
}

EXIT_TEST(exit_finishes_the_writes_that_only_follow_other_writes) {
    run_program(submit_writes_after_writes);
    EXPECT(holds("frame", "new") && holds("index", "new") && holds("done", "new"));
    EXPECT(logged("/filled by a cleanup unwritten") == 1 && logged("/after a failure") == 1);
    EXPECT_EQ(count_entries("."), 4);
}

static int write_and_exit(void *arg) {
    DETACH_WRITE(COPY, "file", "new");
    exit((int)AS_NUMBER(arg));
}

static int encode_and_exit(void *arg, lp_output *output) {
    (void)output;
    return write_and_exit(arg);
}

static void exit_inside_an_encoder(void) {
    lp_wait(ENCODE("encoded", encode_and_exit, AS_ARG(3)));
}

EXIT_TEST(exit_inside_a_task_does_so_too) {
    EXPECT_EQ(exit_code(start_program(exit_inside_an_encoder)), 3);
    EXPECT(holds("file", "new") && logged("/encoded unwritten") == 1);
}

static void submit_unready_writes(void) {
    lp_task *never = LATCH(pool), *failed = LATCH(pool);
    occupy_workers(pool, variant);
    DETACH_WRITE(COPY, "waiting", "new", AFTER(never));
    DETACH_WRITE(ENCODER, "unencoded", "new");
    DETACH_WRITE(BUFFER, "skipped", "new", AFTER(failed));
    DETACH_WRITE(COPY, "overtaken", "first", AFTER(never));
    DETACH_WRITE(ENCODER, "overtaken", "second");
    DETACH_WRITE(COPY, "overtaken", "third");
    EXPECT_OK(lp_complete(failed, FAILURE));
}

EXIT_TEST(exit_logs_the_writes_that_have_no_bytes_and_lets_later_ones_pass) {
    run_program(submit_unready_writes);
    EXPECT(holds("overtaken", "third") && count_entries(".") == 2);
    EXPECT_EQ(logged("/waiting unwritten: its bytes are not ready"), 1);
    EXPECT(logged("/unencoded") == 1 && logged("/skipped") == 1 && logged("/overtaken") == 2);
}

static int fail_slowly(struct call *call) {
    return slow_down(call) || is_call(call, "renameat") ? ENOSPC : 0;
}

static void submit_failing_write(void) {
    set_call_hook(fail_slowly);
    DETACH_WRITE(COPY, "file", "new");
}

EXIT_TEST(a_write_that_fails_during_exit_is_logged) {
    run_program(submit_failing_write);
    EXPECT(logged("/file: No space left") >= 1 && count_entries(".") == 1);
}

static int write_for_ever(void *arg) {
    while (!try_write(pool, COPY, "busy", "new", NULL, NULL))
        sleep_ms(1);
    return (int)AS_NUMBER(arg);
}

static void submit_stalled_writes(void) {
    CONFIGURE(.exit_timeout_ns = 200 * MILLISECOND);
    EXPECT_OK(mkfifo("fifo", 0600));
    stall_disk();
    DETACH_WRITE(COPY, "fifo", "new");
    DETACH_WRITE(COPY, "slow", "first");
    DETACH_WRITE(COPY, "slow", "second");
    pthread_detach(start_thread(write_for_ever, NULL));
}

TEST(exit_gives_up_on_stalled_writes_although_another_thread_keeps_writing) {
    put_file("slow", "old");
    uint64_t start = now_ns();
    run_program(submit_stalled_writes);
    EXPECT_GE(now_ns() - start, 200 * MILLISECOND);
    EXPECT_EQ(logged("/fifo unwritten: the write is stalled"), 1);
    EXPECT(logged("/slow unwritten") == 2 && holds("slow", "old"));
}

static int write_bytewise(struct call *call) {
    call->size = 1;
    return slow_down(call);
}

/* It takes longer than the timeout, in steps that are each a hundred times shorter. */
static void submit_crawling_write(void) {
    CONFIGURE(.exit_timeout_ns = 1000 * MILLISECOND);
    set_call_hook(write_bytewise);
    DETACH_WRITE(COPY, "file", letters(120, 0));
}

TEST(exit_waits_as_long_as_there_is_progress) {
    run_program(submit_crawling_write);
    EXPECT(holds("file", letters(120, 0)) && holds("log", ""));
}

static char owned_by_a_static_object[] = "new";

static void destroy_static_object(void) {
    owned_by_a_static_object[0] = 'x';
    EXPECT_OK(lp_wait(WRITE_AS(ENCODER, "awaited", "new")));
    DETACH_WRITE(COPY, "late", "new");
}

static void write_around_an_exit_handler(void) {
    EXPECT_OK(atexit(destroy_static_object));
    for (int i = 0; i < 2; i++)
        DETACH_WRITE(BUFFER, "early", owned_by_a_static_object);
}

EXIT_TEST(older_exit_handlers_run_after_the_writes_and_may_add_more) {
    run_program(write_around_an_exit_handler);
    EXPECT(holds("early", "new") && holds("awaited", "new") && holds("late", "new"));
}

/* The C library flushes its streams after every exit handler and destructor. */
static ssize_t write_while_flushing(void *cookie, const char *bytes, size_t size) {
    (void)cookie, (void)bytes;
    DETACH_WRITE(COPY, "last", "new");
    DETACH_WRITE(COPY, "missing/file", "new");
    DETACH_WRITE(COPY, "waiting", "new", AFTER(LATCH(pool)));
    return (ssize_t)size;
}

static void write_at_the_very_end(void) {
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_while_flushing});
    EXPECT(stream && fputc('x', stream) == 'x');
}

EXIT_TEST(a_write_after_the_last_pass_is_saved_or_logged) {
    run_program(write_at_the_very_end);
    EXPECT(holds("last", "new") && logged("/missing/file: No such") >= 1);
    EXPECT_EQ(logged("/waiting unwritten"), 1);
}

static void leave_a_full_fifo(void) {
    CONFIGURE(.exit_timeout_ns = 1500 * MILLISECOND);
    set_call_hook(NULL);
    DETACH_WRITE(COPY, "fifo", letters(2 * MIB, 0));
    await_others_asleep();
    put_file("leaving", "");
}

/* After the stop, the exit's own thread looks at its clock before anything can move. */
TEST(time_for_which_the_process_is_stopped_does_not_count_at_exit) {
    int reader = open_new_fifo("fifo"), status;
    pid_t child = start_program(leave_a_full_fifo);
    await_file("leaving");
    allow_for_mistakes();
    EXPECT(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
    sleep_ms(1600);
    EXPECT_OK(kill(child, SIGCONT));
    allow_for_mistakes();
    EXPECT(holds("log", ""));
    expect_to_read(reader, letters(2 * MIB, 0));
    EXPECT_OK(exit_code(child));
}

/* ---- Fork ---- */

static counter renames;

static int count_renames(struct call *call) {
    renames += is_call(call, "renameat");
    return 0;
}

static lp_task *inherited[3];

static int use_everything_in_child(void *latch) {
    for (size_t i = 0; i < LENGTH(inherited); i++)
        EXPECT_EQ(lp_wait(inherited[i]), LP_ERR_FORKED);
    EXPECT_EQ(lp_complete(latch, 0), LP_ERR_FORKED);
    set_call_hook(count_renames);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    if (!UNDER_TSAN) { /* which lets no child of several threads start one */
        EXPECT_OK(lp_wait(WRITE("slow", "child", .no_block = 1)));
        EXPECT_EQ(renames, 1);
    }
    destroy_pool(pool);
    if (SANITIZED)
        return 0; /* their checks at exit miss the parent's threads */
    exit(0);
}

POOL_TEST(a_forked_child_repeats_no_write_and_inherits_no_order_budget_or_failure) {
    DETACH_WRITE(COPY, "missing/file", "new");
    EXPECT_OK(lp_pool_wait(pool));
    stall_disk();
    lp_task *latch = LATCH(pool);
    inherited[0] = WRITE("slow", "first");
    inherited[1] = WRITE("slow", "second");
    inherited[2] = WRITE("waiting", "new", AFTER(latch));
    CONFIGURE(.budget = 1);
    await_stalled(1);
    EXPECT_OK(run_in_child(use_everything_in_child, latch));
    EXPECT(UNDER_TSAN ? !exists("slow") : holds("slow", "child"));
    EXPECT(!exists("waiting"));

    resume_disk();
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_io_flush(NULL, NULL), LP_ERR_IO);
    EXPECT(holds("slow", "second") && holds("waiting", "new"));
}

SHAPE_TEST(a_forked_child_does_not_keep_a_fifo_from_ending, TWO_THREADS) {
    const char *text = letters(2 * MIB, 0);
    int stay[2];
    EXPECT(mkfifo("fifo", 0600) == 0 && pipe(stay) == 0);
    WRITE("fifo", text);
    int reader = open("fifo", O_RDONLY);
    expect_to_read(reader, "abc");
    pid_t child = fork();
    if (!child)
        _exit(read(stay[0], &stay[1], 1) != 1);
    char *rest = read_all(reader);
    EXPECT_TEXT(rest, text + 3);
    free(rest);
    EXPECT_EQ(write(stay[1], "x", 1), 1);
    EXPECT_OK(exit_code(child));
}

static counter stop;

static int write_until_stopped(void *arg) {
    while (!stop)
        DETACH_WRITE(COPY, "busy", arg);
    return 0;
}

static int write_once(void *arg) {
    return SANITIZED ? lp_io_flush(NULL, NULL) : lp_wait(WRITE_AS(ENCODER, "child", arg));
}

SHAPE_TEST(forking_in_the_midst_of_writes_leaves_the_child_usable, TWO_THREADS) {
    CONFIGURE(.budget = 4 * KIB);
    pthread_t writer = start_thread(write_until_stopped, "new");
    for (int i = 0; i < SCALED(100); i++)
        EXPECT_OK(run_in_child(write_once, "new"));
    stop = 1;
    EXPECT_OK(join_thread(writer));
}
