/* What streams and graphs have in common: a kernel, copy, memset or host function to be done. */
#include "sim.h"

#include <stdlib.h>

static bool is_transfer(const struct work *work) {
    return work->kind == OP_COPY || work->kind == OP_FILL;
}

CUresult check_work(struct device *device, const struct work *work) {
    if (work->kind == OP_KERNEL)
        return check_launch(device, work->launch);
    return is_transfer(work) ? check_transfer(device, work) : CUDA_SUCCESS;
}

struct op *enqueue_work(struct stream *stream, const struct work *work) {
    struct op *op = work->kind == OP_KERNEL ? enqueue_launch(stream, work->launch)
                    : is_transfer(work)     ? enqueue_transfer(stream, work)
                                            : enqueue(stream, work->kind);
    op->name = work->name;
    if (work->kind == OP_HOST_FUNC) {
        op->host.function = work->function;
        op->host.data = work->data;
    }
    return op;
}

CUresult submit_work(struct stream *stream, const struct work *work) {
    TRY(check_work(stream->object.device, work));
    if (stream->capture)
        stream->last_node = add_node(stream->capture, work, &stream->last_node, 1);
    else
        enqueue_work(stream, work);
    return CUDA_SUCCESS;
}

struct work clone_work(const struct work *work) {
    struct work clone = *work;
    if (work->launch)
        clone.launch = clone_launch(work->launch);
    return clone;
}

void free_work(struct work *work) {
    free(work->launch);
}
