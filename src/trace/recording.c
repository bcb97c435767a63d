#include "trace/recording.h"

#include "base/os/pages.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "base/process.h"
#include "queue/rundown.h"
#include "trace/format.h"
#include "trace/system.h"

#include <stdio.h>
#include <string.h>

#define FIRST_GPU_TRACK ((uint32_t)1 << 30)

static struct {
    alignas(LP_CACHE_LINE) lp__rundown users;
    LP_ATOMIC(uint64_t) reserved, dropped; /* written by threads that have entered `users` */

    /* Written under the control lock, while `users` is closed and nobody is inside. */
    alignas(LP_CACHE_LINE) lp__recording recording;
    unsigned generation;
} shared;

static LP_THREAD_LOCAL struct {
    uint32_t id;
    unsigned epoch, named_in;
} own;

uint32_t lp__own_thread_id(void) {
    if (!own.id || own.epoch != lp__fork_epoch) {
        own.id = lp__thread_id();
        own.epoch = lp__fork_epoch;
    }
    return own.id;
}

/* ---- Opening and closing ---- */

bool lp__recording_open(size_t size) {
    char *bytes = lp__map(size);
    if (!bytes)
        return false;
    shared.recording = (lp__recording){.bytes = bytes, .size = size, .start_ns = lp__now_ns()};
    shared.generation++;
    lp__store(&shared.reserved, 0, LP_RELAXED);
    lp__store(&shared.dropped, 0, LP_RELAXED);
    lp__rundown_open(&shared.users);
    return true;
}

lp__recording lp__recording_close(void) {
    while (!lp__rundown_close(&shared.users))
        lp__thread_nap();
    lp__recording recording = shared.recording;
    recording.end_ns = lp__now_ns();
    recording.dropped = lp__load(&shared.dropped, LP_RELAXED);
    return recording;
}

void lp__recording_forked(void) {
    if (lp__exchange(&shared.users.word, 0, LP_RELAXED) & LP_RUNDOWN_OPEN)
        lp__pages_unmap(shared.recording.bytes, shared.recording.size);
}

/* ---- Records ---- */

/* Returns a record that is zeroed but for its head. Once one does not fit, no later one does. */
static void *reserve(lp__record_type type, uint32_t track, size_t size) {
    size = (size + 7) & ~(size_t)7;
    uint64_t at = lp__fetch_add(&shared.reserved, size, LP_RELAXED);
    if (at + size > shared.recording.size) {
        lp__fetch_add(&shared.dropped, type != LP_RECORD_TRACK, LP_RELAXED);
        return NULL;
    }
    lp__record_head *head = (void *)(shared.recording.bytes + at);
    *head = (lp__record_head){.size = (uint16_t)size, .type = (uint8_t)type, .track = track};
    return head;
}

static void name_track(uint32_t id, const char *prefix, const char *name) {
    size_t size = strlen(prefix) + strlen(name) + 1;
    lp__track_record *record = reserve(LP_RECORD_TRACK, id, sizeof *record + size);
    if (record)
        (void)snprintf(record->name, size, "%s%s", prefix, name);
}

static uint32_t thread_track(void) {
    if (own.named_in != shared.generation) {
        own.named_in = shared.generation;
        char name[LP_THREAD_NAME_SIZE];
        lp__thread_get_name(name);
        name_track(lp__own_thread_id(), strncmp(name, "lp-", 3) == 0 ? "" : "caller ", name);
    }
    return lp__own_thread_id();
}

static uint32_t gpu_track(lp__trace_track *track) {
    static LP_ATOMIC(uint32_t) handed_out;
    if (!track->id)
        track->id = FIRST_GPU_TRACK + lp__fetch_add(&handed_out, 1, LP_RELAXED);
    if (track->named_in != shared.generation) {
        track->named_in = shared.generation;
        name_track(track->id, "", track->name);
    }
    return track->id;
}

lp__open_span lp__record_span(const lp__span_facts *facts) {
    if (!lp__rundown_enter(&shared.users))
        return (lp__open_span){0};
    size_t label_size = strlen(facts->label) + 1, name_size = strlen(facts->name) + 1;
    lp__span_record *record =
        reserve(LP_RECORD_SPAN, facts->track ? gpu_track(facts->track) : thread_track(),
                offsetof(lp__span_record, text) + label_size + name_size);
    if (record) {
        record->head.kind = (uint8_t)facts->kind;
        record->task = facts->task;
        record->status = facts->status;
        memcpy(record->text, facts->label, label_size);
        memcpy(record->text + label_size, facts->name, name_size);
        record->start_ns = facts->start_ns ? facts->start_ns : lp__now_ns();
        record->end_ns = facts->end_ns;
    }
    lp__open_span span = {record, shared.generation};
    lp__rundown_leave(&shared.users);
    return span;
}

void lp__record_span_end(lp__open_span span, uint64_t units, int status) {
    if (!span.record || !lp__rundown_enter(&shared.users))
        return;
    if (span.generation == shared.generation) {
        span.record->end_ns = lp__now_ns();
        span.record->units = units;
        span.record->status = status;
    }
    lp__rundown_leave(&shared.users);
}

void lp__record_edge(uint64_t parent, uint64_t child) {
    if (!lp__rundown_enter(&shared.users))
        return;
    lp__edge_record *record = reserve(LP_RECORD_EDGE, 0, sizeof *record);
    if (record) {
        record->parent = parent;
        record->child = child;
    }
    lp__rundown_leave(&shared.users);
}
