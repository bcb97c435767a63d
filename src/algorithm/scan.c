/* Scans. The blocks are taken in rounds: a loop makes their values, the caller combines those from
 * left to right, and a second loop writes the results. A round gives each thread only what its
 * cache holds, and a thread has the same range in both loops, so the input comes from memory once.
 * The length of a round follows the threads, but no result does. */
#include "algorithm/call.h"
#include "pool/layer.h"

#include <pool/algorithm.h>

/* The default grain is part of the results, so these three can never change. */
#define DEFAULT_BLOCKS 1024
#define SMALLEST_GRAIN 256
#define LARGEST_GRAIN 4096

/* For each thread: 1 MiB of 8-byte numbers, about its share of a last-level cache. Shorter rounds
 * lose more time in the waits at the ends of the loops. */
#define ROUND_UNITS 131072
#define FEWEST_ROUND_BLOCKS 4
#define MOST_ROUND_BLOCKS 128

/* The caller writes the fields between the loops. */
typedef struct scan {
    lp__algorithm call;
    lp_scanner scanner;
    void *arg;
    const void *initial;
    void *total; /* if set, it is the last block's place */
    size_t count, grain, blocks;
    size_t first;  /* block of this round */
    size_t places; /* a ring, for the values of a round and that of the block before it */
    char *values;
    bool *is_made; /* for each place, if values need dropping; whoever makes the value */
    bool has_total;
} scan;

static void *value_of(const scan *self, size_t block) {
    return self->total && block == self->blocks - 1
               ? self->total
               : self->values + block % self->places * self->scanner.size;
}

static const void *before(const scan *self, size_t block) {
    return block ? value_of(self, block - 1) : self->initial;
}

static size_t end_of(const scan *self, size_t block) {
    return block == self->blocks - 1 ? self->count : (block + 1) * self->grain;
}

static int make_values(void *arg, size_t begin, size_t end) {
    const scan *self = arg;
    int status = 0;
    for (size_t block = self->first + begin; block < self->first + end && !status; block++) {
        if (block == self->blocks - 1 && !self->total)
            break;
        status = self->scanner.block(self->arg, block * self->grain, end_of(self, block),
                                     value_of(self, block));
        if (self->scanner.drop && !status)
            self->is_made[block % self->places] = true;
    }
    return status;
}

static int combine_values(const scan *self, size_t end) {
    int status = 0;
    for (size_t block = self->first;
         block < lp__smaller(end, self->blocks - !self->total) && !status; block++)
        if (before(self, block))
            status = self->scanner.combine(self->arg, before(self, block), value_of(self, block));
    return status;
}

static int write_blocks(void *arg, size_t begin, size_t end) {
    const scan *self = arg;
    int status = 0;
    for (size_t block = self->first + begin; block < self->first + end && !status; block++)
        status = self->scanner.write(self->arg, block * self->grain, end_of(self, block),
                                     before(self, block));
    return status;
}

/* Drops the value from the round before, and this round's up to block `end`. */
static void drop_values(const scan *self, size_t end) {
    for (size_t block = self->first - (self->first > 0); self->scanner.drop && block < end;
         block++) {
        bool *is_made = &self->is_made[block % self->places];
        if (*is_made)
            self->scanner.drop(value_of(self, block));
        *is_made = false;
    }
}

static int run_round(scan *self) {
    size_t blocks = lp__smaller(self->places - 1, self->blocks - self->first);
    size_t end = self->first + blocks, cap = self->call.options.concurrency;
    int status = lp__algorithm_for(&self->call, blocks, 0, cap, make_values, self);
    if (!status && !(status = combine_values(self, end)))
        status = lp__algorithm_for(&self->call, blocks, 0, cap, write_blocks, self);
    drop_values(self, status ? end : end - 1);
    self->first = end;
    return status;
}

static int scan_all(void *arg) {
    scan *self = arg;
    if (!self->count)
        return 0;
    size_t each = lp__clamp(ROUND_UNITS / self->grain, FEWEST_ROUND_BLOCKS, MOST_ROUND_BLOCKS);
    self->places = lp__smaller(each * lp__algorithm_threads(&self->call), self->blocks) + 1;
    if (self->scanner.size > SIZE_MAX / 2 / self->places)
        return LP_ERR_MEMORY;
    size_t bytes = self->places * (self->scanner.size + sizeof *self->is_made);
    if (!(self->values = lp__scratch_new(bytes)))
        return LP_ERR_MEMORY;
    self->is_made = (bool *)(self->values + self->places * self->scanner.size);
    for (size_t place = 0; place < self->places; place++)
        self->is_made[place] = false;
    int status = 0;
    while (!status && self->first < self->blocks)
        status = run_round(self);
    self->has_total = !status && self->total;
    lp__scratch_free(self->values, bytes);
    return status;
}

int lp_scan_sized(lp_pool *pool, size_t count, const lp_scanner *scanner, void *arg,
                  const void *initial, void *total, const lp_task_options *options,
                  size_t options_size) {
    scan self = {.arg = arg, .initial = initial, .total = total, .count = count};
    int status = lp__algorithm_init(&self.call, options, options_size);
    if (status)
        return status;
    if (!scanner || !scanner->size || !scanner->block || !scanner->combine || !scanner->write ||
        (total && total == initial))
        return LP_ERR_INVALID;
    self.scanner = *scanner;
    self.grain = self.call.options.grain;
    if (!self.grain)
        self.grain = lp__clamp((count - 1) / DEFAULT_BLOCKS + 1, SMALLEST_GRAIN, LARGEST_GRAIN);
    self.blocks = count ? (count - 1) / self.grain + 1 : 0;
    status = lp__algorithm_run(&self.call, pool, scan_all, &self);
    if (status && self.has_total && scanner->drop) /* a cancel has come after the last round */
        scanner->drop(total);
    return status;
}
