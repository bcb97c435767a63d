/* Promise 9: sizes, places and pinning, on this machine and on synthetic ones. A process reads its
 * topology once, so each test needs a process of its own. */
#include "base/cpus.h"
#include "base/os/quota.h"
#include "base/topology.h"
#include "support/scratch.h"
#include "support/suite.h"

#include <pool/pool.h>

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#if LP_HWLOC
#include <hwloc.h>
#endif

/* Numbered as Linux does on x86: CPUs 0 to 7 are the cores, and 8 to 15 their second threads. */
#define TWO_SOCKETS "pack:2 l3:2 core:2 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)"
#define CPUS_2048 "pack:8 l3:8 core:16 pu:2"
#define NONSENSE "no such machine"

#define EXPECT_ORDER(allowed, ...)                                                                 \
    expect_order(allowed, (const int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))

static void expect_order(uint64_t allowed, const int *cpus, unsigned count) {
    lp__cpu_set set = {{allowed}};
    for (unsigned nth = 0; nth < 2 * count; nth++)
        ck_assert_int_eq(lp__pinned_cpu_among(&set, nth), cpus[nth % count]);
}

static void load(const char *synthetic) {
    setenv("HWLOC_SYNTHETIC", synthetic, 1);
    lp__topology_load();
}

static unsigned distance(int a, int b) {
    return lp__place_distance(lp__cpu_place(a), lp__cpu_place(b));
}

/* ---- The tables ---- */

START_TEST(a_flat_machine_is_pinned_by_number) {
    EXPECT_ORDER(0x1a, 1, 3, 4);
    EXPECT_ORDER(0, -1);
}
END_TEST

START_TEST(unknown_cpus_are_accepted) {
    load("pack:1 core:2 pu:1");
    EXPECT_ORDER(0x30, 4, 5);
    ck_assert_uint_eq(distance(-1, LP_MAX_CPUS - 1), 0);
    ck_assert_uint_eq(distance(INT32_MIN, INT32_MAX), 0);
}
END_TEST

#if LP_HWLOC
START_TEST(distance_follows_caches_and_sockets) {
    load(TWO_SOCKETS);
    static const unsigned from_cpu_2[] = {1, 1, 0, 0, 2, 2, 2, 2};
    for (int cpu = 0; cpu < 16; cpu++)
        ck_assert_uint_eq(distance(2, cpu), from_cpu_2[cpu % 8]);
}
END_TEST

START_TEST(distance_follows_numa_nodes_inside_a_socket) {
    load("pack:2 numa:2 l3:2 core:2 pu:1");
    static const unsigned from_cpu_4[] = {2, 2, 2, 2, 0, 0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2};
    for (int cpu = 0; cpu < 16; cpu++)
        ck_assert_uint_eq(distance(4, cpu), from_cpu_4[cpu]);
}
END_TEST

START_TEST(another_node_is_far_even_under_the_same_cache) {
    load("pack:1 l3:1 numa:2 core:2 pu:1");
    ck_assert_uint_eq(distance(0, 1), 0);
    ck_assert_uint_eq(distance(1, 2), 2);
}
END_TEST

START_TEST(without_caches_a_socket_is_one_place) {
    load("pack:2 pu:2");
    ck_assert_uint_eq(distance(2, 3), 0);
    ck_assert_uint_eq(distance(1, 2), 2);
    EXPECT_ORDER(0xf, 0, 1, 2, 3);
}
END_TEST

START_TEST(cores_come_before_second_threads_and_neighbours_together) {
    load("pack:2 l3:1 core:2 pu:2(indexes=0,1,4,5,2,3,6,7)");
    EXPECT_ORDER(0xff, 0, 4, 2, 6, 1, 5, 3, 7);
}
END_TEST

START_TEST(a_second_thread_stands_for_its_core_if_the_first_is_masked) {
    load(TWO_SOCKETS);
    EXPECT_ORDER(1 << 0 | 1 << 8 | 1 << 13, 0, 13, 8);
}
END_TEST

START_TEST(the_topology_is_read_once) {
    load(TWO_SOCKETS);
    load("pack:16 pu:1");
    ck_assert_uint_eq(distance(0, 1), 0);
}
END_TEST

START_TEST(every_one_of_2048_cpus_is_used) {
    load(CPUS_2048);
    lp__cpu_set all;
    memset(&all, 0xff, sizeof all);
    for (unsigned nth = 0; nth <= 2048; nth++)
        ck_assert_int_eq(lp__pinned_cpu_among(&all, nth), nth % 1024 * 2 + nth / 1024 % 2);
    ck_assert_uint_eq(distance(2047, 2016), 0);
    ck_assert_uint_eq(distance(2047, 2015), 1);
    ck_assert_uint_eq(distance(2047, 1791), 2);
}
END_TEST

START_TEST(cpus_numbered_past_the_limit_are_left_out) {
    load("pack:3 pu:1(indexes=1,16383,70000)");
    lp__cpu_set all;
    memset(&all, 0xff, sizeof all);
    ck_assert_int_eq(lp__pinned_cpu_among(&all, 1), LP_MAX_CPUS - 1);
    ck_assert_int_eq(lp__pinned_cpu_among(&all, 2), 1);
}
END_TEST
#endif

#if LP_HWLOC && HWLOC_API_VERSION >= 0x00020500
/* CPUs 0 and 2 are slow cores with one thread; 4 to 7 are two fast cores with two. */
static void write_hybrid_machine(const char *path) {
    hwloc_topology_t machine;
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    ck_assert_int_eq(hwloc_topology_init(&machine), 0);
    ck_assert_int_eq(hwloc_topology_set_synthetic(machine, "pack:1 l3:1 core:4 pu:2"), 0);
    ck_assert_int_eq(hwloc_topology_load(machine), 0);
    hwloc_bitmap_from_ulong(cpus, 0xf5);
    ck_assert_int_eq(hwloc_topology_restrict(machine, cpus, 0), 0);
    for (int speed = 0; speed < 2; speed++) {
        hwloc_bitmap_from_ulong(cpus, speed ? 0xf0 : 0x05);
        ck_assert_int_eq(hwloc_cpukinds_register(machine, cpus, speed, 0, NULL, 0), 0);
    }
    ck_assert_int_eq(hwloc_topology_export_xml(machine, path, 0), 0);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(machine);
}

START_TEST(fast_cores_come_first_on_a_hybrid_machine) {
    write_hybrid_machine("hybrid.xml");
    setenv("HWLOC_XMLFILE", "hybrid.xml", 1);
    lp__topology_load();
    EXPECT_ORDER(0xff, 4, 6, 0, 2, 5, 7);
}
END_TEST
#endif

/* ---- Real pools ---- */

typedef struct affinity {
    cpu_set_t parts[LP_MAX_CPUS / CPU_SETSIZE];
} affinity;

static affinity own_affinity(void) {
    affinity mask = {0};
    ck_assert_int_eq(sched_getaffinity(0, sizeof mask, mask.parts), 0);
    return mask;
}

static int cpus_in(const affinity *mask) {
    return CPU_COUNT_S(sizeof *mask, mask->parts);
}

static affinity confine_to_last_cpu(void) {
    affinity mask = own_affinity();
    for (size_t cpu = 0; cpus_in(&mask) > 1; cpu++)
        CPU_CLR_S(cpu, sizeof mask, mask.parts);
    ck_assert_int_eq(sched_setaffinity(0, sizeof mask, mask.parts), 0);
    return mask;
}

enum { WORKERS = 4 };

typedef struct census {
    pthread_barrier_t everyone;
    affinity masks[WORKERS];
} census;

static int report_affinity(void *arg, size_t begin, size_t end) {
    (void)end;
    census *workers = arg;
    workers->masks[begin] = own_affinity();
    pthread_barrier_wait(&workers->everyone);
    return 0;
}

/* Holds every worker of a new pool in one loop, and notes their masks. */
static void take_census(census *workers, int pin) {
    affinity before = own_affinity();
    lp_pool *pool;
    ck_assert_int_eq(lp_pool_create(&(lp_pool_options){.threads = WORKERS + 1, .pin = pin}, &pool),
                     0);
    pthread_barrier_init(&workers->everyone, NULL, WORKERS + 1);
    lp_task_options one_each = {.grain = 1};
    ck_assert_int_eq(lp_submit_for(pool, WORKERS, report_affinity, workers, &one_each, NULL), 0);
    pthread_barrier_wait(&workers->everyone);
    ck_assert_int_eq(lp_pool_destroy(pool), 0);
    pthread_barrier_destroy(&workers->everyone);
    affinity after = own_affinity();
    ck_assert_mem_eq(&before, &after, sizeof before);
}

static const char *const machines[] = {NULL, TWO_SOCKETS, CPUS_2048, NONSENSE};

static void pretend(const char *synthetic) {
    if (synthetic)
        setenv("HWLOC_SYNTHETIC", synthetic, 1);
}

START_TEST(workers_are_not_pinned_unless_asked) {
    affinity process = own_affinity();
    census workers;
    take_census(&workers, 0);
    for (int i = 0; i < WORKERS; i++)
        ck_assert_mem_eq(&workers.masks[i], &process, sizeof process);
}
END_TEST

START_TEST(pinned_workers_spread_over_the_allowed_cpus) {
    pretend(machines[_i]);
    affinity process = own_affinity(), used = {0};
    census workers;
    take_census(&workers, 1);
    for (int i = 0; i < WORKERS; i++) {
        ck_assert_int_eq(cpus_in(&workers.masks[i]), 1);
        CPU_OR_S(sizeof used, used.parts, used.parts, workers.masks[i].parts);
    }
    CPU_AND_S(sizeof used, used.parts, used.parts, process.parts);
    int period = 1; /* the CPUs that are both allowed and in the topology */
    while (lp__pinned_cpu(LP_ANY_NODE, (unsigned)period) != lp__pinned_cpu(LP_ANY_NODE, 0))
        period++;
    if (!machines[_i])
        ck_assert_int_eq(period, cpus_in(&process));
    ck_assert_int_eq(cpus_in(&used), period < WORKERS ? period : WORKERS);
}
END_TEST

START_TEST(pinning_stays_inside_a_mask_that_has_shrunk) {
    pretend(machines[_i]);
    census workers;
    take_census(&workers, 1);
    affinity process = confine_to_last_cpu();
    take_census(&workers, 1);
    for (int i = 0; i < WORKERS; i++)
        ck_assert_mem_eq(&workers.masks[i], &process, sizeof process);
}
END_TEST

START_TEST(the_default_size_follows_the_mask_on_any_topology) {
    pretend(machines[_i]);
    affinity process = own_affinity();
    unsigned cpus = (unsigned)cpus_in(&process), quota = lp__cpu_quota("");
    ck_assert_int_eq(lp_pool_threads(NULL), quota && quota < cpus ? quota : cpus);
    ck_assert_int_eq(lp_pool_destroy(NULL), 0);
    confine_to_last_cpu();
    ck_assert_int_eq(lp_pool_threads(NULL), 1);
    ck_assert_int_eq(lp_pool_destroy(NULL), 0);
}
END_TEST

Suite *test_suite(void) {
    TCase *tables = tcase_create("tables");
    tcase_add_checked_fixture(tables, enter_scratch_folder, remove_scratch_folder);
    tcase_add_test(tables, a_flat_machine_is_pinned_by_number);
    tcase_add_test(tables, unknown_cpus_are_accepted);
#if LP_HWLOC
    tcase_add_test(tables, distance_follows_caches_and_sockets);
    tcase_add_test(tables, distance_follows_numa_nodes_inside_a_socket);
    tcase_add_test(tables, another_node_is_far_even_under_the_same_cache);
    tcase_add_test(tables, without_caches_a_socket_is_one_place);
    tcase_add_test(tables, cores_come_before_second_threads_and_neighbours_together);
    tcase_add_test(tables, a_second_thread_stands_for_its_core_if_the_first_is_masked);
    tcase_add_test(tables, the_topology_is_read_once);
    tcase_add_test(tables, every_one_of_2048_cpus_is_used);
    tcase_add_test(tables, cpus_numbered_past_the_limit_are_left_out);
#endif
#if LP_HWLOC && HWLOC_API_VERSION >= 0x00020500
    tcase_add_test(tables, fast_cores_come_first_on_a_hybrid_machine);
#endif
    TCase *pools = tcase_create("pools");
    int count = sizeof machines / sizeof *machines;
    tcase_add_test(pools, workers_are_not_pinned_unless_asked);
    tcase_add_loop_test(pools, pinned_workers_spread_over_the_allowed_cpus, 0, count);
    tcase_add_loop_test(pools, pinning_stays_inside_a_mask_that_has_shrunk, 0, count);
    tcase_add_loop_test(pools, the_default_size_follows_the_mask_on_any_topology, 0, count);
    Suite *suite = suite_create("topologies");
    suite_add_tcase(suite, tables);
    suite_add_tcase(suite, pools);
    return suite;
}
