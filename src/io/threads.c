/* The I/O threads.
 *
 * The `threads` option limits the writes that are moving. A write that waits for a FIFO's reader,
 * or has made no progress for a while, does not count, so it holds up only its own path. One more
 * thread than are busy stays idle while there is something to watch: it notices stalls, and sweeps
 * the encoders. Idle threads leave, so that they keep neither memory nor the process alive. */
#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "io/write.h"
#include "pool/layer.h"

#include <errno.h>

#define STALL_NS (1000 * LP_MILLISECOND)
#define IDLE_NS (1000 * LP_MILLISECOND)

/* No user code runs here, but a profiler's signal handler may. */
#define STACK_SIZE ((size_t)1 << 20)

/* ---- One write ---- */

static bool go_on(void *context, bool blocked) {
    lp__write *write = context;
    uint64_t now = lp__now_ns();
    lp__io_lock();
    if (blocked && write->moved_ns && lp__io.queue.first)
        lp__threads_alert();
    write->moved_ns = blocked ? 0 : now;
    if (!blocked && write->number <= lp__io.exit_horizon)
        lp__io.exit_moved_ns = now;
    lp__io_unlock();
    return !lp__cancel_requested(write->task);
}

static void note_stream(void *context, int descriptor) {
    lp__write *write = context;
    lp__io_lock();
    write->stream = descriptor;
    lp__io_unlock();
}

/* Without the lock. */
static lp__file_error write_file(lp__write *write) {
    lp__file_job job = {.path = write->path,
                        .pieces = write->copy.first ? write->copy.first : &write->buffer,
                        .durable = write->durable,
                        .make_folders = write->make_folders,
                        .go_on = go_on,
                        .note_stream = note_stream,
                        .context = write};
    lp__span span;
    lp__trace_io_begin(&span, write->task);
    lp__file_error error = lp__file_write(&job);
    lp__trace_io_end(&span);
    return error;
}

static void perform(lp__write *write, uint64_t now) {
    lp__list_remove(&lp__io.queue, &write->in_line);
    lp__list_append(&lp__io.busy, &write->in_line);
    write->moved_ns = now;
    if (lp__io.queue.first || lp__io.held_encoders.first || lp__io.running_encoders.first)
        lp__threads_alert();
    lp__io_unlock();

    lp__file_error error = {.code = ECANCELED};
    if (!lp__cancel_requested(write->task))
        error = write_file(write);
    bool cancelled = error.code == ECANCELED && lp__cancel_requested(write->task);
    lp__output_free(&write->copy, true);
    LP_PAUSE("io.written");

    lp__io_lock();
    lp__list_remove(&lp__io.busy, &write->in_line);
    if (!cancelled)
        write->error = error;
    lp__write_end(write, cancelled ? LP_ERR_CANCELLED : error.code ? LP_ERR_IO : 0);
}

/* ---- A thread's life ---- */

static size_t idle_threads(void) {
    return lp__io.threads - lp__io.busy.length;
}

static size_t moving_writes(uint64_t now) {
    size_t count = 0;
    for (lp__list_link *link = lp__io.busy.first; link; link = link->next) {
        uint64_t moved = lp__write_in_line(link)->moved_ns;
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
        lp__write *next = lp__write_in_line(lp__io.queue.first);
        if (next && moving_writes(now) < lp__io_options.threads) {
            perform(next, now);
            rest_ns = lp__now_ns() + IDLE_NS;
        } else if (now >= rest_ns) {
            lp__io_unlock();
            lp__output_trim();
            lp__io_lock();
            rest_ns = LP_FOREVER;
        } else if (rest_ns == LP_FOREVER && (!lp__io.unended || idle_threads() > 1)) {
            return;
        } else {
            deadline = earlier_of(deadline, next ? now + STALL_NS / 4 : LP_FOREVER);
            lp__event_sleep(&lp__io.work, earlier_of(deadline, rest_ns));
        }
    }
}

static void *run_thread(void *unused) {
    lp__thread_name("lp-io");
    lp__file_prepare_thread();
    lp__io_lock();
    serve();
    lp__io.threads--;
    lp__event_wake(&lp__io.work); /* this one may have been the watcher */
    lp__io_unlock();
    return unused;
}

static bool start_thread(void) {
    pthread_t thread;
    if (lp__io.threads == LP_MAX_IO_THREADS ||
        !lp__thread_start(&thread, STACK_SIZE, run_thread, NULL))
        return false;
    pthread_detach(thread);
    lp__io.threads++;
    return true;
}

int lp__threads_require(void) {
    return lp__io.threads || start_thread() ? 0 : LP_ERR_THREAD;
}

/* If no thread starts, a busy one gets to it after its write. */
void lp__threads_alert(void) {
    if (idle_threads())
        lp__event_wake(&lp__io.work);
    else
        start_thread();
}
