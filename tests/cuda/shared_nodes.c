/* Ranks on one node divide its GPUs. */
#include "cuda/support/sim.h"

#include <stdio.h>
#include <stdlib.h>

static void set_number(const char *name, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

__attribute__((constructor)) static void forget_the_machine(void) {
    static const char *const names[] = {"CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE",
                                        "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"};
    for (size_t i = 0; i < LENGTH(names); i++)
        unsetenv(names[i]);
}

/* Runs a kernel on each usable device of the rank. Bit i: the simulator's GPU i ran one. */
static unsigned gpus_used(int rank, int ranks, int gpus) {
    set_number("MPI_LOCALRANKID", rank);
    set_number("MPI_LOCALNRANKS", ranks);
    start(gpus);
    for (int device = 0; device < lp_cuda_devices(cuda); device++) {
        lp_cuda_info info;
        EXPECT_CUDA(lp_cuda_device_info(cuda, device, &info));
        if (!info.prohibited)
            EXPECT_DONE(NOTHING(device));
    }
    unsigned used = 0;
    for (int i = 0; i < gpus; i++) {
        EXPECT_EQ(STATS(i).retains, STATS(i).kernels);
        used |= (unsigned)STATS(i).kernels << i;
    }
    finish();
    return used;
}

TEST(each_gpu_goes_to_one_rank) {
    static const unsigned wanted[] = {0x003, 0x01c, 0x0e0, 0x700};
    for (int rank = 0; rank < 4; rank++)
        EXPECT_EQ(gpus_used(rank, 4, 11), wanted[rank]);
}

TEST(more_ranks_than_gpus_get_one_each) {
    for (int rank = 0; rank < 6; rank++)
        EXPECT_EQ(gpus_used(rank, 6, 2), rank < 3 ? 1 : 2);
}

TEST(prohibited_gpus_do_not_count) {
    sim.device[0].compute_mode = sim.device[1].compute_mode = sim.device[3].compute_mode = 2;
    EXPECT_EQ(gpus_used(0, 2, 7), 0x14);
    EXPECT_EQ(gpus_used(1, 2, 7), 0x60);
    cudasim_config none = {.devices = 2, .device = {{.compute_mode = 2}, {.compute_mode = 2}}};
    cudasim_reset(&none);
    EXPECT_REFUSAL(lp_cuda_create(pool, NULL, &cuda), LP_ERR_NO_GPU, 0, "prohibits");
}

TEST(a_choice_that_was_made_already_stands) {
    settings.all_devices = 1;
    EXPECT_EQ(gpus_used(1, 2, 4), 0xf);
    settings.all_devices = 0;
    setenv("CUDA_VISIBLE_DEVICES", strcpy(sim.visible_devices, "1,2"), 1);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x6);
}

TEST(a_whole_slurm_allocation_is_divided_and_a_tasks_own_gpus_are_not) {
    setenv("CUDA_VISIBLE_DEVICES", strcpy(sim.visible_devices, "1,2"), 1);
    set_number("SLURM_GPUS_ON_NODE", 4);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x6);
    set_number("SLURM_GPUS_ON_NODE", 2);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x4);
    set_number("SLURM_GPUS_PER_TASK", 2);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x6);
}

TEST(a_rank_that_cannot_be_gets_every_gpu) {
    EXPECT_EQ(gpus_used(2, 2, 3), 0x7);
    EXPECT_EQ(log_lines_with("ignoring MPI_LOCALRANKID"), 1);
}

SUITE("cuda shared nodes")
