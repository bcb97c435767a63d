/* A write is a task, and its bytes are copied, handed over or encoded. */
#include "io/support/files.h"

FILE_SUITE("writes as tasks")

/* ---- The three sources ---- */

VARIANT_TEST(bytes_of_any_size_arrive, SOURCES) {
    const size_t sizes[] = {0, 1, 4097, MIB - 1, MIB, MIB + 1, 3 * MIB + 5};
    pool = new_shaped_pool(TWO_THREADS);
    for (unsigned i = 0; i < LENGTH(sizes); i++) {
        const char *text = letters(sizes[i], i);
        EXPECT_OK(lp_wait(WRITE_AS(variant, numbered("file", i), text)));
        EXPECT(holds(numbered("file", i), text));
    }
    EXPECT_EQ(count_entries("."), LENGTH(sizes));
    EXPECT_EQ(open_files(), 0);
}

TEST(the_default_pool_and_no_options_will_do) {
    lp_task *write;
    EXPECT_OK(lp_write_copy(NULL, "file", NULL, 0, NULL, &write));
    EXPECT_OK(wait_and_release(write));
    EXPECT(holds("file", ""));
    EXPECT_OK(lp_pool_destroy(NULL));
}

POOL_TEST(a_copy_is_taken_before_the_call_returns) {
    char text[] = "first", path[] = "file";
    lp_task *latch = LATCH(pool), *write = WRITE(path, text, AFTER(latch));
    text[0] = path[0] = 'x';
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(write));
    EXPECT(holds("file", "first"));
}

static char frame[] = "-----";

static int fill_frame(void *arg) {
    memcpy(frame, arg, sizeof frame);
    return 0;
}

static void wipe_frame(void *arg, int status) {
    fill_frame("wiped");
    note_cleanup(arg, status);
}

SHAPE_TEST(every_kind_of_write_gives_its_cleanup_the_cleanup_arg, TWO_THREADS) {
    for (int source = 0; source < SOURCES; source++) {
        struct outcome outcome = {0};
        lp_write_options options = {.cleanup = note_cleanup, .cleanup_arg = &outcome};
        EXPECT_OK(wait_and_release(submit_write(pool, source, "file", "text", &options)));
        EXPECT_OUTCOME(outcome, 0, 0);
    }
}

POOL_TEST(a_buffer_is_read_after_the_parents_and_before_the_cleanup) {
    struct outcome outcome = {0};
    lp_task *latch = LATCH(pool), *fill = SUBMIT(pool, fill_frame, "image", AFTER(latch)), *write;
    EXPECT_OK(lp_write_buffer(
        pool, "file", frame, 5,
        WRITE_OPTIONS(AFTER(NULL, fill), .cleanup = wipe_frame, .cleanup_arg = &outcome), &write));
    await_others_asleep();
    EXPECT(!exists("file"));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(wait_and_release(write));
    EXPECT_OUTCOME(outcome, 0, 0);
    EXPECT(holds("file", "image"));
}

static int encode_frame(void *outcome, lp_output *output) {
    EXPECT_GE(lp_slot(), 0);
    note_run(outcome);
    return lp_output_append(output, frame, 5);
}

POOL_TEST(an_encoder_runs_once_on_the_pool_after_the_parents) {
    struct outcome outcome = {0};
    lp_task *latch = LATCH(pool), *fill = SUBMIT(pool, fill_frame, "image", AFTER(latch));
    lp_task *write = ENCODE("file", encode_frame, &outcome, AFTER(fill), .cleanup = note_cleanup);
    EXPECT_EQ(lp_task_state(write), LP_STATE_WAITING);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(write));
    EXPECT_OUTCOME(outcome, 1, 0);
    EXPECT(holds("file", "image"));
}

static int encode_in_scraps(void *arg, lp_output *output) {
    const char *text = arg;
    uint64_t random = 1;
    for (size_t left = strlen(text), size; left; text += size, left -= size) {
        size = random_below(&random, random_below(&random, 500) ? 200 : 2 * MIB);
        size = size < left ? size : left;
        EXPECT_OK(lp_output_append(output, text, size));
    }
    return 0;
}

SHAPE_TEST(an_encoder_may_append_in_parts_of_any_size, TWO_THREADS) {
    const char *text = letters(6 * MIB, 0);
    EXPECT_OK(lp_wait(ENCODE("file", encode_in_scraps, (void *)text)));
    EXPECT(holds("file", text));
}

static int encode_aligned_arg(void *arg, lp_output *output) {
    EXPECT_EQ((uintptr_t)arg % 64, 0);
    return lp_output_append(output, arg, strlen(arg));
}

static void expect_original(void *arg, int status) {
    EXPECT_OK(status);
    EXPECT_TEXT((char *)arg, "original");
}

SHAPE_TEST(the_argument_can_be_copied, NO_WORKERS) {
    char arg[64] = "original";
    lp_task *write =
        ENCODE("file", encode_aligned_arg, arg, .arg_size = sizeof arg, .cleanup = expect_original);
    arg[0] = 'x';
    EXPECT_OK(lp_wait(write));
    EXPECT(holds("file", "original"));
}

/* ---- Parents, dependants and groups ---- */

static int expect_new_file(void *path) {
    EXPECT(holds(path, "new"));
    return 0;
}

POOL_TEST(a_dependant_sees_the_file) {
    for (int source = 0; source < SOURCES; source++) {
        lp_task *write = WRITE_AS(source, "file", "new");
        EXPECT_OK(lp_wait(SUBMIT(pool, expect_new_file, "file", AFTER(write))));
        EXPECT_OK(unlink("file"));
    }
}

POOL_TEST(the_handle_may_take_the_place_of_a_parent) {
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL);
    for (int source = 0; source < SOURCES; source++) {
        lp_task *last = failed;
        EXPECT_OK(try_write(pool, source, "file", "new",
                            WRITE_OPTIONS(.after = &last, .after_count = 1), &last));
        EXPECT_EQ(lp_wait(keep(last)), FAILURE);
    }
    EXPECT(!exists("file"));
}

POOL_TEST(a_failed_parent_skips_the_write_and_its_dependants) {
    put_file("file", "old");
    for (int source = 0; source < 2 * SOURCES; source++) {
        lp_task *parent = LATCH(pool);
        if (source >= SOURCES)
            EXPECT_OK(lp_complete(parent, FAILURE));
        lp_task *write = WRITE_AS(source % SOURCES, "file", "new", AFTER(parent));
        if (source < SOURCES)
            EXPECT_OK(lp_complete(parent, FAILURE));
        EXPECT_EQ(lp_wait(SUBMIT(pool, never_run, NULL, AFTER(write))), FAILURE);
        lp_failure failure;
        EXPECT_OK(lp_task_failure(write, &failure));
        EXPECT(failure.task == parent && holds("file", "old"));
    }
}

POOL_TEST(a_skipped_write_is_cleaned_up) {
    struct outcome outcome = {0};
    lp_task *parent = SUBMIT(pool, fail_plainly, NULL);
    lp_task *write = ENCODE("file", never_encode, &outcome, AFTER(parent), .cleanup = note_cleanup);
    EXPECT_EQ(lp_wait(write), FAILURE);
    EXPECT_OUTCOME(outcome, 0, FAILURE);
}

static int encode_badly(void *way, lp_output *output) {
    EXPECT_OK(lp_output_append(output, "half", 4));
    if (AS_NUMBER(way) == 0)
        return FAILURE;
    if (AS_NUMBER(way) == 1) {
        lp_fail(FAILURE, 7, "no palette");
        return 0;
    }
    int error = AS_NUMBER(way) == 2 ? lp_output_append(output, NULL, 1)
                                    : lp_output_append(output, "", LP_MAX_WRITE_SIZE - 3);
    EXPECT_EQ(lp_output_append(output, "more", 4), error);
    return 0;
}

POOL_TEST(a_failed_encoder_leaves_the_old_file) {
    const int statuses[] = {FAILURE, FAILURE, LP_ERR_INVALID, LP_ERR_LIMIT};
    put_file("file", "old");
    for (int way = 0; way < 4; way++) {
        lp_task *write = ENCODE("file", encode_badly, AS_ARG(way));
        EXPECT_EQ(lp_wait(write), statuses[way]);
        lp_failure failure;
        EXPECT_OK(lp_task_failure(write, &failure));
        EXPECT(strstr(failure.name, "/file") && failure.code == (way == 1 ? 7 : 0));
        EXPECT(holds("file", "old") && count_entries(".") == 1);
    }
}

POOL_TEST(a_group_waits_for_its_writes_and_names_the_one_that_failed) {
    lp_group *group = new_group();
    DETACH_WRITE(COPY, "missing/file", "new", .group = group, .name = "preview");
    for (int source = 0; source < SOURCES; source++)
        DETACH_WRITE(source, numbered("file", source), "new", .group = group);
    EXPECT_EQ(run_as_task(pool, wait_for_group, group), LP_ERR_IO);
    lp_failure failure;
    EXPECT_OK(lp_group_failure(group, &failure));
    EXPECT_TEXT(failure.name, "preview");
    EXPECT_EQ(count_entries("."), SOURCES);
}

/* ---- Where callbacks run ---- */

static counter callbacks;

/* This would hang under the lock of the I/O layer. */
static void use_the_library(void) {
    EXPECT(!on_io_thread());
    DETACH_WRITE(COPY, numbered("from a callback ", callbacks++), "new");
}

static void clean_by_writing(void *arg, int status) {
    (void)arg, (void)status;
    use_the_library();
}

static int encode_by_writing(void *arg, lp_output *output) {
    use_the_library();
    return lp_output_append(output, arg, 1);
}

static void log_by_writing(void *arg, const char *message) {
    (void)arg, (void)message;
    use_the_library();
}

static void report_by_writing(void *arg, const char *path, const lp_failure *failure) {
    (void)arg, (void)path, (void)failure;
    use_the_library();
}

POOL_TEST(callbacks_run_under_no_lock_and_on_no_io_thread) {
    lp_set_log(log_by_writing, NULL);
    EXPECT_OK(lp_write_encoded(pool, "missing/file", encode_by_writing, "x",
                               WRITE_OPTIONS(.cleanup = clean_by_writing), NULL));
    EXPECT_EQ(lp_io_flush(report_by_writing, NULL), LP_ERR_IO);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), 4);
}

/* ---- Cancelling ---- */

POOL_TEST(a_write_that_is_cancelled_early_touches_nothing) {
    lp_group *group = new_group();
    EXPECT_OK(lp_group_cancel(group));
    for (int source = 0; source < SOURCES; source++) {
        lp_task *latch = LATCH(pool);
        lp_task *write = WRITE_AS(source, "a/file", "new", AFTER(latch), .make_folders = 1);
        lp_cancel(write);
        EXPECT_OK(lp_complete(latch, 0));
        EXPECT_EQ(lp_wait(write), LP_ERR_CANCELLED);
        EXPECT_EQ(lp_wait(WRITE_AS(source, "file", "new", .group = group)), LP_ERR_CANCELLED);
    }
    EXPECT_EQ(lp_wait(ENCODE("file", never_encode, NULL, .group = group)), LP_ERR_CANCELLED);
    EXPECT_EQ(count_entries("."), 0);
}

POOL_TEST(a_buffer_outlasts_the_cancelled_write_that_reads_it) {
    struct outcome outcome = {0};
    lp_task *write;
    put_file("slow", "old");
    stall_disk();
    EXPECT_OK(lp_write_buffer(pool, "slow", "new", 3,
                              WRITE_OPTIONS(.cleanup = note_cleanup, .cleanup_arg = &outcome),
                              &write));
    await_stalled(1);
    lp_cancel(write);
    EXPECT_BLOCKED(write);
    resume_disk();
    EXPECT_EQ(wait_and_release(write), LP_ERR_CANCELLED);
    EXPECT_OUTCOME(outcome, 0, LP_ERR_CANCELLED);
    EXPECT(holds("slow", "old") && count_entries(".") == 1);
}

SHAPE_TEST(cancelling_ends_the_wait_for_a_fifo, TWO_THREADS) {
    EXPECT_OK(mkfifo("unopened", 0600));
    int reader = open_new_fifo("unread");
    lp_task *unopened = WRITE("unopened", "new"), *unread = WRITE("unread", letters(2 * MIB, 0));
    expect_to_read(reader, "abc");
    lp_cancel(unopened);
    lp_cancel(unread);
    EXPECT_EQ(lp_wait(unopened), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(unread), LP_ERR_CANCELLED);
}

static int encode_until_cancelled(void *entered, lp_output *output) {
    count_call(entered);
    for (int rounds = 0; !lp_cancelled();)
        back_off(&rounds);
    return lp_output_append(output, "half", 4);
}

SHAPE_TEST(an_encoder_sees_that_its_write_is_cancelled, TWO_THREADS) {
    counter entered = 0;
    lp_task *write = ENCODE("file", encode_until_cancelled, &entered);
    await_count(&entered, 1);
    lp_cancel(write);
    EXPECT_EQ(lp_wait(write), LP_ERR_CANCELLED);
    EXPECT(!exists("file"));
}

/* ---- Misuse ---- */

static void expect_refusal(int source, const char *path, lp_write_options options, int error) {
    lp_task *write = (lp_task *)&options;
    options.cleanup = never_clean;
    EXPECT_EQ(try_write(pool, source, path, "new", &options, &write), error);
    EXPECT(!write);
}

SHAPE_TEST(bad_requests_are_refused, TWO_THREADS) {
    const char *no_files[] = {NULL, "", "/", "folder/", ".", "..", "folder/.", "folder/.."};
    const lp_write_options plain = {0};
    lp_task *none = NULL;
    for (int source = 0; source < SOURCES; source++) {
        for (size_t i = 0; i < LENGTH(no_files); i++)
            expect_refusal(source, no_files[i], plain, LP_ERR_INVALID);
        expect_refusal(source, letters(LP_MAX_PATH + 1, 0), plain, LP_ERR_LIMIT);
        expect_refusal(source, "file", (lp_write_options){.after_count = 1}, LP_ERR_INVALID);
        expect_refusal(source, "file", (lp_write_options){.priority = 3}, LP_ERR_INVALID);
        expect_refusal(source, "file", (lp_write_options){.name = letters(LP_MAX_NAME + 1, 0)},
                       LP_ERR_LIMIT);
        expect_refusal(source, "file",
                       (lp_write_options){.after = &none, .after_count = LP_MAX_PARENTS + 1},
                       LP_ERR_LIMIT);
    }
    expect_refusal(COPY, "file", (lp_write_options){.arg_size = 1}, LP_ERR_INVALID);
    expect_refusal(ENCODER, "file", (lp_write_options){.arg_size = SIZE_MAX}, LP_ERR_LIMIT);
    EXPECT_EQ(lp_write_copy(pool, "file", NULL, 1, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_write_buffer(pool, "file", "", SIZE_MAX, NULL, NULL), LP_ERR_LIMIT);
    EXPECT_EQ(lp_write_encoded(pool, "file", NULL, NULL, NULL, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_output_append(NULL, "", 0), LP_ERR_INVALID);
    EXPECT_EQ(lp_io_configure(&(lp_io_options){.threads = LP_MAX_IO_THREADS + 1}), LP_ERR_LIMIT);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), 0);
}

SHAPE_TEST(options_from_a_later_version_are_refused_only_if_set, TWO_THREADS) {
    size_t later[32] = {0};
    EXPECT_OK(lp_io_configure_sized((void *)later, sizeof later));
    EXPECT_OK(lp_write_copy_sized(pool, "file", "new", 3, (void *)later, sizeof later, NULL));
    later[31] = 1;
    EXPECT_EQ(lp_io_configure_sized((void *)later, sizeof later), LP_ERR_UNSUPPORTED);
    EXPECT_EQ(lp_write_copy_sized(pool, "file", "bad", 3, (void *)later, sizeof later, NULL),
              LP_ERR_UNSUPPORTED);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT(holds("file", "new"));
}
