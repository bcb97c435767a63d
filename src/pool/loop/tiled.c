#include "pool/loop/tiled.h"

#include "base/sized.h"
#include "pool/layer.h"

#include <string.h>

char lp__copy_follows[128 + 1];

/* What lp_for or lp_submit_for is given. */
typedef struct request {
    const lp__tiled_loop *loop;
    lp_task_options options;
    void *arg; /* the head, or an allocation that begins with it */
} request;

static void clean_up(void *arg, int status) {
    lp__tiled *head = arg;
    head->cleanup(lp__tiled_arg(head), status);
}

/* The task copies one run of bytes, so the two parts are put together first. */
static int append_copy(request *self) {
    const lp__tiled *head = self->loop->head;
    size_t head_size = self->loop->head_size, size = self->options.arg_size;
    if (size > LP_MAX_ARG_SIZE - head_size)
        return LP_ERR_LIMIT;
    if (!head->arg)
        return LP_ERR_INVALID;
    lp__tiled *both = lp__scratch_new(head_size + size);
    if (!both)
        return LP_ERR_MEMORY;
    memcpy(both, head, head_size);
    both->arg = lp__copy_follows + head_size;
    memcpy((char *)both + head_size, head->arg, size);
    self->arg = both;
    self->options.arg_size += head_size;
    return 0;
}

static int prepare(request *self, const lp__tiled_loop *loop, const lp_task_options *options,
                   size_t size) {
    int error = lp__read_sized(&self->options, sizeof self->options, options, size);
    if (error || (error = self->options.grain ? LP_ERR_INVALID : loop->error))
        return error;
    self->loop = loop;
    self->arg = loop->head;
    loop->head->cleanup = self->options.cleanup;
    self->options.cleanup = self->options.cleanup ? clean_up : NULL;
    self->options.grain = 1;
    if (self->options.plan && lp__plan_values_at(self->options.plan, loop->head->arg))
        self->options.arg_size = 0;
    return self->options.arg_size ? append_copy(self) : 0;
}

static void forget(request *self) {
    if (self->arg != self->loop->head)
        lp__scratch_free(self->arg, self->options.arg_size);
}

int lp__tiled_for(lp_pool *pool, const lp__tiled_loop *loop, const lp_task_options *options,
                  size_t size) {
    request self;
    int status = prepare(&self, loop, options, size);
    if (status)
        return status;
    status = lp_for(pool, loop->count, loop->run_tile, self.arg, &self.options);
    forget(&self);
    return status;
}

int lp__tiled_submit(lp_pool *pool, const lp__tiled_loop *loop, const lp_task_options *options,
                     size_t size, lp_task **out) {
    request self;
    int error = prepare(&self, loop, options, size);
    if (error) {
        if (out)
            *out = NULL;
        return error;
    }
    if (!self.options.arg_size)
        self.options.arg_size = loop->head_size;
    error = lp_submit_for(pool, loop->count, loop->run_tile, self.arg, &self.options, out);
    forget(&self);
    return error;
}
