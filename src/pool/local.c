/* Storage for each thread. A thread takes the lowest free number in the process when it first asks
 * for any value, and gives it back when it ends. Each lp_local has a table by that number, in
 * segments that double in size and never move.
 *
 * Nothing here takes a lock, so a forked child has nothing to put right. The numbers of the threads
 * that it lacks stay taken, which keeps it off values that they may have been changing. */
#include "base/alloc.h"
#include "base/process.h"
#include "base/sized.h"
#include "queue/bitmap.h"

#include <pool/local.h>
#include <pthread.h>

#define FIRST_SEGMENT 8 /* cells */
#define SEGMENTS 14

_Static_assert(FIRST_SEGMENT *((1 << SEGMENTS) - 1) >= LP_MAX_LOCAL_THREADS, "each has a cell");

typedef LP_ATOMIC(void *) cell; /* NULL or a value; the holder of its number sets it */

struct lp_local {
    /* Each is set once, by the first thread that needs it. They count from 1, and the NULL at 0
     * sends a thread without a number down the slow path. */
    LP_ATOMIC(cell *) segments[1 + SEGMENTS];
    lp_local_options options; /* fixed */
};

typedef struct position {
    unsigned segment, offset;
} position;

/* An `init` that is running on this thread. */
typedef struct making {
    const lp_local *local;
    const struct making *outer;
} making;

static LP_THREAD_LOCAL position own_position;
static LP_THREAD_LOCAL const making *own_making;

/* ---- Thread numbers ---- */

static lp__bitmap numbers[LP_MAX_LOCAL_THREADS / 64];
static pthread_key_t thread_end_key; /* holds the number plus 1; fixed by create_key */
static bool has_thread_end_key;      /* fixed by create_key */

static size_t cells_in(unsigned segment) {
    return (size_t)FIRST_SEGMENT << (segment - 1);
}

static position position_of(size_t number) {
    unsigned segment = 64 - (unsigned)__builtin_clzll(number / FIRST_SEGMENT + 1);
    return (position){segment, (unsigned)(number + FIRST_SEGMENT - cells_in(segment))};
}

static void give_up_number(void *number_plus_1) {
    own_position = (position){0};
    lp__bitmap_release(numbers, (int)(intptr_t)number_plus_1 - 1);
}

static void create_key(void) {
    has_thread_end_key = pthread_key_create(&thread_end_key, give_up_number) == 0;
}

static int take_number(void) {
    int number = lp__bitmap_take(numbers, LP_MAX_LOCAL_THREADS);
    if (number < 0)
        return LP_ERR_LIMIT;
    if (pthread_setspecific(thread_end_key, (void *)(intptr_t)(number + 1)) != 0) {
        lp__bitmap_release(numbers, number);
        return LP_ERR_MEMORY;
    }
    own_position = position_of((size_t)number);
    return 0;
}

/* ---- Values ---- */

static cell *segment_at(lp_local *local, unsigned segment) {
    /* acquire: from ensure_segment. */
    return lp__load(&local->segments[segment], LP_ACQUIRE);
}

static cell *ensure_segment(lp_local *local, unsigned segment) {
    cell *other = segment_at(local, segment);
    cell *cells = other ? NULL : lp__alloc_zeroed(cells_in(segment) * sizeof *cells);
    /* acq_rel: releases to segment_at, and on failure acquires the winner's segment. */
    if (cells && lp__cas(&local->segments[segment], &other, cells, LP_ACQ_REL, LP_ACQUIRE))
        return cells;
    lp__free((void *)cells);
    return other;
}

static int make_value(lp_local *local, cell *home, void **out) {
    for (const making *outer = own_making; outer; outer = outer->outer)
        if (outer->local == local)
            return LP_ERR_DEADLOCK;
    const lp_local_options *options = &local->options;
    void *value = lp__alloc_zeroed((options->size + LP_CACHE_LINE - 1) & -(size_t)LP_CACHE_LINE);
    if (!value)
        return LP_ERR_MEMORY;
    const making self = {local, own_making};
    own_making = &self;
    int status = options->init ? options->init(options->arg, value) : 0;
    own_making = self.outer;
    if (status) {
        lp__free(value);
        return status;
    }
    lp__store(home, value, LP_RELEASE); /* release: to lp_local_next. */
    *out = value;
    return 0;
}

static LP_RARE int get_first(lp_local *local, void **out) {
    int error = own_position.segment ? 0 : take_number();
    if (error)
        return error;
    cell *cells = ensure_segment(local, own_position.segment);
    if (!cells)
        return LP_ERR_MEMORY;
    cell *home = &cells[own_position.offset];
    /* Taking the number has acquired what a thread that has ended left here. */
    return (*out = lp__load(home, LP_RELAXED)) ? 0 : make_value(local, home, out);
}

/* ---- The calls ---- */

int lp_local_create_sized(const lp_local_options *options, size_t size, lp_local **out) {
    if (!out)
        return LP_ERR_INVALID;
    *out = NULL;
    lp_local_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, size);
    if (error || (error = lp__process_prepare()))
        return error;
    if (!ours.size)
        return LP_ERR_INVALID;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    if (ours.size > SIZE_MAX / 2 || !has_thread_end_key)
        return LP_ERR_LIMIT;
    if (!(*out = lp__alloc_zeroed(sizeof **out)))
        return LP_ERR_MEMORY;
    (*out)->options = ours;
    return 0;
}

int lp_local_get(lp_local *local, void **out) {
    if (!out)
        return LP_ERR_INVALID;
    const position own = own_position;
    cell *cells = local ? segment_at(local, own.segment) : NULL;
    if ((*out = cells ? lp__load(&cells[own.offset], LP_RELAXED) : NULL))
        return 0;
    return local ? get_first(local, out) : LP_ERR_INVALID;
}

void *lp_local_next(lp_local *local, size_t *cursor) {
    while (local && cursor && *cursor < LP_MAX_LOCAL_THREADS) {
        position at = position_of(*cursor);
        cell *cells = segment_at(local, at.segment);
        *cursor += cells ? 1 : cells_in(at.segment) - at.offset;
        /* acquire: from make_value. */
        void *value = cells ? lp__load(&cells[at.offset], LP_ACQUIRE) : NULL;
        if (value)
            return value;
    }
    return NULL;
}

void lp_local_clear(lp_local *local) {
    size_t cursor = 0;
    for (void *value; (value = lp_local_next(local, &cursor));) {
        if (local->options.drop)
            local->options.drop(value);
        lp__free(value);
    }
    for (unsigned segment = 1; local && segment <= SEGMENTS; segment++) {
        lp__free((void *)segment_at(local, segment));
        lp__store(&local->segments[segment], NULL, LP_RELAXED);
    }
}

void lp_local_destroy(lp_local *local) {
    lp_local_clear(local);
    lp__free(local);
}
