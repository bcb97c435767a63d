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
static lp__rank task_rank(void) {
    if (variable("OMPI_COMM_WORLD_LOCAL_RANK"))
        return read_rank("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", whole_number);
    if (variable("MPI_LOCALRANKID"))
        return read_rank("MPI_LOCALRANKID", "MPI_LOCALNRANKS", whole_number);
    if (in_slurm_task())
        return read_rank("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", tasks_on_this_node);
    return (lp__rank){0, 1};
}

/* torchrun starts several ranks inside one task of MPI or Slurm. But job scripts also copy the
 * task's own rank into these variables, and then nothing is left to divide. */
static lp__rank rank_in_task(lp__rank task) {
    if (!variable("LOCAL_RANK") || !variable("LOCAL_WORLD_SIZE") ||
        (task.count > 1 && !variable("TORCHELASTIC_RUN_ID")))
        return (lp__rank){0, 1};
    return read_rank("LOCAL_RANK", "LOCAL_WORLD_SIZE", whole_number);
}

lp__rank lp__local_rank(void) {
    lp__rank task = task_rank(), inner = rank_in_task(task);
    if (task.count * inner.count > LP_MAX_RANKS)
        return task;
    return (lp__rank){task.index * inner.count + inner.index, task.count * inner.count};
}

static bool under_mpirun(void) {
    return variable("OMPI_COMM_WORLD_LOCAL_RANK") || variable("MPI_LOCALRANKID");
}

/* Under mpirun, the count for the node may be that of its daemon. */
unsigned lp__granted_cpus(void) {
    uint64_t cpus;
    if (whole_number(variable("SLURM_CPUS_PER_TASK"), &cpus) && cpus > 0)
        return lp__portion_of(rank_in_task(task_rank()), (unsigned)cpus).count;
    if (!under_mpirun() && whole_number(variable("SLURM_CPUS_ON_NODE"), &cpus) && cpus > 0)
        return lp__portion_of(lp__local_rank(), (unsigned)cpus).count;
    return 0;
}

/* The GPUs that --gpus-per-task asks for, or 0. It is a list such as "2" or "a100:1,t4:1". */
static uint64_t gpus_per_task(void) {
    uint64_t total = 0, count;
    for (const char *text = variable("SLURM_GPUS_PER_TASK"); text && *text; total += count) {
        size_t type = strcspn(text, ":,");
        text += text[type] == ':' ? type + 1 : 0;
        if (!lp__take_number(&text, UINT32_MAX, &count) || (*text && !take_word(&text, ",")))
            return 0;
    }
    return total;
}

/* What --gpu-bind says, or else the GPUs' part of --tres-bind, which is a list such as
 * "gres/gpu:verbose,per_task:1+gres/nic:closest". NULL if neither says anything. */
static const char *gpu_binding(void) {
    const char *text = variable("SLURM_GPU_BIND"), *all = variable("SLURM_TRES_BIND");
    if (!text && all && (text = strstr(all, "gpu:")))
        text += strlen("gpu:");
    if (text && take_word(&text, "verbose") && !take_word(&text, ","))
        return NULL;
    return text;
}

/* The variables are inherited from the job, and an option of srun overrides them without a trace.
 * So they count only for srun's own tasks, and only if no more GPUs are visible than they give. */
static bool slurm_has_bound(unsigned visible) {
    if (under_mpirun())
        return false;
    const char *binding = gpu_binding();
    uint64_t own;
    if (!binding)
        return visible <= gpus_per_task();
    if (take_word(&binding, "per_task:"))
        return lp__take_number(&binding, UINT32_MAX, &own) && visible <= own;
    if (take_word(&binding, "single:") || take_word(&binding, "map"))
        return visible == 1;
    return !take_word(&binding, "none");
}

/* Slurm also sets CUDA_VISIBLE_DEVICES when it gives every task all of the job's GPUs. */
bool lp__ranks_share_gpus(lp__rank rank, unsigned visible) {
    lp__rank task = task_rank();
    if (task.count == 1 && rank.count > 1 && gpus_per_task())
        return visible == gpus_per_task(); /* torchrun's ranks share the one task's */
    if (slurm_has_bound(visible))
        return false;
    uint64_t allocated;
    if (!whole_number(variable("SLURM_GPUS_ON_NODE"), &allocated) || allocated == 0)
        allocated = gpus_per_task() * rank.count;
    return allocated ? visible == allocated : !getenv("CUDA_VISIBLE_DEVICES");
}

lp__portion lp__portion_of(lp__rank rank, unsigned total) {
    unsigned first = (unsigned)((uint64_t)rank.index * total / rank.count);
    unsigned end = (unsigned)((uint64_t)(rank.index + 1) * total / rank.count);
    return (lp__portion){first, end > first ? end - first : 1};
}
