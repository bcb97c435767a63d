/* Ordinary failures and sticky faults. */
#include "rig.h"

#include <stdio.h>

START_TEST(an_ordinary_failure_hits_its_calls_and_writes_nothing) {
    CUdeviceptr memory = 7;
    size_t total;
    start("");
    cudasim_fail("cuMemGetInfo", 2, 2, 999);
    for (int call = 1; call <= 4; call++)
        GIVES(call == 2 || call == 3 ? 999 : 0, cuMemGetInfo(NULL, &total));
    cudasim_fail(NULL, 2, 0, 2);
    OK(cuMemGetInfo(NULL, &total));
    GIVES(2, cuMemAlloc(&memory, 4));
    GIVES(2, cuStreamQuery(gpu[0].a));
    ck_assert_uint_eq(memory, 7);
    ck_assert_uint_eq(cudasim_get_stats(ALL).injected, 4);
    ck_assert_str_eq(cudasim_get_stats(ALL).injected_call, "cuStreamQuery");
    cudasim_clear_injections();
    finish();
}
END_TEST

static void count(void *calls) {
    ++*(int *)calls;
}

static void add_status(CUstream stream, CUresult status, void *sum) {
    (void)stream;
    *(int *)sum += (int)status;
}

START_TEST(a_fault_drops_later_work_and_sticks) {
    int calls = 0, statuses = 0;
    start(_i ? "fault_hits_process=1,release_clears_fault=1" : "");
    cudasim_hold(0);
    pinned[0] = 0;
    OK(crash(gpu[0].a));
    OK(cuStreamWriteValue32(gpu[0].a, (uintptr_t)pinned, 1, 0));
    OK(cuLaunchHostFunc(gpu[0].a, count, &calls));
    OK(cuStreamAddCallback(gpu[0].a, add_status, &statuses, 0));
    OK(cuEventRecord(gpu[0].event, gpu[0].a));
    GIVES(600, cuEventQuery(gpu[0].event));
    cudasim_release(0);
    cudasim_settle();
    ck_assert(calls == 0 && statuses == 700 && pinned[0] == 0);
    GIVES(700, cuEventQuery(gpu[0].event));
    GIVES(700, cuStreamQuery(gpu[0].b));
    GIVES(700, cuMemFree(gpu[0].memory));
    GIVES(_i ? 700 : 0, cuStreamQuery(gpu[1].a));
    OK(cuDevicePrimaryCtxRelease(0));
    if (_i) {
        OK(cuDevicePrimaryCtxRelease(1));
        ck_assert_str_eq(cudasim_leaks(), "");
    }
    GIVES(_i ? 0 : 700, cuDevicePrimaryCtxRetain(&gpu[0].context, 0));
    expect_clean();
}
END_TEST

START_TEST(an_injected_fault_waits_its_turn_and_surfaces_late) {
    start("fault_delay=2,timing=1");
    OK(await_gate(gpu[0].a, 0));
    cudasim_fault("cuMemcpyHtoDAsync", 1, 214);
    OK(cuMemcpyHtoDAsync(gpu[0].memory, pinned, 4, gpu[0].a));
    ck_assert_int_eq(cudasim_get_stats(0).fault, 0);
    cudasim_open_gate(0);
    ck_assert_int_eq(cudasim_get_stats(0).fault, 214);
    GIVES(600, cuStreamQuery(gpu[0].a));
    OK(cuEventRecord(gpu[0].event, gpu[0].b));
    GIVES(214, cuEventQuery(gpu[0].event));
    ck_assert_uint_eq(cudasim_get_stats(0).uploads, 0);

    cudasim_fault("cuStreamQuery", 1, 719);
    OK(cuStreamQuery(gpu[1].a));
    GIVES(719, cuStreamSynchronize(gpu[1].a));
    expect_clean();
}
END_TEST

START_TEST(a_waiter_on_another_device_runs_fails_or_hangs) {
    char settings[32];
    snprintf(settings, sizeof settings, "waiter=%d", _i);
    start(settings);
    OK(await_gate(gpu[0].a, 0));
    order(gpu[0].a, gpu[0].event, gpu[1].a);
    cudasim_fault_now(0, 700);
    cudasim_settle();
    GIVES(((int[]){0, 719, 600})[_i], cuStreamQuery(gpu[1].a));
    OK(cuDevicePrimaryCtxRelease(1));
    expect_clean();
}
END_TEST

START_TEST(a_watchdog_ends_a_long_kernel) {
    start("device0.watchdog=1,device.watchdog_ms=2");
    OK(launch(gpu[0].a, "spin", (void *[]){&(uint64_t){1000000}}));
    OK(cuStreamSynchronize(gpu[0].a));
    OK(launch(gpu[0].a, "spin", (void *[]){&(uint64_t){3600000000000}}));
    GIVES(702, cuStreamSynchronize(gpu[0].a));
    use(1);
    OK(launch(gpu[1].a, "spin", (void *[]){&(uint64_t){3000000}}));
    OK(cuStreamSynchronize(gpu[1].a));
}
END_TEST

START_TEST(a_reset_forgets_everything) {
    start("");
    OK(await_gate(gpu[0].a, 0));
    CUstream stale = gpu[0].a;
    cudasim_fault_now(1, 700);
    cudasim_fail("cuInit", 1, 0, 999);
    cudasim_reset(NULL);
    ck_assert_uint_eq(cudasim_calls(NULL), 0);
    ck_assert_int_eq(cudasim_context_depth(), 0);
    start("");
    GIVES(400, cuStreamQuery(stale));
    expect_violation("handle");
    finish();
}
END_TEST

void add_fault_tests(TCase *tests) {
    tcase_add_test(tests, an_ordinary_failure_hits_its_calls_and_writes_nothing);
    tcase_add_loop_test(tests, a_fault_drops_later_work_and_sticks, 0, 2);
    tcase_add_test(tests, an_injected_fault_waits_its_turn_and_surfaces_late);
    tcase_add_loop_test(tests, a_waiter_on_another_device_runs_fails_or_hangs, 0, 3);
    tcase_add_test(tests, a_watchdog_ends_a_long_kernel);
    tcase_add_test(tests, a_reset_forgets_everything);
}
