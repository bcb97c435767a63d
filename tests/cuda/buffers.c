/* Buffers that follow tasks. */
#include "cuda/support/following.h"
#include "cuda/support/sim.h"

#include <cuda.h>

enum { WORDS = 64, BIG = 100 * 1024 }; /* two big ones fit a device of 1 MiB, and three do not */

static lp_task *read_on(int device, word_buffer what, lp_task *after) {
    return CALLBACK(device, NULL, NULL, USING(what, LP_CUDA_READ), AFTER(after));
}

static int add_ten(void *arg) {
    const word_buffer *what = arg;
    for (uint32_t i = 0; i < what->count; i++)
        what->host[i] += 10;
    return 0;
}

static int fill_with_sevens(void *arg, int device, lp_cuda_stream stream) {
    const word_buffer *what = arg;
    lp_cuda_ptr address = lp_cuda_buffer_address(what->buffer, device);
    return (int)cuMemsetD32Async(address, 7, what->count, stream);
}

/* ---- Following ---- */

SIM_VARIANTS(a_scene_is_uploaded_once_for_each_device, 4) {
    enum { DEVICES = 4, FRAMES = 40 };
    start_shuffled(DEVICES);
    word_buffer scene = new_words("scene", WORDS, 0), frames[FRAMES];
    lp_task *rendered[FRAMES];
    for (uint32_t i = 0; i < FRAMES; i++) {
        frames[i] = new_words("frame", WORDS, 0);
        rendered[i] = MAP(i < DEVICES ? (int)i : ANY, frames[i], scene, 2, i);
    }
    for (uint32_t i = 0; i < FRAMES; i++)
        EXPECT(words_are(frames[i], i, 2, rendered[i]));
    EXPECT(words_are(scene, 0, 1, NULL));
    for (int d = 0; d < DEVICES; d++)
        EXPECT_EQ(STATS(d).uploads, 1);
    EXPECT_EQ(STATS(CUDASIM_ALL).downloads, FRAMES);
    EXPECT_EQ(STATS(CUDASIM_ALL).copies, 0);
}

SIM_VARIANTS(a_writer_on_a_device_or_the_host_invalidates_the_other_copies, 6) {
    settings.max_pinned = variant % 3 == 2; /* then nothing can be staged */
    start_shuffled(3);
    word_buffer data = new_words("data", WORDS, 0), seen = new_words("seen", WORDS, 0);
    lp_task *last = read_on(2, data, read_on(1, data, NULL));
    last = MAP(1, data, data, 3, 1, AFTER(MAP(0, data, data, 2, 0, AFTER(last))));
    last = MAP(2, seen, data, 1, 0, AFTER(last));
    EXPECT(words_are(seen, 1, 6, last));
    last = ON_HOST(add_ten, &data, USING(data, LP_CUDA_READ_WRITE), AFTER(last));
    EXPECT(words_are(seen, 11, 6, MAP(2, seen, data, 1, 0, AFTER(last))));
    EXPECT_EQ(log_lines_with("cannot be pinned"), settings.max_pinned);
}

SIM_TEST(a_callback_gets_the_address_and_a_pure_writer_brings_nothing) {
    start(2);
    word_buffer data = new_words("data", WORDS, 0), scratch = {.count = WORDS};
    EXPECT_CUDA(lp_cuda_buffer_create(cuda, NULL, WORDS * sizeof(uint32_t), NULL, &scratch.buffer));
    EXPECT_EQ(lp_cuda_buffer_address(scratch.buffer, 0), 0);
    lp_task *filled = CALLBACK(0, fill_with_sevens, &scratch, USING(scratch, LP_CUDA_WRITE));
    EXPECT(words_are(data, 8, 0, MAP(1, data, scratch, 1, 1, AFTER(filled))));
    EXPECT_EQ(STATS(CUDASIM_ALL).uploads, 0);
    EXPECT_EQ(STATS(CUDASIM_ALL).copies, 1);
}

SIM_TEST(a_chain_on_a_resident_buffer_is_enqueued_ahead_at_two_calls_a_kernel) {
    start(2);
    word_buffer data = new_words("data", WORDS, 0);
    lp_task *last = MAP(1, data, data, 1, 0);
    EXPECT_DONE(last);
    uint64_t calls = calls_but_entries() - cudasim_calls("cuEventQuery");
    cudasim_hold(CUDASIM_ALL);
    for (int i = 0; i < 50; i++)
        last = MAP(ANY, data, data, 1, 1, AFTER(last));
    AWAIT(STATS(1).pending == 50);
    cudasim_release(CUDASIM_ALL);
    EXPECT_DONE(last);
    EXPECT_EQ(calls_but_entries() - cudasim_calls("cuEventQuery") - calls, 100);
    EXPECT(words_are(data, 50, 1, last));
}

static int run_mixed_chain(void *arg) {
    word_buffer *data = arg;
    lp_task *last = SUBMIT(pool, add_ten, data);
    for (int i = 0; i < 3; i++) {
        last = MAP(ANY, *data, *data, 1, 1, AFTER(last));
        last = ON_HOST(add_ten, data, USING(*data, LP_CUDA_READ_WRITE), AFTER(last),
                       .arg_size = sizeof *data);
    }
    return lp_wait(MAP(ANY, *data, *data, 2, 0, AFTER(last)));
}

SIM_TEST(a_wait_inside_a_task_runs_the_cpu_prerequisites_even_with_no_workers) {
    pool = new_shaped_pool(NO_WORKERS);
    start(2);
    word_buffer data = new_words("data", WORDS, 0);
    EXPECT_OK(run_as_task(pool, run_mixed_chain, &data));
    EXPECT(words_are(data, 86, 2, NULL));
}

SIM_TEST(destroying_waits_for_host_tasks_whose_buffer_was_released) {
    pool = new_shaped_pool(NO_WORKERS);
    start(1);
    word_buffer data = new_words("data", WORDS, 0);
    ON_HOST(add_ten, &data, USING(data, LP_CUDA_READ_WRITE), AFTER(MAP(0, data, data, 2, 0)));
    lp_cuda_buffer_release(data.buffer);
    EXPECT_CUDA(lp_cuda_destroy(cuda));
    cuda = NULL;
    EXPECT(is_series(data.host, WORDS, 10, 2));
}

SIM_VARIANTS(a_host_task_waits_for_no_backlog_of_another_device, 4) {
    int busy = variant % 2;
    settings.max_in_flight = 1;
    start(2);
    warm_up();
    word_buffer data = new_words("data", WORDS, 0), other = new_words("other", WORDS, 0);
    GATE(busy, 0);
    AWAIT(STATS(busy).pending == 1);
    CALLBACK(busy, NULL, NULL, USING(other, LP_CUDA_WRITE),
             .priority = variant < 2 ? LP_PRIORITY_NORMAL : LP_PRIORITY_HIGH);
    EXPECT(words_are(data, 0, 2, MAP(!busy, data, data, 2, 0)));
    cudasim_open_gate(0);
}

/* ---- Full devices ---- */

/* Like new_words, but with no host memory. It holds sevens once the task is done. */
static lp_task *fill_new_on_device(word_buffer *made) {
    *made = (word_buffer){.count = BIG};
    EXPECT_CUDA(lp_cuda_buffer_create(cuda, NULL, BIG * sizeof(uint32_t), NULL, &made->buffer));
    return CALLBACK(0, fill_with_sevens, made, USING(*made, LP_CUDA_WRITE),
                    .arg_size = sizeof *made);
}

static lp_task *fill_device_for_good(word_buffer *a, word_buffer *b) {
    sim.device[0].memory_mib = 1;
    start(1);
    return CALLBACK(0, NULL, NULL, AFTER(fill_new_on_device(a), fill_new_on_device(b)));
}

SIM_TEST(a_buffer_that_does_not_fit_fails_its_task_and_those_with_no_host_memory_stay) {
    word_buffer a, b;
    lp_task *full = fill_device_for_good(&a, &b);
    word_buffer c = new_words("c", BIG, 3);
    EXPECT_FAILURE(MAP(ANY, c, c, 5, 0, AFTER(full)), LP_ERR_GPU, 2,
                   "buffer \"c\" of 409600 bytes does not fit on GPU 0");
    EXPECT(words_are(c, 3, 1, NULL));
    lp_cuda_buffer_release(a.buffer);
    EXPECT(words_are(c, 14, 0, MAP(0, c, b, 2, 0)));
}

/* A big buffer of which kernels and checks use only the first words, which is much quicker. */
static word_buffer new_big_head(const char *name, uint32_t first) {
    word_buffer made = new_words(name, BIG, first);
    made.count = WORDS;
    return made;
}

/* The caller's memory is not where they go: it need not last while no task uses the buffer. */
SIM_VARIANTS(only_copies_are_spilled_and_come_back_to_a_device_or_the_host, 8) {
    enum { BUFFERS = 5 };
    sim.device[0].memory_mib = sim.device[1].memory_mib = 1;
    start_shuffled(2);
    word_buffer all[BUFFERS];
    lp_task *last[BUFFERS] = {0};
    for (uint32_t i = 0; i < BUFFERS; i++)
        all[i] = new_big_head("state", i);
    for (int round = 0; round < 2; round++)
        for (int i = 0; i < BUFFERS; i++) {
            last[i] = MAP(round * variant % 2 ? ANY : 0, all[i], all[i], 2, 1, AFTER(last[i]));
            if (variant >= 4)
                EXPECT_DONE(last[i]);
        }
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_GE(STATS(0).downloads, BUFFERS - 2);
    for (uint32_t i = 0; i < BUFFERS; i++) {
        EXPECT(is_series(all[i].host, BIG, i, 1));
        memset(all[i].host, 0, BIG * sizeof(uint32_t));
        EXPECT(words_are(all[i], 4 * i + 3, 4, last[i]));
        EXPECT(is_series(all[i].host + WORDS, BIG - WORDS, i + WORDS, 1));
    }
}

SIM_VARIANTS(a_buffer_may_be_written_or_released_while_it_is_being_spilled, 3) {
    sim.device[0].memory_mib = 1;
    start(1);
    word_buffer a = new_big_head("a", 1), b = new_big_head("b", 2), c = new_big_head("c", 3);
    EXPECT_DONE(MAP(0, b, b, 3, 0, AFTER(MAP(0, a, a, 2, 0))));
    cudasim_hold(0);
    lp_task *third = MAP(0, c, c, 5, 0), *last = NULL;
    cudasim_await_calls("cuMemcpyDtoHAsync", 1);
    if (variant == 0)
        lp_cuda_buffer_release(a.buffer);
    else
        last =
            variant == 1 ? MAP(0, a, a, 1, 10) : ON_HOST(add_ten, &a, USING(a, LP_CUDA_READ_WRITE));
    await_enqueued(0, NULL);
    cudasim_release(0);
    EXPECT(words_are(c, 15, 5, third) && words_are(b, 6, 3, NULL));
    EXPECT(variant == 0 || words_are(a, 12, 2, last));
}

SIM_TEST(a_failed_spill_fails_the_task_that_needed_the_room_and_loses_nothing) {
    sim.device[0].memory_mib = 1;
    start(1);
    word_buffer a = new_big_head("a", 1), b = new_big_head("b", 2), c = new_big_head("c", 3);
    EXPECT_DONE(MAP(0, b, b, 3, 0, AFTER(MAP(0, a, a, 2, 0))));
    cudasim_fail("cuMemcpyDtoHAsync", 1, 1, 999);
    EXPECT_FAILURE(MAP(0, c, c, 5, 0), LP_ERR_GPU, 999, "cuMemcpyDtoHAsync");
    EXPECT(words_are(c, 15, 5, MAP(0, c, c, 5, 0)));
    EXPECT(words_are(a, 2, 2, NULL) && words_are(b, 6, 3, NULL));
}

/* `arg` is a counter, which this makes 1 and the test 2. */
static int stall_submit_thread(void *arg, int device, lp_cuda_stream stream) {
    EXPECT_OK(count_enqueue(arg, device, stream));
    await_count(arg, 2);
    return 0;
}

/* The last device's submit thread looks after host tasks, so stalling it makes their copies late.
 */
SIM_TEST(a_task_waits_for_the_room_that_a_submitted_host_reader_will_make) {
    static counter stall;
    sim.device[0].memory_mib = 1;
    start(2);
    warm_up();
    CALLBACK(1, stall_submit_thread, &stall);
    await_count(&stall, 1);
    word_buffer a = new_words("a", BIG, 1), b = new_words("b", BIG, 2), c = new_words("c", BIG, 3);
    lp_task *last = MAP(0, b, b, 3, 0, AFTER(MAP(0, a, a, 2, 0)));
    ON_HOST(NULL, NULL, USING(a, LP_CUDA_READ), AFTER(last));
    EXPECT_DONE(last);
    last = MAP(0, c, c, 5, 0);
    EXPECT_DONE(NOTHING(0)); /* so `last` has found the device full */
    stall++;
    EXPECT(words_are(c, 15, 5, last));
    EXPECT(words_are(a, 2, 2, NULL));
}

SIM_TEST(a_task_waits_for_the_room_that_a_task_behind_it_will_make) {
    static counter stall;
    sim.device[0].memory_mib = 1;
    start(1);
    word_buffer a = new_words("a", BIG, 1), b = new_words("b", BIG, 2), c = new_words("c", BIG, 3);
    EXPECT_DONE(MAP(0, b, b, 3, 0, AFTER(MAP(0, a, a, 2, 0))));
    CALLBACK(0, stall_submit_thread, &stall);
    await_count(&stall, 1);
    lp_task *last = MAP(0, c, c, 5, 0);
    read_on(0, a, NULL);
    lp_cuda_buffer_release(a.buffer);
    stall++;
    EXPECT(words_are(c, 15, 5, last));
}

/* None of them may wait for the others for good. */
SIM_TEST(many_tasks_that_do_not_fit_all_fail) {
    word_buffer a, b;
    lp_task *full = fill_device_for_good(&a, &b), *readers[20];
    word_buffer c = new_words("c", BIG, 3);
    for (size_t i = 0; i < LENGTH(readers); i++)
        readers[i] = read_on(i % 2 ? ANY : 0, c, full);
    for (size_t i = 0; i < LENGTH(readers); i++)
        EXPECT_FAILURE(readers[i], LP_ERR_GPU, 2, "\"c\"");
}

SIM_VARIANTS(more_scenes_than_fit_take_turns, 3) {
    enum { SCENES = 6 };
    sim.device[0].memory_mib = 1;
    start_shuffled(1);
    word_buffer seen[SCENES];
    lp_task *tasks[SCENES];
    for (uint32_t i = 0; i < SCENES; i++) {
        seen[i] = new_words("seen", WORDS, 0);
        tasks[i] = MAP(0, seen[i], new_words("scene", BIG, i), 1, 0);
    }
    for (uint32_t i = 0; i < SCENES; i++)
        EXPECT(words_are(seen[i], i, 1, tasks[i]));
}

SIM_TEST(a_task_moves_on_to_a_device_where_its_buffer_fits) {
    sim.device[0].memory_mib = sim.device[1].memory_mib = 1;
    start(3);
    word_buffer huge = new_words("huge", 3 * BIG, 0);
    EXPECT_FAILURE(read_on(0, huge, NULL), LP_ERR_GPU, 2, "\"huge\"");
    EXPECT_DONE(read_on(ANY, huge, NULL));
    EXPECT_EQ(STATS(2).uploads, 1);
}

SIM_TEST(a_released_buffer_gives_its_memory_back_after_its_tasks) {
    sim.device[0].memory_mib = 1;
    start(1);
    lp_task *last = NULL;
    for (int i = 0; i < 6; i++) {
        word_buffer frame = new_words("frame", BIG, 0);
        last = CALLBACK(0, fill_with_sevens, &frame, USING(frame, LP_CUDA_WRITE), AFTER(last),
                        .arg_size = sizeof frame);
        lp_cuda_buffer_release(frame.buffer);
    }
    EXPECT_DONE(last);
}

/* ---- Failures. Each starts with the only valid copy on device 0. ---- */

static word_buffer written_on_device_0(void) {
    start(2);
    warm_up();
    word_buffer data = new_words("data", WORDS, 0);
    EXPECT_DONE(MAP(0, data, data, 2, 1));
    return data;
}

static int spoil_on_device(void *arg, int device, lp_cuda_stream stream) {
    EXPECT_OK(fill_with_sevens(arg, device, stream));
    return FAILURE;
}

static int spoil_on_host(void *arg) {
    return add_ten(arg) + FAILURE;
}

SIM_VARIANTS(a_writer_that_fails_half_way_loses_nothing, 4) {
    word_buffer data = written_on_device_0();
    lp_cuda_access access = variant % 2 ? LP_CUDA_WRITE : LP_CUDA_READ_WRITE;
    lp_task *writer = variant < 2 ? CALLBACK(1, spoil_on_device, &data, USING(data, access))
                                  : ON_HOST(spoil_on_host, &data, USING(data, access));
    EXPECT_EQ(lp_wait(writer), FAILURE);
    EXPECT(words_are(data, 1, 2, NULL));
    EXPECT(words_are(data, 2, 2, MAP(1, data, data, 1, 1)));
}

SIM_VARIANTS(a_refused_launch_loses_nothing, 2) {
    word_buffer data = written_on_device_0();
    cudasim_fail("cuLaunchKernel", 1, 1, 701);
    EXPECT_FAILURE(MAP(variant, data, data, 0, 0), LP_ERR_GPU, 701, "cuLaunchKernel");
    EXPECT(words_are(data, 1, 2, NULL));
}

SIM_VARIANTS(a_failed_copy_fails_its_task_and_loses_nothing, 2) {
    word_buffer data = written_on_device_0();
    const char *call = variant ? "cuMemcpyDtoHAsync" : "cuMemcpyPeerAsync";
    cudasim_fail(call, 1, 1, 304);
    lp_task *writer = variant ? ON_HOST(never_run, NULL, USING(data, LP_CUDA_READ_WRITE))
                              : MAP(1, data, data, 0, 0);
    EXPECT_FAILURE(writer, LP_ERR_GPU, 304, call);
    EXPECT(words_are(data, 1, 2, read_on(1, data, NULL)));
}

SIM_VARIANTS(a_writer_cancelled_during_its_copy_ends_after_it_and_loses_nothing, 2) {
    word_buffer data = written_on_device_0();
    cudasim_hold(CUDASIM_ALL);
    lp_task *writer = variant ? ON_HOST(never_run, NULL, USING(data, LP_CUDA_READ_WRITE))
                              : MAP(1, data, data, 0, 0);
    AWAIT(STATS(CUDASIM_ALL).pending == 1);
    lp_cancel(writer);
    EXPECT_EQ(lp_wait_timeout(writer, 5 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    cudasim_release(CUDASIM_ALL);
    EXPECT_EQ(lp_wait(writer), LP_ERR_CANCELLED);
    EXPECT(words_are(data, 2, 2, MAP(1, data, data, 1, 1)));
}

SIM_TEST(a_reader_outlives_the_cancelled_one_whose_copy_it_waited_for) {
    word_buffer data = written_on_device_0(), seen = new_words("seen", WORDS, 0);
    cudasim_hold(CUDASIM_ALL);
    lp_task *first = read_on(1, data, NULL);
    AWAIT(STATS(CUDASIM_ALL).pending == 1);
    lp_task *second = MAP(1, seen, data, 1, 0);
    lp_cancel(first);
    cudasim_release(CUDASIM_ALL);
    EXPECT(words_are(seen, 1, 2, second));
}

SIM_TEST(a_fault_during_a_copy_ends_every_task_that_waits_for_it) {
    word_buffer data = written_on_device_0();
    cudasim_fault("cuMemcpyPeerAsync", 1, 700);
    lp_task *readers[] = {read_on(1, data, NULL), read_on(1, data, NULL)};
    for (size_t i = 0; i < LENGTH(readers); i++)
        EXPECT_FAILURE(readers[i], LP_ERR_GPU, 700, "faulted");
}

/* Each step either happens or fails as a whole, so the result tells which did. */
SIM_VARIANTS(whichever_driver_call_fails_the_buffer_has_what_the_successful_writers_made, 2) {
    int failures = 0;
    for (unsigned nth = 1 + (unsigned)variant; nth < 60; nth += 2) {
        word_buffer data = written_on_device_0();
        uint32_t first = 1;
        cudasim_fail(NULL, nth, 1, 304);
        for (int step = 0; step < 4; step++) {
            int status =
                lp_wait(step == 1 ? ON_HOST(add_ten, &data, USING(data, LP_CUDA_READ_WRITE))
                                  : MAP(step == 2 ? ANY : 1, data, data, 1, 10));
            first += status ? 0 : 10;
            failures += status != 0;
        }
        cudasim_clear_injections();
        EXPECT(words_are(data, first, 2, NULL));
        finish();
    }
    EXPECT(failures > 0);
}

SIM_TEST(wrong_uses_are_refused) {
    start(1);
    word_buffer data = new_words("data", WORDS, 0), none = {0}, scratch;
    EXPECT_CUDA(lp_cuda_buffer_create(cuda, NULL, 4, NULL, &scratch.buffer));
#define INVALID(call, part) EXPECT_REFUSAL(call, LP_ERR_INVALID, 0, part)
#define BARRIER(...) lp_cuda_submit(cuda, ANY, NULL, NULL, GPU_OPTIONS(__VA_ARGS__), NULL)
    INVALID(lp_cuda_buffer_create(cuda, data.host, 0, NULL, &none.buffer), "`size` is 0");
    INVALID(BARRIER(USING(none, LP_CUDA_READ)), "uses[0] has no buffer");
    INVALID(BARRIER(.uses = &(lp_cuda_use){.buffer = data.buffer}, .use_count = 1), "`access`");
    INVALID(BARRIER(.use_count = 1), "`uses` is NULL");
    EXPECT_REFUSAL(BARRIER(.use_count = LP_CUDA_MAX_USES + 1), LP_ERR_LIMIT, 0, "MAX_USES");
    INVALID(lp_cuda_submit_host(cuda, NULL, NULL, GPU_OPTIONS(USING(scratch, LP_CUDA_READ)), NULL),
            "no host memory");
    INVALID(lp_cuda_upload(cuda, 0, 1, data.host, 1, GPU_OPTIONS(USING(data, LP_CUDA_READ)), NULL),
            "no uses");
    lp_cuda_launch_config config =
        launch_config("poke", 1, &(lp_cuda_arg)LP_CUDA_BUFFER_ARG(scratch.buffer), 1);
    INVALID(lp_cuda_launch(cuda, ANY, &config, GPU_OPTIONS(USING(data, LP_CUDA_READ)), NULL),
            "no buffer in `uses`");
    config.args = &(lp_cuda_arg){&data.buffer, sizeof(void *)};
    INVALID(lp_cuda_launch(cuda, 0, &config, GPU_OPTIONS(USING(data, LP_CUDA_READ)), NULL),
            "args[0] is a buffer's handle");
    INVALID(BARRIER(USING(data, (lp_cuda_access)(LP_CUDA_RECOVER + 1))), "`access`");
}

SUITE("cuda buffers")
