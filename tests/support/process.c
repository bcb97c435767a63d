#include "support/process.h"

#include "support/expect.h"
#include "support/tasks.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long status_field(const char *name) {
    FILE *file = fopen("/proc/self/status", "r");
    EXPECT(file);
    long value = -1;
    for (char line[256]; value < 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, name, strlen(name)) == 0)
            value = strtol(line + strlen(name), NULL, 10);
    fclose(file);
    EXPECT_GE(value, 0);
    return value;
}

int process_threads(void) {
    return (int)status_field("Threads:");
}

void await_process_threads(int at_most) {
    while (process_threads() > at_most)
        sleep_ms(1);
}

static int count_threads(void *arg) {
    (void)arg;
    return process_threads();
}

int baseline_threads(void) {
    int baseline = join_thread(start_thread(count_threads, NULL)) - 1;
    await_process_threads(baseline);
    return baseline;
}

long resident_kib(void) {
    return status_field("VmRSS:");
}

long mapped_kib(void) {
    return status_field("VmSize:");
}

int exit_code(pid_t child) {
    EXPECT_GE(child, 1);
    int status;
    while (waitpid(child, &status, 0) != child)
        EXPECT_EQ(errno, EINTR);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_in_child(lp_fn *run, void *arg) {
    pid_t child = fork();
    if (child == 0)
        _exit(run(arg));
    return exit_code(child);
}

const char *beside_program(const char *name) {
    static char path[PATH_MAX];
    EXPECT(realpath("/proc/self/exe", path));
    char *end = strrchr(path, '/') + 1;
    size_t room = sizeof path - (size_t)(end - path);
    EXPECT((size_t)snprintf(end, room, "%s", name) < room);
    return path;
}
