/* Tests on the simulated driver. Each ends by destroying its manager, and fails if the simulator
 * has seen a violation or a leak. */
#ifndef TESTS_CUDA_SUPPORT_SIM_H
#define TESTS_CUDA_SUPPORT_SIM_H

#include "cuda/support/rig.h"
#include "cudasim/cudasim.h"

/* The test sets these up, then calls start. */
extern cudasim_config sim;
extern lp_cuda_options settings;

/* Resets the simulator, with this many devices, and opens the manager. */
void start(int devices);
/* The same, with the driver's timing and habits drawn from `variant`. */
void start_shuffled(int devices);
/* Loads the kernels and creates the streams on each device, which may stall a busy one. */
void warm_up(void);
void finish(void);
/* For a test whose manager must leave things behind: checks for violations, then forgets all. */
void excuse_leaks(void);

#define STATS(device) cudasim_get_stats(device)
/* Polls until the condition holds. */
#define AWAIT(condition)                                                                           \
    for (int rounds_ = 0; !(condition);)                                                           \
    back_off(&rounds_)

/* A kernel that runs until cudasim_open_gate(number). */
#define GATE(device, number, ...) LAUNCH_ONE(device, "gate", int, number, __VA_ARGS__)

/* All driver calls but those that enter and leave a context, whose number depends on which thread
 * enqueues and polls. */
uint64_t calls_but_entries(void);

/* Returns once the GPU task has been enqueued. */
void await_enqueued(int device, lp_task *task);

#define SIM_VARIANTS(name, count)                                                                  \
    static void name##_steps(void);                                                                \
    VARIANT_TEST(name, count) {                                                                    \
        name##_steps();                                                                            \
        finish();                                                                                  \
    }                                                                                              \
    static void name##_steps(void)
#define SIM_TEST(name) SIM_VARIANTS(name, 1)

#endif
