/* GPU steps of plans: what a run does, and what it costs. */
#include "cuda/state.h"
#include "cuda/support/planning.h"
#include "cuda/support/sim.h"

#include <cuda.h>
#include <sys/prctl.h>

enum { WORDS = 16, BYTES = WORDS * sizeof(uint32_t), STEPS = 50 };

static counter host_allocations;

void *__real_lp__alloc(size_t size);
void *__wrap_lp__alloc(size_t size) {
    host_allocations++;
    return __real_lp__alloc(size);
}

void *__real_lp__alloc_zeroed(size_t size);
void *__wrap_lp__alloc_zeroed(size_t size) {
    host_allocations++;
    return __real_lp__alloc_zeroed(size);
}

/* Odd variants have no graphs. */
static void start_either(int devices) {
    sim.no_graphs = variant % 2;
    start_shuffled(devices);
}

#define LAUNCHES cudasim_calls("cuGraphLaunch")

/* ---- Results ---- */

SIM_VARIANTS(every_kind_of_step_runs_in_every_run, 8) {
    start_either(2);
    lp_plan *plan = new_plan();
    uint32_t *term = plan_words(plan, 1), *in = fill_series(pinned_words(0, WORDS), WORDS, 0);
    uint32_t *out = pinned_words(1, WORDS), *plain = plain_words(WORDS);
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(0, WORDS), c = device_words(1, WORDS);
    lp_task *brought = UPLOAD(0, a, in, WORDS, .plan = plan);
    lp_task *cleared = MEMSET(0, b, WORDS, 7, .plan = plan);
    lp_task *both = CALLBACK(0, NULL, NULL, AFTER(brought, cleared, brought), .plan = plan);
    lp_task *added = ADD(0, a, WORDS, term, AFTER(both), .plan = plan);
    lp_task *moved = COPY(0, b, 0, a, WORDS / 2, AFTER(added), .plan = plan);
    lp_task *crossed = COPY(1, c, 0, b, WORDS, AFTER(moved), .plan = plan);
    lp_task *doubled = AFFINE(1, c, c, WORDS, 2, 0, AFTER(crossed), .plan = plan);
    DOWNLOAD(1, out, c, WORDS, AFTER(doubled), .plan = plan);
    DOWNLOAD(1, plain, c, WORDS, AFTER(doubled), .plan = plan);
    EXPECT_EQ(STATS(CUDASIM_ALL).kernels, 0);
    for (uint32_t run = 0; run < 4; run++) {
        EXPECT_DONE(RUN_WITH(plan, run));
        EXPECT(is_series(out, WORDS / 2, 2 * run, 2) &&
               is_series(out + WORDS / 2, WORDS / 2, 14, 0));
        EXPECT(memcmp(out, plain, BYTES) == 0);
    }
    EXPECT_EQ(LAUNCHES, sim.no_graphs ? 0 : 2 * 4);
    lp_plan_release(plan);
    EXPECT_EQ(STATS(CUDASIM_ALL).graphs + STATS(CUDASIM_ALL).executable_graphs, 0);
}

SIM_VARIANTS(copies_of_rows_are_steps_even_if_the_driver_refuses_their_pitch, 2) {
    sim.refuses_pitches = variant;
    start(1);
    lp_plan *plan = new_plan();
    uint32_t *in = fill_series(pinned_words(0, WORDS), WORDS, 0), *out = pinned_words(0, WORDS);
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(0, WORDS);
    lp_task *last;
    lp_cuda_rows rows = {.width = 4, .height = 4, .to_pitch = 8, .from_pitch = 16};
    EXPECT_CUDA(lp_cuda_upload_2d(cuda, 0, a, in, &rows, GPU_OPTIONS(.plan = plan), &last));
    rows = (lp_cuda_rows){.width = 4, .height = 4, .to_pitch = 12, .from_pitch = 8};
    EXPECT_CUDA(lp_cuda_copy_2d(cuda, 0, b, 0, a, &rows,
                                GPU_OPTIONS(AFTER(keep(last)), .plan = plan), &last));
    rows = (lp_cuda_rows){.width = 4, .height = 4, .from_pitch = 12};
    EXPECT_CUDA(lp_cuda_download_2d(cuda, 0, out, b, &rows,
                                    GPU_OPTIONS(AFTER(keep(last)), .plan = plan), NULL));
    for (int run = 0; run < 3; run++) {
        memset(out, 0, BYTES);
        EXPECT_DONE(RUN(plan));
        EXPECT(is_series(out, 4, 0, 4));
    }
    EXPECT_EQ(LAUNCHES, variant ? 0 : 3);
    EXPECT_EQ(log_lines_with("goes without a graph"), variant);
    lp_plan_release(plan);
}

/* The order of the runs shows, since each triples what the last has left. */
SIM_VARIANTS(queued_runs_keep_their_own_values, 4) {
    start_either(1);
    lp_plan *plan = new_plan();
    uint32_t *term = plan_words(plan, 1), *out = pinned_words(0, 2), wanted = 0;
    lp_cuda_ptr sum = device_words(0, 2);
    lp_task *tripled = AFFINE(0, sum, sum, 1, 3, 0, .plan = plan);
    lp_task *added = ADD(0, sum, 1, term, AFTER(tripled), .plan = plan);
    lp_task *sent = UPLOAD(0, sum + sizeof *term, term, 1, .plan = plan);
    DOWNLOAD(0, out, sum, 2, AFTER(added, sent), .plan = plan);
    lp_task *latch = LATCH(pool), *last = NULL, *cleared = MEMSET(0, sum, 1, 0);
    for (uint32_t value = 1; value <= 12; value++) {
        last = RUN_WITH(plan, value / 2, AFTER(latch, cleared));
        wanted = 3 * wanted + value / 2;
    }
    lp_plan_release(plan);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_DONE(last);
    EXPECT_EQ(out[0], wanted);
    EXPECT_EQ(out[1], 6);
    EXPECT_EQ(cudasim_calls("cuEventRecord"), 1 + 12);
    EXPECT_EQ(cudasim_calls("cuGraphExecKernelNodeSetParams"), sim.no_graphs ? 0 : 6);
}

static int double_word(void *word) {
    *(uint32_t *)word *= 2;
    return 0;
}

SIM_VARIANTS(steps_see_what_their_parents_wrote_to_the_values, 2) {
    start_either(1);
    lp_plan *plan = new_plan();
    uint32_t *value = plan_words(plan, 1), *out = pinned_words(0, 1);
    lp_cuda_ptr word = device_words(0, 1);
    lp_task *last = SUBMIT(pool, double_word, value, .plan = plan);
    last = UPLOAD(0, word, value, 1, AFTER(last), .plan = plan);
    last = ADD(0, word, 1, value, AFTER(last), .plan = plan);
    last = DOWNLOAD(0, value, word, 1, AFTER(last), .plan = plan);
    last = ADD(0, word, 1, value, AFTER(last), .plan = plan);
    DOWNLOAD(0, out, word, 1, AFTER(last), .plan = plan);
    for (uint32_t run = 1; run < 4; run++) {
        EXPECT_DONE(RUN_WITH(plan, run));
        EXPECT_EQ(*out, 8 * run);
    }
    lp_plan_release(plan);
}

SIM_TEST(a_lone_step_reads_the_values_too_and_needs_no_graph) {
    start(1);
    lp_plan *plan = new_plan();
    uint32_t *value = plan_words(plan, 1), *out = pinned_words(0, 1);
    lp_cuda_ptr word = device_words(0, 1);
    lp_task *last = UPLOAD(0, word, value, 1, .plan = plan);
    last = SUBMIT(pool, double_word, value, AFTER(last), .plan = plan);
    ADD(0, word, 1, value, AFTER(last), .plan = plan);
    for (uint32_t run = 1; run < 4; run++) {
        EXPECT_DONE(DOWNLOAD(0, out, word, 1, AFTER(RUN_WITH(plan, run))));
        EXPECT_EQ(*out, 3 * run);
    }
    EXPECT_EQ(cudasim_calls("cuGraphCreate"), 0);
    lp_plan_release(plan);
}

SIM_TEST(memory_that_the_application_pinned_is_copied_inside_the_graph) {
    start(1);
    lp_cuda_ptr words = device_words(0, WORDS);
    CUcontext context;
    uint32_t *out;
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent(context) ||
              cuMemAllocHost((void **)&out, BYTES));
    lp_plan *plan = new_plan();
    DOWNLOAD(0, out, words, WORDS, AFTER(IOTA(0, words, WORDS, 5, .plan = plan)), .plan = plan);
    EXPECT_DONE(RUN(plan));
    EXPECT(is_series(out, WORDS, 5, 1));
    EXPECT_EQ(cudasim_calls("cuGraphAddMemcpyNode"), 1);
    lp_plan_release(plan);
    EXPECT_OK(cuMemFreeHost(out) || cuCtxPopCurrent(&context) || cuDevicePrimaryCtxRelease(0));
}

/* ---- Callbacks ---- */

typedef struct filling {
    lp_cuda_ptr words;
    uint32_t value;
} filling;

static counter fill_calls;

/* It spoils its argument, which the next run must not see. */
static int fill_words(void *arg, int device, lp_cuda_stream stream) {
    filling *fill = arg;
    EXPECT_EQ(device, 0);
    fill_calls++;
    return (int)cuMemsetD32Async(fill->words, fill->value++, WORDS, stream);
}

SIM_VARIANTS(a_callback_is_captured_only_if_it_is_declared_safe, 4) {
    bool capturable = variant / 2;
    start_either(1);
    fill_calls = 0;
    lp_plan *plan = new_plan();
    uint32_t *out = pinned_words(0, WORDS);
    filling fill = {device_words(0, WORDS), 9};
    lp_task *last = IOTA(0, fill.words, WORDS, 0, .plan = plan);
    last = CALLBACK(0, fill_words, &fill, AFTER(last), .arg_size = sizeof fill, .plan = plan,
                    .capturable = capturable);
    last = AFFINE(0, fill.words, fill.words, WORDS, 2, 0, AFTER(last), .plan = plan);
    DOWNLOAD(0, out, fill.words, WORDS, AFTER(last), .plan = plan);
    for (int run = 0; run < 3; run++) {
        EXPECT_DONE(RUN(plan));
        EXPECT(is_series(out, WORDS, 18, 0));
    }
    bool as_graph = capturable && !sim.no_graphs;
    EXPECT_EQ(fill_calls, as_graph ? 1 : 3);
    EXPECT_EQ(LAUNCHES, as_graph ? 3 : 0);
    EXPECT_EQ(cudasim_calls("cuEventRecord"), 3);
    lp_plan_release(plan);
}

SIM_TEST(a_callback_that_gets_the_values_is_called_in_every_run) {
    start(1);
    lp_plan *plan = new_plan();
    uint32_t *out = pinned_words(0, WORDS);
    filling fill = {device_words(0, WORDS), 0};
    void *values;
    EXPECT_OK(lp_plan_values(plan, sizeof fill, &values));
    lp_task *last =
        CALLBACK(0, fill_words, values, .arg_size = sizeof fill, .plan = plan, .capturable = 1);
    DOWNLOAD(0, out, fill.words, WORDS, AFTER(last), .plan = plan);
    for (; fill.value < 3; fill.value++) {
        EXPECT_OK(lp_plan_submit_values(plan, &fill, sizeof fill, NULL, &last));
        EXPECT_DONE(keep(last));
        EXPECT(is_series(out, WORDS, fill.value, 0));
    }
    lp_plan_release(plan);
}

static void count_cleanup(void *arg, int status) {
    EXPECT_OK(status);
    ++*(counter *)arg;
}

SIM_TEST(each_step_of_a_batch_has_its_cleanup_in_every_run) {
    start(1);
    lp_plan *plan = new_plan();
    counter first = 0, calls_and_cleanups = 0, last = 0;
    lp_task *step = NOTHING(0, .cleanup = count_cleanup, .cleanup_arg = &first, .plan = plan);
    step = CALLBACK(0, count_enqueue, &calls_and_cleanups, AFTER(step), .cleanup = count_cleanup,
                    .plan = plan);
    NOTHING(0, AFTER(step), .cleanup = count_cleanup, .cleanup_arg = &last, .plan = plan);
    RUN(plan);
    EXPECT_DONE(RUN(plan));
    EXPECT(first == 2 && calls_and_cleanups == 4 && last == 2);
    lp_plan_release(plan);
}

/* ---- Buffers, and any device ---- */

static int add_one_on_host(void *arg) {
    const word_buffer *words = arg;
    for (uint32_t i = 0; i < words->count; i++)
        words->host[i]++;
    return 0;
}

SIM_VARIANTS(buffers_follow_steps_over_devices_and_the_host, 8) {
    start_either(3);
    lp_plan *plan = new_plan();
    word_buffer a = new_words("a", WORDS, 0), b = new_words("b", WORDS, 0);
    lp_task *last = MAP(0, b, a, 1, 1, .plan = plan);
    last = MAP(0, a, b, 1, 2, AFTER(last), .plan = plan);
    last = MAP(1, b, a, 1, 4, AFTER(last), .plan = plan);
    last = ON_HOST(add_one_on_host, &b, USING(b, LP_CUDA_READ_WRITE), AFTER(last), .plan = plan);
    last = MAP(ANY, b, b, 1, 16, AFTER(last), .plan = plan);
    last = MAP(ANY, a, b, 1, 32, AFTER(last), .plan = plan);
    ON_HOST(NULL, NULL, USING(a, LP_CUDA_READ), AFTER(last), .plan = plan);
    lp_cuda_buffer_release(a.buffer);
    lp_cuda_buffer_release(b.buffer);
    lp_cuda_module_release(module);
    for (uint32_t run = 1; run < 5; run++) {
        EXPECT_DONE(RUN(plan));
        EXPECT(is_series(a.host, WORDS, 56 * run, 1));
    }
    EXPECT_EQ(LAUNCHES, sim.no_graphs ? 0 : 2 * 4);
    EXPECT_EQ(log_lines_with(""), 0);
    lp_plan_release(plan);
    for (int device = 0; device < 3; device++)
        EXPECT_CUDA(lp_cuda_trim(cuda, device));
    EXPECT_EQ(STATS(CUDASIM_ALL).modules + STATS(CUDASIM_ALL).device_bytes, 0);
}

static int fill_buffer(void *arg, int device, lp_cuda_stream stream) {
    const word_buffer *words = arg;
    char thread[16];
    EXPECT_OK(prctl(PR_GET_NAME, thread));
    EXPECT_TEXT(thread, "lp-gpu-submit");
    fill_calls++;
    return (int)cuMemsetD32Async(lp_cuda_buffer_address(words->buffer, device), 5, WORDS, stream);
}

/* A large buffer evicts the plan's, and a small one then takes their place. */
SIM_VARIANTS(a_graph_follows_buffers_that_have_moved, 2) {
    sim.device[0].memory_mib = 1;
    start(1);
    fill_calls = 0;
    lp_plan *plan = new_plan();
    word_buffer a = new_words("a", WORDS, 0), b = new_words("b", WORDS, 0);
    lp_task *last = variant ? CALLBACK(0, fill_buffer, &a, USING(a, LP_CUDA_WRITE), .plan = plan,
                                       .capturable = 1)
                            : MAP(0, a, a, 0, 5, .plan = plan);
    last = MAP(0, b, a, 2, 0, AFTER(last), .plan = plan);
    EXPECT(words_are(b, 10, 0, RUN(plan)) && words_are(a, 5, 0, NULL));
    word_buffer large = new_words("large", MIB / sizeof(uint32_t), 0);
    EXPECT_DONE(CALLBACK(0, NULL, NULL, USING(large, LP_CUDA_READ)));
    lp_cuda_buffer_release(large.buffer);
    EXPECT_CUDA(lp_cuda_trim(cuda, 0));
    device_words(0, WORDS);
    EXPECT_DONE(ON_HOST(add_one_on_host, &b, USING(b, LP_CUDA_READ_WRITE)));
    EXPECT(words_are(b, 10, 0, RUN(plan)));
    EXPECT_EQ(fill_calls, 2 * variant);
    EXPECT_EQ(cudasim_calls("cuGraphInstantiateWithFlags"), 1 + variant);
    EXPECT(variant || cudasim_calls("cuGraphExecKernelNodeSetParams") == 2);
    lp_plan_release(plan);
}

/* The buffer is back in place before the run, whose starter would then launch the graph itself. */
SIM_TEST(a_callback_is_captured_again_only_on_the_managers_thread) {
    sim.device[0].memory_mib = 1;
    start(1);
    fill_calls = 0;
    lp_plan *plan = new_plan();
    word_buffer a = new_words("a", WORDS, 0);
    CALLBACK(0, fill_buffer, &a, USING(a, LP_CUDA_WRITE), AFTER(NOTHING(0, .plan = plan)),
             .plan = plan, .capturable = 1);
    EXPECT(words_are(a, 5, 0, RUN(plan)));
    word_buffer large = new_words("large", MIB / sizeof(uint32_t), 0);
    EXPECT_DONE(CALLBACK(0, NULL, NULL, USING(large, LP_CUDA_READ)));
    lp_cuda_buffer_release(large.buffer);
    EXPECT_CUDA(lp_cuda_trim(cuda, 0));
    device_words(0, WORDS);
    EXPECT_DONE(MAP(0, a, a, 1, 1));
    AWAIT(lp__load(&cuda->gpus[0].submit_asleep, LP_RELAXED));
    EXPECT(words_are(a, 5, 0, RUN(plan)));
    EXPECT_EQ(fill_calls, 2);
    lp_plan_release(plan);
}

/* Both gates must be running for either to be opened. */
SIM_TEST(chains_for_any_device_are_batches_and_a_fan_of_them_spreads) {
    start(2);
    lp_plan *plan = new_plan();
    lp_task *root = NOTHING(ANY, .plan = plan);
    for (int gate = 0; gate < 2; gate++)
        NOTHING(ANY, AFTER(GATE(ANY, gate, AFTER(root), .plan = plan)), .plan = plan);
    lp_task *run = RUN(plan);
    cudasim_await_calls("cuGraphLaunch", 2);
    EXPECT(STATS(0).pending > 0 && STATS(1).pending > 0);
    cudasim_open_gate(0);
    cudasim_open_gate(1);
    EXPECT_DONE(run);
    lp_plan_release(plan);
}

SIM_TEST(a_batch_for_any_device_passes_over_one_that_has_no_binary) {
    sim.device[0].arch = 90;
    start(2);
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_cubin, kernels_cubin_size, NULL, &module));
    lp_plan *plan = new_plan();
    NOTHING(ANY, AFTER(NOTHING(ANY, .plan = plan)), .plan = plan);
    for (int run = 0; run < 3; run++)
        EXPECT_DONE(RUN(plan));
    EXPECT_EQ(STATS(1).kernels, 6);
    lp_plan_release(plan);
}

SIM_TEST(a_plan_with_gpu_steps_can_be_a_step_of_another) {
    start(1);
    lp_plan *inner = new_plan(), *outer = new_plan();
    NOTHING(0, AFTER(NOTHING(0, .plan = inner)), .plan = inner);
    NOTHING(0, AFTER(RUN(inner, AFTER(RUN(inner, .plan = outer)), .plan = outer)), .plan = outer);
    lp_plan_release(inner);
    EXPECT_DONE(RUN(outer));
    EXPECT_EQ(STATS(0).kernels, 5);
    lp_plan_release(outer);
}

SIM_VARIANTS(the_plan_and_the_manager_may_have_different_pools, 4) {
    pool = new_shaped_pool(variant % 2 ? NO_WORKERS : TWO_THREADS);
    start(2);
    lp_plan *plan;
    EXPECT_OK(lp_plan_create(new_shaped_pool(variant / 2 ? NO_WORKERS : TWO_THREADS), &plan));
    word_buffer words = ordered_words("words", WORDS, 0);
    MAP(0, words, words, 1, 1, .plan = plan);
    MAP(0, words, words, 1, 1, .plan = plan);
    ON_HOST(add_one_on_host, &words, USING(words, LP_CUDA_READ_WRITE), .plan = plan);
    MAP(1, words, words, 1, 1, .plan = plan);
    RUN(plan);
    RUN(plan);
    lp_plan_release(plan);
    EXPECT(words_are(words, 8, 1, NULL));
}

/* ---- Costs ---- */

typedef enum change { NOTHING_CHANGES, ONE_ARGUMENT, AN_UPLOAD, ALL_ARGUMENTS, CHANGES } change;

static lp_plan *record_chain(change what) {
    static const uint32_t one = 1;
    lp_plan *plan = new_plan();
    uint32_t *value = plan_words(plan, 1);
    lp_cuda_ptr words = device_words(0, WORDS);
    lp_task *last = what == AN_UPLOAD ? UPLOAD(0, words, value, 1, .plan = plan) : NULL;
    for (int i = what == AN_UPLOAD; i < STEPS; i++) {
        bool varies = what == ALL_ARGUMENTS || (what == ONE_ARGUMENT && i == 0);
        last = ADD(0, words, WORDS, varies ? value : &one, AFTER(last), .plan = plan);
    }
    return plan;
}

static void run_and_forget(lp_plan *plan, uint32_t first, uint32_t count) {
    for (uint32_t value = first; value < first + count; value++) {
        lp_task *run;
        EXPECT_OK(lp_plan_submit_values(plan, &value, sizeof value, NULL, &run));
        EXPECT_OK(wait_and_release(run));
    }
}

static uint64_t calls_but_polls(void) {
    return cudasim_calls(NULL) - cudasim_calls("cuEventQuery");
}

/* Here the manager's threads make all calls, and each enters the context once in its life. */
SIM_VARIANTS(a_run_takes_a_launch_and_an_event_and_a_call_for_each_changed_kernel, CHANGES) {
    enum { RUNS = 20, ENTERING = 2 };
    static const uint64_t calls[CHANGES] = {2, 3, 2, 2 + STEPS};
    settings.background_only = 1;
    start(1);
    lp_plan *plan = record_chain(variant);
    run_and_forget(plan, 0, 2);
    uint64_t before = calls_but_polls();
    run_and_forget(plan, 2, RUNS);
    EXPECT_GE(calls_but_polls() - before, RUNS * calls[variant]);
    EXPECT_LE(calls_but_polls() - before, RUNS * calls[variant] + ENTERING);
    lp_plan_release(plan);
}

/* A thread may get its heap of records late, but only once. */
SIM_VARIANTS(runs_allocate_nothing, 4) {
    enum { THREADS = 4 };
    sim.no_graphs = variant % 2;
    sim.max_delay_us = -1;
    start(1);
    lp_plan *plan = variant < 2 ? record_chain(AN_UPLOAD) : new_plan();
    if (variant >= 2) {
        word_buffer words = ordered_words("words", WORDS, 0);
        plan_words(plan, 1);
        for (int i = 0; i < 3; i++)
            MAP(0, words, words, 1, 1, .plan = plan);
        ON_HOST(succeed, NULL, USING(words, LP_CUDA_READ), .plan = plan);
    }
    run_and_forget(plan, 0, 10);
    long before = host_allocations;
    run_and_forget(plan, 10, 50);
    EXPECT_LE(host_allocations - before, THREADS);
    lp_plan_release(plan);
}

SUITE("cuda plans")
