/* Tile loops: ordinary loops with a grain of one tile, whose argument wraps the caller's. */
#include "base/sized.h"
#include "pool/layer.h"
#include "pool/loop/blocks.h"

#include <string.h>

/* All fixed. A copy of the caller's argument follows it, if one was asked for. */
typedef struct tiles {
    lp_tiling tiling;
    size_t columns;
    lp_tile_fn *run;
    lp_cleanup_fn *cleanup;
    void *arg; /* or &copy_follows */
} tiles;

_Static_assert(sizeof(tiles) == 64, "the copy behind it is aligned as it would be on its own");

static char copy_follows;

/* What lp_for or lp_submit_for is given. */
typedef struct request {
    tiles head;
    lp_task_options options;
    size_t count;
    void *arg; /* `head`, or an allocation that begins with it */
} request;

static void *callers_arg(tiles *self) {
    return self->arg == &copy_follows ? self + 1 : self->arg;
}

static int run_tile(void *arg, size_t index, size_t end) {
    (void)end;
    tiles *self = arg;
    const lp_tiling *tiling = &self->tiling;
    size_t x = index % self->columns * tiling->tile_width;
    size_t y = index / self->columns * tiling->tile_height;
    const lp_tile tile = {x, lp__step_end(x, tiling->tile_width, tiling->width), y,
                          lp__step_end(y, tiling->tile_height, tiling->height)};
    return self->run(callers_arg(self), &tile);
}

static void clean_up(void *arg, int status) {
    tiles *self = arg;
    self->cleanup(callers_arg(self), status);
}

static int count_tiles(request *self) {
    const lp_tiling *tiling = &self->head.tiling;
    if (!tiling->tile_width || !tiling->tile_height)
        return LP_ERR_INVALID;
    self->head.columns = lp__divide_up(tiling->width, tiling->tile_width);
    size_t rows = lp__divide_up(tiling->height, tiling->tile_height);
    return __builtin_mul_overflow(self->head.columns, rows, &self->count) ? LP_ERR_LIMIT : 0;
}

/* The task copies one run of bytes, so the two parts are put together first. */
static int append_copy(request *self) {
    size_t size = self->options.arg_size;
    if (size > LP_MAX_ARG_SIZE - sizeof(tiles))
        return LP_ERR_LIMIT;
    if (!self->head.arg)
        return LP_ERR_INVALID;
    tiles *both = lp__scratch_new(sizeof *both + size);
    if (!both)
        return LP_ERR_MEMORY;
    *both = self->head;
    both->arg = &copy_follows;
    memcpy(both + 1, self->head.arg, size);
    self->arg = both;
    self->options.arg_size += sizeof *both;
    return 0;
}

static int prepare(request *self, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                   const lp_task_options *options, size_t size) {
    int error = lp__read_sized(&self->options, sizeof self->options, options, size);
    if (error)
        return error;
    if (!tiling || !run || self->options.grain)
        return LP_ERR_INVALID;
    self->head =
        (tiles){.tiling = *tiling, .run = run, .cleanup = self->options.cleanup, .arg = arg};
    self->arg = &self->head;
    self->options.grain = 1;
    self->options.cleanup = self->head.cleanup ? clean_up : NULL;
    if (self->options.plan && lp__plan_values_at(self->options.plan, arg))
        self->options.arg_size = 0;
    error = count_tiles(self);
    return error || !self->options.arg_size ? error : append_copy(self);
}

static void forget(request *self) {
    if (self->arg != &self->head)
        lp__scratch_free(self->arg, self->options.arg_size);
}

int lp_for_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                       const lp_task_options *options, size_t size) {
    request self;
    int status = prepare(&self, tiling, run, arg, options, size);
    if (status)
        return status;
    status = lp_for(pool, self.count, run_tile, self.arg, &self.options);
    forget(&self);
    return status;
}

int lp_submit_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                          const lp_task_options *options, size_t size, lp_task **out) {
    request self;
    int error = prepare(&self, tiling, run, arg, options, size);
    if (error) {
        if (out)
            *out = NULL;
        return error;
    }
    if (!self.options.arg_size)
        self.options.arg_size = sizeof self.head;
    error = lp_submit_for(pool, self.count, run_tile, self.arg, &self.options, out);
    forget(&self);
    return error;
}
