/* Reading the launchers' variables, and dividing a node's CPUs among its ranks. */
#include "base/cpus.h"
#include "base/os/cpuset.h"
#include "base/topology.h"
#include "pool/sched/state.h"
#include "support/fixture.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define OMPI(rank, size) "OMPI_COMM_WORLD_LOCAL_RANK=" rank, "OMPI_COMM_WORLD_LOCAL_SIZE=" size
#define MPICH(rank, size) "MPI_LOCALRANKID=" rank, "MPI_LOCALNRANKS=" size
#define SLURM(rank, node, list)                                                                    \
    "SLURM_LOCALID=" rank, "SLURM_NODEID=" node, "SLURM_STEP_TASKS_PER_NODE=" list
#define TORCH(rank, size) "LOCAL_RANK=" rank, "LOCAL_WORLD_SIZE=" size

static const struct {
    char *variables[7];
    lp__rank rank; /* with a count of 0: alone, after a warning */
} launches[] = {
    {{NULL}, {0, 1}},
    {{OMPI("2", "4")}, {2, 4}},
    {{MPICH("7", "8")}, {7, 8}},
    {{OMPI("65534", "65535")}, {65534, 65535}},
    {{SLURM("1", "0", "2")}, {1, 2}},
    {{SLURM("3", "1", "4(x2),3"), "SLURM_STEP_ID=0"}, {3, 4}},
    {{SLURM("2", "2", "4(x2),3,9(x5)")}, {2, 3}},
    {{SLURM("8", "7", "4(x2),3,9(x5)")}, {8, 9}},
    {{SLURM("0", "1", "1(x2)"), OMPI("1", "4")}, {1, 4}},
    {{SLURM("0", "1", "1(x2)"), MPICH("1", "4")}, {1, 4}},
    /* torchrun: alone, inside a task, and as a script's copy of the task's rank. */
    {{TORCH("2", "4")}, {2, 4}},
    {{TORCH("2", "4"), SLURM("0", "1", "1(x2)")}, {2, 4}},
    {{TORCH("2", "4"), SLURM("1", "0", "2"), "TORCHELASTIC_RUN_ID=none"}, {6, 8}},
    {{TORCH("2", "4"), SLURM("2", "0", "4")}, {2, 4}},
    {{TORCH("2", "4"), OMPI("2", "4")}, {2, 4}},
    {{"LOCAL_RANK=3"}, {0, 1}},
    {{TORCH("4", "4")}, {0, 0}},
    /* A batch script, and the shell of salloc. */
    {{"SLURM_LOCALID=0", "SLURM_NODEID=0", "SLURM_TASKS_PER_NODE=8", "SLURM_NTASKS=8"}, {0, 1}},
    {{SLURM("0", "0", "8"), "SLURM_STEP_ID=4294967290"}, {0, 1}},
    {{OMPI("", "")}, {0, 1}},
    {{"OMPI_COMM_WORLD_LOCAL_RANK=1"}, {0, 0}},
    {{OMPI("4", "4")}, {0, 0}},
    {{OMPI("0", "0")}, {0, 0}},
    {{OMPI("-1", "4")}, {0, 0}},
    {{OMPI("1", "65536")}, {0, 0}},
    {{MPICH("1", "4294967300")}, {0, 0}},
    {{MPICH("1x", "4")}, {0, 0}},
    {{SLURM("0", "3", "4(x2),3")}, {0, 0}},
    {{SLURM("3", "2", "4(x2),3")}, {0, 0}},
    {{SLURM("0", "", "4")}, {0, 0}},
    {{SLURM("0", "0", "4(x2")}, {0, 0}},
    {{SLURM("0", "0", "4(x0)")}, {0, 0}},
    {{SLURM("0", "0", "4,")}, {0, 0}},
    {{SLURM("0", "0", "4 4")}, {0, 0}},
};

VARIANT_TEST(the_rank_comes_from_the_launcher, LENGTH(launches)) {
    clearenv();
    for (char *const *variable = launches[variant].variables; *variable; variable++)
        putenv(*variable);
    lp__rank wanted = launches[variant].rank;
    for (int again = 0; again < 2; again++) {
        EXPECT_EQ(lp__local_rank().index, wanted.index);
        EXPECT_EQ(lp__local_rank().count, wanted.count ? wanted.count : 1);
    }
    EXPECT_EQ(log_lines_with("is not divided"), wanted.count == 0);
}

TEST(portions_are_even_and_cover_everything) {
    for (unsigned total = 1; total < 40; total++) {
        for (unsigned ranks = 1; ranks < 40; ranks++) {
            unsigned owners[40] = {0};
            for (unsigned rank = 0; rank < ranks; rank++) {
                lp__portion mine = lp__portion_of((lp__rank){rank, ranks}, total);
                EXPECT(mine.count >= 1 && mine.count - total / ranks <= 1);
                EXPECT_LE(mine.first + mine.count, total);
                for (unsigned i = 0; i < mine.count; i++)
                    owners[mine.first + i]++;
            }
            for (unsigned i = 0; i < total; i++)
                EXPECT(owners[i] >= 1 && owners[i] <= (ranks + total - 1) / total);
        }
    }
}

static uint64_t portion(uint64_t cpus, unsigned rank, unsigned ranks) {
    lp__cpu_set set = {{cpus}};
    lp__keep_portion(&set, (lp__rank){rank, ranks});
    return set.words[0];
}

TEST(a_rank_gets_neighbouring_cpus) {
    EXPECT_EQ(portion(0xf0f0, 1, 2), 0xf000);
    EXPECT_EQ(portion(0x5, 4, 5), 0x4);
    EXPECT_EQ(portion(0, 0, 2), 0);
#if LP_HWLOC
    setenv("HWLOC_SYNTHETIC", "pack:2 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)", 1);
    lp__topology_load();
    EXPECT_EQ(portion(0xff, 1, 2), 0xcc);
    EXPECT_EQ(portion(0xff, 1, 4), 0x22);
    EXPECT_EQ(portion(0x3ff, 1, 2), 0x3e0); /* The table lacks two of these. */
#endif
}

/* ---- On this machine ---- */

static lp__cpu_set mask;

static int unbind(void) {
    EXPECT(lp__widest_cpus(&mask) && lp__thread_bind(&mask));
    return CPU_COUNT_S(sizeof mask, (cpu_set_t *)&mask);
}

static void become(unsigned rank, unsigned ranks) {
    char text[16];
    snprintf(text, sizeof text, "%u", rank);
    setenv("MPI_LOCALRANKID", text, 1);
    snprintf(text, sizeof text, "%u", ranks);
    setenv("MPI_LOCALNRANKS", text, 1);
}

static int pool_size(unsigned threads) {
    lp_pool *made = new_pool((lp_pool_options){.threads = threads});
    int size = lp_pool_threads(made);
    destroy_pool(made);
    return size;
}

TEST(the_default_size_is_divided_and_a_chosen_one_is_not) {
    unbind();
    int alone = pool_size(0);
    become(0, 2);
    EXPECT_EQ(pool_size(0), alone > 1 ? alone / 2 : 1);
    become(1, 2);
    EXPECT_EQ(pool_size(0), alone - alone / 2);
    become(7, LP_MAX_RANKS);
    EXPECT_EQ(pool_size(0), 1);
    EXPECT_EQ(pool_size(3), 3);
    setenv("LP_THREADS", "5", 1);
    EXPECT_EQ(pool_size(0), 5);
}

static int note_cpu(void *cpu) {
    *(counter *)cpu = sched_getcpu() + 1;
    return 0;
}

TEST(ranks_pin_their_workers_to_different_cpus) {
    unsigned cpus = (unsigned)unbind();
    static bool taken[LP_MAX_CPUS + 1];
    for (unsigned rank = 0; rank < cpus && rank < 8; rank++) {
        become(rank, cpus);
        lp_pool *pinned = new_pool((lp_pool_options){.pin = 1});
        counter cpu = 0;
        EXPECT_OK(lp_submit(pinned, note_cpu, &cpu, NULL, NULL));
        await_count(&cpu, 1);
        destroy_pool(pinned);
        EXPECT(!taken[cpu]);
        taken[cpu] = true;
    }
}

/* A machine of 16 CPUs, whatever this one is. */
static atomic_ulong pretended_mask;
static atomic_uint pretended_quota;

bool __real_lp__process_cpus(lp__cpu_set *out);
bool __wrap_lp__process_cpus(lp__cpu_set *out) {
    *out = (lp__cpu_set){{pretended_mask}};
    return pretended_mask || __real_lp__process_cpus(out);
}

bool __real_lp__widest_cpus(lp__cpu_set *out);
bool __wrap_lp__widest_cpus(lp__cpu_set *out) {
    *out = (lp__cpu_set){{0xffff}};
    return pretended_mask || __real_lp__widest_cpus(out);
}

static atomic_ulong bound_to[8];
static counter binds;

bool __real_lp__thread_bind(const lp__cpu_set *cpus);
bool __wrap_lp__thread_bind(const lp__cpu_set *cpus) {
    if (!pretended_mask)
        return __real_lp__thread_bind(cpus);
    bound_to[binds++ % LENGTH(bound_to)] = cpus->words[0];
    return true;
}

unsigned __wrap_lp__cpu_quota(const char *root) {
    (void)root;
    return pretended_quota;
}

static unsigned usable_cpus(void) {
    return lp__cpus_within_quota(lp__cpu_share_read());
}

TEST(a_narrowed_mask_is_not_divided_again_but_a_quota_is) {
    become(1, 4);
    pretended_mask = 0xffff;
    EXPECT_EQ(usable_cpus(), 4);
    EXPECT(lp__pinned_cpu(LP_ANY_NODE, 0) == 4 && lp__pinned_cpu(LP_ANY_NODE, 3) == 7 &&
           lp__pinned_cpu(LP_ANY_NODE, 4) == 4);
    pretended_mask = 0xff00;
    EXPECT_EQ(usable_cpus(), 8);
    EXPECT(lp__pinned_cpu(LP_ANY_NODE, 0) == 8 && lp__pinned_cpu(LP_ANY_NODE, 7) == 15);
    pretended_quota = 12;
    EXPECT_EQ(usable_cpus(), 3);
}

static const struct {
    char *variables[7];
    uint64_t mask;
    unsigned cpus;
} grants[] = {
    {{"SLURM_CPUS_PER_TASK=3", "SLURM_CPUS_ON_NODE=6"}, 0xffff, 3},
    {{"SLURM_CPUS_ON_NODE=6"}, 0xffff, 6},
    {{"SLURM_CPUS_PER_TASK=64"}, 0xffff, 16},
    {{"SLURM_CPUS_PER_TASK=0", "SLURM_CPUS_ON_NODE=x"}, 0xffff, 16},
    {{"SLURM_CPUS_PER_TASK=4", SLURM("1", "0", "2")}, 0xffff, 4},
    {{"SLURM_CPUS_PER_TASK=4", SLURM("1", "0", "2")}, 0x00f0, 4},
    {{"SLURM_CPUS_PER_TASK=4", SLURM("1", "0", "2"), TORCH("1", "2")}, 0xffff, 4},
    {{"SLURM_CPUS_ON_NODE=6", SLURM("1", "0", "2")}, 0xffff, 3},
    {{"SLURM_CPUS_ON_NODE=1", OMPI("1", "2")}, 0xffff, 8},
    {{TORCH("1", "4")}, 0xffff, 4},
    {{TORCH("1", "4")}, 0x00f0, 4},
    {{"SLURM_CPUS_PER_TASK=8", SLURM("0", "0", "1"), TORCH("1", "4")}, 0x00ff, 2},
};

VARIANT_TEST(what_a_launcher_has_granted_is_divided_once, LENGTH(grants)) {
    clearenv();
    for (char *const *variable = grants[variant].variables; *variable; variable++)
        putenv(*variable);
    pretended_mask = grants[variant].mask;
    EXPECT_EQ(pool_size(0), grants[variant].cpus);
}

TEST(torchrun_divides_the_gpus_of_its_one_task) {
    clearenv();
    char *const variables[] = {SLURM("0", "0", "1"), TORCH("1", "4"), "SLURM_GPUS_PER_TASK=4"};
    for (size_t i = 0; i < LENGTH(variables); i++)
        putenv(variables[i]);
    EXPECT(lp__ranks_share_gpus(lp__local_rank(), 4));
    EXPECT(!lp__ranks_share_gpus(lp__local_rank(), 1));
}

TEST(a_pool_of_a_given_size_learns_the_quota_when_it_first_rests) {
    pretended_mask = 0xffff;
    pretended_quota = 3;
    pool = new_shaped_pool(EIGHT_THREADS);
    await_others_asleep();
    EXPECT_EQ(lp__working_cpus(pool), 3);
}

/* The same machine, in two NUMA nodes of four cores. */
#if LP_HWLOC
static void pretend_two_nodes(uint64_t allowed) {
    setenv("HWLOC_SYNTHETIC", "pack:2 [numa(indexes=0,2)] l3:1 core:4 pu:2", 1);
    pretended_mask = allowed;
}

TEST(a_confined_pool_has_the_size_and_the_cpus_of_its_node) {
    pretend_two_nodes(0x3fff);
    pool = new_pool((lp_pool_options){.confine = 1, .numa_node = 2});
    EXPECT_EQ(lp_pool_threads(pool), 6);
    await_count(&binds, 5);
    await_others_asleep();
    for (int i = 0; i < 5; i++)
        EXPECT_EQ(bound_to[i], 0x3f00);
    EXPECT(lp_pool_resize(pool, 2) == 0 && lp_pool_resize(pool, 0) == 0);
    EXPECT_EQ(lp_pool_threads(pool), 6);
    EXPECT_EQ(lp_pool_threads(new_pool((lp_pool_options){.confine = 1})), 8);
    pretended_quota = 3;
    EXPECT_EQ(lp_pool_threads(new_pool((lp_pool_options){.confine = 1})), 3);
}

TEST(pinned_workers_take_the_cores_of_their_node_first) {
    pretend_two_nodes(0xffff);
    new_pool((lp_pool_options){.threads = 4, .pin = 1, .confine = 1, .numa_node = 2});
    await_count(&binds, 3);
    await_others_asleep();
    EXPECT_EQ(bound_to[0] | bound_to[1] | bound_to[2], 0x5400);
    become(3, 4);
    lp__cpu_share_read();
    EXPECT_EQ(lp__pinned_cpu(2, 0), 12); /* the rank's own part of the node */
    EXPECT_EQ(lp__pinned_cpu(0, 0), 0);
}

TEST(a_node_without_an_allowed_cpu_is_refused) {
    pretend_two_nodes(0xff00);
    static const unsigned nodes[] = {0, 1, 3, 1026, UINT32_MAX};
    for (size_t i = 0; i < LENGTH(nodes); i++)
        EXPECT_EQ(lp_pool_create(&(lp_pool_options){.confine = 1, .numa_node = nodes[i]}, &pool),
                  LP_ERR_INVALID);
    EXPECT_EQ(log_lines_with("does not exist, or has no CPU"), LENGTH(nodes));
    EXPECT_EQ(lp_pool_create(&(lp_pool_options){.numa_node = 2}, &pool), LP_ERR_INVALID);
}
#endif

TEST(the_widest_mask_is_found_from_a_bound_thread_which_stays_bound) {
    unbind();
    lp__cpu_set one = mask, after;
    lp__keep_portion(&one, (lp__rank){0, LP_MAX_RANKS});
    EXPECT(lp__thread_bind(&one) && lp__widest_cpus(&after));
    EXPECT_OK(memcmp(&after, &mask, sizeof mask));
    EXPECT(lp__process_cpus(&after));
    EXPECT_OK(memcmp(&after, &one, sizeof one));
}

SUITE("shared nodes")
