/* Writes as steps of plans: values, folders, failures, order, the budget, flushes and exit. */
#include "io/support/files.h"

FILE_SUITE("writes in plans")

#define FILE_TEST(name) SHAPE_TEST(name, TWO_THREADS)

typedef struct frame {
    char text[8];
    char path[40]; /* last, so that it can run to the end of the block */
} frame;

static lp_plan *plan;
static frame *block;

static void new_plan(void) {
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_OK(lp_plan_values(plan, sizeof *block, (void **)&block));
}

#define STEP(source, path, text, ...) WRITE_AS(source, path, text, .plan = plan, __VA_ARGS__)

/* The step writes the block's text, which has 7 letters in each run, to the block's path. */
static lp_task *record_frame(int source, lp_task *parent) {
    strcpy(block->text, "unknown");
    return STEP(source, block->path, block->text, AFTER(parent));
}

static int try_frame(const char *path, const char *text, const lp_task_options *options,
                     lp_task **out) {
    frame values = {0};
    snprintf(values.text, sizeof values.text, "%s", text);
    memcpy(values.path, path, strnlen(path, sizeof values.path));
    return lp_plan_submit_values(plan, &values, sizeof values, options, out);
}

static lp_task *submit_frame(const char *path, const char *text, const lp_task_options *options) {
    lp_task *run;
    EXPECT_OK(try_frame(path, text, options, &run));
    return keep(run);
}

#define RUN(path, text, ...) submit_frame(path, text, OPTIONS(__VA_ARGS__))
#define DETACH_RUN(path, text, ...) EXPECT_OK(try_frame(path, text, OPTIONS(__VA_ARGS__), NULL))

/* ---- What is read when ---- */

POOL_TEST(each_queued_run_writes_its_own_values) {
    for (int source = 0; source < SOURCES; source++) {
        new_plan();
        record_frame(source, NULL);
        lp_task *latch = LATCH(pool);
        for (int i = 0; i < 20; i++) {
            char text[8];
            snprintf(text, sizeof text, "frame%d", 10 + i + source);
            DETACH_RUN(numbered("", i), text, AFTER(latch));
        }
        lp_plan_release(plan);
        EXPECT_OK(lp_complete(latch, 0));
        EXPECT_OK(lp_io_flush(NULL, NULL));
        for (int i = 0; i < 20; i++) {
            char path[sizeof "-2147483648"];
            snprintf(path, sizeof path, "%d", i);
            EXPECT(holds(path, numbered("frame", 10 + i + source)));
        }
        EXPECT_EQ(open_files(), 0);
    }
}

static int rename_frame(void *values) {
    strcpy(((frame *)values)->path, "renamed");
    return 0;
}

FILE_TEST(only_what_is_outside_the_values_is_fixed_by_recording) {
    char path[] = "copy", text[] = "first";
    new_plan();
    STEP(COPY, path, text);
    STEP(COPY, "empty", "");
    STEP(BUFFER, "buffer", text);
    STEP(ENCODER, "out/argument", text, .arg_size = sizeof text, .make_folders = 1, .durable = 1);
    record_frame(COPY, SUBMIT(NULL, rename_frame, block, .plan = plan));
    strcpy(path, "none");
    strcpy(text, "later");
    EXPECT_EQ(count_entries("."), 0);
    EXPECT_OK(lp_wait(RUN("unused", "a frame")));
    EXPECT(holds("copy", "first") && holds("empty", "") && holds("buffer", "later"));
    EXPECT(holds("out/argument", "first") && holds("renamed", "a frame"));
    EXPECT_EQ(count_entries("."), 5);
    lp_plan_release(plan);
}

static int fail_if_bad(void *values) {
    return strcmp(((frame *)values)->text, "bad one") == 0 ? FAILURE : 0;
}

VARIANT_TEST(a_step_is_skipped_after_a_failure_and_cleaned_up_in_every_run, SOURCES) {
    static struct outcome outcome;
    new_plan();
    lp_task *render = SUBMIT(NULL, fail_if_bad, block, .plan = plan);
    STEP(variant, block->path, "text", AFTER(render), .cleanup = note_cleanup,
         .cleanup_arg = &outcome);
    EXPECT_EQ(lp_wait(RUN("first", "bad one")), FAILURE);
    EXPECT(outcome.cleanups == 1 && outcome.status == FAILURE && !exists("first"));
    EXPECT_OK(lp_wait(RUN("second", "a frame")));
    EXPECT(outcome.cleanups == 2 && outcome.status == 0 && holds("second", "text"));
    lp_plan_release(plan);
}

FILE_TEST(a_relative_path_starts_from_the_folder_of_the_recording) {
    EXPECT(mkdir("recorded", 0777) == 0 && chdir("recorded") == 0);
    new_plan();
    STEP(COPY, "fixed", "text");
    record_frame(COPY, NULL);
    EXPECT(chdir("..") == 0 && rename("recorded", "moved") == 0);
    EXPECT_OK(lp_wait(RUN("./varied", "a frame")));
    EXPECT(holds("moved/fixed", "text") && holds("moved/varied", "a frame"));
    EXPECT_EQ(count_entries("."), 1);
    lp_plan_release(plan);
    EXPECT_EQ(open_files(), 0);
}

/* ---- Failures ---- */

static void expect_failure(lp_task *run, int status, const char *name, const char *words) {
    lp_failure failure;
    EXPECT_EQ(lp_wait(run), status);
    EXPECT_OK(lp_task_failure(run, &failure));
    if (strcmp(failure.name, name) != 0 || !strstr(failure.message, words))
        FAIL("\"%s\" failed with \"%.200s\"", failure.name, failure.message);
}

VARIANT_TEST(a_failure_names_the_step_and_the_path_and_leaves_the_plan_usable, SOURCES) {
    new_plan();
    STEP(variant, block->path, "text", .name = "save");
    expect_failure(RUN("missing/file", ""), LP_ERR_IO, "save", "/missing/file: No such file");
    expect_failure(RUN("folder/", ""), LP_ERR_INVALID, "save", "\"folder/\": the path names no");
    expect_failure(RUN("", ""), LP_ERR_INVALID, "save", "names no file");
    const char *endless = letters(sizeof block->path, 0);
    expect_failure(RUN(endless, ""), LP_ERR_INVALID, "save", "does not end within");
    expect_failure(RUN(endless, ""), LP_ERR_INVALID, "save", endless);
    EXPECT_EQ(count_entries("."), 0);
    EXPECT_OK(lp_wait(RUN(endless + 1, "")));
    EXPECT(holds(endless + 1, "text"));
    lp_plan_release(plan);
}

FILE_TEST(a_path_in_the_values_has_the_usual_limit) {
    char *path;
    lp_task *run;
    EXPECT_OK(lp_plan_create(pool, &plan));
    EXPECT_OK(lp_plan_values(plan, LP_MAX_PATH + 2, (void **)&path));
    STEP(COPY, path, "text");
    memset(path, 'x', LP_MAX_PATH + 1);
    EXPECT_OK(lp_plan_submit(plan, NULL, &run));
    expect_failure(keep(run), LP_ERR_LIMIT, "step 1", "too long");
    lp_plan_release(plan);
}

FILE_TEST(with_no_working_directory_only_relative_paths_fail) {
    int reader = open_new_fifo("fifo");
    EXPECT(mkdir("gone", 0777) == 0 && chdir("gone") == 0 && rmdir("../gone") == 0);
    new_plan();
    EXPECT_EQ(try_write(pool, COPY, "file", "", WRITE_OPTIONS(.plan = plan), NULL), LP_ERR_IO);
    EXPECT_EQ(errno, ENOENT);
    record_frame(COPY, NULL);
    expect_failure(RUN("file", "a frame"), LP_ERR_IO, "step 1", "working directory");
    EXPECT_OK(lp_wait(RUN(numbered("/dev/fd/", reader), "a frame")));
    expect_to_read(reader, "a frame");
    lp_plan_release(plan);
}

FILE_TEST(misuse_is_refused_and_records_nothing) {
    new_plan();
    lp_write_options in_plan = {.plan = plan, .cleanup = never_clean};
    lp_task *out = LATCH(pool), *outsider = out;
    EXPECT_EQ(lp_write_copy(pool, "a/", "", 0, &in_plan, &out), LP_ERR_INVALID);
    EXPECT(!out);
    EXPECT_EQ(lp_write_copy(pool, "a", block->path, sizeof *block, &in_plan, NULL), LP_ERR_INVALID);
    EXPECT_EQ(log_lines_with("past the end of the plan's values"), 1);
    EXPECT_EQ(try_write(pool, COPY, "a", "", WRITE_OPTIONS(.plan = plan, AFTER(outsider)), NULL),
              LP_ERR_INVALID);
    lp_task *step = SUBMIT(NULL, succeed, NULL, .plan = plan);
    for (int source = 0; source < SOURCES; source++)
        EXPECT_EQ(try_write(pool, source, "a", "", WRITE_OPTIONS(AFTER(step)), NULL),
                  LP_ERR_INVALID);
    EXPECT_OK(lp_wait(RUN("", "")));
    EXPECT_EQ(lp_write_copy(pool, "a", "", 0, &in_plan, NULL), LP_ERR_STATE);
    EXPECT_OK(lp_complete(outsider, 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries(".") + open_files(), 0);
    lp_plan_release(plan);
}

FILE_TEST(cancelling_a_run_stops_its_write) {
    new_plan();
    record_frame(BUFFER, NULL);
    stall_disk();
    lp_task *run = RUN("slow", "a frame");
    await_stalled(1);
    lp_cancel(run);
    resume_disk();
    EXPECT_EQ(lp_wait(run), LP_ERR_CANCELLED);
    EXPECT_EQ(count_entries("."), 0);
    lp_plan_release(plan);
}

/* ---- Order and the budget ---- */

/* Wraps the plan in another, which passes its own values on. */
static void nest_plan(void) {
    lp_plan *inner = plan;
    new_plan();
    EXPECT_OK(lp_plan_submit_values(inner, block, sizeof *block, OPTIONS(.plan = plan), NULL));
    lp_plan_release(inner);
}

POOL_TEST(a_write_may_follow_a_run_that_writes_the_same_file) {
    for (int way = 0; way < 2 * SOURCES; way++) {
        new_plan();
        record_frame(way % SOURCES, NULL);
        if (way >= SOURCES)
            nest_plan();
        lp_task *latch = LATCH(pool), *first = RUN("file", "a frame", AFTER(latch));
        WRITE("file", "between", AFTER(first));
        lp_task *second = RUN("file", "another"), *last = WRITE("file", "last", AFTER(second));
        EXPECT_OK(lp_complete(latch, 0));
        EXPECT_OK(run_as_task(pool, wait_for_task, last));
        EXPECT(holds("file", "last"));
        lp_plan_release(plan);
    }
}

VARIANT_TEST(a_step_follows_the_writes_from_before_its_run, SOURCES) {
    pool = new_shaped_pool(TWO_THREADS);
    int fifo = open_new_fifo("fifo");
    new_plan();
    record_frame(variant, NULL);
    lp_task *earlier = LATCH(pool), *held = LATCH(pool);
    WRITE("fifo", "before ", AFTER(earlier));
    lp_task *run = RUN("fifo", "the run", AFTER(held));
    WRITE("fifo", " after", AFTER(run));
    EXPECT_OK(lp_complete(held, 0));
    EXPECT_EQ(lp_wait_timeout(run, 20000000, NULL), LP_ERR_TIMEOUT);
    EXPECT_OK(lp_complete(earlier, 0));
    expect_to_read(fifo, "before the run after");
    lp_plan_release(plan);
}

FILE_TEST(a_step_does_not_block_past_the_budget) {
    CONFIGURE(.budget = 1);
    stall_disk();
    WRITE("slow", "text");
    await_stalled(1);
    new_plan();
    record_frame(COPY, NULL);
    STEP(BUFFER, "buffer", "text", .no_block = 1);
    EXPECT_OK(lp_wait(RUN("copy", "a frame")));
    EXPECT(holds("copy", "a frame") && holds("buffer", "text"));
    resume_disk();
    lp_plan_release(plan);
}

/* ---- Flushes, and the end ---- */

static char reports[256];

static void note_report(void *unused, const char *path, const lp_failure *failure) {
    (void)unused;
    size_t used = strlen(reports);
    snprintf(reports + used, sizeof reports - used, "%s:%d:%s ", *path ? strrchr(path, '/') : "",
             failure->status == LP_ERR_IO ? failure->code : failure->status == FAILURE,
             failure->name);
}

VARIANT_TEST(a_flush_waits_for_queued_runs_and_reports_the_detached_ones, 2) {
    pool = new_shaped_pool(NO_WORKERS);
    new_plan();
    record_frame(ENCODER, SUBMIT(NULL, fail_if_bad, block, .plan = plan));
    if (variant)
        nest_plan();
    DETACH_RUN("missing/file", "a frame");
    lp_task *held = RUN("missing/held", "a frame");
    DETACH_RUN("skipped", "bad one");
    DETACH_RUN("good", "a frame");
    EXPECT_EQ(lp_io_flush(note_report, NULL), LP_ERR_IO);
    EXPECT(holds("good", "a frame"));
    if (strcmp(reports, "/file:2:step 2 :1:step 1 ") != 0)
        FAIL("it reported \"%s\"", reports);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(lp_wait(held), LP_ERR_IO);
    lp_plan_release(plan);
    EXPECT_EQ(log_lines_with("missing/file"), 1);
    EXPECT_EQ(log_lines_with("may not have written its files"), 1);
    EXPECT_EQ(log_lines_with(""), 2);
}

static int encode_badly(void *unused, lp_output *output) {
    (void)unused, (void)output;
    return FAILURE;
}

FILE_TEST(the_report_of_a_run_names_the_file_whose_encoder_failed) {
    new_plan();
    const lp_write_options step = {.plan = plan};
    EXPECT_OK(lp_write_encoded(NULL, block->path, encode_badly, NULL, &step, NULL));
    DETACH_RUN("spoilt", "a frame");
    EXPECT_EQ(lp_io_flush(note_report, NULL), FAILURE);
    if (strcmp(reports, "/spoilt:1:step 1 ") != 0)
        FAIL("it reported \"%s\"", reports);
    lp_plan_release(plan);
    EXPECT_EQ(log_lines_with("/spoilt"), 1);
}

static int flush_inside(void *unused) {
    (void)unused;
    return lp_io_flush(NULL, NULL) == LP_ERR_DEADLOCK ? 0 : FAILURE;
}

POOL_TEST(a_flush_inside_a_run_leaves_that_run_out) {
    new_plan();
    record_frame(COPY, SUBMIT(NULL, flush_inside, NULL, .plan = plan));
    lp_task *latch = LATCH(pool), *run = RUN("file", "a frame", AFTER(latch));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(run));
    lp_plan_release(plan);
}

POOL_TEST(destroying_the_pool_finishes_the_queued_runs) {
    new_plan();
    record_frame(ENCODER, NULL);
    for (int i = 0; i < 10; i++)
        DETACH_RUN(numbered("", i), "a frame");
    lp_plan_release(plan);
    destroy_pool(pool);
    EXPECT_EQ(count_entries("."), 10);
}

static void log_to_file(void *file, const char *message) {
    fprintf(file, "%s\n", message);
    fflush(file);
}

static int exit_with_runs_queued(void *unused) {
    (void)unused;
    lp_set_log(log_to_file, fopen("log", "w"));
    pool = new_shaped_pool(TWO_THREADS);
    new_plan();
    record_frame(COPY, NULL);
    EXPECT_OK(lp_wait(RUN("written", "a frame")));
    DETACH_RUN("left", "a frame", AFTER(LATCH(pool)));
    exit(0);
}

TEST(exit_logs_the_runs_that_it_leaves) {
    EXPECT_OK(run_in_child(exit_with_runs_queued, NULL));
    EXPECT(holds("written", "a frame") && !exists("left"));
    EXPECT(holds("log", "exit leaves a run of a plan unfinished: its files may stay unwritten\n"));
}
