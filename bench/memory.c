/* Measures what pending tasks cost, in a chain and in a fan, at one size and at ten times that.
 *
 * Every task has one parent and a pointer argument, and no handle is kept. A manual task holds them
 * all back until the last is submitted. Each run has a new process, whose resident memory counts.
 */
#include <pool/pool.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_TASKS = 1000000, MAX_TASKS = 100000000, GROWTH = 10, ROUNDS = 3, MAX_BYTES = 192 };

typedef enum graph_shape { CHAIN, FAN } graph_shape;
enum { BYTES_PER_TASK, PEAK_MIB, SUBMIT_MS, TOTAL_MS, FIGURES };

/* One for each task, after that of the manual task. A task adds its parent's mark to its own. */
static unsigned char *marks;

static void require(bool ok, const char *expectation) {
    if (ok)
        return;
    fprintf(stderr, "expected that %s\n", expectation);
    _Exit(1);
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static double status_bytes(const char *field) {
    FILE *file = fopen("/proc/self/status", "r");
    require(file != NULL, "/proc/self/status can be read");
    char line[256];
    double kib = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtod(line + strlen(field), NULL);
    fclose(file);
    require(kib > 0, "/proc/self/status gives the resident size");
    return kib * 1024;
}

static int chain_task(void *arg) {
    unsigned char *mark = arg;
    *mark += mark[-1];
    return 0;
}

static int fan_task(void *arg) {
    *(unsigned char *)arg += marks[0];
    return 0;
}

static void submit_all(graph_shape shape, size_t tasks, lp_task *gate) {
    lp_task *parent = gate, *child = NULL;
    const lp_task_options options = {.after = &parent, .after_count = 1};
    lp_retain(parent);
    for (size_t i = 1; i <= tasks; i++) {
        int status = shape == CHAIN ? lp_submit(NULL, chain_task, &marks[i], &options, &child)
                                    : lp_submit(NULL, fan_task, &marks[i], &options, NULL);
        require(status == 0, "every task is accepted");
        if (child) {
            lp_release(parent);
            parent = child;
        }
    }
    lp_release(parent);
}

static void run_once(graph_shape shape, size_t tasks, double *figures) {
    marks = mmap(NULL, tasks + 1, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    require(marks != MAP_FAILED, "the marks fit in memory");
    lp_task *gate;
    require(lp_submit_manual(NULL, NULL, NULL, NULL, &gate) == 0, "the pool starts");

    double before = status_bytes("VmRSS:"), start = now_ms();
    submit_all(shape, tasks, gate);
    figures[SUBMIT_MS] = now_ms() - start;
    figures[BYTES_PER_TASK] = (status_bytes("VmRSS:") - before) / (double)tasks;
    marks[0] = 1;
    require(lp_complete(gate, 0) == 0 && lp_pool_wait(NULL) == 0, "the tasks finish");
    figures[TOTAL_MS] = now_ms() - start;
    figures[PEAK_MIB] = (status_bytes("VmHWM:") - before) / (1024 * 1024);

    lp_release(gate);
    for (size_t i = 1; i <= tasks; i++)
        require(marks[i] == 1, "each task runs once, after its parent");
}

static void run_in_child(graph_shape shape, size_t tasks, double *shared_figures) {
    pid_t child = fork();
    if (child == 0) {
        run_once(shape, tasks, shared_figures);
        _Exit(0);
    }
    int status = 0;
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0, "the run succeeds");
}

static int compare_times(const void *a, const void *b) {
    double x = ((const double *)a)[TOTAL_MS], y = ((const double *)b)[TOTAL_MS];
    return (x > y) - (x < y);
}

/* Prints the run with the median time, and gives its figures. */
static void measure(graph_shape shape, size_t tasks, double *figures) {
    size_t size = FIGURES * sizeof(double);
    double(*runs)[FIGURES] =
        mmap(NULL, ROUNDS * size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(runs != MAP_FAILED, "the figures fit in memory");
    for (int round = 0; round < ROUNDS; round++)
        run_in_child(shape, tasks, runs[round]);
    qsort(runs, ROUNDS, size, compare_times);
    memcpy(figures, runs[ROUNDS / 2], size);
    munmap(runs, ROUNDS * size);
    printf("%-5s %10zu %14.1f %9.1f %10.1f %9.1f\n", shape == CHAIN ? "chain" : "fan", tasks,
           figures[BYTES_PER_TASK], figures[PEAK_MIB], figures[SUBMIT_MS], figures[TOTAL_MS]);
}

int main(int argc, char **argv) {
    char *end = "";
    long tasks = argc > 1 ? strtol(argv[1], &end, 10) : DEFAULT_TASKS;
    if (argc > 2 || *end || tasks < 1 || tasks > MAX_TASKS) {
        fprintf(stderr, "Usage: %s [TASKS], from 1 to %d\n", argv[0], MAX_TASKS);
        return 2;
    }
    printf("Shape      Tasks Bytes per task  Peak MiB  Submit ms  Total ms\n");
    for (graph_shape shape = CHAIN; shape <= FAN; shape++) {
        double small[FIGURES], large[FIGURES];
        measure(shape, (size_t)tasks, small);
        measure(shape, (size_t)tasks * GROWTH, large);
        printf("%-31s %8.1fx %9.1fx %8.1fx\n", "  growth", large[PEAK_MIB] / small[PEAK_MIB],
               large[SUBMIT_MS] / small[SUBMIT_MS], large[TOTAL_MS] / small[TOTAL_MS]);
    }
    printf("Targets: at most %d bytes per task, and growth of about %dx.\n", MAX_BYTES, GROWTH);
    return 0;
}
