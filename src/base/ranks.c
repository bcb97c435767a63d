#include "base/ranks.h"

#include "base/atomic.h"
#include "base/env.h"
#include "base/log.h"

#include <stdlib.h>
#include <string.h>

/* Slurm numbers its batch, extern and interactive steps from here up. */
#define SLURM_SPECIAL_STEPS UINT32_C(0xfffffff0)

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

static bool take_word(const char **text, const char *word) {
    bool found = strncmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static bool whole_number(const char *text, uint64_t *out) {
    return text && lp__take_number(&text, UINT32_MAX, out) && *text == '\0';
}

/* The list has a count for each node of the step: "4(x2),3" stands for 4, 4, 3. */
static bool tasks_on_this_node(const char *list, uint64_t *out) {
    uint64_t node;
    if (!whole_number(variable("SLURM_NODEID"), &node))
        return false;
    uint64_t listed = 0;
    do {
        uint64_t tasks, nodes = 1;
        if (!lp__take_number(&list, UINT32_MAX, &tasks) ||
            (take_word(&list, "(x") &&
             !(lp__take_number(&list, UINT32_MAX, &nodes) && take_word(&list, ")"))))
            return false;
        if (listed <= node)
            *out = tasks;
        listed += nodes;
    } while (take_word(&list, ","));
    return *list == '\0' && node < listed;
}

/* A batch script or an allocation's shell has a local id too, but is not one of several tasks. */
static bool in_slurm_task(void) {
    uint64_t step;
    return variable("SLURM_LOCALID") && variable("SLURM_STEP_TASKS_PER_NODE") &&
           !(whole_number(variable("SLURM_STEP_ID"), &step) && step >= SLURM_SPECIAL_STEPS);
}

static lp__rank read_rank(const char *index_name, const char *count_name,
                          bool (*read_count)(const char *text, uint64_t *out)) {
    uint64_t index, count = 0;
    if (whole_number(variable(index_name), &index) && read_count(variable(count_name), &count) &&
        index < count && count <= LP_MAX_RANKS)
        return (lp__rank){(unsigned)index, (unsigned)count};
    static LP_ATOMIC(unsigned) complaints; /* any thread; it publishes nothing */
    if (lp__fetch_add(&complaints, 1, LP_RELAXED) == 0)
        lp__log("ignoring %s and %s, which do not give a rank among 1 to %d on this node; the node "
                "is not divided",
                index_name, count_name, LP_MAX_RANKS);
    return (lp__rank){0, 1};
}

/* Slurm comes last: under mpirun in an allocation, its variables describe mpirun's own daemons. */
lp__rank lp__local_rank(void) {
    if (variable("OMPI_COMM_WORLD_LOCAL_RANK"))
        return read_rank("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", whole_number);
    if (variable("MPI_LOCALRANKID"))
        return read_rank("MPI_LOCALRANKID", "MPI_LOCALNRANKS", whole_number);
    if (in_slurm_task())
        return read_rank("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", tasks_on_this_node);
    return (lp__rank){0, 1};
}

/* Slurm also sets CUDA_VISIBLE_DEVICES when it gives every task all of the job's GPUs. */
bool lp__ranks_share_gpus(unsigned visible) {
    if (variable("SLURM_GPUS_PER_TASK") || variable("SLURM_GPU_BIND") ||
        variable("SLURM_TRES_BIND"))
        return false;
    uint64_t allocated;
    if (whole_number(variable("SLURM_GPUS_ON_NODE"), &allocated) && allocated > 0)
        return visible == allocated;
    return !getenv("CUDA_VISIBLE_DEVICES");
}

lp__portion lp__portion_of(lp__rank rank, unsigned total) {
    unsigned first = (unsigned)((uint64_t)rank.index * total / rank.count);
    unsigned end = (unsigned)((uint64_t)(rank.index + 1) * total / rank.count);
    return (lp__portion){first, end > first ? end - first : 1};
}
