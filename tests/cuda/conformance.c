/* What must hold on any driver. It uses only the public API and the driver's own, so the same
 * program runs on the simulator and on real GPUs. Each test is a process of its own. */
#include "cuda/support/application.h"
#include "cuda/support/planning.h"
#include "support/process.h"
#include "support/scratch.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { WORDS = 4096, MAX_DEVICES = 16 };

static int devices[MAX_DEVICES], device_count; /* those that can be used */
static int gpu;                                /* the first of them */

static void begin(lp_cuda_options options) {
    open_manager(options);
    for (int d = 0; d < lp_cuda_devices(cuda) && device_count < MAX_DEVICES; d++)
        if (lp_cuda_module_load(module, d) == 0)
            devices[device_count++] = d;
    if (device_count == 0)
        FAIL("no device can be used: %s", lp_cuda_error(NULL));
    gpu = devices[0];
}

#define GPU_TEST_WITH(name, count, ...)                                                            \
    static void name##_steps(void);                                                                \
    VARIANT_TEST(name, count) {                                                                    \
        begin((lp_cuda_options){__VA_ARGS__});                                                     \
        name##_steps();                                                                            \
        close_manager();                                                                           \
    }                                                                                              \
    static void name##_steps(void)
#define GPU_TEST(name) GPU_TEST_WITH(name, 1, 0)

static bool device_holds(int device, lp_cuda_ptr words, uint32_t first, uint32_t step,
                         lp_task *after) {
    uint32_t *host = plain_words(WORDS);
    EXPECT_DONE(DOWNLOAD(device, host, words, WORDS, AFTER(after)));
    return is_series(host, WORDS, first, step);
}

/* Where NVIDIA's documents allow several results, any of them passes. A list ends with 0. */
static const int wrong_binary[] = {CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_IMAGE,
                                   CUDA_ERROR_INVALID_SOURCE, 0};
static const int wrong_ptx[] = {
    CUDA_ERROR_INVALID_PTX,       CUDA_ERROR_INVALID_IMAGE,           CUDA_ERROR_INVALID_SOURCE,
    CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 0};
static const int wrong_address[] = {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                    CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_CONTAINED, 0};
static const int too_large[] = {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_INVALID_VALUE, 0};

/* The message must have the driver's own name for the code. */
static void expect_one_of(const int *allowed, int code, const char *message) {
    while (*allowed && *allowed != code)
        allowed++;
    if (!*allowed)
        FAIL("the documents do not allow code %d here: %s", code, message);
    const char *name;
    EXPECT_OK(DRIVER(cuGetErrorName)((CUresult)code, &name));
    EXPECT_CONTAINS(message, name);
}

static int expect_refusal_among(const int *allowed, int status) {
    int code;
    const char *message = lp_cuda_error(&code);
    EXPECT_EQ(status, LP_ERR_GPU);
    expect_one_of(allowed, code, message);
    return code;
}

static int expect_failure_among(const int *allowed, lp_task *task) {
    lp_failure failure;
    EXPECT_EQ(lp_wait(task), LP_ERR_GPU);
    EXPECT_OK(lp_task_failure(task, &failure));
    expect_one_of(allowed, failure.code, failure.message);
    return failure.code;
}

/* ---- Devices and modules ---- */

GPU_TEST(devices_are_described) {
    lp_cuda_info info, previous = {0};
    for (int d = 0; d < lp_cuda_devices(cuda); d++, previous = info) {
        EXPECT_CUDA(lp_cuda_device_info(cuda, d, &info));
        EXPECT(info.name[0] && info.memory >= 64 * MIB && info.multiprocessors > 0);
        EXPECT(info.capability >= 30 && info.cpu_count > 0);
        EXPECT(memcmp(info.uuid, previous.uuid, sizeof info.uuid) != 0);
    }
}

GPU_TEST_WITH(every_kind_of_image_runs, 3, 0) {
    const char *images[] = {kernels_ptx, kernels_fatbin, kernels_cubin};
    const size_t sizes[] = {kernels_ptx_size, kernels_fatbin_size, kernels_cubin_size};
    lp_cuda_info info;
    EXPECT_CUDA(lp_cuda_device_info(cuda, gpu, &info));
    EXPECT_CUDA(lp_cuda_module_create(cuda, images[variant], sizes[variant], NULL, &module));
    lp_cuda_ptr words = device_words(gpu, WORDS);
    lp_task *task = IOTA(gpu, words, WORDS, 5);
    if (images[variant] == kernels_cubin && info.capability != 75)
        expect_failure_among(wrong_binary, task);
    else
        EXPECT(device_holds(gpu, words, 5, 1, task));
}

GPU_TEST(bad_ptx_comes_with_the_jit_log) {
    static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.entry broken( {";
    lp_cuda_module *bad;
    EXPECT_CUDA(lp_cuda_module_create(cuda, ptx, sizeof ptx, NULL, &bad));
    if (expect_refusal_among(wrong_ptx, lp_cuda_module_load(bad, gpu)) == CUDA_ERROR_INVALID_PTX)
        EXPECT_CONTAINS(lp_cuda_error(NULL), "(218)\n");
    EXPECT_DONE(NOTHING(gpu));
}

GPU_TEST(an_unknown_kernel_is_named) {
    lp_cuda_kernel *kernel;
    EXPECT_REFUSAL(lp_cuda_module_kernel(module, "absent", &kernel), LP_ERR_GPU,
                   CUDA_ERROR_NOT_FOUND, "\"absent\"");
}

static int attribute_of(CUfunction function, CUfunction_attribute attribute) {
    int value;
    EXPECT_OK(DRIVER(cuFuncGetAttribute)(&value, attribute, function));
    return value;
}

GPU_TEST(a_kernel_with_many_registers_takes_the_block_that_it_does_in_plain_cuda) {
    CUmodule plain_module;
    CUfunction plain, ours;
    enter_application(gpu);
    EXPECT_OK(DRIVER(cuModuleLoadData)(&plain_module, kernels_ptx));
    EXPECT_OK(DRIVER(cuModuleGetFunction)(&plain, plain_module, "heavy"));
    EXPECT_CUDA(lp_cuda_kernel_native(kernel_named("heavy"), gpu, &ours));
    EXPECT_EQ(attribute_of(ours, CU_FUNC_ATTRIBUTE_NUM_REGS),
              attribute_of(plain, CU_FUNC_ATTRIBUTE_NUM_REGS));
    unsigned threads = (unsigned)attribute_of(plain, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    EXPECT_OK(DRIVER(cuModuleUnload)(plain_module));
    leave_application();

    lp_cuda_ptr in = device_words(gpu, WORDS), out = device_words(gpu, threads);
    uint32_t *sums = plain_words(threads);
    lp_cuda_arg args[] = {LP_CUDA_ARG(out), LP_CUDA_ARG(in)};
    lp_cuda_launch_config config = {kernel_named("heavy"), {1}, {threads}, 0, args, LENGTH(args)};
    lp_task *summed = launch_task(gpu, config, GPU_OPTIONS(AFTER(IOTA(gpu, in, WORDS, 1))));
    EXPECT_DONE(DOWNLOAD(gpu, sums, out, threads, AFTER(summed)));
    EXPECT(is_series(sums, threads, 1 + 48 * 49 * 97 / 6, 0));
}

/* That is past 48 KiB on every GPU that runs these kernels. */
GPU_TEST(a_block_gets_all_the_shared_memory_that_the_device_has) {
    CUdevice device;
    int bytes;
    EXPECT_OK(DRIVER(cuDeviceGet)(&device, gpu));
    EXPECT_OK(DRIVER(cuDeviceGetAttribute)(
        &bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
    uint32_t count = (uint32_t)bytes / sizeof(uint32_t), *total = plain_words(1);
    lp_cuda_ptr sum = device_words(gpu, 1);
    lp_cuda_arg args[] = {LP_CUDA_ARG(sum), LP_CUDA_ARG(count)};
    lp_cuda_launch_config config = launch_config("sum_shared", 1, args, LENGTH(args));
    config.shared = (size_t)bytes;
    EXPECT_DONE(DOWNLOAD(gpu, total, sum, 1, AFTER(launch_task(gpu, config, NULL))));
    EXPECT_EQ(*total, (uint32_t)((uint64_t)count * (count - 1) / 2));
}

/* A miss would put a new file in the entry's place. */
static ino_t run_from_the_cache(void) {
    close_manager();
    open_manager((lp_cuda_options){0});
    lp_cuda_ptr words = device_words(gpu, WORDS);
    EXPECT(device_holds(gpu, words, 5, 1, IOTA(gpu, words, WORDS, 5)));
    glob_t entries;
    struct stat status;
    EXPECT(glob("cache/*.lpmodule", 0, NULL, &entries) == 0 && entries.gl_pathc == 1);
    EXPECT_OK(stat(entries.gl_pathv[0], &status));
    globfree(&entries);
    return status.st_ino;
}

GPU_TEST(a_module_runs_from_a_warm_cache) {
    enter_scratch_folder();
    setenv("LP_CACHE_DIR", "cache", 1);
    ino_t cold = run_from_the_cache();
    EXPECT_EQ(run_from_the_cache(), cold);
    remove_scratch_folder();
}

/* ---- Kernels and edges ---- */

GPU_TEST(all_three_dimensions_reach_the_kernel) {
    uint32_t *total = pinned_words(gpu, 1);
    lp_cuda_ptr sum = device_words(gpu, 1);
    lp_cuda_launch_config config = {.kernel = kernel_named("tally"),
                                    .grid = {2, 3, 4},
                                    .block = {5, 3, 2},
                                    .shared = 256,
                                    .args = (lp_cuda_arg[]){LP_CUDA_ARG(sum)},
                                    .arg_count = 1};
    lp_task *tally = launch_task(gpu, config, GPU_OPTIONS(AFTER(IOTA(gpu, sum, 1, 0))));
    EXPECT_DONE(DOWNLOAD(gpu, total, sum, 1, AFTER(tally)));
    EXPECT_EQ(*total, 720 * 721 / 2);
}

GPU_TEST(a_chain_longer_than_the_cap_keeps_its_order) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    lp_task *last = IOTA(gpu, words, WORDS, 0);
    uint32_t first = 0, step = 1;
    for (uint32_t i = 0; i < 200; i++) {
        last = AFFINE(gpu, words, words, WORDS, 3, i, AFTER(last));
        first = first * 3 + i;
        step *= 3;
    }
    EXPECT(device_holds(gpu, words, first, step, last));
}

/* Each slow parent is on another stream, or device, than the child that must wait for it. */
GPU_TEST(a_child_waits_for_slow_parents_anywhere) {
    lp_cuda_ptr gathered = device_words(gpu, WORDS);
    enum { PARTS = 8, PART = WORDS / PARTS };
    lp_cuda_ptr parts[PARTS];
    lp_task *copies[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = device_words(devices[i % device_count], PART);
    for (int i = 0; i < PARTS; i++) {
        int d = devices[i % device_count];
        lp_task *made = IOTA(d, parts[i], PART, i * PART, AFTER(SPIN(d, 5)));
        copies[i] =
            COPY(gpu, gathered + sizeof(uint32_t) * i * PART, d, parts[i], PART, AFTER(made));
    }
    lp_task *all =
        AFFINE(gpu, gathered, gathered, WORDS, 2, 1, .after = copies, .after_count = PARTS);
    EXPECT(device_holds(gpu, gathered, 1, 2, all));
}

GPU_TEST(cpu_and_gpu_tasks_follow_each_other_on_all_devices) {
    run_pipeline(devices, device_count);
}

GPU_TEST_WITH(results_are_the_same_with_nothing_pinned, 1, .max_pinned = 1) {
    uint32_t *host = fill_series(plain_words(WORDS), WORDS, 9);
    EXPECT_CUDA(lp_cuda_pin(cuda, gpu, host, WORDS * sizeof *host));
    lp_cuda_ptr words = device_words(gpu, WORDS);
    lp_task *last = AFFINE(gpu, words, words, WORDS, 2, 0, AFTER(UPLOAD(gpu, words, host, WORDS)));
    EXPECT(device_holds(gpu, words, 18, 2, last));
    EXPECT_EQ(log_lines_with(""), 1);
}

GPU_TEST_WITH(a_staged_copy_of_many_pieces_is_whole, 1, .max_pinned = 2 * MIB, .max_in_flight = 4) {
    const size_t count = 700001;
    uint32_t *there = fill_series(plain_words(count), count, 3), *back = plain_words(count);
    lp_cuda_ptr words = device_words(gpu, count);
    EXPECT_DONE(DOWNLOAD(gpu, back, words, count, AFTER(UPLOAD(gpu, words, there, count))));
    EXPECT(is_series(back, count, 3, 1));
    EXPECT_EQ(log_lines_with(""), 0);
}

/* ---- Placement and buffers ---- */

GPU_TEST(tasks_for_any_device_all_render_from_one_scene) {
    enum { FRAMES = 32 };
    word_buffer scene = new_words("scene", WORDS, 0), frames[FRAMES];
    lp_task *rendered[FRAMES];
    for (uint32_t i = 0; i < FRAMES; i++) {
        frames[i] = new_words("frame", WORDS, 0);
        rendered[i] = MAP(ANY, frames[i], scene, 3, i, AFTER(SPIN(ANY, 1)));
    }
    for (uint32_t i = 0; i < FRAMES; i++)
        EXPECT(words_are(frames[i], i, 3, rendered[i]));
    EXPECT_REFUSAL(lp_cuda_submit(cuda, ANY, NULL, NULL, GPU_OPTIONS(.min_memory = SIZE_MAX), NULL),
                   LP_ERR_LIMIT, 0, "no GPU can run");
}

static int restart_series(void *arg) {
    fill_series(arg, WORDS, 100);
    return 0;
}

GPU_TEST(a_buffer_follows_its_writers_over_all_devices_and_the_host) {
    word_buffer data = new_words("data", WORDS, 0);
    lp_task *last = MAP(gpu, data, data, 5, 0);
    last = ON_HOST(restart_series, data.host, USING(data, LP_CUDA_WRITE), AFTER(last));
    for (int i = 0; i < 2 * device_count; i++)
        last = MAP(devices[i % device_count], data, data, 1, 1, AFTER(last));
    EXPECT(words_are(data, 100 + 2 * (uint32_t)device_count, 1, last));
}

/* ---- Sharing with the application ---- */

static int fill_with_sevens(void *arg, int device, lp_cuda_stream stream) {
    EXPECT_EQ(device, gpu);
    return (int)DRIVER(cuMemsetD32Async)(*(CUdeviceptr *)arg, 7, WORDS, stream);
}

GPU_TEST(a_callback_enqueues_on_the_applications_memory) {
    CUdevice device;
    CUcontext context, current;
    CUdeviceptr words;
    EXPECT_OK(DRIVER(cuDeviceGet)(&device, gpu));
    EXPECT_OK(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    EXPECT_OK(DRIVER(cuCtxPushCurrent)(context));
    EXPECT_OK(DRIVER(cuMemAlloc)(&words, WORDS * sizeof(uint32_t)));

    lp_task *last = IOTA(gpu, words, WORDS, 0, AFTER(SPIN(gpu, 5)));
    last = CALLBACK(gpu, fill_with_sevens, &words, AFTER(last), .arg_size = sizeof words);
    EXPECT(device_holds(gpu, words, 8, 0, AFFINE(gpu, words, words, WORDS, 1, 1, AFTER(last))));
    close_manager();

    EXPECT_OK(DRIVER(cuMemFree)(words));
    EXPECT_OK(DRIVER(cuCtxPopCurrent)(&current));
    EXPECT(current == context);
    EXPECT_OK(DRIVER(cuDevicePrimaryCtxRelease)(device));
}

/* Each side is slow, so a missing edge shows as stale data. */
GPU_TEST_WITH(work_passes_to_the_applications_stream_and_back, 2, 0) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    uint32_t count = WORDS, two = 2;
    uint64_t delay = 20 * MILLISECOND;
    enter_application(gpu);
    CUevent event;
    EXPECT_OK(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    lp_task *last = IOTA(gpu, words, WORDS, 0);
    for (int round = 0; round < 2; round++) {
        last = AFFINE(gpu, words, words, WORDS, 1, 1, AFTER(SPIN(gpu, 20, AFTER(last))));
        EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, gpu, own_stream, last));
        launch_natively(own_stream, "affine", WORDS,
                        (void *[]){&words, &words, &count, &two, &two});
        launch_natively(own_stream, "spin", 1, (void *[]){&delay});
        launch_natively(own_stream, "affine", WORDS,
                        (void *[]){&words, &words, &count, &two, &two});
        last = import_stream(gpu, own_stream);
    }
    if (variant) {
        EXPECT_OK(DRIVER(cuEventRecord)(event, own_stream));
        EXPECT_CUDA(lp_cuda_task_from_event(cuda, gpu, event, NULL, &last));
        keep(last);
    }
    EXPECT(device_holds(gpu, words, 50, 16, last));
    EXPECT_OK(DRIVER(cuEventDestroy)(event));
    leave_application();
}

/* The copy must be enqueued while its parent runs, which a staged one is not. */
GPU_TEST(memory_that_the_application_pinned_is_copied_directly) {
    enter_application(gpu);
    void *frame;
    EXPECT_OK(DRIVER(cuMemHostAlloc)(&frame, (WORDS + 1) * sizeof(uint32_t), 0));
    lp_cuda_ptr words = device_words(gpu, WORDS);
    bool ahead = false;
    for (uint32_t ms = 10; !ahead && ms < 10000; ms *= 4) { /* a busy host needs a longer parent */
        lp_task *slow = SPIN(gpu, ms, AFTER(IOTA(gpu, words, WORDS, ms)));
        lp_task *read = DOWNLOAD(gpu, (uint32_t *)frame + 1, words, WORDS, AFTER(slow));
        EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, gpu, own_stream, read));
        ahead = lp_task_state(slow) != LP_STATE_FINISHED;
        EXPECT_DONE(read);
        EXPECT(is_series((uint32_t *)frame + 1, WORDS, ms, 1));
    }
    EXPECT(ahead);
    EXPECT_OK(DRIVER(cuMemFreeHost)(frame));
    leave_application();
}

GPU_TEST(memsets_and_rows_touch_only_their_own_bytes) {
    uint32_t *host = pinned_words(gpu, 8), *back = plain_words(8);
    lp_cuda_ptr words = device_words(gpu, 8), other = device_words(devices[device_count - 1], 8);
    lp_task *t[5];
    EXPECT_CUDA(lp_cuda_memset(cuda, gpu, words, 0x01020304, 4, 8, NULL, &t[0]));
    EXPECT_CUDA(
        lp_cuda_memset(cuda, gpu, words + 4, 0xabab, 2, 2, GPU_OPTIONS(AFTER(keep(t[0]))), &t[1]));
    EXPECT_CUDA(
        lp_cuda_memset(cuda, gpu, words + 8, 0x11, 1, 4, GPU_OPTIONS(AFTER(keep(t[1]))), &t[2]));
    EXPECT_CUDA(lp_cuda_upload_2d(cuda, gpu, words + 16, fill_series(host, 8, 70),
                                  &(lp_cuda_rows){4, 2, 8, 12}, GPU_OPTIONS(AFTER(keep(t[2]))),
                                  &t[3]));
    EXPECT_DONE(DOWNLOAD(gpu, back, words, 8, AFTER(keep(t[3]))));
    const uint32_t x = 0x01020304, wanted[] = {x, 0xabababab, 0x11111111, x, 70, x, 73, x};
    EXPECT(memcmp(back, wanted, sizeof wanted) == 0);

    int last = devices[device_count - 1];
    EXPECT_CUDA(lp_cuda_copy_2d(cuda, last, other, gpu, words + 16, &(lp_cuda_rows){4, 2, 16, 8},
                                NULL, &t[4]));
    EXPECT_CUDA(lp_cuda_download_2d(cuda, last, back, other, &(lp_cuda_rows){4, 2, 0, 16},
                                    GPU_OPTIONS(AFTER(keep(t[4]))), &t[4]));
    EXPECT_DONE(keep(t[4]));
    EXPECT(back[0] == 70 && back[1] == 73 && back[2] == wanted[2]);
}

GPU_TEST_WITH(a_kernel_sees_what_was_uploaded_to_a_variable_of_its_module, 2, 0) {
    if (variant)
        EXPECT_CUDA(
            lp_cuda_module_create(cuda, kernels_fatbin, kernels_fatbin_size, NULL, &module));
    lp_cuda_ptr table, out = device_words(gpu, 4);
    size_t size;
    EXPECT_REFUSAL(lp_cuda_module_global(module, gpu, "absent", &table, &size), LP_ERR_GPU,
                   CUDA_ERROR_NOT_FOUND, "no variable \"absent\"");
    EXPECT_CUDA(lp_cuda_module_global(module, gpu, "table", &table, &size));
    EXPECT_EQ(size, 4 * sizeof(uint32_t));
    uint32_t *back = plain_words(4);
    lp_task *sent = UPLOAD(gpu, table, fill_series(plain_words(4), 4, 40), 4);
    lp_task *read =
        launch_task(gpu, launch_config("read_table", 4, (lp_cuda_arg[]){LP_CUDA_ARG(out)}, 1),
                    GPU_OPTIONS(AFTER(sent)));
    EXPECT_DONE(DOWNLOAD(gpu, back, out, 4, AFTER(read)));
    EXPECT(is_series(back, 4, 40, 1));

    CUmodule native;
    CUfunction ours, theirs;
    enter_application(gpu);
    EXPECT_CUDA(lp_cuda_module_native(module, gpu, &native));
    EXPECT_CUDA(lp_cuda_kernel_native(kernel_named("iota"), gpu, &ours));
    EXPECT_OK(DRIVER(cuModuleGetFunction)(&theirs, native, "iota"));
    EXPECT(ours == theirs);
    leave_application();
}

/* A GPU's clock for kernels may tick as slowly as once in 32 us. */
GPU_TEST(a_timed_kernel_has_the_gpus_time) {
    uint64_t before = now_ns(), ns;
    lp_task *task = SPIN(gpu, 10, .timed = 1);
    EXPECT_DONE(task);
    EXPECT_CUDA(lp_cuda_task_time(task, &ns));
    EXPECT_GE(ns, 9 * MILLISECOND);
    EXPECT_LE(ns, now_ns() - before + MILLISECOND);
}

/* ---- What plans expect of the driver's graphs ---- */

/* The forms that CUDA 11.4 has, which libpool uses with every driver. */
#define FIRST_FORM(call, version) ((PFN_##call##_v##version)driver_symbol(#call))

static CUDA_KERNEL_NODE_PARAMS_v1 kernel_node(const char *name, unsigned threads, void **args) {
    unsigned block = threads < 64 ? threads : 64;
    CUDA_KERNEL_NODE_PARAMS_v1 node = {NULL, threads / block, 1, 1, block, 1, 1, 0, args, NULL};
    EXPECT_CUDA(lp_cuda_kernel_native(kernel_named(name), gpu, &node.func));
    return node;
}

static CUgraphNode add_kernel(CUgraph graph, CUgraphNode parent,
                              CUDA_KERNEL_NODE_PARAMS_v1 kernel) {
    CUgraphNode node;
    EXPECT_OK(
        FIRST_FORM(cuGraphAddKernelNode, 10000)(&node, graph, &parent, parent != NULL, &kernel));
    return node;
}

static CUgraphNode add_delay(CUgraph graph) {
    return add_kernel(graph, NULL,
                      kernel_node("spin", 1, (void *[]){&(uint64_t){5 * MILLISECOND}}));
}

static CUgraph new_graph(void) {
    CUgraph graph;
    EXPECT_OK(DRIVER(cuGraphCreate)(&graph, 0));
    return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    EXPECT_OK(DRIVER(cuGraphInstantiateWithFlags)(&executable, graph, 0));
    return executable;
}

/* Destroys it while it runs, which must not stop it. */
static void launch_last_time(CUgraphExec executable, CUgraph graph) {
    EXPECT_OK(DRIVER(cuGraphLaunch)(executable, own_stream));
    EXPECT_OK(DRIVER(cuGraphExecDestroy)(executable));
    EXPECT_OK(DRIVER(cuGraphDestroy)(graph));
    EXPECT_OK(DRIVER(cuStreamSynchronize)(own_stream));
}

/* The memset's branch is slow, so a join that did not wait for it shows as stale data. */
GPU_TEST(a_graph_runs_every_kind_of_node_after_its_parents) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    uint32_t *host = pinned_words(gpu, WORDS), count = WORDS, three = 3;
    CUcontext context;
    CUgraphNode ends[2], node, child_node;
    enter_application(gpu);
    EXPECT_OK(DRIVER(cuCtxGetCurrent)(&context));
    CUgraph graph = new_graph(), child;
    CUDA_MEMSET_NODE_PARAMS fill = {
        .dst = words, .value = 5, .elementSize = 4, .width = WORDS, .height = 1};
    node = add_delay(graph);
    EXPECT_OK(DRIVER(cuGraphAddMemsetNode)(&ends[0], graph, &node, 1, &fill, context));
    ends[1] = add_kernel(graph, NULL, kernel_node("nothing", 1, NULL));
    EXPECT_OK(DRIVER(cuGraphAddEmptyNode)(&node, graph, ends, 2));

    EXPECT_OK(DRIVER(cuStreamBeginCapture)(own_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    launch_natively(own_stream, "affine", WORDS,
                    (void *[]){&words, &words, &count, &three, &three});
    EXPECT_OK(DRIVER(cuStreamEndCapture)(own_stream, &child));
    EXPECT_OK(DRIVER(cuGraphAddChildGraphNode)(&child_node, graph, &node, 1, child));
    EXPECT_OK(DRIVER(cuGraphDestroy)(child));

    size_t size = WORDS * sizeof *host;
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = words,
                          .srcPitch = size,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = host,
                          .dstPitch = size,
                          .WidthInBytes = size,
                          .Height = 1,
                          .Depth = 1};
    EXPECT_OK(DRIVER(cuGraphAddMemcpyNode)(&node, graph, &child_node, 1, &copy, context));
    launch_last_time(instantiate(graph), graph);
    EXPECT(is_series(host, WORDS, 18, 0));
    leave_application();
}

/* The first launch, on another stream, is still in its delay when its kernel's arguments change. */
GPU_TEST_WITH(launches_of_a_graph_keep_their_order_and_their_arguments, 2, 0) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    uint32_t count = WORDS, factor = 2, term = 1;
    CUstream other;
    EXPECT_DONE(IOTA(gpu, words, WORDS, 0));
    enter_application(gpu);
    EXPECT_OK(DRIVER(cuStreamCreate)(&other, CU_STREAM_NON_BLOCKING));
    void *args[] = {&words, &words, &count, &factor, &term};
    CUDA_KERNEL_NODE_PARAMS_v1 kernel = kernel_node("affine", WORDS, args);
    CUgraph graph = new_graph(), changed = new_graph();
    CUgraphNode node = add_kernel(graph, add_delay(graph), kernel), culprit;
    CUgraphExec executable = instantiate(graph);
    EXPECT_OK(DRIVER(cuGraphLaunch)(executable, other));

    factor = 3;
    add_kernel(changed, add_delay(changed), kernel);
    CUgraphExecUpdateResult reason;
    CUresult updated = CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE; /* which any update may give */
    if (variant)
        updated = FIRST_FORM(cuGraphExecUpdate, 10020)(executable, changed, &culprit, &reason);
    if (updated != CUDA_SUCCESS) {
        EXPECT_EQ(updated, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
        EXPECT_OK(FIRST_FORM(cuGraphExecKernelNodeSetParams, 10010)(executable, node, &kernel));
    }
    factor = 100;
    EXPECT_OK(DRIVER(cuGraphDestroy)(changed));
    launch_last_time(executable, graph);
    EXPECT(device_holds(gpu, words, 4, 6, NULL));
    EXPECT_OK(DRIVER(cuStreamDestroy)(other));
    leave_application();
}

GPU_TEST(a_capture_forks_and_joins_by_events) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    uint32_t count = WORDS, two = 2;
    CUstream fork;
    CUevent event;
    CUgraph graph;
    CUstreamCaptureStatus status;
    EXPECT_DONE(IOTA(gpu, words, WORDS, 9));
    enter_application(gpu);
    EXPECT_OK(DRIVER(cuStreamCreate)(&fork, CU_STREAM_NON_BLOCKING));
    EXPECT_OK(DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_OK(DRIVER(cuStreamBeginCapture)(own_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT_OK(DRIVER(cuEventRecord)(event, own_stream));
    EXPECT_OK(DRIVER(cuStreamWaitEvent)(fork, event, 0));
    EXPECT_OK(DRIVER(cuStreamIsCapturing)(fork, &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    launch_natively(fork, "spin", 1, (void *[]){&(uint64_t){5 * MILLISECOND}});
    EXPECT_OK(DRIVER(cuMemsetD32Async)(words, 7, WORDS, fork));
    EXPECT_OK(DRIVER(cuEventRecord)(event, fork));
    EXPECT_OK(DRIVER(cuStreamWaitEvent)(own_stream, event, 0));
    launch_natively(own_stream, "affine", WORDS, (void *[]){&words, &words, &count, &two, &two});
    EXPECT_OK(DRIVER(cuStreamEndCapture)(own_stream, &graph));
    EXPECT(device_holds(gpu, words, 9, 1, NULL));
    launch_last_time(instantiate(graph), graph);
    EXPECT(device_holds(gpu, words, 16, 0, NULL));
    EXPECT_OK(DRIVER(cuEventDestroy)(event));
    EXPECT_OK(DRIVER(cuStreamDestroy)(fork));
    leave_application();
}

static bool is_capture_error(CUresult result) {
    return result == CUDA_ERROR_INVALID_VALUE || (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
                                                  result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

GPU_TEST(a_broken_capture_gives_no_graph_and_leaves_its_stream_usable) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    CUgraph graph = NULL;
    enter_application(gpu);
    EXPECT_OK(DRIVER(cuStreamBeginCapture)(own_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT(is_capture_error(DRIVER(cuStreamSynchronize)(own_stream)));
    EXPECT(is_capture_error(DRIVER(cuStreamEndCapture)(own_stream, &graph)) && !graph);
    /* The simulator would fail the process for this deliberate mistake. */
    void *forgive = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cudasim_clear_violations");
    if (forgive)
        ((void (*)(void))forgive)();
    EXPECT_OK(DRIVER(cuMemsetD32Async)(words, 7, WORDS, own_stream));
    EXPECT(device_holds(gpu, words, 7, 0, import_stream(gpu, own_stream)));
    leave_application();
}

/* ---- Plans ---- */

typedef struct relay {
    uint32_t *host, total;
} relay;

static int add_up(void *arg) {
    relay *r = arg;
    EXPECT(is_series(r->host, WORDS, r->host[0], 0));
    r->total = r->total * 3 + r->host[0];
    return 0;
}

/* Run n fills with 7, and adds n on each device in turn. Variant 1 captures its callback, and
 * variant 2 downloads to pageable memory. */
GPU_TEST_WITH(queued_runs_of_a_plan_keep_their_values_over_all_devices, 3, 0) {
    lp_plan *plan = new_plan();
    const uint32_t *term = plan_words(plan, 1);
    relay r = {variant == 2 ? plain_words(WORDS) : pinned_words(gpu, WORDS), 0};
    lp_cuda_ptr first = device_words(gpu, WORDS), words = first;
    lp_task *last =
        CALLBACK(gpu, fill_with_sevens, &first, .plan = plan, .capturable = variant == 1);
    for (int i = 0; i < device_count; i++) {
        lp_cuda_ptr from = words;
        words = device_words(devices[i], WORDS);
        last =
            COPY(devices[i], words, devices[i ? i - 1 : 0], from, WORDS, .plan = plan, AFTER(last));
        last = SPIN(devices[i], 1, .plan = plan, AFTER(last));
        last = ADD(devices[i], words, WORDS, term, .plan = plan, AFTER(last));
    }
    last = DOWNLOAD(devices[device_count - 1], r.host, words, WORDS, .plan = plan, AFTER(last));
    SUBMIT(pool, add_up, &r, .plan = plan, AFTER(last));
    uint32_t total = 0;
    for (uint32_t n = 0; n < 5; n++) {
        last = RUN_WITH(plan, n, AFTER(n ? last : NULL));
        total = total * 3 + 7 + n * (uint32_t)device_count;
    }
    lp_plan_release(plan);
    EXPECT_DONE(last);
    EXPECT_EQ(r.total, total);
}

GPU_TEST(the_branches_of_a_plan_join_and_its_uploads_read_each_runs_values) {
    lp_plan *plan = new_plan();
    const uint32_t *value = plan_words(plan, 1);
    uint32_t *host = pinned_words(gpu, 2);
    lp_cuda_ptr words = device_words(gpu, 2);
    lp_task *branches[] = {
        UPLOAD(gpu, words, value, 1, .plan = plan, AFTER(SPIN(gpu, 2, .plan = plan))),
        MEMSET(gpu, words + sizeof *value, 1, 5, .plan = plan)};
    lp_task *joined =
        AFFINE(gpu, words, words, 2, 2, 1, .plan = plan, .after = branches, .after_count = 2);
    DOWNLOAD(gpu, host, words, 2, .plan = plan, AFTER(joined));
    for (uint32_t n = 0; n < 3; n++) {
        EXPECT_DONE(RUN_WITH(plan, n));
        EXPECT(host[0] == 2 * n + 1 && host[1] == 11);
    }
    lp_plan_release(plan);
}

/* ---- Failures ---- */

static int refuse(void *arg, int device, lp_cuda_stream stream) {
    (void)arg, (void)device, (void)stream;
    return FAILURE;
}

GPU_TEST(an_ordinary_failure_stops_only_its_dependants) {
    lp_cuda_ptr words = device_words(gpu, WORDS);
    lp_task *filled = IOTA(gpu, words, WORDS, 1);
    lp_task *skipped =
        IOTA(gpu, words, WORDS, 2, AFTER(CALLBACK(gpu, refuse, NULL, AFTER(filled))));
    EXPECT_EQ(lp_wait(SUBMIT(pool, never_run, NULL, AFTER(skipped))), FAILURE);
    EXPECT(device_holds(gpu, words, 1, 1, filled));
}

GPU_TEST(a_full_device_says_so_and_goes_on) {
    lp_cuda_ptr words;
    expect_refusal_among(too_large, lp_cuda_alloc(cuda, gpu, MIB * MIB * 64, &words));
    run_pipeline(devices, 1);
}

GPU_TEST_WITH(a_long_kernel_is_named, 1, .overrun_ns = 20 * MILLISECOND) {
    for (int tries = 0; tries < 100 && log_lines_with("kernel spin of task \"slow\"") == 0; tries++)
        EXPECT_DONE(SPIN(gpu, 60, .name = "slow")); /* a starved poller may miss one */
    EXPECT_EQ(log_lines_with("kernel spin of task \"slow\""), 1);
}

static int use_after_fork(void *arg) {
    lp_cuda *second;
    EXPECT_REFUSAL(lp_cuda_submit(cuda, gpu, NULL, arg, NULL, NULL), LP_ERR_NO_GPU, 0, "forked");
    EXPECT_REFUSAL(lp_cuda_create(NULL, NULL, &second), LP_ERR_NO_GPU, 0, "forked");
    return lp_cuda_destroy(cuda);
}

GPU_TEST(a_forked_child_has_no_gpu_and_the_parent_keeps_its_own) {
    EXPECT_DONE(NOTHING(gpu));
    EXPECT_OK(run_in_child(use_after_fork, NULL));
    EXPECT_DONE(NOTHING(gpu));
}

GPU_TEST(a_fault_is_reported_once_and_every_wait_returns) {
    lp_task *crash = CRASH(gpu, .name = "culprit"), *last = crash;
    for (int i = 0; i < 200; i++)
        last = NOTHING(gpu, AFTER(last));
    int code = expect_failure_among(wrong_address, crash);
    EXPECT_EQ(lp_wait(SUBMIT(pool, never_run, NULL, AFTER(last))), LP_ERR_GPU);
    EXPECT_FAILURE(NOTHING(gpu), LP_ERR_GPU, code, "faulted");
    EXPECT_OK(run_as_task(pool, succeed, NULL));
    close_manager();
    EXPECT_EQ(log_lines_with("kernel poke of task \"culprit\""), 1);
    EXPECT_EQ(log_lines_with(""), 1);
}

GPU_TEST(a_fault_inside_a_graph_fails_its_run_and_the_next) {
    lp_plan *plan = new_plan();
    NOTHING(gpu, .plan = plan, AFTER(CRASH(gpu, .plan = plan)));
    lp_task *first = RUN(plan), *next = RUN(plan);
    lp_plan_release(plan);
    expect_failure_among(wrong_address, first);
    EXPECT_EQ(lp_wait(next), LP_ERR_GPU);
    close_manager();
    EXPECT_EQ(log_lines_with("faulted"), 1);
}

/* ---- The suite ---- */

static int print_devices(void *arg) {
    if (lp_cuda_create(arg, NULL, &cuda) != 0) {
        (void)fprintf(stderr, "The conformance suite cannot run: %s\n", lp_cuda_error(NULL));
        return 1;
    }
    lp_cuda_info info;
    for (int d = 0; lp_cuda_device_info(cuda, d, &info) == 0; d++)
        printf("GPU %d: %s, capability %d, %zu MiB\n", d, info.name, info.capability,
               info.memory / MIB);
    return fflush(stdout) != 0 || lp_cuda_destroy(cuda) != 0;
}

/* In a child, since no process that has started CUDA can fork the tests. */
Suite *test_suite(void) {
    if (run_in_child(print_devices, NULL) != 0)
        exit(EXIT_FAILURE);
    return registered_suite("cuda conformance");
}
