/* Loops over the tiles of a rectangle. */
#include "pool/loop/blocks.h"
#include "pool/loop/tiled.h"

/* All fixed. */
typedef struct tiles {
    lp__tiled head;
    lp_tiling tiling;
    size_t columns;
    lp_tile_fn *run;
} tiles;

_Static_assert(sizeof(tiles) == 64, "see lp__tiled");

static int run_tile(void *arg, size_t index, size_t end) {
    (void)end;
    tiles *self = arg;
    const lp_tiling *tiling = &self->tiling;
    size_t x = index % self->columns * tiling->tile_width;
    size_t y = index / self->columns * tiling->tile_height;
    const lp_tile tile = {x, lp__step_end(x, tiling->tile_width, tiling->width), y,
                          lp__step_end(y, tiling->tile_height, tiling->height)};
    return self->run(lp__tiled_arg(&self->head), &tile);
}

static lp__tiled_loop describe(tiles *self, const lp_tiling *tiling, lp_tile_fn *run, void *arg) {
    lp__tiled_loop loop = {&self->head, sizeof *self, run_tile, .error = LP_ERR_INVALID};
    if (!tiling || !run || !tiling->tile_width || !tiling->tile_height)
        return loop;
    *self = (tiles){{.arg = arg}, *tiling, lp__divide_up(tiling->width, tiling->tile_width), run};
    size_t rows = lp__divide_up(tiling->height, tiling->tile_height);
    loop.error = __builtin_mul_overflow(self->columns, rows, &loop.count) ? LP_ERR_LIMIT : 0;
    return loop;
}

int lp_for_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                       const lp_task_options *options, size_t size) {
    tiles self;
    const lp__tiled_loop loop = describe(&self, tiling, run, arg);
    return lp__tiled_for(pool, &loop, options, size);
}

int lp_submit_tiles_sized(lp_pool *pool, const lp_tiling *tiling, lp_tile_fn *run, void *arg,
                          const lp_task_options *options, size_t size, lp_task **out) {
    tiles self;
    const lp__tiled_loop loop = describe(&self, tiling, run, arg);
    return lp__tiled_submit(pool, &loop, options, size, out);
}
