/* Tasks that may run on any device. */
#include "cuda/support/following.h"
#include "cuda/support/sim.h"

#include <cuda.h>

static counter taken[CUDASIM_MAX_DEVICES], taken_in_all;

static int note_device(void *arg, int device, lp_cuda_stream stream) {
    (void)stream;
    if (arg)
        *(int *)arg = device;
    taken[device]++;
    taken_in_all++;
    return 0;
}

static int device_given(const lp_cuda_task_options *options) {
    int device = -1;
    EXPECT_DONE(callback_task(ANY, note_device, &device, options));
    return device;
}
#define DEVICE_GIVEN(...) device_given(GPU_OPTIONS(__VA_ARGS__))

/* ---- Spreading ---- */

SIM_VARIANTS(many_tasks_all_finish_and_use_every_one_of_eleven_devices, 2) {
    lp_task *tasks[256];
    start_shuffled(11);
    warm_up();
    cudasim_hold(CUDASIM_ALL);
    for (size_t i = 0; i < LENGTH(tasks); i++)
        tasks[i] = NOTHING(ANY);
    cudasim_release(CUDASIM_ALL);
    for (size_t i = 0; i < LENGTH(tasks); i++)
        EXPECT_DONE(tasks[i]);
    for (int device = 0; device < 11; device++)
        EXPECT(STATS(device).kernels > 1);
    EXPECT_EQ(STATS(CUDASIM_ALL).kernels, 11 + LENGTH(tasks));
}

enum { RACE_TASKS = 1000, SLOW_COST = 4 };
static lp_cuda_ptr cells[CUDASIM_MAX_DEVICES];
static uint32_t *word;

/* Its work is one upload, which the simulator counts. */
static int enqueue_held_work(void *arg, int device, lp_cuda_stream stream) {
    cudasim_hold(device);
    EXPECT_OK(cuMemcpyHtoDAsync(cells[device] + (size_t)taken[device] * sizeof *word, word,
                                sizeof *word, stream));
    return note_device(arg, device, stream);
}

static long worked(int device) {
    return (long)STATS(device).uploads;
}

static long cost(int device) {
    return device == 0 ? SLOW_COST : 1;
}

static bool out_of_work(int device) {
    return taken_in_all == RACE_TASKS && taken[device] == worked(device);
}

/* The device whose task would end first in simulated time, or -1. */
static int next_to_finish(int devices) {
    int next = -1;
    for (int d = 0; d < devices; d++)
        if (!out_of_work(d) &&
            (next < 0 || (worked(d) + 1) * cost(d) < (worked(next) + 1) * cost(next)))
            next = d;
    return next;
}

/* The test is the clock: a device works only when it is its turn, however loaded the machine is. */
SIM_VARIANTS(a_device_four_times_slower_leaves_the_schedule_within_15_percent_of_the_best, 3) {
    int devices = (int[]){2, 4, 11}[variant];
    sim.max_delay_us = -1;
    start(devices);
    warm_up();
    word = pinned_words(0, 1);
    for (int d = 0; d < devices; d++)
        cells[d] = device_words(d, RACE_TASKS);
    for (int i = 0; i < RACE_TASKS; i++)
        EXPECT_CUDA(lp_cuda_submit(cuda, ANY, enqueue_held_work, NULL, NULL, NULL));
    for (int d; (d = next_to_finish(devices)) >= 0;) {
        long had = taken[d], done = worked(d);
        cudasim_release(d);
        AWAIT(taken[d] > had || worked(d) > done || out_of_work(d));
    }
    cudasim_release(CUDASIM_ALL);
    long best = 0, end = 0;
    while (best * (devices - 1) + best / SLOW_COST < RACE_TASKS)
        best++;
    for (int d = 0; d < devices; d++)
        end = worked(d) * cost(d) > end ? worked(d) * cost(d) : end;
    EXPECT_LE(end * 100, best * 115);
}

SIM_TEST(a_chain_stays_on_one_device_and_a_fan_spreads) {
    start(3);
    warm_up();
    cudasim_hold(CUDASIM_ALL);
    lp_task *last = NOTHING(1);
    for (int i = 0; i < 20; i++)
        last = CALLBACK(ANY, note_device, NULL, AFTER(last));
    await_count(&taken_in_all, 20);
    EXPECT_EQ(taken[1], 20);
    for (int i = 0; i < 5; i++)
        CALLBACK(ANY, note_device, NULL, AFTER(last));
    await_count(&taken_in_all, 25);
    EXPECT(taken[0] == 2 && taken[2] == 2);
    cudasim_release(CUDASIM_ALL);
}

/* ---- Choosing ---- */

SIM_TEST(the_device_is_chosen_only_after_the_cpu_parents) {
    start(2);
    warm_up();
    lp_task *parent;
    int device = -1;
    EXPECT_OK(lp_submit_manual(pool, NULL, NULL, NULL, &parent));
    lp_task *task = CALLBACK(ANY, note_device, &device, AFTER(keep(parent)));
    GATE(0, 0);
    AWAIT(STATS(0).pending == 1);
    EXPECT_OK(lp_complete(parent, 0));
    EXPECT_DONE(task);
    EXPECT_EQ(device, 1);
    cudasim_open_gate(0);
}

SIM_TEST(a_task_waits_for_whichever_device_has_room_first) {
    settings.max_in_flight = 1;
    start(3);
    warm_up();
    for (int d = 0; d < 3; d++)
        GATE(d, d);
    AWAIT(STATS(CUDASIM_ALL).pending == 3);
    int normal = -1, urgent = -1;
    lp_task *first = CALLBACK(ANY, note_device, &normal);
    CALLBACK(ANY, note_device, &urgent, .priority = LP_PRIORITY_HIGH);
    EXPECT_EQ(taken_in_all, 0);
    cudasim_open_gate(1);
    EXPECT_DONE(first);
    EXPECT(normal == 1 && urgent == 1);
    cudasim_open_gate(0);
    cudasim_open_gate(2);
}

SIM_VARIANTS(the_device_that_has_the_data_is_preferred, 3) {
    start(3);
    word_buffer small = new_words("small", 4, 0), large = new_words("large", 64, 0);
    EXPECT_DONE(MAP((variant + 1) % 3, small, small, 1, 1));
    EXPECT_DONE(MAP(variant, large, large, 1, 1));
    lp_cuda_use both[] = {{small.buffer, LP_CUDA_READ}, {large.buffer, LP_CUDA_READ}};
    EXPECT_EQ(DEVICE_GIVEN(USING(small, LP_CUDA_READ)), (variant + 1) % 3);
    EXPECT_EQ(DEVICE_GIVEN(.uses = both, .use_count = 2), variant);
}

static void start_unlike(void) {
    sim.device[0] = (cudasim_device){.arch = 90, .compute_mode = 2, .memory_mib = 4096};
    sim.device[1] = (cudasim_device){.max_threads = 256, .watchdog = 1};
    sim.device[2] = (cudasim_device){.max_threads = 256, .memory_mib = 2048};
    sim.device[3] = (cudasim_device){.arch = 89};
    start(4);
}

SIM_TEST(needs_and_shape_narrow_the_choice) {
    start_unlike();
    EXPECT_EQ(DEVICE_GIVEN(), 2); /* the first that is neither prohibited nor has a watchdog */
    EXPECT_EQ(DEVICE_GIVEN(.min_capability = 80), 3);
    EXPECT_EQ(DEVICE_GIVEN(.min_memory = 2048 * MIB), 2);
    lp_cuda_launch_config wide = {.kernel = kernel_named("nothing"), .grid = {1}, .block = {512}};
    EXPECT_DONE(launch_task(ANY, wide, NULL));
    EXPECT_EQ(STATS(3).kernels, 1);
}

SIM_TEST(tasks_that_need_a_busy_device_hold_up_no_others) {
    start_unlike();
    for (int i = 0; i < 50; i++)
        GATE(ANY, 0, .min_capability = 80);
    EXPECT_EQ(DEVICE_GIVEN(), 2);
    cudasim_open_gate(0);
}

SIM_TEST(a_task_that_no_device_could_run_is_refused_with_the_reasons) {
    start_unlike();
    lp_cuda_launch_config fine = launch_config("nothing", 1, NULL, 0), config = fine;
#define REFUSED(device, part, ...)                                                                 \
    EXPECT_REFUSAL(lp_cuda_launch(cuda, device, &config, GPU_OPTIONS(__VA_ARGS__), NULL),          \
                   LP_ERR_LIMIT, 0, part)
    REFUSED(ANY, "no GPU can run the task: min_capability is 90", .min_capability = 90);
    REFUSED(ANY, "GPU 2 has 75; min_memory is 2147483648, and GPU 3", .min_capability = 80,
            .min_memory = 2048 * MIB);
    REFUSED(1, "GPU 1 has 75", .min_capability = 80);
    config.block[0] = 512;
    REFUSED(ANY, "GPU 2 takes 256 at most", .min_memory = 2048 * MIB);
    config = fine;
    config.grid[1] = 1 << 20;
    REFUSED(ANY, "grid[1]");
    config = fine;
    config.shared = MIB;
    REFUSED(ANY, "`shared`");
    config.grid[0] = 0;
    EXPECT_REFUSAL(lp_cuda_launch(cuda, ANY, &config, NULL, NULL), LP_ERR_INVALID, 0, "grid[0]");
    EXPECT_REFUSAL(lp_cuda_upload(cuda, ANY, 1, &config, 1, NULL, NULL), LP_ERR_INVALID, 0,
                   "names its device");
}

/* ---- Trouble ---- */

SIM_TEST(a_device_that_cannot_be_opened_or_lacks_the_binary_passes_its_tasks_on) {
    sim.device[0].taken = 1;
    sim.device[1].arch = 89;
    start(3);
    EXPECT_CUDA(lp_cuda_module_create(cuda, kernels_cubin, kernels_cubin_size, NULL, &module));
    lp_task *tasks[30];
    for (size_t i = 0; i < LENGTH(tasks); i++)
        tasks[i] = NOTHING(ANY);
    for (size_t i = 0; i < LENGTH(tasks); i++)
        EXPECT_DONE(tasks[i]);
    EXPECT_EQ(STATS(2).kernels, LENGTH(tasks));
    EXPECT_FAILURE(NOTHING(ANY, .min_capability = 89), LP_ERR_GPU, 209, "NO_BINARY_FOR_GPU");
}

SIM_VARIANTS(tasks_that_wait_for_a_device_end_after_a_cancel_or_a_fault, 2) {
    start(2);
    warm_up();
    cudasim_hold(CUDASIM_ALL);
    lp_group *group = new_group();
    lp_task *last = NULL;
    for (int i = 0; i < 100; i++)
        last = NOTHING(ANY, .group = group);
    AWAIT(STATS(0).pending > 0 && STATS(1).pending > 0);
    for (int d = 0; d < 2 && variant; d++)
        cudasim_fault_now(d, 700);
    if (!variant)
        lp_group_cancel(group);
    cudasim_release(CUDASIM_ALL);
    EXPECT_EQ(lp_wait(last), variant ? LP_ERR_GPU : LP_ERR_CANCELLED);
    EXPECT_LE(STATS(CUDASIM_ALL).kernels, 20);
}

SUITE("cuda placement")
