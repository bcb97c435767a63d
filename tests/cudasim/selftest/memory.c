/* Allocation, registration, copies, and the calls that may stall. */
#include "rig.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Alignas(4096) uint32_t page[1024];

START_TEST(device_memory_is_junk_and_out_of_the_hosts_reach) {
    int ends[2];
    start("");
    ck_assert_int_eq(pipe(ends), 0);
    /* The OS reports the bad address that would crash us. */
    ck_assert_int_eq(syscall(SYS_write, ends[1], gpu[0].memory, 1), -1);
    ck_assert_int_eq(errno, EFAULT);
    OK(cuMemsetD32Async(gpu[0].memory, 7, 2, gpu[0].a));
    OK(cuMemsetD8Async(gpu[0].memory + 4, 1, 4, gpu[0].a));
    OK(cuMemcpyDtoHAsync(page, gpu[0].memory, BYTES, gpu[0].a));
    OK(cuStreamSynchronize(gpu[0].a));
    ck_assert(page[0] == 7 && page[1] == 0x01010101 && page[2] == 0xcdcdcdcd);
    ck_assert_uint_eq(cudasim_get_stats(0).pageable_copies, 1);
    finish();
}
END_TEST

START_TEST(memory_runs_out) {
    size_t available, total;
    CUdeviceptr memory;
    void *host;
    start("device.memory_mib=1,pinned_mib=1");
    OK(cuMemGetInfo(&available, &total));
    ck_assert(total == 1 << 20 && available == total - BYTES);
    GIVES(1, cuMemAlloc(&memory, 0));
    GIVES(2, cuMemAlloc(&memory, available + 1));
    GIVES(2, cuMemAllocHost(&host, 1 << 20));
    OK(cuMemAlloc(&memory, available));
    OK(cuMemFree(memory));
    finish();
    ck_assert_uint_eq(cudasim_get_stats(ALL).peak_pinned_bytes, BYTES);
}
END_TEST

START_TEST(bad_ranges_are_flagged) {
    start("");
    CUdeviceptr memory = gpu[0].memory;
    GIVES(1, cuMemcpyHtoDAsync(memory + 1, page, BYTES, gpu[0].a));
    GIVES(1, cuMemcpyDtoHAsync(pinned + 1, memory, BYTES, gpu[0].a));
    GIVES(1, cuMemcpyHtoDAsync(memory, (void *)gpu[1].memory, 4, gpu[0].a));
    GIVES(1, cuMemcpyDtoDAsync(memory, memory + 4, 8, gpu[0].a));
    GIVES(1, cuMemsetD8Async(memory, 0, 4, gpu[1].a));
    GIVES(1, cuMemFree(memory + 4));
    GIVES(1, cuMemFreeHost(page));
    expect_violation("memory");
    GIVES(1, cuMemcpyPeerAsync(gpu[1].memory, gpu[0].context, memory, gpu[0].context, 4, gpu[0].a));
    expect_violation("context");
    finish();
}
END_TEST

START_TEST(host_memory_is_touched_when_the_copy_runs) {
    start("");
    cudasim_hold(0);
    pinned[0] = 1;
    OK(cuMemcpyHtoDAsync(gpu[0].memory, pinned, 4, gpu[0].a));
    OK(cuMemcpyDtoHAsync(page, gpu[0].memory, 4, gpu[0].a));
    pinned[0] = 2;
    ck_assert_uint_eq(page[0], 0);
    finish();
    ck_assert_uint_eq(page[0], 2);
}
END_TEST

START_TEST(registration) {
    CUdeviceptr mapped;
    unsigned type;
    start(_i ? "register_by_page=1,partly_pinned_fails=1,device1.no_register=1"
             : "device1.no_register=1");
    GIVES(1, cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)page));
    OK(cuMemHostRegister(page, 16, 0));
    OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)page));
    ck_assert_uint_eq(type, CU_MEMORYTYPE_HOST);
    GIVES(712, cuMemHostRegister(page + 3, 16, 0));
    GIVES(_i ? 712 : 0, cuMemHostRegister(page + 100, 16, 0));
    GIVES(_i ? 1 : 0, cuMemcpyHtoDAsync(gpu[0].memory, page, 32, gpu[0].a));
    OK(cuMemHostGetDevicePointer(&mapped, page + 1, 0));
    ck_assert_uint_ne(mapped, (uintptr_t)(page + 1));
    OK(iota(gpu[0].a, mapped, 2, 5));
    OK(cuStreamWriteValue32(gpu[0].a, mapped + 8, 9, 0));
    OK(cuStreamSynchronize(gpu[0].a));
    ck_assert(page[2] == 6 && page[3] == 9);
    expect_clean();
    GIVES(713, cuMemHostUnregister(page + 1));
    expect_violation("memory");
    OK(cuMemHostUnregister(page));
    OK(cuMemHostRegister(page, 16, CU_MEMHOSTREGISTER_READ_ONLY));
    GIVES(1, cuMemcpyDtoHAsync(page, gpu[0].memory, 4, gpu[0].a));
    expect_violation("memory");
    use(1);
    GIVES(801, cuMemHostRegister(page + 200, 16, 0));
}
END_TEST

/* Whether the use is still queued, was waited for by the call, or is over but was never seen. */
START_TEST(releasing_what_is_in_use_is_flagged) {
    static const char *const settings[] = {"", "free_waits=1,pinning_waits=1,module_waits=1",
                                           "timing=1"};
    start(settings[_i]);
    OK(cuMemHostRegister(page, BYTES, 0));
    if (_i == 0)
        cudasim_hold(0);
    OK(cuMemcpyDtoHAsync(page, gpu[0].memory, BYTES, gpu[0].a));
    OK(cuMemcpyDtoHAsync(pinned, gpu[0].memory, BYTES, gpu[0].a));
    OK(launch(gpu[0].a, "nothing", NULL));
    OK(cuMemHostUnregister(page));
    expect_violation("in-use");
    OK(cuMemFreeHost(pinned));
    expect_violation("in-use");
    OK(cuMemFree(gpu[0].memory));
    expect_violation("in-use");
    OK(cuModuleUnload(gpu[0].module));
    expect_violation("in-use");
    cudasim_release(0);
    OK(cuStreamSynchronize(gpu[0].a));
}
END_TEST

/* With the device held, a call that waits for it is reported as a deadlock. */
START_TEST(each_stall_has_a_switch) {
    static const char *const settings[] = {
        "deadlock_ms=1,pageable_waits=1", "deadlock_ms=1,free_waits=1",
        "deadlock_ms=1,pinning_waits=1", "deadlock_ms=1,module_waits=1"};
    CUmodule module;
    start(settings[_i]);
    cudasim_hold(0);
    OK(cuEventRecord(gpu[0].event, gpu[0].b));
    OK(cuMemcpyHtoDAsync(gpu[0].memory, pinned, 4, gpu[0].a));
    GIVES(_i == 0 ? 999 : 0, cuMemcpyHtoDAsync(gpu[0].memory, page, 4, gpu[0].a));
    CUdeviceptr spare;
    OK(cuMemAlloc(&spare, 4));
    GIVES(_i == 1 ? 999 : 0, cuMemFree(spare));
    GIVES(_i == 2 ? 999 : 0, cuMemHostRegister(page + 100, 4, 0));
    GIVES(_i == 3 ? 999 : 0, cuModuleLoadData(&module, kernels_cubin));
    expect_violation("deadlock");
}
END_TEST

START_TEST(a_kernel_stays_within_what_it_may_reach) {
    enum { OVERRUN, FREED, HOST, PEER, OPENED_PEER };
    start("device0.peers=2");
    CUdeviceptr targets[] = {[OVERRUN] = gpu[0].memory + 4,
                             [FREED] = gpu[0].memory,
                             [HOST] = (uintptr_t)page,
                             [PEER] = gpu[1].memory,
                             [OPENED_PEER] = gpu[1].memory};
    if (_i == OPENED_PEER) {
        OK(cuCtxEnablePeerAccess(gpu[1].context, 0));
        GIVES(704, cuCtxEnablePeerAccess(gpu[1].context, 0));
        use(1);
        GIVES(217, cuCtxEnablePeerAccess(gpu[0].context, 0));
        use(0);
    }
    cudasim_hold(0);
    OK(iota(gpu[0].a, targets[_i], WORDS, 0));
    if (_i == FREED)
        OK(cuMemFree(gpu[0].memory));
    cudasim_release(0);
    GIVES(_i == OPENED_PEER ? 0 : 700, cuStreamSynchronize(gpu[0].a));
    _i == OPENED_PEER ? finish() : expect_violation("memory: iota");
}
END_TEST

void add_memory_tests(TCase *tests) {
    tcase_add_test(tests, device_memory_is_junk_and_out_of_the_hosts_reach);
    tcase_add_test(tests, memory_runs_out);
    tcase_add_test(tests, bad_ranges_are_flagged);
    tcase_add_test(tests, host_memory_is_touched_when_the_copy_runs);
    tcase_add_loop_test(tests, registration, 0, 2);
    tcase_add_loop_test(tests, releasing_what_is_in_use_is_flagged, 0, 3);
    tcase_add_loop_test(tests, each_stall_has_a_switch, 0, 4);
    tcase_add_loop_test(tests, a_kernel_stays_within_what_it_may_reach, 0, 5);
}
