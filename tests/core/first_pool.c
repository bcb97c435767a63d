/* Creating pools: what is loaded and when, how the cost grows, and the room that is left. */
#include "base/os/place.h"
#include "base/os/thread.h"
#include "base/topology.h"
#include "pool/sched/state.h"
#include "pool/task/memory.h"
#include "support/fixture.h"
#include "support/process.h"
#include "support/scratch.h"

#include <errno.h>
#include <pool/io.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

SUITE("first pool")

/* ---- hwloc ---- */

#if LP_HWLOC
static struct gate in_hwloc = {.open = 1};

int __real_hwloc_topology_init(void *topology);
int __wrap_hwloc_topology_init(void *topology) {
    pass_gate(&in_hwloc);
    return __real_hwloc_topology_init(topology);
}

static int create_pinned_pool(void *arg) {
    return run_as_task(new_pool((lp_pool_options){.threads = 2, .pin = 1}), succeed, arg);
}

SHAPE_TEST(only_pinning_loads_hwloc, EIGHT_THREADS) {
    EXPECT_OK(lp_for(NULL, 1000, succeed_range, NULL, NULL));
    settle(pool);
    EXPECT_EQ(in_hwloc.entered, 0);
    EXPECT(create_pinned_pool(NULL) == 0 && create_pinned_pool(NULL) == 0);
    EXPECT_EQ(in_hwloc.entered, 1);
}

/* The first thread stands for one that waits for the loader's lock, and we for its holder. */
TEST(a_thread_that_is_stuck_in_hwloc_holds_up_no_other) {
    in_hwloc.open = 0;
    pthread_t stuck = start_thread(create_pinned_pool, NULL);
    await_count(&in_hwloc.entered, 1);
    EXPECT_OK(create_pinned_pool(NULL));
    EXPECT_OK(SANITIZED ? 0 : run_in_child(create_pinned_pool, NULL));
    in_hwloc.open = 1;
    EXPECT_OK(join_thread(stuck));
}
#endif

/* ---- Places from the kernel ---- */

static void put_cpu_file(unsigned cpu, const char *name, const char *text) {
    char path[128];
    snprintf(path, sizeof path, "sys/devices/system/cpu/cpu%u/%s", cpu, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static uint32_t describe(unsigned cpu, const char *node, const char *package, const char *cache) {
    put_cpu_file(cpu, node, "");
    put_cpu_file(cpu, "topology/physical_package_id", package);
    put_cpu_file(cpu, "cache/index2/shared_cpu_list", "77\n");
    put_cpu_file(cpu, "cache/index3/shared_cpu_list", cache);
    return lp__place_read(".", cpu);
}

TEST(the_kernel_tells_the_last_cache_the_node_and_the_package) {
    enter_scratch_folder();
    uint32_t here = describe(8, "node12", "1\n", "8-11,72-75\n");
    EXPECT_EQ(lp__place_node(here), 12);
    EXPECT_EQ(lp__place_distance(here, describe(73, "node12", "1\n", "8-11,72-75\n")), 0);
    EXPECT_EQ(lp__place_distance(here, describe(12, "node12", "1\n", "12-15\n")), 1);
    EXPECT_EQ(lp__place_distance(here, describe(9, "node1", "1\n", "8-11,72-75\n")), 2);
    EXPECT_EQ(lp__place_distance(here, describe(16, "node12", "0\n", "16\n")), 2);
    EXPECT_EQ(describe(1, "nodes", "-1\n", "0\n"), 0);
    EXPECT_EQ(lp__place_read(".", 500), 0);
    remove_scratch_folder();
}

TEST(a_pool_can_be_confined_to_a_node_of_this_machine) {
    unsigned node = lp__place_node(lp__cpu_place(sched_getcpu()));
    EXPECT_OK(
        run_as_task(new_pool((lp_pool_options){.confine = 1, .numa_node = node}), succeed, NULL));
}

/* ---- Many pools ---- */

enum { POOLS = 300 };
static lp_pool *many[POOLS];

static void protect_many(int first, int end, int protection) {
    for (int i = first; i < end; i++)
        EXPECT_OK(mprotect(many[i], sizeof(lp_pool), protection));
}

/* A step that visits one of the others, alive or dead, would crash. */
TEST(creating_and_destroying_a_pool_visits_no_other) {
    lp_pool_options options = {.no_workers = 1};
    for (int i = 0; i < POOLS; i++)
        EXPECT_OK(lp_pool_create(&options, &many[i]));
    protect_many(1, POOLS, PROT_NONE);
    EXPECT(lp_pool_create(&options, &pool) == 0 && lp_pool_destroy(pool) == 0);
    for (int i = POOLS - 1; i >= 0; i--) {
        protect_many(i, i + 1, PROT_READ | PROT_WRITE);
        EXPECT_OK(lp_pool_destroy(many[i]));
        protect_many(i, i ? i + 1 : 0, PROT_NONE);
    }
    EXPECT(lp_pool_create(&options, &pool) == 0 && pool == many[0] && lp_pool_destroy(pool) == 0);
    protect_many(0, POOLS, PROT_READ | PROT_WRITE);
}

static lp__heap *heaps[8];
static struct meeting all_threads = {.parties = LENGTH(heaps)};

static int take_heap(void *number) {
    lp__heap_attach();
    heaps[AS_NUMBER(number)] = lp__own_heap;
    return all_threads.arrived < all_threads.parties ? meet(&all_threads) : 0;
}

/* Each pool's workers need heaps, so a search through those would be quadratic too. */
TEST(a_new_thread_finds_a_heap_without_visiting_the_others) {
    run_threads(LENGTH(heaps), take_heap);
    EXPECT_OK(join_thread(start_thread(take_heap, AS_ARG(0))));
    lp__heap *spare = heaps[0];
    for (size_t i = 1; i < LENGTH(heaps); i++)
        EXPECT(heaps[i] == spare || mprotect(heaps[i], sizeof *spare, PROT_NONE) == 0);
    EXPECT_OK(join_thread(start_thread(take_heap, AS_ARG(0))));
    EXPECT(heaps[0] == spare);
    for (size_t i = 1; i < LENGTH(heaps); i++)
        EXPECT_OK(mprotect(heaps[i], sizeof *spare, PROT_READ | PROT_WRITE));
}

#if !SANITIZED
TEST(a_pool_keeps_only_the_pages_that_it_has_used) {
    long page_kib = sysconf(_SC_PAGESIZE) >> 10, before = resident_kib();
    for (int i = 0; i < POOLS; i++)
        EXPECT_OK(lp_pool_create(&(lp_pool_options){.no_workers = 1}, &many[i]));
    for (int i = 0; i < POOLS; i++)
        EXPECT_OK(lp_pool_destroy(many[i]));
    EXPECT_LE(resident_kib() - before, POOLS * 7 * page_kib + 1024);
}
#endif

/* ---- Limits, on a machine of 64 CPUs ---- */

static bool is_large;
static counter threads_left = INT32_MAX;

bool __real_lp__process_cpus(lp__cpu_set *out);
bool __wrap_lp__process_cpus(lp__cpu_set *out) {
    *out = (lp__cpu_set){{UINT64_MAX}};
    return is_large || __real_lp__process_cpus(out);
}

unsigned __wrap_lp__cpu_quota(const char *root) {
    return !root;
}

int __real_pthread_create(pthread_t *out, const pthread_attr_t *how, void *(*run)(void *),
                          void *arg);
int __wrap_pthread_create(pthread_t *out, const pthread_attr_t *how, void *(*run)(void *),
                          void *arg) {
    if (threads_left == 0)
        return EAGAIN;
    threads_left--;
    return __real_pthread_create(out, how, run, arg);
}

int __real_pthread_join(pthread_t thread, void **result);
int __wrap_pthread_join(pthread_t thread, void **result) {
    threads_left++;
    return __real_pthread_join(thread, result);
}

static void expect_a_write_to_work(void) {
    EXPECT_OK(lp_write_copy(NULL, "/dev/null", "x", 1, NULL, NULL));
    EXPECT_OK(lp_io_flush(NULL, NULL));
}

TEST(the_default_pool_does_not_take_the_last_threads) {
    is_large = true;
    threads_left = 20;
    EXPECT_EQ(lp_pool_threads(NULL), 11);
    EXPECT_EQ(log_lines_with("11 threads instead of 64"), 1);
    expect_a_write_to_work();
}

#if !SANITIZED
static int allocate_and_meet(void *arg, size_t begin, size_t end) {
    void *volatile memory = malloc(100);
    free(memory);
    return meet_range(arg, begin, end);
}

VARIANT_TEST(the_default_pool_leaves_room_under_a_limit_on_memory, 2) {
    is_large = true;
    rlim_t bytes = (rlim_t)(mapped_kib() + (400 << 10)) << 10;
    EXPECT_OK(setrlimit(variant ? RLIMIT_DATA : RLIMIT_AS, &(struct rlimit){bytes, bytes}));
    struct meeting all = {.parties = lp_pool_threads(NULL)};
    EXPECT(all.parties > 2 && all.parties < 64);
    EXPECT_OK(lp_for(NULL, all.parties, allocate_and_meet, &all, OPTIONS(.grain = 1)));
    void *volatile room = malloc(128 << 20);
    EXPECT(room);
    free(room);
    expect_a_write_to_work();
    EXPECT_EQ(log_lines_with("to leave room"), 1);
}
#endif

/* ---- An OpenMP that the library cannot see ---- */

/* Does what OpenMP does at load time. False if there is only one CPU. */
static bool bind_main_thread(void) {
    cpu_set_t all_cpus, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    EXPECT_OK(sched_getaffinity(0, sizeof all_cpus, &all_cpus));
    EXPECT_OK(sched_setaffinity(0, sizeof one, &one));
    return CPU_COUNT(&all_cpus) > 1;
}

VARIANT_TEST(a_binding_by_an_unseen_openmp_is_logged_once, 2) {
    setenv("OMP_PROC_BIND", variant ? "true" : "FALSE", 1);
    bool is_narrower = bind_main_thread();
    for (int i = 0; i < 2; i++)
        EXPECT_EQ(lp_pool_threads(new_pool((lp_pool_options){0})), 1);
    EXPECT_EQ(log_lines_with("OMP_PROC_BIND"), variant && is_narrower);
}
