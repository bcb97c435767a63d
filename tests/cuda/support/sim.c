#include "cuda/support/sim.h"

cudasim_config sim;
lp_cuda_options settings;

void start(int devices) {
    sim.devices = devices;
    cudasim_reset(&sim);
    open_manager(settings);
}

void start_shuffled(int devices) {
    cudasim_shuffle(&sim, variant + 1);
    start(devices);
}

void warm_up(void) {
    static const char *const names[] = {"nothing", "iota", "affine", "spin", "poke", "gate"};
    for (size_t i = 0; i < LENGTH(names); i++)
        kernel_named(names[i]);
    for (int device = 0; device < lp_cuda_devices(cuda); device++)
        EXPECT_DONE(NOTHING(device));
}

void finish(void) {
    close_manager();
    EXPECT_TEXT(cudasim_violations(), "");
    EXPECT_TEXT(cudasim_leaks(), "");
    EXPECT_EQ(cudasim_context_depth(), 0);
}

void excuse_leaks(void) {
    EXPECT_TEXT(cudasim_violations(), "");
    cudasim_reset(NULL);
}

uint64_t calls_but_entries(void) {
    uint64_t all, entries;
    do {
        all = cudasim_calls(NULL);
        entries = cudasim_calls("cuCtxPushCurrent") + cudasim_calls("cuCtxPopCurrent") +
                  cudasim_calls("cuThreadExchangeStreamCaptureMode");
    } while (all != cudasim_calls(NULL));
    return all - entries;
}

void await_enqueued(int device, lp_task *task) {
    static counter calls;
    long before = calls;
    CALLBACK(device, count_enqueue, &calls, AFTER(task));
    await_count(&calls, before + 1);
}
