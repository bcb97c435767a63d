#include "pool/loop/loop.h"

#include "base/hash.h"
#include "pool/loop/chunker.h"
#include "pool/loop/deal.h"
#include "pool/loop/loop_slot.h"
#include "pool/sched/background.h"
#include "pool/sched/credit.h"
#include "pool/sched/finish.h"
#include "pool/sched/injector.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"
#include "pool/task/track.h"

/* One thread's stay in a loop. It always has blocks that it has not counted off, so the loop cannot
 * end beneath it, and it needs no reference. */
typedef struct participant {
    lp__thread_state *thread;
    lp__loop *loop;
    const lp__interrupt *interrupt;
    lp__entry *urgent; /* what it has left the loop for */

    lp__workshare *share; /* NULL while it takes from the loop's own range */
    lp__range_slot *slot; /* NULL if it owns none */
    uint32_t cluster;
    lp__blocks in_cluster; /* the blocks that are counted off there */
    uint32_t uncounted;    /* of those */
    uint32_t done;         /* blocks to take off the loop's countdown */
    uint32_t blocks;       /* that it has run */
    size_t units;

    lp__chunker chunker;
    uint32_t trust; /* that the starter had in its memory of the loop */
    bool is_starter, was_quick, has_stolen;
} participant;

int lp__loop_check(size_t count, size_t grain) {
    return count && grain && (count - 1) / grain >= LP_MAX_BLOCKS ? LP_ERR_LIMIT : 0;
}

void lp__loop_init(lp__loop *loop, size_t count, const lp_task_options *options) {
    size_t grain = options->grain;
    loop->count = count;
    loop->block_size = grain ? grain : count / LP_MAX_BLOCKS + 1;
    loop->caller = NULL;
    loop->blocks =
        (uint32_t)(loop->block_size == 1 || !count ? count : (count - 1) / loop->block_size + 1);
    loop->concurrency = lp__at_most(options->concurrency, UINT32_MAX);
    loop->has_grain = grain != 0;
    loop->stays_on_caller = loop->starter_has_mode = false;
    lp__store(&loop->workshare, NULL, LP_RELAXED);
    lp__entry_init(&loop->entry, LP_ENTRY_LOOP, loop->task.entry.priority);
    lp__store(&loop->advert.is_queued, false, LP_RELAXED);
    lp__store(&loop->range.bounds, 0, LP_RELAXED);
    lp__store(&loop->members, 1, LP_RELAXED); /* whoever starts the loop */
    lp__store(&loop->countdown.left, loop->blocks, LP_RELAXED);
    lp__store(&loop->starters_units, 0, LP_RELAXED);
    lp__store(&loop->other_units, 0, LP_RELAXED);
    lp__loop_slots_init(loop);
    loop->final_units = 0;
}

/* ---- Telling short loops from long ones ---- */

#define QUICK_NS 1 /* remembered of a loop that was too quick to be timed */

static uintptr_t signature_of(const lp__loop *loop) {
    return (uintptr_t)loop->task.run.range ^ loop->count;
}

/* A renderer repeats its loops, so each thread remembers how long its last few were. */
static lp__loop_memory *memory_of(const participant *self) {
    size_t hash = lp__hash_address((void *)signature_of(self->loop));
    return &self->thread->past_loops[hash % LP_REMEMBERED_LOOPS];
}

/* In integers, since the caller may trap on inexact results. Times count up to 4 seconds. */
static uint64_t scaled(uint64_t ns, uint32_t times, uint32_t over) {
    return (uint64_t)lp__at_most(ns, UINT32_MAX) * times / over;
}

/* A single run may be chance, so the starter trusts this for longer each time that it is
 * confirmed. */
static void remember(const participant *self, uint64_t work_ns) {
    uint32_t trust = lp__at_most(4 * self->trust + 1, LP_MOST_TRUST);
    if (self->is_starter)
        *memory_of(self) = (lp__loop_memory){signature_of(self->loop), work_ns, trust, trust};
}

/* Returns what the whole loop takes at our pace so far. */
static uint64_t estimate(const participant *self, uint64_t spent_ns) {
    uint64_t work_ns = scaled(spent_ns, self->loop->blocks, self->blocks);
    remember(self, work_ns);
    return work_ns;
}

/* 0 if the loop must be measured again. */
static uint64_t recall(participant *self) {
    lp__loop_memory *memory = memory_of(self);
    if (memory->signature != signature_of(self->loop))
        return 0;
    self->trust = memory->trust;
    if (memory->uses_left--)
        return memory->work_ns;
    memory->signature = 0;
    return 0;
}

/* Inside a busy pool, a loop is left alone until a thief comes. */
static bool is_worth_dealing(const participant *self, uint64_t work_ns) {
    lp_pool *pool = self->thread->pool;
    if (work_ns < lp__dealing_ns(pool))
        return false;
    uint32_t sleepers = lp__load(&pool->idle.sleepers, LP_RELAXED);
    uint32_t workers = lp__load(&pool->workers, LP_RELAXED);
    if (sleepers + lp__working_cpus(pool) / 2 > workers) /* too few are awake */
        return work_ns >= LP_WAKING_NS;
    return self->thread->number >= LP_FIRST_EXTERNAL || lp__idle_searchers(&pool->idle) ||
           lp__ready_has_sleeper(pool);
}

static LP_RARE void deal_if_long(participant *self) {
    lp__loop *loop = self->loop;
    uint64_t work_ns = estimate(self, self->chunker.read_at - self->chunker.started_at);
    if (is_worth_dealing(self, scaled(work_ns, lp__range_size(&loop->range), loop->blocks)))
        lp__loop_deal(self->thread, self->loop);
}

/* ---- Claiming blocks ---- */

static void count_off(participant *self) {
    if (self->uncounted)
        self->done += lp__workshare_count_off(self->share, self->cluster, self->uncounted);
    self->uncounted = 0;
}

/* A slot has one owner at a time. Of the external threads, only one owns slot 0. */
static void take_own_slot(participant *self) {
    lp__thread_state *thread = self->thread;
    uint32_t number = lp__slot_number(thread), starter = self->loop->starter;
    if ((number == 0 &&
         thread->number != (starter < LP_FIRST_EXTERNAL ? LP_FIRST_EXTERNAL : starter)) ||
        number >= lp__workshare_width(self->share) || !lp__workshare_is_dealt(self->share))
        return;
    self->slot = &self->share->slots[number];
    lp__runner_set(&self->slot->runner, thread->number, &thread->deque);
}

/* The neighbours first: their blocks are next to ours, and so is their data. */
static lp__range_slot *find_victim(lp__thread_state *thread, lp__workshare *share) {
    uint32_t cluster = lp__slot_number(thread) / LP_CLUSTER_SLOTS * LP_CLUSTER_SLOTS;
    lp__range_slot *victim = lp__workshare_probe(share, cluster, 1, LP_CLUSTER_SLOTS);
    if (victim || lp__workshare_width(share) <= LP_CLUSTER_SLOTS)
        return victim;
    return lp__workshare_sample(share, thread->rounds[LP_PRIORITY_NORMAL]++);
}

/* A thread that has no block yet takes only one. It cannot know that its own slot is safe to
 * fill. */
static bool claim_first(lp__thread_state *thread, lp__workshare *share, lp__range_slot *seen,
                        lp__blocks *blocks) {
    uint32_t own = lp__slot_number(thread);
    if (own < lp__workshare_width(share) && lp__range_take(&share->slots[own].range, 1, blocks))
        return true;
    if (seen && lp__range_split(&seen->range, 1, blocks))
        return true;
    return (seen = find_victim(thread, share)) && lp__range_split(&seen->range, 1, blocks);
}

static LP_RARE bool steal(participant *self, lp__blocks *blocks) {
    uint64_t spent_ns = lp__rough_ns() - self->chunker.started_at;
    /* A short share is mostly overhead, which would make a tiny loop look long for good. */
    if (!self->has_stolen && spent_ns >= LP_LONG_SHARE_NS)
        estimate(self, spent_ns);
    self->has_stolen = true;
    for (lp__range_slot *victim; (victim = find_victim(self->thread, self->share));) {
        if (spent_ns < LP_PAYING_STEAL_NS && lp__range_size(&victim->range) * spent_ns <
                                                 (uint64_t)self->blocks * LP_PAYING_STEAL_NS) {
            self->thread->backoff.stolen_at = self->chunker.started_at;
            return false; /* at our pace, its owner is about to finish */
        }
        if (!lp__range_split(&victim->range, self->slot ? UINT32_MAX : self->chunker.size, blocks))
            continue;
        if (!self->slot)
            return true;
        lp__chunker_restart(&self->chunker);
        if (blocks->end - blocks->begin > 1) {
            lp__range_refill(&self->slot->range, (lp__blocks){blocks->begin + 1, blocks->end});
            blocks->end = blocks->begin + 1;
            lp__loop_advertise(self->thread, self->loop);
        }
        return true;
    }
    return false;
}

static bool claim_dealt(participant *self, lp__blocks *blocks) {
    if (!self->slot)
        take_own_slot(self);
    if (self->slot) {
        lp__range *own = &self->slot->range;
        uint32_t most = self->chunker.size;
        if (most > 1) /* the last chunks get smaller, so that the threads end together */
            most = lp__at_most(most, lp__range_size(own) / 2 + 1);
        if (lp__range_take(own, most, blocks))
            return true;
    }
    return steal(self, blocks);
}

/* ---- Running blocks ---- */

static LP_RARE void change_cluster(participant *self, uint32_t block) {
    count_off(self);
    self->cluster = lp__workshare_cluster(self->share, block);
    self->in_cluster = lp__workshare_dealt(self->share, self->cluster, LP_CLUSTER_SLOTS);
}

/* Returns the units that succeeded. */
static inline size_t run_blocks(participant *self, lp__loop *loop, lp__blocks blocks) {
    self->blocks += blocks.end - blocks.begin;
    if (lp__task_is_stopped(&loop->task)) {
        self->chunker.size = UINT32_MAX; /* only counting is left, */
        self->chunker.period = 0;        /* so the clock must not shrink the chunk again */
        return 0;
    }
    size_t begin = blocks.begin * loop->block_size;
    size_t end = blocks.end == loop->blocks ? loop->count : blocks.end * loop->block_size;
    int status = loop->task.run.range(loop->task.arg, begin, end);
    if (status == 0)
        return end - begin;
    lp__task_fail(&loop->task, status, 0, NULL);
    return 0;
}

static inline void note_progress(participant *self, LP_ATOMIC(size_t) *own, size_t units) {
    if (own)
        lp__store(own, lp__load(own, LP_RELAXED) + units, LP_RELAXED);
    else
        lp__fetch_add(&self->loop->other_units, units, LP_RELAXED);
    self->units += units;
}

/* True if the thread must leave. One that cannot, but is inside other background work, pauses. */
static LP_RARE bool give_way(participant *self) {
    /* A push raises no flag for a loop that has no room for others, and so has no entry. */
    const lp__loop *loop = self->loop;
    lp_pool *pool = self->thread->pool;
    bool may_be_full = loop->concurrency || loop->blocks == 1 || loop->stays_on_caller;
    if (may_be_full && !self->share ? !lp__foreground_work(pool, 1)
                                    : !lp__background_must_yield(pool))
        return false;
    if (self->interrupt && self->interrupt->for_urgent)
        return true;
    if (lp__frame_is_background(lp__own_frame->outer))
        lp__background_pause(self->thread);
    return false;
}

/* Only the thread that wins an urgent entry leaves for it. */
static bool is_interrupted(participant *self) {
    const lp__interrupt *interrupt = self->interrupt;
    unsigned priority = self->loop->task.entry.priority;
    if (priority == LP_PRIORITY_BACKGROUND && give_way(self))
        return true;
    if (!interrupt)
        return false;
    if (interrupt->for_urgent && priority != LP_PRIORITY_HIGH &&
        lp__ready_has_urgent(self->thread->pool) &&
        ((self->urgent = lp__injector_take_counted(self->thread, LP_PRIORITY_HIGH)) ||
         lp__find_dealt(self->thread, LP_URGENT_WORKSHARES, true)))
        return true;
    return interrupt->wanted(interrupt->arg);
}

/* Runs `*blocks` and what follows in the loop's own range. True if the loop has been dealt out, and
 * `*blocks` are the first from its workshare. */
static inline bool run_undealt(participant *self, lp__blocks *first) {
    lp__loop *loop = self->loop;
    LP_ATOMIC(size_t) *progress = self->is_starter ? &loop->starters_units : NULL;
    lp__blocks blocks = *first;
    bool stays;
    do {
        note_progress(self, progress, run_blocks(self, loop, blocks));
        if (lp__chunker_advance(&self->chunker) && lp__chunker_has_sample(&self->chunker))
            deal_if_long(self);
    } while ((stays = !is_interrupted(self)) &&
             lp__range_take(&loop->range, self->chunker.size, &blocks));
    self->done = self->blocks;
    if (!stays || !(self->share = lp__loop_workshare(loop))) {
        if (lp__chunker_skips_clock(&self->chunker) && !memory_of(self)->signature)
            remember(self, QUICK_NS);
        return false;
    }
    if (self->was_quick)
        memory_of(self)->signature = 0;
    lp__chunker_note_deal(&self->chunker);
    return claim_dealt(self, first);
}

LP_FLAT static LP_RARE void run_dealt(participant *self, lp__blocks blocks) {
    lp__loop *loop = self->loop;
    if (!self->slot)
        take_own_slot(self);
    do {
        if (blocks.begin < self->in_cluster.begin || blocks.begin >= self->in_cluster.end)
            change_cluster(self, blocks.begin);
        self->uncounted += blocks.end - blocks.begin;
        size_t units = run_blocks(self, loop, blocks);
        note_progress(self, self->slot ? &self->slot->units_done : NULL, units);
        lp__chunker_advance(&self->chunker);
    } while (!is_interrupted(self) && claim_dealt(self, &blocks));
}

static lp__entry *finish(lp__thread_state *thread, lp__loop *loop) {
    bool was_dealt = lp__loop_workshare(loop) != NULL;
    if (was_dealt) {
        lp__prefetch(&loop->task.node);
        /* The workshare's release orders this before the next loop's deal. */
        lp__fetch_and(&thread->pool->dealt, ~((uint64_t)1 << loop->workshare_number), LP_RELAXED);
    }
    if (lp__load(&loop->advert.is_queued, LP_RELAXED))
        lp__task_retract(thread, &loop->task, &loop->entry);
    lp__loop_slots_free(loop);
    lp__task_conclude(&loop->task);
    if (lp__load(&loop->task.status, LP_RELAXED) != 0)
        loop->final_units = lp__loop_units_done(loop);
    lp__entry *next = lp__task_finish(thread, &loop->task);
    if (was_dealt)
        lp__loop_undeal(loop);
    return next;
}

static lp__entry *leave(participant *self) {
    lp__loop *loop = self->loop;
    uint32_t blocks = loop->blocks;
    if (self->slot)
        lp__runner_clear(&self->slot->runner);
    if (loop->concurrency)
        lp__loop_cease_to_be_member(self->thread, loop);
    if (self->share) {
        if (lp__workshare_width(self->share) <= LP_CLUSTER_SLOTS) /* else few get that far */
            lp__prefetch(&loop->countdown);
        count_off(self);
    }
    if (self->done != blocks && !(self->done && lp__countdown_finish(&loop->countdown, self->done)))
        return self->urgent;
    lp__entry *next = finish(self->thread, loop);
    if (!self->urgent)
        return next;
    lp__ready_push_child(self->thread, next);
    return self->urgent;
}

/* `blocks` are the first, which the thread has claimed from `self->share` or the loop's range. */
LP_FLAT static lp__entry *take_part(participant *self, lp__blocks blocks) {
    lp__thread_state *thread = self->thread;
    lp_task *task = &self->loop->task;
    lp__credit_switch(thread, lp__group_of(task));
    lp__frame frame;
    lp__frame_enter(&frame, thread, task, self->loop->caller);
    if (self->is_starter)
        lp__runner_set(&task->runner, thread->number, &thread->deque);
    lp__span span;
    lp__task_span_begin(&span, task, LP_SPAN_LOOP);
    /* An enclosing or earlier task may have changed this thread's mode. */
    lp__float_mode mode = thread->float_mode;
    lp__float_mode outer_mode =
        self->is_starter && self->loop->starter_has_mode ? mode : lp__float_switch(mode);
    lp__chunker_start(&self->chunker, self->loop, self->share != NULL, self->was_quick);
    if (self->share || run_undealt(self, &blocks))
        run_dealt(self, blocks);
    if (outer_mode != mode)
        lp__float_set(outer_mode);
    if (task->flags & LP_IS_TRACKED)
        lp__span_end(&span, self->units);
    if (self->is_starter)
        lp__runner_clear(&task->runner);
    lp__loop_slot_release(self->loop, &frame);
    lp__frame_leave(&frame);
    return leave(self);
}

/* ---- The ways in ---- */

lp__entry *lp__loop_start(lp__thread_state *thread, lp__loop *loop, const lp__interrupt *interrupt,
                          lp__activity *activity) {
    if (!loop->blocks || !loop->task.run.range || lp__task_is_stopped(&loop->task))
        return finish(thread, loop);
    participant self = {.thread = thread, .loop = loop, .interrupt = interrupt, .is_starter = true};
    loop->starter = thread->number;
    if (loop->blocks > 1) {
        uint64_t work_ns = recall(&self);
        self.was_quick = work_ns == QUICK_NS;
        lp__loop_open(thread, loop, work_ns > QUICK_NS && is_worth_dealing(&self, work_ns));
    }
    if (activity) /* only now, since a follower may take a reference */
        lp__activity_begin(activity, activity->frame);
    return take_part(&self, (lp__blocks){0, 1});
}

static bool claim_held(participant *self, lp__blocks *blocks) {
    if (!(self->share = lp__loop_hold_workshare(self->loop)))
        return false;
    bool claimed = false;
    while (!claimed && lp__workshare_unclaimed(self->share, 1))
        claimed = claim_first(self->thread, self->share, NULL, blocks);
    lp__workshare_release(self->share);
    return claimed;
}

lp__entry *lp__loop_join(lp__thread_state *thread, lp__loop *loop, bool has_entry,
                         const lp__interrupt *interrupt) {
    participant self = {.thread = thread, .loop = loop, .interrupt = interrupt};
    lp__blocks blocks;
    /* Before the entry is queued again, or the last group's waiters would take it for theirs. */
    lp__credit_switch(thread, lp__group_of(&loop->task));
    if (has_entry)
        lp__advert_taken(&loop->advert);
    if ((has_entry && !lp__loop_has_room(loop, LP_EVERY_SLOT)) || !lp__loop_become_member(loop))
        return NULL;
    if (!lp__range_take(&loop->range, 1, &blocks) && !claim_held(&self, &blocks)) {
        /* Another member may have refilled its slot since, and kept quiet as the loop was full. */
        if (loop->concurrency)
            lp__loop_cease_to_be_member(thread, loop);
        return NULL;
    }
    if (has_entry && !lp__loop_deal(thread, loop))
        lp__loop_advertise(thread, loop);
    return take_part(&self, blocks);
}

lp__entry *lp__loop_join_found(lp__thread_state *thread, const lp__interrupt *interrupt) {
    participant self = {.thread = thread, .interrupt = interrupt, .share = thread->found.share};
    lp__blocks blocks;
    const char *likely = lp__load(&self.share->loop, LP_RELAXED);
    for (size_t at = 0; at < offsetof(lp__loop, entry); at += LP_CACHE_LINE)
        __builtin_prefetch(likely + at);
    if (!claim_first(thread, self.share, thread->found.slot, &blocks))
        return NULL;
    self.loop = lp__load(&self.share->loop, LP_RELAXED);
    return take_part(&self, blocks);
}
