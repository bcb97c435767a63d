#include "io/support/files.h"

#include <dirent.h>
#include <limits.h>

#if UNDER_TSAN
/* The I/O threads outlast most tests, and each would then pause for a second at exit. */
LP_API const char *__tsan_default_options(void) {
    return "atexit_sleep_ms=0";
}
#endif

/* ---- The test's folder ---- */

static char root[PATH_MAX], here[PATH_MAX];

static bool is_dot(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
}

/* By descriptors, because some tests make paths longer than PATH_MAX. */
static void remove_tree(int at, const char *name) {
    if (unlinkat(at, name, 0) == 0)
        return;
    fchmodat(at, name, 0700, 0);
    DIR *folder = fdopendir(openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (!is_dot(entry))
            remove_tree(dirfd(folder), entry->d_name);
    closedir(folder);
    unlinkat(at, name, AT_REMOVEDIR);
}

static pid_t runner;

static void remove_root(void) {
    if (getpid() == runner)
        remove_tree(AT_FDCWD, root);
}

/* Check forks for each test. What a test forks in turn stays in the test's folder. */
static void enter_new_folder(void) {
    if (here[0])
        return;
    char folder[PATH_MAX + 16];
    snprintf(folder, sizeof folder, "%s/XXXXXX", root);
    EXPECT(mkdtemp(folder) && chmod(folder, 0777) == 0 && chdir(folder) == 0);
    EXPECT(getcwd(here, sizeof here));
    umask(022);
}

/* The runner removes the folders, so that a test that crashes leaves none. */
Suite *file_suite(const char *name) {
    const char *temporary = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/lp-test-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(root) || chmod(root, 0755) != 0) {
        perror(root);
        exit(EXIT_FAILURE);
    }
    runner = getpid();
    atexit(remove_root);
    pthread_atfork(NULL, NULL, enter_new_folder);
    return registered_suite(name);
}

/* ---- Submitting ---- */

static int encode_text(void *text, lp_output *output) {
    return lp_output_append(output, text, strlen(text));
}

int never_encode(void *arg, lp_output *output) {
    (void)arg, (void)output;
    FAIL("an encoder ran that should not have");
}

int try_write(lp_pool *on, int source, const char *path, const char *text,
              const lp_write_options *options, lp_task **out) {
    if (source == COPY)
        return lp_write_copy(on, path, text, strlen(text), options, out);
    if (source == BUFFER)
        return lp_write_buffer(on, path, text, strlen(text), options, out);
    return lp_write_encoded(on, path, encode_text, (void *)text, options, out);
}

lp_task *submit_write(lp_pool *on, int source, const char *path, const char *text,
                      const lp_write_options *options) {
    lp_task *task;
    EXPECT_OK(try_write(on, source, path, text, options, &task));
    return task;
}

lp_task *submit_encoder(lp_pool *on, const char *path, lp_encode_fn *encode, void *arg,
                        const lp_write_options *options) {
    lp_task *task;
    EXPECT_OK(lp_write_encoded(on, path, encode, arg, options, &task));
    return task;
}

/* ---- Texts and files ---- */

const char *letters(size_t size, unsigned seed) {
    static char *volatile made[256]; /* so that they are no leaks */
    static counter count;
    long index = count++;
    char *text = malloc(size + 1);
    EXPECT(text && index < (long)LENGTH(made));
    for (size_t i = 0; i < size; i++)
        text[i] = (char)('a' + (i + i / 251 + seed) % 26);
    text[size] = '\0';
    return made[index] = text;
}

const char *numbered(const char *prefix, long number) {
    static _Thread_local char text[64];
    snprintf(text, sizeof text, "%s%ld", prefix, number);
    return text;
}

void put_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

char *read_all(int descriptor) {
    EXPECT_GE(descriptor, 0);
    char *text = NULL, chunk[1 << 16];
    size_t size;
    FILE *memory = open_memstream(&text, &size);
    for (ssize_t got; (got = read(descriptor, chunk, sizeof chunk));)
        EXPECT(got > 0 && fwrite(chunk, (size_t)got, 1, memory) == 1);
    EXPECT(fclose(memory) == 0 && close(descriptor) == 0);
    EXPECT_EQ(strlen(text), size);
    return text;
}

bool holds(const char *path, const char *text) {
    char *found = read_all(open(path, O_RDONLY));
    bool same = strcmp(found, text) == 0;
    free(found);
    return same;
}

bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

void await_file(const char *path) {
    for (int rounds = 0; !exists(path);)
        back_off(&rounds);
}

struct stat status_of(const char *path) {
    struct stat status;
    EXPECT_OK(lstat(path, &status));
    return status;
}

static int count_matches(const char *path, bool (*matches)(DIR *, const char *)) {
    DIR *folder = opendir(path);
    EXPECT(folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += !is_dot(entry) && (!matches || matches(folder, entry->d_name));
    closedir(folder);
    return count;
}

int count_entries(const char *folder) {
    return count_matches(folder, NULL);
}

static bool leads_here(DIR *folder, const char *name) {
    char target[PATH_MAX] = "";
    return readlinkat(dirfd(folder), name, target, sizeof target - 1) > 0 &&
           strncmp(target, here, strlen(here)) == 0;
}

int open_files(void) {
    return count_matches("/proc/self/fd", leads_here);
}

int open_new_fifo(const char *path) {
    EXPECT_OK(mkfifo(path, 0600));
    int descriptor = open(path, O_RDWR);
    EXPECT_GE(descriptor, 0);
    return descriptor;
}

void expect_to_read(int descriptor, const char *text) {
    char chunk[1 << 16];
    for (size_t left = strlen(text); left;) {
        ssize_t got = read(descriptor, chunk, left < sizeof chunk ? left : sizeof chunk);
        EXPECT(got > 0 && memcmp(chunk, text, (size_t)got) == 0);
        text += got;
        left -= (size_t)got;
    }
}

void expect_io_error(lp_task *write, int code, const char *path) {
    lp_failure failure;
    EXPECT_EQ(lp_wait(write), LP_ERR_IO);
    EXPECT_OK(lp_task_failure(write, &failure));
    EXPECT_EQ(failure.code, code);
    EXPECT(failure.task == write);
    if (!strstr(failure.message, path) || !strstr(failure.message, strerror(code)))
        FAIL("the message is \"%.200s\"", failure.message);
}

/* ---- A stalled disk ---- */

static struct gate disk;

static int stall_slow_names(struct call *call) {
    return is_call(call, "fstatat") && strncmp(call->name, "slow", 4) == 0 ? pass_gate(&disk) : 0;
}

void stall_disk(void) {
    set_call_hook(stall_slow_names);
}

void await_stalled(long writes) {
    await_count(&disk.entered, writes);
}

void resume_disk(void) {
    disk.open = 1;
}
