/* The order of GPU tasks, among themselves and with the pool's. */
#include "cuda/support/sim.h"

#include <cuda.h>

enum { WORDS = 64 };

/* ---- On the GPU ---- */

/* With the devices held and no worker, nothing can finish. So whatever is enqueued got there with
 * no word from the GPU and no help from the pool. */
SIM_TEST(edges_between_gpu_tasks_stay_on_the_gpu) {
    pool = new_shaped_pool(NO_WORKERS);
    start(3);
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(1, WORDS);
    uint32_t *pinned = fill_series(pinned_words(0, WORDS), WORDS, 1),
             *back = pinned_words(1, WORDS);
    warm_up();
    cudasim_hold(CUDASIM_ALL);
    lp_task *first = UPLOAD(0, a, pinned, WORDS);
    lp_task *last = AFFINE(0, a, a, WORDS, 2, 0, AFTER(first));
    last = AFFINE(1, b, b, WORDS, 1, 1, AFTER(COPY(1, b, 0, a, WORDS, AFTER(last))));
    last = DOWNLOAD(1, back, b, WORDS, AFTER(last));
    await_enqueued(2, last);
    EXPECT(lp_task_state(first) != LP_STATE_FINISHED);
    EXPECT_EQ(STATS(CUDASIM_ALL).cross_device_waits, 2);
    cudasim_release(CUDASIM_ALL);
    EXPECT_DONE(last);
    EXPECT(is_series(back, WORDS, 3, 2));
}

SIM_TEST(a_handle_may_replace_its_parents) {
    start(1);
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(0, WORDS);
    uint32_t *host = pinned_words(0, WORDS);
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL), *last[6];
    lp_cuda_task_options after[LENGTH(last)];
    for (size_t i = 0; i < LENGTH(last); i++) {
        last[i] = failed;
        after[i] = (lp_cuda_task_options){.after = &last[i], .after_count = 1};
    }
    lp_cuda_launch_config config = {.kernel = kernel_named("nothing"), .grid = {1}, .block = {1}};
    EXPECT_CUDA(lp_cuda_launch(cuda, 0, &config, &after[0], &last[0]));
    EXPECT_CUDA(lp_cuda_upload(cuda, 0, a, host, 4, &after[1], &last[1]));
    EXPECT_CUDA(lp_cuda_download(cuda, 0, host, a, 4, &after[2], &last[2]));
    EXPECT_CUDA(lp_cuda_copy(cuda, 0, a, 0, b, 4, &after[3], &last[3]));
    EXPECT_CUDA(lp_cuda_submit(cuda, 0, NULL, NULL, &after[4], &last[4]));
    EXPECT_CUDA(lp_cuda_submit_host(cuda, NULL, NULL, &after[5], &last[5]));
    for (size_t i = 0; i < LENGTH(last); i++) {
        EXPECT_EQ(wait_and_release(last[i]), FAILURE);
        last[i] = failed;
        after[i].arg_size = 1;
    }
    EXPECT(lp_cuda_launch(cuda, 0, &config, &after[0], &last[0]) && !last[0]);
    EXPECT(lp_cuda_upload(cuda, 0, a, host, 4, &after[1], &last[1]) && !last[1]);
    EXPECT(lp_cuda_download(cuda, 0, host, a, 4, &after[2], &last[2]) && !last[2]);
    EXPECT(lp_cuda_copy(cuda, 0, a, 0, b, 4, &after[3], &last[3]) && !last[3]);
    EXPECT(lp_cuda_submit(cuda, 0, NULL, NULL, &after[4], &last[4]) && !last[4]);
    EXPECT(lp_cuda_submit_host(cuda, NULL, NULL, &after[5], &last[5]) && !last[5]);
}

SIM_TEST(a_chain_keeps_to_one_stream) {
    start(1);
    lp_task *last = GATE(0, 0);
    for (int i = 0; i < 50; i++)
        last = NOTHING(0, AFTER(last));
    await_enqueued(0, last);
    EXPECT_EQ(STATS(0).stream_waits, 0);
    cudasim_open_gate(0);
}

SIM_TEST(of_many_parents_in_one_stream_only_the_last_is_waited_for) {
    start(2);
    lp_task *chain[20] = {GATE(0, 0)};
    for (size_t i = 1; i < LENGTH(chain); i++)
        chain[i] = NOTHING(0, AFTER(chain[i - 1]));
    lp_cuda_ptr words = device_words(0, WORDS);
    lp_task *filled = IOTA(0, words, WORDS, 0, AFTER(chain[19]));
    lp_task *child = COPY(1, device_words(1, WORDS), 0, words, WORDS,
                          AFTER(chain[3], filled, chain[19], filled, NULL, chain[0]));
    AWAIT(STATS(1).pending + STATS(0).pending == 22);
    EXPECT_EQ(STATS(CUDASIM_ALL).stream_waits, 1);
    cudasim_open_gate(0);
    EXPECT_DONE(child);
}

SIM_TEST(independent_work_passes_a_long_kernel) {
    start(1);
    lp_cuda_ptr words = device_words(0, WORDS);
    uint32_t *host = pinned_words(0, WORDS);
    lp_task *gate = GATE(0, 0);
    EXPECT_DONE(DOWNLOAD(0, host, words, WORDS, AFTER(IOTA(0, words, WORDS, 0))));
    EXPECT(lp_task_state(gate) != LP_STATE_FINISHED);
    cudasim_open_gate(0);
}

/* The simulator flags any two unordered uses of a buffer, so each task follows exactly the tasks
 * that last used its two buffers. */
SIM_VARIANTS(random_graphs_keep_every_edge, 12) {
    enum { DEVICES = 3, BUFFERS = 12 };
    settings.max_in_flight = 1 + variant * variant;
    start_shuffled(DEVICES);
    lp_cuda_ptr buffer[BUFFERS];
    lp_task *user[BUFFERS];
    uint32_t first[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) {
        buffer[i] = device_words(i % DEVICES, WORDS);
        user[i] = IOTA(i % DEVICES, buffer[i], WORDS, first[i] = 1000 * i);
    }
    uint64_t random = variant + 1;
    for (uint32_t step = 0; step < 150; step++) {
        int to = (int)random_below(&random, BUFFERS), from = (int)random_below(&random, BUFFERS);
        if (random_below(&random, 8) == 0)
            user[from] = SUBMIT(pool, succeed, NULL, AFTER(user[from]));
        lp_cuda_task_options options = {AFTER(user[to], user[from]), .priority = step % 5 == 0};
        bool local = to % DEVICES == from % DEVICES;
        user[to] = user[from] =
            local ? affine_task(to % DEVICES, buffer[to], buffer[from], WORDS, 1, step, &options)
                  : copy_task(to % DEVICES, buffer[to], from % DEVICES, buffer[from], WORDS,
                              &options);
        first[to] = first[from] + (local ? step : 0);
    }
    for (int i = 0; i < BUFFERS; i++) {
        uint32_t *host = plain_words(WORDS);
        EXPECT_DONE(DOWNLOAD(i % DEVICES, host, buffer[i], WORDS, AFTER(user[i])));
        EXPECT(is_series(host, WORDS, first[i], 1));
    }
}

/* ---- With the pool ---- */

SIM_TEST(a_cpu_parent_holds_a_task_on_the_host) {
    start(1);
    counter calls = 0;
    lp_task *latch = LATCH(pool);
    lp_task *held = CALLBACK(0, count_enqueue, &calls, AFTER(latch));
    lp_task *behind = CALLBACK(0, count_enqueue, &calls, AFTER(held));
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(calls, 0);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_DONE(behind);
    EXPECT_EQ(calls, 2);
}

SIM_TEST(a_cpu_child_waits_for_completion_and_takes_no_worker_meanwhile) {
    pool = new_shaped_pool(ONE_THREAD);
    start(1);
    counter calls = 0;
    lp_task *gate = GATE(0, 0), *child = SUBMIT(pool, count_call, &calls, AFTER(gate));
    await_enqueued(0, gate);
    await_finished(SUBMIT(pool, succeed, NULL));
    EXPECT_EQ(calls, 0);
    cudasim_open_gate(0);
    await_finished(child);
    EXPECT_EQ(calls, 1);
}

static int run_pipeline_on_two(void *arg) {
    (void)arg;
    run_pipeline((int[]){0, 1}, 2);
    return 0;
}

SIM_VARIANTS(a_wait_inside_a_task_runs_the_cpu_prerequisites_itself, SHAPES) {
    pool = new_shaped_pool(variant);
    start_shuffled(2);
    occupy_workers(pool, variant);
    EXPECT_OK(run_as_task(pool, run_pipeline_on_two, NULL));
}

static counter hold_steps;

static int hold_the_submit_thread(void *arg, int device, lp_cuda_stream stream) {
    (void)arg, (void)device, (void)stream;
    hold_steps++;
    await_count(&hold_steps, 2);
    return 0;
}

/* A poll meets the streams in another order than the chain's. The submit thread is kept from
 * polling too, since two threads that race to complete a parent and its child may leave the child
 * to the pool.
 */
SIM_TEST(a_chain_across_streams_finishes_with_no_worker) {
    pool = new_shaped_pool(NO_WORKERS);
    sim.max_delay_us = -1;
    start(1);
    lp_cuda_ptr words = device_words(0, 4);
    uint32_t *host = fill_series(pinned_words(0, 4), 4, 0);
    warm_up();
    cudasim_hold(0);
    lp_task *last = NOTHING(0);
    for (int i = 0; i < 10; i++) {
        last = AFFINE(0, words, words, 4, 1, 1, AFTER(UPLOAD(0, words, host, 4, AFTER(last))));
        last = DOWNLOAD(0, host, words, 4, AFTER(last));
    }
    CALLBACK(0, hold_the_submit_thread, NULL, AFTER(last));
    await_count(&hold_steps, 1);
    cudasim_release(0);
    await_finished(last);
    EXPECT(is_series(host, 4, 10, 1));
    hold_steps++;
}

SIM_TEST(parents_may_belong_to_other_pools) {
    pool = new_shaped_pool(NO_WORKERS);
    start(1);
    lp_pool *other = new_shaped_pool(NO_WORKERS);
    lp_task *kernel = NOTHING(0, AFTER(SUBMIT(other, succeed, NULL, AFTER(NOTHING(0)))));
    EXPECT_OK(lp_wait(SUBMIT(other, succeed, NULL, AFTER(kernel))));
}

SIM_TEST(groups_and_pool_waits_cover_gpu_tasks) {
    start(1);
    lp_group *group = new_group();
    lp_task *member = SPIN(0, 5, .group = group);
    EXPECT_OK(lp_group_wait(group));
    EXPECT_EQ(lp_task_state(member), LP_STATE_FINISHED);
    lp_task *other = SPIN(0, 5);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(lp_task_state(other), LP_STATE_FINISHED);
}

/* ---- Arguments and priority ---- */

SIM_TEST(kernel_arguments_are_copied_at_submission) {
    start(1);
    lp_cuda_ptr words = device_words(0, WORDS), out = words;
    uint32_t count = WORDS, first = 11, *host = plain_words(WORDS);
    lp_cuda_arg args[] = {LP_CUDA_ARG(out), LP_CUDA_ARG(count), LP_CUDA_ARG(first)};
    lp_task *latch = LATCH(pool);
    lp_task *task =
        launch_task(0, launch_config("iota", WORDS, args, 3), GPU_OPTIONS(AFTER(latch)));
    out = count = first = 0;
    memset(args, 0, sizeof args);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_DONE(DOWNLOAD(0, host, words, WORDS, AFTER(task)));
    EXPECT(is_series(host, WORDS, 11, 1));
}

typedef struct wide {
    _Alignas(64) int mark;
    char bulk[10000];
} wide;

static int mark_copy(void *arg, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    EXPECT_EQ((uintptr_t)arg % 64, 0);
    ((wide *)arg)->mark++;
    return 0;
}

static int final_mark;

static void read_mark(void *arg, int status) {
    final_mark = ((wide *)arg)->mark + status;
}

SIM_TEST(a_callback_and_its_cleanup_share_the_copied_argument) {
    start(1);
    wide original = {.mark = 5};
    EXPECT_DONE(CALLBACK(0, mark_copy, &original, AFTER(NOTHING(0)), .arg_size = sizeof original,
                         .cleanup = read_mark));
    EXPECT_EQ(original.mark, 5);
    EXPECT_EQ(final_mark, 6);
}

static counter turns;

static int note_turn(void *arg, int device, lp_cuda_stream stream) {
    (void)device;
    int *seen = arg;
    seen[0] = (int)turns++;
    return (int)cuStreamGetPriority(stream, &seen[1]);
}

SIM_TEST(a_high_priority_goes_first_and_on_an_urgent_stream) {
    settings.max_in_flight = 1;
    start(1);
    int normal[2], high[2];
    GATE(0, 0);
    AWAIT(STATS(0).pending == 1);
    lp_task *early = CALLBACK(0, note_turn, normal);
    lp_task *late = CALLBACK(0, note_turn, high, .priority = LP_PRIORITY_HIGH);
    cudasim_open_gate(0);
    EXPECT_DONE(early);
    EXPECT_DONE(late);
    EXPECT(high[0] < normal[0] && high[1] < normal[1]);
}

SIM_TEST(a_long_chain_does_not_starve_a_later_task) {
    settings.max_in_flight = 2;
    start(1);
    int seen[2];
    lp_task *last = GATE(0, 0);
    for (int i = 0; i < 100; i++)
        last = CALLBACK(0, count_enqueue, &turns, AFTER(last));
    lp_task *later = CALLBACK(0, note_turn, seen);
    cudasim_open_gate(0);
    EXPECT_DONE(later);
    /* The submit thread reads new tasks once for each 32 that it enqueues. */
    EXPECT_LE(seen[0], 3 + 32);
}

SUITE("cuda edges")
