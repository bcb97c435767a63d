/* How many blocks a thread claims at once. A chunk cannot be stolen, so it starts at one block,
 * grows by the clock, and has a bound that limits what a wrong guess can cost. */
#pragma once

#include "pool/sched/state.h"

typedef struct lp__chunker {
    uint32_t size, largest;         /* in blocks */
    uint32_t period, until_reading; /* in chunks; 0 if the clock is not needed */
    uint64_t started_at, read_at;
    uint32_t call_ns;     /* what a call costs apart from its units, or 0 if that is not known */
    uint32_t least_ns;    /* of the slow chunks */
    uint16_t slow_chunks; /* too slow to grow, since the last trial */
    bool is_dealt;
} lp__chunker;

static inline uint32_t lp__at_most(uint64_t value, uint32_t limit) {
    return value < limit ? (uint32_t)value : limit;
}

/* For blocks from elsewhere in the loop, which may cost far more than the last. */
static inline void lp__chunker_restart(lp__chunker *self) {
    self->size = 1;
    self->slow_chunks = 0;
    self->period = self->until_reading = !self->is_dealt || self->largest > 1;
    if (self->period)
        self->read_at = lp__rough_ns();
}

/* `was_quick` says that the last run of this loop came to skip the clock, so this one starts so. */
static inline void lp__chunker_start(lp__chunker *self, const lp__loop *loop, bool is_dealt,
                                     bool was_quick) {
    uint32_t chunks = lp__working_cpus(loop->task.pool) * LP_CHUNKS_PER_THREAD;
    uint32_t part = loop->blocks > chunks * LP_SMALL_CHUNK ? loop->blocks / chunks : 0;
    uint32_t small = lp__at_most(loop->blocks / LP_SMALL_CHUNK, LP_SMALL_CHUNK);
    self->largest = loop->has_grain || !(part | small) ? 1 : part > small ? part : small;
    self->is_dealt = is_dealt;
    if (was_quick) {
        self->size = self->largest;
        self->period = 0;
        return;
    }
    lp__chunker_restart(self);
    self->started_at = self->read_at;
}

static inline void lp__chunker_note_deal(lp__chunker *self) {
    self->is_dealt = true;
    if (!self->started_at) { /* it was not quick after all */
        lp__chunker_restart(self);
        self->started_at = self->read_at = lp__rough_ns();
    }
    self->period = self->until_reading = self->largest > 1;
}

/* A chunk may be slow for what each call costs, and must then grow all the same. So now and then a
 * trial doubles it, and shows whether that doubles its time. True if the next chunk is a trial. */
static inline bool lp__chunker_tries_more(lp__chunker *self, uint64_t took) {
    if (!self->slow_chunks || took < self->least_ns)
        self->least_ns = lp__at_most(took, LP_DEAREST_CALL_NS);
    if (++self->slow_chunks < LP_CHUNKS_PER_TRIAL)
        return false;
    if (self->least_ns < LP_DEAREST_CALL_NS && self->size <= self->largest / 2)
        return true;
    self->slow_chunks = 0;
    return false;
}

static inline void lp__chunker_end_trial(lp__chunker *self, uint64_t took) {
    self->slow_chunks = 0;
    if (took < self->least_ns + self->least_ns / 2)
        self->call_ns = self->least_ns;
}

/* After each chunk; true if it read the clock. Small chunks of a loop that runs alone may be
 * quicker than reading the clock; if they turn slow, a thief deals the rest. */
static inline bool lp__chunker_advance(lp__chunker *self) {
    if (!self->period || --self->until_reading)
        return false;
    uint64_t now = lp__rough_ns(), size = self->size, took = now - self->read_at;
    took = self->period > 1 ? took / LP_UNTIMED_CHUNKS : took;
    self->read_at = now;
    bool is_quick = took < LP_CHUNK_NS / 8;
    if (self->slow_chunks == LP_CHUNKS_PER_TRIAL)
        lp__chunker_end_trial(self, took);
    uint64_t target = LP_CHUNK_NS + (uint64_t)LP_CALLS_PER_CHUNK * self->call_ns;
    if (took < target || lp__chunker_tries_more(self, took))
        size *= is_quick ? 8 : 2;
    else if (took > 4 * target)
        size = size * 2 * target / took;
    self->size = lp__at_most(size ? size : 1, self->largest);
    bool skips = is_quick && !self->is_dealt && self->size == self->largest &&
                 self->largest <= 2 * LP_SMALL_CHUNK;
    self->period = self->until_reading = skips ? LP_UNTIMED_CHUNKS : 1;
    return true;
}

static inline bool lp__chunker_skips_clock(const lp__chunker *self) {
    return self->period == LP_UNTIMED_CHUNKS;
}

/* Whether the last reading was long enough after the start to tell the pace. */
static inline bool lp__chunker_has_sample(const lp__chunker *self) {
    return self->read_at - self->started_at >= LP_SAMPLE_NS;
}
