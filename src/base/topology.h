/* The machine as the scheduler sees it: how many CPUs it may use, which are near each other, and
 * where pinned workers go. */
#pragma once

#include "base/os/thread.h"
#include "base/ranks.h"

/* The CPUs that the affinity mask and the cgroup quota allow now, or this rank's part of them;
 * at least 1. Needs no loading. It may log, so hold no lock. */
unsigned lp__usable_cpus(void);

/* Reads the topology on the first call. If that fails, or with HWLOC=0, the machine is flat. The
 * caller holds the control lock, so this logs nothing. The calls below may be made from any thread
 * that is ordered after it. */
void lp__topology_load(void);

/* Where a CPU is, as one word for lp__place_distance. Any number is accepted, also -1. */
uint32_t lp__cpu_place(int cpu);

/* 0 for places that share a last-level cache, 1 for those in one package, and otherwise 2. */
static inline unsigned lp__place_distance(uint32_t a, uint32_t b) {
    return a == b ? 0 : a >> 16 == b >> 16 ? 1 : 2;
}

/* The CPU for the nth pinned thread, or -1 if unknown. It wraps around when the CPUs run out. */
int lp__pinned_cpu(unsigned nth);

/* lp__pinned_cpu among `allowed`, in place of the process's affinity mask. */
int lp__pinned_cpu_among(const lp__cpu_set *allowed, unsigned nth);

/* Cuts `cpus` down to the rank's portion, which is a run of neighbours. */
void lp__keep_portion(lp__cpu_set *cpus, lp__rank rank);
