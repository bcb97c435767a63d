/* Bad input gets a reason, and changes nothing. */
#include "cuda/support/sim.h"

#define INVALID(call, part) EXPECT_REFUSAL(call, LP_ERR_INVALID, 0, part)
#define PAST_LIMIT(call, part) EXPECT_REFUSAL(call, LP_ERR_LIMIT, 0, part)

static lp_task *out;

static int try_launch(lp_cuda_launch_config config) {
    config.kernel = kernel_named("nothing");
    out = (lp_task *)&config;
    int status = lp_cuda_launch(cuda, 0, &config, GPU_OPTIONS(.cleanup = never_clean), &out);
    EXPECT(out == NULL);
    return status;
}

#define LAUNCH(...) try_launch((lp_cuda_launch_config){__VA_ARGS__})
#define BARRIER(...) lp_cuda_submit(cuda, 0, NULL, NULL, GPU_OPTIONS(__VA_ARGS__), NULL)

SIM_TEST(managers_and_devices) {
    INVALID(lp_cuda_create(NULL, NULL, NULL), "`out`");
    PAST_LIMIT(lp_cuda_create(NULL, &(lp_cuda_options){.max_in_flight = 4097}, &cuda), "4096");
    INVALID(lp_cuda_devices(NULL), "NULL");
    INVALID(BARRIER(0), "NULL");
    start(2);
    lp_cuda_info info;
    INVALID(lp_cuda_device_info(cuda, 2, &info), "no GPU 2");
    INVALID(lp_cuda_device_info(cuda, 0, NULL), "`out`");
    INVALID(lp_cuda_submit(cuda, -1, NULL, NULL, NULL, NULL), "no GPU -1");
    INVALID(lp_cuda_copy(cuda, 0, 8, 2, 16, 1, NULL, NULL), "no GPU 2");
    INVALID(lp_cuda_module_load(module, 2), "no GPU 2");
}

SIM_TEST(shapes_that_the_device_cannot_run) {
    sim.device[0].max_threads = 512;
    start(1);
    INVALID(LAUNCH(.grid = {0}, .block = {1}), "grid[0] is 0");
    INVALID(LAUNCH(.grid = {1}, .block = {0, 4}), "block[0] is 0");
    PAST_LIMIT(LAUNCH(.grid = {1, 65536}, .block = {1}), "grid[1] is 65536");
    PAST_LIMIT(LAUNCH(.grid = {1u << 31}, .block = {1}), "grid[0]");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {1, 1, 65}), "block[2] is 65");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {32, 17}), "544 threads, and GPU 0 takes 512");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {1}, .shared = 49153), "49152");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {1}, .shared = (size_t)1 << 32), "49152");
    lp_cuda_launch_config largest = {kernel_named("nothing"), {1}, {32, 16}, 49152, NULL, 0};
    EXPECT_DONE(launch_task(0, largest, NULL));
}

SIM_TEST(kernels_and_their_arguments) {
    start(1);
    INVALID(lp_cuda_launch(cuda, 0, NULL, NULL, NULL), "no kernel");
    lp_cuda_arg args[] = {{&sim, 4}, {NULL, 4}, {&sim, 0}, {&sim, SIZE_MAX}};
    INVALID(LAUNCH(.grid = {1}, .block = {1}, .arg_count = 1), "`args`");
    INVALID(LAUNCH(.grid = {1}, .block = {1}, .args = args, .arg_count = 2), "args[1]");
    INVALID(LAUNCH(.grid = {1}, .block = {1}, .args = args + 2, .arg_count = 1), "args[0]");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {1}, .args = args + 3, .arg_count = 1), "ARG_BYTES");
    PAST_LIMIT(LAUNCH(.grid = {1}, .block = {1}, .args = args, .arg_count = 1025), "MAX_ARGS");
    lp_cuda *first = cuda;
    lp_cuda_launch_config foreign = launch_config("nothing", 1, NULL, 0);
    open_manager(settings);
    INVALID(lp_cuda_launch(cuda, 0, &foreign, NULL, NULL), "no kernel of this manager");
    EXPECT_CUDA(lp_cuda_destroy(first));
}

SIM_TEST(modules) {
    start(1);
    lp_cuda_module *other;
    lp_cuda_kernel *kernel;
    INVALID(lp_cuda_module_create(cuda, NULL, 4, NULL, &other), "`image`");
    INVALID(lp_cuda_module_create(cuda, "x", 0, NULL, &other), "`size`");
    INVALID(lp_cuda_module_load(NULL, 0), "NULL");
    INVALID(lp_cuda_module_kernel(module, "", &kernel), "`name`");
    INVALID(lp_cuda_module_kernel(NULL, "iota", &kernel), "`module`");
}

SIM_TEST(task_options) {
    start(1);
    static char name[LP_MAX_NAME + 2];
    memset(name, 'n', LP_MAX_NAME + 1);
    PAST_LIMIT(BARRIER(.name = name), "LP_MAX_NAME");
    EXPECT_DONE(NOTHING(0, .name = name + 1));
    INVALID(BARRIER(.after_count = 1), "`after`");
    PAST_LIMIT(BARRIER(.after = &out, .after_count = SIZE_MAX), "LP_MAX_PARENTS");
    INVALID(BARRIER(.arg_size = 4), "`arg`");
    PAST_LIMIT(BARRIER(.arg_size = SIZE_MAX), "LP_MAX_ARG_SIZE");
    INVALID(lp_cuda_upload(cuda, 0, 8, name, 1, GPU_OPTIONS(.arg_size = 4), NULL), "arg_size");
}

/* The scheduler refuses this one, after the job has taken hold of its parents. */
SIM_TEST(a_refused_task_does_not_hold_up_destroy) {
    start(1);
    lp_task *latch = LATCH(pool), *gate = GATE(0, 0);
    lp_cuda_launch_config nothing = launch_config("nothing", 1, NULL, 0);
    lp_cuda_task_options options = {AFTER(latch, gate), .cleanup = never_clean, .priority = 9};
    EXPECT_EQ(lp_cuda_launch(cuda, 0, &nothing, &options, &out), LP_ERR_INVALID);
    cudasim_open_gate(0);
    close_manager();
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(STATS(0).kernels, 1);
}

SIM_TEST(ranges_of_copies) {
    start(2);
    lp_cuda_ptr a = device_words(0, 4), b = device_words(1, 4);
    uint32_t *host = plain_words(8), *pinned = pinned_words(0, 2);
    INVALID(lp_cuda_upload(cuda, 0, 0, host, 4, NULL, NULL), "device range is NULL");
    INVALID(lp_cuda_upload(cuda, 0, a, NULL, 4, NULL, NULL), "host range is NULL");
    INVALID(lp_cuda_upload(cuda, 0, a, host, SIZE_MAX, NULL, NULL), "wraps around");
    INVALID(lp_cuda_upload(cuda, 0, a + 4, host, 13, NULL, NULL), "leave the allocation of 16");
    INVALID(lp_cuda_download(cuda, 0, pinned, a, 9, NULL, NULL), "leave the allocation of 8");
    INVALID(lp_cuda_download(cuda, 0, host, b, 4, NULL, NULL), "on GPU 1, not on GPU 0");
    void *on_device = (void *)(uintptr_t)a;
    INVALID(lp_cuda_download(cuda, 0, on_device, (uintptr_t)pinned, 4, NULL, NULL), "of GPU 0");
    INVALID(lp_cuda_upload(cuda, 1, b, on_device, 4, NULL, NULL), "is memory of GPU 0");
    INVALID(lp_cuda_buffer_create(cuda, on_device, 4, NULL, &(lp_cuda_buffer *){0}), "of GPU 0");
    INVALID(lp_cuda_copy(cuda, 1, b, 1, a, 4, NULL, NULL), "on GPU 0, not on GPU 1");
    INVALID(lp_cuda_copy(cuda, 0, a + 4, 0, a, 5, NULL, NULL), "overlap");
    EXPECT_DONE(COPY(0, a + 8, 0, a, 2, AFTER(IOTA(0, a, 4, 0))));
}

SIM_TEST(allocations_and_pins) {
    start(1);
    lp_cuda_ptr words = device_words(0, 4);
    uint32_t *host = plain_words(8), *pinned = pinned_words(0, 2);
    INVALID(lp_cuda_alloc(cuda, 0, 0, &(lp_cuda_ptr){0}), "`size` is 0");
    INVALID(lp_cuda_alloc_host(cuda, 0, 4, NULL), "`out`");
    INVALID(lp_cuda_free(cuda, words + 4), "not from lp_cuda_alloc");
    EXPECT_CUDA(lp_cuda_free(cuda, words));
    INVALID(lp_cuda_free(cuda, words), "freed before");
    EXPECT_CUDA(lp_cuda_free(cuda, 0));
    EXPECT_CUDA(lp_cuda_free_host(cuda, NULL));
    INVALID(lp_cuda_pin(cuda, 0, host, 0), "empty");
    INVALID(lp_cuda_pin(cuda, 0, pinned, 4), "overlaps");
    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host, 16));
    INVALID(lp_cuda_pin(cuda, 0, host + 3, 16), "overlaps");
    INVALID(lp_cuda_free_host(cuda, host), "not from lp_cuda_alloc_host");
    INVALID(lp_cuda_unpin(cuda, pinned), "not given to lp_cuda_pin");
    INVALID(lp_cuda_unpin(cuda, host + 1), "not given to lp_cuda_pin");
}

SIM_TEST(structs_from_older_and_newer_headers) {
    start(1);
    struct {
        lp_cuda_task_options known;
        size_t unknown;
    } newer = {{0}, 1};
    EXPECT_EQ(lp_cuda_submit_sized(cuda, 0, NULL, NULL, &newer.known, sizeof newer, NULL),
              LP_ERR_UNSUPPORTED);
    newer.unknown = 0;
    EXPECT_CUDA(lp_cuda_submit_sized(cuda, 0, NULL, NULL, &newer.known, sizeof newer, NULL));
    newer.known.cleanup = never_clean;
    EXPECT_CUDA(lp_cuda_submit_sized(cuda, 0, NULL, NULL, &newer.known,
                                     offsetof(lp_cuda_task_options, cleanup), NULL));
    lp_cuda_info info = {.capability = -1};
    EXPECT_CUDA(lp_cuda_device_info_sized(cuda, 0, &info, offsetof(lp_cuda_info, capability)));
    EXPECT(info.name && info.capability == -1);
}

static int fail_elsewhere(void *arg) {
    (void)arg;
    EXPECT_TEXT(lp_cuda_error(NULL), "");
    INVALID(lp_cuda_module_load(NULL, 0), "the module is NULL");
    return 0;
}

TEST(each_thread_has_its_own_error) {
    EXPECT_EQ(lp_cuda_devices(NULL), LP_ERR_INVALID);
    EXPECT_OK(join_thread(start_thread(fail_elsewhere, NULL)));
    EXPECT_TEXT(lp_cuda_error(NULL), "the manager is NULL");
}

SUITE("cuda refusals")
