/* What a path may be, and what happens to the thing that it names. */
#include "io/support/files.h"

#include <limits.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

FILE_SUITE("paths and targets")

#define FILE_TEST(name) SHAPE_TEST(name, TWO_THREADS)

static int permissions(const char *path) {
    return (int)(status_of(path).st_mode & 07777);
}

/* ---- Regular files ---- */

FILE_TEST(a_new_file_follows_the_umask) {
    umask(027);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    EXPECT_EQ(permissions("file"), 0640);
}

FILE_TEST(overwriting_keeps_the_mode) {
    const int modes[] = {0600, 0666, 0751, 04755};
    put_file("file", "a longer old text");
    for (size_t i = 0; i < LENGTH(modes); i++) {
        EXPECT_OK(chmod("file", modes[i]));
        EXPECT_OK(lp_wait(WRITE("file", "new")));
        EXPECT_EQ(permissions("file"), modes[i]);
        EXPECT(holds("file", "new"));
    }
}

/* Only root can give a file away, so for others the owner is trivially kept. */
FILE_TEST(overwriting_keeps_the_owner) {
    put_file("file", "old");
    bool given_away = chown("file", 1234, 5678) == 0;
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    EXPECT_EQ(status_of("file").st_uid, given_away ? 1234 : geteuid());
    EXPECT_EQ(status_of("file").st_gid, given_away ? 5678 : getegid());
}

FILE_TEST(a_reader_of_the_old_file_keeps_all_of_it) {
    put_file("file", "old");
    int reader = open("file", O_RDONLY);
    EXPECT_OK(lp_wait(WRITE("file", "new")));
    expect_to_read(reader, "old");
}

FILE_TEST(a_folder_is_not_replaced) {
    EXPECT(mkdir("folder", 0777) == 0 && symlink("folder/", "link") == 0);
    expect_io_error(WRITE("folder", "new"), EISDIR, "/folder");
    expect_io_error(WRITE("link", "new"), EISDIR, "/link");
    EXPECT_EQ(count_entries("."), 2);
}

/* ---- Symlinks ---- */

FILE_TEST(symlinks_are_followed_and_stay) {
    char absolute[PATH_MAX];
    EXPECT(mkdir("a", 0777) == 0 && mkdir("b", 0777) == 0);
    put_file("b/file", "old");
    EXPECT(chmod("b/file", 0604) == 0 && symlink("file", "b/near") == 0);
    EXPECT(symlink("../b/near", "a/far") == 0 && getcwd(absolute, sizeof absolute - 8));
    memcpy(absolute + strlen(absolute), "/a/far", sizeof "/a/far");
    EXPECT_OK(symlink(absolute, "link"));
    EXPECT_OK(lp_wait(WRITE("link", "new")));
    EXPECT(holds("b/file", "new") && permissions("b/file") == 0604);
    EXPECT(S_ISLNK(status_of("link").st_mode) && S_ISLNK(status_of("b/near").st_mode));
    EXPECT(count_entries("a") == 1 && count_entries("b") == 2);
}

FILE_TEST(a_dangling_symlink_gets_its_target) {
    EXPECT_OK(symlink("later/file", "link"));
    expect_io_error(WRITE("link", "new"), ENOENT, "/link");
    EXPECT_OK(lp_wait(WRITE("link", "new", .make_folders = 1)));
    EXPECT(holds("later/file", "new") && permissions("later/file") == 0644);
    EXPECT(S_ISLNK(status_of("link").st_mode));
}

FILE_TEST(a_loop_of_symlinks_is_an_error) {
    EXPECT(symlink("b", "a") == 0 && symlink("a", "b") == 0);
    expect_io_error(WRITE("a", "new"), ELOOP, "/a");
}

FILE_TEST(dot_dot_after_a_symlink_means_what_the_kernel_says) {
    EXPECT(mkdir("a", 0777) == 0 && mkdir("a/b", 0777) == 0 && symlink("a/b", "link") == 0);
    EXPECT_OK(lp_wait(WRITE("link/../file", "new")));
    EXPECT(holds("a/file", "new"));
}

/* ---- In place ---- */

FILE_TEST(a_fifo_is_written_in_place_once_it_has_a_reader) {
    const char *text = letters(2 * MIB, 0);
    EXPECT(mkfifo("fifo", 0600) == 0 && symlink("fifo", "link") == 0);
    lp_task *write = WRITE("link", text, .durable = 1);
    EXPECT_BLOCKED(write);
    EXPECT(holds("fifo", text));
    EXPECT_OK(lp_wait(write));
    EXPECT(S_ISFIFO(status_of("fifo").st_mode) && count_entries(".") == 2);
}

/* A node of our own where that is allowed, so that a fault could not replace the system's. */
static void make_device(const char *name, int minor, const char *system_device) {
    if (mknod(name, S_IFCHR | 0666, makedev(1, minor)) == 0 && close(open(name, O_WRONLY)) == 0)
        return;
    unlink(name);
    EXPECT_OK(symlink(system_device, name));
}

FILE_TEST(a_device_is_written_in_place) {
    make_device("null", 3, "/dev/null");
    make_device("full", 7, "/dev/full");
    EXPECT_OK(lp_wait(WRITE("null", letters(2 * MIB, 0), .durable = 1)));
    expect_io_error(WRITE("full", "new"), ENOSPC, "/full");
    EXPECT(!S_ISREG(status_of("null").st_mode) && !S_ISREG(status_of("full").st_mode));
}

FILE_TEST(the_name_of_a_descriptor_reaches_the_open_file) {
    int ends[2], memory = memfd_create("frames", 0);
    EXPECT(pipe(ends) == 0 && memory >= 0);
    for (int i = 0; i < 2; i++) {
        EXPECT_OK(lp_wait(WRITE(numbered("/dev/fd/", ends[1]), i ? "two" : "one")));
        EXPECT_OK(lp_wait(WRITE(numbered("/proc/self/fd/", memory), i ? "two" : "one")));
    }
    expect_to_read(ends[0], "onetwo");
    EXPECT_EQ(lseek(memory, -6, SEEK_CUR), 0);
    expect_to_read(memory, "onetwo");
    EXPECT(!(fcntl(ends[1], F_GETFL) & O_NONBLOCK));
}

/* ---- Names ---- */

FILE_TEST(a_relative_path_is_resolved_at_submission) {
    lp_task *latch = LATCH(pool), *write = WRITE("file", "new", AFTER(latch));
    EXPECT(mkdir("elsewhere", 0777) == 0 && chdir("elsewhere") == 0);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(write));
    EXPECT(holds("../file", "new") && !exists("file"));
}

FILE_TEST(a_lost_working_directory_refuses_relative_paths) {
    EXPECT(mkdir("gone", 0777) == 0 && chdir("gone") == 0 && rmdir("../gone") == 0);
    EXPECT_EQ(try_write(pool, COPY, "file", "new", NULL, NULL), LP_ERR_IO);
    EXPECT_EQ(errno, ENOENT);
}

FILE_TEST(odd_names_work) {
    const char *names[] = {" two  words ", "Küche à l'été 画",  "%s%n", "-rf", "a\nb", "...",
                           "\xff\xfe",     letters(NAME_MAX, 0)};
    for (size_t i = 0; i < 2 * LENGTH(names); i++) {
        const char *name = names[i / 2], *text = i % 2 ? "second" : "first";
        EXPECT_OK(lp_wait(WRITE(name, text)));
        EXPECT(holds(name, text));
    }
    EXPECT_EQ(count_entries("."), LENGTH(names));
}

FILE_TEST(a_name_that_is_too_long_is_an_error) {
    char path[2 * NAME_MAX];
    const char *name = letters(NAME_MAX + 1, 0);
    expect_io_error(WRITE(name, "new"), ENAMETOOLONG, name);
    snprintf(path, sizeof path, "%s/file", name);
    expect_io_error(WRITE(path, "new", .make_folders = 1, .durable = 1), ENAMETOOLONG, name);
}

/* With the working directory before it, this is longer than any path that the kernel takes. */
FILE_TEST(a_path_of_the_maximum_length_works) {
    char path[LP_MAX_PATH + 1] = "";
    for (size_t i = 0; i < LP_MAX_PATH; i++)
        path[i] = (char)(i % 186 == 185 ? '/' : 'x');
    EXPECT_OK(lp_wait(WRITE(path, "first", .make_folders = 1)));
    EXPECT_OK(lp_wait(WRITE(path, "second")));
    EXPECT(holds(path, "second"));
    *strrchr(path, '/') = '\0';
    EXPECT_OK(chdir(path));
    EXPECT_OK(lp_wait(WRITE("from deep down", "third")));
    EXPECT(holds("from deep down", "third"));
}

FILE_TEST(a_long_path_gives_its_task_a_name_of_whole_characters) {
    char path[LP_MAX_NAME + 16] = "missing/";
    for (size_t at = strlen(path); at < LP_MAX_NAME + 8; at += 4)
        memcpy(path + at, "\xf0\x9f\x8e\xa5", 5);
    memcpy(path + LP_MAX_NAME + 8, "/x", 3);
    lp_task *write = WRITE(path, "new");
    lp_failure failure;
    EXPECT_EQ(lp_wait(write), LP_ERR_IO);
    EXPECT_OK(lp_task_failure(write, &failure));
    EXPECT_TEXT(failure.name, path + 12);
}

/* ---- Folders ---- */

FILE_TEST(missing_folders_are_made_only_on_request) {
    expect_io_error(WRITE("a/b/file", "new"), ENOENT, "/a/b/file");
    EXPECT_EQ(count_entries("."), 0);
    for (int i = 0; i < 16; i++)
        DETACH_WRITE(COPY, numbered("a//b/./c/file", i), "new", .make_folders = 1);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT(count_entries("a/b/c") == 16 && permissions("a/b") == 0755);
    expect_io_error(WRITE("a/b/c/file0/d/file", "new", .make_folders = 1), ENOTDIR, "/file0/d");
}

/* ---- Durability ---- */

static char steps[256];
static ino_t synced[64];
static size_t sync_count;

static int note_step(struct call *call) {
    char step = (char)(is_call(call, "write") ? 'w' : is_call(call, "renameat") ? 'r' : '\0');
    struct stat status;
    if (is_call(call, "fsync")) {
        EXPECT(stat(numbered("/proc/self/fd/", call->descriptor), &status) == 0);
        EXPECT(sync_count < LENGTH(synced));
        if (!status.st_nlink)
            return 0; /* it does not count: after a crash, such a file may be gone */
        synced[sync_count++] = status.st_ino;
        step = S_ISDIR(status.st_mode) ? 'D' : 'F';
    }
    steps[strlen(steps)] = step;
    return 0;
}

FILE_TEST(a_durable_write_syncs_the_file_before_the_rename_and_the_folder_after) {
    set_call_hook(note_step);
    EXPECT_OK(lp_wait(WRITE("plain", "new")));
    EXPECT_OK(lp_wait(WRITE("durable", "new", .durable = 1)));
    EXPECT_TEXT(steps, "wrwFrD");
    EXPECT(synced[0] == status_of("durable").st_ino && synced[1] == status_of(".").st_ino);
}

FILE_TEST(a_durable_write_syncs_the_entries_of_new_folders) {
    set_call_hook(note_step);
    EXPECT_OK(lp_wait(WRITE("a/b/file", "new", .durable = 1, .make_folders = 1)));
    const char *last_synced[] = {"a/b", "a/b/file", "a", "."};
    for (size_t i = 0; i < LENGTH(last_synced); i++)
        EXPECT_EQ(synced[sync_count - 1 - i], status_of(last_synced[i]).st_ino);
}
