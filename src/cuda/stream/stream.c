#include "cuda/stream/stream.h"

#include "base/alloc.h"
#include "cuda/driver/context.h"

/* One allocation: the events, the waits, the peers. */
static int allocate_tables(lp__gpu *gpu) {
    size_t devices = (size_t)gpu->cuda->gpu_count, waits = lp__gpu_max_waits(gpu);
    gpu->events = lp__alloc_zeroed(gpu->max_in_flight * sizeof *gpu->events +
                                   waits * sizeof *gpu->waits + devices);
    if (!gpu->events)
        return lp__cuda_pass(LP_ERR_MEMORY);
    gpu->waits = (lp__stream_wait *)(gpu->events + gpu->max_in_flight);
    gpu->peers_tried = (bool *)(gpu->waits + waits);
    return 0;
}

static int create_streams(lp__gpu *gpu) {
    int least = 0, greatest = 0;
    int status = LP_GPU_CALL(gpu, cuCtxGetStreamPriorityRange, &least, &greatest);
    for (int i = 0; i < LP_STREAMS && status == 0; i++) {
        lp_cuda_stream stream = gpu->streams[i].handle;
        bool urgent = i >= LP_STREAM_URGENT && i < LP_STREAM_UPLOAD;
        if (!stream)
            status = LP_GPU_CALL(gpu, cuStreamCreateWithPriority, &stream,
                                 LP_CU_STREAM_NON_BLOCKING, urgent ? greatest : 0);
        if (status == 0)
            gpu->streams[i].handle = stream;
    }
    return status;
}

/* All that the device can ever need, so that a deeper queue later creates none. */
static int create_events(lp__gpu *gpu) {
    int status = 0;
    for (unsigned i = 0; i < gpu->max_in_flight && status == 0; i++) {
        lp__cu_event handle = gpu->events[i].handle;
        if (!handle)
            status = LP_GPU_CALL(gpu, cuEventCreate, &handle, LP_CU_EVENT_DISABLE_TIMING);
        if (status == 0)
            gpu->events[i] = (lp__event){
                .handle = handle, .gpu = gpu, .next_free = i ? &gpu->events[i - 1] : NULL};
    }
    return status;
}

int lp__gpu_open(lp__gpu *gpu) {
    int status = gpu->events ? 0 : allocate_tables(gpu);
    if (status == 0)
        status = create_streams(gpu);
    if (status == 0)
        status = create_events(gpu);
    if (status)
        return status;
    lp__gpu_lock(gpu);
    gpu->free_events = &gpu->events[gpu->max_in_flight - 1];
    lp__gpu_unlock(gpu);
    gpu->open = true;
    return 0;
}

static void destroy_event(const lp__event *event) {
    const lp__cu_event handles[] = {event->handle, event->timers[0], event->timers[1]};
    for (size_t i = 0; i < sizeof handles / sizeof(lp__cu_event) && handles[i]; i++)
        LP_CU_RETRY(event->gpu->cuda->driver.cuEventDestroy(handles[i]));
}

void lp__gpu_close(lp__gpu *gpu) {
    lp_cuda *cuda = gpu->cuda;
    if (!lp__load(&gpu->context, LP_RELAXED))
        return;
    lp__gpu_guard guard;
    lp__gpu_enter_quietly(gpu, &guard);
    for (unsigned i = 0; gpu->events && i < gpu->max_in_flight && gpu->events[i].handle; i++)
        destroy_event(&gpu->events[i]);
    for (lp__event *event = gpu->free_import_events, *next; event; event = next) {
        next = event->next_free;
        destroy_event(event);
        lp__free(event);
    }
    for (int i = 0; i < LP_STREAMS && gpu->streams[i].handle; i++)
        LP_CU_RETRY(cuda->driver.cuStreamDestroy(gpu->streams[i].handle));
    lp__gpu_leave(&guard);
}
