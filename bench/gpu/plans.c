/* A pass of STEPS kernels in a chain, many times over: by hand, as tasks, and as a plan. */
#include "bench.h"

#include <stdio.h>

enum { STEPS = 50, ROUNDS = 21 };

/* What differs from one run of a plan to the next. */
typedef enum change { NOTHING, ONE_ARGUMENT, AN_UPLOAD, ALL_ARGUMENTS } change;

typedef enum way { STREAM, GRAPH, TASKS, PLAN, QUEUED_PLAN } way;

typedef struct row {
    const char *label;
    way how;
    change what;
} row;

static const row rows[] = {{"by hand, in a stream", STREAM, NOTHING},
                           {"by hand, as a graph", GRAPH, NOTHING},
                           {"tasks", TASKS, NOTHING},
                           {"plan", PLAN, NOTHING},
                           {"  all runs queued at once", QUEUED_PLAN, NOTHING},
                           {"  values uploaded", PLAN, AN_UPLOAD},
                           {"  a value in one kernel", PLAN, ONE_ARGUMENT},
                           {"  a value in every kernel", PLAN, ALL_ARGUMENTS}};
enum { ROWS = sizeof rows / sizeof *rows };

static bool takes_the_value(change what, int step) {
    return what == ALL_ARGUMENTS || (what == ONE_ARGUMENT && step == 0);
}

/* Each kernel adds 1 to the first slice, or else the run's value. */
static lp_plan *record(const rig *r, change what) {
    lp_plan *plan;
    void *value;
    MUST(lp_plan_create(r->pool, &plan));
    MUST(lp_plan_values(plan, sizeof(uint32_t), &value));
    lp_task *last = NULL, *parent = NULL;
    const lp_cuda_task_options options = {.after = &parent, .after_count = 1, .plan = plan};
    uint32_t one = 1, count = SLICE;
    if (what == AN_UPLOAD)
        MUST(
            lp_cuda_upload(r->cuda, r->device, slice_at(r, 1), value, sizeof one, &options, &last));
    for (int step = what == AN_UPLOAD; step < STEPS; step++) {
        lp_cuda_arg args[] = {LP_CUDA_ARG(r->slices),
                              LP_CUDA_ARG(r->slices),
                              LP_CUDA_ARG(count),
                              LP_CUDA_ARG(one),
                              {takes_the_value(what, step) ? value : &one, sizeof one}};
        lp_cuda_launch_config config = {r->kernel, {1},  {SLICE},
                                        0,         args, sizeof args / sizeof *args};
        parent = last;
        MUST(lp_cuda_launch(r->cuda, r->device, &config, &options, &last));
        lp_release(parent);
    }
    lp_release(last);
    return plan;
}

static void run_passes(const rig *pass, way how, lp_plan *plan, uint32_t passes) {
    for (uint32_t value = 0; value < passes; value++) {
        lp_task *run = NULL;
        if (how == STREAM)
            run_by_hand(pass, CHAIN);
        else if (how == GRAPH)
            by_hand_replay_chain(pass);
        else if (how == TASKS)
            run_on_libpool(pass, CHAIN);
        else
            MUST(lp_plan_submit_values(plan, &value, sizeof value, NULL,
                                       how == PLAN || value == passes - 1 ? &run : NULL));
        if (run)
            MUST(lp_wait(run));
        lp_release(run);
    }
}

static void check_sum(const rig *r, change what, uint32_t passes) {
    uint32_t expected = 0;
    for (int step = what == AN_UPLOAD; step < STEPS; step++)
        expected += takes_the_value(what, step) ? passes * (passes - 1) / 2 : passes;
    by_hand_read(r->out, r->slices, SLICE);
    for (int i = 0; i < SLICE; i++)
        must(r->out[i] != expected, "the check of the results");
}

typedef struct costs {
    double wall[ROUNDS], cpu[ROUNDS]; /* nanoseconds a step */
    double calls, polls;              /* a pass */
} costs;

/* A thread that polls enters the context and leaves it: four calls, of which two set its capture
 * mode. Enqueuing sets no mode. */
static void count_calls(call_counter *counted, double sign, costs *out) {
    uint64_t polls = counted("cuEventQuery") + 2 * counted("cuThreadExchangeStreamCaptureMode");
    out->polls += sign * (double)polls;
    out->calls += sign * (double)(counted(NULL) - polls);
}

typedef struct setting {
    rig pass;
    bool computes;
    call_counter *counted;
    uint32_t passes;
} setting;

static void measure(const setting *with, const row *which, lp_plan *plan, costs *out, int round) {
    if (with->computes)
        by_hand_clear(with->pass.slices, SLICE);
    /* The last row's threads spin for a while, which must not count as this one's CPU time. */
    nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
    out->calls = out->polls = 0;
    if (with->counted)
        count_calls(with->counted, -1.0 / with->passes, out);
    double cpu = nanoseconds(CLOCK_PROCESS_CPUTIME_ID), wall = nanoseconds(CLOCK_MONOTONIC);
    run_passes(&with->pass, which->how, plan, with->passes);
    out->wall[round] = (nanoseconds(CLOCK_MONOTONIC) - wall) / with->passes / STEPS;
    out->cpu[round] = (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - cpu) / with->passes / STEPS;
    if (with->counted)
        count_calls(with->counted, 1.0 / with->passes, out);
    if (with->computes)
        check_sum(&with->pass, which->what, with->passes);
}

/* The rows take turns, so that a slow spell of the machine hits all. The first round warms up. */
void compare_passes(const rig *r, bool computes, call_counter *counted) {
    setting with = {*r, computes, counted, counted ? 20 : computes ? 100 : 1000};
    with.pass.kernels = STEPS;
    static costs of[ROWS];
    lp_plan *plans[ROWS] = {0};
    for (int i = 0; i < ROWS; i++)
        plans[i] = rows[i].how >= PLAN ? record(r, rows[i].what) : NULL;
    for (int round = -1; round < (counted ? 1 : ROUNDS); round++)
        for (int i = 0; i < ROWS; i++)
            measure(&with, &rows[i], plans[i], &of[i], round < 0 ? 0 : round);
    printf("\nA pass of %d steps in a chain, which the caller waits for. %s\n%-28s %9s %9s\n",
           STEPS, counted ? "Driver calls a pass." : "Nanoseconds a step, as medians.", "",
           counted ? "submit" : "elapsed", counted ? "poll" : "CPU");
    for (int i = 0; i < ROWS; i++) {
        printf("%-28s %9.1f %9.1f\n", rows[i].label,
               counted ? of[i].calls : median(of[i].wall, ROUNDS),
               counted ? of[i].polls : median(of[i].cpu, ROUNDS));
        lp_plan_release(plans[i]);
    }
}
