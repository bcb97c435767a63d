/* Stream capture, and the calls that it forbids. A capture starts with an empty node, and a wait
 * adds one, so that a stream or an event always stands for exactly one node. */
#include "sim.h"

#include <stdlib.h>

static CUresult invalidate(struct graph *graph, CUresult result, const char *why) {
    graph->capture.invalidated = true;
    return REFUSE(result, "capture", "%s", why);
}

static bool forbids_unsafe_calls(const struct graph *graph) {
    if (graph->capture.thread == &self)
        return graph->capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
               self.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return graph->capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           self.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult check_unsafe_call(void) {
    if (sim.capturing && self.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "capture",
                      "it breaks another thread's capture");
    CUresult result = CUDA_SUCCESS;
    for (struct graph *graph = sim.captures; graph; graph = graph->capture.next)
        if (forbids_unsafe_calls(graph))
            result = invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "it is unsafe during a capture");
    return result;
}

CUresult require_uncaptured_stream(struct stream *stream) {
    if (!stream->capture)
        return CUDA_SUCCESS;
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "the stream is being captured");
}

/* The capture of the event's last record, unless that has ended. */
static struct graph *capture_of(const struct event *event) {
    struct graph *graph = peek_object(event->capture);
    return graph && graph->capture.origin ? graph : NULL;
}

CUresult require_uncaptured_event(const struct event *event) {
    if (!event->capture)
        return CUDA_SUCCESS;
    struct graph *graph = capture_of(event);
    if (graph)
        graph->capture.invalidated = true;
    return REFUSE(CUDA_ERROR_CAPTURED_EVENT, "capture", "the event's last record was captured");
}

CUresult capture_wait(struct stream *stream, const struct event *event) {
    struct graph *graph = capture_of(event);
    if (!graph && stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "the event was not recorded in this capture");
    if (!graph)
        return require_uncaptured_event(event);
    if (stream->capture && stream->capture != graph) {
        graph->capture.invalidated = true;
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                          "the event is of another capture");
    }
    if (graph->capture.invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream->capture) {
        stream->last_node =
            add_node(graph, NULL, (unsigned[]){stream->last_node, event->last_node}, 2);
    } else {
        stream->capture = graph;
        stream->last_node = event->last_node;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    struct stream *stream;
    ENTER(cuStreamBeginCapture, NEEDS_CONTEXT);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (!handle || handle == CU_STREAM_LEGACY)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "capture", "it is stream 0");
    TRY(find_stream(handle, &stream));
    if (stream->capture)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "capture", "the stream is already being captured");
    struct graph *graph = new_graph(GRAPH, stream->object.device);
    graph->capture.origin = stream;
    graph->capture.thread = &self;
    graph->capture.mode = mode;
    graph->capture.next = sim.captures;
    sim.captures = stream->capture = graph;
    stream->last_node = add_node(graph, NULL, NULL, 0);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    struct stream *stream;
    ENTER(cuStreamIsCapturing, NEEDS_CONTEXT);
    TRY(find_stream(handle, &stream));
    REQUIRE(status);
    if (stream->capture && stream->capture->capture.invalidated)
        *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else if (stream->capture || sim.capturing)
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    else
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

void abandon_capture(struct graph *graph) {
    if (!graph->capture.origin)
        return;
    graph->capture.origin = NULL;
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (sim.streams[slot]->capture == graph)
            sim.streams[slot]->capture = NULL;
    struct graph **link = &sim.captures;
    while (*link != graph)
        link = &(*link)->capture.next;
    *link = graph->capture.next;
}

/* Whether the node `last` follows all the work in the graph. */
static bool joins_all(const struct graph *graph, unsigned last) {
    bool *joined = allocate(graph->count * sizeof *joined), all = true;
    joined[last] = true;
    for (unsigned i = graph->count; i-- > 0;) {
        const struct node *node = &graph->nodes[i];
        all &= joined[i] || node->work.kind == OP_RECORD;
        for (unsigned k = 0; joined[i] && k < node->parent_count; k++)
            joined[node->parents[k]] = true;
    }
    free(joined);
    return all;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out) {
    struct stream *stream;
    ENTER(cuStreamEndCapture, NEEDS_CONTEXT);
    TRY(find_stream(handle, &stream));
    REQUIRE(out);
    *out = NULL;
    struct graph *graph = stream->capture;
    if (!graph)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "capture", "the stream is not being captured");
    if (graph->capture.origin != stream)
        return invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "it began in another stream");
    if (graph->capture.thread != &self && graph->capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        return invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began it");
    CUresult result = CUDA_SUCCESS;
    if (graph->capture.invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    else if (!joins_all(graph, stream->last_node))
        result = invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a fork was not joined");
    abandon_capture(graph);
    if (result == CUDA_SUCCESS)
        *out = (CUgraph)graph->object.handle;
    else
        destroy_graph(graph);
    return result;
}
