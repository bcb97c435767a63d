/* This process's place among those that a launcher has started on the node. See
 * docs/clusters.md. */
#pragma once

#include <stdbool.h>

#define LP_MAX_RANKS 65535 /* on one node */

typedef struct lp__rank {
    unsigned index, count; /* index < count */
} lp__rank;

/* Reads the environment. With no launcher it is 0 of 1, and also if the launcher's variables are
 * malformed. That is logged once, so hold no lock. */
lp__rank lp__local_rank(void);

/* The CPUs that Slurm has granted to this process, whether or not it enforces that; or 0. */
unsigned lp__granted_cpus(void);

/* Whether the `visible` GPUs are common to the ranks, rather than chosen for this one. */
bool lp__ranks_share_gpus(lp__rank rank, unsigned visible);

typedef struct lp__portion {
    unsigned first, count;
} lp__portion;

/* The rank's run of `total` things. Runs differ by at most one and cover them all. Each has at
 * least one, so they overlap if there are more ranks than things. */
lp__portion lp__portion_of(lp__rank rank, unsigned total);
