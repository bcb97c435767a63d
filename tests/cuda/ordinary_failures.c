/* A failure at every driver call, allocation and thread start in turn. Whatever it hits gives an
 * error or the right result, the manager then works again, and nothing leaks. */
#include "cuda/driver/driver.h"
#include "cuda/support/sim.h"

enum { WORDS = 8, BYTES = WORDS * sizeof(uint32_t) };

/* ---- A job that touches every call, and survives any failure ---- */

typedef struct scene {
    lp_cuda_kernel *affine;
    lp_cuda_ptr a, b, c, table;
    void *pinned;
    uint32_t registered[WORDS], plain[WORDS];
    bool is_registered;
    lp_task *last;
} scene;

static int set_up(scene *s) {
    int status = lp_cuda_module_create(cuda, kernels_ptx, kernels_ptx_size, NULL, &module);
    status = status ? status : lp_cuda_module_kernel(module, "affine", &s->affine);
    status = status ? status : lp_cuda_module_load(module, 1);
    status = status ? status : lp_cuda_module_global(module, 1, "table", &s->table, NULL);
    status = status ? status : lp_cuda_alloc(cuda, 0, BYTES, &s->a);
    status = status ? status : lp_cuda_alloc(cuda, 1, BYTES, &s->b);
    status = status ? status : lp_cuda_alloc(cuda, 1, BYTES, &s->c);
    status = status ? status : lp_cuda_alloc_host(cuda, 0, BYTES, &s->pinned);
    status = status ? status : lp_cuda_pin(cuda, 0, s->registered, BYTES);
    s->is_registered = status == 0;
    return status;
}

/* Through the application's default stream. */
static int detour(scene *s, lp_task **out) {
    int status = lp_cuda_stream_wait_task(cuda, 0, NULL, s->last);
    return status ? status : lp_cuda_task_from_stream(cuda, 0, NULL, NULL, out);
}

static int submit_step(scene *s, int step, const lp_cuda_task_options *after, lp_task **out) {
    uint32_t count = WORDS, two = 2;
    lp_cuda_ptr *words = step == 1 ? &s->a : &s->c;
    lp_cuda_arg args[] = {LP_CUDA_ARG(*words), LP_CUDA_ARG(*words), LP_CUDA_ARG(count),
                          LP_CUDA_ARG(two), LP_CUDA_ARG(two)};
    lp_cuda_launch_config config = {s->affine, {1}, {WORDS}, 50 * KIB, args, LENGTH(args)};
    static counter calls;
    switch (step) {
    case 0:
        return lp_cuda_upload(cuda, 0, s->a, fill_series(s->plain, WORDS, 0), BYTES, after, out);
    case 2:
        return lp_cuda_copy(cuda, 1, s->b, 0, s->a, BYTES, after, out);
    case 3:
        return lp_cuda_copy(cuda, 1, s->c, 1, s->b, BYTES, after, out);
    case 1:
    case 4:
        return lp_cuda_launch(cuda, step == 4, &config, after, out);
    case 5:
        return lp_cuda_submit(cuda, 1, count_enqueue, &calls, after, out);
    case 6:
        return lp_cuda_download(cuda, 1, s->pinned, s->c, BYTES, after, out);
    case 7:
        return lp_submit(pool, succeed, NULL, OPTIONS(AFTER(s->last)), out);
    case 8:
        return lp_cuda_download(cuda, 1, s->registered, s->c, BYTES, after, out);
    case 9:
        return lp_cuda_download_2d(cuda, 1, s->plain, s->c, &(lp_cuda_rows){4, WORDS, 0, 0}, after,
                                   out);
    case 10:
        return lp_cuda_copy_2d(cuda, 1, s->b, 1, s->c, &(lp_cuda_rows){4, 2, 8, 8}, after, out);
    case 11:
        return detour(s, out);
    default:
        return lp_cuda_memset(cuda, 1, s->table, 1, (size_t)1 << step % 3, 4, after, out);
    }
}

static int run_steps(scene *s) {
    int status = 0;
    for (int step = 0; step < 15 && status == 0; step++) {
        lp_task *next;
        status = submit_step(s, step, GPU_OPTIONS(AFTER(s->last), .timed = step == 4), &next);
        if (status == 0) {
            lp_release(s->last);
            s->last = next;
        }
    }
    int ended = wait_and_release(s->last);
    return status ? status : ended;
}

static int run_scene(void) {
    scene s = {0};
    int status = set_up(&s);
    status = status ? status : run_steps(&s);
    if (status == 0)
        EXPECT(is_series(s.plain, WORDS, 6, 4) && is_series(s.registered, WORDS, 6, 4) &&
               is_series(s.pinned, WORDS, 6, 4));
    if (s.is_registered)
        EXPECT_CUDA(lp_cuda_unpin(cuda, s.registered));
    return status;
}

static int create(void) {
    settings = (lp_cuda_options){
        .max_in_flight = 3, .max_pinned = 512 * KIB, .peer_access = 1, .module_cache = 1};
    return lp_cuda_create(pool, &settings, &cuda);
}

static void reset(void) {
    sim = (cudasim_config){
        .devices = 2, .device[1].peers = 1, .max_delay_us = 100, .default_stream = 1};
    sim.device[0].max_shared = sim.device[1].max_shared = 64 * KIB;
    cudasim_reset(&sim);
}

/* ---- Driver calls ---- */

#define CALL_NAME(name, version, parameters) #name,
static const char *const calls[] = {"cuInit", "cuGetProcAddress", LP_CU_BASIC_CALLS(CALL_NAME)};

static bool is(const char *call, const char *name) {
    return strcmp(call, name) == 0;
}

/* False once the scene makes no nth such call. */
static bool fail_nth(const char *call, unsigned nth, int result) {
    reset();
    cudasim_fail(call, nth, 1, result);
    if (is(call, "cuStreamSynchronize"))
        cudasim_fail("cuEventRecord", 1, 3, result);
    int status = create();
    EXPECT(status == 0 || status == LP_ERR_NO_GPU);
    if (status == 0 && (status = run_scene()) != 0) {
        EXPECT_EQ(status, LP_ERR_GPU);
        EXPECT_OK(run_scene());
    }
    finish();
    return STATS(CUDASIM_ALL).injected > (is(call, "cuStreamSynchronize") ? 3 : 0);
}

SIM_VARIANTS(each_driver_call_fails_in_turn, LENGTH(calls)) {
    static const int results[] = {2, 999, 801, 46, 712, 400, 217, 704, 711};
    const char *call = calls[variant];
    pool = new_shaped_pool(TWO_THREADS);
    unsigned nth = 1, most = is(call, "cuEventQuery") ? 12 : 100;
    while (nth <= most && fail_nth(call, nth, results[(nth - 1) % LENGTH(results)]))
        nth++;
    if (nth == 1 && !is(call, "cuStreamWaitEvent") && !is(call, "cuGetErrorName"))
        FAIL("the scene never calls %s", call);
    EXPECT_EQ(log_lines_with("faulted") + log_lines_with("unobserved"), 0);
}

SIM_TEST(a_failed_stream_wait_keeps_its_task_from_running) {
    start(2);
    cudasim_fail("cuStreamWaitEvent", 1, 1, 400);
    lp_task *child = NOTHING(1, AFTER(GATE(0, 0)));
    cudasim_await_calls("cuStreamWaitEvent", 1);
    cudasim_open_gate(0);
    EXPECT_FAILURE(child, LP_ERR_GPU, 400, "cuStreamWaitEvent");
    EXPECT_EQ(STATS(1).kernels, 0);
}

SIM_TEST(a_task_with_no_event_still_ends_only_after_its_work) {
    start(1);
    cudasim_fail("cuEventRecord", 1, 3, 999);
    lp_task *gate = GATE(0, 0);
    cudasim_await_calls("cuStreamSynchronize", 1);
    EXPECT(lp_task_state(gate) != LP_STATE_FINISHED);
    cudasim_open_gate(0);
    EXPECT_FAILURE(gate, LP_ERR_GPU, 999, "cuEventRecord");
    EXPECT_DONE(NOTHING(0));
}

/* ---- The same with a sticky fault ---- */

SIM_VARIANTS(each_driver_call_faults_in_turn, 4) {
    pool = new_shaped_pool(TWO_THREADS);
    int faults = 0;
    for (unsigned nth = 1 + variant; nth < 260; nth += 4) {
        reset();
        sim.fault_hits_process = variant % 2;
        sim.waiter = variant / 2;
        cudasim_reset(&sim);
        EXPECT_CUDA(create());
        cudasim_fault(NULL, nth, 700);
        int status = run_scene();
        EXPECT(status == 0 || status == LP_ERR_GPU);
        faults += status != 0;
        finish();
        EXPECT_GE(log_lines_with("faulted"), faults);
        EXPECT_LE(log_lines_with(""), (int)(nth + 3) / 4);
    }
    EXPECT_GE(faults, 10);
}

/* ---- The host's resources ---- */

static counter until_failure;

static bool due(int resource) {
    return variant == resource && atomic_fetch_sub(&until_failure, 1) == 1;
}

void *__real_lp__alloc(size_t size);
void *__wrap_lp__alloc(size_t size) {
    return due(0) ? NULL : __real_lp__alloc(size);
}

void *__real_lp__alloc_zeroed(size_t size);
void *__wrap_lp__alloc_zeroed(size_t size) {
    return due(0) ? NULL : __real_lp__alloc_zeroed(size);
}

bool __real_lp__thread_start(pthread_t *thread, size_t stack, void *(*run)(void *), void *arg);
bool __wrap_lp__thread_start(pthread_t *thread, size_t stack, void *(*run)(void *), void *arg) {
    return !due(1) && __real_lp__thread_start(thread, stack, run, arg);
}

SIM_VARIANTS(each_allocation_and_thread_start_fails_in_turn, 2) {
    pool = new_shaped_pool(NO_WORKERS);
    int failures = 0;
    for (long nth = 1; until_failure <= 0; nth++) {
        reset();
        until_failure = nth;
        int status = create();
        if (status == 0 && (status = run_scene()) != 0)
            EXPECT_OK(run_scene());
        EXPECT(status == 0 || status == (variant ? LP_ERR_THREAD : LP_ERR_MEMORY));
        failures += status != 0;
        finish();
    }
    until_failure = 0;
    EXPECT_GE(failures, variant ? 4 : 16);
}

SUITE("cuda ordinary failures")

static int fail_with_details(void *arg, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    EXPECT(!lp_cancelled());
    lp_fail(LP_ERR_GPU, (int)AS_NUMBER(arg), "optixLaunch %s");
    return lp_fail(FAILURE, 1, "too late");
}

/* Only the driver can tell of a sticky fault, so its code from a callback is just a code. */
SIM_TEST(a_stream_callback_keeps_the_details_of_its_first_failure) {
    start(1);
    EXPECT_FAILURE(CALLBACK(0, fail_with_details, AS_ARG(7001)), LP_ERR_GPU, 7001, "Launch %s");
    EXPECT_FAILURE(CALLBACK(0, fail_with_details, AS_ARG(700)), LP_ERR_GPU, 700, "Launch %s");
    EXPECT_DONE(NOTHING(0));
}

static int run_until_cancelled(void *started, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    ++*(counter *)started;
    AWAIT(lp_cancelled());
    return 0;
}

SIM_TEST(a_stream_callback_sees_its_cancel) {
    start(1);
    counter started = 0;
    lp_task *task = CALLBACK(0, run_until_cancelled, &started);
    await_count(&started, 1);
    lp_cancel(task);
    EXPECT_EQ(lp_wait(task), LP_ERR_CANCELLED);
}
