#include "nanothread/support/client.h"

#include "support/asleep.h"

#include <float.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

TCase *new_suite(const char *name, Suite **suite) {
    TCase *tests = tcase_create(name);
    *suite = suite_create(name);
    suite_add_tcase(*suite, tests);
    return tests;
}

lp_task *start_loop(lp_pool *pool, lp_task *parent, uint32_t units, lp__unit_fn *run, void *arg) {
    return task_submit_dep(pool, &parent, 1, units, run, arg, 0, NULL, 1, 0);
}

lp_task *start(lp_pool *pool, lp__unit_fn *run, void *arg) {
    return start_loop(pool, NULL, 1, run, arg);
}

int add(int *counter, int amount) {
    return __atomic_add_fetch(counter, amount, __ATOMIC_SEQ_CST);
}

int peek(int *counter) {
    return __atomic_load_n(counter, __ATOMIC_SEQ_CST);
}

/* The naps grow, since on a busy machine a thread that polls often is never seen to be blocked. */
void await(int *counter, int value) {
    for (unsigned nap_us = 50; peek(counter) < value; nap_us += nap_us < 50000 ? nap_us / 8 : 0)
        usleep(nap_us);
}

void await_others_asleep(void) {
    while (!others_are_asleep())
        usleep(100);
}

void count_unit(uint32_t index, void *counter) {
    (void)index;
    add(counter, 1);
}

void count_deletion(void *counter) {
    add(counter, 1);
}

static void block(uint32_t index, void *arg) {
    blocker *b = arg;
    count_unit(index, &b->entered);
    await(&b->freed, 1);
}

void hold(lp_pool *pool, blocker *b) {
    *b = (blocker){0};
    b->task = start(pool, block, b);
    await(&b->entered, 1);
}

void let_go(blocker *b) {
    add(&b->freed, 1);
    task_wait_and_release(b->task);
}

static int count_workers(void) {
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        ck_abort_msg("cannot list the threads");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        char text[300];
        snprintf(text, sizeof text, "/proc/self/task/%s/comm", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(text, "re");
        if (!file)
            continue;
        count += fgets(text, sizeof text, file) && strstr(text, "lp-worker");
        fclose(file);
    }
    closedir(threads);
    return count;
}

void await_workers(int count) {
    while (count_workers() != count)
        usleep(100);
}

typedef struct meeting {
    int size, arrived;
    int by_id[LP_MAX_THREADS];
} meeting;

static void meet(uint32_t index, void *arg) {
    meeting *m = arg;
    add(&m->by_id[pool_thread_id()], 1);
    count_unit(index, &m->arrived);
    await(&m->arrived, m->size);
}

void assert_every_thread_joins(lp_pool *pool) {
    meeting m = {.size = (int)pool_size(pool)};
    task_wait_and_release(task_submit_dep(pool, NULL, 0, m.size, meet, &m, 0, NULL, 0, 0));
    for (int id = 0; id < m.size; id++)
        ck_assert_msg(m.by_id[id] == 1, "%d of %d threads have id %d", m.by_id[id], m.size, id);
    while (count_workers() < m.size - 1)
        usleep(100);
}

long process_status(const char *key) {
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    long value = -1;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtol(line + strlen(key), NULL, 10);
    ck_assert(file && fclose(file) == 0 && value >= 0);
    return value;
}

double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

bool flushes_denormals(void) {
    volatile float smallest = FLT_MIN;
    volatile float half = smallest / 2;
    return half == 0;
}

void assert_in_child(bool (*body)(void *), void *arg) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGALRM, SIG_DFL);
        alarm(100);
        _exit(body(arg) ? 0 : 1);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

static FILE *log_file;
static int real_stderr;

void begin_log(void) {
    log_file = tmpfile();
    real_stderr = dup(STDERR_FILENO);
    ck_assert(log_file && dup2(fileno(log_file), STDERR_FILENO) >= 0);
}

void assert_logged(const char *text) {
    char log[2048] = "";
    ck_assert(dup2(real_stderr, STDERR_FILENO) >= 0);
    ck_assert(pread(fileno(log_file), log, sizeof log - 1, 0) >= 0);
    ck_assert_msg(strstr(log, text), "\"%s\" is not in the log: %s", text, log);
    fclose(log_file);
    close(real_stderr);
}
