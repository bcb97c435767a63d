#include "cuda/memory/history.h"

#include "base/alloc.h"
#include "pool/layer.h"

#include <string.h>

enum { FIRST_CAPACITY = 8 };

static bool is_full(const lp__history *history) {
    return history->count == history->capacity;
}

static bool is_finished(const lp__sequence *sequence, lp_task *task) {
    return !task || (!sequence->is_step && lp_task_state(task) == LP_STATE_FINISHED);
}

/* Forgets the finished readers, and grows unless that has freed half of the room. So a buffer that
 * is only ever read holds no more handles than twice the most readers that were unfinished. */
static bool make_room(lp__history *history, lp__sequence *sequence) {
    size_t kept = 0;
    for (size_t i = 0; i < history->count; i++) {
        lp_task *reader = history->readers[i];
        if (is_finished(sequence, reader))
            sequence->held[sequence->held_count++] = reader;
        else
            history->readers[kept++] = reader;
    }
    history->count = kept;
    if (kept < history->capacity / 2)
        return true;
    size_t capacity = history->capacity ? 2 * history->capacity : FIRST_CAPACITY;
    lp_task **readers = lp__alloc(capacity * sizeof(lp_task *));
    if (!readers)
        return false;
    if (kept)
        memcpy(readers, history->readers, kept * sizeof(lp_task *));
    lp__free(history->readers);
    history->readers = readers;
    history->capacity = capacity;
    return true;
}

/* A plan's runs pass no failure to each other, so that it stays usable. */
static bool inherits_failure(const lp__sequence *sequence, const lp__access *access) {
    return access->reads && !(sequence->author && access->history->author == sequence->author);
}

/* In a plan every edge passes a failure on, so the readers stand for the writer that they follow.
 */
static bool is_writer_implied(const lp__sequence *sequence, const lp__access *access) {
    return sequence->is_step && access->writes && access->history->count > 0;
}

/* The extra handle keeps lp__sequence_commit from giving up the last one. */
static void hold(lp__sequence *sequence, lp_task *task) {
    lp_retain(task);
    sequence->held[sequence->held_count++] = task;
}

static lp_task **add_order_only(lp__sequence *sequence, const lp__access *access, lp_task **end) {
    const lp__history *history = access->history;
    for (size_t i = 0; access->writes && i < history->count; i++) {
        hold(sequence, history->readers[i]);
        if (!is_finished(sequence, history->readers[i]))
            *end++ = history->readers[i];
    }
    if (!inherits_failure(sequence, access) && !is_finished(sequence, history->writer) &&
        !is_writer_implied(sequence, access))
        *end++ = history->writer;
    return end;
}

static void list_parents(lp__sequence *sequence, lp_task **after) {
    lp_task **end = after;
    for (size_t i = 0; i < sequence->access_count; i++)
        end = add_order_only(sequence, &sequence->accesses[i], end);
    sequence->order_only += (size_t)(end - after);
    for (size_t i = 0; i < sequence->after_count; i++)
        *end++ = sequence->after[i];
    for (size_t i = 0; i < sequence->access_count; i++) {
        const lp__access *access = &sequence->accesses[i];
        lp_task *writer = access->history->writer;
        if (!writer)
            continue;
        hold(sequence, writer);
        if (inherits_failure(sequence, access) && !is_writer_implied(sequence, access))
            *end++ = writer;
    }
    sequence->after = after;
    sequence->after_count = (size_t)(end - after);
}

int lp__sequence_begin(lp__sequence *sequence, const lp__access *accesses, size_t count) {
    sequence->accesses = accesses;
    sequence->access_count = count;
    size_t most = 1;
    for (size_t i = 0; i < sequence->access_count; i++) {
        const lp__access *access = &sequence->accesses[i];
        most += 1 + (access->writes || is_full(access->history) ? access->history->count : 0);
    }
    sequence->size = (2 * most + sequence->after_count) * sizeof(lp_task *);
    sequence->held = lp__scratch_new(sequence->size);
    if (!sequence->held)
        return LP_ERR_MEMORY;
    for (size_t i = 0; i < sequence->access_count; i++) {
        const lp__access *access = &sequence->accesses[i];
        if (!access->writes && is_full(access->history) && !make_room(access->history, sequence))
            return LP_ERR_MEMORY;
    }
    list_parents(sequence, sequence->held + most);
    return sequence->after_count > LP_MAX_PARENTS ? LP_ERR_LIMIT : 0;
}

static void forget_users(lp__history *history) {
    while (history->count > 0)
        lp_release(history->readers[--history->count]);
    lp_release(history->writer);
}

void lp__sequence_commit(const lp__sequence *sequence, lp_task *task) {
    for (size_t i = 0; i < sequence->access_count; i++) {
        lp__history *history = sequence->accesses[i].history;
        lp_retain(task);
        if (sequence->accesses[i].writes) {
            forget_users(history);
            history->writer = task;
            history->author = sequence->author;
        } else {
            history->readers[history->count++] = task;
        }
    }
}

void lp__sequence_end(lp__sequence *sequence) {
    for (size_t i = 0; i < sequence->held_count; i++)
        lp_release(sequence->held[i]);
    if (sequence->held)
        lp__scratch_free(sequence->held, sequence->size);
}

void lp__history_clear(lp__history *history) {
    lp__history old = *history;
    *history = (lp__history){0};
    forget_users(&old);
    lp__free(old.readers);
}
