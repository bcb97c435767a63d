/* The module cache. Each test works in a folder of its own, whose "cache" is LP_CACHE_DIR. */
#include "cuda/module/entry.h"
#include "cuda/support/sim.h"
#include "support/process.h"
#include "support/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOBODY = 65534, PATH_SIZE = 512 };

/* ---- Mishaps while writing an entry ---- */

static enum { NONE, FULL, SHORT_WRITES, NO_RENAME, KILL_EMPTY, KILL_HALF, KILL_WHOLE } mishap;
static _Thread_local int entry_file = -1;

ssize_t __real_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size) {
    bool first = size > LP_ENTRY_HEADER && memcmp(bytes, "libpool module\n", 16) == 0;
    if (mishap == SHORT_WRITES && (first || file == entry_file)) {
        entry_file = size > 100 ? file : -1;
        return __real_write(file, bytes, size > 100 ? 100 : size);
    }
    if (!first || (mishap != FULL && mishap != KILL_EMPTY && mishap != KILL_HALF))
        return __real_write(file, bytes, size);
    EXPECT_GE(__real_write(file, bytes, mishap == KILL_EMPTY ? 0 : size / 2), 0);
    if (mishap != FULL)
        raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

int __real_renameat(int from_folder, const char *from, int to_folder, const char *to);
int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to) {
    if (mishap == KILL_WHOLE)
        raise(SIGKILL);
    errno = EDQUOT;
    return mishap == NO_RENAME ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

/* ---- Files ---- */

static char found[PATH_SIZE]; /* the first match of the last search */

static int files(const char *pattern) {
    glob_t matches = {0};
    int count = glob(pattern, 0, NULL, &matches) == 0 ? (int)matches.gl_pathc : 0;
    snprintf(found, sizeof found, "%s", count ? matches.gl_pathv[0] : "");
    globfree(&matches);
    return count;
}

static struct stat status_of(const char *path) {
    struct stat status;
    EXPECT_OK(stat(path, &status));
    return status;
}

static void put_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    EXPECT_OK(chmod(path, 0644));
}

static char entry[1 << 16];

static size_t get_only_entry(void) {
    EXPECT_EQ(files("cache/*"), 1);
    FILE *file = fopen(found, "r");
    EXPECT(file);
    size_t size = fread(entry, 1, sizeof entry, file);
    fclose(file);
    return size;
}

static void set_age(const char *path, int seconds) {
    struct timespec then = {.tv_sec = time(NULL) - seconds};
    EXPECT_OK(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0));
}

static void point(const char *variable, const char *name) {
    char here[PATH_SIZE / 2], path[PATH_SIZE];
    EXPECT(getcwd(here, sizeof here));
    snprintf(path, sizeof path, "%s/%s", here, name);
    setenv(variable, path, 1);
}

#define CACHE_VARIANTS(name, count)                                                                \
    static void name##_steps(void);                                                                \
    VARIANT_TEST(name, count) {                                                                    \
        enter_scratch_folder();                                                                    \
        point("LP_CACHE_DIR", "cache");                                                            \
        point("XDG_CACHE_HOME", "xdg");                                                            \
        point("HOME", ".");                                                                        \
        point("TMPDIR", ".");                                                                      \
        name##_steps();                                                                            \
        remove_scratch_folder();                                                                   \
    }                                                                                              \
    static void name##_steps(void)
#define CACHE_TEST(name) CACHE_VARIANTS(name, 1)

/* ---- Runs, each with a manager of its own ---- */

static const char *image = kernels_ptx;
static size_t image_size; /* 0: it is text */
static int devices = 1;

/* Checks a kernel's result on every device, which all load at once. Gives the compilations. */
static int compilations(void) {
    start(devices);
    EXPECT_CUDA(
        lp_cuda_module_create(cuda, image, image_size ? image_size : strlen(image), NULL, &module));
    lp_task *latch = LATCH(pool), *fetched[CUDASIM_MAX_DEVICES] = {0};
    uint32_t *words[CUDASIM_MAX_DEVICES] = {0};
    for (int i = 0; i < devices; i++) {
        lp_cuda_ptr out = device_words(i, 8);
        words[i] = pinned_words(i, 8);
        fetched[i] = DOWNLOAD(i, words[i], out, 8, AFTER(IOTA(i, out, 8, 5, AFTER(latch))));
    }
    EXPECT_OK(lp_complete(latch, 0));
    for (int i = 0; i < devices; i++) {
        EXPECT_DONE(fetched[i]);
        EXPECT(is_series(words[i], 8, 5, 1));
    }
    finish();
    return (int)cudasim_calls("cuLinkCreate");
}

static int compile_and_stop(void *arg) {
    (void)arg;
    int count = compilations();
    destroy_pool(pool);
    return 10 + count;
}

/* The same kernels as another source. */
static void edit_source(int edition) {
    static char text[1 << 16];
    EXPECT_LE(snprintf(text, sizeof text, "%s// %d\n", kernels_ptx, edition), sizeof text - 1);
    image = text;
}

/* ---- Hits and keys ---- */

CACHE_TEST(a_module_is_compiled_once_for_each_architecture_and_never_again) {
    devices = 8;
    sim.device[2].arch = sim.device[5].arch = 90;
    sim.device[7].arch = 86;
    EXPECT_EQ(compilations(), 3);
    EXPECT_EQ(files("cache/*"), 3);
    sim.no_jit = 1; /* so nothing can have been compiled by a direct load either */
    EXPECT_EQ(compilations(), 0);
    EXPECT_EQ(cudasim_calls("cuModuleLoadDataEx"), 8);
    EXPECT_EQ(log_lines_with(""), 0);
}

CACHE_VARIANTS(another_source_architecture_or_driver_is_a_miss, 3) {
    EXPECT_EQ(compilations(), 1);
    if (variant == 0)
        edit_source(1);
    sim.device[0].arch = variant == 1 ? 76 : 0; /* which could load the first cubin */
    sim.driver_version = variant == 2 ? 13010 : 0;
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(files("cache/*"), 2);
}

CACHE_TEST(a_binary_is_cached_only_where_it_needs_compiling) {
    image = kernels_cubin, image_size = kernels_cubin_size;
    EXPECT_EQ(compilations(), 0);
    image = kernels_fatbin, image_size = kernels_fatbin_size;
    EXPECT_EQ(compilations(), 0);
    EXPECT_EQ(files("*"), 0);
    sim.device[0].arch = 90;
    EXPECT_EQ(compilations(), 1);
    sim.no_jit = 1;
    EXPECT_EQ(compilations(), 0);
}

CACHE_TEST(the_format_is_the_documented_one) {
    compilations();
    size_t size = get_only_entry();
    uint64_t cubin_size = size - 96;
    lp__digest checksum = lp__sha256(entry + 96, cubin_size);
    EXPECT_OK(memcmp(entry, "libpool module\n\0\1\0\0\0\0\0\0\0", 24));
    EXPECT_OK(memcmp(entry + 24, &cubin_size, 8));
    EXPECT_OK(memcmp(entry + 64, &checksum, 32));
    EXPECT_OK(memcmp(entry + 96, "\177ELF", 4));

    /* sha256sum must agree, at the lengths round which the padding changes. */
    static const size_t lengths[] = {0, 55, 56, 63, 64, 119, 120, 500};
    FILE *sums = fopen("sums", "w");
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        char name[] = {(char)('a' + i), 0};
        put_file(name, entry, lengths[i]);
        checksum = lp__sha256(entry, lengths[i]);
        for (size_t at = 0; at < sizeof checksum; at++)
            fprintf(sums, "%02x", checksum.bytes[at]);
        fprintf(sums, "  %s\n", name);
    }
    fclose(sums);
    EXPECT_OK(system("sha256sum --check --strict --quiet sums"));
}

/* ---- Damage ---- */

CACHE_TEST(the_reader_refuses_every_cut_and_every_flipped_byte) {
    compilations();
    size_t size = get_only_entry();
    lp__digest key;
    memcpy(&key, entry + 32, sizeof key);
    for (size_t at = 0; at < size; at++) {
        EXPECT(!lp__entry_is_valid(entry, at, &key));
        entry[at]++;
        EXPECT(!lp__entry_is_valid(entry, size, &key));
        entry[at]--;
    }
    EXPECT(lp__entry_is_valid(entry, size, &key));
}

CACHE_VARIANTS(a_damaged_entry_never_reaches_the_driver_and_is_replaced, 10) {
    compilations();
    size_t size = get_only_entry();
    const size_t sizes[] = {0, 40, size / 2, size - 1, size + 1};
    if (variant == 5)
        entry[size / 2]++;
    put_file(found, entry, variant < 5 ? sizes[variant] : size);
    if (variant == 6)
        EXPECT_OK(truncate(found, (off_t)2 << 30));
    if (variant == 7)
        EXPECT_OK(unlink(found) || mkfifo(found, 0600));
    if (variant == 8)
        EXPECT_OK(rename(found, "elsewhere") || symlink("../elsewhere", found));
    if (variant == 9) /* Only root can give a file away. */
        EXPECT_OK(chown(found, NOBODY, NOBODY) && chmod(found, 0666));
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(cudasim_calls("cuModuleLoadDataEx"), 1);
    EXPECT_EQ(compilations(), 0);
}

CACHE_TEST(a_sound_entry_that_does_not_load_is_compiled_again) {
    compilations();
    size_t size = get_only_entry();
    lp__digest key;
    memcpy(&key, entry + 32, sizeof key);
    entry[LP_ENTRY_HEADER + 18]++; /* the ELF machine */
    lp__entry_seal(entry, size, &key);
    put_file(found, entry, size);
    devices = 4;
    EXPECT_EQ(compilations(), 1);
    EXPECT_GE(cudasim_calls("cuModuleLoadDataEx"), 5);
    EXPECT_EQ(compilations(), 0);
}

CACHE_VARIANTS(if_linking_fails_the_source_is_loaded_directly, 5) {
    static const char *const calls[] = {"cuDriverGetVersion", "cuLinkCreate", "cuLinkAddData",
                                        "cuLinkComplete", "cuModuleLoadDataEx"};
    start(1);
    cudasim_fail(calls[variant], 1, 1, 200);
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(STATS(CUDASIM_ALL).injected, 1);
    finish();
}

/* ---- Writing ---- */

CACHE_VARIANTS(a_full_disk_leaves_nothing_and_memory_still_serves, 2) {
    devices = 3;
    mishap = variant ? NO_RENAME : FULL;
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(files("cache/*"), 0);
    mishap = SHORT_WRITES;
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(compilations(), 0);
}

CACHE_TEST(a_file_size_limit_raises_no_signal) {
    start(1);
    struct rlimit before;
    EXPECT_OK(getrlimit(RLIMIT_FSIZE, &before));
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max}));
    int status = lp_cuda_module_load(module, 0);
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &before));
    EXPECT_OK(status);
    EXPECT_EQ(files("cache/*"), 0);
    finish();
}

CACHE_VARIANTS(a_killed_writer_leaves_no_entry_and_its_remains_are_swept, 3) {
    mishap = KILL_EMPTY + variant;
    EXPECT_EQ(run_in_child(compile_and_stop, NULL), 128 + SIGKILL);
    mishap = NONE;
    EXPECT_EQ(files("cache/*.lpmodule"), 0);
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(compilations(), 0);
    EXPECT_EQ(files("cache/*.lpmodule.*"), 1); /* It could be a live writer's. */
    set_age(found, 7200);
    edit_source(1);
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(files("cache/*.lpmodule.*"), 0);
}

CACHE_VARIANTS(sixteen_processes_start_at_once, 2) {
    if (variant) { /* on a damaged entry */
        EXPECT_EQ(run_in_child(compile_and_stop, NULL), 11);
        size_t size = get_only_entry();
        put_file(found, entry, size / 2);
    }
    int gate[2];
    pid_t children[16];
    EXPECT_OK(pipe(gate));
    for (size_t i = 0; i < LENGTH(children); i++) {
        if ((children[i] = fork()) != 0)
            continue;
        close(gate[1]);
        _exit(read(gate[0], &(char){0}, 1) == 0 ? compile_and_stop(NULL) : 1);
    }
    close(gate[1]);
    int compiled = 0;
    for (size_t i = 0; i < LENGTH(children); i++) {
        int code = exit_code(children[i]);
        EXPECT(code == 10 || code == 11);
        compiled += code - 10;
    }
    EXPECT_GE(compiled, 1);
    EXPECT_EQ(files("cache/*"), 1);
    EXPECT_EQ(compilations(), 0);
}

CACHE_TEST(the_least_recently_used_entries_go_at_the_cap_and_other_files_stay) {
    setenv("LP_CACHE_MIB", "1", 1);
    compilations();
    EXPECT_EQ(files("cache/*"), 1);
    set_age(found, 900);
    EXPECT_EQ(compilations(), 0); /* which makes it the newest */
    for (int i = 0; i < 5; i++) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "cache/%064d.%s", i, i ? "lpmodule" : "txt");
        put_file(path, "", 0);
        EXPECT_OK(truncate(path, 400 * KIB));
        set_age(path, 500 - i);
    }
    edit_source(1);
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(files("cache/00000000*.lpmodule"), 2);
    EXPECT_CONTAINS(found, "03.lpmodule");
    EXPECT_EQ(files("cache/*.txt"), 1);
    image = kernels_ptx;
    EXPECT_EQ(compilations(), 0);
}

/* ---- Which folder ---- */

static void expect_cached_in(const char *pattern) {
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(files(pattern), 1);
    EXPECT_EQ(compilations(), 0);
}

static void expect_memory_only(void) {
    devices = 2;
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(compilations(), 1);
}

CACHE_VARIANTS(unless_it_is_asked_for_nothing_is_linked_or_written, 3) {
    if (variant == 0)
        unsetenv("LP_CACHE_DIR");
    else
        setenv("LP_CACHE_DIR", variant == 1 ? "" : "/dev/null", 1);
    EXPECT_EQ(compilations(), 0);
    EXPECT_EQ(files("*") + files(".cache") + log_lines_with(""), 0);
}

CACHE_TEST(each_place_gives_way_to_the_next) {
    settings.module_cache = 1;
    point("LP_CACHE_DIR", "deep/er");
    expect_cached_in("deep/er/*");
    put_file("file", "", 0);
    point("LP_CACHE_DIR", "file/cache");
    expect_cached_in("xdg/libpool/*");
    EXPECT_EQ(log_lines_with("ignoring LP_CACHE_DIR"), 2);
    unsetenv("LP_CACHE_DIR");
    setenv("XDG_CACHE_HOME", "relative", 1);
    expect_cached_in(".cache/libpool/*");
    EXPECT_OK(chmod(".cache/libpool", 0777));
    expect_cached_in("libpool-cache-*/*");
    EXPECT_EQ(files("libpool-cache-*"), 1);
    EXPECT_EQ(status_of(found).st_mode & 0777, 0700);
    point("TMPDIR", "file");
    expect_memory_only();
}

CACHE_VARIANTS(dev_null_or_off_keeps_the_cache_off_the_disk, 2) {
    settings.module_cache = 1;
    setenv("LP_CACHE_DIR", variant ? " Off" : "/dev/null", 1);
    expect_memory_only();
    EXPECT_EQ(files("*") + files(".cache") + log_lines_with(""), 0);
}

CACHE_VARIANTS(a_temporary_folder_that_is_not_private_is_neither_read_nor_written, 4) {
    settings.module_cache = 1;
    unsetenv("LP_CACHE_DIR"), unsetenv("XDG_CACHE_HOME"), unsetenv("HOME");
    compilations();
    EXPECT_EQ(files("libpool-cache-*"), 1);
    if (variant == 0)
        EXPECT_OK(rename(found, "target") || symlink("target", found));
    else if (variant > 1 || chown(found, NOBODY, NOBODY) != 0)
        EXPECT_OK(chmod(found, variant == 2 ? 0770 : 01707));
    expect_memory_only();
    edit_source(1);
    compilations();
    EXPECT_EQ(files("libpool-cache-*/*"), 1);
}

/* Root may write anywhere, so it becomes another user first. */
static int use_unwritable_cache(void *arg) {
    EXPECT(geteuid() != 0 || seteuid(NOBODY) == 0);
    EXPECT_EQ(compilations(), 0);
    edit_source(1);
    expect_memory_only();
    return compile_and_stop(arg);
}

CACHE_TEST(an_unwritable_cache_is_still_read) {
    umask(022);
    EXPECT_EQ(run_in_child(compile_and_stop, NULL), 11);
    EXPECT_OK(chmod(".", 0755) || chmod("cache", 0555));
    EXPECT_EQ(run_in_child(use_unwritable_cache, NULL), 11);
    EXPECT_EQ(files("cache/*"), 1);
    EXPECT_OK(chmod("cache", 0700));
}

SUITE("cuda module cache")
