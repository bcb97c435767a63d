/* Ranks on one node divide its GPUs and the memory that may be pinned. */
#include "cuda/driver/system.h"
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

static bool under_srun;

static void set_rank(int rank, int ranks) {
    set_number(under_srun ? "SLURM_LOCALID" : "MPI_LOCALRANKID", rank);
    set_number(under_srun ? "SLURM_STEP_TASKS_PER_NODE" : "MPI_LOCALNRANKS", ranks);
    set_number("SLURM_NODEID", 0);
    set_number("SLURM_STEP_ID", 0);
}

/* Runs a kernel on each usable device of the rank. Bit i: the simulator's GPU i ran one. */
static unsigned gpus_used(int rank, int ranks, int gpus) {
    set_rank(rank, ranks);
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
    under_srun = true;
    setenv("CUDA_VISIBLE_DEVICES", strcpy(sim.visible_devices, "1,2"), 1);
    set_number("SLURM_GPUS_ON_NODE", 4);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x6);
    set_number("SLURM_GPUS_ON_NODE", 2);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x4);
    set_number("SLURM_GPUS_PER_TASK", 2);
    EXPECT_EQ(gpus_used(1, 2, 4), 0x6);
}

/* Each has two ranks that see the same four GPUs, unless Slurm has bound them. */
static const struct slurm_job {
    bool srun, bound;
    const char *per_task, *gpu_bind, *tres_bind, *on_node;
} slurm_jobs[] = {
    {true, false, "2", "none", NULL, "4"},
    {true, false, NULL, "verbose,none", NULL, "4"},
    {true, false, "4", NULL, "gres/nic:closest+gres/gpu:none", "4"},
    {true, false, NULL, NULL, "gres/nic:closest", "4"},
    {true, false, "2", NULL, "gres/gpu:per_task:2", "4"}, /* srun was given --gpu-bind=none */
    {true, false, NULL, "single:1", NULL, "4"},
    {true, false, "a100:2", NULL, NULL, NULL},
    {false, false, "2", NULL, "gres/gpu:per_task:2", "4"},
    {false, false, NULL, "closest", NULL, "4"},
    {true, true, "a100:3,t4:1", NULL, NULL, "4"},
    {true, true, NULL, NULL, "gpu:verbose,per_task:4", "4"},
    {true, true, NULL, "closest", NULL, "4"},
    {true, true, NULL, "mask_gpu:0xf,0xf0", NULL, "8"},
};

VARIANT_TEST(slurms_variables_count_only_where_it_has_bound_the_gpus, LENGTH(slurm_jobs)) {
    const struct slurm_job *job = &slurm_jobs[variant];
    const char *const variables[][2] = {{"SLURM_GPUS_PER_TASK", job->per_task},
                                        {"SLURM_GPU_BIND", job->gpu_bind},
                                        {"SLURM_TRES_BIND", job->tres_bind},
                                        {"SLURM_GPUS_ON_NODE", job->on_node},
                                        {"CUDA_VISIBLE_DEVICES", "0,1,2,3"}};
    for (size_t i = 0; i < LENGTH(variables); i++)
        if (variables[i][1])
            setenv(variables[i][0], variables[i][1], 1);
    under_srun = job->srun;
    EXPECT_EQ(gpus_used(1, 2, 4), job->bound ? 0xf : 0xc);
}

static uint64_t memory_quota;

uint64_t __wrap_lp__memory_quota(const char *root) {
    (void)root;
    return memory_quota;
}

SIM_VARIANTS(ranks_share_a_quarter_of_the_memory_or_of_a_lower_quota, 3) {
    memory_quota = (const uint64_t[]){0, UINT64_MAX / 2, 32 * MIB}[variant];
    size_t cap = (variant == 2 ? 32 * MIB : lp__machine_memory()) / 4 / 8;
    set_rank(3, 8);
    start(1);
    char text[64];
    snprintf(text, sizeof text, "max_pinned: %zu bytes in all", cap);
    EXPECT_REFUSAL(lp_cuda_alloc_host(cuda, 0, cap + 1, &(void *){0}), LP_ERR_LIMIT, 0, text);
}

TEST(a_rank_that_cannot_be_gets_every_gpu) {
    EXPECT_EQ(gpus_used(2, 2, 3), 0x7);
    EXPECT_EQ(log_lines_with("ignoring MPI_LOCALRANKID"), 1);
}

SUITE("cuda shared nodes")
