/* A failed write says why, and leaves the old file, no draft and no descriptor. */
#include "io/support/files.h"

#include <signal.h>
#include <sys/resource.h>

FILE_SUITE("write failures")

#define FILE_TEST(name) SHAPE_TEST(name, TWO_THREADS)

static void expect_only_old_file(void) {
    EXPECT(holds("file", "old"));
    EXPECT_EQ(count_entries("."), 1);
    EXPECT_EQ(open_files(), 0);
}

/* ---- Each system call in turn ---- */

/* Only the I/O thread of the one write in progress touches these. */
static struct {
    int countdown, code;
    const char *function; /* that failed */
    bool renamed;         /* before that */
    bool unnamed;         /* it asked for a file with no name */
} fault;

enum { UNNAMED_DRAFTS, NO_UNNAMED_DRAFTS, NO_LINKS, FILE_SYSTEMS };

static int limit_file_system(const struct call *call) {
    if (variant % FILE_SYSTEMS == NO_UNNAMED_DRAFTS && opens_unnamed_file(call))
        return ENOTSUP;
    return variant % FILE_SYSTEMS == NO_LINKS && is_call(call, "linkat") ? EPERM : 0;
}

static int fail_in_turn(struct call *call) {
    if (fault.countdown-- == 0) {
        fault.function = call->function;
        fault.unnamed = opens_unnamed_file(call);
        return fault.code;
    }
    fault.renamed |= !fault.function && is_call(call, "renameat");
    return limit_file_system(call);
}

static void arm(int countdown, int code) {
    fault.countdown = countdown;
    fault.code = code;
    fault.function = NULL;
    fault.renamed = false;
    set_call_hook(fail_in_turn);
}

static bool is_among(const char *function, const char *list) {
    char word[32];
    snprintf(word, sizeof word, " %s ", function);
    return strstr(list, word);
}

/* An old file with another owner and mode, behind a symlink, written durably: the most calls. */
static void set_up_old_file(void) {
    put_file("folder/file", "old");
    EXPECT_OK(chmod("folder/file", 0666));
    if (geteuid() == 0)
        EXPECT_OK(chown("folder/file", 1234, 1234));
}

VARIANT_TEST(each_call_of_a_replacement_fails_in_turn, 2 * FILE_SYSTEMS) {
    const int codes[] = {ENOSPC, EDQUOT, EFBIG, EIO, EMFILE, EPIPE};
    const bool interrupt = variant >= FILE_SYSTEMS;
    const char *text = letters(MIB + 1, 0);
    char failed[2048] = " ";
    pool = new_shaped_pool(TWO_THREADS);
    EXPECT(mkdir("folder", 0777) == 0 && symlink("folder/file", "link") == 0);
    for (int turn = 0; turn == 0 || fault.function; turn++) {
        set_up_old_file();
        uid_t owner = status_of("folder/file").st_uid;
        arm(turn, interrupt ? EINTR : codes[turn % LENGTH(codes)]);
        lp_task *write = WRITE("link", text, .durable = 1);
        if (lp_wait(write) == 0) {
            /* Closing a folder, asking for access and keeping the owner may fail unnoticed, and so
             * may the attempt at a draft with no name. */
            EXPECT(interrupt || !fault.function || fault.unnamed ||
                   is_among(fault.function, " close faccessat fchown linkat "));
            EXPECT(holds("folder/file", text));
            EXPECT_EQ(status_of("folder/file").st_mode & 0777, 0666);
            EXPECT(!interrupt || status_of("folder/file").st_uid == owner);
        } else {
            EXPECT(!interrupt);
            expect_io_error(write, fault.code, "/link");
            EXPECT(holds("folder/file", fault.renamed ? text : "old"));
            snprintf(failed + strlen(failed), 32, "%s ", fault.function);
        }
        EXPECT(count_entries("folder") == 1 && count_entries(".") == 2 && open_files() == 0);
    }
    const char *all[] = {"openat", "fstatat", "fstatfs", "readlinkat", "write",
                         "fstat",  "fchmod",  "fsync",   "close",      "renameat"};
    for (size_t i = 0; i < LENGTH(all); i++)
        EXPECT(interrupt || is_among(all[i], failed));
}

VARIANT_TEST(each_call_of_a_first_write_into_new_folders_fails_in_turn, 2 * FILE_SYSTEMS) {
    pool = new_shaped_pool(TWO_THREADS);
    bool mkdir_failed = false;
    for (int turn = 0; turn == 0 || fault.function; turn++) {
        arm(turn, ENOSPC);
        lp_task *write = WRITE("a/b/file", "new", .make_folders = 1, .durable = variant >= 3);
        if (lp_wait(write)) {
            expect_io_error(write, ENOSPC, "/a/b/file");
            mkdir_failed |= strcmp(fault.function, "mkdirat") == 0;
        }
        if (!lp_wait(write) || fault.renamed)
            EXPECT(holds("a/b/file", "new") && unlink("a/b/file") == 0);
        EXPECT(!exists("a/b") || rmdir("a/b") == 0);
        EXPECT(!exists("a") || rmdir("a") == 0);
        EXPECT_EQ(open_files(), 0);
    }
    EXPECT(mkdir_failed);
}

static int fail_in_turn_on_full_fifo(struct call *call) {
    static bool full;
    int code = fail_in_turn(call);
    return code || !is_call(call, "write") ? code : (full = !full) ? EAGAIN : 0;
}

FILE_TEST(each_call_of_a_write_in_place_fails_in_turn) {
    int failures = 0;
    open_new_fifo("fifo");
    for (int turn = 0; turn == 0 || fault.function; turn++) {
        arm(turn, EIO);
        set_call_hook(fail_in_turn_on_full_fifo);
        lp_task *write = WRITE("fifo", "new", .durable = 1);
        if (lp_wait(write)) {
            expect_io_error(write, EIO, "/fifo");
            failures++;
        }
        EXPECT(S_ISFIFO(status_of("fifo").st_mode) && open_files() == 1);
    }
    EXPECT_GE(failures, 7);
}

static int write_grudgingly(struct call *call) {
    static uint64_t random = 1;
    if (!is_call(call, "write"))
        return 0;
    call->size = 1 + random_below(&random, call->size < 9999 ? (unsigned)call->size : 9999);
    return random_below(&random, 3) ? 0 : EINTR;
}

VARIANT_TEST(short_and_interrupted_writes_are_continued, SOURCES) {
    const char *text = letters(2 * MIB + 3, 0);
    pool = new_shaped_pool(TWO_THREADS);
    set_call_hook(write_grudgingly);
    EXPECT_OK(lp_wait(WRITE_AS(variant, "file", text)));
    EXPECT(holds("file", text));
}

static int write_nothing(struct call *call) {
    call->size = 0;
    return 0;
}

FILE_TEST(a_write_that_takes_nothing_is_an_error_and_no_endless_loop) {
    put_file("file", "old");
    set_call_hook(write_nothing);
    expect_io_error(WRITE("file", "new"), EIO, "/file");
    expect_only_old_file();
}

static int take_draft_names(struct call *call) {
    static int taken;
    return is_call(call, "linkat") && taken++ < 3 ? EEXIST : 0;
}

FILE_TEST(a_draft_name_that_is_taken_is_passed_over) {
    set_call_hook(take_draft_names);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    EXPECT(holds("file", "new") && count_entries(".") == 1);
}

/* ---- Real limits, with the signals left deadly ---- */

static rlim_t set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    EXPECT_OK(getrlimit(resource, &limit));
    rlim_t old = limit.rlim_cur;
    limit.rlim_cur = value;
    EXPECT_OK(setrlimit(resource, &limit));
    return old;
}

FILE_TEST(the_file_size_limit_gives_efbig_and_no_signal) {
    signal(SIGXFSZ, SIG_DFL);
    put_file("file", "old");
    rlim_t old = set_limit(RLIMIT_FSIZE, MIB + 5);
    expect_io_error(WRITE("file", letters(2 * MIB, 0)), EFBIG, "/file");
    set_limit(RLIMIT_FSIZE, old);
    expect_only_old_file();
}

FILE_TEST(a_reader_that_leaves_gives_epipe_and_no_signal) {
    signal(SIGPIPE, SIG_DFL);
    int reader = open_new_fifo("fifo");
    lp_task *write = WRITE("fifo", letters(2 * MIB, 0));
    expect_to_read(reader, "abc");
    EXPECT_OK(close(reader));
    expect_io_error(write, EPIPE, "/fifo");
    EXPECT(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

/* A durable write needs two descriptors, one after the other. */
VARIANT_TEST(a_lack_of_descriptors_gives_emfile, 2) {
    pool = new_shaped_pool(NO_WORKERS);
    put_file("file", "old");
    expect_io_error(WRITE("missing/file", "a sanitizer needs descriptors at first"), ENOENT, "/");
    int lowest = open("file", O_RDONLY);
    EXPECT_OK(close(lowest));
    rlim_t old = set_limit(RLIMIT_NOFILE, (rlim_t)lowest + (rlim_t)variant);
    lp_task *write = WRITE("file", "new", .durable = 1);
    lp_wait(write);
    set_limit(RLIMIT_NOFILE, old);
    expect_io_error(write, EMFILE, "/file");
    expect_only_old_file();
}

static int write_where_forbidden(void *arg) {
    (void)arg;
    if (geteuid() == 0)
        EXPECT_OK(seteuid(65534)); /* root passes every check */
    pool = new_shaped_pool(NO_WORKERS);
    put_file("file", "old");
    EXPECT(chmod("file", 0444) == 0 && mkdir("locked", 0555) == 0);
    expect_io_error(WRITE("file", "new"), EACCES, "/file");
    expect_io_error(WRITE("locked/file", "new"), EACCES, "/locked/file");
    expect_io_error(WRITE("locked/a/file", "new", .make_folders = 1), EACCES, "/locked/a/file");
    EXPECT_OK(rmdir("locked"));
    return 0;
}

TEST(a_read_only_file_or_folder_gives_eacces) {
    EXPECT_OK(run_in_child(write_where_forbidden, NULL));
    expect_only_old_file();
}

/* ---- Flushing ---- */

static void list_failure(void *list, const char *path, const lp_failure *failure) {
    char *end = strchr(list, '\0');
    snprintf(end, 64, "%s:%d:%d ", strrchr(path, '/') + 1, failure->status, failure->code);
}

static int resume_later(void *arg) {
    (void)arg;
    await_others_asleep();
    resume_disk();
    return 0;
}

POOL_TEST(a_flush_reports_each_detached_failure_once_and_waits_for_the_rest) {
    lp_group *cancelled = new_group();
    EXPECT_OK(lp_group_cancel(cancelled));
    stall_disk();
    DETACH_WRITE(COPY, "missing/a", "new");
    lp_task *handled = WRITE("missing/b", "new");
    DETACH_WRITE(ENCODER, "slow1", "new");
    DETACH_WRITE(BUFFER, "c", "new", AFTER(SUBMIT(pool, fail_plainly, NULL)));
    DETACH_WRITE(COPY, "d", "new", .group = cancelled);
    keep(submit_write(new_shaped_pool(NO_WORKERS), ENCODER, "slow2", "new", NULL));

    char list[512] = "";
    pthread_t thread = start_thread(resume_later, NULL);
    EXPECT_EQ(lp_io_flush(list_failure, list), LP_ERR_IO);
    EXPECT(holds("slow1", "new") && holds("slow2", "new"));
    EXPECT_TEXT(list, "a:-10011:2 c:42:0 d:-10009:0 ");
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(lp_wait(handled), LP_ERR_IO);
    join_thread(thread);
}

POOL_TEST(a_detached_failure_is_logged_once_without_waiting_for_a_flush) {
    DETACH_WRITE(COPY, "missing/two\nlines", "new");
    DETACH_WRITE(COPY, "skipped", "new", AFTER(SUBMIT(pool, fail_plainly, NULL)));
    destroy_pool(pool);
    for (int flushes = 0; flushes < 2; flushes++) {
        EXPECT_EQ(log_lines_with("/missing/two"), 1);
        EXPECT_EQ(log_lines_with("/skipped"), 1);
        EXPECT_EQ(lp_io_flush(NULL, NULL), flushes ? 0 : LP_ERR_IO);
    }
}

static void count_report(void *count, const char *path, const lp_failure *failure) {
    (void)path, (void)failure;
    count_call(count);
}

static void count_line(void *count, const char *message) {
    EXPECT(strstr(message, "/missing/file"));
    count_call(count);
}

FILE_TEST(failures_past_the_limit_of_a_flush_are_still_logged) {
    static counter reports, lines;
    lp_set_log(count_line, &lines);
    for (int i = 0; i < LP_MAX_FLUSH_FAILURES + 5; i++)
        DETACH_WRITE(COPY, "missing/file", "");
    destroy_pool(pool);
    EXPECT_EQ(lp_io_flush(count_report, &reports), LP_ERR_IO);
    EXPECT_EQ(reports, LP_MAX_FLUSH_FAILURES);
    EXPECT_EQ(lines, LP_MAX_FLUSH_FAILURES + 5);
}

static int flush(void *arg) {
    return lp_io_flush(NULL, arg);
}

POOL_TEST(a_flush_inside_a_parent_leaves_out_only_what_waits_for_it) {
    lp_task *latch = LATCH(pool), *parent = SUBMIT(pool, flush, NULL, AFTER(latch));
    lp_task *blocked = WRITE("blocked", "new", AFTER(parent));
    WRITE_AS(ENCODER, "other", "new");
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_wait(parent), LP_ERR_DEADLOCK);
    EXPECT(holds("other", "new"));
    EXPECT_EQ(lp_wait(blocked), LP_ERR_DEADLOCK);
}
