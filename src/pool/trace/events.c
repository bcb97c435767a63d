/* The recording: one mapping, from which threads reserve records until it is full.
 *
 * A thread touches it only between enter() and leave(), where it takes no lock and runs no user
 * code. So closing waits for no task. A span is recorded when it begins, and gets its end later if
 * the same recording is still open. */
#include "pool/trace/parts.h"
#include "pool/trace/system.h"

#include <string.h>

#define OPEN ((uint64_t)1 << 63)
#define FIRST_GPU_TRACK ((uint32_t)1 << 30)

static struct {
    /* OPEN, and the number of threads inside. */
    alignas(LP_CACHE_LINE) LP_ATOMIC(uint64_t) door;
    LP_ATOMIC(uint64_t) reserved, dropped; /* threads inside */

    /* Written under the control lock, while the door is shut and nobody is inside. */
    alignas(LP_CACHE_LINE) lp__recording recording;
    unsigned generation;
} shared;

static _Thread_local struct {
    uint32_t id;
    unsigned epoch, named_in;
} own __attribute__((tls_model("initial-exec")));

uint32_t lp__own_thread_id(void) {
    if (!own.id || own.epoch != lp__epoch) {
        own.id = lp__thread_id();
        own.epoch = lp__epoch;
    }
    return own.id;
}

/* ---- Opening and closing ---- */

static bool enter(void) {
    uint64_t door = lp__load(&shared.door, LP_RELAXED);
    /* acquire: from lp__recording_open. */
    while (door & OPEN && !lp__cas(&shared.door, &door, door + 1, LP_ACQUIRE, LP_RELAXED)) {
    }
    return (door & OPEN) != 0;
}

static void leave(void) {
    /* release: to lp__recording_close. */
    lp__fetch_sub(&shared.door, 1, LP_RELEASE);
}

bool lp__recording_open(size_t size) {
    char *bytes = lp__map(size);
    if (!bytes)
        return false;
    shared.recording = (lp__recording){.bytes = bytes, .size = size, .start_ns = lp__now_ns()};
    shared.generation++;
    lp__store(&shared.reserved, 0, LP_RELAXED);
    lp__store(&shared.dropped, 0, LP_RELAXED);
    /* release: to enter. */
    lp__store(&shared.door, OPEN, LP_RELEASE);
    return true;
}

lp__recording lp__recording_close(void) {
    lp__fetch_and(&shared.door, ~OPEN, LP_RELAXED);
    /* acquire: from leave. */
    while (lp__load(&shared.door, LP_ACQUIRE) != 0)
        lp__thread_yield();
    lp__recording recording = shared.recording;
    recording.end_ns = lp__now_ns();
    recording.dropped = lp__load(&shared.dropped, LP_RELAXED);
    return recording;
}

void lp__recording_forked(void) {
    if (lp__exchange(&shared.door, 0, LP_RELAXED) & OPEN)
        lp__pages_unmap(shared.recording.bytes, shared.recording.size);
}

/* ---- Records ---- */

/* Zeroed but for its head. Once one record has not fitted, no later one does. */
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

static uint32_t gpu_track(lp__track *track) {
    static LP_ATOMIC(uint32_t) handed_out;
    if (!track->id)
        track->id = FIRST_GPU_TRACK + lp__fetch_add(&handed_out, 1, LP_RELAXED);
    if (track->named_in != shared.generation) {
        track->named_in = shared.generation;
        name_track(track->id, "", track->name);
    }
    return track->id;
}

static int status_of(lp_task *task) {
    return task ? lp__load(&task->status, LP_RELAXED) : 0;
}

/* A `start_ns` of 0 is now. */
void lp__record_span(lp__span *span, lp__track *track, lp_task *task, lp__span_kind kind,
                     uint64_t start_ns, uint64_t end_ns) {
    if (!enter())
        return;
    const char *label = task ? lp__notes_of(task)->label : "lp_join";
    const char *name = task && lp__extras_of(task)->name ? lp__extras_of(task)->name : "";
    size_t label_size = strlen(label) + 1, name_size = strlen(name) + 1;
    lp__span_record *record = reserve(LP_RECORD_SPAN, track ? gpu_track(track) : thread_track(),
                                      offsetof(lp__span_record, text) + label_size + name_size);
    if (record) {
        record->head.kind = (uint8_t)kind;
        record->task = lp__task_number(task);
        record->status = status_of(task);
        memcpy(record->text, label, label_size);
        memcpy(record->text + label_size, name, name_size);
        record->start_ns = start_ns ? start_ns : lp__now_ns();
        record->end_ns = end_ns;
    }
    span->record = record;
    span->generation = shared.generation;
    leave();
}

void lp__record_span_end(const lp__span *span, uint64_t units) {
    lp__span_record *record = span->record;
    if (!record || !enter())
        return;
    if (span->generation == shared.generation) {
        record->end_ns = lp__now_ns();
        record->units = units;
        record->status = status_of(span->task);
    }
    leave();
}

void lp__record_edge(uint64_t parent, uint64_t child) {
    if (!enter())
        return;
    lp__edge_record *record = reserve(LP_RECORD_EDGE, 0, sizeof *record);
    if (record) {
        record->parent = parent;
        record->child = child;
    }
    leave();
}
