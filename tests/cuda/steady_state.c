/* What a task costs in driver calls once everything is set up, and what waiting costs. */
#include "cuda/support/sim.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 16 };

static counter host_allocations;

void *__real_lp__alloc(size_t size);
void *__wrap_lp__alloc(size_t size) {
    host_allocations++;
    return __real_lp__alloc(size);
}

typedef struct tally {
    uint64_t all, polls, work, records, waits, host_functions, entries, lookups;
} tally;

/* The manager is idle at both ends, so no count moves while they are read. */
static tally calls_since(tally before) {
    return (tally){
        calls_but_entries() - before.all,
        cudasim_calls("cuEventQuery") - before.polls,
        cudasim_calls("cuLaunchKernel") + cudasim_calls("cuMemcpyHtoDAsync") +
            cudasim_calls("cuMemcpyDtoHAsync") + cudasim_calls("cuMemcpyPeerAsync") - before.work,
        cudasim_calls("cuEventRecord") - before.records,
        cudasim_calls("cuStreamWaitEvent") - before.waits,
        cudasim_calls("cuLaunchHostFunc") - before.host_functions,
        cudasim_calls("cuCtxPushCurrent") - before.entries,
        cudasim_calls("cuPointerGetAttributes") - before.lookups,
    };
}

SIM_VARIANTS(a_kernel_in_a_chain_takes_two_calls, 4) {
    enum { KERNELS = 1000 };
    settings.background_only = variant % 2;
    start_shuffled(1);
    lp_cuda_ptr words = device_words(0, WORDS);
    lp_task *last = AFFINE(0, words, words, WORDS, 1, 1, AFTER(IOTA(0, words, WORDS, 0)));
    EXPECT_DONE(last);
    tally before = calls_since((tally){0});
    long allocations = host_allocations;
    for (int i = 0; i < KERNELS; i++)
        last = AFFINE(0, words, words, WORDS, 1, 1, AFTER(last));
    EXPECT_DONE(last);
    tally made = calls_since(before);
    EXPECT_EQ(made.work, KERNELS);
    EXPECT_EQ(made.all - made.polls, 2 * KERNELS);
    EXPECT(!settings.background_only || made.entries <= 1);
    /* The poller may get its heap of records only now. */
    EXPECT_LE(host_allocations - allocations, 1);
}

SIM_TEST(a_kernel_in_a_chain_across_devices_takes_three) {
    enum { KERNELS = 100 };
    start(2);
    warm_up();
    tally before = calls_since((tally){0});
    cudasim_hold(CUDASIM_ALL);
    lp_task *last = NULL;
    for (int i = 0; i < KERNELS; i++)
        last = NOTHING(i % 2, AFTER(last));
    cudasim_await_calls("cuEventRecord", before.records + KERNELS);
    cudasim_release(CUDASIM_ALL);
    EXPECT_DONE(last);
    tally made = calls_since(before);
    EXPECT_EQ(made.all - made.polls, 3 * KERNELS - 1);
}

static void run_frames(int count, uint32_t *in, uint32_t *out) {
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(1, WORDS);
    lp_task *last = NULL;
    for (int i = 0; i < count; i++) {
        last = AFFINE(0, a, a, WORDS, 1, 1, AFTER(UPLOAD(0, a, in, WORDS, AFTER(last))));
        last = DOWNLOAD(1, out, b, WORDS, AFTER(COPY(1, b, 0, a, WORDS, AFTER(last))));
        last = i % 10 ? last : SUBMIT(pool, succeed, NULL, AFTER(last));
    }
    EXPECT_DONE(last);
    EXPECT_CUDA(lp_cuda_free(cuda, a));
    EXPECT_CUDA(lp_cuda_free(cuda, b));
}

/* Every call is one of six kinds, so none allocates, creates or synchronises. */
SIM_VARIANTS(frames_allocate_create_and_synchronise_nothing, 2) {
    start(2);
    uint32_t *in = variant ? plain_words(WORDS) : pinned_words(0, WORDS);
    uint32_t *out = variant ? plain_words(WORDS) : pinned_words(1, WORDS);
    run_frames(1, in, out);
    tally before = calls_since((tally){0});
    run_frames(100, in, out);
    tally made = calls_since(before);
    EXPECT_EQ(made.all, made.polls + made.work + made.records + made.waits + made.host_functions +
                            made.lookups);
    EXPECT_EQ(made.lookups, 200 * variant);
    EXPECT_EQ(made.work, 400);
    EXPECT_EQ(made.records, 400);
    EXPECT_LE(made.waits, 400);
    EXPECT_EQ(made.host_functions, 200 * variant);
}

/* ---- Waiting ---- */

/* Sleeps grow from 10 us to 1 ms within 50 polls. They start over once if the submit thread is late
 * to fall asleep, and the submit thread polls some 10 times itself. Any other delay only lowers the
 * rate. */
SIM_TEST(polling_backs_off_to_once_a_millisecond) {
    enum { POLLS = 600, EARLY_POLLS = 2 * 50 + 10 };
    start(1);
    uint64_t since = now_ns();
    lp_task *gate = GATE(0, 0);
    cudasim_await_calls("cuEventQuery", POLLS);
    EXPECT_GE((now_ns() - since) / MILLISECOND, POLLS - EARLY_POLLS);
    cudasim_open_gate(0);
    EXPECT_DONE(gate);
}

/* How often the manager's threads have left a CPU, or -1 if one of them is not asleep. */
static long switches_if_asleep(int *pollers) {
    long switches = 0;
    bool asleep = true;
    *pollers = 0;
    DIR *tasks = opendir("/proc/self/task");
    EXPECT(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], text[8192] = "";
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *file = fopen(path, "r");
        bool ours = file && fread(text, 1, sizeof text - 1, file) && strstr(text, "Name:\tlp-gpu-");
        if (file)
            (void)fclose(file);
        if (!ours)
            continue;
        *pollers += strstr(text, "lp-gpu-poller") != NULL;
        asleep &= strstr(text, "State:\tS") != NULL;
        for (const char *at = text; (at = strstr(at, "ctxt_switches:")); at++)
            switches += strtol(at + strlen("ctxt_switches:"), NULL, 10);
    }
    (void)closedir(tasks);
    return asleep ? switches : -1;
}

/* A thread that spun or woke on a timer would keep this from ever ending. A poller has its name
 * only once it has run, and the submit thread may have finished the work before that. */
SIM_TEST(an_idle_manager_never_wakes) {
    start(3);
    run_pipeline((int[]){0, 2}, 2);
    int pollers;
    long before;
    do {
        before = switches_if_asleep(&pollers);
        sleep_ms(150);
    } while (before < 0 || pollers < 2 || switches_if_asleep(&pollers) != before);
    EXPECT_EQ(pollers, 2);
}

SUITE("cuda steady state")
