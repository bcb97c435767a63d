/* Loops. Each thread that takes part owns a piece, whose share holds the blocks that it has not
 * started (queue/share.h). A thread that runs out splits the richest piece. The last thread to
 * count its blocks off finishes the loop. */
#include "pool/memory.h"
#include "pool/ready.h"
#include "pool/wait.h"

/* Without a grain, a chunk grows while it takes less than this and shrinks when it takes far more.
 */
#define CHUNK_NS 4000

/* A chunk cannot be stolen. This keeps cheap units from growing it past a costly cluster. */
#define LEAST_CHUNKS_PER_THREAD 8

/* In a short loop whose first unit is this cheap, chunks grow to half a thread's
 * part, or this many units, and the clock is no longer read. */
#define CHEAP_NS (CHUNK_NS / SMALL_CHUNK)
#define SMALL_CHUNK 16

/* One thread's stay in a loop. */
typedef struct stint {
    lp__seat *seat;
    lp__loop *loop;
    lp__piece *piece; /* NULL if there was no memory for one */
    const lp__interrupt *interrupt;
    uint32_t chunk, largest_chunk; /* in blocks */
    uint32_t blocks_done;
    bool is_timing;
    uint64_t clock;
    lp__span span;       /* of a tracked loop, as is the next */
    size_t units_before; /* what earlier owners of the piece have done */
} stint;

static uint32_t at_most(uint64_t value, uint32_t limit) {
    return value < limit ? (uint32_t)value : limit;
}

int lp__loop_check(size_t count, size_t grain) {
    return count && grain && (count - 1) / grain >= LP_MAX_BLOCKS ? LP_ERR_LIMIT : 0;
}

/* ---- The cap ----
 *
 * A thread that finds the loop full drops its ticket. Each member that leaves advertises what
 * is left. seq_cst throughout: the holder of a ticket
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

/* ---- Pieces ---- */

static void init_piece(lp__piece *piece, lp__loop *loop) {
    lp__entry_init(&piece->ticket, LP_ENTRY_TICKET, loop->task.entry.priority);
    lp__share_init(&piece->share);
    lp__store(&piece->next, NULL, LP_RELAXED);
    piece->loop = loop;
    lp__runner_clear(&piece->runner);
    lp__store(&piece->units_done, 0, LP_RELAXED);
    lp__store(&piece->owned, true, LP_RELAXED);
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
    init_piece(&loop->first, loop); /* owned on behalf of whoever starts the loop */
}

static lp__piece *add_piece(lp__loop *loop) {
    lp__piece *piece = lp__record_new(sizeof *piece);
    if (!piece)
        return NULL;
    init_piece(piece, loop);
    lp__piece *next = lp__load(&loop->first.next, LP_RELAXED);
    do
        lp__store(&piece->next, next, LP_RELAXED);
    /* seq_cst: against lp__piece_next. */
    while (!lp__cas(&loop->first.next, &next, piece, LP_SEQ_CST, LP_RELAXED));
    return piece;
}

/* Takes over a piece whose owner has left. */
static bool adopt(lp__piece *piece) {
    /* acquire: from the owner's leaving, in take_part. */
    return !lp__load(&piece->owned, LP_RELAXED) && !lp__exchange(&piece->owned, true, LP_ACQUIRE);
}

lp__piece *lp__loop_richest(lp__loop *loop) {
    lp__piece *richest = NULL;
    uint32_t most = 0;
    for (lp__piece *piece = &loop->first; piece; piece = lp__piece_next(piece)) {
        uint32_t size = lp__share_size(&piece->share);
        if (size > most) {
            richest = piece;
            most = size;
        }
    }
    return richest;
}

size_t lp__loop_units_done(lp__loop *loop) {
    size_t done = lp__load(&loop->stray_units, LP_RELAXED);
    for (lp__piece *piece = &loop->first; piece; piece = lp__piece_next(piece))
        done += lp__load(&piece->units_done, LP_RELAXED);
    return done;
}

void lp__loop_free_pieces(lp__loop *loop) {
    for (lp__piece *piece = lp__piece_next(&loop->first), *next; piece; piece = next) {
        next = lp__piece_next(piece);
        lp__record_free(piece);
    }
}

/* Lets idle threads and the loop's waiters know, if the piece has blocks. */
static void advertise(const stint *self, lp__piece *piece) {
    lp_task *task = &self->loop->task;
    if (self->loop->stays_on_caller || lp__loop_is_full(self->loop))
        return;
    if (lp__share_wants_ticket(&piece->share)) {
        lp__node_retain(&task->node);
        lp__ready_push(task->pool, self->seat, &piece->ticket, 0);
    }
    if (lp__is_watched(&task->node.watchers) && lp__share_size(&piece->share))
        lp__ring(&task->node.watchers);
}

/* ---- Running blocks ---- */

static uint32_t blocks_per_chunk(const lp__loop *loop, uint32_t chunks_per_thread) {
    lp_pool *pool = loop->task.pool;
    uint32_t threads = at_most(lp__load(&pool->threads, LP_RELAXED), pool->cpus);
    return (loop->blocks - 1) / (threads * chunks_per_thread) + 1;
}

static void size_next_chunk(stint *self) {
    uint64_t now = lp__rough_ns(), took = now - self->clock, chunk = self->chunk;
    self->clock = now;
    if (took < CHEAP_NS && self->largest_chunk < SMALL_CHUNK) {
        self->chunk = at_most(blocks_per_chunk(self->loop, 2), SMALL_CHUNK);
        self->is_timing = false;
        return;
    }
    if (took < CHUNK_NS)
        chunk *= took < CHUNK_NS / 8 ? 8 : 2;
    else if (took > 4 * CHUNK_NS)
        chunk = chunk * 2 * CHUNK_NS / took;
    self->chunk = at_most(chunk ? chunk : 1, self->largest_chunk);
}

/* Blocks from elsewhere in the loop may cost far more than our last. */
static void start_small(stint *self) {
    self->chunk = 1;
    self->is_timing = !self->loop->has_grain;
    if (self->is_timing)
        self->clock = lp__rough_ns();
}

static void run_blocks(stint *self, lp__blocks blocks) {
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
    } else if (self->piece) {
        LP_ATOMIC(size_t) *done = &self->piece->units_done;
        lp__store(done, lp__load(done, LP_RELAXED) + (end - begin), LP_RELAXED);
    } else {
        lp__fetch_add(&loop->stray_units, end - begin, LP_RELAXED);
    }
    if (self->is_timing)
        size_next_chunk(self);
}

static bool is_interrupted(const stint *self) {
    const lp__interrupt *interrupt = self->interrupt;
    const lp_task *task = &self->loop->task;
    if (!interrupt)
        return false;
    return (interrupt->for_urgent && task->entry.priority == LP_PRIORITY_NORMAL &&
            lp__ready_has_urgent(task->pool)) ||
           interrupt->wanted(interrupt->arg);
}

static size_t units_done_in(lp__piece *piece) {
    return piece ? lp__load(&piece->units_done, LP_RELAXED) : 0;
}

/* Only a thread that has claimed blocks gets a span. The loop waits for no other, so such a span
 * could outlast the loop. */
static void begin_span(stint *self) {
    self->units_before = units_done_in(self->piece);
    lp__span_begin(&self->span, &self->loop->task, LP_SPAN_LOOP);
}

/* Runs a piece's blocks from the front. False if interrupted; the ticket then covers the rest. */
static bool run_piece(stint *self, lp__piece *piece) {
    lp__blocks blocks;
    for (bool first = true; lp__share_take(&piece->share, first ? 1 : self->chunk, &blocks);
         first = false) {
        if (first) {
            advertise(self, piece);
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

/* Moves half of a piece's blocks into our own, and runs those. False if interrupted. */
static bool run_half_of(stint *self, lp__piece *victim) {
    lp__blocks blocks;
    if (!self->piece || self->piece == victim)
        return run_piece(self, victim);
    if (!lp__share_split(&victim->share, &blocks))
        return true;
    advertise(self, victim);
    lp__share_refill(&self->piece->share, blocks);
    return run_piece(self, self->piece);
}

static lp__entry *finish(lp__seat *seat, lp__loop *loop) {
    lp__task_conclude(&loop->task);
    return lp__task_finish(seat, &loop->task);
}

/* Even a member that saw no blocks must look again: another may have refilled its piece since, and
 * kept quiet because the loop was full. */
static void cease_to_be_member(const stint *self) {
    lp__fetch_sub(&self->loop->members, 1, LP_SEQ_CST);
    for (lp__piece *piece = &self->loop->first; piece; piece = lp__piece_next(piece))
        advertise(self, piece);
}

__attribute__((flatten)) static lp__entry *
take_part(lp__seat *seat, lp__piece *own, lp__piece *from, const lp__interrupt *interrupt) {
    lp__loop *loop = from->loop;
    stint self = {.seat = seat, .loop = loop, .piece = own, .interrupt = interrupt};
    if (!loop->has_grain)
        self.largest_chunk = blocks_per_chunk(loop, LEAST_CHUNKS_PER_THREAD);
    lp__frame frame;
    lp__frame_enter(&frame, seat, &loop->task, loop->caller);
    if (own)
        lp__runner_set(&own->runner, seat->number, &seat->deque);
    while (from && run_half_of(&self, from))
        from = lp__loop_richest(loop);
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
    if (own && lp__load(&own->share.ticket_out, LP_RELAXED))
        lp__task_retract(seat, &loop->task, &own->ticket);
    return finish(seat, loop);
}

lp__entry *lp__loop_start(lp__seat *seat, lp__loop *loop, const lp__interrupt *interrupt) {
    if (!loop->blocks || !loop->task.run.range || lp__task_is_stopped(&loop->task))
        return finish(seat, loop);
    lp__share_refill(&loop->first.share, (lp__blocks){0, loop->blocks});
    return take_part(seat, &loop->first, &loop->first, interrupt);
}

lp__entry *lp__loop_work(lp__seat *seat, lp__piece *from, const lp__interrupt *interrupt) {
    if (lp__share_size(&from->share) == 0 || !become_member(from->loop))
        return NULL;
    return take_part(seat, adopt(from) ? from : add_piece(from->loop), from, interrupt);
}

/* ---- lp_for ---- */

/* The parents come first, so that the caller is there to start the loop. It inherits their failure
 * like any task; the barrier only lets one wait help with all of them. */
static int await_parents(lp_pool *pool, const lp_task_options *options) {
    lp_task_options parents = {.after = options->after, .after_count = options->after_count};
    lp_task *barrier;
    int error = lp_submit(pool, NULL, NULL, &parents, &barrier);
    if (!error)
        error = lp__wait_related(barrier);
    lp_release(barrier);
    return error;
}

static int run_in_place(lp__seat *seat, lp_task *task) {
    lp__task_run(seat, task, NULL); /* it has no handle, so no children */
    if (!lp__node_is_finished(&task->node))
        lp__wait_related(task);
    int status = lp__task_status(task) ? lp__task_observe(task) : 0;
    lp__task_release(task);
    return status;
}

int lp_for_sized(lp_pool *pool, size_t count, lp_range_fn *run, void *arg,
                 const lp_task_options *options, size_t size) {
    lp_task_options scratch;
    int error = !run      ? LP_ERR_INVALID
                : options ? lp__task_options_read(&options, size, &scratch)
                          : 0;
    if (error)
        return error;
    lp__call call;
    if ((error = lp__call_begin(&pool, &call)))
        return error;
    lp__loop spare;
    lp_task *task;
    int status = options && options->after_count ? await_parents(pool, options) : 0;
    if (status == 0)
        status = lp__submit_in_place(pool, count, run, arg, options, &spare, &task);
    if (status == 0)
        status = run_in_place(call.visit.seat, task);
    lp__call_end(&call);
    return status;
}
