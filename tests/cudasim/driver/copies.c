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
    return (struct end){region, {region->object.handle, offset, 0, region->bytes + offset}, false};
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
    op->copy.rows = 1;
    if (to->region)
        note_use(&to->region->uses, op->point);
    return op;
}

enum side { ON_HOST, ON_DEVICE };

struct address {
    enum side side;
    uintptr_t value;
    CUcontext context; /* that the caller says it belongs to, if any */
    size_t pitch;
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

static bool overlap(const struct place *to, const struct place *from, size_t size, size_t rows) {
    for (size_t i = 0, k = 0; i < rows && k < rows;) {
        uintptr_t a = (uintptr_t)to->bytes + i * to->pitch,
                  b = (uintptr_t)from->bytes + k * from->pitch;
        if ((a < b ? b - a : a - b) < size)
            return true;
        ++*(a < b ? &i : &k);
    }
    return false;
}

static CUresult copy_rows(CUstream handle, struct address target, struct address source,
                          size_t size, size_t rows) {
    struct stream *stream;
    struct end to, from;
    TRY(find_stream_with_room(handle, &stream));
    if (size == 0 || rows == 0)
        return CUDA_SUCCESS;
    TRY(find_end(stream, target, (rows - 1) * target.pitch + size, &to));
    TRY(find_end(stream, source, (rows - 1) * source.pitch + size, &from));
    to.place.pitch = target.pitch;
    from.place.pitch = source.pitch;
    TRY(check_ends(stream, &to, &from));
    if (overlap(&to.place, &from.place, size, rows))
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "the two ranges overlap");

    cudasim_stats *stats = &stream->object.device->stats;
    struct op *op = enqueue_write(stream, OP_COPY, &to, size);
    op->copy.from = from.place;
    op->copy.rows = rows;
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

static CUresult copy(CUstream handle, struct address target, struct address source, size_t size) {
    return copy_rows(handle, target, source, size, 1);
}

static struct address on_host(const void *pointer) {
    return (struct address){ON_HOST, (uintptr_t)pointer, NULL, 0};
}

static struct address on_device(CUdeviceptr pointer, CUcontext context) {
    return (struct address){ON_DEVICE, pointer, context, 0};
}

static struct address anywhere(CUdeviceptr pointer) {
    return (struct address){is_device_address(pointer) ? ON_DEVICE : ON_HOST, pointer, NULL, 0};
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

static struct address of_rows(CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch,
                              size_t offset) {
    struct address address = type == CU_MEMORYTYPE_HOST     ? on_host(host)
                             : type == CU_MEMORYTYPE_DEVICE ? on_device(device, NULL)
                                                            : anywhere(device);
    address.value += offset;
    address.pitch = pitch;
    return address;
}

static bool is_linear(CUmemorytype type) {
    return type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
           type == CU_MEMORYTYPE_UNIFIED;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *c, CUstream stream) {
    ENTER(cuMemcpy2DAsync, NEEDS_CONTEXT);
    REQUIRE(c && is_linear(c->dstMemoryType) && is_linear(c->srcMemoryType));
    if (c->dstPitch < c->dstXInBytes + c->WidthInBytes ||
        c->srcPitch < c->srcXInBytes + c->WidthInBytes)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "memory", "a row is longer than its pitch");
    REQUIRE(!sim.config.refuses_pitches);
    size_t to = c->dstY * c->dstPitch + c->dstXInBytes,
           from = c->srcY * c->srcPitch + c->srcXInBytes;
    return copy_rows(stream, of_rows(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch, to),
                     of_rows(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch, from),
                     c->WidthInBytes, c->Height);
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

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    ENTER(cuMemsetD16Async, NEEDS_CONTEXT);
    return fill(stream, to, value, 2, count);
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
    for (size_t row = 0; region && row < op->copy.rows; row++)
        check_access(region, op, place->offset + row * place->pitch, op->copy.size, (int)access);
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
        for (size_t row = 0; row < op->copy.rows; row++)
            memcpy(op->copy.to.bytes + row * op->copy.to.pitch,
                   op->copy.from.bytes + row * op->copy.from.pitch, op->copy.size);
    } else if (op->copy.pattern_size == 2) {
        for (size_t at = 0; at < op->copy.size; at += 2)
            memcpy(op->copy.to.bytes + at, &(uint16_t){(uint16_t)op->copy.pattern}, 2);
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
