/* libpool's algorithms: sorting, partitioning, scans, loops over a series, and tiles of a box.
 * pool.h states the rules that all calls share.
 *
 * All but lp_submit_tiles_3d return when their work is over, as lp_for does. Their callbacks run on
 * many threads at once, as the pool's work. Of the options, `after`, `order_only`, `group`, `name`,
 * `priority` and `concurrency` apply to the whole call. `arg_size` and `cleanup` are for the tiles
 * only, and are LP_ERR_INVALID elsewhere. So is `plan`, but in lp_submit_tiles_3d.
 * lp_loop_slot is for the tiles and lp_for_each; the other callbacks can use an lp_local. */
#ifndef LP_ALGORITHM_H
#define LP_ALGORITHM_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Sorting and partitioning ----
 *
 * These rearrange the `count` elements of `size` bytes at `base`. The result depends only on the
 * elements and the callback, never on threads or timing. A callback that must give up calls
 * lp_fail. After a failure or a cancel, or with a callback that contradicts itself, the array still
 * has each of its elements once, in some order.
 *
 * LP_ERR_INVALID with a `grain`, or without a callback, a `size`, or a `base` for a nonzero count.
 * LP_ERR_LIMIT if the array has more than SIZE_MAX / 4 bytes. */

/* Negative if `a` belongs before `b`. The library tells no other results apart, so `a < b` sorts
 * nothing. The elements may be outside the array, aligned as in it up to 64 bytes. */
typedef int lp_compare_fn(void *arg, const void *a, const void *b);
typedef bool lp_test_fn(void *arg, const void *element);

/* Sorts in place, with O(count log count) comparisons at worst. */
static inline int lp_sort(lp_pool *pool, void *base, size_t count, size_t size,
                          lp_compare_fn *compare, void *arg, const lp_task_options *options);

/* Sorts, and keeps equal elements in their order. It allocates a second array; after LP_ERR_MEMORY
 * for that, the first is as it was. */
static inline int lp_stable_sort(lp_pool *pool, void *base, size_t count, size_t size,
                                 lp_compare_fn *compare, void *arg, const lp_task_options *options);

/* Moves the elements that pass `test` before the others, in place, and gives their number in
 * `*passed` (which may be NULL). It tests each element once, and does not keep their order. */
static inline int lp_partition(lp_pool *pool, void *base, size_t count, size_t size,
                               lp_test_fn *test, void *arg, size_t *passed,
                               const lp_task_options *options);

/* ---- The same for elements that are not one array of bytes ----
 *
 * The library decides what to do, and these callbacks do it, with your comparison inlined. That is
 * how algorithm.hpp works. Elements are named by their positions. A callback that fails returns
 * nonzero, and loses no element. This struct will never grow. */
typedef struct lp_sequence {
    /* For both sorts: whether the element at `a` belongs before that at `b`. */
    int (*less)(void *arg, size_t a, size_t b, bool *out);
    /* For both sorts: sorts at most 32 elements, keeping equal ones in their order. */
    int (*sort_few)(void *arg, size_t begin, size_t end);
    /* For sorting and partitioning: swaps two runs that do not overlap. */
    void (*swap)(void *arg, size_t a, size_t b, size_t count);
    /* For sorting: moves the elements that belong before the one at `pivot`, which is outside the
     * run, to the front of the run, and gives the position after them. With `or_equal`, it moves
     * those that do not belong after it. For partitioning: likewise those that pass your test, and
     * `pivot` means nothing. The run may be empty. */
    int (*split)(void *arg, size_t begin, size_t end, size_t pivot, bool or_equal, size_t *middle);
    /* For stable sorting, where the positions from `count` to 2 * `count` are a buffer of yours,
     * empty before and after the call. Merges two sorted runs of the elements into the buffer, or
     * two of the buffer back, with ties going to `a`. Even if it fails, it moves them all. One run
     * may be empty, but not both, so `to` tells the direction. */
    int (*merge)(void *arg, size_t a, size_t a_end, size_t b, size_t b_end, size_t to);
} lp_sequence;

/* LP_ERR_INVALID if a callback that the call needs is missing. LP_ERR_LIMIT past SIZE_MAX / 4. */
static inline int lp_sort_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                   void *arg, const lp_task_options *options);
static inline int lp_stable_sort_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                          void *arg, const lp_task_options *options);
static inline int lp_partition_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                        void *arg, size_t *passed, const lp_task_options *options);

/* ---- Scans ---- */

/* This struct will never grow. */
typedef struct lp_scanner {
    size_t size; /* of a value; values are aligned up to 64 bytes, and never moved or copied */
    /* Writes the value of one block to `value`, which is uninitialised. If it fails, it has made
     * no value. */
    int (*block)(void *arg, size_t begin, size_t end, void *value);
    /* Merges `left`, the value of all that comes before a block, into that block's `right`. That
     * remains a value, even if it fails. */
    int (*combine)(void *arg, const void *left, void *right);
    /* Produces the results of one block, given the value of all that comes before it. */
    int (*write)(void *arg, size_t begin, size_t end, const void *before);
    lp_drop_fn *drop; /* if set, gets every value that `block` made, but for the total */
} lp_scanner;

/* Cuts 0 to `count` into blocks of `grain` units, combines their values from left to right, and
 * calls `write` once for each block. So the results depend on `count` and `grain`, never on threads
 * or timing. Grain 0 means count / 1024, rounded up, but from 256 to 4096. A block is written after
 * its `block` has returned, so the results may replace the input; after a failure, some have.
 *
 * `initial` is the value before the first block. If it is NULL, so is that block's `before`.
 * `total`, if it is not NULL, gets the value of all. A count of 0 leaves it alone; after a failure
 * it holds no value. LP_ERR_INVALID without `size`, `block`, `combine` or `write`, or if `total` is
 * `initial`. */
static inline int lp_scan(lp_pool *pool, size_t count, const lp_scanner *scanner, void *arg,
                          const void *initial, void *total, const lp_task_options *options);

/* ---- Loops over a series ---- */

/* Gives the next item in `*item`, or leaves it NULL at the end. */
typedef int lp_next_fn(void *arg, void **item);
typedef int lp_item_fn(void *arg, void *item);

/* Calls `run` for each item of a list, a tree or any series whose length is not known. `next` runs
 * on one thread at a time, some thousands of items ahead of `run` and beside it. The first failure
 * of either ends the loop, though other threads finish the range of items that they have taken.
 * `grain` counts items, and lp_loop_slot works in `run`. Both callbacks are required. */
static inline int lp_for_each(lp_pool *pool, lp_next_fn *next, lp_item_fn *run, void *arg,
                              const lp_task_options *options);

/* ---- Tiles of a box ----
 *
 * lp_for_tiles and lp_submit_tiles in three dimensions: row by row, then layer by layer. Their
 * rules hold, except that `arg_size` must stay 128 bytes below its limit. */

/* These two structs will never grow. */
typedef struct lp_tiling_3d {
    size_t width, height, depth, tile_width, tile_height, tile_depth;
} lp_tiling_3d;

typedef struct lp_tile_3d {
    size_t x_begin, x_end, y_begin, y_end, z_begin, z_end;
} lp_tile_3d;

typedef int lp_tile_3d_fn(void *arg, const lp_tile_3d *tile);

static inline int lp_for_tiles_3d(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                  void *arg, const lp_task_options *options);
static inline int lp_submit_tiles_3d(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                     void *arg, const lp_task_options *options, lp_task **out);

/* ---- Exports behind the inline calls ---- */

LP_API int lp_sort_sized(lp_pool *pool, void *base, size_t count, size_t size,
                         lp_compare_fn *compare, void *arg, const lp_task_options *options,
                         size_t options_size);
LP_API int lp_stable_sort_sized(lp_pool *pool, void *base, size_t count, size_t size,
                                lp_compare_fn *compare, void *arg, const lp_task_options *options,
                                size_t options_size);
LP_API int lp_partition_sized(lp_pool *pool, void *base, size_t count, size_t size,
                              lp_test_fn *test, void *arg, size_t *passed,
                              const lp_task_options *options, size_t options_size);
LP_API int lp_sort_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                  void *arg, const lp_task_options *options, size_t options_size);
LP_API int lp_stable_sort_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                         void *arg, const lp_task_options *options,
                                         size_t options_size);
LP_API int lp_partition_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                       void *arg, size_t *passed, const lp_task_options *options,
                                       size_t options_size);
LP_API int lp_scan_sized(lp_pool *pool, size_t count, const lp_scanner *scanner, void *arg,
                         const void *initial, void *total, const lp_task_options *options,
                         size_t options_size);
LP_API int lp_for_each_sized(lp_pool *pool, lp_next_fn *next, lp_item_fn *run, void *arg,
                             const lp_task_options *options, size_t options_size);
LP_API int lp_for_tiles_3d_sized(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                 void *arg, const lp_task_options *options, size_t options_size);
LP_API int lp_submit_tiles_3d_sized(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                    void *arg, const lp_task_options *options, size_t options_size,
                                    lp_task **out);

static inline int lp_sort(lp_pool *pool, void *base, size_t count, size_t size,
                          lp_compare_fn *compare, void *arg, const lp_task_options *options) {
    return lp_sort_sized(pool, base, count, size, compare, arg, options, sizeof *options);
}

static inline int lp_stable_sort(lp_pool *pool, void *base, size_t count, size_t size,
                                 lp_compare_fn *compare, void *arg,
                                 const lp_task_options *options) {
    return lp_stable_sort_sized(pool, base, count, size, compare, arg, options, sizeof *options);
}

static inline int lp_partition(lp_pool *pool, void *base, size_t count, size_t size,
                               lp_test_fn *test, void *arg, size_t *passed,
                               const lp_task_options *options) {
    return lp_partition_sized(pool, base, count, size, test, arg, passed, options, sizeof *options);
}

static inline int lp_sort_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                   void *arg, const lp_task_options *options) {
    return lp_sort_sequence_sized(pool, count, sequence, arg, options, sizeof *options);
}

static inline int lp_stable_sort_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                          void *arg, const lp_task_options *options) {
    return lp_stable_sort_sequence_sized(pool, count, sequence, arg, options, sizeof *options);
}

static inline int lp_partition_sequence(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                        void *arg, size_t *passed, const lp_task_options *options) {
    return lp_partition_sequence_sized(pool, count, sequence, arg, passed, options,
                                       sizeof *options);
}

static inline int lp_scan(lp_pool *pool, size_t count, const lp_scanner *scanner, void *arg,
                          const void *initial, void *total, const lp_task_options *options) {
    return lp_scan_sized(pool, count, scanner, arg, initial, total, options, sizeof *options);
}

static inline int lp_for_each(lp_pool *pool, lp_next_fn *next, lp_item_fn *run, void *arg,
                              const lp_task_options *options) {
    return lp_for_each_sized(pool, next, run, arg, options, sizeof *options);
}

static inline int lp_for_tiles_3d(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                  void *arg, const lp_task_options *options) {
    return lp_for_tiles_3d_sized(pool, tiling, run, arg, options, sizeof *options);
}

static inline int lp_submit_tiles_3d(lp_pool *pool, const lp_tiling_3d *tiling, lp_tile_3d_fn *run,
                                     void *arg, const lp_task_options *options, lp_task **out) {
    return lp_submit_tiles_3d_sized(pool, tiling, run, arg, options, sizeof *options, out);
}

#ifdef __cplusplus
}
#endif

#endif
