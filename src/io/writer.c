/* The `threads` option limits the writes that are moving. A write that waits for a FIFO's reader,
 * or has made no progress for a while, does not count, so it holds up only its own path. One more
 * thread than are busy stays idle while there is something to watch: it notices stalls, and sweeps
 * the encoders. Idle threads leave, so that they keep neither memory nor the process alive. */
#include "io/writer.h"

#include "base/os/processor.h"
#include "base/os/thread.h"
#include "io/budget.h"
#include "io/order.h"
#include "pool/layer.h"

#include <errno.h>
#include <unistd.h>

#define DEFAULT_THREADS 4
#define STALL_NS (1000 * LP_MILLISECOND)
#define IDLE_NS (1000 * LP_MILLISECOND)

/* No user code runs here, but a profiler's signal handler may. */
#define STACK_SIZE ((size_t)1 << 20)

static struct writer {
    lp__list queue, busy; /* writes with something to write, and those being written */
    size_t threads, unended;
    lp__condition work;
} writer;

/* ---- The stages of a write ---- */

static void enqueue(lp__write *write) {
    if (write && !write->scheduled) {
        write->scheduled = true;
        lp__list_append(&writer.queue, &write->in_writer);
        lp__writer_alert();
    }
}

void lp__writer_serve_draft(lp__write *write) {
    enqueue(write);
}

void lp__write_enter(lp__write *write) {
    write->stage = LP_WRITE_WAITING;
    write->number = ++lp__writes.submitted;
    write->references = 1; /* until its cleanup */
    writer.unended++;
    lp__list_append(&lp__writes.all, &write->in_all);
    if (!write->run)
        lp__order_join(write);
    lp__budget_set_draining(write, false);
}

void lp__write_ready(lp__write *write) {
    write->stage = LP_WRITE_READY;
    if (write->run)
        lp__order_join(write);
    enqueue(lp__order_advance(write));
}

void lp__write_end(lp__write *write, int status) {
    write->stage = LP_WRITE_ENDED;
    write->status = status;
    enqueue(lp__order_remove(write));
    lp__budget_lift(write);
    lp__encoder_review(write);
    if (write->later)
        lp__encoder_review(write->later);
    lp__budget_resume();
    if (--writer.unended == 0)
        lp__condition_wake(&writer.work); /* the last thread may leave now */

    char message[LP_WRITE_MESSAGE_SIZE];
    if (write->error.code)
        lp__write_describe(write, status, message);
    lp__complete_owned(write->task, status, write->error.code, write->error.code ? message : NULL);
}

/* ---- Writing ---- */

static bool progress(void *context, bool blocked) {
    lp__write *write = context;
    uint64_t now = lp__now_ns();
    lp__io_lock();
    if (blocked && write->progress_ns)
        lp__writer_alert_if_queued();
    write->progress_ns = blocked ? 0 : now;
    write->steps += !blocked;
    lp__io_unlock();
    return !lp__cancel_requested(write->task);
}

static void note_stream(void *context, int descriptor) {
    lp__write *write = context;
    lp__io_lock();
    write->stream = descriptor;
    lp__io_unlock();
}

/* What an I/O thread does with a write. Only the first waits for the write's turn. */
typedef enum step { WRITE_FILE, OPEN_DRAFT, WRITE_DRAFT } step;

static bool has_turn(const lp__write *write) {
    return write->stage == LP_WRITE_READY && !write->earlier;
}

static void open_draft(lp__write *write, const lp__file_job *job) {
    lp__draft draft = lp__draft_open(job);
    lp__io_lock();
    write->draft = draft;
    lp__io_unlock();
}

/* Runs without the lock, so its callbacks take it. */
static lp__file_error take_step(lp__write *write, step what, const lp__bytes *bytes) {
    const lp__path *target = &write->target;
    lp__file_job job = {.folder = target->anchor ? lp__anchor_folder(target->anchor) : -1,
                        .path = target->anchor ? target->relative : write->path,
                        .segments = bytes->first ? bytes->first : &write->buffer,
                        .draft = write->draft.file >= 0 ? &write->draft : NULL,
                        .durable = write->durable && what == WRITE_FILE,
                        .make_folders = write->make_folders,
                        .progress = progress,
                        .note_stream = note_stream,
                        .context = write};
    lp__span span;
    lp__trace_io_begin(&span, write->task);
    lp__file_error error = {0};
    if (what == OPEN_DRAFT)
        open_draft(write, &job);
    else
        error = what == WRITE_DRAFT ? lp__draft_write(&job) : lp__file_write(&job);
    lp__trace_io_end(&span);
    return error;
}

/* A failure of the draft ends the write at once, even if its encoder is still running. */
static void perform(lp__write *write, uint64_t now) {
    lp__list_remove(&writer.queue, &write->in_writer);
    lp__list_append(&writer.busy, &write->in_writer);
    write->progress_ns = now;
    step what = has_turn(write) ? WRITE_FILE : write->draft.file < 0 ? OPEN_DRAFT : WRITE_DRAFT;
    lp__bytes bytes = {0};
    lp__bytes_move(&bytes, &write->copy);
    size_t memory = bytes.memory;
    if (writer.queue.first || lp__encoder_count())
        lp__writer_alert();
    lp__io_unlock();

    lp__file_error error = {.code = ECANCELED};
    if (!lp__cancel_requested(write->task))
        error = take_step(write, what, &bytes);
    bool cancelled = error.code == ECANCELED && lp__cancel_requested(write->task);
    bool ends = what == WRITE_FILE || error.code;
    lp__bytes_free(&bytes, true);
    if (ends)
        lp__write_close_draft(write);
    LP_PAUSE("io.written");

    lp__io_lock();
    lp__list_remove(&writer.busy, &write->in_writer);
    write->scheduled = false;
    lp__condition_wake(&write->draft_progress);
    if (write->stage == LP_WRITE_ENDED) /* exit has dropped it meanwhile */
        return;
    if (!ends) {
        write->backlog -= memory;
        enqueue(write->copy.first || has_turn(write) ? write : NULL);
        return;
    }
    if (!cancelled)
        write->error = error;
    lp__write_end(write, cancelled ? LP_ERR_CANCELLED : error.code ? LP_ERR_IO : 0);
}

/* ---- A thread's life ---- */

static size_t idle_threads(void) {
    return writer.threads - writer.busy.length;
}

static size_t moving_writes(uint64_t now) {
    size_t count = 0;
    for (lp__list_link *link = writer.busy.first; link; link = link->next) {
        uint64_t moved = LP_CONTAINER(link, lp__write, in_writer)->progress_ns;
        count += moved && moved + STALL_NS > now;
    }
    return count;
}

static uint64_t earlier_of(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* Works until the thread has been idle for a while, and nothing needs it to stay. */
static void serve(void) {
    uint64_t rest_ns = lp__now_ns() + IDLE_NS; /* LP_FOREVER once that has passed */
    for (;;) {
        uint64_t now = lp__now_ns();
        uint64_t deadline = lp__encoders_sweep(now);
        lp__write *next = LP_WRITE_AT(writer.queue.first, in_writer);
        size_t limit = lp__io_options.threads ? lp__io_options.threads : DEFAULT_THREADS;
        if (next && moving_writes(now) < limit) {
            perform(next, now);
            rest_ns = lp__now_ns() + IDLE_NS;
        } else if (now >= rest_ns) {
            lp__io_unlock();
            lp__bytes_trim();
            lp__io_lock();
            rest_ns = LP_FOREVER;
        } else if (rest_ns == LP_FOREVER && (!writer.unended || idle_threads() > 1)) {
            return;
        } else {
            deadline = earlier_of(deadline, next ? now + STALL_NS / 4 : LP_FOREVER);
            lp__condition_wait(&writer.work, earlier_of(deadline, rest_ns));
        }
    }
}

static void *run_thread(void *unused) {
    /* This blocks SIGPIPE and SIGXFSZ too, which stay pending here and end with the thread. */
    lp__thread_begin_quietly("lp-io");
    lp__io_lock();
    serve();
    writer.threads--;
    lp__condition_wake(&writer.work); /* this one may have been the one that watched for stalls */
    lp__io_unlock();
    return unused;
}

static bool start_thread(void) {
    pthread_t thread;
    if (writer.threads == LP_MAX_IO_THREADS ||
        !lp__thread_start(&thread, STACK_SIZE, run_thread, NULL))
        return false;
    pthread_detach(thread);
    writer.threads++;
    return true;
}

int lp__writer_require_thread(void) {
    return writer.threads || start_thread() ? 0 : LP_ERR_THREAD;
}

/* If no thread starts, a busy one gets to it after its write. */
void lp__writer_alert(void) {
    if (idle_threads())
        lp__condition_wake(&writer.work);
    else
        start_thread();
}

void lp__writer_alert_if_queued(void) {
    if (writer.queue.first)
        lp__writer_alert();
}

/* A FIFO's reader would never see the end while the child kept it open, and a draft would keep its
 * space on the disk. An encoder that has forked learns that its write is not the child's. */
void lp__writer_forget(void) {
    for (lp__list_link *link = lp__writes.all.first; link; link = link->next) {
        lp__write *write = LP_CONTAINER(link, lp__write, in_all);
        if (write->stream >= 0)
            close(write->stream);
        if (write->draft.file >= 0)
            close(write->draft.file);
        if (write->encode) {
            write->draft.file = -1;
            write->scheduled = false;
            write->stage = LP_WRITE_ENDED;
            write->status = LP_ERR_FORKED;
        }
    }
    writer = (struct writer){0};
}
