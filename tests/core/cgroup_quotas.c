/* Promise 9: the default size honours cgroup quotas. Each case is a fake /proc and /sys. */
#include "base/os/quota.h"
#include "support/scratch.h"
#include "support/suite.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OTHER_MOUNT "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define V2(top, point) "30 22 0:26 " top " " point " rw shared:4 master:1 - cgroup2 cgroup2 rw\n"
#define V1(top, point, list) "31 22 0:27 " top " " point " rw - cgroup cgroup rw," list "\n"
#define V1_LIMIT(folder, quota)                                                                    \
    folder "/cpu.cfs_quota_us=" quota "\n", folder "/cpu.cfs_period_us=100000\n"

typedef struct layout {
    const char *name;
    unsigned expected;
    const char *groups;   /* /proc/self/cgroup */
    const char *mounts;   /* /proc/self/mountinfo */
    const char *files[7]; /* "path=content" */
} layout;

// clang-format off
static const layout layouts[] = {
    {"v2, own group", 3, "0::/a/b\n", OTHER_MOUNT V2("/", "/cg"), {"cg/a/b/cpu.max=300000 100000\n"}},
    {"v2, tighter parent", 2, "0::/a/b/c\n", V2("/", "/cg"),
     {"cg/a/b/c/cpu.max=800000 100000\n", "cg/a/b/cpu.max=max 100000\n", "cg/a/cpu.max=200 100\n"}},
    {"v2, tighter child", 1, "0::/a/b\n", V2("/", "/cg"),
     {"cg/a/b/cpu.max=100 100\n", "cg/a/cpu.max=500 100\n"}},
    {"v2, siblings and children", 0, "0::/a\n", V2("/", "/cg"),
     {"cg/b/cpu.max=100 100\n", "cg/a/c/cpu.max=100 100\n"}},
    {"nothing above the mount point", 0, "0::/a\n", V2("/", "/sys/cg"), {"sys/cpu.max=100 100\n"}},
    {"namespace", 4, "0::/\n", V2("/", "/cg"), {"cg/cpu.max=400 100\n"}},
    {"namespace, mounted from above", 5, "0::/a\n", V2("/../..", "/cg"),
     {"cg/cpu.max=500 100\n", "cg/a/cpu.max=100 100\n"}},
    {"moved out of the namespace", 0, "0::/../b\n", V2("/", "/cg"),
     {"cg/cpu.max=100 100\n", "b/cpu.max=100 100\n"}},
    {"moved out, mounted from above", 2, "0::/../b\n", V2("/..", "/cg"), {"cg/b/cpu.max=200 100\n"}},
    {"container without a namespace", 2, "4:cpu,cpuacct:/docker/f00\n",
     V1("/docker/f00", "/cg/cpu", "cpu,cpuacct"), {V1_LIMIT("cg/cpu", "150000")}},
    {"a group inside that container", 1, "4:cpuacct,cpu:/docker/f00/job\n",
     V1("/docker/f00", "/cg/cpu", "cpuacct,cpu"),
     {V1_LIMIT("cg/cpu", "400000"), V1_LIMIT("cg/cpu/job", "100000")}},
    {"another container's mount", 0, "0::/docker/f001\n", V2("/docker/f00", "/cg"),
     {"cg/cpu.max=100 100\n", "cg1/cpu.max=100 100\n"}},
    {"a second mount shows more ancestors", 2, "0::/a/b\n", V2("/a/b", "/own") V2("/", "/host"),
     {"own/cpu.max=600 100\n", "host/a/cpu.max=200 100\n"}},
    {"v1, unlimited", 0, "4:cpu:/a\n", V1("/", "/cg", "cpu"), {V1_LIMIT("cg/a", "-1")}},
    {"v1, limited parent", 6, "4:cpu:/a/b\n", V1("/", "/cg", "cpu"),
     {V1_LIMIT("cg/a/b", "-1"), V1_LIMIT("cg/a", "600000")}},
    {"v1, no period", 0, "4:cpu:/\n", V1("/", "/cg", "cpu"), {"cg/cpu.cfs_quota_us=100000\n"}},
    {"cpuset and cpuacct are not cpu", 3, "6:cpuset:/set\n5:cpuacct:/set\n4:cpu:/a\n",
     V1("/", "/cpuset", "cpuset") V1("/", "/cpu", "cpu"),
     {V1_LIMIT("cpuset/a", "100000"), V1_LIMIT("cpu/set", "200000"), V1_LIMIT("cpu/a", "300000")}},
    {"hybrid host, cpu in v1", 2, "4:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/b\n",
     V2("/", "/cg/unified") V1("/", "/cg/cpu,cpuacct", "cpu,cpuacct"),
     {V1_LIMIT("cg/cpu,cpuacct/a", "200000"), "cg/unified/a/cpu.max=100 100\n"}},
    {"hybrid host, cpu in v2", 7, "4:memory:/a\n0::/b\n",
     V1("/", "/cg/memory", "memory") V2("/", "/cg/unified"), {"cg/unified/b/cpu.max=700 100\n"}},
    {"spaces, colons and backslashes", 2, "0::/my job\\x2d1/a:b\n",
     V2("/my\\040job\\134x2d1", "/c\\040-\\040g"), {"c - g/a:b/cpu.max=200 100\n"}},
    {"garbage among good lines", 3, "\n:\n::\n0::no-slash\n0::/a",
     "\n - \n1 2 3\n1 2 3 / /cg - cgroup\n1 2 3 / /cg rw - cgroup x\n" V2("/", "/cg\\") V2("/", "/cg"),
     {"cg/a/cpu.max=300 100"}},
    {"not mounted", 0, "0::/\n", OTHER_MOUNT, {"cpu.max=100 100\n"}},
    {"no group", 0, NULL, V2("/", "/cg"), {"cg/cpu.max=100 100\n"}},
    {"no /proc", 0, NULL, NULL, {"sys/fs/cgroup/cpu.max=100 100\n"}},
};
// clang-format on

static const struct {
    const char *content;
    unsigned expected;
} limits[] = {
    {"1000 100000\n", 1},
    {"100000 100000\n", 1},
    {"100001 100000\n", 2},
    {"250000 100000\n", 3},
    {"9223372036854775807 1\n", UINT_MAX},
    {"max 100000\n", 0},
    {"", 0},
    {"100000\n", 0},
    {"100000 0\n", 0},
    {"0 100000\n", 0},
    {"-200000 100000\n", 0},
    {"2x 1\n", 0},
    {"2 1x\n", 0},
    {"99999999999999999999 100000\n", 0},
};

/* Writes the file whose name is `name` up to any '=', and the folders above it. */
static void put(const char *name, const char *content) {
    if (!content)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)strcspn(name, "="), name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(content, file);
    ck_assert_int_eq(fclose(file), 0);
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

START_TEST(the_tightest_visible_ancestor_counts) {
    const layout *tree = &layouts[_i];
    put("proc/self/cgroup", tree->groups);
    put("proc/self/mountinfo", tree->mounts);
    for (const char *const *file = tree->files; *file; file++)
        put(*file, strchr(*file, '=') + 1);
    int descriptor = lowest_free_descriptor();
    unsigned quota = lp__cpu_quota(".");
    ck_assert_msg(quota == tree->expected, "%s: %u, not %u", tree->name, quota, tree->expected);
    ck_assert_int_eq(lowest_free_descriptor(), descriptor);
}
END_TEST

START_TEST(fractions_round_up_and_garbage_is_no_limit) {
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2("/", "/cg"));
    put("cg/cpu.max", limits[_i].content);
    ck_assert_uint_eq(lp__cpu_quota("."), limits[_i].expected);
}
END_TEST

START_TEST(a_mount_point_past_the_path_limit_hides_no_later_mount) {
    static char mounts[4 * PATH_MAX];
    snprintf(mounts, sizeof mounts, V2("/", "/%0*d") V2("/", "/cg"), 3 * PATH_MAX, 0);
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", mounts);
    put("cg/cpu.max", "200 100\n");
    ck_assert_uint_eq(lp__cpu_quota("."), 2);
}
END_TEST

START_TEST(the_memory_quota_comes_from_its_own_controller) {
    put("proc/self/cgroup", _i ? "5:cpu:/b\n4:memory:/a/b\n" : "0::/a/b\n");
    put("proc/self/mountinfo", _i ? V1("/", "/cg", "memory") : V2("/", "/cg"));
    ck_assert_uint_eq(lp__memory_quota("."), 0);
    put("cg/a/b/memory.max", "max\n");
    put("cg/a/b/memory.limit_in_bytes", "9223372036854771712\n");
    put(_i ? "cg/a/memory.limit_in_bytes" : "cg/a/memory.max", "8589934592\n");
    ck_assert_uint_eq(lp__memory_quota("."), 8589934592);
    ck_assert_uint_eq(lp__cpu_quota("."), 0);
}
END_TEST

Suite *test_suite(void) {
    TCase *tests = tcase_create("fake trees");
    tcase_add_checked_fixture(tests, enter_scratch_folder, remove_scratch_folder);
    tcase_add_loop_test(tests, the_tightest_visible_ancestor_counts, 0,
                        sizeof layouts / sizeof *layouts);
    tcase_add_loop_test(tests, fractions_round_up_and_garbage_is_no_limit, 0,
                        sizeof limits / sizeof *limits);
    tcase_add_test(tests, a_mount_point_past_the_path_limit_hides_no_later_mount);
    tcase_add_loop_test(tests, the_memory_quota_comes_from_its_own_controller, 0, 2);
    Suite *suite = suite_create("cgroup quotas");
    suite_add_tcase(suite, tests);
    return suite;
}
