/* How each workload is timed. Counters tell the driver how to read the time:
 *   items  divide it by this
 *   p50    use this instead; max comes with it, and p99 and p99.9 if there are samples enough
 *   awake  1 if a thread still spun at the end of the idle time, so that nothing was cold */
#include "harness.h"
#include "shim.h"

#include <errno.h>
#include <stdlib.h>

enum {
    HOT_GAP_NS = 1000,
    COLD_GAP_NS = 40000000,
    /* The end of that gap, in which spinning is looked for. The kernel adds up the CPU time of
     * running threads at its ticks, which are at most this far apart. */
    WATCH_NS = 10000000,
    FRAME_NS = 16000000,
    /* Samples for each second asked for. Those that sleep overrun it, to get enough. */
    HOT_RATE = 250000,
    COLD_RATE = 100,
    COLD_LOOP_RATE = 50,
    FRAME_RATE = 150,
    SORT_RATE = 5,
    SCAN_RATE = 100
};

/* A process runs one trial, and only the thread that measures it touches these. */
static const bench_form *form;
static uint64_t steps;
static uint64_t *samples;
static void (*wait_for_sample)(size_t index);
static uint64_t (*take_sample)(void);
static uint64_t watched_cpu_ns;
static uint64_t first_start_ns;

static size_t sample_count(const bench_trial *trial, unsigned rate) {
    return 1 + (size_t)(trial->seconds * rate);
}

static void sleep_ns(long duration) {
    struct timespec left = {.tv_nsec = duration};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

/* ---- Throughput ---- */

static void run_steps(shim_state *state) {
    bench_fn *step = form->step;
    uint64_t count = 0;
    for (; shim_keep_running(state); count++)
        step();
    steps += count;
    shim_set_counter(state, "items", (double)job_items(form->job));
}

static void warm_up(const bench_trial *trial) {
    form = trial->form;
    form->step();
    steps = 1;
}

static void measure_throughput(const bench_trial *trial) {
    warm_up(trial);
    shim_run_timed(trial->name, run_steps, trial->seconds);
    job_check(form->job, steps);
}

/* ---- CPU time of a frame: all threads, and the sleep's own cost ---- */

static void run_frames(shim_state *state) {
    sleep_ns(COLD_GAP_NS); /* start-up is no part of a frame */
    while (shim_keep_running(state)) {
        uint64_t before = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
        form->step();
        steps++;
        sleep_ns(FRAME_NS);
        shim_set_time(state, (double)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - before));
    }
}

static void measure_frames(const bench_trial *trial) {
    warm_up(trial);
    shim_run_sampled(trial->name, run_frames, sample_count(trial, FRAME_RATE));
    job_check(form->job, steps);
}

/* ---- Latency, and loops after idling ---- */

/* Lets the worker get back to looking for work. The gap varies, so that the submissions do not
 * fall in step with its polling. */
static void stay_hot(size_t index) {
    uint64_t until = now_ns() + HOT_GAP_NS + index * 617 % HOT_GAP_NS;
    while (now_ns() < until)
        continue;
}

static void go_cold(size_t index) {
    (void)index;
    sleep_ns(COLD_GAP_NS - WATCH_NS);
    uint64_t before = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    sleep_ns(WATCH_NS);
    watched_cpu_ns += clock_ns(CLOCK_PROCESS_CPUTIME_ID) - before;
}

static uint64_t time_probe(void) {
    return probe(form->step, false);
}

static uint64_t time_step(void) {
    uint64_t began = now_ns();
    form->step();
    steps++;
    return now_ns() - began;
}

static int compare_samples(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static void report_percentiles(shim_state *state, size_t count) {
    qsort(samples, count, sizeof *samples, compare_samples);
    size_t median = count / 2, p99 = count - 1 - count / 100, p999 = count - 1 - count / 1000;
    shim_set_counter(state, "p50", (double)samples[median]);
    if (count >= 100)
        shim_set_counter(state, "p99", (double)samples[p99]);
    if (count >= 1000)
        shim_set_counter(state, "p99.9", (double)samples[p999]);
    shim_set_counter(state, "max", (double)samples[count - 1]);
}

static void run_samples(shim_state *state) {
    size_t count = 0;
    for (; shim_keep_running(state); count++) {
        wait_for_sample(count);
        samples[count] = take_sample();
        shim_set_time(state, (double)samples[count]);
    }
    shim_set_counter(state, "awake", watched_cpu_ns > count * WATCH_NS / 2);
    report_percentiles(state, count);
}

static void measure_samples(const bench_trial *trial, unsigned rate, void (*wait)(size_t),
                            uint64_t (*take)(void)) {
    size_t count = sample_count(trial, rate);
    form = trial->form;
    wait_for_sample = wait;
    take_sample = take;
    samples = calloc(count, sizeof *samples);
    bench_check(samples != NULL, "the samples fit in memory");
    shim_run_sampled(trial->name, run_samples, count);
    free(samples);
}

static void measure_hot(const bench_trial *trial) {
    probe(trial->form->step, true);
    measure_samples(trial, HOT_RATE, stay_hot, time_probe);
}

static void measure_cold(const bench_trial *trial) {
    probe(trial->form->step, true);
    measure_samples(trial, COLD_RATE, go_cold, time_probe);
}

/* Some libraries start a thread only when there is work for it, so one loop is too short a warm-up
 * to keep the starting of threads out of the samples. */
static void measure_cold_loop(const bench_trial *trial) {
    warm_up(trial);
    for (uint64_t spent = 0; (double)spent < trial->seconds * 1e9 / 4;)
        spent += time_step();
    measure_samples(trial, COLD_LOOP_RATE, go_cold, time_step);
    job_check(form->job, steps);
}

/* ---- Sorts and scans, whose input is made and whose result is checked outside the time ---- */

static void prepare_keys(size_t index) {
    (void)index;
    keys_prepare(form->job, KEY_COUNT);
}

static uint64_t time_checked_step(void) {
    uint64_t time = time_step();
    job_check(form->job, steps);
    return time;
}

/* A part of the keys is enough to start the threads. */
static void measure_keys(const bench_trial *trial) {
    keys_prepare(trial->form->job, KEY_COUNT / 16);
    warm_up(trial);
    measure_samples(trial, form->job == JOB_SORT ? SORT_RATE : SCAN_RATE, prepare_keys,
                    time_checked_step);
}

/* ---- Creating the process's first pool, until another thread starts its first task ---- */

static void report_first_start(shim_state *state) {
    while (shim_keep_running(state))
        shim_set_time(state, (double)first_start_ns);
}

/* Several libraries start their threads on first use, so the task is part of the cost. */
static void measure_creation(const bench_trial *trial) {
    probe(trial->form->step, true);
    first_start_ns = now_ns() - trial->origin;
    shim_run_sampled(trial->name, report_first_start, 1);
}

const workload workloads[] = {
    {"hot", JOB_PROBE, measure_hot},
    {"cold", JOB_PROBE, measure_cold},
    {"tiny-loop", JOB_TINY, measure_throughput},
    {"busy-loop", JOB_BUSY, measure_throughput},
    {"tiles", JOB_TILES, measure_throughput},
    {"large-loop", JOB_LARGE, measure_throughput},
    {"wide-loop", JOB_WIDE, measure_throughput},
    {"wide-cold", JOB_WIDE, measure_cold_loop},
    {"even-loop", JOB_EVEN, measure_throughput},
    {"even-cold", JOB_EVEN, measure_cold_loop},
    {"lopsided", JOB_LOPSIDED, measure_throughput},
    {"fib-join", JOB_FIB, measure_throughput},
    {"fib-submit", JOB_FIB_SUBMIT, measure_throughput},
    {"flood", JOB_FLOOD, measure_throughput},
    {"handles", JOB_HANDLES, measure_throughput},
    {"group", JOB_GROUP, measure_throughput},
    {"spawn", JOB_SPAWN, measure_throughput},
    {"spawn-1us", JOB_SPAWN_1US, measure_throughput},
    {"chain", JOB_CHAIN, measure_throughput},
    {"wavefront", JOB_WAVEFRONT, measure_throughput},
    {"replay-chain", JOB_CHAIN_AGAIN, measure_throughput},
    {"replay-wavefront", JOB_WAVE_AGAIN, measure_throughput},
    {"sort", JOB_SORT, measure_keys},
    {"scan", JOB_SCAN, measure_keys},
    {"frame", JOB_TINY, measure_frames},
    {"create", JOB_PROBE, measure_creation},
    {NULL, JOB_PROBE, NULL},
};
