/* Loops over the tiles of a box. */
#include "pool/loop/blocks.h"
#include "pool/loop/tiled.h"

#include <pool/algorithm.h>

/* All fixed. */
typedef struct tiles {
    lp__tiled head;
    lp_tiling_3d tiling;
    size_t columns, rows;
    lp_tile_3d_fn *run;
    char padding[40];
} tiles;

_Static_assert(sizeof(tiles) == 128, "see lp__tiled");

static int run_tile(void *arg, size_t index, size_t end) {
    (void)end;
    tiles *self = arg;
    const lp_tiling_3d *tiling = &self->tiling;
    size_t x = index % self->columns * tiling->tile_width;
    size_t y = index / self->columns % self->rows * tiling->tile_height;
    size_t z = index / self->columns / self->rows * tiling->tile_depth;
    const lp_tile_3d tile = {x, lp__step_end(x, tiling->tile_width, tiling->width),
                             y, lp__step_end(y, tiling->tile_height, tiling->height),
                             z, lp__step_end(z, tiling->tile_depth, tiling->depth)};
    return self->run(lp__tiled_arg(&self->head), &tile);
}

static lp__tiled_loop describe(tiles *self, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                               void *arg) {
    lp__tiled_loop loop = {&self->head, sizeof *self, run_tile, .error = LP_ERR_INVALID};
    if (!tiling || !run || !tiling->tile_width || !tiling->tile_height || !tiling->tile_depth)
        return loop;
    *self = (tiles){.head.arg = arg, .tiling = *tiling, .run = run};
    self->columns = lp__divide_up(tiling->width, tiling->tile_width);
    self->rows = lp__divide_up(tiling->height, tiling->tile_height);
    size_t layers = lp__divide_up(tiling->depth, tiling->tile_depth);
    bool overflows = layers && (__builtin_mul_overflow(self->columns, self->rows, &loop.count) ||
                                __builtin_mul_overflow(loop.count, layers, &loop.count));
    loop.error = overflows ? LP_ERR_LIMIT : 0;
    return loop;
}

int lp_for_tiles_3d_sized(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run, void *arg,
                          const lp_task_options *options, size_t size) {
    tiles self;
    const lp__tiled_loop loop = describe(&self, tiling, run, arg);
    return lp__tiled_for(pool, &loop, options, size);
}

int lp_submit_tiles_3d_sized(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                             void *arg, const lp_task_options *options, size_t size,
                             lp_task **out) {
    tiles self;
    const lp__tiled_loop loop = describe(&self, tiling, run, arg);
    return lp__tiled_submit(pool, &loop, options, size, out);
}
