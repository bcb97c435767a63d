/* A regular file appears whole or not at all, even if its writer is killed. */
#include "io/support/files.h"

#include <glob.h>
#include <signal.h>

FILE_SUITE("killed writers")

enum { FILES = 3, VERSIONS = 4, KILLS = 120, UNNAMED_DRAFTS = 0, NAMED_DRAFTS = 1 };

static const char *versions[VERSIONS];
static long calls_to_live = -1;

static void make_versions(void) {
    for (unsigned i = 0; i < VERSIONS; i++)
        versions[i] = letters(20 * KIB + i * 70 * KIB, i);
}

/* Which version the file holds, or -1 if it is torn. */
static int version_of(const char *path) {
    char *text = read_all(open(path, O_RDONLY));
    int version = VERSIONS - 1;
    while (version >= 0 && strcmp(text, versions[version]) != 0)
        version--;
    free(text);
    return version;
}

/* Removes the drafts, and counts the torn ones. */
static int remove_drafts(void) {
    glob_t drafts = {0};
    int torn = 0;
    glob(".lp-*.tmp", 0, NULL, &drafts);
    for (size_t i = 0; i < drafts.gl_pathc; i++) {
        torn += version_of(drafts.gl_pathv[i]) < 0;
        EXPECT_OK(unlink(drafts.gl_pathv[i]));
    }
    globfree(&drafts);
    return torn;
}

static bool has_unnamed_drafts(void) {
    return variant == UNNAMED_DRAFTS && close(open(".", O_WRONLY | O_TMPFILE, 0600)) == 0;
}

/* Small writes give a kill more places to tear a file in. */
static int write_in_steps(struct call *call) {
    if (calls_to_live >= 0 && calls_to_live-- == 0)
        raise(SIGKILL);
    call->size = call->size < 8 * KIB ? call->size : 8 * KIB;
    return variant == NAMED_DRAFTS && opens_unnamed_file(call) ? ENOTSUP : 0;
}

static void write_until_killed(int started, uint64_t random) {
    pool = new_shaped_pool(TWO_THREADS);
    CONFIGURE(.budget = 256 * KIB);
    set_call_hook(write_in_steps);
    for (int i = 0;; i++) {
        DETACH_WRITE(i % SOURCES, numbered("file", random_below(&random, FILES)),
                     versions[random_below(&random, VERSIONS)], .durable = i % 16 == 15);
        if (i == 0)
            EXPECT_OK(lp_io_flush(NULL, NULL)); /* so that no kill comes before the first write */
        if (i == 3)
            EXPECT_EQ(write(started, "x", 1), 1);
    }
}

static void kill_a_writer(uint64_t *random) {
    int started[2];
    EXPECT_OK(pipe(started));
    pid_t writer = fork();
    if (!writer)
        write_until_killed(started[1], *random);
    EXPECT(writer > 0 && close(started[1]) == 0);
    expect_to_read(started[0], "x");
    usleep(random_below(random, 4000));
    EXPECT(kill(writer, SIGKILL) == 0 && close(started[0]) == 0);
    EXPECT_EQ(exit_code(writer), 128 + SIGKILL);
}

VARIANT_TEST(kills_at_random_moments_tear_no_file, 2) {
    uint64_t random = 1 + (uint64_t)variant;
    make_versions();
    for (int kills = 0; kills < SCALED(KILLS); kills++) {
        put_file("file0", versions[0]);
        unlink("file1");
        kill_a_writer(&random);
        for (int i = 0; i < FILES; i++)
            if (i == 0 || exists(numbered("file", i)))
                EXPECT_GE(version_of(numbered("file", i)), 0);
        EXPECT(remove_drafts() == 0 || !has_unnamed_drafts());
        EXPECT_LE(count_entries("."), FILES);
    }
}

static int write_once(void *calls) {
    calls_to_live = AS_NUMBER(calls);
    pool = new_shaped_pool(NO_WORKERS);
    set_call_hook(write_in_steps);
    return lp_wait(WRITE("file", versions[1], .durable = 1));
}

VARIANT_TEST(a_kill_before_each_system_call_leaves_the_old_file_or_the_new, 2) {
    int seen[2] = {0}, torn_drafts = 0;
    make_versions();
    for (long calls = 0, result = 1; result; calls++) {
        put_file("file", versions[0]);
        result = run_in_child(write_once, AS_ARG(calls));
        int version = version_of("file");
        EXPECT(version == 1 || (version == 0 && result == 128 + SIGKILL));
        seen[version]++;
        torn_drafts += remove_drafts();
        EXPECT_EQ(count_entries("."), 1);
    }
    EXPECT(seen[0] > 10 && seen[1] > 1);
    EXPECT_EQ(torn_drafts > 0, !has_unnamed_drafts());
}
