/* Reductions. The blocks are the leaves of one fixed binary tree. It is cut at some height into
 * subtrees, which are the units of a loop; the cut depends on the threads, but the tree does not.
 * Below the cut one thread recurses. Above it, the first of two siblings to be ready is left
 * pending, and the second combines them and climbs on. */
#include "base/sized.h"
#include "pool/loop/blocks.h"
#include "pool/loop/loop.h"

#define DEFAULT_BLOCKS 1024 /* part of the result, so it can never change */
#define SUBTREES_PER_THREAD 64

/* All fixed, but for what `pending` points to. */
typedef struct reduction {
    lp_reducer reducer;
    void *arg;
    void *result; /* holds every value that begins at block 0 */
    size_t count, grain, blocks;
    size_t subtree_size, subtrees; /* a subtree's size in blocks is a power of two */
    /* For each subtree: a value that waits where it begins, or NULL; whoever made that value. The
     * first entry gets the root. */
    LP_ATOMIC(void *) *pending;
} reduction;

/* ---- Values ---- */

static void *new_place(const reduction *self, size_t block) {
    return block ? lp__scratch_new(self->reducer.size) : self->result;
}

static void free_place(const reduction *self, void *place) {
    if (place != self->result)
        lp__scratch_free(place, self->reducer.size);
}

static void discard(const reduction *self, void *value) {
    if (self->reducer.drop)
        self->reducer.drop(value);
    free_place(self, value);
}

/* Uses up `right`, and `left` too if it fails. */
static int merge(const reduction *self, void *left, void *right) {
    int status = self->reducer.combine(self->arg, left, right);
    discard(self, right);
    if (status)
        discard(self, left);
    return status;
}

/* ---- Below the cut ---- */

static bool is_stopped(void) {
    return lp__task_is_stopped(lp__own_frame->task);
}

static int make_leaf(const reduction *self, size_t block, void **out) {
    if (is_stopped())
        return LP_ERR_CANCELLED;
    if (!(*out = new_place(self, block)))
        return LP_ERR_MEMORY;
    size_t begin = block * self->grain, end = lp__step_end(begin, self->grain, self->count);
    int status = self->reducer.block(self->arg, begin, end, *out);
    if (status)
        free_place(self, *out);
    return status;
}

/* The value of up to `size` blocks from `first`. A failure leaves nothing behind. */
static int make_subtree(const reduction *self, size_t first, size_t size, void **out) {
    if (size == 1)
        return make_leaf(self, first, out);
    size_t half = size / 2;
    int status = make_subtree(self, first, half, out);
    if (status || first + half >= self->blocks)
        return status;
    void *right;
    if (!(status = make_subtree(self, first + half, half, &right)))
        return merge(self, *out, right);
    discard(self, *out);
    return status;
}

/* ---- Above the cut ---- */

static int climb(const reduction *self, size_t subtree, void *value) {
    for (size_t width = 1; width < self->subtrees; width *= 2) {
        size_t at = (subtree & ~(width - 1)) | width;
        if (at >= self->subtrees)
            continue;
        LP_PAUSE("reduce.sibling");
        /* acq_rel: with the sibling's exchange, so that the second sees the first's value. */
        void *sibling = lp__exchange(&self->pending[at], value, LP_ACQ_REL);
        if (!sibling)
            return 0;
        lp__store(&self->pending[at], NULL, LP_RELAXED);
        void *left = subtree & width ? sibling : value, *right = subtree & width ? value : sibling;
        int status = merge(self, left, right);
        if (status)
            return status;
        value = left;
    }
    lp__store(&self->pending[0], value, LP_RELAXED); /* the loop's end publishes it */
    return 0;
}

static int run_subtree(void *arg, size_t subtree, size_t end) {
    (void)end;
    const reduction *self = arg;
    void *value;
    int status = make_subtree(self, subtree * self->subtree_size, self->subtree_size, &value);
    if (status == LP_ERR_CANCELLED && is_stopped())
        return 0; /* the loop reports that itself, unless a block in progress fails */
    return status ? status : climb(self, subtree, value);
}

/* ---- The call ---- */

static void cut_tree(reduction *self, size_t threads) {
    self->blocks = lp__divide_up(self->count, self->grain);
    self->subtree_size = 1;
    while (self->blocks / self->subtree_size >= 2 * SUBTREES_PER_THREAD * threads)
        self->subtree_size *= 2;
    self->subtrees = lp__divide_up(self->blocks, self->subtree_size);
}

static int run_subtrees(lp_pool *pool, reduction *self, const lp_task_options *options) {
    size_t bytes = (self->subtrees + 1) * sizeof *self->pending; /* never 0 */
    if (!(self->pending = lp__scratch_new(bytes)))
        return LP_ERR_MEMORY;
    for (size_t subtree = 0; subtree < self->subtrees; subtree++)
        lp__store(&self->pending[subtree], NULL, LP_RELAXED);
    int status = lp_for(pool, self->subtrees, run_subtree, self, options);
    for (size_t subtree = 0; status && subtree < self->subtrees; subtree++) {
        void *stranded = lp__load(&self->pending[subtree], LP_RELAXED);
        if (stranded)
            discard(self, stranded);
    }
    lp__scratch_free((void *)self->pending, bytes);
    return status;
}

int lp_reduce_sized(lp_pool *pool, size_t count, const lp_reducer *reducer, void *arg, void *result,
                    const lp_task_options *options, size_t size) {
    lp_task_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, size);
    if (error || (error = lp__loop_check(count, ours.grain)))
        return error;
    if (!reducer || !reducer->size || !reducer->block || !reducer->combine || !result ||
        ours.arg_size || ours.cleanup)
        return LP_ERR_INVALID;
    if ((error = lp__pool_from_scope(&pool, ours.group)))
        return error;
    int threads = lp_pool_threads(pool);
    if (threads < 0)
        return threads;

    reduction self = {.reducer = *reducer, .arg = arg, .result = result, .count = count};
    self.grain = ours.grain ? ours.grain : lp__divide_up(count, DEFAULT_BLOCKS);
    cut_tree(&self, threads ? (size_t)threads : 1);
    ours.grain = 1;
    return run_subtrees(pool, &self, &ours);
}
