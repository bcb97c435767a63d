/* A loop over a series. The items are fetched in batches. Each batch is one loop, whose first unit
 * fetches the next batch, so the walk goes on beside the work and needs no lock. */
#include "algorithm/call.h"
#include "pool/layer.h"

#include <pool/algorithm.h>

#define BATCH_PER_THREAD 256
#define SMALLEST_BATCH 2048
#define FIRST_BATCH_DIVISOR 16 /* nothing runs beside the fetching of the first */

typedef struct batch {
    void **items;
    size_t count;
} batch;

typedef struct series {
    lp__algorithm call;
    lp_next_fn *next;
    lp_item_fn *run;
    void *arg;
    size_t room;    /* in each batch; fixed */
    size_t lead;    /* units of this loop that stand for the fetching; the caller */
    batch current;  /* the caller */
    batch coming;   /* whoever fetches */
    bool has_ended; /* whoever fetches */
} series;

static int fetch(series *self, size_t most) {
    void **items = self->coming.items;
    size_t count = 0;
    int status = 0;
    for (; count < most; count++) {
        items[count] = NULL;
        if ((status = self->next(self->arg, &items[count])) || !items[count])
            break;
    }
    self->coming.count = count;
    self->has_ended = count < most;
    return status;
}

static int run_units(void *arg, size_t begin, size_t end) {
    series *self = arg;
    size_t lead = self->lead;
    void **items = self->current.items;
    int status = begin < lead ? fetch(self, self->room) : 0;
    for (size_t unit = begin < lead ? lead : begin; unit < end && !status; unit++)
        status = self->run(self->arg, items[unit - lead]);
    return status;
}

static int run_batches(series *self) {
    size_t grain = lp__smaller(self->call.options.grain, self->room);
    int status = fetch(self, self->room / FIRST_BATCH_DIVISOR);
    while (!status && self->coming.count) {
        const batch fetched = self->coming;
        self->coming = (batch){self->current.items, 0};
        self->current = fetched;
        self->lead = self->has_ended ? 0 : grain ? grain : 1;
        status = lp__algorithm_for(&self->call, self->lead + fetched.count, grain,
                                   self->call.options.concurrency, run_units, self);
    }
    return status;
}

static int run_all(void *arg) {
    series *self = arg;
    self->room =
        lp__clamp(BATCH_PER_THREAD * lp__algorithm_threads(&self->call), SMALLEST_BATCH, SIZE_MAX);
    size_t bytes = 2 * self->room * sizeof(void *);
    void **items = lp__scratch_new(bytes);
    if (!items)
        return LP_ERR_MEMORY;
    self->current.items = items;
    self->coming.items = items + self->room;
    int status = run_batches(self);
    lp__scratch_free((void *)items, bytes);
    return status;
}

int lp_for_each_sized(lp_pool *pool, lp_next_fn *next, lp_item_fn *run, void *arg,
                      const lp_task_options *options, size_t options_size) {
    series self = {.next = next, .run = run, .arg = arg};
    int error = lp__algorithm_init(&self.call, options, options_size);
    if (error)
        return error;
    return next && run ? lp__algorithm_run(&self.call, pool, run_all, &self) : LP_ERR_INVALID;
}
