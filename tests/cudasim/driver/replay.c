/* Executable graphs: making, updating and launching them. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* Memory may have been freed, or a module unloaded, since a node was added. */
static CUresult check_nodes(struct device *device, const struct graph *graph) {
    for (unsigned i = 0; i < graph->count; i++)
        TRY(check_work(device, &graph->nodes[i].work));
    return check_health(device);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph handle, unsigned long long flags) {
    struct graph *graph;
    ENTER(cuGraphInstantiateWithFlags, NEEDS_CONTEXT | UNSAFE_IN_CAPTURE);
    unsigned long long known = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    if (sim.config.driver_version >= 11070)
        known |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    REQUIRE(out && !(flags & ~known));
    TRY(find_object(handle, GRAPH, &graph));
    TRY(require_current(graph->object.device));
    TRY(check_nodes(graph->object.device, graph));
    struct graph *executable = new_graph(EXECUTABLE_GRAPH, graph->object.device);
    copy_nodes(executable, graph, NULL);
    executable->source = graph->object.handle;
    *out = (CUgraphExec)executable->object.handle;
    return CUDA_SUCCESS;
}

/* Launches in flight have copies of all that they need. */
CUresult cuGraphExecDestroy(CUgraphExec handle) {
    struct graph *executable;
    ENTER(cuGraphExecDestroy, MAY_NEED_CONTEXT);
    TRY(find_object(handle, EXECUTABLE_GRAPH, &executable));
    destroy_graph(executable);
    return CUDA_SUCCESS;
}

/* ---- Updating ---- */

static CUresult set_kernel(CUgraphExec handle, CUgraphNode node,
                           const CUDA_KERNEL_NODE_PARAMS_v1 *params) {
    struct graph *executable;
    struct work work;
    unsigned index;
    TRY(find_object(handle, EXECUTABLE_GRAPH, &executable));
    TRY(require_current(executable->object.device));
    const struct graph *source = peek_object(executable->source);
    if (!source)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "graph", "the node's graph has been destroyed");
    TRY(find_node(source, node, &index));
    if (index >= executable->count || executable->nodes[index].work.kind != OP_KERNEL)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "graph", "it was not instantiated as a kernel");
    TRY(describe_launch(params, &work));
    free_work(&executable->nodes[index].work);
    executable->nodes[index].work = work;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS_v1 *params) {
    ENTER(cuGraphExecKernelNodeSetParams, NEEDS_CONTEXT);
    return set_kernel(executable, node, params);
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS_v2 *params) {
    CUDA_KERNEL_NODE_PARAMS_v1 shorter;
    ENTER(cuGraphExecKernelNodeSetParams, NEEDS_CONTEXT);
    TRY(shorten_params(params, &shorter));
    return set_kernel(executable, node, &shorter);
}

static CUgraphExecUpdateResult compare_nodes(const struct node *old, const struct node *new) {
    if (old->parent_count != new->parent_count || old->owner != new->owner ||
        memcmp(old->parents, new->parents, old->parent_count * sizeof *old->parents) != 0)
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    if (old->work.kind != new->work.kind || old->is_child_end != new->is_child_end)
        return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    bool moves_bytes = old->work.kind == OP_COPY || old->work.kind == OP_FILL;
    if (moves_bytes && !is_same_route(&old->work, &new->work))
        return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/* Nodes are paired in the order in which they were added. A refusal changes nothing. */
static CUresult update(CUgraphExec handle, CUgraph graph_handle,
                       CUgraphExecUpdateResultInfo *info) {
    struct graph *executable, *graph;
    *info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    TRY(find_object(graph_handle, GRAPH, &graph));
    TRY(find_object(handle, EXECUTABLE_GRAPH, &executable));
    TRY(check_nodes(executable->object.device, graph));
    info->result = graph->count == executable->count ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                                                     : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    for (unsigned i = 0; i < graph->count && !info->result; i++) {
        info->result = compare_nodes(&executable->nodes[i], &graph->nodes[i]);
        info->errorNode = info->result ? node_handle(graph, i) : NULL;
    }
    if (!info->result && sim.config.refuses_updates)
        info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
    if (info->result)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    for (unsigned i = 0; i < graph->count; i++) {
        free_work(&executable->nodes[i].work);
        executable->nodes[i].work = clone_work(&graph->nodes[i].work);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *culprit,
                           CUgraphExecUpdateResult *reason) {
    CUgraphExecUpdateResultInfo info;
    ENTER(cuGraphExecUpdate, NEEDS_CONTEXT);
    REQUIRE(culprit && reason);
    CUresult result = update(executable, graph, &info);
    *culprit = info.errorNode;
    *reason = info.result;
    return result;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                              CUgraphExecUpdateResultInfo *info) {
    ENTER(cuGraphExecUpdate, NEEDS_CONTEXT);
    TRY(require_cuda_12());
    REQUIRE(info);
    return update(executable, graph, info);
}

/* ---- Launching ---- */

struct turn {
    uint64_t time;
    unsigned node;
};

static int compare_turns(const void *left, const void *right) {
    const struct turn *a = left, *b = right;
    return (a->time > b->time) - (a->time < b->time);
}

/* A seeded order in which each node follows its parents. The caller frees it. */
static struct turn *draw_turns(const struct graph *graph) {
    struct turn *turns = allocate((graph->count + 1) * sizeof *turns);
    for (unsigned i = 0; i < graph->count; i++) {
        uint64_t ready = 0;
        for (unsigned k = 0; k < graph->nodes[i].parent_count; k++) {
            uint64_t time = turns[graph->nodes[i].parents[k]].time;
            ready = time > ready ? time : ready;
        }
        /* Delays of very different sizes let one branch run far ahead of another. */
        uint64_t longest = (uint64_t)16 << next_random(&sim.random) % 24;
        turns[i] = (struct turn){ready + 1 + next_random(&sim.random) % longest, i};
    }
    qsort(turns, graph->count, sizeof *turns, compare_turns);
    return turns;
}

/* One block of memory: the steps, the stack, and then the parents of each step. */
static struct replay *new_replay(const struct graph *graph, const struct turn *turns) {
    size_t indices = graph->count;
    for (unsigned i = 0; i < graph->count; i++)
        indices += graph->nodes[i].parent_count;
    struct replay *replay = allocate(sizeof *replay + graph->count * sizeof *replay->steps +
                                     indices * sizeof(unsigned));
    replay->stack = (unsigned *)(replay->steps + graph->count);
    unsigned *step_of = replay->stack; /* which no search uses yet */
    unsigned *next = replay->stack + graph->count;
    for (unsigned i = 0; i < graph->count; i++) {
        const struct node *node = &graph->nodes[turns[i].node];
        step_of[turns[i].node] = i;
        replay->steps[i] = (struct step){.parents = next, .parent_count = node->parent_count};
        for (unsigned k = 0; k < node->parent_count; k++)
            *next++ = step_of[node->parents[k]];
    }
    return replay;
}

/* Launches of one executable graph follow each other, whatever their streams. */
static void follow_last_launch(struct stream *stream, const struct graph *executable) {
    struct point last = executable->last_launch;
    if (!last.number || last.slot == stream->slot)
        return;
    merge(&stream->clock, &executable->last_clock);
    enqueue(stream, OP_WAIT)->awaited = last;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    struct stream *stream;
    struct graph *executable;
    ENTER(cuGraphLaunch, NEEDS_CONTEXT);
    TRY(find_stream_with_room(stream_handle, &stream));
    TRY(require_uncaptured_stream(stream));
    TRY(require_current(stream->object.device));
    TRY(find_object(handle, EXECUTABLE_GRAPH, &executable));
    TRY(require_current(executable->object.device));
    TRY(check_nodes(stream->object.device, executable));
    follow_last_launch(stream, executable);

    struct turn *turns = draw_turns(executable);
    struct replay *replay = stream->replay = new_replay(executable, turns);
    replay->start = (struct point){stream->slot, stream->issued};
    for (unsigned i = 0; i < executable->count; i++)
        enqueue_work(stream, &executable->nodes[turns[i].node].work);
    free(turns);
    stream->replay = NULL;
    struct op *end = enqueue(stream, OP_RECORD);
    end->replay = replay;
    executable->last_launch = end->point;
    executable->last_clock = end->clock;
    return CUDA_SUCCESS;
}
