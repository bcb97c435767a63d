/* The CPUs that this process should use: how many, and which of them each worker gets. */
#pragma once

#include "base/ranks.h"

#define LP_ANY_NODE (-1)

typedef struct lp__cpu_share {
    unsigned process; /* all of the process's CPUs */
    unsigned own;     /* those that the launcher leaves to this rank; at least 1 */
    lp__rank rank;
} lp__cpu_share;

/* Reads the affinity mask and the environment. It may log, so hold no lock. */
lp__cpu_share lp__cpu_share_read(void);

/* `own`, or less under a cgroup quota. This reads several files, but not the environment. */
unsigned lp__cpus_within_quota(lp__cpu_share share);

/* How many of the process's CPUs lie in a NUMA node. */
unsigned lp__node_cpus(unsigned node);

/* The CPU for the nth pinned thread, or -1 if unknown. The mask is read now, so the thread stays
 * inside it even if it has changed since the pool was created. */
int lp__pinned_cpu(int node, unsigned nth);

/* Binds the calling thread to that CPU if it is to be pinned, or else to the node if any. */
void lp__bind_worker(int node, bool pin, unsigned nth);
