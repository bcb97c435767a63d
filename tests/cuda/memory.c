/* Allocating, reusing and giving back memory, and the cap on pinned memory. */
#include "cuda/support/sim.h"

/* Until gate 0 opens. An idle device's submit thread takes its spares away after a second. */
static void keep_device_0_busy(void) {
    await_enqueued(0, GATE(0, 0));
}

SIM_TEST(freed_memory_is_reused_without_the_driver) {
    start(2);
    keep_device_0_busy();
    lp_cuda_ptr device = device_words(0, 1000);
    uint32_t *host = pinned_words(0, 1000);
    uint64_t calls = cudasim_calls("cuMemAlloc") + cudasim_calls("cuMemHostAlloc");
    EXPECT_CUDA(lp_cuda_free(cuda, device));
    EXPECT_CUDA(lp_cuda_free_host(cuda, host));
    EXPECT(device_words(0, 900) == device && pinned_words(0, 1000) == host);
    EXPECT_EQ(cudasim_calls("cuMemAlloc") + cudasim_calls("cuMemHostAlloc"), calls);
    EXPECT_CUDA(lp_cuda_free(cuda, device));
    EXPECT(device_words(1, 1000) != device && device_words(0, 100) != device);
    cudasim_open_gate(0);
}

static void free_words(void *words, int status) {
    EXPECT_OK(status);
    EXPECT_CUDA(lp_cuda_free(cuda, (uintptr_t)words));
}

SIM_TEST(freeing_in_a_cleanup_does_not_wait_for_a_busy_device) {
    sim.free_waits = 1;
    start(1);
    lp_cuda_ptr words = device_words(0, 8);
    keep_device_0_busy();
    EXPECT_DONE(IOTA(0, words, 8, 0, .cleanup = free_words, .cleanup_arg = AS_ARG(words)));
    EXPECT_EQ(cudasim_calls("cuMemFree"), 0);
    cudasim_open_gate(0);
}

SIM_TEST(an_idle_device_gives_back_spare_memory_and_dead_modules) {
    start(1);
    lp_cuda_ptr kept = device_words(0, 256);
    EXPECT_DONE(IOTA(0, kept, 256, 0));
    EXPECT_CUDA(lp_cuda_free(cuda, device_words(0, MIB)));
    EXPECT_CUDA(lp_cuda_free_host(cuda, pinned_words(0, 1000)));
    lp_cuda_module_release(module);
    AWAIT(STATS(0).device_bytes == KIB && STATS(0).pinned_bytes == 0 && STATS(0).modules == 0);
}

SIM_TEST(spares_make_way_when_the_device_is_full) {
    sim.device[0].memory_mib = 16;
    start(1);
    lp_cuda_ptr small = device_words(0, MIB / 4), memory = 1;
    device_words(0, 3 * MIB);
    EXPECT_REFUSAL(lp_cuda_alloc(cuda, 0, 4 * MIB, &memory), LP_ERR_GPU, 2, "OUT_OF_MEMORY");
    EXPECT_EQ(memory, 0);
    EXPECT_CUDA(lp_cuda_free(cuda, small));
    EXPECT_CUDA(lp_cuda_alloc(cuda, 0, 4 * MIB, &memory));
}

SIM_TEST(spares_of_ever_new_sizes_do_not_pile_up) {
    sim.device[0].memory_mib = 64;
    start(1);
    keep_device_0_busy();
    for (size_t size = 64 * KIB; size < 6 * MIB; size += size / 8) {
        EXPECT_CUDA(lp_cuda_free(cuda, device_words(0, size / 4)));
        EXPECT_LE(STATS(0).device_bytes, 8 * MIB + size);
    }
    cudasim_open_gate(0);
}

/* ---- The cap ---- */

#define EXPECT_CAPPED(device, size)                                                                \
    EXPECT_REFUSAL(lp_cuda_alloc_host(cuda, device, size, &(void *){0}), LP_ERR_LIMIT, 0,          \
                   "max_pinned")

SIM_TEST(pinned_memory_is_capped_over_all_devices) {
    settings.max_pinned = MIB;
    start(2);
    uint32_t *most = pinned_words(0, 200 * KIB);
    EXPECT_CAPPED(1, 300 * KIB);
    EXPECT_CAPPED(0, SIZE_MAX);
    EXPECT_CUDA(lp_cuda_pin(cuda, 1, plain_words(MIB), 4 * MIB));
    run_pipeline((int[]){0, 1}, 2);
    EXPECT_CUDA(lp_cuda_free_host(cuda, most));
    pinned_words(1, 100 * KIB);
    EXPECT_LE(STATS(CUDASIM_ALL).peak_pinned_bytes, MIB);
    EXPECT_EQ(log_lines_with(""), 1);
}

SIM_TEST(a_device_with_a_watchdog_may_pin_a_quarter) {
    settings.max_pinned = MIB;
    sim.device[1].watchdog = 1;
    start(2);
    pinned_words(1, 64 * KIB);
    EXPECT_CAPPED(1, 1);
    pinned_words(0, 192 * KIB);
}

SIM_TEST(unpinning_makes_room) {
    settings.max_pinned = 64 * KIB;
    start(1);
    uint32_t *host = plain_words(16 * KIB);
    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host, 64 * KIB));
    EXPECT_CAPPED(0, 1);
    EXPECT_CUDA(lp_cuda_unpin(cuda, host));
    EXPECT_EQ(STATS(0).pinned_bytes, 0);
    pinned_words(0, 16 * KIB);
}

SIM_TEST(spares_make_way_when_the_system_will_pin_no_more) {
    sim.pinned_mib = 1;
    start(2);
    EXPECT_CUDA(lp_cuda_free_host(cuda, pinned_words(0, 200 * KIB)));
    pinned_words(1, 100 * KIB);
    EXPECT_REFUSAL(lp_cuda_alloc_host(cuda, 0, MIB, &(void *){0}), LP_ERR_GPU, 2, "cuMemHostAlloc");
}

static int churn(void *number) {
    uint64_t random = AS_NUMBER(number) + 1;
    for (int i = 0; i < 40; i++) {
        int device = (int)random_below(&random, 2);
        uint32_t count = 1 + random_below(&random, 2000);
        lp_cuda_ptr words = device_words(device, count);
        uint32_t *host = pinned_words(device, count);
        lp_task *filled = IOTA(device, words, count, count);
        EXPECT_DONE(DOWNLOAD(device, host, words, count, AFTER(filled), .cleanup = free_words,
                             .cleanup_arg = AS_ARG(words)));
        EXPECT(is_series(host, count, count, 1));
        EXPECT_CUDA(lp_cuda_free_host(cuda, host));
    }
    return 0;
}

static int allocate_kib(int kib, lp_cuda_ptr *out) {
    void *host = NULL;
    int status = variant ? lp_cuda_alloc_host(cuda, 0, kib * KIB, &host)
                         : lp_cuda_alloc(cuda, 0, kib * KIB, out);
    if (variant)
        *out = (uintptr_t)host;
    return status;
}

static void free_either(lp_cuda_ptr memory) {
    EXPECT_CUDA(variant ? lp_cuda_free_host(cuda, (void *)(uintptr_t)memory)
                        : lp_cuda_free(cuda, memory));
}

static int allocate_nearly_all(void *out) {
    return allocate_kib(900, out);
}

/* The gate holds up the driver's freeing of the first block. */
SIM_VARIANTS(a_block_that_is_freed_during_a_reclaim_makes_way_too, 2) {
    sim.free_waits = 1;
    sim.device[0].memory_mib = 1;
    settings.max_pinned = MIB;
    start(1);
    lp_cuda_ptr first, second, large;
    EXPECT_CUDA(allocate_kib(100, &first));
    EXPECT_CUDA(allocate_kib(300, &second));
    GATE(0, 0);
    AWAIT(STATS(0).pending == 1);
    free_either(first);
    pthread_t thread = start_thread(allocate_nearly_all, &large);
    cudasim_await_calls(variant ? "cuMemFreeHost" : "cuMemFree", 1);
    free_either(second);
    cudasim_open_gate(0);
    EXPECT_OK(join_thread(thread));
}

SIM_VARIANTS(threads_allocate_and_free_at_once, 3) {
    settings.max_pinned = 100 * KIB;
    start_shuffled(2);
    run_threads(4, churn);
}

SUITE("cuda memory")
