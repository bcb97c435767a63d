/* libpool beside hand-written stream code, on whichever libcuda.so.1 the loader finds. A GPU gives
 * times, the do-nothing driver the host's cost, and the simulator only counts of calls. */
#include "bench.h"

#include "cudasim/images.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UPS = 3, ROUNDS = 21, EXIT_NO_GPU = 2 };

CUDASIM_IMAGES(kernels);

static const char *const names[WORKLOADS] = {"chain", "independent", "pipeline"};

static bool computes;                             /* the driver is not the do-nothing one */
static uint64_t (*simulated_calls)(const char *); /* only the simulator has it */

void must(int result, const char *call) {
    if (result == 0)
        return;
    fflush(stdout);
    fprintf(stderr, "gpu: %s gave %d. %s\n", call, result, lp_cuda_error(NULL));
    _Exit(EXIT_FAILURE);
}

static double tasks_in(const rig *r, workload which) {
    return which == PIPELINE ? 3.0 * r->frames : r->kernels;
}

/* ---- Results ---- */

static void clear_results(const rig *r) {
    if (!computes)
        return;
    by_hand_clear(r->slices, (size_t)r->kernels * SLICE);
    memset(r->out, 0, r->frames * frame_bytes(r));
}

static void check_results(const rig *r, workload which) {
    if (!computes)
        return;
    size_t count = which == PIPELINE ? (size_t)r->frames * r->frame_words
                   : which == CHAIN  ? SLICE
                                     : (size_t)r->kernels * SLICE;
    if (which != PIPELINE)
        by_hand_read(r->out, r->slices, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t expected = which == PIPELINE ? r->in[i] + 1 : which == CHAIN ? r->kernels : 1;
        must(r->out[i] != expected, "the check of the results");
    }
}

/* ---- Times ---- */

typedef struct times {
    double wall[ROUNDS], cpu[ROUNDS]; /* nanoseconds a task */
} times;

double nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void time_round(const rig *r, workload which, side_fn *side, times *out, int round) {
    clear_results(r);
    /* The last side's threads spin for a while, which must not count as this one's CPU time. */
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
    double cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID), wall = nanoseconds(CLOCK_MONOTONIC);
    side(r, which);
    out->wall[round] = (nanoseconds(CLOCK_MONOTONIC) - wall) / tasks_in(r, which);
    out->cpu[round] = (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / tasks_in(r, which);
    if (side != run_cpu_tasks)
        check_results(r, which);
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static void print_times(workload which, const char *clock, double hand, double pool, double cpu) {
    printf("%-12s %-8s %9.0f %9.0f", names[which], clock, hand, pool);
    if (computes)
        printf(" %9.2f\n", pool / hand);
    else
        printf(" %9.0f %9.2f\n", cpu, pool / cpu);
}

/* The sides take turns, so that a slow spell of the machine hits all. */
static void compare_times(const rig *r, workload which) {
    side_fn *const sides[] = {run_by_hand, run_on_libpool, run_cpu_tasks};
    times of[3] = {0};
    for (int round = -WARM_UPS; round < ROUNDS; round++)
        for (int side = 0; side < (computes ? 2 : 3); side++)
            time_round(r, which, sides[side], &of[side], round < 0 ? 0 : round);
    print_times(which, "elapsed", median(of[0].wall, ROUNDS), median(of[1].wall, ROUNDS),
                median(of[2].wall, ROUNDS));
    print_times(which, "CPU", median(of[0].cpu, ROUNDS), median(of[1].cpu, ROUNDS),
                median(of[2].cpu, ROUNDS));
}

/* ---- Counts ---- */

typedef struct counts {
    uint64_t work, events, polls, all;
} counts;

static counts calls_since(counts before) {
    uint64_t (*calls)(const char *) = simulated_calls;
    return (counts){calls("cuLaunchKernel") + calls("cuMemcpyHtoDAsync") +
                        calls("cuMemcpyDtoHAsync") - before.work,
                    calls("cuEventRecord") + calls("cuStreamWaitEvent") - before.events,
                    calls("cuEventQuery") - before.polls, calls(NULL) - before.all};
}

static void count_calls(const rig *r, workload which, const char *label, side_fn *side) {
    for (int i = 0; i < WARM_UPS; i++)
        side(r, which);
    clear_results(r);
    counts before = calls_since((counts){0});
    side(r, which);
    counts made = calls_since(before);
    check_results(r, which);
    double tasks = tasks_in(r, which);
    printf("%-12s %-8s %9.3f %9.3f %9.0f\n", names[which], label,
           (double)(made.work + made.events) / tasks, (double)made.polls / tasks,
           (double)(made.all - made.work - made.events - made.polls));
}

/* ---- The rig ---- */

/* The first device that loads the kernels, or one after it that has no watchdog. */
static lp_cuda_info choose_device(rig *r, lp_cuda_module *module) {
    lp_cuda_info chosen = {0}, info;
    for (int device = 0; device < lp_cuda_devices(r->cuda); device++) {
        MUST(lp_cuda_device_info(r->cuda, device, &info));
        bool better = !chosen.name || (chosen.watchdog && !info.watchdog);
        if (better && lp_cuda_module_load(module, device) == 0) {
            chosen = info;
            r->device = device;
        }
    }
    must(!chosen.name, "loading the kernels");
    return chosen;
}

/* `out` is also large enough to take the slices. */
static void allocate(rig *r) {
    bool real = computes && !simulated_calls;
    r->kernels = real ? 4096 : computes ? 1024 : 32768;
    r->frames = real ? 64 : r->kernels;
    r->frame_words = real ? (1 << 20) / sizeof(uint32_t) : SLICE;
    void *in, *out;
    MUST(lp_cuda_alloc(r->cuda, r->device, r->kernels * SLICE * sizeof(uint32_t), &r->slices));
    MUST(lp_cuda_alloc(r->cuda, r->device, STREAMS * frame_bytes(r), &r->buffers));
    MUST(lp_cuda_alloc_host(r->cuda, r->device, r->frames * frame_bytes(r), &in));
    MUST(lp_cuda_alloc_host(r->cuda, r->device, r->frames * frame_bytes(r), &out));
    r->in = in;
    r->out = out;
    for (uint32_t i = 0; i < r->frames * r->frame_words; i++)
        r->in[i] = i;
}

static void print_heading(const rig *r, const char *device) {
    printf("%s: %u kernels, or %u frames of %zu bytes.\n", device, r->kernels, r->frames,
           frame_bytes(r));
    if (simulated_calls)
        puts("Driver calls in steady state. The simulator's times mean nothing, so none is shown.\n"
             "                         submit      poll     other\n"
             "                         a task    a task    in all");
    else if (computes)
        puts("Nanoseconds a task, as medians. CPU time is that of all threads.\n"
             "                        by hand   libpool     ratio");
    else
        puts("The host's cost in nanoseconds a task, as medians. CPU time is that of all threads.\n"
             "                        by hand   libpool  CPU task     ratio");
}

int main(int argc, char **argv) {
    bool only_idleness = argc == 2 && strcmp(argv[1], "--idleness") == 0;
    if (argc > 1 && !only_idleness) {
        fputs("usage: gpu [--idleness]\n", stderr);
        return EXIT_FAILURE;
    }
    rig r = {0};
    MUST(lp_pool_create(NULL, &r.pool));
    if (lp_cuda_create(r.pool, NULL, &r.cuda) != 0) {
        fprintf(stderr, "gpu: %s\n", lp_cuda_error(NULL));
        lp_pool_destroy(r.pool);
        return EXIT_NO_GPU;
    }
    lp_cuda_module *module;
    MUST(lp_cuda_module_create(r.cuda, kernels_fatbin, kernels_fatbin_size, NULL, &module));
    MUST(lp_cuda_module_kernel(module, "affine", &r.kernel));
    MUST(lp_cuda_module_kernel(module, "spin", &r.spin));
    lp_cuda_info info = choose_device(&r, module);
    computes = strcmp(info.name, "Null GPU") != 0;
    simulated_calls = (uint64_t(*)(const char *))driver_symbol("cudasim_calls");
    allocate(&r);
    by_hand_open(r.device, kernels_fatbin);

    if (!only_idleness)
        print_heading(&r, info.name);
    for (workload which = 0; which < WORKLOADS && !only_idleness; which++) {
        if (simulated_calls) {
            count_calls(&r, which, "by hand", run_by_hand);
            count_calls(&r, which, "libpool", run_on_libpool);
        } else {
            compare_times(&r, which);
        }
    }
    if (!only_idleness)
        compare_passes(&r, computes, simulated_calls);
    if (!simulated_calls)
        compare_idleness(&r, info.watchdog);
    by_hand_close();
    MUST(lp_cuda_destroy(r.cuda));
    MUST(lp_pool_destroy(r.pool));
    return EXIT_SUCCESS;
}
