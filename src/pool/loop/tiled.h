/* What tile loops of two and of three dimensions share. Each is an ordinary loop with a grain of
 * one tile, whose argument is a head that wraps the caller's. If a copy of the caller's was asked
 * for, it follows the head. */
#pragma once

#include <pool/pool.h>

/* The start of a head. A head's size is 64 or 128 bytes, so that the copy is aligned as it would be
 * on its own. All fixed. */
typedef struct lp__tiled {
    lp_cleanup_fn *cleanup;
    void *arg; /* the caller's; or with a copy, lp__copy_follows plus the head's size */
} lp__tiled;

extern char lp__copy_follows[128 + 1];

static inline void *lp__tiled_arg(lp__tiled *head) {
    size_t head_size = (uintptr_t)head->arg - (uintptr_t)lp__copy_follows;
    return head_size < sizeof lp__copy_follows ? (char *)head + head_size : head->arg;
}

typedef struct lp__tiled_loop {
    lp__tiled *head; /* with the caller's `arg` */
    size_t head_size;
    lp_range_fn *run_tile;
    size_t count;
    int error; /* that the caller's tiling has earned, or 0 */
} lp__tiled_loop;

/* lp_for_sized and lp_submit_for_sized. */
int lp__tiled_for(lp_pool *pool, const lp__tiled_loop *loop, const lp_task_options *options,
                  size_t size);
int lp__tiled_submit(lp_pool *pool, const lp__tiled_loop *loop, const lp_task_options *options,
                     size_t size, lp_task **out);
