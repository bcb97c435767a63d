/* Writes in a host with its own descriptors, ACLs, links and closed folders. */
#include "io/support/files.h"

#include <limits.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/xattr.h>

FILE_SUITE("host files")

#define FILE_TEST(name) SHAPE_TEST(name, TWO_THREADS)

/* ---- Paths that name a descriptor ---- */

FILE_TEST(a_write_to_a_descriptor_starts_at_its_offset_and_moves_it) {
    put_file("file", "0123456789");
    int file = open("file", O_WRONLY);
    EXPECT(write(file, "a", 1) == 1 && symlink(numbered("/dev/fd/", file), "link") == 0);
    DETACH_WRITE(COPY, "link", "b", AFTER(SUBMIT(pool, succeed, NULL)));
    DETACH_WRITE(ENCODER, numbered("/proc/self/fd/", file), "c");
    EXPECT_OK(lp_wait(WRITE(numbered("/proc/thread-self/fd/", dup(file)), "d")));
    EXPECT_EQ(write(file, "e", 1), 1);
    EXPECT(holds("file", "abcde56789"));
}

static void connect_ends(int ends[2]) {
    EXPECT_OK(variant ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends));
}

VARIANT_TEST(a_pipe_or_a_socket_gets_every_byte_and_keeps_its_flags, 2) {
    int ends[2];
    connect_ends(ends);
    const char *text = letters(2 * MIB + 7, 0);
    lp_task *write = WRITE(numbered("/dev/fd/", ends[1]), text, .durable = 1);
    expect_to_read(ends[0], text);
    EXPECT_OK(lp_wait(write));
    EXPECT(!(fcntl(ends[1], F_GETFL) & O_NONBLOCK));
    EXPECT_OK(close(ends[0]));
    expect_io_error(WRITE(numbered("/dev/fd/", ends[1]), "x"), EPIPE, "/dev/fd/");
}

VARIANT_TEST(a_write_to_a_full_descriptor_can_be_cancelled, 2) {
    int ends[2];
    connect_ends(ends);
    lp_task *write = WRITE(numbered("/dev/fd/", ends[1]), letters(8 * MIB, 0));
    expect_to_read(ends[0], "abc");
    await_others_asleep();
    lp_cancel(write);
    EXPECT_EQ(lp_wait(write), LP_ERR_CANCELLED);
}

FILE_TEST(a_descriptor_that_is_open_for_reading_is_not_written) {
    int ends[2];
    put_file("file", "old");
    EXPECT_OK(pipe(ends));
    expect_io_error(WRITE(numbered("/dev/fd/", open("file", O_RDONLY)), "x"), EBADF, "/dev/fd/");
    expect_io_error(WRITE(numbered("/dev/fd/", ends[0]), "x"), EBADF, "/dev/fd/");
    EXPECT(holds("file", "old"));
}

/* ---- Closed standard descriptors ---- */

static counter checked_calls;

/* The library does close something there: the plug that it had put in. */
static int expect_a_high_descriptor(struct call *call) {
    EXPECT(is_call(call, "close") || call->descriptor < 0 || call->descriptor > STDERR_FILENO);
    checked_calls++;
    return 0;
}

static int write_with_nothing_open(void *arg) {
    EXPECT(symlink("a/linked", "link") == 0 && mkfifo("fifo", 0600) == 0);
    EXPECT_GE(open("fifo", O_RDWR), 0);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        EXPECT_OK(close(descriptor));
    set_call_hook(expect_a_high_descriptor);
    for (int i = 0; i < 200; i++)
        DETACH_WRITE(COPY, numbered("a/file", i), "new", .make_folders = 1);
    DETACH_WRITE(COPY, "link", "new", .make_folders = 1, .durable = 1);
    DETACH_WRITE(COPY, "fifo", "new");
    EXPECT_OK(lp_io_flush(NULL, NULL));
    await_others_asleep();
    EXPECT_GE(checked_calls, 200);
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        EXPECT_EQ(fcntl(descriptor, F_GETFD), -1);
    return succeed(arg);
}

TEST(no_file_lands_on_a_closed_standard_descriptor) {
    EXPECT_OK(run_in_child(write_with_nothing_open, NULL));
}

/* ---- Access ---- */

#define ACCESS_ACL "system.posix_acl_access"

/* The owner and user 1234 may read and write; the group and others may do nothing. */
static const struct {
    uint32_t version;
    struct {
        uint16_t tag, bits;
        uint32_t id;
    } entries[5];
} colleague = {2, {{1, 6, ~0u}, {2, 6, 1234}, {4, 0, ~0u}, {0x10, 6, ~0u}, {0x20, 0, ~0u}}};

/* False on a file system without ACLs, or where that user is not mapped. */
static bool give_acl(const char *path, const char *kind) {
    bool given = setxattr(path, kind, &colleague, sizeof colleague, 0) == 0;
    EXPECT(given || errno == ENOTSUP || errno == EINVAL);
    return given;
}

static int permissions(const char *path) {
    return (int)(status_of(path).st_mode & 07777);
}

FILE_TEST(a_replacement_keeps_the_acl) {
    put_file("file", "old");
    bool has_acl = give_acl("file", ACCESS_ACL);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    char acl[2 * sizeof colleague];
    EXPECT_EQ(getxattr("file", ACCESS_ACL, acl, sizeof acl), has_acl ? (long)sizeof colleague : -1);
    EXPECT(!has_acl || memcmp(acl, &colleague, sizeof colleague) == 0);
}

FILE_TEST(a_replacement_does_not_take_the_default_acl_of_its_folder) {
    put_file("file", "old");
    EXPECT_OK(chmod("file", 0640));
    bool has_default = give_acl(".", "system.posix_acl_default");
    EXPECT(lp_wait(WRITE("file", "new")) == 0 && lp_wait(WRITE("fresh", "new")) == 0);
    EXPECT(getxattr("file", ACCESS_ACL, NULL, 0) < 0 && permissions("file") == 0640);
    EXPECT_EQ(getxattr("fresh", ACCESS_ACL, NULL, 0) > 0, has_default);
}

static int refuse_chown(struct call *call) {
    return is_call(call, "fchown") ? EPERM : 0;
}

/* Only root can give the old file to a group that it is not in. */
VARIANT_TEST(a_group_that_cannot_be_kept_passes_its_rights_to_no_other, 4) {
    static const int before[] = {02660, 0664, 0606, 0660}, after[] = {0600, 0644, 0600, 0600};
    put_file("file", "old");
    bool given_away = chown("file", (uid_t)-1, 5678) == 0;
    EXPECT_OK(chmod("file", before[variant]));
    if (variant == 3)
        give_acl("file", ACCESS_ACL);
    set_call_hook(refuse_chown);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    EXPECT_EQ(permissions("file"), (given_away ? after : before)[variant]);
}

static int refuse_unnamed_drafts(struct call *call) {
    static const int codes[] = {ENOENT, EPERM, EACCES, ENOSYS};
    struct stat draft;
    if (is_call(call, "write"))
        EXPECT(stat(numbered("/proc/self/fd/", call->descriptor), &draft) == 0 &&
               !(draft.st_mode & 077));
    return opens_unnamed_file(call) ? codes[variant] : 0;
}

VARIANT_TEST(any_refusal_of_unnamed_files_leads_to_a_named_and_private_draft, 4) {
    put_file("file", "old");
    set_call_hook(refuse_unnamed_drafts);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    EXPECT(holds("file", "new") && permissions("file") == 0644 && count_entries(".") == 1);
}

/* ---- Routes to a file ---- */

/* The first write waits for a parent. The second must wait too, whatever `between` does. */
static void expect_order(const char *first, int (*between)(void), const char *second) {
    lp_task *latch = LATCH(pool);
    WRITE(first, "first", AFTER(latch), .make_folders = 1);
    EXPECT_OK(between ? between() : 0);
    lp_task *last = WRITE(second, "second", .make_folders = 1);
    EXPECT_BLOCKED(last);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT(lp_wait(last) == 0 && holds(second, "second"));
}

static int make_the_folder(void) {
    return mkdir("a/late", 0777);
}

static int rename_the_folder(void) {
    return rename("b", "moved") || symlink("moved", "b");
}

static int turn_the_link(void) {
    return unlink("link") || symlink("moved", "link");
}

FILE_TEST(every_route_to_a_file_shares_its_order) {
    EXPECT(mkdir("a", 0777) == 0 && mkdir("b", 0777) == 0);
    EXPECT(symlink("a", "link") == 0 && symlink("../link/dangling", "b/last") == 0);
    expect_order("a/file", NULL, "link/file");
    expect_order("b/../a/file", NULL, "a/file");
    expect_order("b/last", NULL, "a/dangling");
    expect_order("a/new/file", NULL, "link/new/../new/file");
    expect_order("a/late/file", make_the_folder, "link/late/file");
    expect_order("b/file", rename_the_folder, "moved/file");
    expect_order("link/file", turn_the_link, "link/file");
}

FILE_TEST(one_name_in_two_folders_has_two_orders) {
    EXPECT(mkdir("a", 0777) == 0 && mkdir("a/b", 0777) == 0 && symlink("a/b", "link") == 0);
    WRITE("file", "waits", AFTER(LATCH(pool)));
    EXPECT_OK(lp_wait(WRITE("link/../file", "new")));
}

static int write_below_a_closed_folder(void *arg) {
    if (geteuid() == 0)
        EXPECT_OK(seteuid(65534)); /* root passes every check */
    pool = new_shaped_pool(NO_WORKERS);
    int closed = mkdir("closed", 0777) ? -1 : open("closed", O_RDONLY);
    EXPECT(mkdir("closed/open", 0777) == 0 && chdir("closed/open") == 0 && fchmod(closed, 0) == 0);
    EXPECT_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    lp_task *latch = LATCH(pool);
    for (int i = 0; i < 100; i++)
        DETACH_WRITE(COPY, numbered("./a/file", i), "new", AFTER(latch), .make_folders = 1,
                     .durable = i == 0);
    EXPECT(chdir("/") == 0 && lp_complete(latch, 0) == 0);
    int status = lp_io_flush(NULL, NULL);
    EXPECT_OK(fchmod(closed, 0777));
    return status ? status : succeed(arg);
}

TEST(a_relative_path_works_below_a_folder_that_cannot_be_searched) {
    EXPECT_OK(run_in_child(write_below_a_closed_folder, NULL));
    EXPECT(count_entries("closed/open/a") == 100 && holds("closed/open/a/file0", "new"));
}

/* ---- Messages ---- */

static counter reasons;

static void count_reason(void *arg, const char *line) {
    reasons += strstr(line, "/file: No such file or directory") && strstr(line, "cannot open");
    (void)arg;
}

FILE_TEST(the_reason_survives_the_longest_path) {
    char path[LP_MAX_PATH + 1];
    for (size_t i = 0; i < LP_MAX_PATH; i++)
        path[i] = i % 100 == 99 ? '/' : '\xff';
    memcpy(path + LP_MAX_PATH - 5, "/file", 6);
    lp_set_log(count_reason, NULL);
    DETACH_WRITE(COPY, path, "new");
    EXPECT_EQ(lp_io_flush(NULL, NULL), LP_ERR_IO);
    EXPECT_EQ(reasons, 1);
}
