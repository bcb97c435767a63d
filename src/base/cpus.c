#include "base/cpus.h"

#include "base/atomic.h"
#include "base/log.h"
#include "base/os/cpuset.h"
#include "base/os/openmp.h"
#include "base/os/quota.h"
#include "base/topology.h"

#include <unistd.h>

#define CPUS_OF_A_CORE 2

/* The rank that divides the mask, as index << 16 | count, or 0. lp__cpu_share_read leaves it for
 * the workers, whose getenv could race with MPI_Init's setenv. Their start orders them after it. */
static LP_ATOMIC(uint32_t) pinning_rank;
_Static_assert(LP_MAX_RANKS <= UINT16_MAX, "a rank must fit half of pinning_rank");

/* ---- How many ---- */

/* Whether the launcher or the user has given this process some of the CPUs already. */
static bool is_bound(const lp__cpu_set *mask) {
    lp__cpu_set widest;
    return lp__widest_cpus(&widest) && lp__cpu_set_size(mask) < lp__cpu_set_size(&widest);
}

/* OpenMP binds the main thread to the first of its places, often before main runs. */
static void look_past_openmp(void) {
    static LP_ATOMIC(bool) logged; /* any thread; it publishes nothing */
    const char *variable = lp__openmp_binding_variable();
    lp__cpu_set mask;
    if (variable && !lp__openmp_for_each_cpu(lp__process_cpus_add) && lp__process_cpus(&mask) &&
        lp__cpu_set_size(&mask) <= CPUS_OF_A_CORE && is_bound(&mask) &&
        !lp__exchange(&logged, true, LP_RELAXED))
        lp__log("the main thread is bound to one core, perhaps by %s, and so are the library's "
                "threads; unset that variable to give them every CPU",
                variable);
}

/* 0 stands for no limit. */
static unsigned within(unsigned limit, unsigned cpus) {
    return limit && limit < cpus ? limit : cpus;
}

lp__cpu_share lp__cpu_share_read(void) {
    look_past_openmp();
    lp__cpu_set mask;
    bool known = lp__process_cpus(&mask);
    long all = known ? (long)lp__cpu_set_size(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
    unsigned cpus = all < 1 ? 1 : (unsigned)all;
    lp__rank rank = lp__local_rank();
    bool divide = rank.count > 1 && !(known && is_bound(&mask));
    lp__store(&pinning_rank, divide ? rank.index << 16 | rank.count : 0, LP_RELAXED);
    unsigned own = divide ? lp__portion_of(rank, cpus).count : cpus;
    return (lp__cpu_share){cpus, within(lp__granted_cpus(), own), rank};
}

/* Binding does not divide a quota, which is common to all the ranks. */
unsigned lp__cpus_within_quota(lp__cpu_share share) {
    unsigned quota = lp__cpu_quota("");
    return within(quota ? lp__portion_of(share.rank, quota).count : 0, share.own);
}

/* ---- Which ---- */

static bool keep_node(lp__cpu_set *cpus, int node) {
    if (node != LP_ANY_NODE)
        lp__keep_node(cpus, (unsigned)node);
    return lp__cpu_set_size(cpus) > 0;
}

unsigned lp__node_cpus(unsigned node) {
    lp__cpu_set mask;
    if (!lp__process_cpus(&mask))
        return 0;
    lp__keep_node(&mask, node);
    return lp__cpu_set_size(&mask);
}

/* A rank that asks for a node outside its own portion gets all of that node. */
int lp__pinned_cpu(int node, unsigned nth) {
    lp__cpu_set mask;
    if (!lp__process_cpus(&mask))
        return -1;
    lp__cpu_set portion = mask;
    uint32_t rank = lp__load(&pinning_rank, LP_RELAXED);
    if (rank)
        lp__keep_portion(&portion, (lp__rank){rank >> 16, rank & UINT16_MAX});
    if (keep_node(&portion, node))
        return lp__pinned_cpu_among(&portion, nth);
    return keep_node(&mask, node) ? lp__pinned_cpu_among(&mask, nth) : -1;
}

void lp__bind_worker(int node, bool pin, unsigned nth) {
    if (!pin && node == LP_ANY_NODE)
        return;
    lp__cpu_set cpus = {{0}};
    int cpu = pin ? lp__pinned_cpu(node, nth) : -1;
    if (cpu >= 0)
        cpus.words[cpu / 64] = (uint64_t)1 << cpu % 64;
    if (cpu >= 0 || (lp__process_cpus(&cpus) && keep_node(&cpus, node)))
        lp__thread_bind(&cpus);
}
