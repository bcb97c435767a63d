/* Sorting in place: a quicksort that splits long runs in parallel, and sorts the two sides of each
 * split in parallel. Every choice follows from positions and comparisons, so the threads decide
 * only who does what. Elements are only ever swapped, so it can stop anywhere. */
#include "algorithm/partition.h"
#include "base/atomic.h"

/* These decide the order of equal elements. */
#define FEW 20
#define SMALLEST_BLOCK 2048
#define LONG_RUN (16 * SMALLEST_BLOCK) /* is split in parallel */

#define SMALLEST_FORK 256 /* elements on each side; some microseconds with the cheapest keys */

typedef struct sort {
    lp__sequence sequence;
    LP_ATOMIC(bool) has_failed; /* whoever fails; it publishes nothing */
} sort;

typedef struct run {
    sort *sort;
    size_t begin, end;
    unsigned depth_left;
    size_t cap; /* on the threads that may work on it, or 0 */
} run;

/* ---- Pivots ---- */

/* The pivot is a median of medians of 3 to 81 samples. Each lies at a pseudo-random place in its
 * part of the run, so that no regular pattern gives bad pivots. */
static int median_in(const lp__sequence *sequence, size_t begin, size_t length, unsigned levels,
                     size_t *out) {
    size_t third = length / 3, at[3];
    int status = 0;
    for (size_t part = 0; part < 3 && !status; part++) {
        size_t first = begin + part * third;
        uint64_t random = (first + length) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
        at[part] = first + (size_t)(random * lp__smaller(third, UINT32_MAX) >> 32);
        if (levels > 1)
            status = median_in(sequence, first, third, levels - 1, &at[part]);
    }
    bool ab, bc, ac;
    if (status || (status = sequence->ops.less(sequence->arg, at[0], at[1], &ab)) ||
        (status = sequence->ops.less(sequence->arg, at[1], at[2], &bc)) ||
        (status = sequence->ops.less(sequence->arg, at[0], at[2], &ac)))
        return status;
    *out = at[(ab == bc) + 2 * ((ab != bc) & (ab == ac))];
    return 0;
}

static void swap(const lp__sequence *sequence, size_t a, size_t b) {
    if (a != b)
        sequence->ops.swap(sequence->arg, a, b, 1);
}

static int move_pivot_to_front(const lp__sequence *sequence, size_t begin, size_t length) {
    unsigned levels = length < 128 ? 1 : length < 4096 ? 2 : length < 262144 ? 3 : 4;
    size_t pivot;
    int status = median_in(sequence, begin, length, levels, &pivot);
    if (!status)
        swap(sequence, begin, pivot);
    return status;
}

/* ---- Heapsort, for an input that has been built to defeat the pivots ---- */

static int sift_down(const lp__sequence *sequence, size_t origin, size_t at, size_t length) {
    for (size_t child; (child = 2 * at + 1) < length; at = child) {
        bool is_less = false;
        int status = child + 1 < length ? sequence->ops.less(sequence->arg, origin + child,
                                                             origin + child + 1, &is_less)
                                        : 0;
        child += is_less;
        if (status ||
            (status = sequence->ops.less(sequence->arg, origin + at, origin + child, &is_less)) ||
            !is_less)
            return status;
        swap(sequence, origin + at, origin + child);
    }
    return 0;
}

static int heapsort_run(const lp__sequence *sequence, size_t begin, size_t length) {
    int status = 0;
    for (size_t at = length / 2; !status && at--;)
        status = sift_down(sequence, begin, at, length);
    while (!status && --length) {
        swap(sequence, begin, begin + length);
        status = sift_down(sequence, begin, 0, length);
    }
    return status;
}

/* ---- Quicksort ---- */

/* The element before a run is in its final place, and belongs after none of the run. If it equals
 * the pivot, the split gathers that value, which is then done with: `*is_repeat`. */
static int split_run(const run *self, bool *is_repeat, size_t *middle) {
    const lp__sequence *sequence = &self->sort->sequence;
    size_t begin = self->begin, length = self->end - begin;
    bool is_new = true;
    int status = move_pivot_to_front(sequence, begin, length);
    if (status ||
        (begin && (status = sequence->ops.less(sequence->arg, begin - 1, begin, &is_new))))
        return status;
    *is_repeat = !is_new;
    if (length < LONG_RUN)
        return sequence->ops.split(sequence->arg, begin + 1, self->end, begin, !is_new, middle);
    const lp__split split = {begin + 1, self->end, begin, !is_new, SMALLEST_BLOCK, self->cap};
    return lp__split_in_parallel(sequence, &split, middle);
}

static size_t length_of(const run *self) {
    return self->end - self->begin;
}

static int sort_run(run self);

/* A side that gives up returns 0, so that only the first failure is reported. */
static int sort_side(void *sides, size_t index, size_t end) {
    (void)end;
    const run *side = (run *)sides + index;
    if (lp__load(&side->sort->has_failed, LP_RELAXED))
        return 0;
    int status = sort_run(*side);
    if (status)
        lp__store(&side->sort->has_failed, true, LP_RELAXED);
    return status;
}

/* A loop of two units in place of a join, which would know nothing of the group or the priority. */
static int sort_sides(run sides[2]) {
    size_t cap = sides[0].cap;
    if (cap > 1) {
        size_t per_thread = (length_of(&sides[0]) + length_of(&sides[1])) / cap + 1;
        sides[0].cap = lp__clamp((length_of(&sides[0]) + per_thread / 2) / per_thread, 1, cap - 1);
        sides[1].cap = cap - sides[0].cap;
    }
    return lp__algorithm_for(&sides->sort->sequence.call, 2, 1, cap == 1, sort_side, sides);
}

static int sort_run(run self) {
    const lp__sequence *sequence = &self.sort->sequence;
    while (length_of(&self) > FEW) {
        if (!self.depth_left--)
            return heapsort_run(sequence, self.begin, length_of(&self));
        bool is_repeat = false;
        size_t middle = 0;
        int status = split_run(&self, &is_repeat, &middle);
        if (status)
            return status;
        if (is_repeat) {
            self.begin = middle;
            continue;
        }
        swap(sequence, self.begin, middle - 1);
        run sides[2] = {self, self};
        sides[0].end = middle - 1;
        sides[1].begin = middle;
        bool shorter = length_of(&sides[1]) < length_of(&sides[0]);
        if (length_of(&sides[shorter]) >= SMALLEST_FORK)
            return sort_sides(sides);
        if ((status = sort_run(sides[shorter])))
            return status;
        self = sides[!shorter];
    }
    return length_of(&self) > 1 ? sequence->ops.sort_few(sequence->arg, self.begin, self.end) : 0;
}

/* ---- The call ---- */

static int sort_all(void *arg) {
    sort *self = arg;
    size_t count = self->sequence.count, cap = self->sequence.call.options.concurrency;
    bool is_sorted;
    int status = lp__sequence_is_sorted(&self->sequence, &is_sorted);
    if (status || is_sorted)
        return status;
    unsigned bits = 64 - (unsigned)__builtin_clzll(count);
    return sort_run((run){self, 0, count, 2 * bits, cap});
}

int lp_sort_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence, void *arg,
                           const lp_task_options *options, size_t options_size) {
    sort self = {.has_failed = false};
    int error = lp__sequence_init(&self.sequence, count, sequence, arg, options, options_size);
    if (error)
        return error;
    if (!sequence->less || !sequence->sort_few || !sequence->swap || !sequence->split)
        return LP_ERR_INVALID;
    return lp__algorithm_run(&self.sequence.call, pool, sort_all, &self);
}
