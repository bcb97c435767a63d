/* hwloc describes the whole machine once, and only two small tables are kept. The affinity mask is
 * applied when a CPU is picked, so pinned threads stay inside it even if it has changed since. */
#include "base/topology.h"

#include "base/alloc.h"
#include "base/atomic.h"
#include "base/os/cpuset.h"
#include "base/os/quota.h"

#include <stdlib.h>
#include <unistd.h>

#if LP_HWLOC
#include <hwloc.h>
#endif

/* A core, cache or package is named by its lowest CPU number. A place is package << 16 | cache. */
_Static_assert(LP_MAX_CPUS <= UINT16_MAX, "a CPU number must fit half of a place");

typedef struct cpu_entry {
    uint16_t number;
    uint16_t core;
    uint16_t speed;    /* higher on the faster cores of a hybrid machine */
    uint16_t position; /* in the machine's tree, where CPUs that share a cache are adjacent */
} cpu_entry;

/* Written only by the first lp__topology_load. A flat machine has empty tables. */
static struct {
    cpu_entry *cpus; /* by falling speed, then by position */
    unsigned cpu_count;
    uint32_t *places; /* by CPU number */
    unsigned place_count;
} machine;

static bool set_has(const lp__cpu_set *set, unsigned cpu) {
    return (set->words[cpu / 64] >> cpu % 64 & 1) != 0;
}

static unsigned set_size(const lp__cpu_set *set) {
    unsigned size = 0;
    for (size_t i = 0; i < LP_MAX_CPUS / 64; i++)
        size += (unsigned)__builtin_popcountll(set->words[i]);
    return size;
}

/* The rank that divides the mask, as index << 16 | count, or 0. lp__usable_cpus leaves it for the
 * workers, whose getenv could race with MPI_Init's setenv. Their start orders them after it. */
static LP_ATOMIC(uint32_t) pinning_rank;
_Static_assert(LP_MAX_RANKS <= UINT16_MAX, "a rank must fit half of pinning_rank");

/* Whether the launcher or the user has given this process some of the CPUs already. */
static bool is_bound(const lp__cpu_set *mask) {
    lp__cpu_set widest;
    return lp__widest_cpus(&widest) && set_size(mask) < set_size(&widest);
}

unsigned lp__usable_cpus(void) {
    lp__cpu_set mask;
    bool known = lp__process_cpus(&mask);
    long all = known ? (long)set_size(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
    unsigned cpus = all < 1 ? 1 : (unsigned)all, quota = lp__cpu_quota("");
    lp__rank rank = lp__local_rank();
    bool divide = rank.count > 1 && !(known && is_bound(&mask));
    lp__store(&pinning_rank, divide ? rank.index << 16 | rank.count : 0, LP_RELAXED);
    if (divide)
        cpus = lp__portion_of(rank, cpus).count;
    /* Binding does not divide a quota, which is common to all the ranks. */
    unsigned allowed = quota ? lp__portion_of(rank, quota).count : cpus;
    return allowed < cpus ? allowed : cpus;
}

/* ---- Loading ---- */

#if LP_HWLOC

/* hwloc 2.5 has both CPU kinds and DONT_CHANGE_BINDING. */
#if HWLOC_API_VERSION >= 0x00020500
#define LOAD_FLAGS                                                                                 \
    (HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING)

static uint16_t speed_of(hwloc_topology_t topology, hwloc_obj_t pu) {
    int kind = hwloc_cpukinds_get_by_cpuset(topology, pu->cpuset, 0);
    int rank = -1;
    if (kind >= 0)
        hwloc_cpukinds_get_info(topology, (unsigned)kind, NULL, &rank, NULL, NULL, 0);
    return (uint16_t)(rank + 1);
}
#else
#define LOAD_FLAGS HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED
#define speed_of(topology, pu) 0
#endif

static bool discover(hwloc_topology_t topology) {
    /* x86 moves the caller from CPU to CPU. The others wake GPU drivers or connect to X displays.
     * The I/O filter stops those too; a component that is not installed is refused, harmlessly. */
    static const char *const unwanted[] = {"x86",  "gl",   "opencl",    "cuda",
                                           "nvml", "rsmi", "levelzero", "pci"};
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    return hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE) == 0 &&
           hwloc_topology_set_flags(topology, LOAD_FLAGS) == 0 &&
           hwloc_topology_load(topology) == 0;
}

static uint16_t name_of(hwloc_obj_t object) {
    return (uint16_t)hwloc_bitmap_first(object->cpuset);
}

static uint32_t place_of(hwloc_topology_t topology, hwloc_obj_t pu) {
    hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, pu);
    if (!package)
        package = hwloc_get_root_obj(topology);
    hwloc_obj_t cache = package;
    for (hwloc_obj_t above = pu; above; above = above->parent)
        if (hwloc_obj_type_is_dcache(above->type))
            cache = above;
    return (uint32_t)name_of(package) << 16 | name_of(cache);
}

static int compare_cpus(const void *left, const void *right) {
    const cpu_entry *a = left, *b = right;
    return a->speed != b->speed ? b->speed - a->speed : a->position - b->position;
}

static void build_tables(hwloc_topology_t topology) {
    int last = hwloc_bitmap_last(hwloc_topology_get_topology_cpuset(topology));
    if (last < 0)
        return;
    unsigned bound = last < LP_MAX_CPUS ? (unsigned)last + 1 : LP_MAX_CPUS;
    cpu_entry *cpus = lp__alloc_zeroed(bound * (sizeof(cpu_entry) + sizeof(uint32_t)));
    if (!cpus)
        return;
    uint32_t *places = (uint32_t *)(void *)(cpus + bound);

    uint16_t count = 0;
    hwloc_obj_t pu = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0);
    for (; pu && count < bound; pu = pu->next_cousin) {
        if (pu->os_index >= bound)
            continue;
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, pu);
        places[pu->os_index] = place_of(topology, pu);
        cpus[count] = (cpu_entry){.number = (uint16_t)pu->os_index,
                                  .core = name_of(core ? core : pu),
                                  .speed = speed_of(topology, pu),
                                  .position = count};
        count++;
    }
    qsort(cpus, count, sizeof *cpus, compare_cpus);
    machine.cpus = cpus;
    machine.cpu_count = count;
    machine.places = places;
    machine.place_count = bound;
}

void lp__topology_load(void) {
    static bool tried; /* under the control lock */
    if (tried)
        return;
    tried = true;
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    if (discover(topology))
        build_tables(topology);
    hwloc_topology_destroy(topology);
}

#else

void lp__topology_load(void) {}

#endif

/* ---- Queries ---- */

uint32_t lp__cpu_place(int cpu) {
    return cpu >= 0 && (unsigned)cpu < machine.place_count ? machine.places[cpu] : 0;
}

static int nth_by_number(const lp__cpu_set *allowed, unsigned nth) {
    unsigned size = set_size(allowed);
    if (size == 0)
        return -1;
    nth %= size;
    for (unsigned cpu = 0;; cpu++)
        if (set_has(allowed, cpu) && nth-- == 0)
            return (int)cpu;
}

/* Each round takes one more allowed hardware thread from every core that still has one. `nth` is
 * below the number of allowed CPUs in the table. */
static int nth_by_core(const lp__cpu_set *allowed, unsigned nth) {
    for (unsigned round = 0;; round++) {
        unsigned seen_in_core = 0;
        for (unsigned i = 0; i < machine.cpu_count; i++) {
            const cpu_entry *cpu = &machine.cpus[i];
            if (i > 0 && cpu->core != cpu[-1].core)
                seen_in_core = 0;
            if (set_has(allowed, cpu->number) && seen_in_core++ == round && nth-- == 0)
                return cpu->number;
        }
    }
}

static unsigned in_table(const lp__cpu_set *allowed) {
    unsigned known = 0;
    for (unsigned i = 0; i < machine.cpu_count; i++)
        known += set_has(allowed, machine.cpus[i].number);
    return known;
}

void lp__keep_portion(lp__cpu_set *cpus, lp__rank rank) {
    unsigned total = set_size(cpus), seen = 0;
    lp__portion mine = lp__portion_of(rank, total);
    bool by_table = in_table(cpus) == total;
    for (unsigned i = 0; seen < total; i++) {
        unsigned cpu = by_table ? machine.cpus[i].number : i;
        if (!set_has(cpus, cpu))
            continue;
        if (seen < mine.first || seen >= mine.first + mine.count)
            cpus->words[cpu / 64] &= ~((uint64_t)1 << cpu % 64);
        seen++;
    }
}

int lp__pinned_cpu_among(const lp__cpu_set *allowed, unsigned nth) {
    unsigned known = in_table(allowed);
    return known ? nth_by_core(allowed, nth % known) : nth_by_number(allowed, nth);
}

int lp__pinned_cpu(unsigned nth) {
    lp__cpu_set mask;
    if (!lp__process_cpus(&mask))
        return -1;
    uint32_t rank = lp__load(&pinning_rank, LP_RELAXED);
    if (rank)
        lp__keep_portion(&mask, (lp__rank){rank >> 16, rank & UINT16_MAX});
    return lp__pinned_cpu_among(&mask, nth);
}
