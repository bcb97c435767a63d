#include "algorithm/partition.h"

/* The cut is part of the result, so these two can never change. */
#define MOST_BLOCKS 1024
#define SMALLEST_BLOCK 256 /* of lp_partition, whose test may be slow */

/* Positions here count from the start of the run. */
typedef struct partition {
    const lp__sequence *sequence;
    const lp__split *split;
    size_t length, block_size, blocks;
    size_t middle, misplaced; /* on each side of it */
    /* At b + 1: how many of block b have passed, which whoever splits it writes. Before the second
     * loop, the caller adds these up. */
    size_t passed[MOST_BLOCKS + 1];
} partition;

static size_t block_begin(const partition *self, size_t block) {
    return lp__smaller(block * self->block_size, self->length);
}

static int split_blocks(void *arg, size_t first, size_t last) {
    partition *self = arg;
    const lp__split *split = self->split;
    for (size_t block = first; block < last; block++) {
        size_t begin = split->begin + block_begin(self, block), middle;
        int status = self->sequence->ops.split(self->sequence->arg, begin,
                                               split->begin + block_begin(self, block + 1),
                                               split->pivot, split->or_equal, &middle);
        if (status)
            return status;
        self->passed[block + 1] = middle - begin;
    }
    return 0;
}

static size_t block_middle(const partition *self, size_t block) {
    return block_begin(self, block) + self->passed[block + 1] - self->passed[block];
}

/* The block that has the element of this rank among those that have passed. */
static size_t block_with(const partition *self, size_t rank) {
    size_t low = 0, high = self->blocks;
    while (high - low > 1) {
        size_t block = low + (high - low) / 2;
        *(self->passed[block] <= rank ? &low : &high) = block;
    }
    return low;
}

/* The first elements that have failed change places with the last that have passed, in order. */
static int swap_blocks(void *arg, size_t first, size_t last) {
    const partition *self = arg;
    size_t origin = self->split->begin;
    for (size_t block = first; block < last; block++) {
        size_t at = block_middle(self, block);
        size_t end = lp__smaller(block_begin(self, block + 1), self->middle);
        size_t rank = self->middle - self->misplaced + at - self->passed[block + 1];
        for (size_t count; at < end; at += count, rank += count) {
            size_t other = block_with(self, rank);
            size_t from = block_begin(self, other) + rank - self->passed[other];
            count = lp__smaller(end - at, self->passed[other + 1] - rank);
            self->sequence->ops.swap(self->sequence->arg, origin + at, origin + from, count);
        }
    }
    return 0;
}

int lp__split_in_parallel(const lp__sequence *sequence, const lp__split *split, size_t *middle) {
    partition self;
    self.sequence = sequence;
    self.split = split;
    self.length = split->end - split->begin;
    self.blocks = lp__smaller(self.length / split->smallest_block, MOST_BLOCKS);
    self.block_size = (self.length - 1) / self.blocks + 1;
    int status =
        lp__algorithm_for(&sequence->call, self.blocks, 0, split->cap, split_blocks, &self);
    if (status)
        return status;

    self.passed[0] = 0;
    for (size_t block = 0; block < self.blocks; block++)
        self.passed[block + 1] += self.passed[block];
    self.middle = self.passed[self.blocks];
    *middle = split->begin + self.middle;
    if (self.middle == self.length)
        return 0;
    size_t last = self.middle / self.block_size;
    size_t passed_in_last =
        lp__smaller(block_middle(&self, last), self.middle) - block_begin(&self, last);
    self.misplaced = self.middle - self.passed[last] - passed_in_last;
    return self.misplaced
               ? lp__algorithm_for(&sequence->call, last + 1, 0, split->cap, swap_blocks, &self)
               : 0;
}

/* ---- The call ---- */

typedef struct request {
    lp__sequence sequence;
    size_t middle;
} request;

static int partition_all(void *arg) {
    request *self = arg;
    const lp__sequence *sequence = &self->sequence;
    if (sequence->count < 2 * SMALLEST_BLOCK)
        return sequence->ops.split(sequence->arg, 0, sequence->count, 0, false, &self->middle);
    const lp__split all = {.end = sequence->count,
                           .smallest_block = SMALLEST_BLOCK,
                           .cap = sequence->call.options.concurrency};
    return lp__split_in_parallel(sequence, &all, &self->middle);
}

int lp_partition_sequence_sized(lp_pool *pool, size_t count, const lp_sequence *sequence, void *arg,
                                size_t *passed, const lp_task_options *options,
                                size_t options_size) {
    request self = {.middle = 0};
    int status = lp__sequence_init(&self.sequence, count, sequence, arg, options, options_size);
    if (status)
        return status;
    if (!sequence->split || !sequence->swap)
        return LP_ERR_INVALID;
    status = lp__algorithm_run(&self.sequence.call, pool, partition_all, &self);
    if (!status && passed)
        *passed = self.middle;
    return status;
}
