#include "pool/task/track.h"

#include "base/os/processor.h"
#include "pool/task/failure.h"
#include "pool/task/frame.h"
#include "trace/switch.h"

#include <stdio.h>
#include <string.h>

lp__task_list lp__tracked;

uint64_t lp__task_number(lp_task *task) {
    return task && task->flags & LP_IS_TRACKED ? lp__notes_of(task)->number : 0;
}

static int status_of(lp_task *task) {
    return task ? lp__load(&task->status, LP_RELAXED) : 0;
}

static lp__open_span record_span(lp_task *task, lp__span_facts facts) {
    facts.label = task ? lp__notes_of(task)->label : "lp_join";
    facts.name = task && lp__extras_of(task)->name ? lp__extras_of(task)->name : "";
    facts.task = lp__task_number(task);
    facts.status = status_of(task);
    return lp__record_span(&facts);
}

/* ---- A task's life ---- */

static const char *kind_of(const lp_task *task, const lp__ownership *ownership) {
    if (ownership && ownership->what)
        return ownership->what;
    if (task->kind == LP_TASK_MANUAL)
        return "manual task";
    if (task->kind == LP_TASK_LOOP)
        return "loop";
    return task->run.plain ? "task" : "barrier";
}

/* A long subject keeps its end, which is where paths differ. */
static void write_label(lp__notes *notes, const char *kind, const char *subject) {
    size_t length = strlen(kind), room = sizeof notes->label - length - sizeof " ...";
    memcpy(notes->label, kind, length + 1);
    if (!subject)
        return;
    size_t cut = strlen(subject) > room ? strlen(subject) - room : 0;
    (void)snprintf(notes->label + length, sizeof notes->label - length, " %s%s", cut ? "..." : "",
                   subject + cut);
}

static void record_parent(lp_task *parent, uint64_t child) {
    if (lp__task_number(parent))
        lp__record_edge(lp__task_number(parent), child);
}

void lp__track_submitted(lp_task *task, const lp_task_options *options,
                         const lp__ownership *ownership) {
    static LP_ATOMIC(uint64_t) last_number; /* submitters */
    lp__notes *notes = lp__notes_of(task);
    notes->number = lp__fetch_add(&last_number, 1, LP_RELAXED) + 1;
    lp__store(&notes->awaited, 0, LP_RELAXED);
    lp__store(&notes->thread, 0, LP_RELAXED);
    lp__store(&notes->has_span, false, LP_RELAXED);
    write_label(notes, kind_of(task, ownership), ownership ? ownership->subject : NULL);

    /* From the options, since the task has no edge to a parent that has already succeeded. */
    for (size_t i = 0; i < options->after_count; i++)
        record_parent(options->after[i], notes->number);
    if (ownership)
        record_parent(ownership->ordered_after, notes->number);
    lp__task_list_add(&lp__tracked, &notes->node, task);
}

/* A task that has had no span gets an empty one, for the trace's arrows to point at. */
void lp__track_finishing(lp_task *task) {
    if (lp__load(&lp__notes_of(task)->has_span, LP_RELAXED))
        return;
    uint64_t now = lp__now_ns();
    record_span(task, (lp__span_facts){.kind = LP_SPAN_END, .start_ns = now, .end_ns = now});
}

void lp__track_let_go(void) {
    if (lp__task_list_added(&lp__tracked))
        lp__task_list_for_each(&lp__tracked, 0, NULL, NULL);
}

/* Runs last: after the exit handlers, the static destructors and the trace's destructor. */
__attribute__((destructor(101))) static void let_go_at_exit(void) {
    lp__track_let_go();
}

/* ---- Waits ---- */

/* Notes `awaited` in the task that the frame works for, unless an outer wait of that task has.
 * Returns the notes to clear afterwards, or NULL. Relaxed: only dumps read the number. */
static lp__notes *note_wait(const lp__frame *frame, uint64_t awaited) {
    frame = lp__task_frame(frame);
    if (!frame || !lp__task_number(frame->task))
        return NULL;
    lp__notes *notes = lp__notes_of(frame->task);
    uint64_t nothing = 0;
    return lp__cas(&notes->awaited, &nothing, awaited, LP_RELAXED, LP_RELAXED) ? notes : NULL;
}

lp__notes *lp__track_wait_begin(lp_task *awaited, const lp__task_list *list) {
    uint64_t number = lp__task_number(awaited);
    return note_wait(lp__own_frame, number ? number : list ? LP_AWAITS_MANY : LP_AWAITS_OTHER);
}

void lp__track_wait_end(lp__notes *waiter) {
    if (waiter)
        lp__store(&waiter->awaited, 0, LP_RELAXED);
}

/* ---- Spans ---- */

static void note_span(lp_task *task, lp__span_kind kind) {
    lp__notes *notes = lp__notes_of(task);
    if (kind != LP_SPAN_GPU)
        lp__store(&notes->thread, lp__own_thread_id(), LP_RELAXED);
    if (kind != LP_SPAN_START)
        lp__store(&notes->has_span, true, LP_RELAXED);
}

void lp__span_begin(lp__span *span, lp_task *task, lp__span_kind kind) {
    *span = (lp__span){.task = task};
    if (task)
        note_span(task, kind);
    /* A wait that runs its task in place never reaches lp__track_wait_begin, so note it here. */
    if (task && lp__own_frame)
        span->waiter = note_wait(lp__own_frame->outer, lp__task_number(task));
    span->open = record_span(task, (lp__span_facts){.kind = kind});
}

void lp__span_end(const lp__span *span, uint64_t units) {
    lp__record_span_end(span->open, units, status_of(span->task));
    lp__track_wait_end(span->waiter);
}

int lp__track_call(lp_task *task) {
    lp__span span;
    lp__span_begin(&span, task, LP_SPAN_TASK);
    int status = task->run.plain(task->arg);
    lp__task_fail(task, status, 0, NULL); /* early, for the span to show */
    lp__span_end(&span, 0);
    return status;
}

/* ---- For the layers ---- */

void lp__trace_io_begin(lp__span *span, lp_task *task) {
    *span = (lp__span){0};
    if (lp__task_number(task))
        lp__span_begin(span, task, LP_SPAN_IO);
}

void lp__trace_io_end(const lp__span *span) {
    lp__span_end(span, 0);
}

uint64_t lp__trace_clock(void) {
    return lp__load(&lp__tracking, LP_RELAXED) & LP_TRACK_FOR_TRACE ? lp__now_ns() : 0;
}

void lp__trace_gpu_span(lp__trace_track *track, lp_task *task, uint64_t start_ns, uint64_t end_ns) {
    if (!lp__task_number(task))
        return;
    note_span(task, LP_SPAN_GPU);
    record_span(task, (lp__span_facts){track, LP_SPAN_GPU, .start_ns = start_ns, .end_ns = end_ns});
}
