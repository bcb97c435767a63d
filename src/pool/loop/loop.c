#include "pool/loop/loop.h"

#include "pool/sched/finish.h"
#include "pool/sched/ready.h"
#include "pool/task/memory.h"
#include "pool/task/track.h"

/* One thread's stay in a loop. */
typedef struct participant {
    lp__thread_state *thread;
    lp__loop *loop;
    lp__range_slot *slot; /* NULL if there was no memory for one */
    const lp__interrupt *interrupt;
    uint32_t chunk, largest_chunk; /* in blocks */
    uint32_t blocks_done;
    bool is_timing;
    uint64_t clock;
    lp__span span;       /* of a tracked loop */
    size_t units_before; /* for the span: what the slot's earlier owners have done */
} participant;

static uint32_t at_most(uint64_t value, uint32_t limit) {
    return value < limit ? (uint32_t)value : limit;
}

int lp__loop_check(size_t count, size_t grain) {
    return count && grain && (count - 1) / grain >= LP_MAX_BLOCKS ? LP_ERR_LIMIT : 0;
}

/* ---- The cap ----
 *
 * A thread that finds the loop full drops its entry. Each member that leaves advertises what
 * is left. seq_cst throughout: the holder of an entry
 * clears its flag and reads `members`, and a member that leaves does the opposite. */

bool lp__loop_is_full(lp__loop *loop) {
    return loop->concurrency && lp__load(&loop->members, LP_SEQ_CST) >= loop->concurrency;
}

static bool become_member(lp__loop *loop) {
    uint32_t members = loop->concurrency ? lp__load(&loop->members, LP_SEQ_CST) : 0;
    while (members < loop->concurrency)
        if (lp__cas(&loop->members, &members, members + 1, LP_SEQ_CST, LP_SEQ_CST))
            return true;
    return !loop->concurrency;
}

/* ---- Range slots ---- */

static void init_slot(lp__range_slot *slot, lp__loop *loop) {
    lp__entry_init(&slot->entry, LP_ENTRY_RANGE, loop->task.entry.priority);
    lp__range_init(&slot->range);
    lp__store(&slot->next, NULL, LP_RELAXED);
    slot->loop = loop;
    lp__runner_clear(&slot->runner);
    lp__store(&slot->units_done, 0, LP_RELAXED);
    lp__store(&slot->owned, true, LP_RELAXED);
}

void lp__loop_init(lp__loop *loop, size_t count, const lp_task_options *options) {
    size_t grain = options->grain;
    loop->concurrency = at_most(options->concurrency, UINT32_MAX);
    lp__store(&loop->members, 1, LP_RELAXED); /* whoever starts the loop */
    loop->count = count;
    loop->has_grain = grain != 0;
    loop->block_size = grain ? grain : count / LP_MAX_BLOCKS + 1;
    loop->blocks =
        (uint32_t)(loop->block_size == 1 || !count ? count : (count - 1) / loop->block_size + 1);
    loop->caller = NULL;
    loop->stays_on_caller = false;
    lp__store(&loop->countdown.left, loop->blocks, LP_RELAXED);
    lp__store(&loop->stray_units, 0, LP_RELAXED);
    init_slot(&loop->first, loop); /* owned on behalf of whoever starts the loop */
}

static lp__range_slot *add_slot(lp__loop *loop) {
    lp__range_slot *slot = lp__record_new(sizeof *slot);
    if (!slot)
        return NULL;
    init_slot(slot, loop);
    lp__range_slot *next = lp__load(&loop->first.next, LP_RELAXED);
    do
        lp__store(&slot->next, next, LP_RELAXED);
    /* seq_cst: against lp__range_slot_next. */
    while (!lp__cas(&loop->first.next, &next, slot, LP_SEQ_CST, LP_RELAXED));
    return slot;
}

/* Takes over a range slot whose owner has left. */
static bool adopt(lp__range_slot *slot) {
    /* acquire: from the owner's leaving, in take_part. */
    return !lp__load(&slot->owned, LP_RELAXED) && !lp__exchange(&slot->owned, true, LP_ACQUIRE);
}

lp__range_slot *lp__loop_fullest_slot(lp__loop *loop) {
    lp__range_slot *fullest = NULL;
    uint32_t most = 0;
    for (lp__range_slot *slot = &loop->first; slot; slot = lp__range_slot_next(slot)) {
        uint32_t size = lp__range_size(&slot->range);
        if (size > most) {
            fullest = slot;
            most = size;
        }
    }
    return fullest;
}

/* Lets idle threads and the loop's waiters know, if the range slot has blocks. */
static void advertise(const participant *self, lp__range_slot *slot) {
    lp_task *task = &self->loop->task;
    if (self->loop->stays_on_caller || lp__loop_is_full(self->loop))
        return;
    if (lp__range_needs_entry(&slot->range)) {
        lp__node_retain(&task->node);
        lp__ready_push(task->pool, self->thread, &slot->entry, 0);
    }
    if (lp__has_waiters(&task->node.waiters) && lp__range_size(&slot->range))
        lp__notify(&task->node.waiters);
}

/* ---- Running blocks ---- */

static uint32_t blocks_per_chunk(const lp__loop *loop, uint32_t chunks_per_thread) {
    lp_pool *pool = loop->task.pool;
    uint32_t threads = at_most(lp__load(&pool->threads, LP_RELAXED), pool->cpus);
    return (loop->blocks - 1) / (threads * chunks_per_thread) + 1;
}

static void size_next_chunk(participant *self) {
    uint64_t now = lp__rough_ns(), took = now - self->clock, chunk = self->chunk;
    self->clock = now;
    if (took < LP_CHEAP_NS && self->largest_chunk < LP_SMALL_CHUNK) {
        self->chunk = at_most(blocks_per_chunk(self->loop, 2), LP_SMALL_CHUNK);
        self->is_timing = false;
        return;
    }
    if (took < LP_CHUNK_NS)
        chunk *= took < LP_CHUNK_NS / 8 ? 8 : 2;
    else if (took > 4 * LP_CHUNK_NS)
        chunk = chunk * 2 * LP_CHUNK_NS / took;
    self->chunk = at_most(chunk ? chunk : 1, self->largest_chunk);
}

/* Blocks from elsewhere in the loop may cost far more than our last. */
static void start_small(participant *self) {
    self->chunk = 1;
    self->is_timing = !self->loop->has_grain;
    if (self->is_timing)
        self->clock = lp__rough_ns();
}

static void run_blocks(participant *self, lp__blocks blocks) {
    lp__loop *loop = self->loop;
    self->blocks_done += blocks.end - blocks.begin;
    if (lp__task_is_stopped(&loop->task)) {
        self->chunk = UINT32_MAX; /* only counting is left */
        return;
    }
    size_t begin = blocks.begin * loop->block_size;
    size_t end = blocks.end == loop->blocks ? loop->count : blocks.end * loop->block_size;
    int status = loop->task.run.range(loop->task.arg, begin, end);
    if (status) {
        lp__task_fail(&loop->task, status, 0, NULL);
    } else if (self->slot) {
        LP_ATOMIC(size_t) *done = &self->slot->units_done;
        lp__store(done, lp__load(done, LP_RELAXED) + (end - begin), LP_RELAXED);
    } else {
        lp__fetch_add(&loop->stray_units, end - begin, LP_RELAXED);
    }
    if (self->is_timing)
        size_next_chunk(self);
}

static bool is_interrupted(const participant *self) {
    const lp__interrupt *interrupt = self->interrupt;
    const lp_task *task = &self->loop->task;
    if (!interrupt)
        return false;
    return (interrupt->for_urgent && task->entry.priority == LP_PRIORITY_NORMAL &&
            lp__ready_has_urgent(task->pool)) ||
           interrupt->wanted(interrupt->arg);
}

static size_t units_done_in(lp__range_slot *slot) {
    return slot ? lp__load(&slot->units_done, LP_RELAXED) : 0;
}

/* Only a thread that has claimed blocks gets a span. The loop waits for no other, so such a span
 * could outlast the loop. */
static void begin_span(participant *self) {
    self->units_before = units_done_in(self->slot);
    lp__span_begin(&self->span, &self->loop->task, LP_SPAN_LOOP);
}

/* Runs a range slot's blocks from the front. False if interrupted; the entry then covers the
 * rest. */
static bool run_slot(participant *self, lp__range_slot *slot) {
    lp__blocks blocks;
    for (bool first = true; lp__range_take(&slot->range, first ? 1 : self->chunk, &blocks);
         first = false) {
        if (first) {
            advertise(self, slot);
            if (self->loop->task.flags & LP_IS_TRACKED && !self->blocks_done)
                begin_span(self);
            start_small(self);
        }
        run_blocks(self, blocks);
        if (is_interrupted(self))
            return false;
    }
    return true;
}

/* Moves half of a range slot's blocks into our own, and runs those. False if interrupted. */
static bool run_half_of(participant *self, lp__range_slot *victim) {
    lp__blocks blocks;
    if (!self->slot || self->slot == victim)
        return run_slot(self, victim);
    if (!lp__range_split(&victim->range, &blocks))
        return true;
    advertise(self, victim);
    lp__range_refill(&self->slot->range, blocks);
    return run_slot(self, self->slot);
}

static lp__entry *finish(lp__thread_state *thread, lp__loop *loop) {
    lp__task_conclude(&loop->task);
    return lp__task_finish(thread, &loop->task);
}

/* Even a member that saw no blocks must look again: another may have refilled its range slot since,
 * and kept quiet because the loop was full. */
static void cease_to_be_member(const participant *self) {
    lp__fetch_sub(&self->loop->members, 1, LP_SEQ_CST);
    for (lp__range_slot *slot = &self->loop->first; slot; slot = lp__range_slot_next(slot))
        advertise(self, slot);
}

LP_FLAT static lp__entry *take_part(lp__thread_state *thread, lp__range_slot *own,
                                    lp__range_slot *from, const lp__interrupt *interrupt) {
    lp__loop *loop = from->loop;
    participant self = {.thread = thread, .loop = loop, .slot = own, .interrupt = interrupt};
    if (!loop->has_grain)
        self.largest_chunk = blocks_per_chunk(loop, LP_LEAST_CHUNKS_PER_THREAD);
    lp__frame frame;
    lp__frame_enter(&frame, thread, &loop->task, loop->caller);
    if (own)
        lp__runner_set(&own->runner, thread->number, &thread->deque);
    while (from && run_half_of(&self, from))
        from = lp__loop_fullest_slot(loop);
    if (loop->task.flags & LP_IS_TRACKED && self.blocks_done)
        lp__span_end(&self.span, units_done_in(own) - self.units_before);
    lp__frame_leave(&frame);
    if (own) {
        lp__runner_clear(&own->runner);
        /* release: to adopt. */
        lp__store(&own->owned, false, LP_RELEASE);
    }

    if (loop->concurrency)
        cease_to_be_member(&self);
    if (self.blocks_done != loop->blocks &&
        !(self.blocks_done && lp__countdown_finish(&loop->countdown, self.blocks_done)))
        return NULL;
    if (own && lp__load(&own->range.is_queued, LP_RELAXED))
        lp__task_retract(thread, &loop->task, &own->entry);
    return finish(thread, loop);
}

lp__entry *lp__loop_start(lp__thread_state *thread, lp__loop *loop,
                          const lp__interrupt *interrupt) {
    if (!loop->blocks || !loop->task.run.range || lp__task_is_stopped(&loop->task))
        return finish(thread, loop);
    lp__range_refill(&loop->first.range, (lp__blocks){0, loop->blocks});
    return take_part(thread, &loop->first, &loop->first, interrupt);
}

lp__entry *lp__loop_work(lp__thread_state *thread, lp__range_slot *from,
                         const lp__interrupt *interrupt) {
    if (lp__range_size(&from->range) == 0 || !become_member(from->loop))
        return NULL;
    return take_part(thread, adopt(from) ? from : add_slot(from->loop), from, interrupt);
}
