/* The machine's shape: which CPUs are near each other, and in which order to fill them.
 *
 * hwloc describes the whole machine, but takes milliseconds, reads the environment and loads
 * plugins, so it can run neither in the background nor for every pool. Thieves need only the places
 * of the CPUs that run threads, and the kernel tells those one at a time. */
#pragma once

#include "base/os/place.h"
#include "base/os/thread.h"
#include "base/ranks.h"

/* Has hwloc read the machine, on the first call. If that fails, or with HWLOC=0, CPUs are filled by
 * number. It takes the loader's lock, so hold no lock. */
void lp__topology_load(void);

/* Whether hwloc's variables describe a machine, which then counts instead of the kernel's. */
bool lp__topology_is_given(void);

/* Where a CPU is. Any number is accepted, also -1. The first call for a CPU may read files. */
uint32_t lp__cpu_place(int cpu);

/* The CPU for the nth pinned thread, or -1 if none is allowed. It wraps around when they run out.
 */
int lp__pinned_cpu_among(const lp__cpu_set *allowed, unsigned nth);

/* Cuts `cpus` down to the rank's portion, which is a run of neighbours. */
void lp__keep_portion(lp__cpu_set *cpus, lp__rank rank);

/* Cuts `cpus` down to those of a NUMA node. */
void lp__keep_node(lp__cpu_set *cpus, unsigned node);
