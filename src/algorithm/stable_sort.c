/* Stable sorting: a merge sort whose passes move all the elements to the buffer, or back.
 *
 * The positions are cut into pieces, which are the units of each pass. In the first, a thread sorts
 * a piece. In each later one, it fills a piece from two runs, after a loop has searched for where
 * every piece's elements begin in them.
 *
 * After a failure or a cancel, the rest of that pass only moves its elements, and so does one more
 * if they are then in the buffer. */
#include "algorithm/sequence.h"
#include "pool/layer.h"

#define SMALLEST_PIECE 256
#define MOST_PIECES 1024

typedef struct piece {
    size_t from_a; /* of the first run, before this piece; its searcher, and then the caller */
    bool is_done;  /* in this pass; whoever does it */
} piece;

/* The caller writes the fields between the loops. */
typedef struct sort {
    lp__sequence sequence;
    size_t few, piece_size, piece_count; /* both sizes are powers of two */
    piece *pieces;
    size_t width; /* of the sorted runs, or 0 in the first pass */
    size_t from;  /* where the elements are: at 0, or at `count` */
    int status;
} sort;

static size_t other_side(const sort *self, size_t side) {
    return self->sequence.count - side;
}

/* Merges while `status` is 0, and otherwise only moves. Returns the first failure. */
static int merge(const sort *self, int status, size_t a, size_t a_end, size_t b, size_t b_end,
                 size_t to) {
    const lp__sequence *sequence = &self->sequence;
    if (!status)
        return sequence->ops.merge(sequence->arg, a, a_end, b, b_end, to);
    if (a < a_end)
        sequence->ops.merge(sequence->arg, a, a_end, a_end, a_end, to);
    if (b < b_end) /* or else its place could be `count`, which is on the other side */
        sequence->ops.merge(sequence->arg, b, b_end, b_end, b_end, to + (a_end - a));
    return status;
}

/* ---- One piece of a pass ---- */

static int sort_piece(const sort *self, int status, size_t begin, size_t end) {
    const lp__sequence *sequence = &self->sequence;
    for (size_t at = begin; at < end && !status; at += self->few)
        status = sequence->ops.sort_few(sequence->arg, at, lp__smaller(at + self->few, end));
    for (size_t width = self->few, from = 0; width < self->piece_size; width *= 2) {
        size_t to = other_side(self, from);
        for (size_t a = begin; a < end; a += 2 * width) {
            size_t b = from + lp__smaller(a + width, end);
            status =
                merge(self, status, from + a, b, b, from + lp__smaller(a + 2 * width, end), to + a);
        }
        from = to;
    }
    return status;
}

/* The two runs from which a piece is filled: from `a` to `b`, and from there to `end`. */
typedef struct pair {
    size_t a, b, end;
    size_t before; /* their elements that go to earlier pieces */
} pair;

static pair pair_of(const sort *self, size_t index) {
    size_t begin = index * self->piece_size, count = self->sequence.count;
    size_t a = begin & ~(2 * self->width - 1);
    return (pair){self->from + a, self->from + lp__smaller(a + self->width, count),
                  self->from + lp__smaller(a + 2 * self->width, count), begin - a};
}

static int fill_piece(const sort *self, int status, size_t index, size_t begin, size_t end) {
    const pair runs = pair_of(self, index);
    size_t first = self->pieces[index].from_a;
    size_t last = self->from + end == runs.end ? runs.b - runs.a : self->pieces[index + 1].from_a;
    return merge(self, status, runs.a + first, runs.a + last, runs.b + runs.before - first,
                 runs.b + runs.before + (end - begin) - last, other_side(self, self->from) + begin);
}

static int do_pieces(void *arg, size_t first, size_t last) {
    sort *self = arg;
    int status = self->status;
    for (size_t index = first; index < last; index++) {
        if (self->pieces[index].is_done)
            continue;
        size_t begin = index * self->piece_size;
        size_t end = lp__smaller(begin + self->piece_size, self->sequence.count);
        status = self->width ? fill_piece(self, status, index, begin, end)
                             : sort_piece(self, status, begin, end);
        self->pieces[index].is_done = true;
    }
    return self->status ? 0 : status;
}

/* ---- Where the pieces begin ---- */

static int search_pieces(void *arg, size_t first, size_t last) {
    sort *self = arg;
    const lp__sequence *sequence = &self->sequence;
    for (size_t index = first; index < last; index++) {
        const pair runs = pair_of(self, index);
        size_t low = runs.before - lp__smaller(runs.before, runs.end - runs.b);
        for (size_t high = lp__smaller(runs.before, runs.b - runs.a); low < high;) {
            size_t from_a = low + (high - low) / 2;
            bool b_is_first;
            int status = sequence->ops.less(sequence->arg, runs.b + runs.before - from_a - 1,
                                            runs.a + from_a, &b_is_first);
            if (status)
                return status;
            *(b_is_first ? &high : &low) = from_a + !b_is_first;
        }
        self->pieces[index] = (piece){.from_a = low};
    }
    return 0;
}

/* With a comparison that contradicts itself, as on NaNs, the pieces could otherwise overlap. */
static void put_pieces_in_order(sort *self) {
    for (size_t index = 1; index < self->piece_count; index++) {
        size_t last = self->pieces[index - 1].from_a, *own = &self->pieces[index].from_a;
        if (index * self->piece_size & (2 * self->width - 1))
            *own = lp__clamp(*own, last, last + self->piece_size);
    }
}

/* ---- Passes ---- */

static int for_pieces(sort *self, lp_range_fn *run) {
    const lp__algorithm *call = &self->sequence.call;
    return lp__algorithm_for(call, self->piece_count, 0, call->options.concurrency, run, self);
}

/* No cancel reaches this loop. If there is no memory for it, the caller does the pieces. */
static void move_the_rest(sort *self) {
    const lp__algorithm *call = &self->sequence.call;
    const lp_task_options options = {.group = &lp__no_scope,
                                     .concurrency = call->options.concurrency};
    if (lp_for(call->pool, self->piece_count, do_pieces, self, &options))
        do_pieces(self, 0, self->piece_count);
}

static void run_pass(sort *self) {
    if ((self->status = for_pieces(self, do_pieces)))
        move_the_rest(self);
}

/* As a pass that merges one run with nothing. */
static void move_back(sort *self) {
    while (self->width < self->sequence.count)
        self->width *= 2;
    for (size_t index = 0; index < self->piece_count; index++)
        self->pieces[index] = (piece){.from_a = index * self->piece_size};
    move_the_rest(self);
}

static void run_passes(sort *self) {
    size_t count = self->sequence.count;
    for (size_t index = 0; index < self->piece_count; index++)
        self->pieces[index].is_done = false;
    run_pass(self);
    for (self->width = self->few; self->width < self->piece_size; self->width *= 2)
        self->from = other_side(self, self->from);

    for (; self->width < count && !self->status; self->width *= 2) {
        if ((self->status = for_pieces(self, search_pieces)))
            break;
        put_pieces_in_order(self);
        run_pass(self);
        self->from = other_side(self, self->from);
    }
    if (self->from)
        move_back(self);
}

/* ---- The call ---- */

/* The shortest runs have 8 or 16 elements, whichever makes the last merge end in place. */
static void cut(sort *self) {
    size_t count = self->sequence.count, all = 8;
    self->few = 8;
    for (; all < count; all *= 2)
        self->few ^= 8 | 16;
    self->piece_size = lp__smaller(all, lp__clamp(all / MOST_PIECES, SMALLEST_PIECE, SIZE_MAX));
    self->piece_count = (count - 1) / self->piece_size + 1;
}

static int sort_all(void *arg) {
    sort *self = arg;
    bool is_sorted;
    int status = lp__sequence_is_sorted(&self->sequence, &is_sorted);
    if (status || is_sorted)
        return status;
    cut(self);
    size_t bytes = self->piece_count * sizeof *self->pieces;
    if (!(self->pieces = lp__scratch_new(bytes)))
        return LP_ERR_MEMORY;
    run_passes(self);
    lp__scratch_free(self->pieces, bytes);
    return self->status;
}

int lp_stable_sort_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence,
                                  void *arg, const lp_task_options *options, size_t options_size) {
    sort self = {.status = 0};
    int error = lp__sequence_init(&self.sequence, count, sequence, arg, options, options_size);
    if (error)
        return error;
    if (!sequence->less || !sequence->sort_few || !sequence->merge)
        return LP_ERR_INVALID;
    return lp__algorithm_run(&self.sequence.call, pool, sort_all, &self);
}
