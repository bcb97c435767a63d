/* Building a graph. It belongs to the context that is current when it is created. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

/* A node's handle is its index, under the low bits of its graph's serial number. */
enum { NODE_BITS = 28 };

struct graph *new_graph(enum kind kind, struct device *device) {
    struct graph *graph = allocate(sizeof *graph);
    add_object(&graph->object, kind, device);
    return graph;
}

void destroy_graph(struct graph *graph) {
    for (unsigned i = 0; i < graph->count; i++) {
        free_work(&graph->nodes[i].work);
        free(graph->nodes[i].parents);
    }
    free(graph->nodes);
    remove_object(&graph->object);
    free(graph);
}

unsigned add_node(struct graph *graph, const struct work *work, const unsigned *parents,
                  unsigned count) {
    if (graph->count == graph->capacity) {
        graph->capacity = graph->capacity ? 2 * graph->capacity : 16;
        graph->nodes = reallocarray(graph->nodes, graph->capacity, sizeof *graph->nodes);
        if (!graph->nodes)
            abort();
    }
    struct node *node = &graph->nodes[graph->count];
    *node = (struct node){
        .work = work ? clone_work(work) : (struct work){.kind = OP_RECORD, .name = self.call},
        .parents = allocate((count + 1) * sizeof *parents),
        .parent_count = count,
        .owner = graph->count,
    };
    for (unsigned i = 0; i < count; i++)
        node->parents[i] = parents[i];
    return graph->count++;
}

/* Nodes without a parent get `root`, if there is one. */
void copy_nodes(struct graph *to, const struct graph *from, const unsigned *root) {
    unsigned first = to->count;
    for (const struct node *node = from->nodes; to->count - first < from->count; node++) {
        bool adopted = root && !node->parent_count;
        unsigned index = adopted ? add_node(to, &node->work, root, 1)
                                 : add_node(to, &node->work, node->parents, node->parent_count);
        for (unsigned i = 0; i < node->parent_count; i++)
            to->nodes[index].parents[i] += first;
        to->nodes[index].owner = first + node->owner;
        to->nodes[index].is_child_end = node->is_child_end;
    }
}

CUgraphNode node_handle(const struct graph *graph, unsigned index) {
    return (CUgraphNode)(graph->object.handle >> INDEX_BITS << NODE_BITS |
                         graph->nodes[index].owner);
}

CUresult find_node(const struct graph *graph, CUgraphNode handle, unsigned *out) {
    *out = (unsigned)((uintptr_t)handle % (1U << NODE_BITS));
    if (*out < graph->count && node_handle(graph, *out) == handle)
        return CUDA_SUCCESS;
    return REFUSE(CUDA_ERROR_INVALID_VALUE, "graph", "%p is no node of this graph", (void *)handle);
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
    ENTER(cuGraphCreate, USES_CONTEXT);
    REQUIRE(out && flags == 0);
    *out = (CUgraph)new_graph(GRAPH, self.device)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    struct graph *graph;
    ENTER(cuGraphDestroy, MAY_NEED_CONTEXT);
    TRY(find_object(handle, GRAPH, &graph));
    destroy_graph(graph);
    return CUDA_SUCCESS;
}

/* ---- Adding nodes ---- */

/* The arguments that all those calls share. */
struct addition {
    CUgraphNode *out;
    CUgraph graph;
    const CUgraphNode *parents;
    size_t count;
};

static CUresult find_parents(const struct graph *graph, struct addition addition, unsigned *out) {
    for (size_t i = 0; i < addition.count; i++) {
        TRY(find_node(graph, addition.parents[i], &out[i]));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (out[earlier] == out[i])
                return REFUSE(CUDA_ERROR_INVALID_VALUE, "graph", "a dependency is listed twice");
    }
    return CUDA_SUCCESS;
}

static CUresult add(struct addition addition, const struct work *work) {
    struct graph *graph;
    TRY(find_object(addition.graph, GRAPH, &graph));
    REQUIRE(addition.out && (addition.parents || !addition.count));
    if (work)
        TRY(check_work(graph->object.device, work));
    unsigned *parents = allocate((addition.count + 1) * sizeof *parents);
    CUresult result = find_parents(graph, addition, parents);
    if (result == CUDA_SUCCESS)
        *addition.out =
            node_handle(graph, add_node(graph, work, parents, (unsigned)addition.count));
    free(parents);
    return result;
}

static CUresult add_kernel(struct addition addition, const CUDA_KERNEL_NODE_PARAMS_v1 *params) {
    struct work work;
    TRY(describe_launch(params, &work));
    CUresult result = add(addition, &work);
    free_work(&work);
    return result;
}

CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *params) {
    ENTER(cuGraphAddKernelNode, NEEDS_CONTEXT);
    return add_kernel((struct addition){out, graph, parents, count}, params);
}

CUresult require_cuda_12(void) {
    if (sim.config.driver_version >= 12000)
        return CUDA_SUCCESS;
    return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "abi", "this driver is too old to have this form");
}

CUresult shorten_params(const CUDA_KERNEL_NODE_PARAMS_v2 *params, CUDA_KERNEL_NODE_PARAMS_v1 *out) {
    TRY(require_cuda_12());
    REQUIRE(params);
    if (params->kern && !params->func)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "usage", "library kernels are not simulated");
    memcpy(out, params, sizeof *out);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS_v2 *params) {
    CUDA_KERNEL_NODE_PARAMS_v1 shorter;
    ENTER(cuGraphAddKernelNode, NEEDS_CONTEXT);
    TRY(shorten_params(params, &shorter));
    return add_kernel((struct addition){out, graph, parents, count}, &shorter);
}

static CUresult add_transfer(struct addition addition, const struct work *work, CUcontext context) {
    struct device *device;
    struct graph *graph;
    TRY(find_context(context, &device));
    TRY(find_object(addition.graph, GRAPH, &graph));
    if (device != graph->object.device)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "graph", "the graph is of another context");
    return add(addition, work);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                              size_t count, const CUDA_MEMCPY3D *params, CUcontext context) {
    struct work work;
    ENTER(cuGraphAddMemcpyNode, NEEDS_CONTEXT);
    TRY(describe_copy(params, &work));
    return add_transfer((struct addition){out, graph, parents, count}, &work, context);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS *params,
                              CUcontext context) {
    struct work work;
    ENTER(cuGraphAddMemsetNode, NEEDS_CONTEXT);
    TRY(describe_fill(params, &work));
    return add_transfer((struct addition){out, graph, parents, count}, &work, context);
}

CUresult cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *parents,
                             size_t count) {
    ENTER(cuGraphAddEmptyNode, MAY_NEED_CONTEXT);
    return add((struct addition){out, graph, parents, count}, NULL);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *out, CUgraph handle, const CUgraphNode *parents,
                                  size_t count, CUgraph child_handle) {
    struct graph *graph, *child;
    ENTER(cuGraphAddChildGraphNode, MAY_NEED_CONTEXT);
    TRY(find_object(child_handle, GRAPH, &child));
    TRY(find_object(handle, GRAPH, &graph));
    REQUIRE(child != graph);
    TRY(add((struct addition){out, handle, parents, count}, NULL));
    unsigned first = graph->count - 1;
    copy_nodes(graph, child, &first);
    unsigned *all = allocate((child->count + 1) * sizeof *all);
    for (unsigned i = 0; i <= child->count; i++)
        all[i] = first + i;
    unsigned last = add_node(graph, NULL, all, child->count + 1);
    free(all);
    for (unsigned i = first; i < last; i++)
        graph->nodes[i].owner = last;
    graph->nodes[last].is_child_end = true;
    *out = node_handle(graph, last);
    return CUDA_SUCCESS;
}
