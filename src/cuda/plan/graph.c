#include "cuda/plan/graph.h"

#include "base/alloc.h"
#include "base/container.h"
#include "cuda/driver/context.h"
#include "cuda/module/module.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/work.h"

#include <string.h>

struct lp__graph {
    lp__list_link link; /* in the manager's `graphs`, under the resource lock */
    lp__gpu *gpu;
    lp__cu_graph handle; /* an update names the nodes of this, so it lasts as long as `exec` */
    lp__cu_graph_exec exec;
    char *inputs; /* the batch's, back to back, as the graph has them */
    lp__cu_node nodes[];
};

/* ---- Nodes ---- */

typedef struct builder {
    lp__graph *graph;
    const lp__job *job;
    lp__graph_failure *failure;
    lp__stream capture; /* its handle is made for the first callback */
    /* Of the node that is being added. */
    lp__cu_node *node, *parents;
    size_t parent_count;
} builder;

#define ADD_NODE(self, call, ...)                                                                  \
    LP_GPU_CALL((self)->graph->gpu, call, (self)->node, (self)->graph->handle,                     \
                (self)->parent_count ? (self)->parents : NULL, __VA_ARGS__)

static lp__cu_context context_of(const builder *self) {
    return lp__load(&self->graph->gpu->context, LP_RELAXED);
}

static int describe_kernel(const lp__launch *launch, lp__gpu *gpu, lp__cu_kernel_node *out) {
    *out = (lp__cu_kernel_node){.shared = launch->shared,
                                .values = launch->count ? launch->values : NULL};
    memcpy(out->grid, launch->grid, sizeof out->grid);
    memcpy(out->block, launch->block, sizeof out->block);
    return lp__launch_function(launch, gpu, &out->function);
}

static int add_kernel(builder *self, const lp__gpu_step *step) {
    lp__cu_kernel_node kernel;
    int status = describe_kernel(&step->job->launch, self->graph->gpu, &kernel);
    if (status) {
        *self->failure = (lp__graph_failure){step, lp__cuda_copy_error()};
        return status;
    }
    return ADD_NODE(self, cuGraphAddKernelNode, self->parent_count,
                    (const struct CUDA_KERNEL_NODE_PARAMS_st *)&kernel);
}

static int add_memset(builder *self, const lp__fill *fill) {
    const lp__cu_memset_node set = {.to = fill->to,
                                    .pitch = fill->count * fill->element_size,
                                    .value = fill->value,
                                    .element_size = fill->element_size,
                                    .width = fill->count,
                                    .height = 1};
    return ADD_NODE(self, cuGraphAddMemsetNode, self->parent_count,
                    (const struct CUDA_MEMSET_NODE_PARAMS_st *)&set, context_of(self));
}

static int add_rows(builder *self, lp__cu_copy_node_end from, lp__cu_copy_node_end to, size_t width,
                    size_t height) {
    from.height = to.height = height;
    if (height == 1)
        from.pitch = to.pitch = width;
    const lp__cu_copy_node copy = {from, to, width, height, 1};
    return ADD_NODE(self, cuGraphAddMemcpyNode, self->parent_count,
                    (const struct CUDA_MEMCPY3D_st *)&copy, context_of(self));
}

static int add_transfer(builder *self, const lp__job *job) {
    const lp__transfer *t = &job->transfer;
    const lp__cu_copy_node_end near = {
        .memory_type = LP_CU_MEMORYTYPE_HOST, .host = t->host, .pitch = t->host_pitch};
    const lp__cu_copy_node_end far = {
        .memory_type = LP_CU_MEMORYTYPE_DEVICE, .device = t->device, .pitch = t->device_pitch};
    bool up = job->kind == LP_JOB_UPLOAD;
    return add_rows(self, up ? near : far, up ? far : near, t->width, t->size / t->width);
}

static int add_copy(builder *self, const lp__job *job) {
    const lp__device_copy *copy = &job->copy;
    const unsigned type = LP_CU_MEMORYTYPE_UNIFIED; /* the address tells the device */
    const lp__cu_copy_node_end from = {
        .memory_type = type, .device = copy->from, .pitch = copy->rows.from_pitch};
    const lp__cu_copy_node_end to = {
        .memory_type = type, .device = copy->to, .pitch = copy->rows.to_pitch};
    lp__cu_context source;
    int status = lp__copy_reach_source(job, &source);
    return status ? status : add_rows(self, from, to, copy->rows.width, copy->rows.height);
}

/* A capture that is broken ends with an error. One that has not ended would break other calls. */
static int end_capture(lp__gpu *gpu, lp_cuda_stream stream, lp__cu_graph *out) {
    const lp__cu_driver *driver = &gpu->cuda->driver;
    lp__cu_capture_status capture = LP_CU_STREAM_CAPTURE_STATUS_NONE;
    lp__cu_result result = driver->cuStreamEndCapture(stream, out);
    if (lp__cu_is_retryable(result) && driver->cuStreamIsCapturing(stream, &capture) == 0 &&
        capture != LP_CU_STREAM_CAPTURE_STATUS_NONE)
        result = driver->cuStreamEndCapture(stream, out);
    return lp__gpu_result(gpu, result, "cuStreamEndCapture");
}

/* The capture has a stream of its own, since other threads follow the job's. */
static int capture(builder *self, const lp__gpu_step *step, lp__cu_graph *out) {
    lp__gpu *gpu = self->graph->gpu;
    lp_cuda_stream stream = self->capture.handle;
    int status = stream ? 0
                        : LP_GPU_CALL(gpu, cuStreamCreateWithPriority, &stream,
                                      LP_CU_STREAM_NON_BLOCKING, 0);
    if (status)
        return status;
    self->capture.handle = stream;
    if ((status =
             LP_GPU_CALL(gpu, cuStreamBeginCapture, stream, LP_CU_STREAM_CAPTURE_MODE_RELAXED)))
        return status;
    status = lp__job_work_as(step->job, self->job, &self->capture, &self->failure->error);
    if (status)
        self->failure->step = step;
    int ended = end_capture(gpu, stream, out);
    return status ? status : ended;
}

static int add_callback(builder *self, const lp__gpu_step *step) {
    if (!step->job->callback.enqueue)
        return ADD_NODE(self, cuGraphAddEmptyNode, self->parent_count);
    lp__cu_graph child = NULL;
    int status = capture(self, step, &child);
    if (status == 0)
        status = ADD_NODE(self, cuGraphAddChildGraphNode, self->parent_count, child);
    if (child)
        LP_CU_RETRY(self->job->cuda->driver.cuGraphDestroy(child));
    return status;
}

static int add_node(builder *self, const lp__gpu_step *step) {
    switch (step->job->kind) {
    case LP_JOB_KERNEL:
        return add_kernel(self, step);
    case LP_JOB_MEMSET:
        return add_memset(self, &step->job->fill);
    case LP_JOB_COPY:
        return add_copy(self, step->job);
    case LP_JOB_CALLBACK:
        return add_callback(self, step);
    default:
        return add_transfer(self, step->job);
    }
}

static int add_nodes(builder *self, const lp__batch *batch) {
    if (!(self->parents = lp__alloc(batch->count * sizeof(lp__cu_node))))
        return lp__cuda_pass(LP_ERR_MEMORY);
    int status = 0;
    for (size_t index = 0; index < batch->count && status == 0; index++) {
        const uint32_t *parents = batch->parents + batch->first_parent[index];
        self->node = &self->graph->nodes[index];
        self->parent_count = batch->first_parent[index + 1] - batch->first_parent[index];
        for (size_t i = 0; i < self->parent_count; i++)
            self->parents[i] = self->graph->nodes[parents[i]];
        status = add_node(self, batch->steps[index]);
    }
    lp__free(self->parents);
    if (self->capture.handle)
        LP_CU_RETRY(self->job->cuda->driver.cuStreamDestroy(self->capture.handle));
    return status;
}

/* ---- A graph's life ---- */

/* One allocation: the graph, its nodes, its inputs. */
static lp__graph *new_graph(const lp__batch *batch, lp__gpu *gpu) {
    lp__graph *graph =
        lp__alloc(sizeof *graph + batch->count * sizeof(lp__cu_node) + batch->input_bytes);
    if (!graph)
        return NULL;
    *graph = (lp__graph){.gpu = gpu, .inputs = (char *)(graph->nodes + batch->count)};
    char *kept = graph->inputs;
    for (size_t i = 0; i < batch->input_count; kept += batch->inputs[i++].size)
        memcpy(kept, batch->inputs[i].bytes, batch->inputs[i].size);
    pthread_mutex_lock(&gpu->cuda->resource_lock);
    lp__list_append(&gpu->cuda->graphs, &graph->link);
    pthread_mutex_unlock(&gpu->cuda->resource_lock);
    return graph;
}

static int build(builder *self, const lp__batch *batch) {
    lp__graph *graph = self->graph;
    lp__cu_graph handle;
    lp__cu_graph_exec exec;
    int status = LP_GPU_CALL(graph->gpu, cuGraphCreate, &handle, 0);
    if (status)
        return status;
    graph->handle = handle;
    status = add_nodes(self, batch);
    if (status == 0)
        status = LP_GPU_CALL(graph->gpu, cuGraphInstantiateWithFlags, &exec, handle, 0);
    if (status == 0)
        graph->exec = exec;
    return status;
}

int lp__graph_create(const lp__job *job, lp__graph **out, lp__graph_failure *failure) {
    builder self = {.graph = new_graph(job->batch.steps, job->gpu), .job = job, .failure = failure};
    int status = self.graph ? build(&self, job->batch.steps) : lp__cuda_pass(LP_ERR_MEMORY);
    if (status && !failure->step)
        failure->error = lp__cuda_copy_error();
    if (status == 0)
        *out = self.graph;
    else if (self.graph)
        lp__graph_destroy(self.graph);
    return status;
}

static int update_kernel(const lp__graph *graph, const lp__gpu_step *step, lp__cu_node node) {
    lp__cu_kernel_node kernel;
    int status = describe_kernel(&step->job->launch, graph->gpu, &kernel);
    return status ? status
                  : LP_GPU_CALL(graph->gpu, cuGraphExecKernelNodeSetParams, graph->exec, node,
                                (const struct CUDA_KERNEL_NODE_PARAMS_st *)&kernel);
}

/* Nearly every input has one of two sizes, for which this takes a few instructions. */
static bool differs(const void *kept, const lp__graph_input *input) {
    return input->size == 8   ? memcmp(kept, input->bytes, 8) != 0
           : input->size == 4 ? memcmp(kept, input->bytes, 4) != 0
                              : memcmp(kept, input->bytes, input->size) != 0;
}

int lp__graph_update(lp__graph *graph, const lp__batch *batch, bool *stale,
                     lp__graph_failure *failure) {
    char *kept = graph->inputs;
    size_t updated = SIZE_MAX;
    for (size_t i = 0; i < batch->input_count; kept += batch->inputs[i++].size) {
        const lp__graph_input *input = &batch->inputs[i];
        if (!differs(kept, input))
            continue;
        memcpy(kept, input->bytes, input->size);
        const lp__gpu_step *step = batch->steps[input->step];
        if (step->job->kind != LP_JOB_KERNEL) {
            *stale |= step->job->callback.enqueue != NULL;
            continue;
        }
        int status =
            input->step == updated ? 0 : update_kernel(graph, step, graph->nodes[input->step]);
        updated = input->step;
        if (status) {
            *failure = (lp__graph_failure){step, lp__cuda_copy_error()};
            *stale = true;
            return status;
        }
    }
    return 0;
}

int lp__graph_launch(const lp__graph *graph, lp_cuda_stream stream) {
    return LP_GPU_CALL(graph->gpu, cuGraphLaunch, graph->exec, stream);
}

/* A graph that may have hung is left alone, as its modules are. */
void lp__graph_destroy(lp__graph *graph) {
    lp_cuda *cuda = graph->gpu->cuda;
    pthread_mutex_lock(&cuda->resource_lock);
    lp__list_remove(&cuda->graphs, &graph->link);
    pthread_mutex_unlock(&cuda->resource_lock);
    if (graph->handle && !lp__load(&cuda->abandoned, LP_RELAXED)) {
        lp__gpu_guard guard;
        lp__gpu_enter_quietly(graph->gpu, &guard);
        if (graph->exec)
            LP_CU_RETRY(cuda->driver.cuGraphExecDestroy(graph->exec));
        LP_CU_RETRY(cuda->driver.cuGraphDestroy(graph->handle));
        lp__gpu_leave(&guard);
    }
    lp__free(graph);
}

void lp__graphs_destroy_all(lp_cuda *cuda) {
    while (cuda->graphs.first)
        lp__graph_destroy(LP_CONTAINER(cuda->graphs.first, lp__graph, link));
}
