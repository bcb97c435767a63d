/* The CPU and memory quotas of the process's cgroups. /proc/self/cgroup names its group in each
 * hierarchy, and /proc/self/mountinfo tells which part of that hierarchy can be seen, and where.
 * Whatever is missing or malformed counts as no quota. */
#include "base/os/quota.h"

#include "base/os/lines.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef enum cgroup_version { CGROUP_V1, CGROUP_V2, CGROUP_VERSIONS } cgroup_version;

typedef struct cgroup_mount {
    cgroup_version version;
    char *top;   /* the group that is mounted */
    char *point; /* where */
} cgroup_mount;

typedef struct controller {
    const char *name;
    uint64_t (*group_quota)(const char *folder, cgroup_version version);
} controller;

static uint64_t tighter(uint64_t a, uint64_t b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

/* ---- One group's quota ---- */

/* Whether the file's first line is just `count` positive numbers. "max" and -1 are not. */
static bool read_numbers(const char *folder, const char *name, long long *numbers, int count) {
    lp__lines file;
    if (!lp__lines_open(&file, folder, name))
        return false;
    char *rest = lp__lines_next(&file);
    lp__lines_close(&file);
    if (!rest)
        return false;
    for (int i = 0; i < count; i++) {
        errno = 0;
        numbers[i] = strtoll(rest, &rest, 10);
        if (errno != 0 || numbers[i] <= 0)
            return false;
    }
    return rest[strspn(rest, " ")] == '\0';
}

static uint64_t group_cpus(const char *folder, cgroup_version version) {
    long long times[2]; /* the quota and its period */
    bool limited = version == CGROUP_V2
                       ? read_numbers(folder, "cpu.max", times, 2)
                       : read_numbers(folder, "cpu.cfs_quota_us", &times[0], 1) &&
                             read_numbers(folder, "cpu.cfs_period_us", &times[1], 1);
    if (!limited)
        return 0;
    long long cpus = (times[0] - 1) / times[1] + 1;
    return cpus < UINT_MAX ? (unsigned)cpus : UINT_MAX;
}

static uint64_t group_memory(const char *folder, cgroup_version version) {
    const char *name = version == CGROUP_V2 ? "memory.max" : "memory.limit_in_bytes";
    long long bytes;
    return read_numbers(folder, name, &bytes, 1) ? (uint64_t)bytes : 0;
}

/* ---- The groups that one mount shows ---- */

/* What follows `prefix` in `path`, or NULL unless the path starts with those whole components. */
static const char *path_after(const char *path, const char *prefix) {
    size_t length = strcmp(prefix, "/") == 0 ? 0 : strlen(prefix);
    bool starts = strncmp(path, prefix, length) == 0 && (!path[length] || path[length] == '/');
    return starts ? path + length : NULL;
}

/* The path from `top` down to the nearest known ancestor of `group`, or to the group itself. NULL
 * if the group is not under `top`. Both are relative to the root of the cgroup namespace, and begin
 * with "/.." outside it. The names between that root and a `top` above it are hidden. */
static const char *path_from_top(const char *group, const char *top) {
    const char *below = path_after(group, top);
    if (below)
        return path_after(below, "/..") ? NULL : below;
    while (top && *top)
        top = path_after(top, "/..");
    return top ? "" : NULL;
}

static uint64_t mount_quota(const char *root, const controller *of, const cgroup_mount *mount,
                            const char *group) {
    const char *below = path_from_top(group, mount->top);
    char folder[PATH_MAX];
    if (!below || strlen(root) + strlen(mount->point) + strlen(below) >= sizeof folder)
        return 0;
    char *inside = stpcpy(stpcpy(folder, root), mount->point);
    stpcpy(inside, strcmp(below, "/") == 0 ? "" : below);
    uint64_t quota = of->group_quota(folder, mount->version);
    for (char *slash = strrchr(inside, '/'); slash; slash = strrchr(inside, '/')) {
        *slash = '\0';
        quota = tighter(quota, of->group_quota(folder, mount->version));
    }
    return quota;
}

/* ---- The files in /proc ---- */

static bool lists(char *list, const controller *wanted) {
    while (list)
        if (strcmp(strsep(&list, ","), wanted->name) == 0)
            return true;
    return false;
}

/* mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits. */
static void unescape(char *text) {
    const char *from = text;
    while (*from) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *text++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *text++ = *from++;
        }
    }
    *text = '\0';
}

/* Skips `skip` fields and cuts off the next, or gives NULL. */
static char *next_field(char **line, int skip) {
    while (skip-- > 0)
        strsep(line, " ");
    return strsep(line, " ");
}

/* A line is "id parent device top point options [tags] - type source type-options". */
static bool parse_mount(char *line, const controller *of, cgroup_mount *out) {
    out->top = next_field(&line, 3);
    out->point = next_field(&line, 0);
    line = line ? strstr(line, " - ") : NULL;
    const char *type = next_field(&line, 2);
    if (!out->top || !out->point || !type || out->top[0] != '/')
        return false;
    unescape(out->top);
    unescape(out->point);
    out->version = strcmp(type, "cgroup2") == 0 ? CGROUP_V2 : CGROUP_V1;
    return out->version == CGROUP_V2 ||
           (strcmp(type, "cgroup") == 0 && lists(next_field(&line, 1), of));
}

/* A line is "id:controllers:group", with no controllers for v2. An unknown group stays "". */
static void read_own_groups(lp__lines *file, const controller *of,
                            char groups[CGROUP_VERSIONS][PATH_MAX]) {
    for (char *group; (group = lp__lines_next(file));) {
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group || group[0] != '/' || strlen(group) >= PATH_MAX)
            continue;
        cgroup_version version = controllers[0] ? CGROUP_V1 : CGROUP_V2;
        if (!groups[version][0] && (version == CGROUP_V2 || lists(controllers, of)))
            stpcpy(groups[version], group);
    }
}

static uint64_t tightest_quota(const char *root, const controller *of) {
    char groups[CGROUP_VERSIONS][PATH_MAX];
    groups[CGROUP_V1][0] = groups[CGROUP_V2][0] = '\0';
    lp__lines file;
    if (!lp__lines_open(&file, root, "proc/self/cgroup"))
        return 0;
    read_own_groups(&file, of, groups);
    lp__lines_close(&file);
    if (!lp__lines_open(&file, root, "proc/self/mountinfo"))
        return 0;
    uint64_t quota = 0;
    for (char *line; (line = lp__lines_next(&file));) {
        cgroup_mount mount;
        if (parse_mount(line, of, &mount) && groups[mount.version][0])
            quota = tighter(quota, mount_quota(root, of, &mount, groups[mount.version]));
    }
    lp__lines_close(&file);
    return quota;
}

unsigned lp__cpu_quota(const char *root) {
    return (unsigned)tightest_quota(root, &(controller){"cpu", group_cpus});
}

uint64_t lp__memory_quota(const char *root) {
    return tightest_quota(root, &(controller){"memory", group_memory});
}
