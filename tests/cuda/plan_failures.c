/* Plans whose GPU steps fail, are cancelled, are misused, or lose their manager. */
#include "cuda/driver/driver.h"
#include "cuda/support/planning.h"
#include "cuda/support/sim.h"

#include <cuda.h>

enum { WORDS = 8, BYTES = WORDS * sizeof(uint32_t) };

/* ---- Failed and cancelled runs ---- */

/* A batch for any device meets the error earlier, while it may still go to another. */
SIM_VARIANTS(a_kernel_that_cannot_run_fails_the_run_in_its_own_name, 4) {
    int device = variant / 2 ? ANY : 0;
    sim.no_graphs = variant % 2;
    start(2);
    lp_plan *plan = new_plan();
    struct outcome after = {0};
    lp_task *last = NOTHING(device, .name = "first", .plan = plan);
    last = LAUNCH_ONE(device, "iota", int, 0, AFTER(last), .name = "wrong", .plan = plan);
    last = NOTHING(device, AFTER(last), .plan = plan);
    SUBMIT(pool, note_run, &after, AFTER(last), .cleanup = note_cleanup, .plan = plan);
    lp_task *run = RUN(plan);
    EXPECT_FAILURE(run, LP_ERR_INVALID, 0, "kernel iota takes 3 arguments");
    EXPECT_TEXT(failed_step(run), "wrong");
    EXPECT_OUTCOME(after, 0, LP_ERR_INVALID);
    EXPECT_EQ(log_lines_with(""), 0);
    lp_plan_release(plan);
}

SIM_TEST(a_kernel_that_no_device_has_fails_the_run_in_its_own_name) {
    start(2);
    lp_plan *plan = new_plan();
    launch_task(ANY, launch_config("absent", 1, NULL, 0),
                GPU_OPTIONS(AFTER(NOTHING(ANY, .plan = plan)), .name = "wrong", .plan = plan));
    lp_task *run = RUN(plan);
    EXPECT_FAILURE(run, LP_ERR_GPU, 500, "absent");
    EXPECT_TEXT(failed_step(run), "wrong");
    lp_plan_release(plan);
}

SIM_TEST(a_step_that_the_graph_refuses_is_named_and_the_next_run_has_a_graph) {
    start(1);
    lp_plan *plan = new_plan();
    NOTHING(0, AFTER(NOTHING(0, .plan = plan)), .plan = plan);
    cudasim_fail("cuGraphAddKernelNode", 2, 1, 701);
    cudasim_fail("cuLaunchKernel", 2, 1, 701);
    lp_task *run = RUN(plan);
    EXPECT_FAILURE(run, LP_ERR_GPU, 701, "cuLaunchKernel");
    EXPECT_TEXT(failed_step(run), "step 2");
    EXPECT_DONE(RUN(plan));
    EXPECT_EQ(cudasim_calls("cuGraphLaunch"), 1);
    lp_plan_release(plan);
}

static int fail_once(void *calls, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    return ++*(counter *)calls == 1 ? lp_fail(FAILURE, 7001, "optixLaunch") : 0;
}

SIM_VARIANTS(a_failed_callback_names_its_step_and_the_next_run_succeeds, 2) {
    start(1);
    lp_plan *plan = new_plan();
    counter calls = 0;
    lp_task *last = NOTHING(0, .plan = plan);
    last = CALLBACK(0, fail_once, &calls, AFTER(last), .name = "trace", .plan = plan,
                    .capturable = (size_t)variant);
    NOTHING(0, AFTER(last), .plan = plan);
    lp_task *run = RUN(plan), *next = RUN(plan);
    EXPECT_FAILURE(run, FAILURE, 7001, "optixLaunch");
    EXPECT_TEXT(failed_step(run), "trace");
    EXPECT_DONE(next);
    EXPECT_EQ(STATS(0).kernels, variant ? 2 : 3);
    lp_plan_release(plan);
}

static int synchronise(void *calls, int device, lp_cuda_stream stream) {
    (void)cuStreamSynchronize(stream);
    return count_enqueue(calls, device, stream);
}

SIM_TEST(a_callback_that_breaks_its_capture_is_called_in_every_run) {
    start(1);
    lp_plan *plan = new_plan();
    counter calls = 0;
    CALLBACK(0, synchronise, &calls, AFTER(NOTHING(0, .plan = plan)), .plan = plan,
             .capturable = 1);
    EXPECT_DONE(RUN(plan));
    EXPECT_CONTAINS(cudasim_violations(), "capture");
    cudasim_clear_violations();
    EXPECT_DONE(RUN(plan));
    EXPECT_EQ(calls, 3);
    EXPECT_EQ(STATS(0).kernels, 2);
    EXPECT_EQ(log_lines_with("the batch of 2 steps from \"step 1\" goes without a graph"), 1);
    lp_plan_release(plan);
}

SIM_TEST(a_cancelled_run_waits_for_its_graph_skips_the_rest_and_leaves_the_plan_usable) {
    start(2);
    lp_plan *plan = new_plan();
    lp_task *last = NOTHING(0, AFTER(GATE(0, 0, .plan = plan)), .plan = plan);
    NOTHING(1, AFTER(last), .plan = plan);
    lp_task *run = RUN(plan);
    cudasim_await_calls("cuEventRecord", 1);
    lp_cancel(run);
    EXPECT(lp_task_state(run) != LP_STATE_FINISHED);
    cudasim_open_gate(0);
    EXPECT_EQ(lp_wait(run), LP_ERR_CANCELLED);
    EXPECT_EQ(STATS(1).kernels, 0);
    EXPECT_DONE(RUN(plan));
    EXPECT_EQ(STATS(1).kernels, 1);
    lp_plan_release(plan);
}

SIM_TEST(a_fault_in_a_graph_fails_every_run_and_is_logged_once) {
    start(1);
    lp_plan *plan = new_plan();
    CRASH(0, AFTER(NOTHING(0, .name = "generate", .plan = plan)), .plan = plan);
    for (int run = 0; run < 2; run++)
        EXPECT_FAILURE(RUN(plan), LP_ERR_GPU, 700, "faulted");
    lp_plan_release(plan);
    EXPECT_EQ(log_lines_with("batch of 2 steps from \"generate\" on GPU 0"), 1);
    EXPECT_EQ(log_lines_with(""), 1);
}

/* The gate stands for the copy's wait for the ruined device, which never ends. */
SIM_VARIANTS(a_batch_that_copies_from_a_ruined_device_is_given_up, 2) {
    sim.no_graphs = variant;
    settings.overrun_ns = 20 * MILLISECOND;
    start(2);
    warm_up();
    lp_plan *plan = new_plan();
    COPY(1, device_words(1, WORDS), 0, device_words(0, WORDS), WORDS,
         AFTER(GATE(1, 0, .plan = plan)), .plan = plan);
    uint64_t records = cudasim_calls("cuEventRecord");
    lp_task *run = RUN(plan);
    cudasim_await_calls("cuEventRecord", records + 1);
    EXPECT_EQ(lp_wait(CRASH(0)), LP_ERR_GPU);
    EXPECT_FAILURE(run, LP_ERR_GPU, 700, "faulted");
    lp_plan_release(plan);
    close_manager();
    cudasim_open_gate(0);
    cudasim_settle();
    excuse_leaks();
}

/* ---- Misuse ---- */

SIM_VARIANTS(a_refused_step_ties_its_plan_to_no_manager_or_buffer, 2) {
    start(1);
    lp_cuda *other;
    lp_cuda_buffer *buffer;
    EXPECT_CUDA(lp_cuda_create(pool, NULL, &other));
    EXPECT_CUDA(lp_cuda_buffer_create(other, NULL, BYTES, &(lp_cuda_buffer_options){.ordered = 1},
                                      &buffer));
    lp_plan *plan = new_plan(), *outer = new_plan();
    lp_cuda_task_options options = {.uses = &(lp_cuda_use){buffer, LP_CUDA_WRITE},
                                    .use_count = 1,
                                    .arg_size = variant ? 0 : 8,
                                    .group = variant ? new_group() : NULL,
                                    .plan = plan};
    EXPECT_EQ(lp_cuda_submit(other, 0, count_enqueue, plan_words(plan, 1), &options, NULL),
              LP_ERR_INVALID);
    NOTHING(0, .plan = plan);
    RUN(plan, .plan = outer);
    EXPECT_DONE(RUN(outer));
    EXPECT_EQ(STATS(0).kernels, 1);
    EXPECT_CUDA(lp_cuda_destroy(other));
    lp_plan_release(plan);
    lp_plan_release(outer);
}

SIM_TEST(misuse_is_refused_with_its_reason_and_changes_nothing) {
    sim.default_stream = 1;
    start(1);
    lp_plan *plan = new_plan();
    uint32_t *value = plan_words(plan, 1);
    word_buffer words = ordered_words("words", WORDS, 0);
    lp_cuda_ptr memory = device_words(0, WORDS);
    lp_task *step = MAP(0, words, words, 1, 1, .plan = plan), *task = NOTHING(0), *out = task;
    const lp_cuda_task_options *recorded = GPU_OPTIONS(.plan = plan);
#define REFUSED(call, part) EXPECT_REFUSAL(call, LP_ERR_INVALID, 0, part)
#define BARRIER(...) lp_cuda_submit(cuda, 0, NULL, NULL, GPU_OPTIONS(__VA_ARGS__), &out)
    REFUSED(BARRIER(AFTER(task), USING(words, LP_CUDA_WRITE), .plan = plan), "steps of its plan");
    EXPECT(!out);
    REFUSED(BARRIER(.group = new_group(), .plan = plan), "cannot have a group");
    REFUSED(BARRIER(.timed = 1, .plan = plan), "cannot be timed");
    REFUSED(BARRIER(AFTER(step)), "only within its plan");
    REFUSED(BARRIER(AFTER(step), USING(words, LP_CUDA_WRITE)), "only within its plan");
    REFUSED(lp_cuda_submit_host(cuda, NULL, NULL, GPU_OPTIONS(AFTER(step)), &out), "its plan");
    REFUSED(lp_cuda_task_from_stream(cuda, 0, NULL, recorded, &out), "cannot be recorded");
    REFUSED(lp_cuda_task_from_event(cuda, 0, NULL, recorded, &out), "cannot be recorded");
    REFUSED(lp_cuda_upload(cuda, 0, memory, value, BYTES, recorded, &out), "past the end");
    REFUSED(lp_cuda_submit(cuda, 0, count_enqueue, value, GPU_OPTIONS(.arg_size = 8, .plan = plan),
                           &out),
            "past the end");
    lp_cuda_launch_config spin = launch_config("spin", 1, &(lp_cuda_arg){value, 8}, 1);
    REFUSED(lp_cuda_launch(cuda, 0, &spin, recorded, &out), "past the end");
    word_buffer camera;
    EXPECT_CUDA(lp_cuda_buffer_create(cuda, value, sizeof *value, NULL, &camera.buffer));
    REFUSED(BARRIER(USING(camera, LP_CUDA_READ), .plan = plan), "lies in the plan's values");
    lp_cuda *other;
    EXPECT_CUDA(lp_cuda_create(pool, NULL, &other));
    REFUSED(lp_cuda_submit(other, 0, NULL, NULL, recorded, &out), "another manager");
    EXPECT_CUDA(lp_cuda_destroy(other));
    EXPECT_REFUSAL(lp_cuda_stream_wait_task(cuda, 0, NULL, step), LP_ERR_STATE, 0, "recorded step");
    EXPECT_REFUSAL(lp_cuda_task_time(step, &(uint64_t){0}), LP_ERR_STATE, 0, "timed");

    EXPECT_DONE(RUN(plan));
    EXPECT_REFUSAL(BARRIER(.plan = plan), LP_ERR_STATE, 0, "once it is submitted");
    EXPECT_REFUSAL(BARRIER(USING(words, LP_CUDA_READ), .plan = plan), LP_ERR_STATE, 0,
                   "once it is");
    EXPECT(words_are(words, 2, 1, RUN(plan)));
    lp_plan_release(plan);
}

/* ---- The manager goes first ---- */

static lp_plan *plan_that_holds_everything(void) {
    lp_plan *plan = new_plan();
    word_buffer words = ordered_words("words", WORDS, 0);
    lp_task *sent = UPLOAD(0, device_words(0, 1), plan_words(plan, 1), 1, .plan = plan);
    MAP(0, words, words, 1, 1, AFTER(sent), .plan = plan);
    ON_HOST(succeed, NULL, USING(words, LP_CUDA_READ), .plan = plan);
    return plan;
}

SIM_VARIANTS(runs_fail_clearly_once_the_manager_is_destroyed, 2) {
    start(1);
    lp_plan *plan = plan_that_holds_everything();
    if (variant)
        EXPECT_DONE(RUN(plan));
    close_manager();
    EXPECT_TEXT(cudasim_leaks(), "");
    EXPECT_FAILURE(RUN(plan), LP_ERR_CLOSED, 0, "manager of this step has been destroyed");
    lp_plan_release(plan);
}

SIM_VARIANTS(destroying_the_manager_lets_submitted_runs_finish, 4) {
    pool = new_shaped_pool(variant / 2 ? NO_WORKERS : TWO_THREADS);
    start(1);
    lp_plan *plan = plan_that_holds_everything();
    lp_task *last = NULL;
    for (int run = 0; run < 5; run++)
        last = RUN(plan);
    if (variant % 2)
        lp_plan_release(plan);
    close_manager();
    EXPECT_EQ(STATS(0).kernels, 5);
    /* A run that frees its plan is done with the manager a moment before it finishes. */
    EXPECT(variant % 2 || lp_task_state(last) == LP_STATE_FINISHED);
    EXPECT_DONE(last);
    if (variant % 2 == 0)
        lp_plan_release(plan);
}

static int try_to_destroy(void *arg) {
    (void)arg;
    return lp_cuda_destroy(cuda);
}

SIM_TEST(a_step_cannot_destroy_the_manager_of_its_plan) {
    start(1);
    lp_plan *plan = new_plan();
    SUBMIT(pool, try_to_destroy, NULL, AFTER(NOTHING(0, .plan = plan)), .plan = plan);
    EXPECT_EQ(lp_wait(RUN(plan)), LP_ERR_DEADLOCK);
    EXPECT_DONE(NOTHING(0));
    lp_plan_release(plan);
}

static int release_plan(void *plan) {
    lp_plan_release(plan);
    return 0;
}

SIM_VARIANTS(a_plan_may_be_released_while_its_manager_is_destroyed, 8) {
    start(1);
    lp_plan *plans[8];
    for (size_t i = 0; i < LENGTH(plans); i++)
        EXPECT_DONE(RUN(plans[i] = plan_that_holds_everything()));
    for (size_t i = 0; i < LENGTH(plans); i++)
        DETACH(pool, release_plan, plans[i]);
    close_manager();
    EXPECT_OK(lp_pool_wait(pool));
}

/* ---- A failure at each call for graphs, and at each allocation ---- */

static int clear_words(void *words, int device, lp_cuda_stream stream) {
    CUresult result = cuMemsetD32Async(lp_cuda_buffer_address(words, device), 0, WORDS, stream);
    return result ? LP_ERR_GPU : 0;
}

typedef struct scene {
    lp_plan *plan;
    word_buffer words;
    lp_cuda_ptr memory;
    uint32_t *value;
    lp_task *last;
} scene;

static int record_step(scene *s, int step) {
    lp_cuda_use use = {s->words.buffer, step == 3 ? LP_CUDA_WRITE : LP_CUDA_READ_WRITE};
    lp_cuda_task_options options = {
        .after = &s->last, .after_count = 1, .plan = s->plan, .capturable = 1};
    options.uses = step >= 3 ? &use : NULL;
    options.use_count = step >= 3;
    uint32_t count = WORDS;
    lp_cuda_arg args[] = {LP_CUDA_BUFFER_ARG(use.buffer), LP_CUDA_BUFFER_ARG(use.buffer),
                          LP_CUDA_ARG(count), LP_CUDA_ARG(count), LP_CUDA_ARG(*s->value)};
    lp_cuda_launch_config config = launch_config("affine", WORDS, args, LENGTH(args));
    lp_task *made;
    int status = step == 0 ? lp_cuda_memset(cuda, 0, s->memory, 0, 1, BYTES, &options, &made)
                 : step == 1
                     ? lp_cuda_upload(cuda, 0, s->memory, s->value, sizeof count, &options, &made)
                 : step == 2 ? lp_cuda_submit(cuda, 0, NULL, NULL, &options, &made)
                 : step == 3 ? lp_cuda_submit(cuda, 0, clear_words, use.buffer, &options, &made)
                 : step == 4 ? lp_cuda_launch(cuda, 0, &config, &options, &made)
                             : lp_cuda_submit_host(cuda, NULL, NULL, &options, &made);
    s->last = status ? s->last : keep(made);
    return status;
}

static int run_once(scene *s, uint32_t value) {
    lp_task *run;
    int status = lp_plan_submit_values(s->plan, &value, sizeof value, NULL, &run);
    status = status ? status : wait_and_release(run);
    EXPECT(status || is_series(s->words.host, WORDS, value, 0));
    return status;
}

static scene set_up(void) {
    sim.max_delay_us = -1;
    start(1);
    warm_up();
    kernel_named("affine");
    scene s = {new_plan(), ordered_words("words", WORDS, 0), device_words(0, WORDS), NULL, NULL};
    s.value = plan_words(s.plan, 1);
    return s;
}

/* Whatever fails gives `error`, and succeeds when it is tried again. */
static void play(scene *s, int error) {
    for (int turn = 0; turn < 9; turn++) {
        int status = turn < 6 ? record_step(s, turn) : run_once(s, (uint32_t)turn);
        if (status == 0)
            continue;
        EXPECT_EQ(status, error);
        EXPECT_OK(turn < 6 ? record_step(s, turn) : run_once(s, (uint32_t)turn));
    }
    lp_plan_release(s->plan);
}

#define CALL_NAME(name, version, parameters) #name,
static const char *const calls[] = {"cuStreamCreateWithPriority", "cuMemHostAlloc",
                                    LP_CU_GRAPH_CALLS(CALL_NAME)};

SIM_VARIANTS(each_call_for_graphs_fails_in_turn, LENGTH(calls)) {
    unsigned nth = 1;
    for (bool hit = true; hit; nth += hit) {
        scene s = set_up();
        cudasim_fail(calls[variant], nth, 1, 999);
        play(&s, LP_ERR_GPU);
        hit = STATS(CUDASIM_ALL).injected > 0;
        finish();
    }
    EXPECT_GE(nth, 2);
}

static counter until_failure;

void *__real_lp__alloc(size_t size);
void *__wrap_lp__alloc(size_t size) {
    return atomic_fetch_sub(&until_failure, 1) == 1 ? NULL : __real_lp__alloc(size);
}

void *__real_lp__alloc_zeroed(size_t size);
void *__wrap_lp__alloc_zeroed(size_t size) {
    return atomic_fetch_sub(&until_failure, 1) == 1 ? NULL : __real_lp__alloc_zeroed(size);
}

SIM_TEST(each_allocation_fails_in_turn) {
    pool = new_shaped_pool(NO_WORKERS);
    long nth = 1;
    for (bool hit = true; hit; nth++) {
        scene s = set_up();
        until_failure = nth;
        play(&s, LP_ERR_MEMORY);
        hit = atomic_exchange(&until_failure, 0) <= 0;
        finish();
    }
    EXPECT_GE(nth, 20);
}

SUITE("cuda plan failures")
