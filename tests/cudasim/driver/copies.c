/* Copies, memsets and value writes. Host memory is touched only when the operation runs. */
#include "cudasim/kernel.h"
#include "sim.h"

#include <string.h>

/* One end of a copy, while it is being checked. */
struct end {
    struct region *region; /* NULL for memory that the driver does not know */
    struct place place;
    bool pageable;
};

static struct end end_in(struct region *region, size_t offset) {
    return (struct end){region, {region->object.handle, offset, region->bytes + offset}, false};
}

static struct device *owner_of(const struct end *end) {
    return end->region && end->region->object.kind == DEVICE_MEMORY ? end->region->object.device
                                                                    : NULL;
}

static CUresult find_device_end(CUdeviceptr address, size_t size, struct end *out) {
    struct region *region = region_on_device(address);
    if (!region || !span_holds(&region->on_device, address, size))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory",
                      "%zu bytes at %#llx are not in one allocation", size, address);
    *out = end_in(region, address - region->on_device.begin);
    return check_health(region->object.kind == DEVICE_MEMORY ? region->object.device : self.device);
}

static CUresult find_host_end(const struct stream *stream, uintptr_t address, size_t size,
                              struct end *out) {
    if (!address || is_device_address(address))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "%#lx is no host address",
                      (unsigned long)address);
    struct region *region = region_on_host(address, size);
    *out = (struct end){.place.bytes = (char *)address, .pageable = true};
    if (!region)
        return CUDA_SUCCESS;
    if (span_holds(&region->on_host, address, size)) {
        *out = end_in(region, address - region->on_host.begin);
        out->pageable = !region->portable && region->object.device != stream->object.device;
    } else if (region->object.kind == PINNED_MEMORY) {
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "it overruns a pinned allocation");
    } else {
        REQUIRE(!sim.config.partly_pinned_fails);
    }
    return CUDA_SUCCESS;
}

static CUresult check_ends(const struct stream *stream, const struct end *to,
                           const struct end *from) {
    const struct device *device = stream->object.device;
    if ((owner_of(to) || owner_of(from)) && owner_of(to) != device && owner_of(from) != device)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "the stream is of another device");
    if (to->region && to->region->read_only)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "it was registered as read-only");
    return CUDA_SUCCESS;
}

static struct op *enqueue_write(struct stream *stream, enum op_kind kind, const struct end *to,
                                size_t size) {
    struct op *op = enqueue(stream, kind);
    op->copy.to = to->place;
    op->copy.size = size;
    if (to->region)
        note_use(&to->region->uses, op->point);
    return op;
}

enum side { ON_HOST, ON_DEVICE };

struct address {
    enum side side;
    uintptr_t value;
    CUcontext context; /* that the caller says it belongs to, if any */
};

static CUresult find_end(const struct stream *stream, struct address address, size_t size,
                         struct end *out) {
    if (address.side == ON_HOST)
        return find_host_end(stream, address.value, size, out);
    TRY(find_device_end(address.value, size, out));
    if (address.context && address.context != (CUcontext)out->region->object.device)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "context", "the memory is of another context");
    return CUDA_SUCCESS;
}

static CUresult copy(CUstream handle, struct address target, struct address source, size_t size) {
    struct stream *stream;
    struct end to, from;
    TRY(find_stream_with_room(handle, &stream));
    if (size == 0)
        return CUDA_SUCCESS;
    TRY(find_end(stream, target, size, &to));
    TRY(find_end(stream, source, size, &from));
    TRY(check_ends(stream, &to, &from));
    uintptr_t a = (uintptr_t)to.place.bytes, b = (uintptr_t)from.place.bytes;
    if ((a < b ? b - a : a - b) < size)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "the two ranges overlap");

    cudasim_stats *stats = &stream->object.device->stats;
    struct op *op = enqueue_write(stream, OP_COPY, &to, size);
    op->copy.from = from.place;
    op->copy.pageable = to.pageable || from.pageable;
    op->copy.counter = !owner_of(&to)     ? &stats->downloads
                       : !owner_of(&from) ? &stats->uploads
                                          : &stats->copies;
    if (from.region)
        note_use(&from.region->uses, op->point);
    bool host_to_host = !owner_of(&to) && !owner_of(&from);
    if (!host_to_host && !(op->copy.pageable && sim.config.pageable_waits))
        return CUDA_SUCCESS;
    /* The stall is not promised, so the host learns nothing from it. */
    wake_engine();
    return await_point(op->point, &(struct clock){0});
}

static struct address on_host(const void *pointer) {
    return (struct address){ON_HOST, (uintptr_t)pointer, NULL};
}

static struct address on_device(CUdeviceptr pointer, CUcontext context) {
    return (struct address){ON_DEVICE, pointer, context};
}

static struct address anywhere(CUdeviceptr pointer) {
    return (struct address){is_device_address(pointer) ? ON_DEVICE : ON_HOST, pointer, NULL};
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyAsync, NEEDS_CONTEXT);
    return copy(stream, anywhere(to), anywhere(from), size);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync, NEEDS_CONTEXT);
    return copy(stream, on_device(to, NULL), on_host(from), size);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync, NEEDS_CONTEXT);
    return copy(stream, on_host(to), on_device(from, NULL), size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(cuMemcpyDtoDAsync, NEEDS_CONTEXT);
    return copy(stream, on_device(to, NULL), on_device(from, NULL), size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream) {
    struct device *device;
    ENTER(cuMemcpyPeerAsync, NEEDS_CONTEXT);
    TRY(find_context(to_context, &device));
    TRY(find_context(from_context, &device));
    return copy(stream, on_device(to, to_context), on_device(from, from_context), size);
}

static CUresult fill(CUstream handle, CUdeviceptr target, uint32_t pattern, size_t pattern_size,
                     size_t count) {
    struct stream *stream;
    struct end to;
    REQUIRE(target % pattern_size == 0 && count <= SIZE_MAX / pattern_size);
    TRY(find_stream_with_room(handle, &stream));
    if (count == 0)
        return CUDA_SUCCESS;
    TRY(find_device_end(target, count * pattern_size, &to));
    TRY(check_ends(stream, &to, &to));
    struct op *op = enqueue_write(stream, OP_FILL, &to, count * pattern_size);
    op->copy.pattern = pattern;
    op->copy.pattern_size = pattern_size;
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    ENTER(cuMemsetD8Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 1, count);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    ENTER(cuMemsetD32Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 4, count);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned flags) {
    ENTER(cuStreamWriteValue32, USES_CONTEXT);
    REQUIRE(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    if (self.device->model->no_write_value)
        return CUDA_ERROR_NOT_SUPPORTED;
    return fill(stream, to, value, 4, 1);
}

/* ---- Running ---- */

/* False if the memory is gone, which was flagged when it went. */
static bool touch(const struct op *op, const struct place *place, enum cudasim_access access) {
    struct region *region = peek_object(place->region);
    if (region)
        check_access(region, op, place->offset, op->copy.size, (int)access);
    return region || !place->region;
}

void run_copy(struct op *op) {
    if (!touch(op, &op->copy.from, CUDASIM_READ) || !touch(op, &op->copy.to, CUDASIM_WRITE))
        return;
    if (op->copy.counter)
        ++*op->copy.counter;
    op->stream->object.device->stats.pageable_copies += op->copy.pageable;
    unlock();
    if (op->kind == OP_COPY) {
        memcpy(op->copy.to.bytes, op->copy.from.bytes, op->copy.size);
    } else if (op->copy.pattern_size == 1) {
        memset(op->copy.to.bytes, (int)op->copy.pattern, op->copy.size);
    } else {
        /* Release: pairs with the acquire load of a host that polls a written value. */
        for (size_t at = 0; at < op->copy.size; at += 4)
            __atomic_store_n((uint32_t *)(op->copy.to.bytes + at), op->copy.pattern,
                             __ATOMIC_RELEASE);
    }
    lock();
}
