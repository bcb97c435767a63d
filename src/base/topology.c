#include "base/topology.h"

#include "base/alloc.h"
#include "base/atomic.h"
#include "base/os/descriptor.h"
#include "base/os/processor.h"
#include "base/process.h"

#include <errno.h>
#include <stdlib.h>

#if LP_HWLOC
#include <hwloc.h>
#endif

/* A core or a cache is named by its lowest CPU number. */
_Static_assert(LP_MAX_CPUS <= UINT16_MAX, "a CPU number must fit half of a place");

typedef struct cpu_entry {
    uint16_t number;
    uint16_t core;
    uint16_t speed;    /* higher on the faster cores of a hybrid machine */
    uint16_t position; /* in the machine's tree, where CPUs that share a cache are adjacent */
} cpu_entry;

/* All that is kept of hwloc's description. */
typedef struct tables {
    cpu_entry *cpus; /* by falling speed, then by position */
    unsigned cpu_count;
    uint32_t *places; /* by CPU number */
    unsigned place_count;
} tables;

static const tables no_tables;

/* Set once, by the first lp__topology_load; to `no_tables` if hwloc has failed. */
static LP_ATOMIC(const tables *) loaded;

static const tables *loaded_tables(void) {
    /* acquire: from lp__topology_load. */
    const tables *machine = lp__load(&loaded, LP_ACQUIRE);
    return machine ? machine : &no_tables;
}

bool lp__topology_is_given(void) {
    return getenv("HWLOC_SYNTHETIC") || getenv("HWLOC_XMLFILE") || getenv("HWLOC_FSROOT");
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

/* Of a CPU's nodes, the first is its ordinary memory. */
static uint32_t place_of(hwloc_topology_t topology, hwloc_obj_t pu) {
    hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, pu);
    unsigned cache = 0;
    hwloc_obj_t node = NULL;
    for (hwloc_obj_t above = pu; above; above = above->parent) {
        if (hwloc_obj_type_is_dcache(above->type))
            cache = name_of(above);
        if (!node)
            node = above->memory_first_child;
    }
    return lp__place(package ? package->logical_index : 0, node ? node->os_index : 0, cache);
}

static int compare_cpus(const void *left, const void *right) {
    const cpu_entry *a = left, *b = right;
    return a->speed != b->speed ? b->speed - a->speed : a->position - b->position;
}

static const tables *build_tables(hwloc_topology_t topology) {
    static tables machine;
    int last = hwloc_bitmap_last(hwloc_topology_get_topology_cpuset(topology));
    if (last < 0)
        return &no_tables;
    unsigned bound = last < LP_MAX_CPUS ? (unsigned)last + 1 : LP_MAX_CPUS;
    cpu_entry *cpus = lp__alloc_zeroed(bound * (sizeof(cpu_entry) + sizeof(uint32_t)));
    if (!cpus)
        return &no_tables;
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
    machine = (tables){cpus, count, places, bound};
    return &machine;
}

static const tables *read_machine(void) {
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return &no_tables;
    const tables *machine = discover(topology) ? build_tables(topology) : &no_tables;
    hwloc_topology_destroy(topology);
    return machine;
}

/* A second caller stays out of hwloc, and waits only so long: it may be a constructor, holding the
 * loader's lock that the first one needs. In a forked child, the first one may be gone. */
void lp__topology_load(void) {
    static LP_ATOMIC(unsigned) begun_in; /* the fork epoch plus one; it publishes nothing */
    unsigned first = 0, ours = lp__fork_epoch + 1;
    if (lp__cas(&begun_in, &first, ours, LP_RELAXED, LP_RELAXED)) {
        lp__standard_descriptors_hold();
        /* release: to loaded_tables. */
        lp__store(&loaded, read_machine(), LP_RELEASE);
        lp__standard_descriptors_release();
    }
    uint64_t until = lp__now_ns() + LP_SECOND_NS;
    while (first == ours && !lp__load(&loaded, LP_RELAXED) && lp__now_ns() < until)
        lp__thread_nap();
}

#else

void lp__topology_load(void) {}

#endif

/* ---- Queries ---- */

/* Threads that race for an entry store the same value, which publishes nothing else. */
static uint32_t place_from_kernel(unsigned cpu) {
    static LP_ATOMIC(uint32_t) known[LP_MAX_CPUS]; /* each place plus one, or 0 */
    uint32_t entry = lp__load(&known[cpu], LP_RELAXED);
    if (!entry) {
        int callers_errno = errno;
        lp__store(&known[cpu], entry = lp__place_read("", cpu) + 1, LP_RELAXED);
        errno = callers_errno;
    }
    return entry - 1;
}

uint32_t lp__cpu_place(int cpu) {
    const tables *machine = loaded_tables();
    if (cpu < 0 || (unsigned)cpu >= (machine->places ? machine->place_count : LP_MAX_CPUS))
        return 0;
    return machine->places ? machine->places[cpu] : place_from_kernel((unsigned)cpu);
}

void lp__keep_node(lp__cpu_set *cpus, unsigned node) {
    for (unsigned cpu = 0; cpu < LP_MAX_CPUS; cpu++)
        if (lp__cpu_set_has(cpus, cpu) && lp__place_node(lp__cpu_place((int)cpu)) != node)
            lp__cpu_set_remove(cpus, cpu);
}

static int nth_by_number(const lp__cpu_set *allowed, unsigned nth) {
    unsigned size = lp__cpu_set_size(allowed);
    if (size == 0)
        return -1;
    nth %= size;
    for (unsigned cpu = 0;; cpu++)
        if (lp__cpu_set_has(allowed, cpu) && nth-- == 0)
            return (int)cpu;
}

/* Each round takes one more allowed hardware thread from every core that still has one. `nth` is
 * below the number of allowed CPUs in the table. */
static int nth_by_core(const tables *machine, const lp__cpu_set *allowed, unsigned nth) {
    for (unsigned round = 0;; round++) {
        unsigned seen_in_core = 0;
        for (unsigned i = 0; i < machine->cpu_count; i++) {
            const cpu_entry *cpu = &machine->cpus[i];
            if (i > 0 && cpu->core != cpu[-1].core)
                seen_in_core = 0;
            if (lp__cpu_set_has(allowed, cpu->number) && seen_in_core++ == round && nth-- == 0)
                return cpu->number;
        }
    }
}

static unsigned in_table(const tables *machine, const lp__cpu_set *allowed) {
    unsigned known = 0;
    for (unsigned i = 0; i < machine->cpu_count; i++)
        known += lp__cpu_set_has(allowed, machine->cpus[i].number);
    return known;
}

void lp__keep_portion(lp__cpu_set *cpus, lp__rank rank) {
    const tables *machine = loaded_tables();
    unsigned total = lp__cpu_set_size(cpus), seen = 0;
    lp__portion mine = lp__portion_of(rank, total);
    bool by_table = in_table(machine, cpus) == total;
    for (unsigned i = 0; seen < total; i++) {
        unsigned cpu = by_table ? machine->cpus[i].number : i;
        if (!lp__cpu_set_has(cpus, cpu))
            continue;
        if (seen < mine.first || seen >= mine.first + mine.count)
            lp__cpu_set_remove(cpus, cpu);
        seen++;
    }
}

int lp__pinned_cpu_among(const lp__cpu_set *allowed, unsigned nth) {
    const tables *machine = loaded_tables();
    unsigned known = in_table(machine, allowed);
    return known ? nth_by_core(machine, allowed, nth % known) : nth_by_number(allowed, nth);
}
