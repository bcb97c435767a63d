/* Stream capture: forks and joins, and each call that it forbids. */
#include "rig.h"

#include <pthread.h>

#define GLOBAL CU_STREAM_CAPTURE_MODE_GLOBAL
#define RELAXED CU_STREAM_CAPTURE_MODE_RELAXED

static CUstreamCaptureStatus status_of(CUstream stream) {
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    return status;
}

static void count_call(void *count) {
    ++*(int *)count;
}

/* The fork writes the second half of the memory or, wrongly, all of it. */
START_TEST(captured_work_runs_only_when_launched_and_keeps_its_order) {
    start("");
    CUgraph graph;
    int calls = 0;
    OK(cuStreamBeginCapture(gpu[0].a, GLOBAL));
    OK(cuMemsetD32Async(gpu[0].memory, 0, WORDS, gpu[0].a));
    order(gpu[0].a, gpu[0].event, gpu[0].b);
    ck_assert_int_eq(status_of(gpu[0].b), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    OK(iota(gpu[0].a, gpu[0].memory, _i ? WORDS : WORDS / 2, 0));
    OK(iota(gpu[0].b, gpu[0].memory + BYTES / 2, WORDS / 2, WORDS / 2));
    order(gpu[0].b, gpu[0].event, gpu[0].a);
    OK(cuMemcpyDtoHAsync(pinned, gpu[0].memory, BYTES, gpu[0].a));
    OK(cuLaunchHostFunc(gpu[0].a, count_call, &calls));
    OK(cuStreamEndCapture(gpu[0].a, &graph));
    ck_assert_int_eq(status_of(gpu[0].b), CU_STREAM_CAPTURE_STATUS_NONE);
    cudasim_settle();
    ck_assert(calls == 0 && cudasim_get_stats(0).kernels == 0);
    run_once(graph);
    ck_assert(calls == 1 && pinned[1] == 1 && pinned[WORDS - 1] == WORDS - 1);
    if (_i)
        expect_violation("race");
    GIVES(907, cuStreamWaitEvent(gpu[0].b, gpu[0].event, 0));
    expect_violation("capture");
    order(gpu[0].a, gpu[0].event, gpu[0].b);
    finish();
}
END_TEST

static void never_called(CUstream stream, CUresult status, void *data) {
    ck_abort_msg("called for %p with %d and %p", (void *)stream, status, data);
}

/* While stream `a` is being captured. */
static void make_forbidden_call(int which) {
    CUgraph graph;
    switch (which) {
    case 0:
        GIVES(900, cuStreamSynchronize(gpu[0].a));
        break;
    case 1:
        GIVES(900, cuStreamQuery(gpu[0].a));
        break;
    case 2:
        GIVES(900, cuStreamAddCallback(gpu[0].a, never_called, NULL, 0));
        break;
    case 3:
        OK(cuEventRecord(gpu[0].event, gpu[0].a));
        GIVES(907, cuEventQuery(gpu[0].event));
        break;
    case 4:
        OK(cuEventRecord(gpu[0].event, gpu[0].b));
        GIVES(905, cuStreamWaitEvent(gpu[0].a, gpu[0].event, 0));
        break;
    case 5:
        OK(cuStreamBeginCapture(gpu[0].b, RELAXED));
        OK(cuEventRecord(gpu[0].event, gpu[0].b));
        GIVES(902, cuStreamWaitEvent(gpu[0].a, gpu[0].event, 0));
        GIVES(901, cuStreamEndCapture(gpu[0].b, &graph));
        break;
    default:
        order(gpu[0].a, gpu[0].event, gpu[0].b);
        GIVES(903, cuStreamEndCapture(gpu[0].b, &graph));
    }
}

START_TEST(a_forbidden_call_invalidates_the_capture_and_spares_the_stream) {
    start("");
    CUgraph graph = (CUgraph)1;
    OK(cuStreamBeginCapture(gpu[0].a, RELAXED));
    make_forbidden_call(_i);
    expect_violation("capture");
    ck_assert_int_eq(status_of(gpu[0].a), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    GIVES(901, launch(gpu[0].a, "nothing", NULL));
    GIVES(901, cuStreamEndCapture(gpu[0].a, &graph));
    ck_assert_ptr_null(graph);
    OK(iota(gpu[0].a, gpu[0].memory, WORDS, 3));
    ck_assert_uint_eq(first_word(), 3);
    finish();
}
END_TEST

START_TEST(a_capture_begins_once_and_ends_joined) {
    start("");
    CUgraph graph;
    GIVES(401, cuStreamEndCapture(gpu[0].a, &graph));
    OK(cuStreamBeginCapture(gpu[0].a, GLOBAL));
    GIVES(401, cuStreamBeginCapture(gpu[0].a, GLOBAL));
    order(gpu[0].a, gpu[0].event, gpu[0].b);
    OK(launch(gpu[0].b, "nothing", NULL));
    GIVES(904, cuStreamEndCapture(gpu[0].a, &graph));
    expect_violation("capture");
    finish();
}
END_TEST

static void *query_other_stream(void *result) {
    use(0);
    *(CUresult *)result = cuStreamQuery(gpu[0].b);
    return NULL;
}

static void *end_capture(void *result) {
    CUgraph graph;
    use(0);
    *(CUresult *)result = cuStreamEndCapture(gpu[0].a, &graph);
    if (graph)
        OK(cuGraphDestroy(graph));
    return NULL;
}

static CUresult call_on(bool another_thread, void *(*function)(void *)) {
    CUresult result = CUDA_ERROR_UNKNOWN;
    pthread_t thread;
    if (another_thread)
        ck_assert(!pthread_create(&thread, NULL, function, &result) && !pthread_join(thread, NULL));
    else
        function(&result);
    return result;
}

START_TEST(the_mode_says_whose_unsafe_calls_break_a_capture) {
    start("");
    CUstreamCaptureMode mode = (CUstreamCaptureMode)(_i / 2);
    bool another_thread = _i % 2, breaks = another_thread ? mode == GLOBAL : mode != RELAXED;
    OK(cuStreamBeginCapture(gpu[0].a, mode));
    GIVES(breaks ? 900 : 0, call_on(another_thread, query_other_stream));
    GIVES(breaks ? 901 : 0, call_on(false, end_capture));
    if (breaks)
        expect_violation("capture");
    finish();
}
END_TEST

START_TEST(only_a_relaxed_capture_may_end_on_another_thread) {
    start("");
    OK(cuStreamBeginCapture(gpu[0].a, _i ? RELAXED : GLOBAL));
    GIVES(_i ? 0 : 908, call_on(true, end_capture));
    if (!_i) {
        expect_violation("capture");
        GIVES(901, call_on(false, end_capture));
    }
    finish();
}
END_TEST

void add_capture_tests(TCase *tests) {
    tcase_add_loop_test(tests, captured_work_runs_only_when_launched_and_keeps_its_order, 0, 2);
    tcase_add_loop_test(tests, a_forbidden_call_invalidates_the_capture_and_spares_the_stream, 0,
                        7);
    tcase_add_test(tests, a_capture_begins_once_and_ends_joined);
    tcase_add_loop_test(tests, the_mode_says_whose_unsafe_calls_break_a_capture, 0, 6);
    tcase_add_loop_test(tests, only_a_relaxed_capture_may_end_on_another_thread, 0, 2);
}
