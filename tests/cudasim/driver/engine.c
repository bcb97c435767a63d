/* Runs what was enqueued. Only the first operation of a queue can act, and among those that can,
 * the seed chooses. One thread runs the work and another the callbacks; both start on first use
 * and sleep when there is nothing to do. */
#include "sim.h"

#include <signal.h>
#include <stdlib.h>

static struct service {
    pthread_cond_t wake;
    pthread_t thread;
    bool started, stopping;
} engine, callbacks;

static void wake(struct service *service, void *(*serve)(void *)) {
    if (service->started) {
        pthread_cond_signal(&service->wake);
        return;
    }
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* for a sanitizer's report on a kernel */
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    if (pthread_create(&service->thread, NULL, serve, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    service->started = true;
}

static void stop(struct service *service) {
    if (!service->started)
        return;
    service->stopping = true;
    pthread_cond_signal(&service->wake);
    unlock();
    pthread_join(service->thread, NULL);
    lock();
    service->started = service->stopping = false;
}

/* TSan sleeps for a second at exit if another thread lives. A busy one may never return. */
void stop_idle_threads(void) {
    if (!sim.executing)
        stop(&engine);
    if (!sim.calling)
        stop(&callbacks);
}

void renew_engine(void) {
    engine.started = callbacks.started = false;
    init_condition(&engine.wake);
    init_condition(&callbacks.wake);
    sim.executing = false;
    sim.calling = NULL;
}

/* ---- The life of an operation ---- */

static struct device *device_of(const struct op *op) {
    return op->stream->object.device;
}

static void count_pending(cudasim_stats *stats, const struct op *op, int change) {
    if (op->kind >= OP_COPY)
        stats->pending += (uint64_t)change;
    if (stats->peak_pending < stats->pending)
        stats->peak_pending = stats->pending;
}

static void count_op(const struct op *op, int change) {
    op->stream->queue->length += op->is_node ? 0 : change; /* a whole launch takes one place */
    device_of(op)->ops += (unsigned)change;
    sim.ops += (uint64_t)change;
    count_pending(&device_of(op)->stats, op, change);
    count_pending(&sim.total, op, change);
}

struct op *enqueue(struct stream *stream, enum op_kind kind) {
    struct queue *queue = stream->queue;
    struct op *op = allocate(sizeof *op);
    op->kind = kind;
    op->name = self.call;
    op->stream = stream;
    op->point = (struct point){stream->slot, ++stream->issued};
    merge(&stream->clock, &sim.observed);
    note_use(&stream->clock, op->point);
    op->clock = stream->clock;
    op->replay = stream->replay;
    op->is_node = op->replay != NULL;
    if (op->is_node)
        op->clock.at[stream->slot] = op->replay->start.number;
    op->fault = self.fault;
    self.fault = CUDA_SUCCESS;
    self.enqueued = true;
    sim.enqueued_at = now();
    sim.patience.is_over = false;
    sim.patience.count = 0;
    if (!queue->first && sim.config.timing == CUDASIM_LATE && sim.config.max_delay_us > 0)
        op->due = now() + next_random(&sim.random) % ((uint64_t)sim.config.max_delay_us * 1000);
    *(queue->first ? &queue->last->next : &queue->first) = op;
    queue->last = op;
    count_op(op, 1);
    return op;
}

/* Not 0 if the device runs nothing any more. */
static CUresult ruin_of(const struct device *device) {
    if (device->stats.fault)
        return (CUresult)device->stats.fault;
    return device->closing ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

static void retire(struct op *op) {
    struct stream *stream = op->stream;
    stream->done = op->point.number;
    if (device_of(op)->stats.fault && !stream->first_lost)
        stream->first_lost = stream->done;
    stream->queue->first = op->next;
    count_op(op, -1);
    if (op->kind == OP_KERNEL)
        free(op->launch);
    if (!op->is_node)
        free(op->replay);
    free(op);
}

bool is_done(struct point point) {
    return sim.streams[point.slot]->done >= point.number;
}

bool is_lost(struct point point) {
    uint32_t first_lost = sim.streams[point.slot]->first_lost;
    return first_lost && first_lost <= point.number;
}

static void note_progress(void) {
    sim.progress++;
    announce_change();
}

void raise_fault(struct device *culprit, CUresult result) {
    for (struct device *device = sim.devices; device < sim.devices + sim.config.devices; device++) {
        if (device->stats.fault || (device != culprit && !sim.config.fault_hits_process))
            continue;
        device->stats.fault = (int)result;
        device->fault_shows_at = sim.calls[CALL_ANY] + (uint64_t)sim.config.fault_delay;
    }
    wake_engine();
    note_progress();
}

/* ---- Choosing ---- */

static bool is_stuck_waiting(const struct op *op) {
    return op->kind == OP_WAIT &&
           (!is_done(op->awaited) ||
            (is_lost(op->awaited) && sim.config.waiter == CUDASIM_WAITER_HANGS));
}

/* When the first operation of a queue can next act. */
static uint64_t due_time(const struct op *op, bool despite_holds) {
    if (op->state != QUEUED && op->state != LASTING)
        return NEVER;
    if (ruin_of(device_of(op)))
        return 0;
    if (op->state == LASTING)
        return op->gates & ~sim.open_gates ? NEVER : op->due;
    if (is_stuck_waiting(op))
        return NEVER;
    return despite_holds ? 0 : device_of(op)->held ? NEVER : op->due;
}

struct choice {
    struct op *op;       /* one that can act now */
    struct op *callback; /* one that awaits the callback thread */
    uint64_t soonest;    /* when any can act */
};

/* Moves `random` on only when there is something to choose. */
static struct choice choose(bool despite_holds, uint64_t *random) {
    struct choice choice = {.soonest = NEVER};
    uint64_t time = now(), ready = 0;
    for (struct device *device = sim.devices; device < sim.devices + sim.config.devices; device++) {
        for (int queue = 0; device->ops && queue < sim.config.queues; queue++) {
            struct op *op = device->queues[queue].first;
            if (!op)
                continue;
            uint64_t due = due_time(op, despite_holds);
            choice.soonest = due < choice.soonest ? due : choice.soonest;
            if (due <= time && (++ready == 1 || next_random(random) % ready == 0))
                choice.op = op;
            if (op->state == AWAITING_CALLBACK &&
                (!choice.callback || op->due < choice.callback->due))
                choice.callback = op;
        }
    }
    return choice;
}

static struct choice survey(void) {
    return choose(false, &(uint64_t){0});
}

bool is_settled(void) {
    struct choice choice = survey();
    return !sim.executing && choice.soonest == NEVER && (sim.calling || !choice.callback);
}

bool cudasim_has_hung(void) {
    bool hung = false;
    lock();
    for (struct device *device = sim.devices; device < sim.devices + sim.config.devices; device++) {
        for (int queue = 0; device->ops && queue < sim.config.queues; queue++) {
            const struct op *op = device->queues[queue].first;
            hung |= op && !ruin_of(device) && is_stuck_waiting(op) && is_done(op->awaited);
        }
    }
    unlock();
    return hung;
}

/* ---- Callbacks ---- */

static void call_back(struct op *op) {
    CUresult ruin = ruin_of(device_of(op));
    if (ruin && op->kind == OP_HOST_FUNC)
        return;
    if (ruin) {
        device_of(op)->fault_shows_at = 0;
    } else {
        /* Being called tells the host that all before it has finished. */
        op->clock.at[op->point.slot] -= !op->is_node;
        merge(&sim.observed, &op->clock);
    }
    op->state = IN_CALLBACK;
    sim.calling = op;
    unlock();
    if (op->kind == OP_HOST_FUNC)
        op->host.function(op->host.data);
    else
        op->host.callback(op->host.stream, ruin, op->host.data);
    lock();
    sim.calling = NULL;
}

static void *serve_callbacks(void *unused) {
    lock();
    self.in_callback = true;
    while (!callbacks.stopping) {
        struct op *op = survey().callback;
        if (!op) {
            sleep_on(&callbacks.wake, NEVER);
            continue;
        }
        call_back(op);
        retire(op);
        note_progress();
        wake_engine();
    }
    unlock();
    return unused;
}

/* ---- Acting ---- */

static void finish(struct op *op) {
    if (op->fault)
        raise_fault(device_of(op), op->fault);
    retire(op);
}

static void execute(struct op *op) {
    const char *call = self.call;
    self.call = op->name;
    op->state = EXECUTING;
    op->due = 0;
    sim.executing = true;
    if (op->kind == OP_KERNEL)
        run_kernel(op);
    else
        run_copy(op);
    sim.executing = false;
    self.call = call;
    free_dead_regions();
    op->state = LASTING;
    if (!op->due && !op->gates)
        finish(op);
}

static void stamp(const struct op *op) {
    struct event *event = peek_object(op->event);
    if (event && event->point.slot == op->point.slot && event->point.number == op->point.number)
        event->time = now();
}

static void act(struct op *op) {
    struct device *device = device_of(op);
    if (op->kind == OP_WAIT && !op->fault && is_lost(op->awaited) &&
        sim.config.waiter == CUDASIM_WAITER_FAILS)
        op->fault = CUDA_ERROR_LAUNCH_FAILED;
    if (op->state == QUEUED && op->fault && !ruin_of(device))
        raise_fault(device, op->fault);

    if (op->kind == OP_CALLBACK || op->kind == OP_HOST_FUNC) {
        op->state = AWAITING_CALLBACK;
        op->due = sim.progress; /* first come, first served */
        wake(&callbacks, serve_callbacks);
    } else if (ruin_of(device) || op->kind == OP_WAIT) {
        retire(op);
    } else if (op->kind == OP_RECORD) {
        stamp(op);
        retire(op);
    } else if (op->state == LASTING) {
        finish(op);
    } else {
        execute(op);
    }
    note_progress();
}

void await_no_execution(void) {
    while (sim.executing)
        await_change();
}

static bool step(bool despite_holds) {
    await_no_execution();
    struct op *op = choose(despite_holds, &sim.random).op;
    if (op)
        act(op);
    return op != NULL;
}

bool step_despite_holds(void) {
    return step(true);
}

void run_what_can_run(void) {
    while (!sim.forked && step(false))
        continue;
}

static void *serve_queues(void *unused) {
    lock();
    while (!engine.stopping)
        if (!step(false) && !engine.stopping)
            sleep_on(&engine.wake, survey().soonest);
    unlock();
    return unused;
}

void wake_engine(void) {
    if (sim.ops && !sim.forked)
        wake(&engine, serve_queues);
}

/* ---- Whole devices ---- */

struct backlog {
    const struct device *device;
    struct clock issued;
};

static bool is_cleared(const void *arg) {
    const struct backlog *backlog = arg;
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (!is_done((struct point){slot, backlog->issued.at[slot]}))
            return backlog->device->stats.fault != 0;
    return true;
}

/* A stall that the driver does not promise, so the host learns nothing from it. */
CUresult wait_for_device(struct device *device) {
    struct backlog backlog = {.device = device};
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (sim.streams[slot]->object.device == device)
            backlog.issued.at[slot] = sim.streams[slot]->issued;
    TRY(block_until(device, is_cleared, &backlog));
    return check_health(device);
}

void drop_all_work(void) {
    for (int i = 0; i < sim.config.devices; i++)
        sim.devices[i].held = true;
    while (sim.executing || sim.calling)
        await_change();
    for (int i = 0; i < sim.config.devices; i++)
        for (int queue = 0; queue < sim.config.queues; queue++)
            for (struct op *op = sim.devices[i].queues[queue].first, *next; op; op = next) {
                next = op->next;
                retire(op);
            }
}
