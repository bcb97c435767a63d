/* Copies, whatever can be pinned. */
#include "cuda/support/sim.h"

#include <cuda.h>

enum { WORDS = 50001 }; /* four pieces of 64 KiB, the last one short */

static void start_with_small_pieces(int devices) {
    settings.max_pinned = 512 * KIB;
    start_shuffled(devices);
}

/* Through `host` twice on the GPU's own order, so that a copy made too early or too late shows. */
static void check_round_trips(uint32_t *host) {
    lp_cuda_ptr a = device_words(0, WORDS), b = device_words(0, WORDS);
    lp_task *last = UPLOAD(0, a, fill_series(host, WORDS, 1), WORDS);
    last = AFFINE(0, a, a, WORDS, 2, 0, AFTER(last));
    last = UPLOAD(0, b, host, WORDS, AFTER(DOWNLOAD(0, host, a, WORDS, AFTER(last))));
    last = AFFINE(0, b, b, WORDS, 1, 5, AFTER(last));
    EXPECT_DONE(DOWNLOAD(0, host, b, WORDS, AFTER(last)));
    EXPECT(is_series(host, WORDS, 7, 2));
}

static uint32_t *pinned_by_caller(void) {
    uint32_t *host = plain_words(WORDS);
    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host, WORDS * sizeof *host));
    return host;
}

/* ---- The three ways to host memory ---- */

SIM_VARIANTS(pinned_memory_is_copied_directly, 2) {
    start_with_small_pieces(1);
    check_round_trips(variant ? pinned_by_caller() : pinned_words(0, WORDS));
    EXPECT_EQ(STATS(0).uploads + STATS(0).downloads, 4);
    EXPECT_EQ(STATS(0).pageable_copies + cudasim_calls("cuLaunchHostFunc"), 0);
}

SIM_VARIANTS(unpinned_memory_is_staged_without_a_word, 4) {
    settings.max_in_flight = 1 + variant;
    start_with_small_pieces(1);
    check_round_trips(plain_words(WORDS));
    EXPECT_EQ(STATS(0).uploads + STATS(0).downloads, 16);
    EXPECT_EQ(STATS(0).pageable_copies, 0);
    EXPECT_EQ(log_lines_with(""), 0);
}

SIM_VARIANTS(without_registration_copies_are_staged, 4) {
    static const int results[] = {0, 801, 800, 2};
    sim.device[0].no_register = variant == 0;
    start_with_small_pieces(1);
    if (variant)
        cudasim_fail("cuMemHostRegister", 1, 0, results[variant]);
    for (int i = 0; i < 2; i++) {
        uint32_t *host = pinned_by_caller();
        check_round_trips(host);
        EXPECT_CUDA(lp_cuda_unpin(cuda, host));
    }
    EXPECT_EQ(STATS(0).pageable_copies + cudasim_calls("cuMemHostUnregister"), 0);
    EXPECT_EQ(log_lines_with("copies are staged"), 1);
    EXPECT_EQ(log_lines_with(""), 1);
}

SIM_VARIANTS(without_any_pinning_copies_are_pageable, 4) {
    sim.device[0].no_register = 1;
    sim.pageable_waits = variant % 2;
    start(1);
    cudasim_fail("cuMemHostAlloc", 1, 0, variant / 2 ? 801 : 2);
    check_round_trips(pinned_by_caller());
    uint64_t tries = cudasim_calls("cuMemHostAlloc");
    check_round_trips(plain_words(WORDS));
    EXPECT_EQ(STATS(0).pageable_copies, 8);
    EXPECT_EQ(cudasim_calls("cuMemHostAlloc"), tries);
    EXPECT_EQ(log_lines_with(""), 1);
}

SIM_TEST(a_pageable_copy_waits_on_the_host_and_lets_others_pass) {
    settings.max_pinned = 1;
    sim.pageable_waits = 1;
    start(1);
    lp_cuda_ptr words = device_words(0, 4);
    lp_task *fetched = DOWNLOAD(0, plain_words(4), words, 4, AFTER(GATE(0, 0)));
    AWAIT(log_lines_with("pageable") == 1);
    EXPECT_DONE(NOTHING(0));
    EXPECT_EQ(cudasim_calls("cuMemcpyDtoHAsync"), 0);
    cudasim_open_gate(0);
    EXPECT_DONE(fetched);
}

/* ---- Ranges that are partly or already pinned ---- */

SIM_VARIANTS(memory_that_the_application_pinned_stays_its_own, 4) {
    sim.partly_pinned_fails = variant % 2;
    start(1);
    if (variant / 2)
        cudasim_fail("cuMemHostAlloc", 1, 0, 2);
    uint32_t *host = plain_words(WORDS);
    CUcontext context;
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0));
    EXPECT_OK(cuCtxPushCurrent(context));
    EXPECT_OK(cuMemHostRegister(host + 10001, 40000, CU_MEMHOSTREGISTER_PORTABLE));

    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host, WORDS * sizeof *host));
    EXPECT_EQ(log_lines_with("ALREADY_REGISTERED"), 1);
    check_round_trips(host);
    EXPECT_CUDA(lp_cuda_unpin(cuda, host));

    EXPECT_OK(cuMemHostUnregister(host + 10001));
    EXPECT_OK(cuCtxPopCurrent(&context));
    EXPECT_OK(cuDevicePrimaryCtxRelease(0));
}

SIM_VARIANTS(neighbouring_pins_may_share_a_page, 2) {
    sim.register_by_page = variant;
    sim.partly_pinned_fails = 1;
    start(1);
    uint32_t *host = plain_words(2 * WORDS);
    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host, WORDS * sizeof *host));
    EXPECT_CUDA(lp_cuda_pin(cuda, 0, host + WORDS, WORDS * sizeof *host));
    check_round_trips(host);
    check_round_trips(host + WORDS);
    check_round_trips(host + WORDS / 2);
}

SIM_TEST(memory_pinned_for_one_device_serves_the_others) {
    start(2);
    check_round_trips(pinned_words(1, WORDS));
    EXPECT_EQ(STATS(0).pageable_copies + cudasim_calls("cuLaunchHostFunc"), 0);
}

/* ---- Long staged copies ---- */

SIM_TEST(a_huge_copy_goes_in_legs_and_can_be_cancelled_between_them) {
    settings = (lp_cuda_options){.max_pinned = 512 * KIB};
    start(1);
    const size_t count = MIB; /* 64 pieces */
    lp_cuda_ptr words = device_words(0, count);
    cudasim_hold(0);
    lp_task *upload = UPLOAD(0, words, plain_words(count), count);
    lp_task *child = NOTHING(0, AFTER(upload));
    cudasim_await_calls("cuEventRecord", 1);
    EXPECT_EQ(STATS(0).pending, 16);
    lp_cancel(upload);
    cudasim_release(0);
    EXPECT_EQ(lp_wait(child), LP_ERR_CANCELLED);
    EXPECT_EQ(STATS(0).uploads, 16);
    EXPECT_EQ(STATS(0).kernels, 0);
}

SIM_VARIANTS(staged_copies_that_share_a_buffer_do_not_mix, 4) {
    settings.max_in_flight = 3;
    start_with_small_pieces(1);
    uint32_t *back[5];
    lp_task *fetched[5];
    for (uint32_t i = 0; i < LENGTH(back); i++) {
        lp_cuda_ptr words = device_words(0, WORDS);
        lp_task *sent = UPLOAD(0, words, fill_series(plain_words(WORDS), WORDS, i << 20), WORDS);
        fetched[i] = DOWNLOAD(0, back[i] = plain_words(WORDS), words, WORDS, AFTER(sent));
    }
    for (uint32_t i = 0; i < LENGTH(back); i++) {
        EXPECT_DONE(fetched[i]);
        EXPECT(is_series(back[i], WORDS, i << 20, 1));
    }
}

SIM_TEST(an_empty_copy_is_a_barrier) {
    start(1);
    lp_task *gate = GATE(0, 0);
    lp_task *last = COPY(0, 0, 0, 0, 0, AFTER(UPLOAD(0, 0, NULL, 0, AFTER(gate))));
    last = DOWNLOAD(0, NULL, 0, 0, AFTER(last));
    await_enqueued(0, last);
    EXPECT(lp_task_state(last) != LP_STATE_FINISHED);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
}

/* ---- Between devices ---- */

SIM_VARIANTS(peer_access_is_opt_in_and_may_be_one_way, 2) {
    settings.peer_access = variant;
    sim.device[1].peers = 1;
    start(2);
    run_pipeline((int[]){0, 1}, 2);
    EXPECT_EQ(cudasim_calls("cuCtxEnablePeerAccess"), 2 * variant);
}

SIM_TEST(peer_access_outlasts_the_manager_for_other_users_of_the_contexts) {
    settings.peer_access = 1;
    sim.device[1].peers = 1;
    start(2);
    CUcontext contexts[2];
    for (int i = 0; i < 2; i++)
        EXPECT_OK(cuDevicePrimaryCtxRetain(&contexts[i], i));
    run_pipeline((int[]){0, 1}, 2);
    close_manager();
    EXPECT_OK(cuCtxPushCurrent(contexts[1]));
    EXPECT_EQ(cuCtxEnablePeerAccess(contexts[0], 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    EXPECT_OK(cuCtxPopCurrent(NULL) || cuDevicePrimaryCtxRelease(0) ||
              cuDevicePrimaryCtxRelease(1));
}

SIM_VARIANTS(refused_peer_access_fails_no_copy, 3) {
    static const int results[] = {217, 704, 711};
    settings.peer_access = 1;
    sim.device[0].peers = sim.device[1].peers = 3;
    start(2);
    cudasim_fail("cuCtxEnablePeerAccess", 1, 0, results[variant]);
    run_pipeline((int[]){0, 1}, 2);
    EXPECT_EQ(cudasim_calls("cuCtxEnablePeerAccess"), 2);
}

SUITE("cuda copies")
