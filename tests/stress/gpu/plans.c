/* GPU steps and ordered buffers. Nothing here names a parent, so only the buffers give an order.
 * Each thread has buffers and plans of its own, and works out what every check must find. All
 * threads also add to one shared sum, in tasks and in the runs of one shared plan. */
#include "stress/gpu/machine.h"
#include "stress/gpu/manager.h"
#include "stress/oracle.h"
#include "stress/round.h"
#include "stress/watchdog.h"

enum { WORDS = 4, BUFFERS = 3, PLANS = 2, MAX_STEPS = 12, SHARED_STEPS = 3 };
enum { TURNS = UNDER_TSAN ? 25 : 60, MAX_TEAM = 4 };

/* Word i is first + i * step. */
typedef struct series {
    uint32_t first, step;
} series;

typedef struct words {
    lp_cuda_buffer *buffer;
    uint32_t *host;
} words;

/* A kernel sets `to` to 3 * `from` + a term, or to the series from the term. A stream callback
 * fills it with a constant. A host task checks it, and may then add the term. */
typedef enum action { AFFINE, IOTA, FILL, CHECK, CHECK_AND_ADD, ACTIONS } action;

typedef struct operation {
    action what;
    unsigned to, from;
    int device;
    bool capturable;
} operation;

/* What an operation gets from its submission. A run's values have one for each step. */
typedef struct input {
    uint32_t *host;
    series expected;
    uint32_t term, adds;
} input;

typedef struct recording {
    lp_plan *plan;
    operation steps[MAX_STEPS];
    unsigned count;
} recording;

typedef struct team {
    test_gpus *gpus;
    unsigned faults; /* that the first thread injects */
    words sum;
    lp_plan *adding;
    atomic_uint added;
} team;

typedef struct member {
    team *team;
    words own[BUFFERS];
    series contents[BUFFERS]; /* once all that was submitted has run */
    recording plans[PLANS];
} member;

static words new_words(const test_gpus *gpus) {
    words made = {.host = round_alloc(WORDS * sizeof(uint32_t))};
    for (unsigned i = 0; i < WORDS; i++)
        made.host[i] = 0;
    MUST(lp_cuda_buffer_create(gpus->cuda, made.host, WORDS * sizeof(uint32_t),
                               &(lp_cuda_buffer_options){.ordered = 1}, &made.buffer));
    return made;
}

static int any_device(const test_gpus *gpus, rng *random) {
    return rng_one_in(random, 4) ? LP_CUDA_ANY
                                 : gpus->devices[rng_range(random, 0, gpus->device_count - 1)];
}

/* Releases the task too. Only a fault or a cancel may fail it. */
static int finish(lp_task *task, bool was_cancelled) {
    thread_state before = oracle_begin_wait(NULL, HELP_NONE);
    int status = lp_wait(task);
    oracle_end_wait(before);
    REQUIRE(!status || (status == LP_ERR_GPU && machine_faulty()) ||
                (status == LP_ERR_CANCELLED && was_cancelled),
            "result", "a user of ordered buffers ended with %d", status);
    lp_release(task);
    watchdog_feed();
    return status;
}

/* ---- Operations ---- */

static int check_words(void *arg) {
    const input *in = arg;
    for (uint32_t i = 0; i < WORDS; i++) {
        REQUIRE(in->host[i] == in->expected.first + i * in->expected.step, "visibility",
                "word %u of an ordered buffer is wrong", i);
        if (in->adds)
            in->host[i] += in->term;
    }
    return 0;
}

static int fill_words(void *buffer, int device, lp_cuda_stream stream) {
    lp_cuda_ptr address = lp_cuda_buffer_address(buffer, device);
    return DRIVER(cuMemsetD32Async)(address, WORDS, WORDS, stream) ? LP_ERR_GPU : 0;
}

/* `term` may lie in the plan's values. */
static void affine(const test_gpus *gpus, int device, words to, words from, uint32_t factor,
                   const uint32_t *term, lp_plan *plan) {
    uint32_t count = WORDS;
    lp_cuda_use uses[] = {{to.buffer, LP_CUDA_WRITE}, {from.buffer, LP_CUDA_READ}};
    lp_cuda_arg args[] = {LP_CUDA_BUFFER_ARG(to.buffer), LP_CUDA_BUFFER_ARG(from.buffer),
                          LP_CUDA_ARG(count), LP_CUDA_ARG(factor), LP_CUDA_ARG(*term)};
    lp_cuda_launch_config config = {gpus->affine, {1}, {WORDS}, 0, args, COUNT_OF(args)};
    lp_cuda_task_options options = {.uses = uses, .use_count = COUNT_OF(uses), .plan = plan};
    MUST(lp_cuda_launch(gpus->cuda, device, &config, &options, NULL));
}

static void submit(const member *self, const operation *op, input *in, lp_plan *plan) {
    const test_gpus *gpus = self->team->gpus;
    lp_cuda_use use = {self->own[op->to].buffer, LP_CUDA_WRITE};
    lp_cuda_task_options options = {.uses = &use, .use_count = 1, .plan = plan};
    uint32_t count = WORDS;
    lp_cuda_arg args[] = {LP_CUDA_BUFFER_ARG(use.buffer), LP_CUDA_ARG(count),
                          LP_CUDA_ARG(in->term)};
    lp_cuda_launch_config iota = {gpus->iota, {1}, {WORDS}, 0, args, COUNT_OF(args)};
    if (op->what == AFFINE) {
        affine(gpus, op->device, self->own[op->to], self->own[op->from], 3, &in->term, plan);
    } else if (op->what == IOTA) {
        MUST(lp_cuda_launch(gpus->cuda, op->device, &iota, &options, NULL));
    } else if (op->what == FILL) {
        options.capturable = op->capturable;
        MUST(lp_cuda_submit(gpus->cuda, op->device, fill_words, use.buffer, &options, NULL));
    } else {
        use.access = op->what == CHECK ? LP_CUDA_READ : LP_CUDA_READ_WRITE;
        options.arg_size = sizeof *in;
        MUST(lp_cuda_submit_host(gpus->cuda, check_words, in, &options, NULL));
    }
}

/* Draws the operation's input, and does it in the model. */
static input predict(member *self, const operation *op, rng *random) {
    series *to = &self->contents[op->to], from = self->contents[op->from];
    input in = {self->own[op->to].host, *to, rng_range(random, 0, 3), op->what == CHECK_AND_ADD};
    if (op->what == AFFINE)
        *to = (series){3 * from.first + in.term, 3 * from.step};
    else if (op->what == IOTA)
        *to = (series){in.term, 1};
    else if (op->what == FILL)
        *to = (series){WORDS, 0};
    else if (op->what == CHECK_AND_ADD)
        to->first += in.term;
    return in;
}

static operation vary_operation(int device, rng *random) {
    operation op = {.device = device};
    op.what = rng_one_in(random, 2) ? AFFINE : (action)rng_range(random, 0, ACTIONS - 1);
    op.to = rng_range(random, 0, BUFFERS - 1);
    op.from = rng_range(random, 0, BUFFERS - 1);
    op.capturable = !rng_one_in(random, 4);
    return op;
}

static void submit_task(member *self, operation op, rng *random) {
    input in = predict(self, &op, random);
    submit(self, &op, &in, NULL);
}

/* ---- Plans ---- */

/* Most steps stay on the last one's device, so that there are batches. */
static void record(const member *self, recording *into, rng *random) {
    const test_gpus *gpus = self->team->gpus;
    void *values;
    into->count = rng_range(random, 1, MAX_STEPS);
    EXPECT(lp_plan_create(gpus->pool->pool, &into->plan), 0);
    EXPECT(lp_plan_values(into->plan, into->count * sizeof(input), &values), 0);
    int device = any_device(gpus, random);
    for (unsigned i = 0; i < into->count; i++) {
        device = rng_one_in(random, 5) ? any_device(gpus, random) : device;
        into->steps[i] = vary_operation(device, random);
        submit(self, &into->steps[i], (input *)values + i, into->plan);
    }
}

/* A run that has failed does not fail the next, so the buffers are written anew in between. */
static void submit_run(member *self, const recording *which, rng *random) {
    input values[MAX_STEPS];
    for (unsigned i = 0; i < which->count; i++)
        values[i] = predict(self, &which->steps[i], random);
    bool cancels = rng_one_in(random, 10);
    bool waits = cancels || machine_faulty() || rng_one_in(random, 5);
    lp_task *run;
    EXPECT(lp_plan_submit_values(which->plan, values, which->count * sizeof *values, NULL,
                                 waits ? &run : NULL),
           0);
    if (cancels) {
        linger_ns(rng_spread(random, 300000));
        lp_cancel(run);
    }
    if (!waits || finish(run, cancels) == 0)
        return;
    for (unsigned i = 0; i < BUFFERS; i++)
        submit_task(self, (operation){IOTA, i, .device = any_device(self->team->gpus, random)},
                    random);
}

/* ---- The threads ---- */

static void add_to_the_sum(team *all, rng *random) {
    uint32_t term = rng_range(random, 1, 1000);
    bool as_run = rng_one_in(random, 2);
    if (as_run)
        EXPECT(lp_plan_submit_values(all->adding, &term, sizeof term, NULL, NULL), 0);
    else
        affine(all->gpus, any_device(all->gpus, random), all->sum, all->sum, 1, &term, NULL);
    bump(&all->added, as_run ? SHARED_STEPS * term : term);
}

static void take_turns(void *arg, unsigned number, rng *random) {
    member self = {.team = arg};
    const test_gpus *gpus = self.team->gpus;
    unsigned faults = number == 0 ? self.team->faults : 0;
    for (unsigned i = 0; i < BUFFERS; i++)
        self.own[i] = new_words(gpus);
    for (unsigned i = 0; i < PLANS; i++)
        record(&self, &self.plans[i], random);
    for (unsigned turn = 0; turn < TURNS; turn++) {
        recording *chosen = &self.plans[rng_range(random, 0, PLANS - 1)];
        if (rng_one_in(random, 2))
            submit_run(&self, chosen, random);
        else
            submit_task(&self, vary_operation(any_device(gpus, random), random), random);
        if (rng_one_in(random, 4))
            add_to_the_sum(self.team, random);
        if (rng_one_in(random, 16)) {
            lp_plan_release(chosen->plan);
            record(&self, chosen, random);
        }
        if (faults && rng_one_in(random, 4)) {
            faults--;
            gpus_inject(faults == 0 && rng_one_in(random, 3), rng_next(random));
        }
    }
    for (unsigned i = 0; i < BUFFERS; i++) {
        submit_task(&self, (operation){.what = CHECK, .to = i}, random);
        lp_cuda_buffer_release(self.own[i].buffer);
    }
    for (unsigned i = 0; i < PLANS; i++)
        lp_plan_release(self.plans[i].plan);
}

/* After a fault, runs of the shared plan may be missing from the sum. */
void gpus_replay(test_gpus *gpus, unsigned faults, rng *random) {
    team all = {.gpus = gpus, .faults = faults, .sum = new_words(gpus)};
    void *term;
    EXPECT(lp_plan_create(gpus->pool->pool, &all.adding), 0);
    EXPECT(lp_plan_values(all.adding, sizeof(uint32_t), &term), 0);
    int device = any_device(gpus, random);
    for (unsigned i = 0; i < SHARED_STEPS; i++)
        affine(gpus, device, all.sum, all.sum, 1, term, all.adding);
    run_team(rng_range(random, 1, MAX_TEAM), take_turns, &all, random);
    lp_plan_release(all.adding);

    input total = {.host = all.sum.host, .expected = {peek(&all.added), 0}};
    lp_cuda_task_options options = {.uses = &(lp_cuda_use){all.sum.buffer, LP_CUDA_READ},
                                    .use_count = 1};
    lp_task *checked;
    MUST(lp_cuda_submit_host(gpus->cuda, faults ? NULL : check_words, &total, &options, &checked));
    finish(checked, false);
}
