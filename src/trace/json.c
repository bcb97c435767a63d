#include "trace/json.h"

#include "base/alloc.h"
#include "trace/escape.h"
#include "trace/format.h"
#include "trace/system.h"

#include <errno.h>
#include <inttypes.h>
#include <pool/pool.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_PUT (LP_ESCAPED_SIZE(LP_MAX_NAME) + 256)

/* A viewer ties an arrow to the span that encloses its time, so each span needs an inside. */
#define SHORTEST_SPAN_NS 2

/* It buffers by itself, because a forked child would flush a stdio buffer again. */
typedef struct writer {
    const lp__recording *recording;
    int file, error;
    uint32_t process;
    size_t used;
    char buffer[8 * LONGEST_PUT];
    char escaped[LP_ESCAPED_SIZE(LP_MAX_NAME)];
} writer;

static void flush(writer *self) {
    if (!self->error)
        self->error = lp__trace_file_write(self->file, self->buffer, self->used);
    self->used = 0;
}

__attribute__((format(printf, 2, 3))) static void put(writer *self, const char *format, ...) {
    if (sizeof self->buffer - self->used < LONGEST_PUT)
        flush(self);
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after another file */
    self->used += (size_t)vsnprintf(self->buffer + self->used, LONGEST_PUT, format, arguments);
    va_end(arguments);
}

static void put_text(writer *self, const char *before, const char *text) {
    put(self, "%s\"%s\"", before, lp__escape(self->escaped, text, LP_SYNTAX_JSON));
}

/* Writes microseconds. It prints integers, since %f would follow the host's locale. */
static void put_time(writer *self, const char *key, uint64_t ns) {
    put(self, ",\"%s\":%" PRIu64 ".%03u", key, ns / 1000, (unsigned)(ns % 1000));
}

static void begin_event(writer *self, char phase, uint32_t track, uint64_t ns) {
    uint64_t origin = self->recording->start_ns;
    put(self, ",\n{\"ph\":\"%c\",\"pid\":%" PRIu32 ",\"tid\":%" PRIu32, phase, self->process,
        track);
    put_time(self, "ts", ns > origin ? ns - origin : 0);
}

/* ---- Spans and tracks ---- */

/* The record after `record`, or the first if that is NULL. Returns NULL at the end. */
static const lp__record_head *next_record(const lp__recording *recording,
                                          const lp__record_head *record) {
    size_t at = record ? (size_t)((const char *)record - recording->bytes) + record->size : 0;
    if (at + sizeof *record > recording->size)
        return NULL;
    record = (const void *)(recording->bytes + at);
    return record->size ? record : NULL;
}

static uint64_t start_of(const writer *self, const lp__span_record *span) {
    return span->start_ns > self->recording->start_ns ? span->start_ns : self->recording->start_ns;
}

static uint64_t end_of(const writer *self, const lp__span_record *span) {
    uint64_t end = span->end_ns ? span->end_ns : self->recording->end_ns;
    uint64_t earliest = start_of(self, span) + SHORTEST_SPAN_NS;
    return end > earliest ? end : earliest;
}

static void put_span(writer *self, const lp__span_record *span) {
    static const char *const categories[] = {
        [LP_SPAN_TASK] = "task",   [LP_SPAN_LOOP] = "loop",       [LP_SPAN_JOIN] = "join",
        [LP_SPAN_START] = "start", [LP_SPAN_CLEANUP] = "cleanup", [LP_SPAN_END] = "end",
        [LP_SPAN_IO] = "io",       [LP_SPAN_GPU] = "gpu"};
    const char *label = span->text, *name = label + strlen(label) + 1;
    begin_event(self, 'X', span->head.track, start_of(self, span));
    put_time(self, "dur", end_of(self, span) - start_of(self, span));
    put_text(self, ",\"name\":", *name ? name : label);
    put(self, ",\"cat\":\"%s\"", categories[span->head.kind]);
    put_text(self, ",\"args\":{\"what\":", label);
    if (span->task)
        put(self, ",\"task\":%" PRIu64, span->task);
    if (span->head.kind == LP_SPAN_LOOP && span->end_ns)
        put(self, ",\"units\":%" PRIu64, span->units);
    if (span->status)
        put(self, ",\"status\":%d", span->status);
    put(self, "%s}}", span->end_ns ? "" : ",\"unfinished\":true");
}

static void put_track(writer *self, const lp__track_record *track) {
    begin_event(self, 'M', track->head.track, 0);
    put_text(self, ",\"name\":\"thread_name\",\"args\":{\"name\":", track->name);
    put(self, "}}");
}

/* ---- Arrows ---- */

/* The spans, in the order of their tasks. */
typedef struct span_index {
    const lp__span_record **spans;
    size_t count;
} span_index;

static int compare_spans(const void *left, const void *right) {
    const lp__span_record *a = *(const lp__span_record *const *)left;
    const lp__span_record *b = *(const lp__span_record *const *)right;
    if (a->task != b->task)
        return a->task < b->task ? -1 : 1;
    return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

/* The place of the first span whose task has this number or a higher one. */
static size_t place_of(const span_index *index, uint64_t task) {
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->spans[middle]->task < task)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Sorts by start, then puts in each place the span that ends last among its task's so far. So a
 * task's first place has its first span to start, and its last place its last to end. */
static void sort_spans(const writer *self, span_index *index) {
    const lp__span_record **spans = index->spans, *last = NULL;
    qsort((void *)spans, index->count, sizeof(const void *), compare_spans);
    for (size_t i = 0; i < index->count; i++) {
        if (!last || last->task != spans[i]->task || end_of(self, spans[i]) > end_of(self, last))
            last = spans[i];
        spans[i] = last;
    }
}

static void put_arrow_end(writer *self, char phase, const lp__span_record *span, uint64_t ns,
                          size_t id) {
    begin_event(self, phase, span->head.track, ns);
    put(self, ",\"name\":\"after\",\"cat\":\"dependency\",\"id\":%zu%s}", id,
        phase == 'f' ? ",\"bp\":\"e\"" : "");
}

/* From the end of the parent's last span to the start of the child's first. GPU spans can overlap,
 * and an arrow must not point back in time. */
static void put_arrow(writer *self, const span_index *index, const lp__edge_record *edge,
                      size_t id) {
    size_t past_parent = place_of(index, edge->parent + 1), at = place_of(index, edge->child);
    if (past_parent == 0 || at == index->count)
        return;
    const lp__span_record *parent = index->spans[past_parent - 1], *child = index->spans[at];
    if (parent->task != edge->parent || child->task != edge->child)
        return;
    uint64_t from = end_of(self, parent) - 1, to = start_of(self, child) + 1;
    if (from > to)
        from = start_of(self, parent) + 1;
    if (from > to)
        to = from;
    if (to >= end_of(self, child))
        return;
    put_arrow_end(self, 's', parent, from, id);
    put_arrow_end(self, 'f', child, to, id);
}

/* False if out of memory. */
static bool put_arrows(writer *self, size_t span_count) {
    span_index index = {lp__alloc(span_count * sizeof(const void *)), 0};
    if (!index.spans)
        return false;
    for (const lp__record_head *record = NULL; (record = next_record(self->recording, record));)
        if (record->type == LP_RECORD_SPAN)
            index.spans[index.count++] = (const void *)record;
    sort_spans(self, &index);
    size_t id = 0;
    for (const lp__record_head *record = NULL; (record = next_record(self->recording, record));)
        if (record->type == LP_RECORD_EDGE)
            put_arrow(self, &index, (const void *)record, ++id);
    lp__free((void *)index.spans);
    return true;
}

/* ---- The file ---- */

int lp__json_write(int file, const lp__recording *recording) {
    static writer the_writer; /* under the control lock; too large for an exiting thread's stack */
    writer *self = &the_writer;
    self->recording = recording;
    self->file = file;
    self->error = 0;
    self->process = lp__process_id();
    put(self,
        "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"dropped_events\":%" PRIu64 "},"
        "\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"pid\":%" PRIu32 ",\"name\":\"process_name\",\"args\":{\"name\":\"libpool",
        recording->dropped, self->process);
    if (recording->dropped)
        put(self, " (%" PRIu64 " events dropped)", recording->dropped);
    put(self, "\"}}");

    size_t span_count = 0;
    for (const lp__record_head *record = NULL; (record = next_record(recording, record));) {
        span_count += record->type == LP_RECORD_SPAN;
        if (record->type == LP_RECORD_SPAN)
            put_span(self, (const void *)record);
        else if (record->type == LP_RECORD_TRACK)
            put_track(self, (const void *)record);
    }
    bool has_arrows = put_arrows(self, span_count);
    put(self, "\n]}\n");
    flush(self);
    return self->error || has_arrows ? self->error : ENOMEM;
}
