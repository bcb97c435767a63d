/* Streams, events and callbacks. */
#include "sim.h"

#include <stdlib.h>

/* ---- Creating and finding streams ---- */

/* A slot can be reused once the host has seen all its work end, or will never see that. An
 * operation in flight may still be asking whether the work of a faulted slot was lost. */
static bool is_reusable(const struct stream *stream) {
    if (stream->object.handle || stream->done != stream->issued)
        return false;
    return stream->first_lost ? sim.ops == 0 : sim.observed.at[stream->slot] == stream->issued;
}

static struct stream *take_slot(void) {
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (is_reusable(sim.streams[slot]))
            return sim.streams[slot];
    if (sim.slots < CUDASIM_MAX_STREAMS) {
        struct stream *stream = sim.streams[sim.slots] = allocate(sizeof *stream);
        stream->slot = sim.slots++;
        return stream;
    }
    /* This orders the new stream after the old one, which can only hide a race. */
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (!sim.streams[slot]->object.handle &&
            sim.streams[slot]->done == sim.streams[slot]->issued)
            return sim.streams[slot];
    return NULL;
}

static CUresult create_stream(CUstream *out, unsigned flags, int priority) {
    struct device *device = self.device;
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING);
    if (flags != CU_STREAM_NON_BLOCKING)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "stream", "it would be ordered with stream 0");
    struct stream *stream = take_slot();
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    add_object(&stream->object, STREAM, device);
    priority = priority > LEAST_PRIORITY ? LEAST_PRIORITY : priority;
    stream->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    stream->queue = &device->queues[device->next_queue++ % (unsigned)sim.config.queues];
    stream->first_lost = 0;
    sim.observed.at[stream->slot] = stream->issued;
    stream->clock = sim.observed;
    *out = (CUstream)stream->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
    ENTER(cuStreamCreate, USES_CONTEXT);
    return create_stream(out, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    ENTER(cuStreamCreateWithPriority, USES_CONTEXT);
    return create_stream(out, flags, priority);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    ENTER(cuCtxGetStreamPriorityRange, USES_CONTEXT);
    if (least)
        *least = LEAST_PRIORITY;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult find_stream(CUstream handle, struct stream **out) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return find_object(handle, STREAM, out);
    struct device *device = self.device = current_device();
    if (!sim.config.default_stream || !device)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "stream", "it uses a default stream");
    if (!peek_object((uintptr_t)device->default_stream))
        TRY(create_stream(&device->default_stream, CU_STREAM_NON_BLOCKING, 0));
    return find_object(device->default_stream, STREAM, out);
}

static bool has_room(const void *queue) {
    return ((const struct queue *)queue)->length < sim.config.queue_depth;
}

CUresult find_stream_with_room(CUstream handle, struct stream **out) {
    TRY(find_stream(handle, out));
    if ((*out)->capture)
        return (*out)->capture->capture.invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                    : CUDA_SUCCESS;
    TRY(block_until(self.device, has_room, (*out)->queue));
    return find_stream(handle, out);
}

/* Opens a call about the stream `handle`, and names that `stream`. */
#define ENTER_STREAM(name, needs, handle)                                                          \
    struct stream *stream;                                                                         \
    ENTER_CALL(CALL_##name, needs);                                                                \
    TRY(find_stream(handle, &stream))

CUresult cuStreamDestroy(CUstream handle) {
    ENTER_STREAM(cuStreamDestroy, MAY_NEED_CONTEXT, handle);
    TRY(require_uncaptured_stream(stream));
    remove_object(&stream->object);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
    ENTER_STREAM(cuStreamGetPriority, MAY_NEED_CONTEXT, handle);
    REQUIRE(priority);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
    ENTER_STREAM(cuStreamGetFlags, MAY_NEED_CONTEXT, handle);
    REQUIRE(flags);
    *flags = CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *context, CUgreenCtx *green) {
    ENTER_STREAM(cuStreamGetCtx, NEEDS_INIT, handle);
    REQUIRE(context);
    *context = (CUcontext)stream->object.device;
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    return cuStreamGetCtx_v2(handle, context, NULL);
}

/* ---- Learning of completion ---- */

static bool is_withheld(struct point point) {
    if (point.number <= sim.observed.at[point.slot])
        return false;
    if (sim.config.patient && !program_waits(point))
        return true;
    if (!sim.config.quiet_us)
        return false;
    return now() - sim.enqueued_at < (uint64_t)sim.config.quiet_us * 1000 ||
           next_random(&sim.random) % 2;
}

CUresult query_point(struct point point, const struct clock *after) {
    if (!is_done(point) || is_lost(point) || is_withheld(point))
        return CUDA_ERROR_NOT_READY;
    merge(&sim.observed, after);
    return CUDA_SUCCESS;
}

static bool has_ended(const void *arg) {
    const struct point *point = arg;
    return is_done(*point) || sim.streams[point->slot]->object.device->stats.fault;
}

CUresult await_point(struct point point, const struct clock *after) {
    struct device *device = sim.streams[point.slot]->object.device;
    struct clock copy = *after; /* its owner may change or go meanwhile */
    TRY(block_until(device, has_ended, &point));
    if (device->stats.fault) {
        device->fault_shows_at = 0;
        return (CUresult)device->stats.fault;
    }
    merge(&sim.observed, &copy);
    return CUDA_SUCCESS;
}

static struct point end_of(const struct stream *stream) {
    return (struct point){stream->slot, stream->issued};
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER_STREAM(cuStreamQuery, MAY_NEED_CONTEXT | UNSAFE_IN_CAPTURE, handle);
    TRY(require_uncaptured_stream(stream));
    return query_point(end_of(stream), &stream->clock);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER_STREAM(cuStreamSynchronize, MAY_NEED_CONTEXT | UNSAFE_IN_CAPTURE, handle);
    TRY(require_uncaptured_stream(stream));
    return await_point(end_of(stream), &stream->clock);
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data) {
    struct stream *stream;
    ENTER(cuLaunchHostFunc, NEEDS_CONTEXT);
    REQUIRE(function);
    TRY(find_stream_with_room(handle, &stream));
    return submit_work(
        stream, &(struct work){
                    .kind = OP_HOST_FUNC, .name = self.call, .function = function, .data = data});
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void *data,
                             unsigned flags) {
    struct stream *stream;
    ENTER(cuStreamAddCallback, NEEDS_CONTEXT);
    REQUIRE(callback && flags == 0);
    TRY(find_stream_with_room(handle, &stream));
    TRY(require_uncaptured_stream(stream));
    struct op *op = enqueue(stream, OP_CALLBACK);
    op->host.callback = callback;
    op->host.stream = handle;
    op->host.data = data;
    return CUDA_SUCCESS;
}

/* ---- Events ---- */

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    ENTER(cuEventCreate, USES_CONTEXT);
    REQUIRE(out && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
    struct event *event = allocate(sizeof *event);
    add_object(&event->object, EVENT, self.device);
    event->flags = flags;
    *out = (CUevent)event->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
    struct event *event;
    ENTER(cuEventDestroy, MAY_NEED_CONTEXT);
    TRY(find_object(handle, EVENT, &event));
    remove_object(&event->object);
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    struct stream *stream;
    struct event *event;
    ENTER(cuEventRecord, NEEDS_CONTEXT);
    TRY(find_stream_with_room(stream_handle, &stream));
    TRY(find_object(handle, EVENT, &event));
    if (event->object.device != stream->object.device)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "event", "the stream is of another context");
    event->capture = stream->capture ? stream->capture->object.handle : 0;
    event->last_node = stream->last_node;
    if (event->capture)
        return CUDA_SUCCESS;
    struct op *op = enqueue(stream, OP_RECORD);
    op->event = event->object.handle;
    event->point = op->point;
    event->clock = op->clock;
    return CUDA_SUCCESS;
}

static CUresult pass_unrecorded(void) {
    flag("event", "it was never recorded, so it counts as complete");
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
    struct event *event;
    ENTER(cuEventQuery, MAY_NEED_CONTEXT | UNSAFE_IN_CAPTURE);
    TRY(find_object(handle, EVENT, &event));
    TRY(require_uncaptured_event(event));
    return event->point.number ? query_point(event->point, &event->clock) : pass_unrecorded();
}

CUresult cuEventSynchronize(CUevent handle) {
    struct event *event;
    ENTER(cuEventSynchronize, MAY_NEED_CONTEXT | UNSAFE_IN_CAPTURE);
    TRY(find_object(handle, EVENT, &event));
    TRY(require_uncaptured_event(event));
    return event->point.number ? await_point(event->point, &event->clock) : pass_unrecorded();
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    struct stream *stream;
    struct event *event;
    ENTER(cuStreamWaitEvent, MAY_NEED_CONTEXT);
    REQUIRE(flags == CU_EVENT_WAIT_DEFAULT);
    TRY(find_stream_with_room(stream_handle, &stream));
    TRY(find_object(handle, EVENT, &event));
    if (stream->capture || event->capture)
        return capture_wait(stream, event);
    if (!event->point.number)
        return pass_unrecorded();
    cudasim_stats *stats = &stream->object.device->stats;
    stats->stream_waits++;
    stats->cross_device_waits += event->object.device != stream->object.device;
    merge(&stream->clock, &event->clock);
    enqueue(stream, OP_WAIT)->awaited = event->point;
    return CUDA_SUCCESS;
}

static bool is_timed(const struct event *event) {
    return event->point.number && !(event->flags & CU_EVENT_DISABLE_TIMING);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    struct event *start, *end;
    ENTER(cuEventElapsedTime, MAY_NEED_CONTEXT);
    REQUIRE(milliseconds);
    TRY(find_object(start_handle, EVENT, &start));
    TRY(find_object(end_handle, EVENT, &end));
    TRY(require_uncaptured_event(start));
    TRY(require_uncaptured_event(end));
    if (!is_timed(start) || !is_timed(end) || start->object.device != end->object.device)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "event",
                      "they are untimed, unrecorded or on two devices");
    TRY(query_point(start->point, &start->clock));
    TRY(query_point(end->point, &end->clock));
    *milliseconds = (float)(int64_t)(end->time - start->time) / 1e6F;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
