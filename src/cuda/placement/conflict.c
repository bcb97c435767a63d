#include "cuda/placement/conflict.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/log.h"
#include "cuda/memory/buffer.h"

#include <stdio.h>

enum { MAX_DESCRIPTION = 200, MAX_TEXT = 1024 };

char *lp__conflict_text(lp_cuda_buffer *buffer, const lp__job *first, const lp__job *second) {
    char *text = buffer->conflict_reported ? NULL : lp__alloc(MAX_TEXT);
    if (!text)
        return NULL;
    buffer->conflict_reported = true;
    char one[MAX_DESCRIPTION], other[MAX_DESCRIPTION];
    lp__job_describe(first, one, sizeof one);
    lp__job_describe(second, other, sizeof other);
    (void)snprintf(text, MAX_TEXT,
                   "buffer \"%.200s\" is used by %s and by %s in no order, and one of them writes "
                   "it. Put one after the other, or create the buffer as `ordered`",
                   buffer->name, one, other);
    return text;
}

/* A walk over a job's unretired ancestors, from the newest. It marks those that it has found. */
typedef struct ancestry {
    const lp__job *job;
    lp__list_link *next; /* in the flight list */
    uint32_t mark;       /* 0 until the walk starts */
    bool incomplete;     /* it has met a job that was seen done before its own parents */
} ancestry;

static void mark_parents(ancestry *walk, const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++) {
        lp__job *parent = job->parents[i];
        parent->mark = walk->mark;
        walk->incomplete |= parent->stage == LP_JOB_RETIRED && !parent->finishing;
    }
}

/* Children come after their parents in the flight list, so one pass backwards finds them all. */
static bool may_be_ancestor(ancestry *walk, const lp__job *other) {
    if (walk->mark == 0) {
        lp_cuda *cuda = walk->job->cuda;
        cuda->last_mark = cuda->last_mark % UINT32_MAX + 1;
        *walk = (ancestry){walk->job, cuda->shared.flight.last, cuda->last_mark, false};
        mark_parents(walk, walk->job);
    }
    for (; walk->next && other->mark != walk->mark; walk->next = walk->next->previous) {
        const lp__job *job = LP_CONTAINER(walk->next, lp__job, flight);
        if (job->mark == walk->mark)
            mark_parents(walk, job);
    }
    return other->mark == walk->mark || walk->incomplete;
}

static void compare(ancestry *walk, const lp__claim *earlier) {
    const lp__job *job = walk->job, *other = earlier->job;
    if (job->needs->conflict || other->will_fail || other->needs->exports != job->needs->exports)
        return;
    if (!may_be_ancestor(walk, other))
        job->needs->conflict = lp__conflict_text(earlier->buffer, other, job);
}

static void remove_reader(lp__claim *claim) {
    lp__list_remove(&claim->buffer->live_readers, &claim->live);
    claim->is_live_reader = false;
}

/* Later users need only be compared with a writer, which stands for all those before it. */
static void add_user(ancestry *walk, lp__claim *claim) {
    lp_cuda_buffer *buffer = claim->buffer;
    if (buffer->live_writer)
        compare(walk, buffer->live_writer);
    if (!claim->writes) {
        lp__list_append(&buffer->live_readers, &claim->live);
        claim->is_live_reader = true;
        return;
    }
    while (buffer->live_readers.last) {
        lp__claim *reader = LP_CONTAINER(buffer->live_readers.last, lp__claim, live);
        compare(walk, reader);
        remove_reader(reader);
    }
    buffer->live_writer = claim;
}

void lp__conflicts_begin(lp__job *job) {
    lp__needs *needs = job->needs;
    if (needs->is_live || job->will_fail)
        return;
    needs->is_live = true;
    needs->exports = lp__load(&job->cuda->exports, LP_RELAXED);
    ancestry walk = {.job = job};
    for (lp__claim *claim = needs->claims; claim < needs->claims + needs->claim_count; claim++)
        if (!claim->buffer->ordered && !claim->buffer->conflict_reported)
            add_user(&walk, claim);
}

void lp__conflicts_end(lp__job *job) {
    lp__needs *needs = job->needs;
    for (lp__claim *claim = needs->claims; claim < needs->claims + needs->claim_count; claim++) {
        if (claim->is_live_reader)
            remove_reader(claim);
        if (claim->buffer->live_writer == claim)
            claim->buffer->live_writer = NULL;
    }
}

void lp__conflicts_report(lp__job *job) {
    char *text = job->needs->conflict;
    if (!text)
        return;
    job->needs->conflict = NULL;
    pthread_mutex_unlock(&job->cuda->shared.lock);
    lp__log("%s", text);
    lp__free(text);
    pthread_mutex_lock(&job->cuda->shared.lock);
}
